"""Which rows make up each bar, and how they are added up. Stored bars and those made in memory both come from here."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tapehouse.core.market import Floats, Ints
from tapehouse.core.times import bucket_start

_DIGITS = 14


class Buckets(NamedTuple):
    """The bars that hold at least one row."""

    time_ms: Ints
    first_row: Ints
    row_count: Ints

    @classmethod
    def of(cls, time_ms: Ints, timeframe_ms: int) -> Buckets:
        """From the rows' times, which ascend."""
        if not len(time_ms):
            return cls(time_ms, time_ms, time_ms)
        if (time_ms[-1] - time_ms[0]) // timeframe_ms < len(time_ms):
            opens = np.arange(bucket_start(int(time_ms[0]), timeframe_ms), time_ms[-1] + 1, timeframe_ms)
        else:
            opens = np.unique(bucket_start(time_ms, timeframe_ms))
        first_row = np.searchsorted(time_ms, opens)
        row_count = np.diff(first_row, append=len(time_ms))
        is_held = row_count > 0
        return cls(opens[is_held], first_row[is_held], row_count[is_held])

    def prices(self, open: Floats, high: Floats, low: Floats, close: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        first, last = self.first_row, self.first_row + self.row_count - 1
        return open[first], np.maximum.reduceat(high, first), np.minimum.reduceat(low, first), close[last]

    def sum(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.first_row)

    def decimal_sum(self, values: Floats) -> Floats:
        return without_noise(self.sum(values))


def without_noise(values: Floats, magnitude: Floats | None = None) -> Floats:
    """Rounded to 14 digits of `magnitude`, which turns a float sum of decimals back into their decimal sum."""
    size = np.abs(values if magnitude is None else magnitude)
    whole_digits = np.floor(np.log10(size, out=np.zeros_like(size), where=size > 0)) + 1
    scale = 10.0 ** np.clip(_DIGITS - whole_digits, 0, 22)  # 1e22 is the last exact power of ten
    rounded: Floats = np.rint(values * scale) / scale
    return rounded
