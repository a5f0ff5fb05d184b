"""What the candles around a signal say: squeeze pressure, and unusual volume. NaN where there are no candles."""

from __future__ import annotations

import numpy as np

from tapehouse.core.market import Bars, Floats, Ints
from tapehouse.core.times import MINUTE_MS


def pressure_before(minutes: Bars, time_ms: Ints, side: Ints, window_minutes: int) -> Floats:
    """The share of the volume that was on candles which closed against `side`, of those closed by `time_ms`."""
    end_ms = time_ms // MINUTE_MS * MINUTE_MS
    first, end = minutes.time_ms.searchsorted(end_ms - window_minutes * MINUTE_MS), minutes.time_ms.searchsorted(end_ms)
    volume, edges = np.nan_to_num(minutes.volume), np.column_stack([first, end]).ravel()

    def window_sums(values: Floats) -> Floats:
        # Not differences of a running sum, whose last bits would depend on how much history is loaded.
        return np.add.reduceat(np.append(values, 0), edges)[::2]

    falling, rising = (
        window_sums(volume * mask) for mask in (minutes.close < minutes.open, minutes.close > minutes.open)
    )
    total = window_sums(volume)
    return np.where(first < end, np.where(side > 0, falling, rising) / np.where(total > 0, total, 1), np.nan)


def pressure_after(minutes: Bars, time_ms: Ints, side: Ints, window_minutes: int) -> Floats:
    """Of the candles that follow the one of `time_ms`. It is hindsight, and must decide nothing."""
    return pressure_before(minutes, time_ms + (window_minutes + 1) * MINUTE_MS, side, window_minutes)


def volume_zscore(minutes: Bars, time_ms: Ints, baseline: int) -> Floats:
    """Of the last candle closed by `time_ms`, against the `baseline` before it. 0 where those are missing or alike."""
    if not len(minutes):
        return np.full(len(time_ms), np.nan)
    last_ms = (time_ms // MINUTE_MS - 1) * MINUTE_MS
    last = minutes.time_ms.searchsorted(last_ms, "right") - 1
    is_whole = minutes.time_ms[np.maximum(last - baseline, 0)] == last_ms - baseline * MINUTE_MS
    earlier = minutes.volume[np.maximum(last[:, None] - np.arange(1, baseline + 1), 0)]
    is_known = is_whole & (np.ptp(earlier, axis=1) > 0)
    zscore = (minutes.volume[last] - earlier.mean(axis=1)) / np.where(is_known, earlier.std(axis=1, ddof=1), np.inf)
    return np.where(minutes.time_ms[last] == last_ms, zscore, np.nan)
