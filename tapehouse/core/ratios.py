"""The ratio formulas, each written once. An undefined ratio is None, never 0 or infinity."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tapehouse.core.market import Floats

DAYS_A_YEAR = 365

# Equal values differ in their last bits; a deviation this small beside the mean is rounding, not risk.
ROUNDING_NOISE = 1e-9


class Shape(NamedTuple):
    skew: float
    kurtosis: float
    """Raw: a normal distribution has 3."""


def ratio(numerator: float | None, denominator: float | None, scale: float = 1.0) -> float | None:
    if numerator is None or not denominator:
        return None
    return float(scale * numerator / denominator)


def mean(values: Floats) -> float | None:
    return ratio(values.sum(), len(values))


def deviation(values: Floats, *, is_sample: bool = False) -> float | None:
    """The standard deviation. A sample's divides by N − 1, any other by N."""
    if len(values) < 2:
        return None
    centre = values.sum() / len(values)
    spread = math.sqrt(np.square(values - centre).sum() / (len(values) - is_sample))
    return spread if spread > ROUNDING_NOISE * abs(centre) else 0.0


def sharpe(returns: Floats, periods_a_year: float = 1, *, is_sample: bool = False) -> float | None:
    return ratio(mean(returns), deviation(returns, is_sample=is_sample), math.sqrt(periods_a_year))


def sortino(returns: Floats, periods_a_year: float = 1) -> float | None:
    """The shortfall below zero is averaged over all periods, not over the losing ones alone."""
    if len(returns) < 2:
        return None
    downside = math.sqrt(np.square(np.minimum(returns, 0)).sum() / len(returns))
    return ratio(mean(returns), downside, math.sqrt(periods_a_year))


def shape(returns: Floats) -> Shape | None:
    if not (spread := deviation(returns)):
        return None
    scores = (returns - returns.sum() / len(returns)) / spread
    squares = scores * scores
    return Shape(float((squares * scores).sum() / len(scores)), float((squares * squares).sum() / len(scores)))


def probabilistic_sharpe(
    observed: float, periods: int, skew: float = 0.0, kurtosis: float = 3.0, benchmark: float = 0.0
) -> float | None:
    """The chance that the true Sharpe ratio exceeds `benchmark` (Bailey and López de Prado, 2012).

    Both ratios are per period, not annualised.
    """
    variance = 1 - skew * observed + (kurtosis - 1) / 4 * observed**2
    if periods < 2 or variance <= 0:
        return None
    return math.erfc(-(observed - benchmark) * math.sqrt((periods - 1) / variance / 2)) / 2


def compound_return(growth: float, periods: float) -> float | None:
    """The return a period that compounds to `growth`, which is final / initial."""
    if periods <= 0:
        return None
    try:
        return math.pow(max(growth, 0.0), 1 / periods) - 1
    except OverflowError:
        return None


def drawdowns(equity: Floats) -> Floats:
    """Each value's share below the running peak, along the last axis. The first value is the first peak."""
    return 1 - equity / np.maximum.accumulate(equity, axis=-1)


def trades_needed(deviation_r: float, half_width_r: float = 0.25) -> int:
    """How many trades give the mean R a 95% interval of ± `half_width_r`."""
    return math.ceil((1.96 * deviation_r / half_width_r) ** 2)
