"""A seeded synthetic order book, at the rate of 50 M events a day."""

from collections.abc import Iterator

import numpy as np
from numba import njit
from workload import LOT, START_MS, TICK

from tapehouse.core.book import ASK, BID, BOOK_EVENT, BookEventKind
from tapehouse.core.instrument import Instrument

INSTRUMENT = Instrument("synthetic", "BOOK", tick_size=TICK, lot_size=LOT)
EVENT_GAP_NS = 86_400 * 10**9 / 50_000_000
LOWEST_TICK, TICKS = 550_000, 100_000
_OPENING_LEVELS = 1000
_BATCH_EVENTS = 1_000_000
_TICKS_A_UNIT, _LOTS_A_UNIT = round(1 / TICK), round(1 / LOT)


def batches(count: int, seed: int = 1) -> Iterator[np.ndarray]:
    """About `count` events: a snapshot, then updates near and far, and trades, each followed by its level's update."""
    random, lots = np.random.default_rng(seed), np.zeros(TICKS, np.int64)
    best = np.array([TICKS // 2 - 1, TICKS // 2])
    ticks = np.r_[best[0] - _OPENING_LEVELS + 1 : best[0] + 1, best[1] + _OPENING_LEVELS - 1 : best[1] - 1 : -1]
    lots[ticks] = random.integers(1, 200, len(ticks))
    opening = np.zeros(1 + len(ticks), BOOK_EVENT)
    opening["time_ns"] = opening["exchange_time_ns"] = time_ns = START_MS * 10**6 + 1
    opening["kind"][0], opening["is_last"][-1] = BookEventKind.SNAPSHOT, True
    opening["side"][1:] = np.where(ticks <= best[0], BID, ASK)
    opening["price"][1:], opening["quantity"][1:] = (LOWEST_TICK + ticks) / _TICKS_A_UNIT, lots[ticks] / _LOTS_A_UNIT
    yield opening
    for made in range(len(opening), count, _BATCH_EVENTS):
        events = np.zeros(min(_BATCH_EVENTS, count - made) + 1, BOOK_EVENT)
        events = events[: _fill(events, lots, best, time_ns, random)]
        time_ns = events["time_ns"][-1]
        yield events


@njit
def _fill(events, lots, best, time_ns, random):
    count, since_ns, time_ns = 0, 0.0, time_ns + 1
    while count < len(events) - 1:
        which = random.integers(0, 2)
        side, draw, is_last = (BID, ASK)[which], random.random(), random.random() < 0.25
        if draw < 0.05:
            tick, size = best[which], min(lots[best[which]], random.geometric(1 / 20))
            if count:
                events[count - 1].is_last = True
            time_ns += 1
            _write(events[count], time_ns, BookEventKind.TRADE.value, -side, tick, size, True)
            count, size = count + 1, lots[tick] - size
        elif draw < 0.15 and best[1] - best[0] > 1:
            # It ends its message: hftbacktest matches row by row, and would fill on a quote that the rest removes.
            tick, size, is_last = best[which] + side, random.integers(1, 200), True
        else:
            tick = best[which] - side * (random.geometric(1 / 20 if draw < 0.8 else 1 / 200) - 1)
            size = 0 if lots[tick] and random.random() < 0.2 else random.integers(1, 200)
        lots[tick] = size
        best[which] = side * max(side * best[which], side * tick)
        while not lots[best[which]]:
            best[which] -= side
        _write(events[count], time_ns, BookEventKind.LEVEL.value, side, tick, size, is_last)
        count += 1
        since_ns += random.exponential(EVENT_GAP_NS * (2 if draw < 0.05 else 1))
        if is_last:
            time_ns, since_ns = time_ns + 1 + int(since_ns), 0.0
    events[count - 1].is_last = True
    return count


@njit
def _write(event, time_ns, kind, side, tick, size, is_last):
    event.time_ns = event.exchange_time_ns = time_ns
    event.kind, event.side, event.is_last = kind, side, is_last
    event.price, event.quantity = (LOWEST_TICK + tick) / _TICKS_A_UNIT, size / _LOTS_A_UNIT
