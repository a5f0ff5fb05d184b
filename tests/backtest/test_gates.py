import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tapehouse import BacktestEngine, Strategy, Warehouse
from tapehouse.analytics.learning.inputs import read_inputs
from tapehouse.analytics.learning.journal import JournalFilter
from tapehouse.analytics.learning.storage import load_model
from tapehouse.analytics.learning.training import train
from tapehouse.core.errors import DataError, InputError
from tapehouse.core.market import Bars
from tapehouse.core.times import DAY_MS
from tapehouse.trading.orderflow_settings import FEATURE_NAMES, Regime
from tests.analytics.learning.markets import land_bars, market

# Blind to the order flow: every half hour a side by the toss of a coin. Only a model can make it pay.
TOSS = """
SELECT time, if(hash(time) % 2 = 0, 'long', 'short') AS side, 0.6 AS stop_pct, 0.6 AS target_pct, 29 AS max_minutes,
    minute(time) AS feature_minute
FROM bars WHERE minute(time) % 30 = 0
"""
BARS = market(24, seed=0, edge=0.15)
FREE = {"taker_fee": 0, "maker_fee": 0, "slippage": 0}
REGIME_FACTORS = {"TREND_UP": 1, "TREND_DOWN": 1, "RANGE": 0.8, "EXPANSION": 0.7, "UNKNOWN": 0.7, "COMPRESSION": 0.6}


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    """With a model named `toss`, of the first 16 days."""
    warehouse = Warehouse(tmp_path_factory.mktemp("gates") / "test.duckdb")
    land_bars(warehouse, BARS)
    result = BacktestEngine(warehouse).run(TOSS, "COIN", end="2024-01-16")
    train(warehouse, JournalFilter([result.run_id]), "toss", kinds=["logistic"])
    return warehouse


def later(warehouse, strategy=TOSS, **settings):
    return BacktestEngine(warehouse, **settings).run(strategy, "COIN", "2024-01-17", store=False)


def predictions(warehouse, trades):
    model = load_model(warehouse, "toss").model
    rows = trades[[*FEATURE_NAMES, "feature_minute"]].astype(float)
    rows["regime"] = [Regime[name] for name in trades.regime]
    rows["side"] = np.where(trades.direction == "long", 1, -1)
    return np.array([model.win_rate_of(read_inputs(model.inputs, row)) for row in rows.to_dict("records")])


def assert_stakes(trades, win_rates):
    """Of a run without costs and with a volatility factor of 1, in which each trade is over before the next."""
    equity = 10_000 + trades.pnl.cumsum().shift(fill_value=0)
    expected = equity * 0.005 * trades.regime.map(REGIME_FACTORS) * np.clip(2 * win_rates - 1, 0.05, 0.25) / 0.25
    assert len(trades) > 300
    assert_allclose(trades.quantity * (trades.entry_price - trades.sl_price).abs(), expected, 1e-6)


PLAIN_RISK = {"risk_pct": 0.5, "normal_factor": 1, "volatile_factor": 1, "daily_loss_pct": 100}


def test_without_a_model_the_win_rate_is_that_of_the_trades_closed_by_then(warehouse):
    biased = TOSS.replace("hash(time) % 2 = 0", "cvd_15m > 0")
    trades = later(warehouse, biased, risk_engine=True, risk=PLAIN_RISK, **FREE).trades
    assert_stakes(trades, trades.win.astype(float).expanding(30).mean().shift().fillna(0.5))


def test_a_model_switches_the_risk_engine_on_and_gives_it_the_win_rate(warehouse):
    trades = later(warehouse, model="toss", risk=PLAIN_RISK, **FREE).trades
    assert_stakes(trades, predictions(warehouse, trades))


def test_a_threshold_skips_exactly_the_signals_below_it(warehouse):
    every = later(warehouse).trades
    result = later(warehouse, model="toss", model_threshold=0.5, risk_engine=False)
    is_kept = predictions(warehouse, every) >= 0.5
    assert result.trades.decision_ms.tolist() == every.decision_ms[is_kept].tolist()
    assert result.record.notes.not_traded["below_model_threshold"] == (~is_kept).sum()
    assert "model toss" in result.record.fingerprint()


@pytest.mark.parametrize(
    ("strategy", "start", "settings", "message"),
    [
        (TOSS, "2024-01-16", {"model": "toss"}, "training window of 2024-01-01"),
        (TOSS, "2024-01-17", {"model": "tos"}, "Did you mean 'toss'"),
        (TOSS, "2024-01-17", {"model": "toss", "orderflow": {"vwap_bars": 60}}, "other orderflow settings"),
        (TOSS, "2024-01-17", {"model_threshold": 0.5}, "needs a model"),
        (TOSS.replace("feature_minute", "feature_other"), "2024-01-17", {"model": "toss"}, "reads feature_minute"),
    ],
)
def test_refusals(warehouse, strategy, start, settings, message):
    with pytest.raises(InputError, match=message):
        BacktestEngine(warehouse, **settings).run(strategy, "COIN", start, store=False)


def test_a_model_is_refused_where_its_features_are_not_held(warehouse):
    plain = Bars(BARS.time_ms, BARS.open, BARS.high, BARS.low, BARS.close, BARS.volume)[-1440:]
    with pytest.raises(DataError, match="reads cvd_1m"):
        BacktestEngine(warehouse, model="toss").run(TOSS, bars=plain, store=False)


def test_a_rolling_model_learns_from_closed_trades_alone():
    def run(bars, **settings):
        return BacktestEngine(**settings).run(TOSS, bars=bars)

    rolling = {"model": "rolling", "model_threshold": 0.5, "risk_engine": False, "rolling": {"retrain_days": 4}}
    plain, whole, short = run(BARS), run(BARS, **rolling), run(BARS[: 14 * 1440], **rolling)
    assert whole.trades.decision_ms[:200].equals(plain.trades.decision_ms[:200])
    assert whole.trades.win[200:].mean() > plain.trades.win[200:].mean() + 0.1
    assert len(short.trades) > 250
    assert short.trades.pnl[:-1].equals(whole.trades.pnl[: len(short.trades) - 1])


def test_a_rolling_model_reads_each_trade_in_its_own_market():
    engine = BacktestEngine(model="rolling", model_threshold=0.5, risk_engine=False, rolling={"retrain_days": 4})
    query = TOSS.replace("SELECT time,", "SELECT time, symbol,") + " AND symbol = 'B'"
    alone = engine.run(query, bars={"B": BARS})
    beside = engine.run(query, bars={"A": market(24, seed=1, edge=0), "B": BARS})
    assert alone.record.notes.not_traded["below_model_threshold"] > 100
    assert beside.trades.decision_ms.equals(alone.trades.decision_ms)


def test_a_rolling_model_without_skill_skips_nothing_and_says_so():
    result = BacktestEngine(model="rolling", model_threshold=0.9, risk_engine=False).run(
        TOSS, bars=market(10, 0, edge=0)
    )
    assert result.metrics["total_trades"] == 480
    assert any("No rolling model was used" in note for note in result.record.notes.assumptions)


class EveryHalfHour(Strategy):
    scan_interval_candles = 30
    barred_regimes = frozenset({Regime.RANGE})

    def scan(self):
        self.go_long(stop_pct=0.5, max_minutes=2)


def test_scoring_bars_regimes_and_rests_a_loser_until_its_trades_age_out():
    result = BacktestEngine(scoring=True, score={"window_days": 5}, taker_fee=0.005).run(EveryHalfHour, bars=BARS)
    entered = result.trades.timestamp_ms
    assert "RANGE" not in set(result.trades.regime)
    assert {"barred_regime", "low_score"} <= set(result.record.notes.not_traded)
    assert entered[29] - entered[0] < 2 * DAY_MS
    assert 5 * DAY_MS < entered[30] - entered[0] < 5.2 * DAY_MS


def test_signals_of_one_bar_cannot_pass_the_limit_of_open_trades():
    bars = dict.fromkeys("ABCDE", BARS[:200])
    result = BacktestEngine(risk_engine=True).run(TOSS.replace("SELECT time,", "SELECT time, symbol,"), bars=bars)
    assert set(result.trades.groupby("decision_ms").size()) == {3}


FLAT = Bars(BARS.time_ms[:10], *[np.full(10, 100.0)] * 4, np.full(10, 1e6))
# 1% of 10,000, times 0.5 for unknown volatility, 0.7 for an unknown regime and 0.2 at even odds.
FIRST_STAKE = 7


def orders_of(act, **settings):
    """Calls `act` on each bar of a flat market, until it returns some."""
    orders = []

    class Once(Strategy):
        def on_bar(self, bar):
            if not orders:
                orders.extend(act(self))

    BacktestEngine(risk_engine=True, **FREE, **settings).run(Once, bars=FLAT)
    return orders


@pytest.mark.parametrize(("prices", "distance"), [([91], 1), ([94], 4), ([94, 92], 2), ([94, 90.5], 1)])
def test_a_change_to_an_entry_cannot_raise_its_stake(prices, distance):
    def act(strategy):
        order = strategy.buy(50, limit_price=91, stop_loss=90)
        for price in prices:
            strategy.orders.modify(order, quantity=50, limit_price=price)
        return [order]

    [order] = orders_of(act)
    assert (order.limit_price, order.quantity) == (prices[-1], pytest.approx(FIRST_STAKE / distance))


def test_a_zone_is_sized_from_its_near_edge():
    [order] = orders_of(lambda strategy: [strategy.buy(zone_low=91, zone_high=92, stop_loss=90)])
    assert order.quantity == pytest.approx(FIRST_STAKE / 2)


def test_a_resting_exit_takes_no_room_from_the_gross_limit():
    def act(strategy):
        if strategy.position.is_flat:
            strategy.buy(stop_loss=99.9)
            return []
        strategy.sell(60, limit_price=110)
        return [strategy.buy(stop_loss=99.99)]

    [order] = orders_of(act)
    assert order.quantity == pytest.approx(150 - FIRST_STAKE / 0.1)


def test_an_entry_before_the_first_price_is_rejected():
    class Early(Strategy):
        def on_start(self):
            self.order = self.buy(stop_loss=90)

    early = Early()
    BacktestEngine(risk_engine=True).run(early, bars=FLAT)
    assert early.order.reason == "outside_window"


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("edge", [0.25, 0])
def test_the_whole_loop_finds_a_planted_edge_and_none_in_a_random_walk(cli, db, tmp_path, edge, seed):
    land_bars(Warehouse(db), market(20 if edge else 14, seed, edge))
    BacktestEngine(db).run(TOSS, "COIN", end="2024-01-14")
    result = json.loads(cli("train", "--name", "toss", "-o", tmp_path / "model.html", "--json").stdout)
    assert result["better_than_chance"] == bool(edge)
    if edge:
        without, sized, filtered = (
            BacktestEngine(db, risk_engine=True, **model)
            .run(TOSS, "COIN", "2024-01-15", store=False)
            .metrics["net_pnl"]
            for model in ({}, {"model": "toss"}, {"model": "toss", "model_threshold": 0.6})
        )
        assert result["auc"] > 0.65
        assert without < sized
        assert without < 0 < filtered
