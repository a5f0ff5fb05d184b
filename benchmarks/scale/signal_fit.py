"""Fits 10,000 synthetic signals on ten symbols and a year of candles, through the command line.

An argument, such as 0.1, scales the signals and the days.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from figures import Usage, report, run_tapehouse

from tapehouse import Warehouse

START_MS, SYMBOLS = 1_704_067_200_000, [f"SYNTH{number}USDT" for number in range(10)]
THOUSAND_PLANS = (
    "hard_stop=1:3:0.5",
    "trailing_take=0.5:2.5:0.5",
    "staleness_since_profit=0.5,1",
    "staleness_since_minutes=60:240:60",
    "stale_minutes=60,120,240,480,720",
)


def write_market(folder: Path, minutes: int, signals: int) -> None:
    rng = np.random.default_rng(0)
    for symbol in SYMBOLS:
        prices = 100 * np.exp(rng.normal(0, 0.0004, 4 * minutes).cumsum()).reshape(minutes, 4)
        candles = {
            "timestamp": START_MS + 60_000 * np.arange(minutes),
            "open": prices[:, 0],
            "high": prices.max(axis=1),
            "low": prices.min(axis=1),
            "close": prices[:, -1],
            "volume": rng.lognormal(8, 1, minutes),
        }
        pd.DataFrame(candles).to_parquet(folder / "candles.parquet")
        Warehouse(folder / "signals.duckdb").import_files(folder / "candles.parquet", symbol=symbol)
    calls = {
        "time": START_MS + rng.integers(0, (minutes - 1440) * 60_000, signals),
        "symbol": rng.choice(SYMBOLS, signals),
        "side": rng.choice(["long", "short"], signals),
        "channel": rng.choice(["a", "b", "c"], signals),
    }
    pd.DataFrame(calls).to_csv(folder / "calls.csv", index=False)


def main(scale: float) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_market(folder, round(525_600 * scale), round(10_000 * scale))

        def run(command: str, *options: str) -> Usage:
            common = ("--set", "merge_minutes=0", "--set", "funding_rate=0.0001", "--json")
            return run_tapehouse(
                "--db", folder / "signals.duckdb", "signals", command, folder / "calls.csv", *common, *options
            )

        run("backtest")  # compiles
        report("signals backtest, 10,000 signals", run("backtest").seconds, "s")
        usage = run("fit", *(word for axis in THOUSAND_PLANS for word in ("--vary", axis)))
        report("signals fit, 10,000 signals × 1,000 exit plans × 48 squeeze rules", usage.seconds, "s", "< 30")
        report("signals fit, peak memory", usage.peak_mib, "MiB")


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 1.0)
