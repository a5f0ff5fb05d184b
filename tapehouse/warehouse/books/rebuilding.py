"""Plays events into the compiled book, and measures it at each minute's close."""

from __future__ import annotations

import numpy as np

from tapehouse.core.book import ASK, BID, BookEventKind
from tapehouse.core.jit import kernel, subroutine
from tapehouse.core.ledger import Record, Records, record_dtype
from tapehouse.core.order_book import BOOK, apply_event, level_count, level_price, level_quantity

DEPTH_LEVELS = 20
VACUUM_GAP_RATIO = 5

# NaN is unknown, in `is_liq_vacuum` too.
BOOK_MINUTE = record_dtype(
    end_ns=int,
    events=int,
    trades=int,
    was_known=bool,
    levels=int,
    delay_ns=float,
    best_bid=float,
    best_ask=float,
    bid_depth=float,
    ask_depth=float,
    imbalance=float,
    is_liq_vacuum=float,
)


def blank_minutes(end_ns: range) -> Records:
    minutes = np.zeros(len(end_ns), BOOK_MINUTE)
    minutes["end_ns"] = end_ns
    for name in ("delay_ns", "best_bid", "best_ask", "bid_depth", "ask_depth", "imbalance", "is_liq_vacuum"):
        minutes[name] = np.nan
    return minutes


class RebuiltBook:
    def __init__(self) -> None:
        self._books = np.zeros(1, BOOK)

    @property
    def is_known(self) -> bool:
        return bool(self._books["is_known"][0])

    def play(self, events: Records, minutes: Records | None = None) -> None:
        """Apply the events. `minutes`, if given, are filled in, and must hold the events' times."""
        _play(self._books, events, np.empty(0, BOOK_MINUTE) if minutes is None else minutes)

    def levels(self) -> dict[str, Records]:
        """For `snapshot_message`."""
        bids, asks = map(_occupied, self._books["sides"][0])
        blank = np.zeros(int(self.is_known))
        return {
            "side": np.repeat([0, BID, ASK], [len(blank), len(bids["rank"]), len(asks["rank"])]),
            "price": np.abs(np.concatenate([blank, bids["rank"], asks["rank"]])),
            "quantity": np.concatenate([blank, bids["quantity"], asks["quantity"]]),
        }


def _occupied(side: Record) -> dict[str, Records]:
    slots = np.flatnonzero(side["quantity"][: side["count"]] > 0)
    return {name: side[name][slots] for name in ("rank", "quantity")}


@kernel
def _play(books: Records, events: Records, minutes: Records) -> None:
    book, at = books[0], 0
    for index in range(len(minutes)):
        minute = minutes[index]
        while at < len(events) and events[at].time_ns < minute.end_ns:
            event = events[at]
            apply_event(book, event)
            minute.was_known |= book.is_known
            minute.levels = max(minute.levels, level_count(book, BID), level_count(book, ASK))
            minute.events += 1
            minute.trades += event.kind == BookEventKind.TRADE
            delay_ns = event.time_ns - event.exchange_time_ns
            if event.exchange_time_ns > 0 and not delay_ns >= minute.delay_ns:
                minute.delay_ns = delay_ns
            at += 1
        if book.is_known:
            _measure(book, minute)
    for index in range(at, len(events)):
        apply_event(book, events[index])


@subroutine
def _measure(book: Record, minute: Record) -> None:
    minute.was_known = True
    minute.best_bid, minute.best_ask = level_price(book, BID, 0), level_price(book, ASK, 0)
    minute.bid_depth, minute.ask_depth = _depth(book, BID), _depth(book, ASK)
    minute.imbalance = minute.bid_depth / (minute.bid_depth + minute.ask_depth)
    if min(level_count(book, BID), level_count(book, ASK)) > 1:
        minute.is_liq_vacuum = _has_vacuum(book, BID) or _has_vacuum(book, ASK)


@subroutine
def _depth(book: Record, side: int) -> float:
    total = 0.0
    for depth in range(DEPTH_LEVELS):
        total += level_quantity(book, side, depth)
    return total


@subroutine
def _has_vacuum(book: Record, side: int) -> bool:
    gaps = min(level_count(book, side), DEPTH_LEVELS) - 1
    widest = 0.0
    for depth in range(gaps):
        widest = max(widest, abs(level_price(book, side, depth + 1) - level_price(book, side, depth)))
    mean = abs(level_price(book, side, gaps) - level_price(book, side, 0)) / gaps
    # The margin keeps float noise from lifting a gap of exactly five times the mean above it.
    return widest > VACUUM_GAP_RATIO * mean * (1 + 1e-6)
