"""A training's HTML report."""

from __future__ import annotations

import re
from pathlib import Path

from tapehouse.analytics import page
from tapehouse.analytics.learning.evaluation import CONFIDENCE
from tapehouse.analytics.learning.training import Training
from tapehouse.analytics.page import Cell, Figure, Section
from tapehouse.core.times import format_time

_AUC = "The chance that a winning test trade was ranked above a losing one. 0.5 is chance."
_BRIER = "The mean squared error of the predicted win rate. Lower is better."
_BASE_BRIER = "The Brier score of always predicting the share of wins seen in training."


def default_path(training: Training) -> Path:
    return Path(re.sub(r"[^\w.-]", "_", f"model-{training.stored.name}.html"))


def training_page(training: Training) -> str:
    stored, skill = training.stored, training.skill
    return page.render_page(
        f"Model {stored.name}",
        [
            _thresholds(training),
            _calibration(training),
            _importance(training),
            _candidates(training),
            _method(training),
        ],
        subtitle=f"{', '.join(stored.strategies)}, {format_time(stored.start_ms)} to {format_time(stored.end_ms)} UTC",
        verdict=training.verdict,
        headline=[
            Figure("Out-of-sample AUC", _cell(skill.auc, ".3f").text, _AUC),
            Figure("Brier score", f"{skill.brier:.4f}", _BRIER, page.tone_of(skill.base_brier - skill.brier)),
            Figure("Base rate's Brier", f"{skill.base_brier:.4f}", _BASE_BRIER),
            Figure("Trades", f"{stored.trades:,}", "Closed trades that the stored model was fitted to."),
            Figure(
                "Tested on", f"{training.thresholds[0].trades:,}", "The later trades, which give every figure here."
            ),
            Figure("Kind", stored.kind, "The kind with the best out-of-sample Brier score."),
        ],
    )


def _thresholds(training: Training) -> Section:
    results = training.thresholds
    bars = {
        "type": "bar",
        "x": [f"{result.threshold:.2f}" for result in results],
        "y": [result.pnl_usd for result in results],
        "marker": {"color": [page.GOOD if result.pnl_usd > 0 else page.BAD for result in results]},
    }
    layout = {"xaxis": {"type": "category", "title": {"text": "Threshold"}}, "yaxis": {"title": {"text": "Net PnL"}}}
    rows = [
        (
            f"{result.threshold:.2f}",
            result.trades,
            _cell(result.win_rate, ".1%"),
            _signed(result.pnl_usd, "+,.2f"),
            _signed(result.mean_return_pct / 100, "+.3%"),
            _signed(result.mean_r, "+.3f"),
        )
        for result in results
    ]
    header = ["Threshold", "Trades", "Win rate", "Net PnL", "Mean return", "Mean net R"]
    lead = (
        "The test trades whose predicted win rate reached each threshold, at their journalled size and after costs. "
        "The best row is chosen with hindsight: confirm it with a backtest of later days."
    )
    return Section("PnL by threshold", [page.chart([bars], layout), page.table(header, rows)], lead)


def _calibration(training: Training) -> Section:
    predicted, observed = ([getattr(one, field) for one in training.calibration] for field in ("predicted", "observed"))
    ends = [min(*predicted, *observed), max(*predicted, *observed)]
    traces = [
        {"x": ends, "y": ends, "mode": "lines", "name": "Perfect", "line": {"dash": "dot", "color": page.MUTED}},
        {"x": predicted, "y": observed, "mode": "lines+markers", "name": "Model", "line": {"color": page.ACCENT}},
    ]
    layout = {
        "xaxis": {"title": {"text": "Predicted win rate"}, "tickformat": ".0%"},
        "yaxis": {"title": {"text": "Observed win rate"}, "tickformat": ".0%"},
    }
    lead = "The test trades in equal groups. Near the dotted line, predictions can be taken at face value."
    return Section("Calibration", [page.chart(traces, layout)], lead)


def _importance(training: Training) -> Section:
    bars = {"type": "bar", "orientation": "h", "y": list(training.importance), "x": list(training.importance.values())}
    layout = {"yaxis": {"autorange": "reversed", "type": "category"}, "xaxis": {"title": {"text": "AUC lost"}}}
    lead = (
        "The out-of-sample AUC that is lost when one feature is shuffled. Features that are alike share their credit."
    )
    return Section("Permutation importance", [page.chart([bars], layout, 90 + 24 * len(training.importance))], lead)


def _candidates(training: Training) -> Section:
    rows = [
        (
            kind,
            *(_cell(auc, ".3f") for auc in (skill.auc, skill.auc_low, skill.auc_high)),
            *(_cell(brier, ".4f") for brier in (skill.brier, skill.base_brier)),
            "yes" if skill.better_than_chance else "no",
        )
        for kind, skill in training.candidates.items()
    ]
    header: list[str | Cell] = ["Kind", Cell("AUC", tip=_AUC), "Low", "High", Cell("Brier", tip=_BRIER)]
    header += [Cell("Base rate", tip=_BASE_BRIER), "Better than chance"]
    lead = (
        f"Better than chance means that the AUC's {CONFIDENCE:.0%} interval, which allows for overlapping trades, "
        "lies above 0.5, and that the Brier score beats the base rate's."
    )
    return Section("Models tried", [page.table(header, rows)], lead)


def _method(training: Training) -> Section:
    notes = page.bullets(
        [
            "The last 65% of the trades are tested in five blocks. Each is predicted by a model of the trades that had "
            f"closed {training.embargo_minutes:g} minutes before it began.",
            "Predictions are calibrated on the out-of-sample scores of earlier blocks.",
            *training.omissions,
            f"Use it on days after {format_time(training.stored.end_ms)} with: --set model={training.stored.name}",
        ]
    )
    return Section("Method", [notes])


def _cell(value: float | None, style: str) -> Cell:
    return Cell("n/a" if value is None else format(value, style), value)


def _signed(value: float | None, style: str) -> Cell:
    return _cell(value, style)._replace(tone=page.tone_of(value))
