from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapehouse.core.ledger import TRADE
from tapehouse.core.times import DAY_MS, HOUR_MS
from tapehouse.trading.entry_gate import Entry
from tapehouse.trading.gate_settings import RiskSettings, ScoreSettings
from tapehouse.trading.orderflow_settings import Regime
from tapehouse.trading.risk import Outlook, RiskEngine
from tapehouse.trading.scoring import TrackRecord

NOW = 100 * DAY_MS + 12 * HOUR_MS
CALM = np.array([2.0, 1.0])


def closed(pnl, entry_ms=NOW - HOUR_MS, exit_ms=NOW - 1, leg=0, risk=10):
    trades = np.zeros(len(pnl), TRADE)
    trades["pnl"], trades["entry_ms"], trades["exit_ms"], trades["leg"], trades["risk"] = (
        pnl,
        entry_ms,
        exit_ms,
        leg,
        risk,
    )
    return trades


def account(equity=10_000, open_notional=0, open_trades=0, closed_trades=None):
    trades = closed([]) if closed_trades is None else closed_trades
    return SimpleNamespace(equity=equity, open_notional=open_notional, open_trades=open_trades, closed_trades=trades)


def entry(stop=98, target=None, side=1, time_ms=NOW):
    return Entry(0, time_ms, side, 100, stop, target, {})


def size(order=None, holder=None, *, atr=CALM, regime=Regime.TREND_UP, win_rate=0.9, engine=None, **outlook):
    return (engine or RiskEngine()).size(
        order or entry(), holder or account(), Outlook(atr, regime, win_rate, **outlook)
    )


def test_the_worked_example_stakes_24():
    atr = np.array([*range(1, 500), 250.5])
    assert size(atr=atr, regime=Regime.RANGE, win_rate=0.55).quantity == pytest.approx(24 / 2)


@pytest.mark.parametrize(("values_below", "factor"), [(149, 1), (150, 0.75), (349, 0.75), (350, 0.5)])
def test_volatility_is_ranked_among_the_last_500_values(values_below, factor):
    atr = np.array([0] * 900 + [1] * values_below + [3] * (499 - values_below) + [2.0])
    assert size(atr=atr).quantity == pytest.approx(50 * factor)


def test_each_regime_has_its_factor():
    sizes = {regime.name: size(regime=regime).quantity for regime in Regime}
    expected = {"TREND_UP": 50, "TREND_DOWN": 50, "RANGE": 40, "EXPANSION": 35, "UNKNOWN": 35, "COMPRESSION": 30}
    assert sizes == pytest.approx(expected)


def test_the_win_rate_counts_with_the_payoff():
    assert size(entry(102, 96, side=-1), win_rate=0.4).quantity == pytest.approx(50 * (0.4 - 0.6 / 2) / 0.25)
    assert size(win_rate=0.1).quantity == pytest.approx(50 * 0.05 / 0.25)
    assert size(win_rate=0.5, engine=RiskEngine(RiskSettings(kelly_floor=0))).refusal == "no_expected_gain"


def test_an_inverse_entry_loses_its_stake_in_coin():
    coins = size(entry(80), account(equity=2), is_inverse=True).quantity
    assert coins * 100 * (1 / 80 - 1 / 100) == pytest.approx(0.02)


def test_limits():
    assert size(entry(99.99), account(open_notional=5000)).quantity == pytest.approx(100)
    assert size(entry(99.99), engine=RiskEngine(RiskSettings(max_gross_leverage=50))).quantity == pytest.approx(1000)
    assert size(holder=account(open_notional=15_000)).refusal == "gross_exposure_limit"
    assert size(holder=account(open_trades=3)).refusal == "open_trades_limit"
    assert size(entry(stop=None)).refusal == "risk_engine_needs_a_stop"
    assert size(size_scale=0.5).quantity == pytest.approx(25)


def test_a_daily_loss_stops_entries_until_the_next_utc_day_even_if_it_is_won_back():
    engine, recovered = RiskEngine(), account(10_000, closed_trades=closed([-200, -100, 300]))
    assert size(holder=recovered, engine=engine).refusal == "daily_loss_limit"
    assert size(entry(time_ms=101 * DAY_MS - 1), recovered, engine=engine).refusal == "daily_loss_limit"
    assert size(entry(time_ms=101 * DAY_MS), recovered, engine=engine).refusal is None
    assert size(holder=account(9701, closed_trades=closed([-299]))).refusal is None
    assert size(holder=account(9000, closed_trades=closed([-1000], exit_ms=100 * DAY_MS - 1))).refusal is None


@given(st.floats(50, 99.999), st.floats(0, 1), st.sampled_from(Regime), st.floats(0, 14_999))
def test_no_entry_risks_over_one_percent_or_passes_the_gross_limit(stop, win_rate, regime, open_notional):
    quantity = size(entry(stop), account(open_notional=open_notional), win_rate=win_rate, regime=regime).quantity
    assert 0 < quantity * (100 - stop) <= 100 + 1e-9
    assert open_notional + quantity * 100 <= 15_000 + 1e-9


def record(trades):
    track = TrackRecord({0}, ScoreSettings())
    track.update(trades, NOW)
    return track


def test_the_score_is_win_rate_times_mean_r_with_a_sharpe_bonus():
    track = record(closed([20, -10, -10, 30] * 8))
    merit = 0.5 * 0.75 * (1 + 0.4201 / 3)
    favoured = {Regime.RANGE}
    scores = [track.score(regime, favoured) for regime in (Regime.RANGE, Regime.UNKNOWN)]
    assert scores == pytest.approx([1.2 * merit, 0.7 * merit], abs=1e-5)
    assert record(closed([-10, 1] * 20)).score(Regime.RANGE, favoured) == 0
    assert record(closed([50, 60] * 20)).score(Regime.RANGE, favoured) == 1


def test_only_a_strategys_own_trades_of_the_last_30_days_count():
    old, foreign = closed([-10] * 40, entry_ms=NOW - 30 * DAY_MS - 1), closed([-10] * 40, leg=1)
    track = record(np.concatenate([old, foreign, closed([-10] * 29)]))
    assert (track.win_rate, track.score(Regime.RANGE, ())) == (None, pytest.approx(0.35))
    assert record(np.concatenate([old, foreign, closed([-10, 10, 10] * 10)])).win_rate == pytest.approx(2 / 3)
