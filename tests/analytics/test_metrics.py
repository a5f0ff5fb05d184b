import json

import empyrical
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapehouse.analytics.glossary import METRICS
from tapehouse.analytics.metrics import compute_metrics, daily_returns
from tapehouse.core.times import HOUR_MS, MINUTE_MS
from tests.analytics.ledgers import START_MS, make_ledger, make_trades


def assert_metrics(ledger, pairs=None, **expected):
    metrics = compute_metrics(ledger, pairs)
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=5e-5)


def test_r_multiples_of_2_minus_1_minus_1_and_3():
    assert_metrics(
        make_ledger(make_trades([20, -10, -10, 30])),
        sharpe_r=0.4201,
        sortino_r=1.0607,
        profit_factor=2.5,
        expectancy_r=0.75,
        standard_error_r=3.1875**0.5 / 2,
        trades_needed=196,  # (1.96 / 0.25)² × 3.1875 = 195.9
        payoff=2.5,
        break_even_win_rate_pct=100 / 3.5,
        expectancy=7.5,
        wins=2,
        losses=2,
        longest_losing_streak=2,
        largest_win=30,
        largest_loss=-10,
        net_pnl=30,
        recovery_factor=1.5,
        mean_holding_minutes=30,
        exposure_pct=40,
    )


def test_trades_without_a_stop_stay_out_of_the_r_figures():
    trades = make_trades([20, 500, -10], risk=[10, np.nan, 10])
    assert_metrics(make_ledger(trades), total_trades=3, trades_with_stop=2, expectancy_r=0.5)


def test_excursions_are_in_the_favour_of_the_side():
    trades = make_trades([-1, -1], side=[1, -1], best_price=[103, 100], worst_price=[98, 104])
    assert_metrics(make_ledger(trades), mean_mfe_pct=1.5, mean_mae_pct=-3, losers_once_in_profit_pct=50)


def test_the_best_trades_and_the_best_pair_are_taken_away():
    ledger = make_ledger(make_trades([9, 1, 8, 7, -20, 6, 5], leg=[0, 1, 2, 0, 1, 2, 1]))
    assert_metrics(ledger, ["A", "B", "A"], pnl_without_top5=-19, pnl_without_best_pair=-14)
    assert_metrics(ledger, ["A", "A", "A"], pnl_without_best_pair=None)


def test_the_daily_sharpe_is_the_same_from_hourly_and_minute_rows():
    closes = 1000 * np.cumprod([1, 1.01, 0.995, 1.02, 0.99, 1.005])
    minutes = np.interp(np.arange(5 * 1440 + 1), np.arange(6) * 1440, closes)
    by_minute = compute_metrics(make_ledger(equity=minutes, step_ms=MINUTE_MS))
    assert by_minute["sharpe"] == pytest.approx(6.4018, abs=5e-5)
    assert by_minute == pytest.approx(compute_metrics(make_ledger(equity=minutes[::60], step_ms=HOUR_MS)))


def test_a_part_of_a_day_at_either_end_counts_as_a_day():
    ledger = make_ledger(equity=[100, 110, 55, 121, 242], step_ms=12 * HOUR_MS, start_ms=START_MS + 12 * HOUR_MS)
    assert daily_returns(ledger) == pytest.approx([0.1, 0.1, 1])


def test_an_emptied_account_has_no_later_returns():
    assert daily_returns(make_ledger(equity=[100, 50, 0, 0, 0])) == pytest.approx([-0.5, -1])


def test_equity_figures_agree_with_empyrical():
    returns = pd.Series(np.random.default_rng(1).normal(0.001, 0.02, 400), pd.date_range("2024-01-01", periods=400))
    months = (1 + returns).resample("MS").prod() - 1
    assert_metrics(
        make_ledger(equity=1000 * np.cumprod([1, *(1 + returns)])),
        sharpe=empyrical.sharpe_ratio(returns, annualization=365),
        sortino=empyrical.sortino_ratio(returns, annualization=365),
        cagr_pct=100 * empyrical.annual_return(returns, annualization=365),
        calmar=empyrical.calmar_ratio(returns, annualization=365),
        value_at_risk_pct=-100 * empyrical.value_at_risk(returns),
        monthly_sharpe=months.mean() / months.std(ddof=0) * 12**0.5,
        monthly_sortino=empyrical.sortino_ratio(months, annualization=12),
    )


def test_ulcer_index_is_the_root_mean_square_of_hourly_drawdowns():
    assert_metrics(make_ledger(equity=[100, 97, 96, 101, 101], step_ms=HOUR_MS), ulcer_index=2.5)


def test_monthly_ratios_need_two_months_not_two_names_of_months():
    assert_metrics(make_ledger(equity=np.linspace(100, 120, 41)), monthly_sharpe=None, monthly_sortino=None)


def test_what_is_undefined_is_none():
    undefined = ("win_rate_pct", "profit_factor", "expectancy", "sharpe", "sortino", "calmar", "probabilistic_sharpe")
    assert_metrics(make_ledger(equity=[100.0] * 9), **dict.fromkeys(undefined), net_pnl=0, max_drawdown_pct=0)
    assert_metrics(make_ledger(make_trades([5, 5])), profit_factor=None, payoff=None, sharpe_r=None, sortino_r=None)


@given(st.lists(st.integers(-90, 90), max_size=60))
def test_every_metric_is_defined_in_the_glossary_and_is_strict_json(pnl):
    metrics = compute_metrics(make_ledger(make_trades(pnl)))
    assert metrics.keys() == METRICS.keys()
    assert json.loads(json.dumps(metrics, allow_nan=False)) == metrics
    assert metrics["gross_profit"] - metrics["gross_loss"] == metrics["net_pnl"] == sum(pnl)
    streaks = "".join("L" if amount < 0 else " " for amount in pnl).split()
    assert metrics["longest_losing_streak"] == max(map(len, streaks), default=0)
