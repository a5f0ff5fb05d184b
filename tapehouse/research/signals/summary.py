"""Decisions, results and fitted plans in the terminal."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from tapehouse.core.terminal import print_table
from tapehouse.research.signals.decisions import Decision
from tapehouse.research.signals.fitted import FittedPlan, Statistics
from tapehouse.research.signals.settings import Rules
from tapehouse.research.signals.tester import SignalBacktest

_MOST_ROWS = 200
_MOST_GROUPS = 40
_MOST_CAUSES = 10


def print_decisions(decisions: Sequence[Decision], dropped: Sequence[Decision]) -> None:
    rows = [
        (
            *(one[name] for name in ("time", "symbol", "direction", "action")),
            f"{one['zone_low']:.10g} to {one['zone_high']:.10g}" if one["zone_low"] else "",
            _rounded(one["pressure"]),
            one["vol_regime"],
            _exits(decision.rules),
            one["exit_source"],
        )
        for decision in decisions
        for one in [decision.to_json()]
    ]
    _print_rows(("Time", "Symbol", "Side", "Action", "Zone", "Pressure", "Volume", "Exits", "From"), rows)
    _print_counts("Dropped", (decision.dropped for decision in dropped))


def print_results(results: Sequence[Mapping[str, Any]]) -> None:
    rows = [
        (
            *(one[name] for name in ("time", "symbol", "direction")),
            one["reason"] + " (truncated)" * one["truncated"],
            *(float(f"{one[name]:.8g}") if one["entered"] else "" for name in ("entry_price", "exit_price")),
            one["held_minutes"] if one["entered"] else "",
            *(_rounded(one[name], 100) if one["entered"] else "" for name in ("pnl", "net_pnl", "peak")),
        )
        for one in results
    ]
    _print_rows(("Time", "Symbol", "Side", "Reason", "Entry", "Exit", "Minutes", "PnL %", "Net %", "Peak %"), rows)


def print_backtest(backtest: SignalBacktest) -> None:
    results = [result.to_json() for result in backtest.results]
    print_results(results)
    if len(exits := {_exits(result.decision.rules) for result in backtest.results}) == 1:
        click.echo(f"Exits: {exits.pop()}.")
    _print_outcomes(results + [decision.to_json() for decision in backtest.dropped])
    _print_statistics(backtest.statistics, "In-sample net returns" if backtest.in_sample else "Net returns")
    for run in backtest.runs:
        run.print_summary()


def print_plan(plan: FittedPlan) -> None:
    click.secho(plan.verdict, fg="green" if plan.has_edge else "yellow", bold=True)
    click.echo(
        f"Of {plan.sets_tried:,} sets, the one chosen scores {plan.score:+.3%} in-sample. "
        f"The walk-forward score is {plan.walk_forward.score:+.3%}.\n"
    )
    rows = [("All", len(plan.history), _exits(plan.rules), _squeeze(plan.rules))] + [
        (
            " ".join(filter(None, (group.symbol, group.direction, group.channel, group.vol_regime))),
            group.signals,
            _exits(group.rules),
            _squeeze(group.rules),
        )
        for group in plan.groups
    ]
    _print_rows(("Group", "Signals", "Exits", "Squeeze"), rows, _MOST_GROUPS)
    _print_outcomes(plan.history)
    _print_statistics(plan.statistics, "In-sample net returns")
    click.echo(f"Use it with: tapehouse signals plan FILE --plan {shlex.quote(plan.name)}")


def _print_outcomes(signals: Sequence[Mapping[str, Any]]) -> None:
    _print_counts("Results", (one.get("reason") for one in signals))
    _print_counts("Dropped", (one.get("dropped") for one in signals))
    causes = Counter(one["cause"] for one in signals if one.get("cause"))
    for cause, count in causes.most_common(_MOST_CAUSES):
        click.echo(f"{count} not traded: {cause}")
    if len(causes) > _MOST_CAUSES:
        click.echo("--json gives the other causes.")
    click.echo()


def _print_counts(title: str, labels: Iterable[str | None]) -> None:
    if counts := Counter(filter(None, labels)):
        click.echo(f"{title}: {', '.join(f'{count} {label}' for label, count in counts.most_common())}.")


def _print_statistics(statistics: Statistics, title: str) -> None:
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
    header = (title, "Trades", "Mean %", "Median %", "P5 %", "P95 %", "P99 %", "Mean R", "P95 R", "P99 R")
    _print_rows(header, rows, _MOST_GROUPS)


def _print_rows(header: Sequence[str], rows: Sequence[Sequence[object]], most: int = _MOST_ROWS) -> None:
    if rows:
        print_table(header, rows[:most])
        click.echo(f"--json gives the other {len(rows) - most:,} rows.\n" if len(rows) > most else "")


def _rounded(value: float | None, scale: float = 1) -> float | None:
    return None if value is None else round(scale * value, 3) + 0.0


def _exits(rules: Rules) -> str:
    parts = (
        rules.hard_stop and f"stop {rules.hard_stop:g}%",
        rules.trailing_take and f"trail {rules.trailing_take:g}%",
        rules.staleness_since_minutes
        and f"stale {rules.staleness_since_minutes}m from {rules.staleness_since_profit or 0:g}%",
        f"life {rules.stale_minutes}m",
    )
    return ", ".join(str(part) for part in parts if part)


def _squeeze(rules: Rules) -> str:
    if rules.action(True) == "enter":
        return "none"
    return f"{rules.squeeze_policy} at {rules.squeeze_threshold:g} over {rules.cascade_window_minutes}m"
