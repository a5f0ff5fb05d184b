"""A synthetic day of level-2 events, replayed from the warehouse by a strategy that quotes each second.

Usage: python benchmarks/scale/book_day.py [EVENTS]
"""

import os
import sys
import tempfile
from pathlib import Path

from figures import report, run_python, run_tapehouse

BOOK = Path(__file__).resolve().parent.parent / "book"


def land(path, count):
    from market import INSTRUMENT, batches

    from tapehouse import Warehouse
    from tapehouse.warehouse.books.recording import Batch, Recording
    from tapehouse.warehouse.books.storing import land_book

    land_book(Warehouse(path), Recording(INSTRUMENT, "synthetic", map(Batch, batches(count))))


def main(count):
    os.environ["PYTHONPATH"] = str(BOOK)
    with tempfile.TemporaryDirectory() as folder:
        for events in (10_000, count):  # the first run compiles
            path = Path(folder) / f"{events}.duckdb"
            run_python(__file__, events, path)
            options = "--symbol", "BOOK", "--set", "balance=1e6", "--json"
            usage = run_tapehouse("--db", path, "backtest", BOOK / "with_tapehouse.py", *options)
    report("book_day", usage.seconds, "s")
    report("book_day_speed", count / usage.seconds / 1e6, "M events/s")
    report("book_day_memory", usage.peak_mib, "MiB", "< 2048")


if __name__ == "__main__":
    events, *path = sys.argv[1:] or ["50000000"]
    if path:
        land(*path, int(events))
    else:
        main(int(events))
