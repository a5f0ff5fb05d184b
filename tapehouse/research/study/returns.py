"""Forward returns by the quantile of a value, with intervals that allow for their overlap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tapehouse.analytics.learning.overlap import half_width
from tapehouse.core.market import Bars, Floats, Ints

CONFIDENCE = 0.95
_BASIS_POINTS = 10_000


class Estimate(NamedTuple):
    """A mean return in basis points. The interval is None where there are too few separate periods."""

    mean_bps: float | None
    low_bps: float | None
    high_bps: float | None
    observations: int

    @property
    def margin_bps(self) -> float | None:
        return None if self.low_bps is None or self.high_bps is None else (self.high_bps - self.low_bps) / 2

    def side_beyond(self, bps: float) -> int:
        """+1 if the whole interval is above `bps`, -1 if it is below minus that, and otherwise 0."""
        if self.low_bps is None or self.high_bps is None:
            return 0
        return (self.low_bps > bps) - (self.high_bps < -bps)


class Groups(NamedTuple):
    """`places` gives each value's place in `labels`."""

    labels: Sequence[str]
    places: Ints


def forward_returns(minutes: Bars, decision_ms: Ints, horizon_ms: int) -> Floats:
    """From the first open after each decision, which is a price that could be had, to the first `horizon_ms` later.

    NaN where no trade follows within the horizon, or the history ends.
    """
    traded = minutes[minutes.volume > 0]
    if not len(traded):
        return np.full(len(decision_ms), np.nan)

    def next_open(time_ms: Ints) -> tuple[Ints, Floats]:
        rows = np.minimum(traded.time_ms.searchsorted(time_ms), len(traded) - 1)
        wait_ms = traded.time_ms[rows] - time_ms
        return traded.time_ms[rows], np.where((wait_ms >= 0) & (wait_ms < horizon_ms), traded.open[rows], np.nan)

    entry_ms, entry_price = next_open(decision_ms)
    return next_open(entry_ms + horizon_ms)[1] / entry_price - 1


def group(values: NDArray[Any], quantiles: int) -> Groups:
    """Equal values stay together. Text, or a number with few values, gets one group for each."""
    distinct, index = np.unique(values, return_inverse=True)
    if values.dtype == object or len(distinct) <= quantiles:
        return Groups([value if isinstance(value, str) else f"{value:.4g}" for value in distinct], index)
    counts = np.bincount(index)
    middle_rank = (counts.cumsum() - counts / 2) / len(values)
    _, first, quantile = np.unique((middle_rank * quantiles).astype(np.int64), return_index=True, return_inverse=True)
    lows, highs = distinct[first], distinct[np.append(first[1:], len(distinct)) - 1]
    labels = [
        f"{low:.4g}" if low == high else f"{low:.4g} to {high:.4g}" for low, high in zip(lows, highs, strict=True)
    ]
    return Groups(labels, quantile[index])


def estimate(
    returns: Floats, time_ms: Ints, horizon_ms: int, weights: NDArray[Any], confidence: float = CONFIDENCE
) -> Estimate:
    """The mean where `weights` is +1, less the mean where it is -1."""
    rows = np.flatnonzero((weights != 0) & ~np.isnan(returns))
    returns, signs = _BASIS_POINTS * returns[rows], weights[rows]
    mean, influence = 0.0, np.zeros(len(rows))
    for sign in (1, -1) if (weights < 0).any() else (1,):
        if not len(members := np.flatnonzero(signs == sign)):
            return Estimate(None, None, None, 0)
        group_mean = float(returns[members].mean())
        mean += sign * group_mean
        influence[members] = sign * (returns[members] - group_mean) / len(members)
    margin = half_width(influence, time_ms[rows], horizon_ms, confidence)
    low, high = (None, None) if margin is None else (mean - margin, mean + margin)
    return Estimate(mean, low, high, len(rows))
