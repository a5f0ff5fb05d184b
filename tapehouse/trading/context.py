"""The features that need open interest, liquidations or the book, each as known at a minute's close."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tapehouse.core.instrument import Instrument
from tapehouse.core.market import Floats, Ints, Readings, Tape
from tapehouse.core.times import MINUTE_MS
from tapehouse.trading.orderflow_settings import WARMUP_MINUTES
from tapehouse.trading.resample import MAX_PADDED_MINUTES
from tapehouse.trading.windows import window_sum

if TYPE_CHECKING:
    from tapehouse.warehouse.warehouse import Warehouse

CONTEXT_FEATURES = {
    "book_imbalance": "the order book",
    "is_liq_vacuum": "the order book",
    "oi_change_pct": "open interest",
    "liq_buy_volume_10m": "liquidations",
    "liq_sell_volume_10m": "liquidations",
}
"""With the data that each needs."""

LIQUIDATION_MINUTES = 10


class BookFeatures(NamedTuple):
    """The book as it stood at the close of the minutes that open at `time_ms`."""

    time_ms: Ints
    imbalance: Floats
    is_liq_vacuum: Floats


@dataclass(frozen=True)
class Context:
    """`liquidation_ranges` are the [start, end) in which every liquidation is held: elsewhere, none seen is not 0."""

    open_interest: Readings | None = None
    liquidations: Tape | None = None
    liquidation_ranges: Sequence[tuple[int, int]] = ()
    book: BookFeatures | None = None


def with_margins(start_ms: int, end_ms: int) -> tuple[int, int]:
    """What to read so that this range's features and padding are the same as in a longer load.

    Whether its last quiet minutes are padded depends on when the next trade comes.
    """
    return start_ms - WARMUP_MINUTES * MINUTE_MS, end_ms + (MAX_PADDED_MINUTES + 1) * MINUTE_MS


def read_context(warehouse: Warehouse, instrument: Instrument, start_ms: int, end_ms: int) -> Context:
    """All that bears on the minutes of [start_ms, end_ms), the last one's close included."""
    from tapehouse.warehouse import reading
    from tapehouse.warehouse.books.reading import read_book_minutes

    with warehouse.connect():
        ranges = reading.held_ranges(warehouse, instrument, "liquidations")
        book = read_book_minutes(warehouse, instrument, start_ms, end_ms)
        return Context(
            reading.read_open_interest(warehouse, instrument, start_ms, end_ms + 1),
            reading.read_liquidations(warehouse, instrument, start_ms, end_ms) if ranges else None,
            ranges,
            BookFeatures(book.time_ms, book.imbalance, book.is_liq_vacuum),
        )


def context_features(time_ms: Ints, context: Context, open_interest_max_age_ms: int) -> dict[str, Floats]:
    """For the minutes that open at `time_ms`. A feature with no data at all is left out."""
    features = {}
    if context.open_interest is not None and len(context.open_interest.time_ms):
        features["oi_change_pct"] = _open_interest_change(time_ms, context.open_interest, open_interest_max_age_ms)
    if context.liquidations is not None and context.liquidation_ranges and len(time_ms):
        forced, ranges = context.liquidations, context.liquidation_ranges
        features["liq_buy_volume_10m"] = _forced_volume(time_ms, forced[~forced.is_buyer_maker], ranges)
        features["liq_sell_volume_10m"] = _forced_volume(time_ms, forced[forced.is_buyer_maker], ranges)
    if (book := context.book) is not None and len(book.time_ms):
        rows = np.searchsorted(book.time_ms, time_ms, "right") - 1
        is_known = book.time_ms[rows] == time_ms
        features["book_imbalance"] = np.where(is_known, book.imbalance[rows], np.nan)
        features["is_liq_vacuum"] = np.where(is_known, book.is_liq_vacuum[rows], np.nan)
    return features


def _open_interest_change(time_ms: Ints, readings: Readings, max_age_ms: int) -> Floats:
    is_comparable = (np.diff(readings.time_ms) <= max_age_ms) & (readings.value[:-1] > 0)
    change_pct = np.full(len(readings.value), np.nan)
    change_pct[1:][is_comparable] = 100 * (readings.value[1:][is_comparable] / readings.value[:-1][is_comparable] - 1)
    close_ms = time_ms + MINUTE_MS
    latest = np.searchsorted(readings.time_ms, close_ms, "right") - 1
    return np.where((latest >= 0) & (close_ms - readings.time_ms[latest] <= max_age_ms), change_pct[latest], np.nan)


def _forced_volume(time_ms: Ints, forced: Tape, ranges: Sequence[tuple[int, int]]) -> Floats:
    first_ms = int(time_ms[0]) - (LIQUIDATION_MINUTES - 1) * MINUTE_MS
    rows = (time_ms - first_ms) // MINUTE_MS
    by_minute = np.full(rows[-1] + 1, np.nan)
    for start_ms, end_ms in ranges:
        by_minute[max(-((first_ms - start_ms) // MINUTE_MS), 0) : max((end_ms - first_ms) // MINUTE_MS, 0)] = 0
    forced = forced[(forced.time_ms >= first_ms) & (forced.time_ms < time_ms[-1] + MINUTE_MS)]
    by_minute += np.bincount((forced.time_ms - first_ms) // MINUTE_MS, forced.quantity, len(by_minute))
    return window_sum(by_minute, LIQUIDATION_MINUTES)[rows]
