"""`tapehouse export`, `delete` and `compact`."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from pathlib import Path

import click

from tapehouse.core.errors import InputError
from tapehouse.core.terminal import json_option, print_json
from tapehouse.warehouse import exporting, runs, upkeep
from tapehouse.warehouse.checks.faults import counted
from tapehouse.warehouse.commands.status import format_size
from tapehouse.warehouse.status import Series
from tapehouse.warehouse.warehouse import Warehouse

_yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")


@click.command()
@click.argument("source", metavar="TABLE|QUERY")
@click.option("-o", "--output", required=True, type=click.Path(path_type=Path), help="A folder, or one .parquet file.")
@click.option(
    "--partition-by",
    metavar="A,B",
    help="Columns, and year, month or day; or none. Default: run_id, or exchange,symbol, where the rows have them.",
)
@click.option("--overwrite", is_flag=True, help="Replace an earlier export.")
@json_option
@click.pass_obj
def export(db: Path, source: str, output: Path, partition_by: str | None, overwrite: bool, as_json: bool) -> None:
    """Write a table or a query's result as Parquet, in folders such as exchange=okx/symbol=BTC-USDT."""
    names = (
        None if partition_by is None else [name for name in partition_by.replace(",", " ").split() if name != "none"]
    )
    runs.store_pending(warehouse := Warehouse(db))
    exported = exporting.export(warehouse, source, output, names, overwrite=overwrite)
    if as_json:
        print_json(exported._asdict())
    else:
        click.echo(f"Wrote {counted(exported.rows, 'row')} in {counted(exported.files, 'file')} to {output}.")


@click.group()
def delete() -> None:
    """Delete market data or runs by name. `tapehouse compact` then gives the space back."""


@delete.command("data")
@click.argument("symbols", metavar="SYMBOL...", nargs=-1, required=True)
@click.option("--exchange", metavar="NAME", help="Needed where several exchanges hold the symbol.")
@click.option("--dataset", metavar="NAME", help="As `tapehouse status` names it. Default: all.")
@click.option("--from", "start", metavar="DAY", help="The first day to delete. Default: the first held.")
@click.option("--to", "end", metavar="DAY", help="The last day to delete. Default: the last held.")
@_yes_option
@json_option
@click.pass_obj
def delete_data(db: Path, /, symbols: tuple[str, ...], yes: bool, as_json: bool, **which: str | None) -> None:
    """Delete market data. A SYMBOL may be a pattern."""
    warehouse = Warehouse(db)
    plan = upkeep.plan_deletion(warehouse, symbols, **which)
    _confirm(map(str, plan), yes)
    deleted = list(zip(plan, upkeep.delete_data(warehouse, plan), strict=True))
    if as_json:
        print_json({"deleted": [_for_json(step.series, rows) for step, rows in deleted]})
    else:
        click.echo("\n".join(f"Deleted {step}: {counted(rows, 'row')}." for step, rows in deleted))


def _for_json(series: Series, rows: int) -> dict[str, object]:
    instrument = series.instrument
    return {"exchange": instrument.exchange, "symbol": instrument.symbol, "dataset": series.dataset, "rows": rows}


@delete.command("runs")
@click.argument("names", metavar="RUN...", nargs=-1, required=True)
@_yes_option
@json_option
@click.pass_obj
def delete_runs(db: Path, names: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Delete runs, with their trades, fills and equity. A RUN is an id or `last`."""
    warehouse = Warehouse(db)
    run_ids = [runs.find_run(warehouse, name) for name in names]
    _confirm((f"run {run_id}" for run_id in run_ids), yes)
    deleted = runs.delete_runs(warehouse, run_ids)
    if as_json:
        print_json({"deleted": deleted})
    else:
        click.echo(f"Deleted {counted(len(deleted), 'run')}: {', '.join(deleted)}.")


def _confirm(things: Iterable[str], yes: bool) -> None:
    listing = "This deletes, for good:" + "".join(f"\n  {thing}" for thing in things)
    if not yes and not sys.stdin.isatty():
        raise InputError(f"{listing}\nNothing was deleted. To go ahead, add --yes.")
    if not yes:
        click.confirm(f"{listing}\nGo ahead?", abort=True, err=True)


@click.command()
@json_option
@click.pass_obj
def compact(db: Path, as_json: bool) -> None:
    """Give unused space back to the disk. It needs room for a second copy while it runs."""
    compacted = upkeep.compact(Warehouse(db))
    if as_json:
        print_json(compacted._asdict())
    else:
        click.echo(f"{db}: {format_size(compacted.bytes_before)} before, {format_size(compacted.bytes_after)} now.")
