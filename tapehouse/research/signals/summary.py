"""Decisions, results and fitted plans in the terminal."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from tapehouse.core.terminal import print_table
from tapehouse.research.signals.decisions import Decision
from tapehouse.research.signals.fitted import FittedPlan
from tapehouse.research.signals.tables import (
    Table,
    decisions_table,
    describe_exits,
    groups_table,
    results_table,
    statistics_table,
)
from tapehouse.research.signals.tester import SignalBacktest

_MOST_CAUSES = 10


def print_decisions(decisions: Sequence[Decision], dropped: Sequence[Decision]) -> None:
    _print(decisions_table(decisions))
    _print_counts("Dropped", (decision.dropped for decision in dropped))


def print_history(plan: FittedPlan) -> None:
    _print(results_table(signal for signal in plan.history if "reason" in signal))


def print_backtest(backtest: SignalBacktest) -> None:
    results = [result.to_json() for result in backtest.results]
    _print(results_table(results))
    if len(exits := {describe_exits(result.decision.rules) for result in backtest.results}) == 1:
        click.echo(f"Exits: {exits.pop()}.")
    _print_outcomes(results + [decision.to_json() for decision in backtest.dropped])
    _print(statistics_table(backtest.statistics, is_in_sample=backtest.in_sample > 0))
    for run in backtest.runs:
        run.print_summary()


def print_plan(plan: FittedPlan) -> None:
    click.secho(plan.verdict, fg="green" if plan.has_edge else "yellow", bold=True)
    click.echo(
        f"Of {plan.sets_tried:,} sets, the one chosen scores {plan.score:+.3%} in-sample. "
        f"The walk-forward score is {plan.walk_forward.score:+.3%}.\n"
    )
    _print(groups_table(plan))
    _print_outcomes(plan.history)
    _print(statistics_table(plan.statistics, is_in_sample=True))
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


def _print(table: Table) -> None:
    if table.rows:
        print_table(table.header, table.rows[: table.most_printed])
        others = len(table.rows) - table.most_printed
        click.echo(f"--json gives the other {others:,} rows.\n" if others > 0 else "")
