"""`demo`: the whole path from archives to a report, on synthetic data."""

from __future__ import annotations

import shlex
import tempfile
from pathlib import Path

import click

from tapehouse.analytics.result import BacktestResult
from tapehouse.backtest.engine import BacktestEngine
from tapehouse.core.terminal import json_option, print_json
from tapehouse.warehouse.synthetic import write_archives
from tapehouse.warehouse.warehouse import Warehouse

EXCHANGE = "synthetic"
FIRST_PRICES = {"DEMOAUSDT": 100.0, "DEMOBUSDT": 2500.0, "DEMOCUSDT": 0.5}
FIRST_DAY, DAYS = "2024-01-01", 28
SYMBOL = next(iter(FIRST_PRICES))

_NEXT = """
The market is synthetic, so these figures mean nothing. The report is {report}

Next, on the demo's warehouse:
  tapehouse --db {db} sql "SELECT symbol, time, close, buy_volume - sell_volume AS delta FROM ohlcv('1d') LIMIT 5"
  tapehouse --db {db} backtest sma_cross --symbol {symbol} --param fast=30
  tapehouse --db {db} sweep sma_cross --symbol {symbol} --vary fast=20:100:20
  tapehouse --db {db} journal export -o journal.parquet
  tapehouse --db {db} serve
Or on real data:
  tapehouse ingest binance-um BTCUSDT --from 2024-03-01 --to 2024-03-07
  tapehouse backtest sma_cross --symbol BTCUSDT"""


def run_demo(warehouse: Warehouse) -> list[BacktestResult]:
    """Land the synthetic archives, and run a SQL strategy and a Python one on them."""
    with tempfile.TemporaryDirectory() as folder:
        for seed, (symbol, first_price) in enumerate(FIRST_PRICES.items()):
            write_archives(Path(folder), symbol, FIRST_DAY, DAYS, seed, first_price=first_price)
        warehouse.import_files(folder, exchange=EXCHANGE)
    engine = BacktestEngine(warehouse, size_pct=10)
    return [engine.run(strategy, SYMBOL, exchange=EXCHANGE) for strategy in ("sma_cross.sql", "flow_momentum")]


@click.command()
@click.option(
    "--folder",
    type=click.Path(file_okay=False, path_type=Path),
    default="tapehouse-demo",
    show_default=True,
    help="Where its warehouse and report go.",
)
@json_option
def demo(folder: Path, as_json: bool) -> None:
    """Try everything on synthetic data. It needs no network, and leaves your own warehouse alone."""
    folder.mkdir(parents=True, exist_ok=True)
    db = folder / "demo.duckdb"
    click.echo(f"Landing {DAYS} days of synthetic trades for {', '.join(FIRST_PRICES)} in {db}", err=True)
    sql_result, python_result = run_demo(Warehouse(db))
    report = python_result.report(folder / "report.html")
    if as_json:
        print_json({"db": db, "report": report, "runs": [sql_result.to_json(), python_result.to_json()]})
        return
    for title, result in (("A SQL strategy", sql_result), ("A Python strategy", python_result)):
        click.secho(f"\n{title}", bold=True)
        result.print_summary()
    click.echo(_NEXT.format(db=shlex.quote(db.as_posix()), report=report, symbol=SYMBOL))
