"""Intervals for estimates whose observations overlap in time, and so are not independent."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tapehouse.core.market import Floats, Ints

MAX_BLOCKS = 200

_MIN_BLOCKS = 8


def time_blocks(time_ms: Ints, first_ms: int, last_ms: int, overlap_ms: float) -> Ints:
    """Each time's block. None is shorter than the overlap, so only neighbouring blocks share any of it.

    Symbols that move together fall in the same block.
    """
    return (time_ms - first_ms) // math.ceil(max(overlap_ms, (last_ms - first_ms + 1) / MAX_BLOCKS))


def half_width(influence: Floats, time_ms: Ints, overlap_ms: float, confidence: float) -> float | None:
    """Half the interval of an estimate whose error is the sum of `influence`."""
    blocks = time_blocks(time_ms, int(time_ms.min()), int(time_ms.max()), overlap_ms)
    return half_width_by_block(np.bincount(blocks, influence).astype(float), np.bincount(blocks), confidence)


def half_width_by_block(influence: Floats, observations: NDArray[Any], confidence: float) -> float | None:
    """The same from each block's sum and count. None where time is too short to tell."""
    from scipy.special import stdtrit

    if (used := np.count_nonzero(observations)) < _MIN_BLOCKS:
        return None
    variance = np.square(influence).sum() + 2 * max((influence[1:] * influence[:-1]).sum(), 0)
    # Three covariances are estimated for each block, which leaves a third of the degrees of freedom.
    return float(stdtrit(used / 3, (1 + confidence) / 2)) * math.sqrt(variance)
