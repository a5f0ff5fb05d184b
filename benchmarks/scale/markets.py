"""Seeded synthetic 1m bars, landed through `import` in a process of its own so that this one stays small."""

import sys
from pathlib import Path

from figures import run_python

START_MS = 1_640_995_200_000  # 2022-01-01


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
