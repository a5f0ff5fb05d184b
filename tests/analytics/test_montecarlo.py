import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tapehouse.analytics.montecarlo import bootstrap_days, bootstrap_trades, monte_carlo
from tapehouse.core.errors import InputError


def test_coin_flips_follow_the_binomial_distribution():
    pnl = np.array([10.0, -10.0])
    result = bootstrap_trades(pnl, pnl / 10, 1000, n_trades=101, paths=20_000)
    assert result.probability_of_profit == pytest.approx(0.5, abs=0.015)
    for percentile in (5, 25, 75, 95):
        wins = stats.binom.ppf(percentile / 100, 101, 0.5)
        assert result.final_equity[percentile] == 1000 + 10 * (2 * wins - 101)


def test_ruin_counts_at_any_point_not_only_at_the_end():
    # Of the four orders of two draws, both that begin with the loss are ruined, and only one of them ends so.
    pnl = np.array([60.0, -60.0])
    assert bootstrap_trades(pnl, pnl, 100, paths=20_000).probability_of_ruin == pytest.approx(0.5, abs=0.015)


def test_an_emptied_account_does_not_recover():
    pnl = np.array([500.0, -150.0])
    result = bootstrap_trades(pnl, pnl, 100, paths=20_000)
    assert (result.final_equity[5], result.max_drawdown_pct[95]) == (0, 100)
    assert result.probability_of_profit == pytest.approx(0.5, abs=0.015)


def test_trades_agree_with_a_plain_bootstrap():
    generator = np.random.default_rng(3)
    pnl = generator.normal(2, 30, 200)
    drawn = generator.choice(pnl, (5000, 200))
    equity = 1000 + np.pad(drawn, ((0, 0), (1, 0))).cumsum(axis=1)
    drawdown = 100 * (1 - equity / np.maximum.accumulate(equity, axis=1)).max(axis=1)
    result = bootstrap_trades(pnl, pnl / 7, 1000, paths=5000)
    assert list(result.max_drawdown_pct.values()) == pytest.approx(np.percentile(drawdown, [50, 75, 95]), rel=0.04)
    sharpes = drawn.mean(axis=1) / drawn.std(axis=1)
    assert (result.sharpe_p5, result.sharpe_p95) == pytest.approx(np.percentile(sharpes, [5, 95]), abs=0.008)


def test_pnl_and_r_are_drawn_together():
    pnl = np.random.default_rng(4).normal(0, 5, 50)
    for seed in range(20):
        path = bootstrap_trades(pnl, pnl / 5, 1000, paths=1, seed=seed)
        assert (path.sharpe_mean > 0) == (path.final_equity[50] > 1000)


def test_days_are_drawn_in_blocks_and_compounded():
    # Any two days in a row of these cancel out, and blocks of eight days' cube root are two days long.
    result = bootstrap_days(np.array([0.25, -0.2] * 4), 1000)
    assert (result.final_equity[5], result.final_equity[95]) == pytest.approx((1000, 1000))
    assert result.sharpe_mean == pytest.approx(0.025 / (0.225 * (8 / 7) ** 0.5) * 365**0.5)


@pytest.mark.parametrize(
    ("r_net", "is_portfolio", "lead"),
    [([1, -1], False, "trades"), ([1, -1], True, "days"), ([1, np.nan], False, "days")],
)
def test_days_lead_where_closed_trades_hide_risk(r_net, is_portfolio, lead):
    drawn = monte_carlo(np.array([1.0, -1]), np.array(r_net, float), np.full(9, 0.01), 100, is_portfolio=is_portfolio)
    assert next(iter(drawn)) == lead


@pytest.mark.parametrize(("trades", "asked", "drawn"), [(50, None, 1000), (200_000, None, 250), (200_000, 3, 3)])
def test_a_very_long_run_gets_fewer_paths_unless_told_how_many(trades, asked, drawn):
    assert bootstrap_trades(np.ones(trades), np.ones(trades), 100, paths=asked).paths == drawn


def test_too_many_paths_are_refused():
    with pytest.raises(InputError, match="1 to 100,000 paths"):
        bootstrap_days(np.zeros(9), 100, paths=10**9)


@given(st.lists(st.integers(-50, 50), min_size=2, max_size=90), st.integers(0, 99))
def test_a_seed_repeats_and_paths_stay_within_what_the_trades_allow(amounts, seed):
    pnl = np.array(amounts, float)
    first, again = (bootstrap_trades(pnl, pnl, 1000, paths=20, seed=seed) for _ in range(2))
    assert first.to_json() == again.to_json()
    assert (first.fan >= 1000 + first.steps * pnl.min() - 1e-6).all()
    assert (first.fan <= np.maximum(1000 + first.steps * pnl.max(), 0) + 1e-6).all()
