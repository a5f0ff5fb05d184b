"""Importing and checking a user's own files: a synthetic year of 1m candles, and 3 M synthetic trades."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from figures import report, run_tapehouse

START_MS = 1_704_067_200_000
MINUTES = 365 * 1440
TRADES = 3_000_000


def walk(random, count):
    return np.round(60_000 * np.exp(np.cumsum(random.normal(0, 1e-4, count))), 1)


def write_files(folder):
    random = np.random.default_rng(1)
    close, time = walk(random, MINUTES), pa.array(START_MS // 1000 + 60 * np.arange(MINUTES), pa.timestamp("s"))
    candles = {"timestamp": time, "open": close, "high": close + 5, "low": close - 5, "close": close}
    pyarrow.csv.write_csv(
        pa.table(candles | {"volume": random.integers(1, 10**5, MINUTES) / 1000}), folder / "candles.csv"
    )
    trades = {
        "timestamp": START_MS + np.sort(random.integers(0, 86_400_000, TRADES)),
        "id": np.arange(TRADES),
        "price": walk(random, TRADES),
        "quantity": random.integers(1, 10**4, TRADES) / 1000,
        "side": random.choice(["buy", "sell"], TRADES),
    }
    pyarrow.csv.write_csv(pa.table(trades), folder / "trades.csv", pyarrow.csv.WriteOptions(quoting_style="none"))


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_files(folder)
        for kind in "candles", "trades":
            usage = run_tapehouse("--db", folder / "own.duckdb", "import", folder / f"{kind}.csv", "--symbol", kind)
            report(f"import_own_{kind}", usage.seconds, "s")
            report(f"import_own_{kind}_memory", usage.peak_mib, "MiB")
        for command in "status", "check":
            report(command, run_tapehouse("--db", folder / "own.duckdb", command).seconds, "s")


if __name__ == "__main__":
    main()
