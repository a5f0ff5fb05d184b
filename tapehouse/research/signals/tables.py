"""Decisions, results and fitted plans as tables, for the terminal and for notebooks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from tapehouse.research.signals.decisions import Decision
    from tapehouse.research.signals.fitted import FittedPlan, Statistics
    from tapehouse.research.signals.settings import Rules

_MOST_SIGNALS = 200
_MOST_GROUPS = 40
_NOTEBOOK_ROWS = 40


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    most_printed: int

    def to_html(self) -> str:
        import pandas as pd

        frame = pd.DataFrame(self.rows, columns=list(self.header), dtype=object).fillna("")
        return str(frame.to_html(index=False, max_rows=_NOTEBOOK_ROWS, show_dimensions=len(frame) > _NOTEBOOK_ROWS))


def decisions_table(decisions: Iterable[Decision]) -> Table:
    def row(decision: Decision) -> list[object]:
        fields, call = decision.to_json(), decision.call
        return [
            *(fields[name] for name in ("time", "symbol", "direction")),
            f"dropped: {decision.dropped}" if decision.dropped else decision.action,
            f"{call.zone_low:.10g} to {call.zone_high:.10g}" if call.zone_low else "",
            _rounded(decision.pressure),
            decision.vol_regime,
            describe_exits(decision.rules),
            decision.exit_source,
        ]

    header = ("Time", "Symbol", "Side", "Action", "Zone", "Pressure", "Volume", "Exits", "From")
    return Table(header, list(map(row, decisions)), _MOST_SIGNALS)


def results_table(results: Iterable[Mapping[str, Any]]) -> Table:
    """From each result's JSON, which is what a stored plan keeps."""

    def row(result: Mapping[str, Any]) -> list[object]:
        figures = [
            *(float(f"{result[name]:.8g}") for name in ("entry_price", "exit_price")),
            result["held_minutes"],
            *(_rounded(result[name], 100) for name in ("pnl", "net_pnl", "peak")),
        ]
        return [
            *(result[name] for name in ("time", "symbol", "direction")),
            result["reason"] + " (truncated)" * result["truncated"],
            *(figure if result["entered"] else "" for figure in figures),
        ]

    header = ("Time", "Symbol", "Side", "Reason", "Entry", "Exit", "Minutes", "PnL %", "Net %", "Peak %")
    return Table(header, list(map(row, results)), _MOST_SIGNALS)


def groups_table(plan: FittedPlan) -> Table:
    groups = [("All", len(plan.history), plan.rules)]
    for group in plan.groups:
        title = " ".join(filter(None, (group.symbol, group.direction, group.channel, group.vol_regime)))
        groups.append((title, group.signals, group.rules))
    rows = [(title, signals, describe_exits(rules), _describe_squeeze(rules)) for title, signals, rules in groups]
    return Table(("Group", "Signals", "Exits", "Squeeze"), rows, _MOST_GROUPS)


def statistics_table(statistics: Statistics, *, is_in_sample: bool = False) -> Table:
    rows = [
        (
            name,
            figures.pnl.n,
            *(_rounded(getattr(figures.pnl, figure), 100) for figure in ("mean", "median", "p5", "p95", "p99")),
            *(_rounded(getattr(figures.risk_reward, figure)) for figure in ("mean", "p95", "p99")),
        )
        for name, figures in [("All", statistics.overall), *statistics.by_symbol.items()]
        if figures.pnl.n
    ]
    title = "In-sample net returns" if is_in_sample else "Net returns"
    header = (title, "Trades", "Mean %", "Median %", "P5 %", "P95 %", "P99 %", "Mean R", "P95 R", "P99 R")
    return Table(header, rows, _MOST_GROUPS)


def describe_exits(rules: Rules) -> str:
    parts = []
    if rules.hard_stop:
        parts.append(f"stop {rules.hard_stop:g}%")
    if rules.trailing_take:
        parts.append(f"trail {rules.trailing_take:g}%")
    if rules.staleness_since_minutes:
        parts.append(f"stale {rules.staleness_since_minutes}m from {rules.staleness_since_profit or 0:g}%")
    return ", ".join([*parts, f"life {rules.stale_minutes}m"])


def _describe_squeeze(rules: Rules) -> str:
    if rules.action(True) == "enter":
        return "none"
    return f"{rules.squeeze_policy} at {rules.squeeze_threshold:g} over {rules.cascade_window_minutes}m"


def _rounded(value: float | None, scale: float = 1) -> float | None:
    """Never -0.0."""
    return None if value is None else round(scale * value, 3) + 0.0
