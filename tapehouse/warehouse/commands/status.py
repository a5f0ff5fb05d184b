"""`tapehouse status`."""

from __future__ import annotations

from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tapehouse.core.terminal import json_option, print_json, print_table
from tapehouse.core.times import format_day, to_datetime

if TYPE_CHECKING:
    from tapehouse.warehouse.status import DayState, Series

_MARKS: dict[DayState, str] = {"whole": "#", "partial": "+", "missing": ".", "unpublished": "x"}
_MOST_CALENDARS = 12
_DAY_NUMBERS = "1   5    10   15   20   25   30"


@click.command()
@click.argument("symbols", metavar="[SYMBOL]...", nargs=-1)
@click.option("--exchange", metavar="NAME", help="Only this exchange.")
@json_option
@click.pass_obj
def status(db: Path, symbols: tuple[str, ...], exchange: str | None, as_json: bool) -> None:
    """Show what is held, as a table and a calendar, and the size on disk. A SYMBOL may be a pattern."""
    from tapehouse.warehouse.runs import store_pending
    from tapehouse.warehouse.status import read_status
    from tapehouse.warehouse.warehouse import Warehouse

    store_pending(warehouse := Warehouse(db))
    held = read_status(warehouse, symbols, exchange)
    summaries = list(map(_summarise, held.series))
    if as_json:
        calendars = [{format_day(day_ms): state for day_ms, state in each.days().items()} for each in held.series]
        series = [summary | {"days": days} for summary, days in zip(summaries, calendars, strict=True)]
        print_json({"path": warehouse.path, **held._asdict(), "series": series})
        return
    if not warehouse.path.exists():
        click.echo(f"{db} does not exist yet. Fill it with tapehouse ingest or tapehouse import.")
        return
    click.echo(f"{db}: {format_size(held.size_bytes)} on disk, {held.runs:,} {'run' if held.runs == 1 else 'runs'}.")
    if held.unused_bytes > max(held.size_bytes // 4, 2**24):
        click.echo(f"{format_size(held.unused_bytes)} of it is unused. Get that back with: tapehouse compact")
    if not summaries:
        click.echo("It holds no market data.")
        return
    click.echo()
    print_table([name.replace("_", " ") for name in summaries[0]], [list(each.values()) for each in summaries])
    if len(held.series) > _MOST_CALENDARS and not symbols:
        click.echo("\nFor calendars, name the symbols: tapehouse status SYMBOL...")
        return
    for each in held.series:
        _print_calendar(each)
    click.echo("\n" + "   ".join(f"{mark} {state}" for state, mark in _MARKS.items()))


def format_size(size_bytes: int) -> str:
    return f"{size_bytes / 2**30:,.2f} GiB" if size_bytes >= 2**30 else f"{size_bytes / 2**20:,.1f} MiB"


def _summarise(series: Series) -> dict[str, object]:
    counts = Counter(series.days().values())
    return {
        "exchange": series.instrument.exchange,
        "symbol": series.instrument.symbol,
        "dataset": series.dataset,
        "first_day": format_day(series.extent.start_ms),
        "last_day": format_day(series.extent.end_ms - 1),
        "whole_days": counts["whole"],
        "partial_days": counts["partial"],
        "missing_days": counts["missing"] + counts["unpublished"],
        "rows": series.rows,
    }


def _print_calendar(series: Series) -> None:
    """A line a month. A run of months that hold nothing takes one line."""
    lines: dict[str, str] = {}
    for day_ms, state in series.days().items():
        day = to_datetime(day_ms)
        month = f"{day:%Y-%m}"
        lines[month] = lines.get(month, " " * (day.day - 1)) + _MARKS[state]
    click.echo(f"\n{series.instrument} {series.dataset}\n{'':9}{_DAY_NUMBERS}")
    for is_empty, group in groupby(lines, key=lambda month: set(lines[month]) == {_MARKS["missing"]}):
        months = list(group)
        if is_empty and len(months) > 1:
            click.echo(f"{months[0]}  nothing until the end of {months[-1]}")
        else:
            click.echo("\n".join(f"{month}  {lines[month]}" for month in months))
