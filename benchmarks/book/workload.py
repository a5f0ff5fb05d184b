"""What both sides of the benchmark share. It needs only NumPy."""

import json
import sys
import time
from collections.abc import Callable

import numpy as np

START_MS = 1_704_067_200_000
TICK, LOT = 0.1, 0.01
LATENCY_NS = 10_000_000
FEE = 0.0002
QUOTE_SIZE = LOT
MAX_POSITION = 20.5 * LOT

Fills = np.ndarray
"""A row a fill: its millisecond at the exchange, its side, and its price in ticks."""


def measure(peer: str, version: str, prepare: Callable[[np.ndarray, int], Callable[[], Fills]]) -> None:
    """Print the best of three warm runs on the events and at the interval that the command line names."""
    path, interval_ms, fills_path = sys.argv[1:]
    events = np.load(path)
    job, seconds = prepare(events, int(interval_ms)), []
    for _ in range(4):
        start = time.perf_counter()
        fills = job()
        seconds.append(time.perf_counter() - start)
    np.save(fills_path, fills)
    best = min(seconds[1:])
    figures = {"items": len(events), "warm_seconds": round(best, 4), "items_per_second": round(len(events) / best)}
    print(
        json.dumps(
            {"peer": peer, "version": version, "workload": f"book_{interval_ms}ms", **figures, "fills": len(fills)}
        )
    )
