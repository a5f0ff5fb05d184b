"""Long series, made small enough for a page."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tapehouse.core.market import Floats, Ints

_BUCKETS = 500


def extreme_rows(*series: Floats, buckets: int = _BUCKETS) -> NDArray[np.intp]:
    """The rows to draw: each bucket's last, and its lowest and highest in each series. No extreme is lost."""
    length = len(series[0])
    if length <= 4 * buckets:
        return np.arange(length)
    width = -(-length // buckets)
    firsts = np.arange(0, length, width)
    kept = [np.zeros(1, np.intp), firsts + width - 1]
    for values in series:
        grid = np.pad(values, (0, -length % width), "edge").reshape(-1, width)
        kept += [firsts + grid.argmin(axis=1), firsts + grid.argmax(axis=1)]
    return np.unique(np.minimum(np.concatenate(kept), length - 1))


def envelope(time_ms: Ints, values: Floats) -> tuple[Ints, Floats]:
    """For steps too many to tell apart: each bucket's start, and the highest step that stood in it."""
    if len(values) <= _BUCKETS:
        return time_ms, values
    starts_ms = np.linspace(time_ms[0], time_ms[-1], _BUCKETS).astype(np.int64)
    highest = values[time_ms.searchsorted(starts_ms, "right") - 1]
    np.maximum.at(highest, starts_ms.searchsorted(time_ms, "right") - 1, values)
    return starts_ms, highest


def significant(values: Floats, digits: int = 8) -> list[Any]:
    """For JSON: rounded to significant digits, though never left of the point, and None for NaN."""
    magnitude = np.floor(np.log10(np.abs(values), where=np.isfinite(values) & (values != 0), out=np.zeros(len(values))))
    scale = 10.0 ** np.clip(digits - 1 - magnitude, 0, 20)
    return _listed(np.round(values * scale) / scale)


def rounded(values: Floats, decimals: int) -> list[Any]:
    return _listed(np.round(values, decimals))


def _listed(values: Floats) -> list[Any]:
    cells = (values + 0.0).astype(object)
    cells[~np.isfinite(values)] = None
    return list(cells)
