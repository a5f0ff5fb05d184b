"""Bars from finer bars or from trades, in memory."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tapehouse.core.buckets import Buckets
from tapehouse.core.market import Bars, Flow, Tape
from tapehouse.core.times import MINUTE_MS

MAX_PADDED_MINUTES = 60


def resample(bars: Bars, timeframe_ms: int) -> Bars:
    buckets = Buckets.of(bars.time_ms, timeframe_ms)
    prices = buckets.prices(bars.open, bars.high, bars.low, bars.close)
    return Bars(buckets.time_ms, *prices, buckets.sum(bars.volume), lambda: Flow(*map(buckets.sum, bars.read_flow())))


def bars_from_tape(tape: Tape, timeframe_ms: int) -> Bars:
    """At one minute, they equal the bars that the warehouse stores for these trades, to the last bit."""
    buckets, price, quantity = Buckets.of(tape.time_ms, timeframe_ms), tape.price, tape.quantity

    def flow() -> Flow:
        bought = buckets.decimal_sum(quantity * ~tape.is_buyer_maker)
        return Flow(bought, buckets.decimal_sum(quantity * price), buckets.row_count.astype(float))

    return Bars(buckets.time_ms, *buckets.prices(price, price, price, price), buckets.decimal_sum(quantity), flow)


def pad(minutes: Bars) -> Bars:
    """Fill each gap of up to an hour with flat bars of no volume."""
    if not len(minutes) or minutes.time_ms[-1] - minutes.time_ms[0] == (len(minutes) - 1) * MINUTE_MS:
        return minutes
    spans = np.append(np.diff(minutes.time_ms) // MINUTE_MS, 1)
    spans[spans > MAX_PADDED_MINUTES + 1] = 1
    if (spans == 1).all():
        return minutes
    rows = np.cumsum(spans) - spans
    close = np.repeat(minutes.close, spans)

    def spread(values: np.ndarray, filler: np.ndarray | float) -> np.ndarray:
        padded = np.full(len(close), filler)
        padded[rows] = values
        return padded

    def flow() -> Flow:
        # A gap in bars without side volumes has none either.
        return Flow(*(spread(values, np.repeat(values * 0.0, spans)) for values in minutes.read_flow()))

    return Bars(
        np.repeat(minutes.time_ms - rows * MINUTE_MS, spans) + np.arange(len(close)) * MINUTE_MS,
        spread(minutes.open, close),
        spread(minutes.high, close),
        spread(minutes.low, close),
        close,
        spread(minutes.volume, 0.0),
        flow,
    )


def concatenate(parts: Iterable[Bars]) -> Bars:
    columns = [(bars.time_ms, bars.open, bars.high, bars.low, bars.close, bars.volume, *bars.flow) for bars in parts]
    time_ms, open, high, low, close, volume, *flow = map(np.concatenate, zip(*columns, strict=True))
    return Bars(time_ms, open, high, low, close, volume, Flow(*flow))
