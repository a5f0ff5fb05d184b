"""How much of the best of many trials is luck."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import combinations
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from tapehouse.core.market import Floats
from tapehouse.core.ratios import probabilistic_sharpe

BLOCKS = 12
"""A sweep's days are cut into this many blocks, which can be halved in 924 ways."""

_CHUNK_TRIALS = 32


def luckiest_sharpe(trials: int, variance: float) -> float:
    """The highest Sharpe ratio to expect of so many trials without skill, whose ratios have this variance."""
    if trials < 2:
        return 0.0
    quantile, gamma = NormalDist().inv_cdf, np.euler_gamma
    return math.sqrt(variance) * ((1 - gamma) * quantile(1 - 1 / trials) + gamma * quantile(1 - 1 / (trials * math.e)))


def deflated_sharpe(
    observed: float, periods: int, skew: float, kurtosis: float, trials: int, variance: float
) -> float | None:
    """The chance that the best trial's true Sharpe ratio is above luck's (Bailey and López de Prado, 2014).

    Ratios are per period, and kurtosis is raw.
    """
    return probabilistic_sharpe(observed, periods, skew, kurtosis, luckiest_sharpe(trials, variance))


def block_sums(returns: Floats, first_day: int, days: int) -> tuple[Floats, Floats]:
    """Each block's sum of daily returns, and of their squares. The returns start on `first_day` of `days`."""
    block = np.minimum(np.arange(first_day, first_day + len(returns)), days - 1) * BLOCKS // days
    sums, squares = (np.bincount(block, values, BLOCKS).astype(float) for values in (returns, returns * returns))
    return sums, squares


class CrossValidation(NamedTuple):
    overfitting: float
    """The share of splits in which the best trial of one half is in the worse half of the trials on the other."""
    loss: float
    """The share of splits in which it makes no money there."""


def cross_validate(sums: Floats, squares: Floats, days: int) -> CrossValidation | None:
    """The probability of backtest overfitting (Bailey, Borwein, López de Prado and Zhu, 2015), by Sharpe ratio.

    `sums` and `squares` hold a row of `block_sums` for each trial.
    """
    if len(sums) < 2 or days < BLOCKS:
        return None
    halves = np.eye(BLOCKS)[np.array(list(combinations(range(BLOCKS), BLOCKS // 2)))].sum(axis=1).T
    days_in_half = np.bincount(np.arange(days) * BLOCKS // days) @ halves
    splits = np.arange(len(days_in_half))
    other_half = splits[::-1]  # in this order, a combination's complement is as far from the end

    def sharpes() -> Iterator[Floats]:
        for first in range(0, len(sums), _CHUNK_TRIALS):
            chunk = slice(first, first + _CHUNK_TRIALS)
            means = sums[chunk] @ halves / days_in_half
            deviations = np.sqrt(np.maximum(squares[chunk] @ halves / days_in_half - means * means, 1e-30))
            yield means / deviations

    best, held_out = np.full(len(splits), -np.inf), np.zeros(len(splits))
    for chunk in sharpes():
        winner = chunk.argmax(axis=0)
        held_out = np.where(chunk[winner, splits] > best, chunk[winner, other_half], held_out)
        best = np.maximum(best, chunk[winner, splits])
    lead = sum(np.sign(held_out - chunk[:, other_half]).sum(axis=0) for chunk in sharpes())
    # A half in which no trial held a position, as in a gap of the data, can neither choose nor test.
    is_active = squares.sum(axis=0) @ halves > 0
    if not (counts := is_active & is_active[other_half]).any():
        return None
    lead, held_out = np.asarray(lead)[counts], held_out[counts]
    # A winner that is exactly at the median counts half, so that trials without skill give one half.
    return CrossValidation(float(np.mean((1 - np.sign(lead)) / 2)), float(np.mean(held_out <= 0)))
