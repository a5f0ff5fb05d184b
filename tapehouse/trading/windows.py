"""Sums over short trailing windows. Each is added afresh, newest first, so it depends on its own window alone.

The loops run across rows, one lag at a time, which the compiler turns into vector instructions.
"""

from __future__ import annotations

import numpy as np

from tapehouse.core.jit import kernel
from tapehouse.core.market import Floats, column

# So that the rows being added stay in the processor's first cache.
_TILE_ROWS = 512


def window_sum(values: Floats, length: int) -> Floats:
    """The first rows sum the fewer values that there are."""
    sums = np.zeros(len(values))
    _add_windows(column(values), length, sums)
    return sums


def window_mean(values: Floats, length: int, min_length: int = 1) -> Floats:
    return _averaged(window_sum(values, length), length, min_length)


def window_covariance(x: Floats, mean_x: Floats, y: Floats, mean_y: Floats, length: int) -> Floats:
    """About each window's own means, divided by its number of values."""
    sums = np.zeros(len(x))
    _add_products(column(x), column(mean_x), column(y), column(mean_y), length, sums)
    return _averaged(sums, length, 1)


def previous(values: Floats, rows: int = 1) -> Floats:
    shifted = np.empty(len(values))
    shifted[:rows] = np.nan
    shifted[rows:] = values[: max(len(values) - rows, 0)]
    return shifted


def _averaged(sums: Floats, length: int, min_length: int) -> Floats:
    sums[length:] /= length
    sums[:length] /= np.arange(1, min(length, len(sums)) + 1)
    sums[: min(min_length, length) - 1] = np.nan
    return sums


@kernel
def _add_windows(values: Floats, length: int, sums: Floats) -> None:
    for tile in range(0, len(values), _TILE_ROWS):
        end = min(tile + _TILE_ROWS, len(values))
        for lag in range(min(length, end)):
            start = max(tile, lag)
            total, earlier = sums[start:end], values[start - lag : end - lag]
            for row in range(len(total)):
                total[row] += earlier[row]


@kernel
def _add_products(x: Floats, mean_x: Floats, y: Floats, mean_y: Floats, length: int, sums: Floats) -> None:
    for tile in range(0, len(x), _TILE_ROWS):
        end = min(tile + _TILE_ROWS, len(x))
        for lag in range(min(length, end)):
            start = max(tile, lag)
            total, centre_x, centre_y = sums[start:end], mean_x[start:end], mean_y[start:end]
            earlier_x, earlier_y = x[start - lag : end - lag], y[start - lag : end - lag]
            for row in range(len(total)):
                total[row] += (earlier_x[row] - centre_x[row]) * (earlier_y[row] - centre_y[row])
