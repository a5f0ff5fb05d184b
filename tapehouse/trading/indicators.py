"""Indicators on arrays: one value a bar, from that bar and earlier ones, and NaN until there are enough."""

from __future__ import annotations

import operator

import numpy as np
from numpy.typing import ArrayLike

from tapehouse.core.errors import InputError
from tapehouse.core.jit import kernel
from tapehouse.core.market import Bars, Bools, Floats, column

# Averages of equal prices can differ in their last bits, which must not count as a cross.
_CROSS_MARGIN = 1e-12


def sma(values: ArrayLike, length: int) -> Floats:
    """The mean of the last `length` values. Rounding does not build up, and equal values give exactly that value."""
    values = column(values)
    means = np.empty(len(values))
    _sma(values, min(checked_length(length), len(values) + 1), means)
    return means


def crossings(fast: ArrayLike, slow: ArrayLike) -> tuple[Bools, Bools]:
    """The bars on which `fast` rises above `slow`, and those on which it stops being above. NaN never crosses."""
    fast, slow = np.broadcast_arrays(fast, slow)
    up, down = np.zeros(len(fast), bool), np.zeros(len(fast), bool)
    _crossings(column(fast), column(slow), up, down)
    return up, down


def true_range(bars: Bars) -> Floats:
    ranges = np.full(len(bars), np.nan)
    last_close = bars.close[:-1]
    np.subtract(np.maximum(bars.high[1:], last_close), np.minimum(bars.low[1:], last_close), out=ranges[1:])
    return ranges


def checked_length(length: int) -> int:
    if not isinstance(length, int | np.integer) or length < 1:
        raise InputError(f"An indicator's length must be a whole number of bars, 1 or more, not {length!r}.")
    return operator.index(length)


@kernel
def _sma(values: Floats, length: int, means: Floats) -> None:
    """A window is the tail of one block of `length` values and the head of the next, so nothing is ever subtracted."""
    tails, next_tails = np.zeros(length + 1), np.zeros(length + 1)
    tails[:length] = np.nan
    last, repeats = np.nan, 0
    for start in range(0, len(values), length):
        block, block_means, after = values[start : start + length], means[start : start + length], tails[1:]
        backwards, backwards_tails = block[::-1], next_tails[: len(block)][::-1]
        head = tail = 0.0
        for row in range(len(block)):
            value = block[row]
            head += value
            tail += backwards[row]
            backwards_tails[row] = tail
            repeats = repeats + 1 if value == last else 1
            last = value
            block_means[row] = value if repeats >= length else (head + after[row]) / length
        tails, next_tails = next_tails, tails


@kernel
def _crossings(fast: Floats, slow: Floats, up: Bools, down: Bools) -> None:
    fast_now, slow_now, up_now, down_now = fast[1:], slow[1:], up[1:], down[1:]
    for row in range(len(fast_now)):
        before = fast[row] - slow[row] - _CROSS_MARGIN * abs(slow[row])
        now = fast_now[row] - slow_now[row] - _CROSS_MARGIN * abs(slow_now[row])
        up_now[row] = (before <= 0) & (now > 0)
        down_now[row] = (before > 0) & (now <= 0)
