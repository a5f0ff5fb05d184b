from itertools import combinations
from math import sqrt

import numpy as np
import pytest
from scipy.stats import rankdata

from tapehouse.research import overfitting
from tapehouse.research.overfitting import block_sums, cross_validate, deflated_sharpe, luckiest_sharpe


def test_the_deflated_sharpe_ratio_matches_its_published_example():
    """Bailey and López de Prado, 2014: "A numerical example"."""
    assert luckiest_sharpe(100, 0.5 / 250) == pytest.approx(0.1132, abs=5e-5)
    assert deflated_sharpe(2.5 / sqrt(250), 1250, -3, 10, 100, 0.5 / 250) == pytest.approx(0.9004, abs=5e-5)


def validate(returns):
    days = returns.shape[1]
    sums, squares = np.swapaxes([block_sums(row, 0, days) for row in returns], 0, 1)
    return cross_validate(sums, squares, days)


@pytest.mark.parametrize("seed", range(3))
def test_the_probability_of_overfitting_equals_a_plain_count_over_all_splits(seed, monkeypatch):
    monkeypatch.setattr(overfitting, "_CHUNK_TRIALS", 3)
    returns = np.random.default_rng(seed).normal(0, 0.01, (8, 12, 5))
    logits, losses = [], []
    for half in combinations(range(12), 6):
        parts = returns[:, half].reshape(8, -1), np.delete(returns, half, axis=1).reshape(8, -1)
        chosen_on, tried_on = (part.mean(axis=1) / part.std(axis=1) for part in parts)
        rank = rankdata(tried_on)[chosen_on.argmax()] / 9
        logits.append(np.log(rank / (1 - rank)))
        losses.append(tried_on[chosen_on.argmax()] < 0)
    assert validate(returns.reshape(8, -1)) == pytest.approx((np.mean(np.array(logits) < 0), np.mean(losses)))


def test_one_trial_with_a_true_edge_is_never_overfitted():
    returns = np.random.default_rng(0).normal(0, 0.01, (50, 250))
    returns[7] += 0.01
    assert validate(returns) == (0, 0)
    assert validate(returns[:, :11]) is None


def test_halves_without_a_position_are_left_out():
    returns = np.zeros((2, 120))
    returns[:, :20] = [[0.01, 0.02] * 10, [-0.01, -0.02] * 10]
    assert validate(returns) == (0, 0)
    returns[:, 10:] = 0
    assert validate(returns) is None
