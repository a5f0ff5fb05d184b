"""Forward returns by the quantile of a value, with intervals that allow for their overlap."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tapehouse.analytics.learning.overlap import MAX_BLOCKS, half_width_by_block
from tapehouse.core.market import Bars, Floats, Ints

CONFIDENCE = 0.95
_BASIS_POINTS = 10_000
_NEVER_MS = 2**62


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
    """`lows` holds each group's lowest value."""

    labels: Sequence[str]
    lows: NDArray[Any]

    def places(self, values: NDArray[Any]) -> Ints:
        return self.lows.searchsorted(values, "right") - 1


class Opens(NamedTuple):
    """The prices that could be had: the opens of the minutes that traded."""

    time_ms: Ints
    price: Floats

    @classmethod
    def of(cls, minutes: Bars) -> Opens:
        has_traded = minutes.volume > 0
        return cls(minutes.time_ms[has_traded], minutes.open[has_traded])


class Tally:
    """One horizon's returns, counted and summed by group and block of time. Every estimate follows from these."""

    def __init__(self, groups: int) -> None:
        self._counts, self._sums_bps = np.zeros((2, groups, MAX_BLOCKS))

    def add(self, returns: Floats, places: Ints, blocks: Ints) -> None:
        is_known = ~np.isnan(returns)
        cells, shape, size = (places * MAX_BLOCKS + blocks)[is_known], self._counts.shape, self._counts.size
        self._counts += np.bincount(cells, minlength=size).reshape(shape)
        self._sums_bps += _BASIS_POINTS * np.bincount(cells, returns[is_known], size).reshape(shape)

    def estimate(self, of: Iterable[int], less: Iterable[int] = (), confidence: float = CONFIDENCE) -> Estimate:
        """The mean return of some groups, less that of some others."""
        mean, influence, observations = 0.0, np.zeros(MAX_BLOCKS), np.zeros(MAX_BLOCKS)
        for sign, places in ((1, list(of)), (-1, list(less))):
            if not places:
                continue
            counts, sums = self._counts[places].sum(axis=0), self._sums_bps[places].sum(axis=0)
            if not counts.any():
                return Estimate(None, None, None, 0)
            own_mean = float(sums.sum() / counts.sum())
            mean += sign * own_mean
            influence += sign * (sums - own_mean * counts) / counts.sum()
            observations += counts
        margin = half_width_by_block(influence, observations, confidence)
        low, high = (None, None) if margin is None else (mean - margin, mean + margin)
        return Estimate(mean, low, high, int(observations.sum()))


def forward_returns(opens: Opens, decision_ms: Ints, horizons_ms: Iterable[int]) -> Iterator[Floats]:
    """For each horizon, from the first open after each decision to the first open that much later.

    NaN where no trade follows within the horizon, or the history ends.
    """
    time_ms, price = np.append(opens.time_ms, _NEVER_MS), np.append(opens.price, np.nan)
    entries = opens.time_ms.searchsorted(decision_ms)
    entry_ms, entry_price = time_ms[entries], price[entries]
    for horizon_ms in horizons_ms:
        exits = opens.time_ms.searchsorted(entry_ms + horizon_ms)
        is_prompt = (entry_ms - decision_ms < horizon_ms) & (time_ms[exits] - entry_ms < 2 * horizon_ms)
        yield np.where(is_prompt, price[exits] / entry_price - 1, np.nan)


def group(values: NDArray[Any], quantiles: int) -> Groups:
    """Equal values stay together. Text, or a number with few values, gets one group for each."""
    if values.dtype == object:
        texts = sorted(set(values))
        return Groups(texts, np.array(texts, object))
    ordered = np.sort(values)
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    if len(starts) > quantiles:
        # Equal values go to the quantile that holds the middle of them.
        middles = (starts + np.append(starts[1:], len(ordered))) / 2
        firsts = middles.searchsorted(len(ordered) * np.arange(quantiles) / quantiles)
        starts = starts[np.unique(firsts[firsts < len(starts)])]
    lows, highs = ordered[starts], ordered[np.append(starts[1:], len(ordered)) - 1]
    labels = [
        f"{low:.4g}" if low == high else f"{low:.4g} to {high:.4g}" for low, high in zip(lows, highs, strict=True)
    ]
    return Groups(labels, lows)
