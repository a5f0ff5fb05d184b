import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tapehouse import BacktestEngine, Warehouse
from tapehouse.analytics.learning import feature_table
from tapehouse.core.times import DAY_MS, HOUR_MS, MINUTE_MS
from tapehouse.trading.orderflow_engine import OrderflowEngine
from tapehouse.trading.orderflow_settings import FEATURE_NAMES, WARMUP_MINUTES
from tapehouse.trading.resample import MAX_PADDED_MINUTES
from tapehouse.warehouse.stale_features import REACH_MS
from tests.analytics.learning.markets import START_MS, land_bars, land_rows, market


def stored(db):
    return Warehouse(db).query("FROM features ORDER BY symbol, bucket_ts")


def assert_live_trades_give_the_stored_values(db):
    table = stored(db).set_index("bucket_ts")
    trades = Warehouse(db).query("FROM agg_trades ORDER BY timestamp_ms, agg_trade_id")
    engine, live = OrderflowEngine(), {}
    for trade in trades.itertuples():
        engine.on_trade(trade.timestamp_ms, trade.price, trade.quantity, trade.is_buyer_maker)
        if engine.minute:
            live[engine.minute.time_ms] = engine.features, engine.regime.name
    assert len(live) == trades.timestamp_ms.floordiv(MINUTE_MS).nunique() - 1
    expected = table.loc[list(live)]
    values = [list(features.values()) for features, _ in live.values()]
    assert_array_equal(values, expected[list(FEATURE_NAMES)].astype(float))
    assert [regime for _, regime in live.values()] == expected.regime.tolist()


def test_trades_fed_one_at_a_time_give_the_stored_values_across_gaps(cli, db):
    random = np.random.default_rng(0)
    pauses_ms = random.exponential(20_000, 900).astype(int)
    pauses_ms[[300, 600]] = 40 * MINUTE_MS, 3 * HOUR_MS
    land_rows(
        Warehouse(db),
        "trades",
        timestamp_ms=START_MS + pauses_ms.cumsum(),
        price=(100 + random.normal(0, 0.03, 900).cumsum()).round(2),
        size=random.lognormal(size=900).round(3),
        is_buyer_maker=random.random(900) < 0.5,
    )
    cli("features")
    assert_live_trades_give_the_stored_values(db)


def test_ranges_and_batches_change_no_value_and_double_no_row(cli, db, monkeypatch):
    land_bars(Warehouse(db), market(3, seed=1, edge=0)[np.r_[:1400, 1450:4320]])
    cli("features", "--symbol", "coin")
    whole = stored(db)
    monkeypatch.setattr(feature_table, "_BATCH_MS", 10 * HOUR_MS)
    cli("features", "--to", "2024-01-01")
    cli("features", "--from", "2024-01-02")
    assert len(whole) == 4320
    assert stored(db).equals(whole)


def test_open_interest_and_liquidations_are_joined_and_the_rest_is_null(cli, db):
    warehouse, known_ms = Warehouse(db), START_MS + MINUTE_MS * np.array([15, 20])
    land_bars(warehouse, market(2, seed=1, edge=0))
    land_rows(warehouse, "open_interest", timestamp_ms=known_ms - 300_000, known_ms=known_ms, open_interest=[50.0, 51])
    forced = {"timestamp_ms": known_ms, "price": [1.0, 1], "quantity": [7.0, 9], "is_forced_sell": [True, True]}
    land_rows(warehouse, "liquidations", span=(START_MS, START_MS + DAY_MS), **forced)
    [printed] = json.loads(cli("features", "--json").stdout)["instruments"]
    assert printed["null_features"] == ["book_imbalance", "is_liq_vacuum"]
    table = stored(db)
    assert table.oi_change_pct[18:20].tolist() == pytest.approx([np.nan, 2], nan_ok=True)
    assert_array_equal(table.liq_sell_volume_10m[[19, 20, 1439, 1440]], [7, 16, 0, np.nan])


def land_other_bars(warehouse, cli):
    land_bars(warehouse, market(3, seed=2, edge=0)[1500:1600])


def land_open_interest(warehouse, cli):
    known_ms = START_MS + MINUTE_MS * np.array([1500, 1505])
    land_rows(warehouse, "open_interest", timestamp_ms=known_ms, known_ms=known_ms, open_interest=[50.0, 51])


def land_liquidations(warehouse, cli):
    forced = {"timestamp_ms": [START_MS + DAY_MS], "price": [1.0], "quantity": [7.0], "is_forced_sell": [True]}
    land_rows(warehouse, "liquidations", span=(START_MS + DAY_MS, START_MS + 2 * DAY_MS), **forced)


def delete_a_day(warehouse, cli):
    cli("delete", "data", "COIN", "--from", "2024-01-02", "--to", "2024-01-02", "--yes")


@pytest.mark.parametrize("change", [land_other_bars, land_open_interest, land_liquidations, delete_a_day])
def test_no_row_outlives_a_change_to_its_data(cli, db, change):
    for symbol in ("COIN", "OTHER"):
        land_bars(Warehouse(db), market(3, seed=1, edge=0), symbol)
    cli("features")
    change(Warehouse(db), cli)
    kept = stored(db).set_index(["symbol", "bucket_ts"])
    cli("features")
    assert kept.equals(stored(db).set_index(["symbol", "bucket_ts"]).loc[kept.index])
    assert len(kept.loc["OTHER"]) == 3 * 1440
    assert len(kept.loc["COIN"]) >= 1440 + 720


def test_the_reach_of_a_change_covers_the_warm_up():
    assert REACH_MS >= (WARMUP_MINUTES + MAX_PADDED_MINUTES) * MINUTE_MS


def test_funding_and_the_next_day_leave_the_rows_alone(cli, db):
    bars = market(2, seed=1, edge=0)
    land_bars(Warehouse(db), bars[:1440])
    cli("features")
    land_rows(Warehouse(db), "funding", timestamp_ms=[START_MS], rate=[0.0001])
    land_bars(Warehouse(db), bars[1440:])
    assert len(stored(db)) == 1440


def test_nothing_held_is_an_error(cli):
    assert "holds no bars" in cli("features", status=2).stderr


def test_a_real_days_trades_fed_live_give_the_stored_values(cli, db, real_data):
    cli("import", next(real_data.glob("binance/**/APEUSDT-aggTrades-2024-10-18.zip")))
    cli("features")
    assert_live_trades_give_the_stored_values(db)


def test_a_sql_strategy_sees_the_stored_values_and_the_journal_keeps_them(cli, db):
    land_bars(Warehouse(db), market(2, seed=1, edge=0))
    cli("features")
    copies = ", ".join(f"{name} AS feature_{name}" for name in (*FEATURE_NAMES, "regime"))
    query = f"SELECT time, if(hour(time) % 2 = 0, 'long', 'short') AS side, {copies} FROM bars"
    trades = BacktestEngine(db).run(query, "COIN", "2024-01-02", timeframe="1h").trades
    expected = stored(db).set_index("bucket_ts").loc[trades.decision_ms - MINUTE_MS]
    assert len(trades) == 23
    for name in FEATURE_NAMES:
        assert_array_equal(trades[name].astype(float), expected[name].astype(float))
        assert_array_equal(trades[f"feature_{name}"], expected[name].astype(float))
    assert trades.regime.tolist() == trades.feature_regime.tolist() == expected.regime.tolist()
