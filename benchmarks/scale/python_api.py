"""The Python API and SQL, warm, each job in a process of its own. Arguments: names of markets."""

import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from itertools import count
from multiprocessing import get_context
from pathlib import Path

from figures import Usage, best_seconds, peak_mib, report_usage
from markets import Market, markets
from strategies import FILES

import tapehouse

QUERIES = {
    "all 1m bars": "FROM ohlcv_1m",
    "hourly bars": "FROM ohlcv('1h')",
    "cumulative volume delta": "FROM cvd('15m')",
    "VWAP": "FROM vwap('15m')",
    "bars with their context": "FROM ohlcv_context('1h')",
    "returns by hour of the day": "SELECT hour(time), avg(close / open - 1) FROM ohlcv_1m GROUP BY ALL",
}


def jobs(market: Market) -> dict:
    warehouse, symbols, balances = tapehouse.Warehouse(market.db), market.symbols, count(10_000)

    def engine(size_pct=5):
        """With a new balance each time, so that a sweep has nothing to resume."""
        return tapehouse.BacktestEngine(warehouse, market="linear", size_pct=size_pct, balance=next(balances))

    grid = {"fast": range(20, 101, 20), "slow": [240, 480]}
    return {
        **{f"query, {name}": lambda sql=sql: warehouse.query(sql) for name, sql in QUERIES.items()},
        "run, Python, not stored": lambda: engine().run("sma_cross", symbols, store=False).metrics,
        "run, SQL, not stored": lambda: engine().run("sma_cross.sql", symbols, store=False).metrics,
        "run, stored, with its journal": lambda: engine().run("sma_cross", symbols).trades,
        "run, busy SQL, not stored": lambda: engine(0.1).run("busy.sql", symbols, store=False).metrics,
        "run and report": lambda: engine().run("sma_cross", symbols, store=False).report(),
        "sweep, 10 runs": lambda: tapehouse.sweep(engine(), "sma_cross.sql", symbols, vary=grid),
    }


def measure(market: Market, name: str) -> Usage:
    seconds = best_seconds(jobs(market)[name], repeats=1)
    return Usage(seconds, peak_mib(resource.getrusage(resource.RUSAGE_SELF)))


def main(names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name, text in FILES.items():
            Path(name).write_text(text, encoding="utf-8")
        for market in markets(Path(folder), names):
            for name in jobs(market):
                with ProcessPoolExecutor(1, get_context("spawn")) as process:
                    report_usage(f"{name} ({market.name})", process.submit(measure, market, name).result())


if __name__ == "__main__":
    main(sys.argv[1:])
