"""Sweeps of a moving-average cross on synthetic bars: through the CLI, on one core and two, and 100,000 runs long."""

import tempfile
from pathlib import Path

from figures import Usage, report, run_tapehouse
from markets import land_minutes, symbol_of

YEAR_MINUTES = 525_600
GRID, GRID_RUNS = ("--vary", "fast=10:200:10", "--vary", "slow=240:1320:120"), 200
VECTORISED = """
from tapehouse import Signals, Strategy, indicators


class Cross(Strategy):
    fast: int = 60
    slow: int = 240

    def signals(self, bars):
        up, down = indicators.crossings(indicators.sma(bars.close, self.fast), indicators.sma(bars.close, self.slow))
        return Signals.where(long=up, short=down, stop_pct=0.5, target_pct=1.0)
"""


def sweep(db: Path, strategy: object, *options: object) -> Usage:
    run = ("--symbol", symbol_of(0), "--set", "size_pct=1")
    return run_tapehouse("--db", db, "sweep", strategy, *run, "--json", *options)


def main(folder: Path) -> None:
    year, month, vectorised = folder / "year.duckdb", folder / "month.duckdb", folder / "cross.py"
    land_minutes(year, 1, 365)
    land_minutes(month, 1, 30)
    vectorised.write_text(VECTORISED, encoding="utf-8")
    sweep(month, vectorised, "--vary", "fast=10,20")  # compiles
    for kind, strategy in {"vectorised": vectorised, "sql": "sma_cross.sql", "on_bar": "sma_cross"}.items():
        seconds = sweep(year, strategy, *GRID).seconds
        report(f"sweep command, {kind}, 200 runs of a year", GRID_RUNS * YEAR_MINUTES / seconds / 1e6, "M bar-runs/s")

    tenth = ("--vary", "fast=2:101:1", "--vary", "slow=110:1100:10")
    one, two = (sweep(month, vectorised, *tenth, "--workers", workers) for workers in (1, 2))
    report("sweep of 10,000 runs, two cores against one", one.seconds / two.seconds, "x", ">= 1.7")
    hundred_thousand = ("--vary", "fast=2:101:1", "--vary", "slow=110:1109:1")
    alone, whole = (sweep(month, vectorised, *hundred_thousand, "--workers", workers) for workers in (1, 2))
    report("sweep of 100,000 runs, two cores against one", alone.seconds / whole.seconds, "x", ">= 1.7")
    report("sweep of 100,000 runs of a month", whole.seconds, "s")
    report("sweep of 10,000 runs, largest process", two.peak_mib, "MiB")
    report("sweep of 100,000 runs, largest process", whole.peak_mib, "MiB", "flat")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
