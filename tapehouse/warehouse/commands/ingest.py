"""`tapehouse ingest`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tapehouse.core.terminal import json_option, print_json, print_table, progress_bar
from tapehouse.core.times import format_day
from tapehouse.warehouse.exchanges.registry import EXCHANGE_NAMES
from tapehouse.warehouse.spans import describe_days

if TYPE_CHECKING:
    from tapehouse.warehouse.ingesting import IngestReport


@click.command(epilog=f"\b\nEXCHANGE is one of:\n{', '.join(EXCHANGE_NAMES[:6])},\n{', '.join(EXCHANGE_NAMES[6:])}")
@click.argument("exchange")
@click.argument("symbols", metavar="SYMBOL...", nargs=-1, required=True)
@click.option("--from", "start", metavar="DAY", help="The first day. Default: go on from the last day held.")
@click.option("--to", "end", metavar="DAY", help="The last day, included. Default: yesterday.")
@click.option(
    "--dataset",
    metavar="NAME",
    help="trades (the default), raw_trades, klines, marks, funding, open_interest, book_depth, liquidations "
    "or instruments, as far as the exchange has them.",
)
@click.option("--bars-only", is_flag=True, help="Keep 1m bars and no trades.")
@click.option("--base-url", metavar="URL", help="A mirror to use in place of all of the exchange's servers.")
@click.option("--refresh", is_flag=True, help="Download days that are held too, and replace them.")
@json_option
@click.pass_obj
def ingest(
    db: Path,
    exchange: str,
    symbols: tuple[str, ...],
    start: str | None,
    end: str | None,
    dataset: str | None,
    bars_only: bool,
    base_url: str | None,
    refresh: bool,
    as_json: bool,
) -> None:
    """Download the days of an exchange's data that are missing.

    A SYMBOL may be a pattern such as '*USDT', which also matches delisted symbols.
    """
    from tapehouse.warehouse import ingesting
    from tapehouse.warehouse.warehouse import Warehouse

    with progress_bar(exchange) as progress:
        report = ingesting.ingest(
            Warehouse(db),
            exchange,
            symbols,
            start,
            end,
            dataset=dataset,
            bars_only=bars_only,
            base_url=base_url,
            refresh=refresh,
            progress=progress,
        )
    (_print_json if as_json else _print_summary)(report)
    report.raise_for_failures()


def _print_json(report: IngestReport) -> None:
    print_json(
        {
            "exchange": report.exchange,
            "dataset": report.dataset,
            "symbols": [
                {
                    "symbol": symbol,
                    "days": [format_day(day_ms) for day_ms in report.days(symbol)],
                    "rows": report.rows(symbol),
                    "unpublished": [format_day(day_ms) for day_ms in report.unpublished.get(symbol, ())],
                }
                for symbol in report.symbols
            ],
            "failed": [refused._asdict() for refused in report.refused],
        }
    )


def _print_summary(report: IngestReport) -> None:
    if report.landed or (report.unpublished and not report.refused):
        rows = [
            (symbol, len(report.days(symbol)), report.rows(symbol), describe_days(report.unpublished.get(symbol, ())))
            for symbol in report.symbols
        ]
        print_table(["symbol", "days landed", "rows", "not published"], rows, f"{report.exchange} {report.dataset}")
    elif not report.refused:
        click.echo(f"Nothing to download: the {report.dataset} of those days are already held.")
