"""3,000 daily kline archives, imported from a folder and ingested from `http.server`. Argument: files."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from figures import report, run_tapehouse

from tapehouse.core.times import DAY_MS, MINUTE_MS, format_day, parse_moment
from tapehouse.warehouse.synthetic import write_archive

FIRST_DAY_MS = parse_moment("2017-09-01")


def write_klines(folder: Path, days: int) -> None:
    random = np.random.default_rng(3)
    folder.mkdir(parents=True)
    for day_ms in range(FIRST_DAY_MS, FIRST_DAY_MS + days * DAY_MS, DAY_MS):
        time_ms = np.arange(day_ms, day_ms + DAY_MS, MINUTE_MS)
        cents = 3_000_000 + np.cumsum(random.integers(-900, 901, len(time_ms) + 1))
        first, last, volume = cents[:-1], cents[1:], random.lognormal(3, 1, len(time_ms)).round(3)
        columns = {
            "open_time": time_ms,
            "open": first / 100,
            "high": (np.maximum(first, last) + 70) / 100,
            "low": (np.minimum(first, last) - 70) / 100,
            "close": last / 100,
            "volume": volume,
            "close_time": time_ms + MINUTE_MS - 1,
            "quote_volume": (volume * last / 100).round(4),
            "count": random.integers(50, 5000, len(time_ms)),
            "taker_buy_volume": (volume * 0.4).round(3),
            "taker_buy_quote_volume": (volume * last / 250).round(4),
            "ignore": np.zeros_like(time_ms),
        }
        write_archive(folder / f"BTCUSDT-1m-{format_day(day_ms)}.zip", pa.table(columns))


def main(files: int = 3000) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_klines(folder / "data/futures/um/daily/klines/BTCUSDT/1m", files)
        run_tapehouse("--db", folder / "warm.duckdb", "import", next(folder.rglob("*.zip")))
        usage = run_tapehouse("--db", folder / "imported.duckdb", "import", folder / "data")
        report(f"import {files:,} kline files", usage.seconds, "s", "under 30")
        command = [sys.executable, "-u", "-m", "http.server", "0", "--bind", "127.0.0.1"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            try:
                url = re.search(r"http://[\d.:]+", server.stdout.readline().decode())[0]
                days = ["--from", format_day(FIRST_DAY_MS), "--to", format_day(FIRST_DAY_MS + (files - 1) * DAY_MS)]
                arguments = ["ingest", "binance-um", "BTCUSDT", *days, "--bars-only", "--base-url", url]
                usage = run_tapehouse("--db", folder / "ingested.duckdb", *arguments)
            finally:
                server.terminate()
        report(f"ingest {files:,} kline files", usage.seconds, "s", "under 30")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
