"""With 300 M trades held: a month of hourly bars, scattered minutes of tape, and one more day. Argument: days."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from archives import DAY_MS, FIRST_DAY_MS, write_archive
from figures import best_seconds, report

from tapehouse import Warehouse
from tapehouse.core.times import MINUTE_MS, format_day
from tapehouse.warehouse.datasets import Parcel
from tapehouse.warehouse.exchanges.recognition import archive_parcels
from tapehouse.warehouse.landing import land
from tapehouse.warehouse.reading import WarehouseTape
from tapehouse.warehouse.spans import Span

TRADES_A_DAY = 3_000_000


def main(days: int = 100) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        full = Warehouse(folder / "full.duckdb")
        [parcel] = archive_parcels(full, write_archive(folder, "binance-um", TRADES_A_DAY))
        batches = list(parcel.read())

        def seconds_to_land(warehouse: Warehouse, day: int) -> float:
            moved = [batch | {"timestamp_ms": batch["timestamp_ms"] + day * DAY_MS} for batch in batches]
            start = time.perf_counter()
            land(
                warehouse, Parcel(parcel.instrument, "trades", "day", moved.copy, Span.day(FIRST_DAY_MS + day * DAY_MS))
            )
            return time.perf_counter() - start

        for day in range(days):
            seconds_to_land(full, day)
        held = f"{days * TRADES_A_DAY // 10**6} M trades held"
        in_empty = min(seconds_to_land(Warehouse(folder / f"empty{n}.duckdb"), 0) for n in range(3))
        in_full = min(seconds_to_land(full, days + n) for n in range(3))
        report(f"one more day, {held}", in_full / in_empty, "times an empty warehouse's", "about 1")

        month = f"time >= '{format_day(FIRST_DAY_MS)}' AND time < '{format_day(FIRST_DAY_MS + 30 * DAY_MS)}'"
        query = f"FROM ohlcv('1h') WHERE symbol = 'BTCUSDT' AND {month} ORDER BY time"
        report(f"a month of ohlcv('1h'), {held}", best_seconds(lambda: full.query(query)), "s", "under 0.1")

        minutes = FIRST_DAY_MS + MINUTE_MS * np.sort(np.random.default_rng(1).choice(days * 1440, 200, replace=False))
        tape = WarehouseTape(full, parcel.instrument)
        report(f"the tape of 200 scattered minutes, {held}", best_seconds(lambda: tape.read(minutes)), "s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
