"""Indicators on arrays: one value a bar, from that bar and earlier ones, and NaN until there are enough."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tapehouse.core.errors import InputError, did_you_mean
from tapehouse.core.jit import kernel
from tapehouse.core.market import Bars, Bools, Floats, column
from tapehouse.trading.averages import checked_length, ema, highest, lowest, rma, sma, wma
from tapehouse.trading.reuse import reused
from tapehouse.trading.windows import previous, window_covariance

__all__ = [
    "MOVING_AVERAGES", "SOURCES", "Bands", "adx", "atr", "bollinger", "crossings", "ema", "highest", "lowest",
    "moving_average", "price_source", "rma", "rsi", "sma", "true_range", "wma",
]  # fmt: skip

# Averages of equal prices can differ in their last bits, which must not count as a cross.
_CROSS_MARGIN = 1e-12
_KALMAN = "_KALMAN"

SOURCES: dict[str, Callable[[Bars], Floats]] = {
    "open": lambda bars: bars.open,
    "high": lambda bars: bars.high,
    "low": lambda bars: bars.low,
    "close": lambda bars: bars.close,
    "hl2": lambda bars: (bars.high + bars.low) / 2,
    "hlc3": lambda bars: (bars.high + bars.low + bars.close) / 3,
    "ohlc4": lambda bars: (bars.open + bars.high + bars.low + bars.close) / 4,
    "hlcc4": lambda bars: (bars.high + bars.low + 2 * bars.close) / 4,
    "oc2": lambda bars: (bars.open + bars.close) / 2,
}

_AVERAGES: dict[str, Callable[[Bars, Floats, int], Floats]] = {
    "SMA": lambda bars, prices, length: sma(prices, length),
    "WMA": lambda bars, prices, length: wma(prices, length),
    "VWMA": lambda bars, prices, length: sma(prices * bars.volume, length) / sma(bars.volume, length),
    "EMA": lambda bars, prices, length: ema(prices, length),
    "RMA": lambda bars, prices, length: rma(prices, length),
    "GMA": lambda bars, prices, length: np.exp(sma(np.log(prices), length)),
    "HARMONIC": lambda bars, prices, length: 1 / sma(1 / prices, length),
    "DEMA": lambda bars, prices, length: _double_ema(prices, length),
    "TEMA": lambda bars, prices, length: _triple_ema(prices, length),
    "ZLEMA": lambda bars, prices, length: ema(2 * prices - previous(prices, length // 2), length),
    "HMA": lambda bars, prices, length: _hull(wma, prices, length),
    "EHMA": lambda bars, prices, length: _hull(ema, prices, length),
    "THMA": lambda bars, prices, length: _triple_hull(prices, _part(length, 2)),
    "H": lambda bars, prices, length: highest(bars.high, length),
    "L": lambda bars, prices, length: lowest(bars.low, length),
    "DMA": lambda bars, prices, length: (highest(bars.high, length) + lowest(bars.low, length)) / 2,
    "ATR": lambda bars, prices, length: _atr_line(bars, prices, length),
}
MOVING_AVERAGES = (*_AVERAGES, *(kind + _KALMAN for kind in _AVERAGES))


class Bands(NamedTuple):
    lower: Floats
    middle: Floats
    upper: Floats


def price_source(bars: Bars, source: str) -> Floats:
    if source.lower() not in SOURCES:
        raise InputError(f"Unknown price source {source!r}. {did_you_mean(source, SOURCES)}")
    return SOURCES[source.lower()](bars)


@reused
@np.errstate(divide="ignore", invalid="ignore")
def moving_average(bars: Bars, kind: str, length: int, source: str = "close") -> Floats:
    """`kind` is one of MOVING_AVERAGES and `source` one of SOURCES, in any letter case."""
    if kind.upper() not in MOVING_AVERAGES:
        raise InputError(f"Unknown moving average {kind!r}. {did_you_mean(kind, MOVING_AVERAGES)}")
    averages = _AVERAGES[kind.upper().removesuffix(_KALMAN)](bars, price_source(bars, source), checked_length(length))
    if kind.upper().endswith(_KALMAN):
        _kalman(column(true_range(bars)), averages)
    return averages


def crossings(fast: ArrayLike, slow: ArrayLike) -> tuple[Bools, Bools]:
    """The bars on which `fast` rises above `slow`, and those on which it stops being above. NaN never crosses."""
    fast, slow = np.asarray(fast), np.asarray(slow)
    if fast.shape != slow.shape:
        fast, slow = np.broadcast_arrays(fast, slow)
    up, down = np.zeros(len(fast), bool), np.zeros(len(fast), bool)
    _crossings(column(fast), column(slow), up, down)
    return up, down


@reused
def true_range(bars: Bars) -> Floats:
    """NaN for the first bar, which has no earlier close."""
    ranges = np.full(len(bars), np.nan)
    last_close = bars.close[:-1]
    np.subtract(np.maximum(bars.high[1:], last_close), np.minimum(bars.low[1:], last_close), out=ranges[1:])
    return ranges


@reused
def atr(bars: Bars, length: int = 14) -> Floats:
    """Wilder's average true range."""
    return rma(true_range(bars), length)


@reused
@np.errstate(invalid="ignore")
def rsi(values: ArrayLike, length: int = 14) -> Floats:
    """Wilder's relative strength index, from 0 to 100. NaN while the price has never moved."""
    change = np.diff(column(values), prepend=np.nan)
    return 100 * (rma(np.maximum(change, 0), length) / rma(np.abs(change), length))


@reused
@np.errstate(invalid="ignore")
def adx(bars: Bars, length: int = 14) -> Floats:
    """Wilder's average directional index, from 0 to 100."""
    up, down = np.diff(bars.high, prepend=bars.high[:1]), -np.diff(bars.low, prepend=bars.low[:1])
    plus = rma(np.where(up > np.maximum(down, 0), up, 0), length)
    minus = rma(np.where(down > np.maximum(up, 0), down, 0), length)
    index = np.where(plus + minus > 0, 100 * np.abs(plus - minus) / (plus + minus), 0)
    index[:length] = np.nan
    return rma(index, length)


@reused
def bollinger(values: ArrayLike, length: int = 20, deviations: float = 2.0) -> Bands:
    """The SMA, and `deviations` standard deviations (divided by `length`) either side of it."""
    values = column(values)
    middle = sma(values, length)
    width = deviations * np.sqrt(window_covariance(values, middle, values, middle, int(length)))
    return Bands(middle - width, middle, middle + width)


def _part(length: int, divisor: int) -> int:
    return max(length // divisor, 1)


def _double_ema(prices: Floats, length: int) -> Floats:
    once = ema(prices, length)
    doubled: Floats = 2 * once - ema(once, length)
    return doubled


def _triple_ema(prices: Floats, length: int) -> Floats:
    once = ema(prices, length)
    twice = ema(once, length)
    tripled: Floats = 3 * (once - twice) + ema(twice, length)
    return tripled


def _hull(average: Callable[[Floats, int], Floats], prices: Floats, length: int) -> Floats:
    return average(2 * average(prices, _part(length, 2)) - average(prices, length), round(math.sqrt(length)))


def _triple_hull(prices: Floats, length: int) -> Floats:
    short, middle, long = (wma(prices, _part(length, divisor)) for divisor in (3, 2, 1))
    return wma(short + (short - middle) + (short - long), length)


def _atr_line(bars: Bars, prices: Floats, length: int) -> Floats:
    line = bars.low - atr(bars, length)
    _ratchet(column(prices), line)
    return line


@kernel
def _ratchet(prices: Floats, line: Floats) -> None:
    """Keeps `line` from falling until the price comes down to it."""
    for row in range(1, len(line)):
        if line[row] < line[row - 1] < prices[row]:
            line[row] = line[row - 1]


@kernel
def _kalman(true_ranges: Floats, averages: Floats) -> None:
    """Smooths `averages` in place, the more as their drift is small beside the bars' range."""
    last = estimate = np.nan
    drift = noise = 0.0
    for row in range(len(averages)):
        average = averages[row]
        if np.isnan(estimate):
            estimate, drift, noise = average, 0.0, 0.0
        else:
            drift = 0.2 * (average - last) + 0.8 * drift
            noise = 0.1 * true_ranges[row] + 0.8 * noise
            # (sqrt(q^4 + 16 q^2) - q^2) / 8 for q = |drift / noise|, in a form that cannot cancel or overflow.
            gain = 2 * abs(drift) / (math.hypot(drift, 4 * noise) + abs(drift)) if noise else 0.0
            estimate += gain * (average - estimate)
        last, averages[row] = average, estimate


@kernel
def _crossings(fast: Floats, slow: Floats, up: Bools, down: Bools) -> None:
    fast_now, slow_now, up_now, down_now = fast[1:], slow[1:], up[1:], down[1:]
    for row in range(len(fast_now)):
        before = fast[row] - slow[row] - _CROSS_MARGIN * abs(slow[row])
        now = fast_now[row] - slow_now[row] - _CROSS_MARGIN * abs(slow_now[row])
        up_now[row] = (before <= 0) & (now > 0)
        down_now[row] = (before > 0) & (now <= 0)
