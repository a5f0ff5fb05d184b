"""Warehouses of 1m bars to measure on, landed in a process of their own so that this one stays small."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from figures import run_python, run_tapehouse

START_MS = 1_640_995_200_000  # 2022-01-01
REFERENCE = Path(os.environ.get("TAPEHOUSE_REFERENCE") or Path(__file__).resolve().parents[3] / "shared")
REAL_KLINES = REFERENCE / "data/binance/data/spot/daily/klines/BTCUSDT/1m"
REAL_DAYS = "2024-10-01", "2025-03-31"
# Instruments and days of seeded synthetic bars. The later two are ten times the first.
SYNTHETIC = {"usual": (1, 365), "ten": (10, 365), "fifty": (50, 73)}


class Market(NamedTuple):
    name: str
    db: Path
    symbols: list[str]


def markets(folder: Path, names: list[str]) -> Iterator[Market]:
    """Those of SYNTHETIC and `real` that are named, or all."""
    for name in names or [*SYNTHETIC, "real"]:
        db = folder / f"{name}.duckdb"
        if name != "real":
            yield Market(name, db, land_minutes(db, *SYNTHETIC[name]))
        elif REAL_KLINES.is_dir():
            first, last = (REAL_KLINES / f"BTCUSDT-1m-{day}.zip" for day in REAL_DAYS)
            files = [file for file in REAL_KLINES.glob("*.zip") if first <= file <= last]
            run_tapehouse("--db", db, "import", *files, "--exchange", "binance-spot")
            yield Market(name, db, ["BTCUSDT"])
        else:
            print("Real klines are absent; set TAPEHOUSE_REFERENCE to the folder that holds data/.", file=sys.stderr)


def land_minutes(db: Path, instruments: int, days: int) -> list[str]:
    run_python(__file__, db, instruments, days)
    return [symbol_of(number) for number in range(instruments)]


def symbol_of(number: int) -> str:
    return f"SYNTH{number:02}"


def _land(db: Path, instruments: int, days: int) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet

    from tapehouse import Warehouse

    count, file = days * 1440, db.with_suffix(".parquet")
    for number in range(instruments):
        random = np.random.default_rng(number)
        close = np.round(1000 * np.exp(0.0006 * random.standard_t(5, count).cumsum()), 2)
        open = np.append(close[0], close[:-1])
        high_wick, low_wick = np.round(np.abs(random.normal(0, 0.0003, (2, count))) * close, 2)
        volume = np.round(random.lognormal(5, 1, count), 3)
        columns = {
            "timestamp": START_MS + 60_000 * np.arange(count),
            "open": open,
            "high": np.maximum(open, close) + high_wick,
            "low": np.minimum(open, close) - low_wick,
            "close": close,
            "volume": volume,
            "buy_volume": np.round(volume * random.beta(4, 4, count), 3),
        }
        pyarrow.parquet.write_table(pa.table(columns), file)
        Warehouse(db).import_files(file, symbol=symbol_of(number))
    file.unlink()


if __name__ == "__main__":
    _, db, instruments, days = sys.argv
    _land(Path(db), int(instruments), int(days))
