"""Each strategy's trades, against its rules written again in SQL over the `features` table."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tapehouse import BacktestEngine, Warehouse
from tapehouse.analytics.learning.feature_table import store_features
from tapehouse.core.instrument import Instrument
from tapehouse.core.market import Bars
from tapehouse.core.times import DAY_MS
from tapehouse.trading.orderflow_settings import FEATURE_NAMES
from tapehouse.warehouse.books.recording import EventBuffer, Recording
from tapehouse.warehouse.books.storing import land_book
from tests.analytics.learning.markets import START_MS, land_bars, land_rows, market

BARS = market(4, seed=2, edge=0.05)

SCANS = """
WITH five AS (
    SELECT bucket_ts + 300000 AS decision_ms, buy_volume - sell_volume AS delta_5m,
        max(high) OVER earlier AS ceiling, min(low) OVER earlier AS floor,
        greatest(high, lag(close) OVER (ORDER BY time)) - least(low, lag(close) OVER (ORDER BY time)) AS true_range
    FROM ohlcv('5m') WHERE symbol = $symbol
    WINDOW earlier AS (ORDER BY time ROWS BETWEEN 19 PRECEDING AND 1 PRECEDING)
), levels AS (
    SELECT *, avg(true_range) OVER (ORDER BY decision_ms ROWS 13 PRECEDING) AS atr_5m FROM five
)
SELECT features.*, levels.*, close, side, if(side = 1, ceiling, floor) AS level,
    if(side = 1, book_imbalance, 1 - book_imbalance) AS lean,
    if(side = 1, aggression_ratio, 1 - aggression_ratio) AS aggression,
    if(side = 1, liq_buy_volume_10m, liq_sell_volume_10m) AS forced_along,
    if(side = 1, liq_sell_volume_10m, liq_buy_volume_10m) AS forced_against
FROM features
JOIN ohlcv_1m USING (symbol, bucket_ts)
JOIN levels ON decision_ms = bucket_ts + 60000
CROSS JOIN (VALUES (1), (-1)) AS sides(side)
WHERE symbol = $symbol AND features.time >= '2024-01-01 03:00' AND features.time < '2024-01-04 23:59'
"""

# The conditions on trades, those on other data, and the stop and target.
RULES = {
    "volume_breakout": (
        "side * (close - level) > 0 AND volume_zscore >= 2 AND side * delta_5m > 0",
        "lean > 0.55 AND oi_change_pct >= 0",
        "level - side * 1.5 * atr_5m AS stop, close + 2.5 * (close - stop) AS target",
    ),
    "mean_reversion": (
        "side * vwap_z < -2 AND volume_zscore < 1.5 AND is_absorption",
        "lean > 0.5",
        "close - side * 1.2 * atr AS stop, vwap AS target",
    ),
    "liquidation_squeeze": (
        "side * delta_pct > 0.3",
        "forced_along > 50 AND forced_along > 2 * forced_against AND oi_change_pct < 0",
        "close - side * 0.8 * atr AS stop, close + side * 1.2 * atr AS target",
    ),
    "imbalance_scalp": (
        "aggression > 0.6 AND side * cvd_1m >= 0 AND volume_zscore < 1.8",
        "lean > 0.65 AND is_liq_vacuum",
        "close * (1 - side * 0.003) AS stop, close * (1 + side * 0.005) AS target",
    ),
    "flow_momentum": (
        "side * cvd_15m > 3 * mean_volume AND side * vwap_z > 0",
        "true",
        "close * (1 - side * 0.005) AS stop, close * (1 + side * 0.0075) AS target",
    ),
}
LACKING = {
    "volume_breakout": ["the order book", "open interest"],
    "mean_reversion": ["the order book"],
    "liquidation_squeeze": ["liquidations", "open interest"],
    "imbalance_scalp": ["the order book", "the order book"],
}


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    """FULL has every kind of data, and BARS only bars."""
    warehouse, random = Warehouse(tmp_path_factory.mktemp("flow") / "test.duckdb"), np.random.default_rng(0)
    land_bars(warehouse, BARS, "BARS")
    land_bars(warehouse, BARS, "FULL")
    times = BARS.time_ms[::5]
    interest = random.uniform(90, 110, len(times))
    land_rows(warehouse, "open_interest", "FULL", timestamp_ms=times, known_ms=times, open_interest=interest)
    forced = {"quantity": random.exponential(40, len(times)), "is_forced_sell": random.random(len(times)) < 0.5}
    span = START_MS, START_MS + 4 * DAY_MS
    land_rows(warehouse, "liquidations", "FULL", span, timestamp_ms=times, price=BARS.open[::5], **forced)
    book = EventBuffer()
    for time_ns in (BARS.time_ms[4::5] + 59_000) * 1_000_000:
        prices, lean = [*range(100, 107), random.choice([107, 190])], random.uniform(0.05, 0.95)
        bids, asks = [(199 - price, lean) for price in prices], [(price, 1 - lean) for price in prices]
        for offset_ns in (0, 2_000_000_000):
            book.snapshot(int(time_ns) + offset_ns, int(time_ns) + offset_ns, bids, asks)
    land_book(warehouse, Recording(Instrument("custom", "FULL"), "synthetic", [book.take()]))
    store_features(warehouse)
    return warehouse


def run(warehouse, name, symbol, params=None, **settings):
    engine = BacktestEngine(warehouse, slippage=0, **settings)
    return engine.run(name, symbol, "2024-01-01T03:00", params=params, store=False)


def signals(warehouse, name, symbol):
    of_trades, of_context, exits = RULES[name]
    condition = f"{of_trades} AND {of_context}" if symbol == "FULL" else of_trades
    query = f"SELECT *, {exits} FROM ({SCANS}) WHERE {condition} ORDER BY decision_ms"
    return warehouse.query(query, {"symbol": symbol}).set_index("decision_ms")


@pytest.mark.parametrize("symbol", ["FULL", "BARS"])
@pytest.mark.parametrize("name", RULES)
def test_it_takes_each_signal_that_finds_it_flat(warehouse, name, symbol):
    params = {"drop_missing": True} if symbol == "BARS" and name in LACKING else {}
    result, expected = run(warehouse, name, symbol, params), signals(warehouse, name, symbol)
    trades = result.trades.sort_values("decision_ms")
    is_free = [not ((trades.decision_ms < time) & (trades.exit_ms >= time)).any() for time in expected.index]
    expected = expected[is_free]
    assert trades.decision_ms.tolist() == expected.index.tolist()
    assert set(trades.direction) == {"long", "short"}
    assert trades.direction.map({"long": 1, "short": -1}).tolist() == expected.side.tolist()
    assert_allclose(trades[["sl_price", "tp_price"]], expected[["stop", "target"]], 1e-9)
    journalled = trades[list(FEATURE_NAMES)].astype(float).to_numpy()
    assert np.array_equal(journalled, expected[list(FEATURE_NAMES)].astype(float), equal_nan=True)
    assert trades.regime.tolist() == expected.regime.tolist()
    dropped = [note for note in result.record.notes.assumptions if "dropped the condition" in note]
    assert len(dropped) == (len(LACKING[name]) if params else 0)


@pytest.mark.parametrize("name", LACKING)
def test_it_says_which_data_it_lacks(warehouse, name):
    result = run(warehouse, name, "BARS")
    notes = [note for note in result.record.notes.assumptions if "drop_missing=true" in note]
    assert result.metrics["total_trades"] == 0
    assert [note.partition(" lacked ")[2].partition(" for BARS")[0] for note in notes] == LACKING[name]


def test_bars_without_sides_are_named():
    plain = Bars(BARS.time_ms, BARS.open, BARS.high, BARS.low, BARS.close, BARS.volume)
    result = BacktestEngine().run("flow_momentum", bars=plain)
    assert result.metrics["total_trades"] == 0
    assert any("lacked buy and sell volumes" in note for note in result.record.notes.assumptions)


def test_overlap_journals_every_signal_outside_the_cooldown(warehouse):
    expected = signals(warehouse, "flow_momentum", "BARS").index.tolist()
    every = run(warehouse, "flow_momentum", "BARS", overlap=True, size_pct=5).trades
    assert sorted(every.decision_ms) == expected
    rested = run(warehouse, "flow_momentum", "BARS", {"cooldown_seconds": 900}, overlap=True, size_pct=5).trades
    assert np.diff(sorted(rested.decision_ms)).min() == 900_000


def test_the_scalper_trades_half_size_for_ten_minutes_at_most(warehouse):
    trades = run(warehouse, "imbalance_scalp", "FULL", taker_fee=0).trades
    assert trades.quantity[0] * trades.entry_price[0] == pytest.approx(5000)
    assert trades.duration_minutes.max() == 10
