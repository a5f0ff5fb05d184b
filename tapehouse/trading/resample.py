"""Bars from finer bars or from trades, in memory."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tapehouse.core.market import Bars, Flow, Ints, Tape
from tapehouse.core.times import MINUTE_MS, bucket_start

MAX_PADDED_MINUTES = 60


class _Buckets(NamedTuple):
    time_ms: Ints
    first_row: Ints
    last_row: Ints


def _buckets(time_ms: Ints, timeframe_ms: int) -> _Buckets:
    """The bars that hold at least one of these ascending times."""
    if not len(time_ms):
        return _Buckets(time_ms, time_ms, time_ms)
    if (time_ms[-1] - time_ms[0]) // timeframe_ms < len(time_ms):
        opens = np.arange(bucket_start(int(time_ms[0]), timeframe_ms), time_ms[-1] + 1, timeframe_ms)
    else:
        opens = np.unique(bucket_start(time_ms, timeframe_ms))
    edges = np.append(np.searchsorted(time_ms, opens), len(time_ms))
    is_held = edges[1:] > edges[:-1]
    return _Buckets(opens[is_held], edges[:-1][is_held], edges[1:][is_held] - 1)


def resample(bars: Bars, timeframe_ms: int) -> Bars:
    time_ms, first, last = _buckets(bars.time_ms, timeframe_ms)
    return Bars(
        time_ms,
        bars.open[first],
        np.maximum.reduceat(bars.high, first),
        np.minimum.reduceat(bars.low, first),
        bars.close[last],
        np.add.reduceat(bars.volume, first),
        lambda: Flow(*(np.add.reduceat(values, first) for values in bars.read_flow())),
    )


def bars_from_tape(tape: Tape, timeframe_ms: int) -> Bars:
    def flow() -> Flow:
        return Flow(tape.quantity * ~tape.is_buyer_maker, tape.quantity * tape.price, np.ones(len(tape)))

    price = tape.price
    return resample(Bars(tape.time_ms, price, price, price, price, tape.quantity, flow), timeframe_ms)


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
