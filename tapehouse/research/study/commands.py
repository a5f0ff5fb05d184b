"""`tapehouse study`."""

from __future__ import annotations

from pathlib import Path

import click

from tapehouse.analytics.page import write_page
from tapehouse.core.options import OutputFile
from tapehouse.core.outputs import HTML
from tapehouse.core.terminal import json_option, print_json, print_table
from tapehouse.research.study.report import CAPTION, study_page, study_table
from tapehouse.research.study.study import COST_BPS, HORIZONS, run_study
from tapehouse.warehouse.warehouse import Warehouse


@click.command(context_settings={"show_default": True})
@click.argument("expression")
@click.option("--symbol", "symbols", multiple=True, required=True, metavar="SYMBOL", help="A symbol or pattern.")
@click.option("--exchange", help="Needed where several exchanges hold the symbol.")
@click.option("--from", "start", metavar="DATE", help="Default: the first minute held.")
@click.option("--to", "end", metavar="DATE", help="A bare date is included. Default: the last minute held.")
@click.option("--timeframe", default="1m", help="The bars that the expression reads.")
@click.option("--horizon", "horizons", multiple=True, default=HORIZONS, help="How far ahead; repeat it, or use commas.")
@click.option("--quantiles", default=5, help="How many groups of equal size.")
@click.option("--cost-bps", type=click.FloatRange(0), default=COST_BPS, help="A round trip's fees and slippage.")
@click.option("-o", "--output", type=OutputFile(*HTML), default="study.html", help="The plot.")
@json_option
@click.pass_obj
def study(
    db: Path,
    expression: str,
    symbols: tuple[str, ...],
    exchange: str | None,
    start: str | None,
    end: str | None,
    timeframe: str,
    horizons: tuple[str, ...],
    quantiles: int,
    cost_bps: float,
    output: Path,
    as_json: bool,
) -> None:
    """Measure the returns that followed each quantile of EXPRESSION: a feature, or any SQL over `bars`."""
    result = run_study(
        Warehouse(db),
        expression,
        symbols,
        start,
        end,
        exchange=exchange,
        timeframe=timeframe,
        horizons=",".join(horizons).split(","),
        quantiles=quantiles,
        cost_bps=cost_bps,
    )
    write_page(output, study_page(result))
    if as_json:
        print_json(result.to_json() | {"report": output})
        return
    click.echo("\n".join([result.verdict.headline, *result.verdict.reasons, ""]))
    print_table(*study_table(result), CAPTION)
    click.echo(f"\nPlot: {output}")
