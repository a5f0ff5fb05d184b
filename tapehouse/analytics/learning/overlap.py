"""Intervals for estimates whose observations overlap in time, and so are not independent."""

from __future__ import annotations

import math

import numpy as np

from tapehouse.core.market import Floats, Ints

_MIN_BLOCKS = 8
_MAX_BLOCKS = 200


def half_width(influence: Floats, time_ms: Ints, overlap_ms: float, confidence: float) -> float | None:
    """Half the interval of an estimate whose error is the sum of `influence`. None where time is too short to tell.

    The terms are summed in blocks of time no shorter than the overlap, so that only neighbouring blocks share any
    of it. Symbols that move together fall in the same block.
    """
    from scipy.special import stdtrit

    if not len(time_ms):
        return None
    elapsed_ms = time_ms - time_ms.min()
    blocks = (elapsed_ms // max(overlap_ms, elapsed_ms.max() / _MAX_BLOCKS, 1)).astype(np.int64)
    if (used := int(np.count_nonzero(np.bincount(blocks)))) < _MIN_BLOCKS:
        return None
    sums = np.bincount(blocks, influence)
    variance = np.square(sums).sum() + 2 * max((sums[1:] * sums[:-1]).sum(), 0)
    # Three covariances are estimated for each block, which leaves a third of the degrees of freedom.
    return float(stdtrit(used / 3, (1 + confidence) / 2)) * math.sqrt(variance)
