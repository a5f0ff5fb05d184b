"""The HTML reports of a walk-forward and of a stress test."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tapehouse.analytics import page
from tapehouse.analytics.glossary import PERCENT, RATIO, format_value
from tapehouse.analytics.metric_parts import metric_cell, metric_figure, metric_heading
from tapehouse.analytics.page import Cell, Figure, Section, tone_of
from tapehouse.analytics.thinning import extreme_rows
from tapehouse.analytics.verdict import Tone
from tapehouse.research.report_parts import settings_section
from tapehouse.research.trials import describe_params
from tapehouse.warehouse.run_types import period_of

if TYPE_CHECKING:
    from tapehouse.research.stress import StressResult
    from tapehouse.research.walk_forward import WalkForwardResult, Window

_RATE_TIP = "The return in 30 days that compounds to the whole."
_EFFICIENCY_TIP = "Held-out / in-sample return per 30 days. It holds from 0.5, and is weak above 0."
_GRADE_TONES: dict[str, Tone] = {"holds": "good", "weak": "warn", "fails": "bad", "no edge": "bad"}


def render_walk_forward(result: WalkForwardResult) -> str:
    header, rates = result.header, result.carryover
    total = result.total_return_pct
    headline = [
        Figure("Held-out return", format_value(total, PERCENT), "Of the held-out parts, end to end.", tone_of(total)),
        Figure("In sample, per 30 days", format_value(rates.in_sample, PERCENT), _RATE_TIP, tone_of(rates.in_sample)),
        Figure("Held out, per 30 days", format_value(rates.held_out, PERCENT), _RATE_TIP, tone_of(rates.held_out)),
        Figure("Efficiency", format_value(rates.efficiency, RATIO), _EFFICIENCY_TIP),
        Figure(
            "Max drawdown", format_value(result.max_drawdown_pct, PERCENT), "Of the held-out curve's hourly closes."
        ),
        Figure("Held-out trades", f"{result.trades:,}", "Of each window's best combination."),
    ]
    sections = [_curve_section(result), _windows_section(result), settings_section(header.config, header.sources)]
    period = period_of(result.windows[0].split.in_sample.start_ms, result.windows[-1].split.held_out.end_ms)
    kind = "anchored" if header.settings.walk_forward.anchored else "rolling"
    windows = f"{len(result.windows)} {kind} windows" if len(result.windows) > 1 else "one held-out part"
    return page.render_page(
        f"Walk-forward: {header.name}",
        sections,
        subtitle=f"{period} · {windows} · {header.planned_runs:,} combinations",
        verdict=result.verdict,
        headline=headline,
    )


def _curve_section(result: WalkForwardResult) -> Section:
    time_ms, growth = result.curve
    rows = extreme_rows(growth)
    trace = {"x": time_ms[rows], "y": 100 * (growth[rows] - 1), "mode": "lines", "name": "Held out"}
    band = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "layer": "below", "line": {"width": 0}, "opacity": 0.1}
    bands = [
        band | {"x0": window.split.held_out.start_ms, "x1": window.split.held_out.end_ms, "fillcolor": page.MUTED}
        for window in result.windows[1::2]
    ]
    layout = {"xaxis": {"type": "date"}, "yaxis": {"ticksuffix": "%"}, "shapes": bands}
    lead = "Each window's best combination on the days after it. Every window ends flat, and pays for closing."
    return Section("Out of sample", [page.chart([trace], layout, 380)], lead)


def _windows_section(result: WalkForwardResult) -> Section:
    metric = result.header.settings.metric
    heading: list[str | Cell] = [
        Cell("Held out", tip="The in-sample days come just before these."),
        "Rank",
        "Combination",
        Cell(f"{metric_heading(metric).text}, in sample", tip=metric_heading(metric).tip),
        Cell(f"{metric_heading(metric).text}, held out", tip=metric_heading(metric).tip),
        Cell("In sample / 30 d", tip=_RATE_TIP),
        Cell("Held out / 30 d", tip=_RATE_TIP),
        Cell("Efficiency", tip=_EFFICIENCY_TIP),
        "Verdict",
    ]

    def rows(window: Window) -> list[list[object]]:
        return [
            [
                period_of(*window.split.held_out) if rank == 1 else "",
                rank,
                describe_params(before.params),
                *(metric_cell(metric, trial.metrics) for trial in (before, after)),
                *(Cell(format_value(rate, PERCENT), rate, tone_of(rate)) for rate in rates),
                Cell(format_value(rates.efficiency, RATIO), rates.efficiency),
                Cell(rates.grade, tone=_GRADE_TONES[rates.grade]),
            ]
            for rank, (before, after, rates) in enumerate(window.candidates, start=1)
        ] or [[period_of(*window.split.held_out), None, "No run traded", *[None] * 6]]

    table = page.table(heading, [row for window in result.windows for row in rows(window)], is_sortable=False)
    lead = (
        f"Ranked in sample, first on {period_of(*result.windows[0].split.in_sample)}. "
        "To choose among them by the held-out result would make that in sample too."
    )
    return Section("Windows", [table], lead)


def render_stress(result: StressResult) -> str:
    baseline, together = result.baseline.metrics, result.cases[-1].metrics
    headline = [
        metric_figure("net_pnl", baseline),
        metric_figure("net_pnl", together)._replace(label="Net PnL, all together"),
    ]
    if result.break_even:
        present, extra = result.break_even
        headline += [
            Figure("Cost now", f"{present:.2f} bp", "Fees and slippage, in basis points of each fill's notional."),
            Figure("Break-even cost", f"{present + extra:.2f} bp", "The cost a fill at which net PnL is 0."),
        ]
    names = ("net_pnl", "max_drawdown_pct", "sharpe", "total_trades")
    rows: list[list[object]] = [["Baseline", *(metric_cell(name, baseline) for name in names), "", "", ""]]
    rows += [
        [
            case.title,
            *(metric_cell(name, case.metrics) for name in names),
            Cell(result.money(case.loss), case.loss),
            Cell(format_value(case.loss_pct, PERCENT), case.loss_pct),
            case.remark,
        ]
        for case in result.cases
    ]
    losses = [Cell("Loss", tip="The baseline's net PnL less this."), Cell("Of profit", tip="Loss / baseline net PnL.")]
    pnl = [baseline["net_pnl"] or 0, *(case.metrics["net_pnl"] or 0 for case in result.cases)]
    bars = {
        "type": "bar",
        "orientation": "h",
        "y": ["Baseline", *(case.title for case in result.cases)],
        "x": pnl,
        "marker": {"color": [page.GOOD if amount > 0 else page.BAD for amount in pnl]},
        "hovertemplate": "%{y}: %{x:,.4~f}<extra></extra>",
    }
    layout = {"yaxis": {"autorange": "reversed", "ticksuffix": " "}, "xaxis": {"title": {"text": "Net PnL"}}}
    parts = [page.chart([bars], layout), page.table(["Scenario", *map(metric_heading, names), *losses, "Change"], rows)]
    return page.render_page(
        f"Stress: {result.name}",
        [Section("Scenarios", parts), settings_section(result.config, result.sources)],
        subtitle=period_of(*result.period),
        verdict=result.verdict,
        headline=headline,
    )
