"""Every command as a whole process, on a year of synthetic 1m bars and on ten times that.

The usual size is one instrument. Ten times is ten instruments, as one portfolio.
"""

import os
import sys
import tempfile
from pathlib import Path

from figures import report, run_tapehouse
from markets import land_minutes

BUSY_SQL = "SELECT time, if(close > open, 'long', 'short') AS side FROM bars WHERE minute(time) % 3 = 0"
READS_EVERYTHING = """
from tapehouse import Strategy
from tapehouse.trading.orderflow_settings import FEATURE_NAMES

class Reader(Strategy):
    def on_bar(self, bar):
        flow = self.orderflow
        values = [getattr(flow, name) for name in FEATURE_NAMES]
        if flow.vwap_z > 3 and self.regime and values:
            self.go_long(stop_pct=0.5, target_pct=1)
"""
CALLS = """channel,symbol,direction,ts\n""" + "".join(
    f"desk,SYNTH00,{('long', 'short')[call % 2]},{1_641_100_000_000 + call * 60_000_000}\n" for call in range(500)
)
TARGETS = {
    "--help": "under 0.15",
    "sql, small": "under 0.4",
    "backtest, Python": "under 1.5",
    "backtest, SQL": "under 1.5",
}


def commands(symbols: str) -> dict[str, tuple[str, ...]]:
    run = ("--symbol", symbols, "--set", "size_pct=5")
    grid = ("--vary", "fast=20:100:20", "--vary", "slow=240,480")
    return {
        "--help": ("--help",),
        "sql, small": ("sql", "SELECT count(*) FROM ohlcv_1m"),
        "sql, all hourly bars to CSV": ("sql", "FROM ohlcv('1h')", "-o", "hours.csv"),
        "status": ("status",),
        "check": ("check",),
        "export": ("export", "ohlcv_1m", "-o", "exported{}"),
        "backtest, a trade every six minutes": ("backtest", "busy.sql", *run, "--set", "size_pct=0.1"),
        "backtest, every feature on every bar": ("backtest", "reader.py", *run),
        "backtest, Python": ("backtest", "sma_cross", *run),
        "backtest, SQL": ("backtest", "sma_cross.sql", *run),
        "rerun": ("rerun", "last"),
        "runs": ("runs",),
        "report": ("report", "last", "-o", "report.html"),
        "bundle": ("bundle", "last", "-o", "bundle.zip"),
        "journal export": ("journal", "export", "--run", "last", "-o", "journal.parquet"),
        "train": ("train", "--run", "last"),
        "features": ("features", "--symbol", symbols),
        "study": ("study", "vwap_z", "--symbol", symbols),
        "sweep, 10 runs": ("sweep", "sma_cross.sql", *run, *grid, "--set", "balance=1000{}"),
        "walk-forward, 10 runs": ("walk-forward", "sma_cross.sql", *run, *grid, "--set", "balance=2000{}"),
        "stress": ("stress", "sma_cross.sql", *run, "--set", "balance=3000{}"),
        "signals backtest, 500 calls": ("signals", "backtest", "calls.csv", "--set", "market=linear"),
        "compact": ("compact",),
    }


def main(only: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, text in (("busy.sql", BUSY_SQL), ("reader.py", READS_EVERYTHING), ("calls.csv", CALLS)):
            Path(name).write_text(text, encoding="utf-8")
        for instruments, repeats in ((1, 2), (10, 1)):
            db = Path(f"{instruments}.duckdb")
            for name, arguments in commands(",".join(land_minutes(db, instruments, 365))).items():
                if only and not name.startswith(tuple(only)):
                    continue
                # `{}` keeps a repeat from resuming the first, or finding its folder taken.
                usages = [
                    run_tapehouse("--db", db, *(word.replace("{}", f"{instruments}{repeat}") for word in arguments))
                    for repeat in range(repeats)
                ]
                seconds, peak_mib = min(usages)
                report(f"{name} (×{instruments})", seconds, "s", TARGETS.get(name) if instruments == 1 else None)
                report(f"{name} (×{instruments})", peak_mib, "MiB")
        os.chdir(Path(folder).parent)


if __name__ == "__main__":
    main(sys.argv[1:])
