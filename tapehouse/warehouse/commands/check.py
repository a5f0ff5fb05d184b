"""`tapehouse check`."""

from __future__ import annotations

import shlex
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from tapehouse.core.errors import InputError
from tapehouse.core.terminal import json_option, print_json, progress_bar
from tapehouse.core.times import DAY_MS, format_time
from tapehouse.warehouse.spans import Span

if TYPE_CHECKING:
    from tapehouse.warehouse.checks.report import Finding


@click.command()
@click.argument("symbols", metavar="[SYMBOL]...", nargs=-1)
@click.option("--exchange", metavar="NAME", help="Only this exchange.")
@click.option("--from", "start", metavar="DAY", help="The first day that should be held. Default: the first that is.")
@click.option("--to", "end", metavar="DAY", help="The last day that should be held. Default: the last that is.")
@json_option
@click.pass_context
def check(
    context: click.Context,
    symbols: tuple[str, ...],
    exchange: str | None,
    start: str | None,
    end: str | None,
    as_json: bool,
) -> None:
    """Find holes and faults in the data, each with the command that mends it. Exits with 1 if there are any.

    It looks for missing days, gaps in trade ids, duplicates, outages, price spikes, breaks in books, and candles
    rebuilt from trades that disagree with the exchange's klines.
    """
    from tapehouse.warehouse.checks import report
    from tapehouse.warehouse.checks.faults import counted
    from tapehouse.warehouse.warehouse import Warehouse

    db: Path = context.obj
    if not db.expanduser().exists():
        raise InputError(f"{db} does not exist, so there is nothing to check. Name the warehouse with --db.")
    with progress_bar("check") as progress:
        findings = report.check(Warehouse(db), symbols, exchange, start, end, progress)
    is_db_named = context.find_root().get_parameter_source("db") == ParameterSource.COMMANDLINE
    program = shlex.join(["tapehouse", "--db", str(db)]) if is_db_named else "tapehouse"
    if as_json:
        print_json({"problems": [_for_json(finding, program) for finding in findings]})
    else:
        for instrument, group in groupby(findings, key=lambda finding: f"{finding.exchange} {finding.symbol}"):
            click.echo(instrument)
            for finding in group:
                click.echo(f"  {_when(finding)}  {finding.dataset}, {finding.kind.replace('_', ' ')}: {finding.detail}")
                click.echo(f"      {program} {finding.arguments}")
        click.echo(f"{counted(len(findings), 'problem')} found." if findings else "No problems found.")
    context.exit(1 if findings else 0)


def _for_json(finding: Finding, program: str) -> dict[str, object]:
    fields = finding._asdict()
    return {"when": _when(finding), "command": f"{program} {fields.pop('arguments')}", **fields}


def _when(finding: Finding) -> str:
    span = Span(finding.start_ms, finding.end_ms)
    return span.describe_days() if span == span.widened(DAY_MS) else format_time(span.start_ms)
