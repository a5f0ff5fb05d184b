"""The averages that every indicator is built from. Equal values average to exactly that value."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from tapehouse.core.errors import InputError
from tapehouse.core.jit import kernel
from tapehouse.core.market import Floats, column
from tapehouse.trading.reuse import reused


@reused
def sma(values: ArrayLike, length: int) -> Floats:
    """The mean of the last `length` values. Rounding does not build up."""
    values = column(values)
    means = np.empty(len(values))
    _sma(values, min(checked_length(length), len(values) + 1), means)
    return means


@reused
def ema(values: ArrayLike, length: int) -> Floats:
    """Smoothing of 2 / (length + 1), starting from the SMA."""
    averages = sma(values, length)
    _smooth(column(values), 2 / (length + 1), averages)
    return averages


@reused
def rma(values: ArrayLike, length: int) -> Floats:
    """Wilder's smoothing of 1 / length, starting from the SMA."""
    averages = sma(values, length)
    _smooth(column(values), 1 / length, averages)
    return averages


@reused
def wma(values: ArrayLike, length: int) -> Floats:
    """Weights of 1 to `length`, the newest heaviest."""
    averages = np.array(values, float)
    if 1 < checked_length(length) <= len(averages):
        # The latest value, less each recent change times the weight of all the values before that change.
        older = np.arange(length - 1, 0, -1)
        averages[length - 1 :] -= np.convolve(np.diff(averages), older * (older + 1) / (length * (length + 1)), "valid")
    averages[: length - 1] = np.nan
    return averages


@reused
def highest(values: ArrayLike, length: int) -> Floats:
    values = column(values)
    extremes = np.full(len(values), np.nan)
    if checked_length(length) <= len(values):
        blocks = np.pad(values, (0, -len(values) % length), "edge").reshape(-1, length)
        heads = np.maximum.accumulate(blocks, axis=1).ravel()
        tails = np.maximum.accumulate(blocks[:, ::-1], axis=1)[:, ::-1].ravel()
        extremes[length - 1 :] = np.maximum(tails[: len(values) - length + 1], heads[length - 1 : len(values)])
    return extremes


@reused
def lowest(values: ArrayLike, length: int) -> Floats:
    return -highest(-column(values), length)


def checked_length(length: int) -> int:
    if not isinstance(length, int | np.integer) or length < 1:
        raise InputError(f"An indicator's length must be a whole number of bars, 1 or more, not {length!r}.")
    return int(length)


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
def _smooth(values: Floats, weight: float, averages: Floats) -> None:
    """`averages` comes holding the values to start from, at first and again after a NaN."""
    average = np.nan
    for row in range(len(values)):
        average = averages[row] if np.isnan(average) else average + weight * (values[row] - average)
        averages[row] = average
