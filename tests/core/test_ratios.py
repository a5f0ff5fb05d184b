import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tapehouse.core import ratios

DAILY = np.array([0.01, -0.005, 0.02, -0.01, 0.005])
returns = st.lists(st.integers(-500, 500), min_size=3, max_size=40).map(lambda units: np.array(units) / 10_000)


def test_annualised_sharpe_has_365_days_and_either_divisor():
    assert ratios.sharpe(DAILY, 365, is_sample=True) == pytest.approx(6.4018, abs=5e-5)
    assert ratios.sharpe(DAILY, 365) == pytest.approx(7.1574, abs=5e-5)


@pytest.mark.parametrize(
    ("periods", "skew", "kurtosis", "published"),
    [(24, 0, 3, 0.982), (24, -2.448, 10.164, 0.913), (36, -2.448, 10.164, 0.953)],
)
def test_probabilistic_sharpe_matches_bailey_and_lopez_de_prado(periods, skew, kurtosis, published):
    assert ratios.probabilistic_sharpe(0.458, periods, skew, kurtosis) == pytest.approx(published, abs=0.001)


def test_probabilistic_sharpe_against_a_benchmark_gives_the_published_deflated_ratio():
    deflated = ratios.probabilistic_sharpe(2.5 / 250**0.5, 1250, -3, 10, benchmark=0.113172)
    assert deflated == pytest.approx(0.9004, abs=5e-5)


def test_the_starting_balance_is_the_first_peak():
    assert ratios.drawdowns(np.array([1000.0, 900, 950, 800, 1100, 990])).max() == pytest.approx(0.2)


def test_62_trades_are_needed_at_a_deviation_of_one():
    assert ratios.trades_needed(1.0) == 62


def test_rounding_noise_is_not_risk():
    assert ratios.sharpe(np.array([0.1 + 0.2, 0.3, 0.3])) is None


def test_a_compound_return_too_large_for_a_float_is_undefined():
    assert ratios.compound_return(2.0, 1e-5) is None
    assert ratios.compound_return(-0.1, 2) == -1


@given(returns)
def test_shape_agrees_with_scipy(values):
    expected = (stats.skew(values), stats.kurtosis(values, fisher=False)) if np.ptp(values) else None
    assert ratios.shape(values) == (expected and pytest.approx(expected, abs=1e-9))


@given(returns, st.floats(0.01, 100))
def test_ratios_do_not_depend_on_the_size_of_the_bet(values, size):
    for ratio in (ratios.sharpe, ratios.sortino):
        assert ratio(size * values) == pytest.approx(ratio(values), abs=1e-9)
