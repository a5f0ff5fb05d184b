import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from tapehouse import BacktestEngine, Signals, Warehouse
from tapehouse.research.signals.tester import SignalTester
from tests.research.signals.markets import call, free_tester, random_calls, walk
from tests.strategies.candles import START_MS, candles

BY_CANDLE = {"zone_entry": "candle", "stop_fill": "trigger"}


def replay_by_candles(
    bars, item, hard_stop, trailing_take, staleness_since_profit, staleness_since_minutes, stale_minutes
):
    """The published rules, written out candle by candle: (reason, entry price, pnl, minutes held, truncated, peak)."""
    rows = list(zip(*(bars[name].tolist() for name in ("open", "high", "low", "close")), strict=True))
    side, start = 1 if item["direction"] == "long" else -1, math.ceil((item["ts"] - START_MS) / 60_000)
    first, entry = start, rows[start][0]
    if item["entryFromPrice"] is not None:
        bottom, top = sorted((item["entryFromPrice"], item["entryToPrice"]))
        window = range(start, min(start + 2 * stale_minutes + 5, len(rows)))
        first = next((row for row in window if rows[row][2] <= top and rows[row][1] >= bottom), None)
        if first is None:
            return "no_entry", 0, 0, 0, len(window) < 2 * stale_minutes + 5, 0
        _, high, low, close = rows[first]
        entry = close if bottom <= close <= top else min(max((bottom + top) / 2, low), high)
        worst = entry if bottom <= close <= top else low if side > 0 else high
        rows[first] = (entry, max(entry, worst, close), min(entry, worst, close), close)
    peak, peak_minute, truncated = 0, 0, first + stale_minutes >= len(rows)
    for minute, (_, high, low, close) in enumerate(rows[first:]):
        worst, best = sorted(side * (price / entry - 1) for price in (high, low))
        now = side * (close / entry - 1)
        if worst <= -hard_stop / 100:
            return "hard_stop", entry, -hard_stop / 100, minute, truncated, None
        if best > peak:
            peak, peak_minute = best, minute
        if peak > 0 and now >= 0 and peak - now >= trailing_take / 100:
            return "trailing_take", entry, now, minute, truncated, peak
        if peak >= staleness_since_profit / 100 and minute - peak_minute >= staleness_since_minutes:
            return "peak_staleness", entry, now, minute, truncated, peak
        if minute == stale_minutes:
            break
    return "life_cap", entry, now, minute, truncated, peak


PLANS = st.fixed_dictionaries(
    {
        "hard_stop": st.sampled_from([0.15, 0.5, 1, 3]),
        "trailing_take": st.sampled_from([0.1, 0.5, 2]),
        "staleness_since_profit": st.sampled_from([0, 0.2, 1]),
        "staleness_since_minutes": st.sampled_from([1, 7, 70]),
        "stale_minutes": st.sampled_from([1, 10, 200]),
    }
)


@given(PLANS, st.integers(0, 10**6), st.sampled_from([5, 150]))
def test_overlapping_signals_each_equal_a_plain_replay(plan, seed, count):
    bars = walk(900, seed)
    calls = random_calls(bars, count, seed, zoned=0.6)
    for item, result in zip(calls, free_tester(bars, **plan, **BY_CANDLE).backtest(calls).results, strict=True):
        reason, *figures, truncated, peak = replay_by_candles(bars, item, **plan)
        assert (result.reason, result.truncated) == (reason, truncated)
        assert [result.entry_price, result.pnl, result.held_minutes] == approx(figures, abs=1e-10)
        assert peak is None or result.peak == approx(peak, abs=1e-10)


@given(PLANS, st.integers(0, 10**6))
def test_a_result_does_not_depend_on_the_other_signals(plan, seed):
    bars = walk(600, seed)
    tester, calls = SignalTester(candles={"X": bars}, merge_minutes=0, **plan), random_calls(bars, 30, seed, zoned=0.5)
    together = tester.backtest(calls).results
    for row in (3, 17):
        [alone] = tester.backtest([calls[row] | {"id": str(row + 1)}]).results
        assert alone == together[row]


def one(bars, item, **settings):
    [result] = free_tester(bars, **settings).backtest([item]).results
    return result


@pytest.mark.parametrize(("minute", "price"), [(0, 100), (0.001, 101), (1, 101), (1.5, 102)])
def test_entry_is_at_the_first_open_from_the_signal(minute, price):
    assert one(candles(100, 101, 102, 103, 104), call(minute), stale_minutes=1).entry_price == price


def test_a_zone_is_entered_at_its_first_price_and_earlier_prices_set_no_peak():
    result = one(candles((105, 110, 99, 100), 100, 100), call(0, zone=(101, 98)), trailing_take=1, stale_minutes=2)
    assert (result.entry_price, result.peak, result.reason, result.exit_price) == (101, 0, "life_cap", 100)


@pytest.mark.parametrize(("touched_at", "reason"), [(6, "life_cap"), (7, "no_entry")])
def test_a_zone_waits_twice_the_life_and_five_minutes(touched_at, reason):
    result = one(candles(*[100] * touched_at, 90, 90, 90), call(0, zone=(89, 91)), stale_minutes=1)
    assert (result.reason, result.truncated, result.cause) == (reason, False, None)


@pytest.mark.parametrize(("stop_fill", "pnl"), [("gap", -0.1), ("trigger", -0.02)])
def test_a_stop_that_is_jumped(stop_fill, pnl):
    result = one(candles(100, 110, 110), call(0, "short"), hard_stop=2, stop_fill=stop_fill)
    assert (result.reason, result.pnl, result.held_minutes) == ("hard_stop", approx(pnl), 1)


def test_a_trailing_take_is_paid_the_close_and_a_threshold_met_exactly_counts():
    result = one(candles(3, (3, 3.09, 3, 3.06), 3.06), call(0), trailing_take=1)
    assert (result.reason, result.pnl, result.peak) == ("trailing_take", approx(0.02), approx(0.03))


def test_costs_come_out_of_net_pnl_alone():
    bars = candles(*[100] * 479, 100, 105, 110, 110)
    costs = {"taker_fee": 0.001, "slippage": 0.002, "funding_rate": 0.0003}
    result = one(bars, call(479), stale_minutes=2, **costs)
    bought, sold, funding = 100 * 1.002, 110 * 0.998, 105 * 0.0003  # at 08:00
    assert (result.entry_price, result.exit_price, result.pnl) == (100, 110, approx(0.1))
    assert result.net_pnl == approx((sold - bought - 0.001 * (bought + sold) - funding) / 100)


@pytest.mark.parametrize("market", ["linear", "inverse"])
def test_costs_never_move_an_exit(market):
    bars = walk(2000, 2)
    calls = random_calls(bars, 100, 2, zoned=0.5)
    plan = {
        "hard_stop": 1,
        "trailing_take": 0.5,
        "staleness_since_minutes": 9,
        "stop_fill": "trigger",
        "market": market,
    }
    free, costly = (free_tester(bars, **plan, slippage=slippage).backtest(calls).results for slippage in (0, 0.003))
    assert [one.exit_ms for one in costly] == [one.exit_ms for one in free]
    assert [one.pnl for one in costly] == approx([one.pnl for one in free])
    assert {round(one.pnl, 12) for one in costly if one.reason == "hard_stop"} == {-0.01}


def test_an_inverse_market_gives_the_same_return():
    result = one(candles(100, 120, 120), call(0, "short"), stale_minutes=1, market="inverse")
    assert (result.pnl, result.net_pnl) == (approx(-0.2), approx(-0.2))


def test_no_trade_is_held_across_missing_candles():
    bars = candles(100, 101, 102, 200, 201, 202, 203, 204, 205, 206)
    bars["timestamp_ms"][3:] += 1000 * 60_000
    results = free_tester(bars, stale_minutes=5).backtest([call(0), call(500), call(1003)]).results
    assert [(one.reason, one.truncated, one.exit_price, one.held_minutes) for one in results] == [
        ("life_cap", True, 102, 2),
        ("no_data", False, 0, 0),
        ("life_cap", False, 205, 5),
    ]


def test_what_cannot_be_traded_says_why_and_the_rest_goes_on():
    def load(symbol, start_ms, end_ms):
        return {"X": candles(*[100] * 9)}[symbol]

    calls = [call(0), call(0.1, symbol="GONE"), call(0.2, "short"), call(1, zone=(5, 6))]
    backtest = SignalTester(candles=load, market="spot", stale_minutes=1, merge_minutes=0).backtest(calls)
    assert [result.reason for result in backtest.results] == ["life_cap", "no_data", "rejected", "no_entry"]
    assert "GONE" in backtest.results[1].cause and "market=linear" in backtest.results[2].cause
    assert backtest.runs[0].record.notes.not_traded.items() >= {"no_data": 1, "side_not_allowed": 1}.items()


def test_a_refused_order_is_not_called_an_untouched_zone():
    result = one(candles(100, 100, 100), call(0), stale_minutes=1, min_notional=5000)
    assert result.reason == "rejected" and "below_minimum" in result.cause


def test_a_strategy_with_the_same_exit_plan_makes_the_same_trades():
    bars = walk(3000, 1)
    plan = {"hard_stop": 1, "trailing_take": 0.6, "staleness_since_minutes": 20, "stale_minutes": 45}
    minutes, sides = np.arange(10, 2900, 50), np.resize([1, -1, -1], 58)
    trades = BacktestEngine(bars=bars, **plan).run(Signals(minutes - 1, sides)).record.ledger.trades
    calls = [call(minute, str(side)) for minute, side in zip(minutes.tolist(), sides, strict=True)]
    results = SignalTester(candles={"X": bars}, merge_minutes=0, **plan).backtest(calls).results
    assert len({result.reason for result in results}) == 4
    assert [result.exit_ms for result in results] == trades["exit_ms"].tolist()
    assert [result.net_pnl * result.entry_price for result in results] == approx(trades["pnl"] / trades["quantity"])


def test_the_tape_decides_where_it_is_held(db, tmp_path):
    trades = [(0, 105), (10, 100.5), (20, 101), (30, 97), (40, 108), (70, 108), (130, 108)]
    rows = "".join(f"{START_MS + 1000 * second},{price},1000,buy\n" for second, price in trades)
    (path := tmp_path / "trades.csv").write_text("timestamp,price,quantity,side\n" + rows)
    Warehouse(db).import_files(path, symbol="X")
    [result] = SignalTester(db, hard_stop=2, stale_minutes=2).backtest([call(0, zone=(100, 102))]).results
    assert (result.entry_price, result.exit_price, result.peak) == (100.5, 97, approx(0.5 / 100.5))
    assert (result.entry_ms, result.exit_ms) == (START_MS + 10_000, START_MS + 30_000)


def test_the_real_case(cli, real_data, tmp_path):
    folder = real_data / "peers/pump-anomaly"
    rows = json.loads((folder / "BTCUSDT-2026-01-13.json").read_text())
    lines = ["timestamp,open,high,low,close,volume", *(",".join(map(str, row)) for row in rows)]
    (path := tmp_path / "candles.csv").write_text("\n".join(lines))
    cli("import", path, "--symbol", "BTCUSDT")
    plan = "trailing_take=0.5 hard_stop=1 staleness_since_profit=0.5 staleness_since_minutes=60 stale_minutes=60"
    rules = "zone_entry=candle stop_fill=trigger cascade_window_minutes=15 squeeze_policy=veto squeeze_threshold=0.55"
    options = [word for setting in f"{plan} {rules}".split() for word in ("--set", setting)]
    printed = json.loads(cli("signals", "backtest", folder / "parser-items.json", *options, "--json").stdout)

    [result] = [one for one in printed["signals"] if one["ts"] == 1768303803000]
    assert (result["entry_price"], result["exit_price"]) == (92154.01, 92130.86)
    assert (result["reason"], result["held_minutes"], result["truncated"]) == ("life_cap", 60, False)
    assert (result["pnl"], result["peak"]) == approx((-0.00025121, 0.00008855), abs=5e-9)
    assert (result["pressure"], result["forward_pressure"]) == approx((0.284, 0.608), abs=5e-4)
    assert sum(len(one["ids"]) for one in printed["signals"]) == 32
    assert {one["reason"] for one in printed["signals"] if one["symbol"] != "BTCUSDT"} == {"no_data"}


def test_random_signals_on_real_klines_earn_nothing_under_twenty_plans(db, real_data):
    warehouse, folder = Warehouse(db), real_data / "binance/data/spot/daily/klines/BTCUSDT/1m"
    warehouse.import_files(sorted(folder.glob("BTCUSDT-1m-202[45]-*.zip")), "binance-spot")
    bars = warehouse.query("SELECT bucket_ts, open, high, low, close, volume FROM ohlcv_1m ORDER BY bucket_ts")
    rng = np.random.default_rng(0)
    times = rng.integers(bars["bucket_ts"].min(), bars["bucket_ts"].max() - 86_400_000, 5000)
    calls = {"ts": times, "symbol": ["BTCUSDT"] * 5000, "side": rng.choice(["long", "short"], 5000)}
    for stop, life in ((0.3, 60), (1, 60), (1, 240), (2, 240), (3, 720)):
        for trail, stale in ((0.2, 30), (0.5, 60), (1, 120), (2, 240)):
            plan = {"hard_stop": stop, "stale_minutes": life, "trailing_take": trail, "staleness_since_minutes": stale}
            tester = SignalTester(candles={"BTCUSDT": bars}, merge_minutes=0, staleness_since_profit=trail, **plan)
            pnl = np.array([result.pnl for result in tester.backtest(calls).results if result.entered])
            assert len(pnl) == 5000
            assert abs(pnl.mean()) < 4 * pnl.std(ddof=1) / math.sqrt(len(pnl)), plan
