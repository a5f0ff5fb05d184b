"""Trains win/loss classifiers on the journal, judges them out of sample, and stores the best."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tapehouse.analytics.learning import evaluation
from tapehouse.analytics.learning.evaluation import CONFIDENCE, CalibrationBin, Skill, ThresholdResult
from tapehouse.analytics.learning.inputs import REGIME_CODES, choose_inputs, read_inputs
from tapehouse.analytics.learning.journal import UNFINISHED_REASONS, JournalFilter, net_returns, read_journal, role_of
from tapehouse.analytics.learning.storage import StoredModel, store_model
from tapehouse.analytics.learning.validation import (
    EMBARGO_MINUTES,
    MIN_TRADES,
    Sample,
    calibrated_folds,
    final_model,
    score_forward,
)
from tapehouse.analytics.verdict import Verdict
from tapehouse.core.errors import InputError, did_you_mean
from tapehouse.core.terminal import Progress, no_progress
from tapehouse.core.times import MINUTE_MS, format_time
from tapehouse.trading.gate_settings import ROLLING, ModelKind
from tapehouse.trading.orderflow_settings import OrderflowSettings
from tapehouse.warehouse.warehouse import Warehouse

KINDS: tuple[ModelKind, ...] = get_args(ModelKind)

_MIN_OF_EACH_OUTCOME = 20


@dataclass(frozen=True)
class Training:
    """All figures are out of sample. `candidates` has each kind that was tried; the rest is of the stored one."""

    stored: StoredModel
    candidates: Mapping[ModelKind, Skill]
    skill: Skill
    calibration: Sequence[CalibrationBin]
    importance: Mapping[str, float]
    thresholds: Sequence[ThresholdResult]
    embargo_minutes: float
    unused_features: Sequence[str]
    unfinished_trades: int
    repeated_trades: int

    @property
    def verdict(self) -> Verdict:
        skill, every_trade = self.skill, self.thresholds[0]
        if skill.auc_low is None:
            ranking = "The trades overlap too much, or are too few, to put an interval on the out-of-sample AUC."
        else:
            interval = f"{CONFIDENCE:.0%} interval {skill.auc_low:.3f} to {skill.auc_high:.3f}"
            ranking = f"Its out-of-sample AUC is {skill.auc:.3f} ({interval}), where chance gives 0.5."
        forecast = (
            f"Its Brier score is {skill.brier:.4f}, against {skill.base_brier:.4f} for the base rate; lower is better."
        )
        if not skill.better_than_chance:
            return Verdict("bad", "The model is no better than chance.", [ranking, forecast])
        if not any(result.pnl_usd > 0 for result in self.thresholds):
            cost = f"Its {every_trade.trades:,} test trades lose money after costs at every threshold."
            return Verdict("warn", "The model is better than chance, but does not pay.", [ranking, forecast, cost])
        return Verdict("good", "The model is better than chance.", [ranking, forecast])

    @property
    def omissions(self) -> list[str]:
        sentences = []
        if self.unused_features:
            sentences.append(f"Left out as empty or constant: {', '.join(self.unused_features)}.")
        if unfinished := self.unfinished_trades:
            sentences.append(f"Left out as cut short by end_of_data or end_of_window: {unfinished:,} of the trades.")
        if self.repeated_trades:
            sentences.append(f"Left out as repeats of another run's: {self.repeated_trades:,} of the trades.")
        return sentences

    def _repr_html_(self) -> str:
        from tapehouse.analytics.learning.report import training_page
        from tapehouse.analytics.page import for_notebook

        return for_notebook(training_page(self))

    def to_json(self) -> dict[str, Any]:
        stored = self.stored
        return {
            "better_than_chance": self.skill.better_than_chance,
            **asdict(self.skill),
            "model": stored.name,
            "kind": stored.kind,
            "trades": stored.trades,
            "start": format_time(stored.start_ms),
            "end": format_time(stored.end_ms),
            "features": stored.model.features,
            "unused_features": self.unused_features,
            "unfinished_trades": self.unfinished_trades,
            "repeated_trades": self.repeated_trades,
            "candidates": {kind: asdict(skill) for kind, skill in self.candidates.items()},
            "importance": self.importance,
            "calibration": [one._asdict() for one in self.calibration],
            "thresholds": [one._asdict() for one in self.thresholds],
        }


def train(
    warehouse: Warehouse,
    selection: JournalFilter | None = None,
    name: str | None = None,
    *,
    kinds: Sequence[ModelKind] = KINDS,
    embargo_minutes: float = EMBARGO_MINUTES,
    progress: Progress = no_progress,
) -> Training:
    """`name` defaults to the strategy's, or to `model` where there are several."""
    journal = read_journal(warehouse, selection)
    trades = journal.trades[~journal.trades["exit_reason"].isin(UNFINISHED_REASONS)]
    _check_trades(trades)
    strategies = sorted(trades["strategy"].unique())
    name = name or (strategies[0] if len(strategies) == 1 else "model")
    _check_choices(name, kinds, embargo_minutes)
    run_ids = sorted(trades["run_id"].unique())
    orderflow = _shared_orderflow(warehouse, run_ids)
    sample, unused = _sample_of(trades)

    validated = {}
    for done, kind in enumerate(kinds):
        progress(done, len(kinds) + 1, kind)
        validated[kind] = score_forward(sample, kind, int(embargo_minutes * MINUTE_MS))
    progress(len(kinds), len(kinds) + 1, "importance")
    tests = {kind: calibrated_folds(sample, blocks) for kind, blocks in validated.items()}
    skills = {kind: evaluation.measure_skill(sample, folds) for kind, folds in tests.items()}
    best = max(skills, key=lambda kind: (skills[kind].better_than_chance, -skills[kind].brier))
    folds, skill = tests[best], skills[best]
    tested, win_rates = trades.iloc[evaluation.tested_rows(folds)], evaluation.predicted_win_rates(folds)
    stored = StoredModel(
        name=name,
        kind=best,
        strategies=strategies,
        run_ids=run_ids,
        trades=len(trades),
        start_ms=int(sample.decision_ms[0]),
        end_ms=int(sample.exit_ms.max()),
        auc=skill.auc,
        better_than_chance=skill.better_than_chance,
        orderflow=orderflow,
        model=final_model(sample, best, validated[best]),
    )
    store_model(warehouse, stored)
    outcomes = tested["pnl_usd"], net_returns(tested), tested["r_net"]
    pnl_usd, returns, r_net = (np.asarray(values, np.float64) for values in outcomes)
    return Training(
        stored=stored,
        candidates=skills,
        skill=skill,
        calibration=evaluation.calibration_bins(win_rates, tested["win"].to_numpy()),
        importance=evaluation.permutation_importance(sample, folds),
        thresholds=evaluation.results_by_threshold(win_rates, pnl_usd, returns, r_net),
        embargo_minutes=embargo_minutes,
        unused_features=unused,
        unfinished_trades=len(journal.trades) - len(trades),
        repeated_trades=journal.repeats,
    )


def _check_trades(trades: pd.DataFrame) -> None:
    more = "Backtest more days or symbols, or journal every signal with --set overlap=true."
    if len(trades) < MIN_TRADES:
        raise InputError(
            f"Training needs {MIN_TRADES} closed trades, and the journal has {len(trades)}. "
            f"With fewer, a model learns noise and its test cannot tell it from skill.\n{more}"
        )
    wins = int(trades["win"].sum())
    if min(wins, len(trades) - wins) < _MIN_OF_EACH_OUTCOME:
        raise InputError(
            f"Training needs {_MIN_OF_EACH_OUTCOME} wins and {_MIN_OF_EACH_OUTCOME} losses, "
            f"and the journal has {wins:,} and {len(trades) - wins:,}.\n{more}"
        )


def _check_choices(name: str, kinds: Sequence[str], embargo_minutes: float) -> None:
    if name == ROLLING:
        raise InputError(
            f"The name {ROLLING!r} stands for a model that is trained as a run goes. Choose another --name."
        )
    for kind in kinds or [""]:
        if kind not in KINDS:
            raise InputError(f"Unknown kind of model {kind!r}. {did_you_mean(kind, KINDS)}")
    if not 0 <= embargo_minutes < np.inf:
        raise InputError(f"The embargo is {embargo_minutes} minutes. It must be 0 or more.")


def _shared_orderflow(warehouse: Warehouse, run_ids: Sequence[str]) -> OrderflowSettings:
    query = "SELECT run_id, coalesce(config->>'$.settings.orderflow', '{}') FROM runs WHERE run_id IN ? ORDER BY run_id"
    with warehouse.connect() as connection:
        rows = connection.execute(query, [run_ids]).fetchall()
    run_of = {OrderflowSettings.model_validate_json(orderflow): run_id for run_id, orderflow in rows}
    if len(run_of) > 1:
        raise InputError(
            f"Runs {' and '.join(run_of.values())} have different orderflow settings, so their features mean different "
            "things. Choose the runs to use with --run."
        )
    return next(iter(run_of))


def _sample_of(trades: pd.DataFrame) -> tuple[Sample, list[str]]:
    """With the features that were left out."""
    columns = {name: _as_array(trades[name]) for name in trades.columns if role_of(name) == "feature"} | {
        "strategy": _as_array(trades["strategy"]),
        "regime": trades["regime"].map(REGIME_CODES).to_numpy(float, na_value=REGIME_CODES["UNKNOWN"]),
        "side": np.where(trades["direction"] == "long", 1, -1),
    }
    inputs, unused = choose_inputs(columns)
    if not inputs:
        raise InputError("No feature varies among these trades, so there is nothing to learn from.")
    wins, decision_ms, exit_ms = (trades[name].to_numpy() for name in ("win", "decision_ms", "exit_ms"))
    return Sample(inputs, np.ascontiguousarray(read_inputs(inputs, columns)), wins, decision_ms, exit_ms), unused


def _as_array(values: pd.Series[Any]) -> NDArray[Any]:
    if pd.api.types.is_numeric_dtype(values):
        return values.to_numpy(float, na_value=np.nan)
    return np.array([text if isinstance(text, str) else None for text in values], object)
