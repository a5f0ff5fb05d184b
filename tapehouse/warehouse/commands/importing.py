"""`tapehouse import`."""

from __future__ import annotations

from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tapehouse.core.terminal import json_option, print_json, print_table, progress_bar
from tapehouse.core.times import format_time

if TYPE_CHECKING:
    from tapehouse.warehouse.datasets import Landed


@click.command("import")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--exchange", metavar="NAME", help="An exchange, or any name. Default: the file's own, else custom.")
@click.option("--symbol", metavar="NAME", help="Default: the one in the file, its name or its folder's.")
@click.option("--market", type=click.Choice(["spot", "linear", "inverse"]), help="Of a new instrument of your own.")
@click.option("--contract-size", type=float, help="Sizes count contracts of this much coin (inverse: quote currency).")
@click.option("--timezone", metavar="ZONE", help="Of dates that name none: +03:00 or Europe/Berlin. Default: UTC.")
@click.option("--date-order", type=click.Choice(["dmy", "mdy"]), help="For dates such as 01/02/2024.")
@click.option(
    "--master-data",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    help="Instruments and underlyings, for CryptoStruct files without a header.",
)
@json_option
@click.pass_obj
def import_files(db: Path, /, paths: tuple[Path, ...], as_json: bool, **hints: Any) -> None:
    """Land files, or all the data files in folders.

    They may be exchanges' archives, files of Tardis, freqtrade, hamster-bot or CryptoStruct, recorded Binance
    streams, or your own 1m candles, trades or funding rates. A file that is refused is named, and the rest land.
    """
    from tapehouse.warehouse.formats.source import Hints
    from tapehouse.warehouse.importing import land_files
    from tapehouse.warehouse.warehouse import Warehouse

    with progress_bar("import") as progress:
        report = land_files(Warehouse(db), paths, Hints(**hints), progress)
    totals = _summarise(report.landed)
    if as_json:
        print_json({"landed": totals, "failed": [refused._asdict() for refused in report.refused]})
    elif totals:
        print_table(list(totals[0]), [list(total.values()) for total in totals])
    report.raise_for_failures()


def _summarise(landed: list[Landed]) -> list[dict[str, object]]:
    """One row per instrument and dataset."""
    series = attrgetter("exchange", "symbol", "dataset")
    totals: list[dict[str, object]] = []
    for (exchange, symbol, dataset), group in groupby(sorted(landed, key=series), series):
        parts = list(group)
        spans = [span for part in parts for span in part.spans]
        totals.append(
            {
                "exchange": exchange,
                "symbol": symbol,
                "dataset": dataset,
                "files": len({part.source for part in parts}),
                "rows": sum(part.rows for part in parts),
                "from": format_time(min(spans).start_ms) if spans else None,
                "until": format_time(max(span.end_ms for span in spans)) if spans else None,
            }
        )
    return totals
