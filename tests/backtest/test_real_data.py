"""Runs on the exchanges' own files, checked by arithmetic on those files."""

import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tapehouse import BacktestEngine, Warehouse
from tapehouse.core.times import parse_moment
from tests.backtest.markets import NO_COSTS, Scripted


def landed(tmp_path_factory, *paths):
    warehouse = Warehouse(tmp_path_factory.mktemp("real") / "real.duckdb")
    warehouse.import_files(paths)
    return warehouse


@pytest.fixture(scope="module")
def klines(real_data, tmp_path_factory):
    return landed(tmp_path_factory, real_data / "binance/data/spot/daily/klines/BTCUSDT/1m")


@pytest.fixture(scope="module")
def rough(real_data, tmp_path_factory):
    return landed(tmp_path_factory, real_data / "binance-rough-days")


def raw_klines(real_data, day):
    path = real_data / f"binance-rough-days/data/spot/daily/klines/BTCUSDT/1m/BTCUSDT-1m-{day}.zip"
    bars = pd.read_csv(path, header=None, usecols=range(6), names=["time", "open", "high", "low", "close", "volume"])
    return bars.assign(time=np.where(bars.time > 10**14, bars.time // 1000, bars.time))


@pytest.mark.parametrize(("settings", "directions"), [({}, {"long"}), ({"market": "linear"}, {"long", "short"})])
def test_six_months_give_the_same_trades_in_sql_and_python(klines, settings, directions):
    engine = BacktestEngine(klines, offline=True, size_pct=10, **settings)
    python, sql = (
        engine.run(name, "BTCUSDT", "2024-10-01", "2025-03-31", store=False) for name in ("sma_cross", "sma_cross.sql")
    )
    pd.testing.assert_frame_equal(python.trades, sql.trades, check_exact=True)
    assert set(python.trades.direction) == directions
    assert python.record.ledger.totals["minutes"] == 262_080
    assert (python.metrics["funding_net"] != 0) == ("market" in settings)


def test_an_order_flow_journal_agrees_with_the_raw_trades(real_data, db, cli, tmp_path):
    path = real_data / "binance/data/futures/um/daily/aggTrades/APEUSDT/APEUSDT-aggTrades-2024-10-18.zip"
    cli("import", path)
    settings = ("--set", "funding_rate=0", "--set", "volume_cap=false")
    run = json.loads(cli("backtest", "flow_momentum", "--symbol", "APEUSDT", *settings, "--offline", "--json").stdout)
    cli("journal", "export", "--run", run["run_id"], "-o", tmp_path / "journal.parquet")
    journal, raw = pd.read_parquet(tmp_path / "journal.parquet"), pd.read_csv(path)

    checked = journal[journal.exit_reason.isin(["sl", "tp"])]
    assert len(checked) >= 3 and set(checked.exit_reason) == {"sl", "tp"}
    for trade in checked.itertuples():
        side, after = 1 if trade.direction == "long" else -1, raw[raw.transact_time >= trade.decision_ms]
        entry = after.price.iloc[0] * (1 + side * 0.0005)
        is_stopped = side * (after.price - trade.sl_price) <= 0
        leaving = after[is_stopped | (side * (after.price - trade.tp_price) > 0)].iloc[0]
        exit, fee = (
            (leaving.price * (1 - side * 0.0005), 0.0005) if is_stopped[leaving.name] else (trade.tp_price, 0.0003)
        )
        pnl = trade.quantity * (side * (exit - entry) - 0.0005 * entry - fee * exit)
        before = raw[raw.transact_time.between(trade.decision_ms - 300_000, trade.decision_ms - 1)]
        cvd_5m = np.where(before.is_buyer_maker, -before.quantity, before.quantity).sum()
        assert (trade.timestamp_ms, trade.exit_ms) == (after.transact_time.iloc[0], leaving.transact_time)
        assert (trade.entry_price, trade.exit_price, trade.pnl_usd, trade.cvd_5m) == approx((entry, exit, pnl, cvd_5m))


@pytest.mark.parametrize("day", ["2020-03-12", "2021-05-19", "2025-10-10"])
def test_a_crash_liquidates_a_leveraged_long_in_the_right_minute(real_data, rough, day):
    bars = raw_klines(real_data, day)
    entry = bars.open[1]
    size = 90_000 / entry
    level = (size * entry - 10_000) / (size * 0.995)
    fatal = bars[bars.low <= level].iloc[0]

    engine = BacktestEngine(rough, offline=True, market="linear", funding_rate=0, **NO_COSTS)
    [trade] = engine.run(Scripted({0: lambda self: self.buy(size)}), "BTCUSDT", day, day).trades.itertuples()
    assert (trade.exit_reason, trade.exit_ms) == ("liquidation", fatal.time)
    assert trade.exit_price == approx(min(level, fatal.open))


def test_an_outage_is_listed_and_a_stop_fills_at_the_reopening(real_data, rough):
    before, after = raw_klines(real_data, "2018-02-08"), raw_klines(real_data, "2018-02-09")
    last = before[before.volume > 0].iloc[-1]
    side = -1 if after.open[0] > last.close else 1
    stop = (last.close + after.open[0]) / 2

    def protect(self):
        (self.sell if side > 0 else self.buy)(1, stop_price=stop, reduce_only=True)

    steps = {0: lambda self: (self.buy if side > 0 else self.sell)(1), last.name: protect}
    engine = BacktestEngine(rough, offline=True, market="linear", **NO_COSTS)
    result = engine.run(Scripted(steps), "BTCUSDT", "2018-02-08", "2018-02-10")
    gap = result.record.notes.gaps[0]
    assert (gap.start_ms, gap.end_ms, gap.position) == (
        parse_moment("2018-02-08T00:29"),
        parse_moment("2018-02-09T10:00"),
        side,
    )
    assert (result.trades.exit_price[0], result.trades.exit_ms[0]) == (after.open[0], gap.end_ms)


@pytest.mark.parametrize("day", ["2017-12-04", "2023-03-24"])
def test_nothing_fills_during_a_halt(real_data, rough, day):
    bars = raw_klines(real_data, day)
    flipping = "SELECT time, if(minute(time) % 2 = 0, 'long', 'short') AS side, 0.01 AS quantity FROM bars"
    fills = BacktestEngine(rough, offline=True, market="linear").run(flipping, "BTCUSDT", day, day).fills
    assert len(fills) > 1000
    assert set(fills.timestamp_ms // 60_000) <= set(bars.time[bars.volume > 0] // 60_000)


def test_an_inverse_day_is_counted_in_coin(real_data, tmp_path_factory):
    path = real_data / "binance/data/futures/cm/daily/aggTrades/BTCUSD_PERP/BTCUSD_PERP-aggTrades-2026-05-08.zip"
    raw = pd.read_csv(path)
    engine = BacktestEngine(landed(tmp_path_factory, path), offline=True, funding_rate=0, **NO_COSTS)
    result = engine.run(Scripted({0: lambda self: self.buy(contracts=50)}), "BTCUSD_PERP")
    entry = raw.price[raw.transact_time >= parse_moment("2026-05-08T00:01")].iloc[0]
    assert result.record.currency == "BTC"
    assert result.metrics["final_equity"] == approx(10_000 / raw.price[0] + 5000 * (1 / entry - 1 / raw.price.iloc[-1]))
