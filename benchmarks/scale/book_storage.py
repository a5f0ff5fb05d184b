"""A synthetic day of level-2 events: landing it, reading it back, and asking for the book at a time.

Usage: python benchmarks/scale/book_storage.py [EVENTS]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from figures import best_seconds, report, run_python

from tapehouse import Warehouse
from tapehouse.core.book import BOOK_EVENT, NS_PER_MS, BookEventKind
from tapehouse.core.instrument import Instrument
from tapehouse.core.times import DAY_MS, parse_moment
from tapehouse.warehouse.books.reading import read_book_events
from tapehouse.warehouse.books.recording import Batch, Recording

INSTRUMENT = Instrument("synthetic", "BOOK")
DAY = parse_moment("2024-01-01")
BATCH_EVENTS = 250_000
MESSAGE_EVENTS = 10


def batches(count):
    random = np.random.default_rng(1)
    for first in range(0, count, BATCH_EVENTS):
        numbers = np.arange(first, min(first + BATCH_EVENTS, count))
        events = np.zeros(len(numbers), BOOK_EVENT)
        events["time_ns"] = DAY * NS_PER_MS + numbers // MESSAGE_EVENTS * (DAY_MS * NS_PER_MS * MESSAGE_EVENTS // count)
        events["exchange_time_ns"] = (events["time_ns"] // NS_PER_MS - 2) * NS_PER_MS
        events["side"] = random.choice([-1, 1], len(numbers))
        events["price"] = (600_000 - events["side"] * random.geometric(0.02, len(numbers))) / 10
        events["quantity"] = random.integers(0, 5000, len(numbers)) * (random.random(len(numbers)) > 0.3) / 1000
        events["is_last"] = numbers % MESSAGE_EVENTS == MESSAGE_EVENTS - 1
        if not first:
            events[["kind", "side", "price", "quantity"]][0] = BookEventKind.SNAPSHOT, 0, 0, 0
        yield Batch(events)


def land(path, count):
    from tapehouse.warehouse.books.storing import land_book

    land_book(Warehouse(path), Recording(INSTRUMENT, "synthetic", batches(count)))


def read(path, count):
    if sum(map(len, read_book_events(Warehouse(path), INSTRUMENT, DAY, DAY + DAY_MS))) < count:
        raise SystemExit("Some events were not read back.")


def main(count):
    with tempfile.TemporaryDirectory() as folder:
        land(Path(folder) / "warm.duckdb", 1000)
        path = Path(folder) / "book.duckdb"
        landing, reading = (run_python(__file__, count, step, path) for step in ("land", "read"))
        query = "FROM book_at('synthetic', 'BOOK', '2024-01-01 17:59')"
        report("book_landing", count / landing.seconds / 1e6, "M events/s")
        report("book_landing_memory", landing.peak_mib, "MiB")
        report("book_on_disk", path.stat().st_size / count, "bytes/event")
        report("book_reading", count / reading.seconds / 1e6, "M events/s")
        report("book_reading_memory", reading.peak_mib, "MiB", "< 2048")
        report("book_at", best_seconds(lambda: Warehouse(path).arrow(query)), "s")


if __name__ == "__main__":
    events, *step = sys.argv[1:] or ["50000000"]
    if step:
        {"land": land, "read": read}[step[0]](step[1], int(events))
    else:
        main(int(events))
