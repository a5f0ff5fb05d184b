"""`signals plan`, `backtest`, `fit` and `dump`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from tapehouse.backtest.config import nested, validated
from tapehouse.backtest.options import base_url_option, offline_option
from tapehouse.core.errors import InputError
from tapehouse.core.notifications import notifying
from tapehouse.core.options import stacked
from tapehouse.core.terminal import json_option, parse_assignments, print_json, progress_bar
from tapehouse.research.signals import summary
from tapehouse.research.signals.fitted import load_plan
from tapehouse.research.signals.settings import SignalSettings
from tapehouse.research.signals.tester import SignalTester
from tapehouse.warehouse.warehouse import Warehouse

_signal_options = stacked(
    click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path)),
    click.option("--query", metavar="SQL", help="Read the signals from the warehouse, in place of FILE."),
    click.option("--exchange", help="Needed where several hold a symbol, or none does yet."),
    click.option("--set", "settings", multiple=True, metavar="SETTING=VALUE", help="Such as hard_stop=1."),
    click.option("--timezone", metavar="ZONE", help="Of dates that name none: +03:00 or Europe/Berlin. Default: UTC."),
    click.option("--date-order", type=click.Choice(["dmy", "mdy"]), help="For dates such as 01/02/2024."),
    offline_option,
    base_url_option,
    json_option,
    click.pass_obj,
)
_plan_option = click.option("--plan", metavar="NAME", help="Use a fitted plan: its name, or `last`.")


def _open(
    db: Path, file: Path | None, query: str | None, settings: tuple[str, ...], **options: Any
) -> tuple[SignalTester, Any]:
    if (file is None) == (query is None):
        raise InputError("Give a FILE of signals or --query, not both.")
    warehouse, given = Warehouse(db), nested(parse_assignments(settings, "--set"))
    validated(SignalSettings, given)  # so that no setting can pass for one of the tester's other arguments
    return SignalTester(warehouse, **options, **given), file or warehouse.arrow(query or "")


@click.group()
def signals() -> None:
    """Replay outside calls and fit their exits.

    FILE is CSV, Parquet or JSON, with a time, a symbol and a side, and perhaps a channel, an id and an entry zone.
    """


@signals.command("plan")
@_plan_option
@_signal_options
def plan_command(db: Path, as_json: bool, **options: Any) -> None:
    """Decide what to do about each signal, from earlier candles alone."""
    tester, source = _open(db, **options)
    decisions = tester.plan(source)
    kept, dropped = [one for one in decisions if not one.dropped], [one for one in decisions if one.dropped]
    if as_json:
        print_json({"signals": [one.to_json() for one in kept], "dropped": [one.to_json() for one in dropped]})
    else:
        summary.print_decisions(kept, dropped)


@signals.command()
@_plan_option
@click.option("--name", help="A name to find the run by. Default: the file's.")
@_signal_options
def backtest(db: Path, name: str | None, as_json: bool, **options: Any) -> None:
    """Give each signal its result, and store the run."""
    tester, source = _open(db, **options)
    replayed = tester.backtest(source, name=name)
    if as_json:
        print_json(replayed.to_json())
    else:
        summary.print_backtest(replayed)


@signals.command()
@click.option("--vary", multiple=True, metavar="NAME=VALUES", help="An axis: START:END:STEP, or A,B,C. One may be off.")
@click.option("--name", help="The stored plan's name. Default: the file's.")
@_signal_options
def fit(db: Path, vary: tuple[str, ...], name: str | None, as_json: bool, **options: Any) -> None:
    """Search for exits by channel, symbol and side, test them forward in time, and store the plan."""
    tester, source = _open(db, **options)
    with notifying("signals fit") as outcome, progress_bar("Fitting") as progress:
        plan = tester.fit(source, parse_assignments(vary, "--vary"), name=name, progress=progress)
        outcome.best = plan.verdict
    if as_json:
        print_json(plan.model_dump())
    else:
        summary.print_plan(plan)


@signals.command()
@click.argument("name", default="last")
@json_option
@click.pass_obj
def dump(db: Path, name: str, as_json: bool) -> None:
    """Show a stored plan, and each signal that it was fitted on with its result."""
    plan = load_plan(Warehouse(db), name)
    if as_json:
        print_json(plan.model_dump())
    else:
        summary.print_history(plan)
        summary.print_plan(plan)
