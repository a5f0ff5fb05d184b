"""Money: fees, funding, margin and liquidation, against arithmetic and the exchanges' published examples."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tapehouse import BacktestEngine, Warehouse
from tapehouse.backtest.config import RunConfig
from tapehouse.backtest.data import Feed, MarketData
from tapehouse.backtest.frames import to_bars, to_funding
from tapehouse.backtest.outcome import ledger_of
from tapehouse.backtest.plan import make_plan
from tapehouse.backtest.simulation import Simulation
from tapehouse.core.errors import InputError, StrategyError
from tapehouse.core.instrument import Instrument
from tapehouse.warehouse.spans import ALL_TIME, Span
from tests.backtest.markets import MINUTE, NO_COSTS, START_MS, Scripted, candles, not_traded, play, rows_of, signal

HOUR = 60 * MINUTE
WAYS = pytest.mark.parametrize("way", ["sql", "python"])


def orders(*sizes, unit="quantity"):
    """One market order at the close of each bar; negative sells."""
    return {
        bar: lambda self, size=size: (self.buy if size > 0 else self.sell)(**{unit: abs(size)})
        for bar, size in enumerate(sizes)
        if size
    }


def portfolio(strategies, bars, **settings):
    return BacktestEngine(bars=bars, **NO_COSTS | settings).run_config({"strategies": strategies})


def test_a_reversal_splits_its_fee_between_two_trades():
    by_orders = play(orders(2, -5, 3), candles(100, 100, 110, 104), taker_fee=0.001)
    rows = {0: ("long", {"quantity": 2}), 1: ("short", {"quantity": 3}), 2: ("flat", {})}
    for result in (by_orders, signal("sql", rows, candles(100, 100, 110, 104), taker_fee=0.001)):
        assert rows_of(result.trades, "direction", "quantity", "entry_price", "fees", "pnl") == [
            ("long", 2, 100, 0.42, 19.58),
            ("short", 3, 110, 0.642, 17.358),
        ]
        assert result.fills.realised_pnl[1] == approx(20)


@WAYS
def test_a_trade_open_at_the_end_is_closed_and_counted(way):
    result = signal(way, {0: ("long", {"quantity": 2})}, candles(100, 100, 92), taker_fee=0.001)
    assert rows_of(result.trades, "exit_price", "exit_reason", "pnl") == [(92, "end_of_data", -16.384)]
    assert result.equity.equity.iloc[-1] == result.metrics["final_equity"] == approx(10_000 - 16.384)
    assert result.metrics["max_drawdown_pct"] == approx(0.16384)


@WAYS
def test_an_entry_without_a_quantity_takes_its_share_net_of_costs(way):
    costs = {"taker_fee": 0.001, "slippage": 0.01, "market": "spot"}
    whole = signal(way, {0: ("long", {})}, candles(100, 125), **costs).fills.iloc[0]
    assert whole.notional + whole.fee == approx(10_000)
    assert whole.price == approx(126.25)
    part = signal(way, {0: ("long", {})}, candles(100, 125), size_pct=30, risk_multiplier=2, **costs).fills.iloc[0]
    assert part.quantity == approx(0.6 * whole.quantity)


def test_the_starting_balance_is_the_first_peak():
    result = play(orders(10), candles(100, 100, 90, 95, 80, 110, 99), balance=1000)
    assert result.metrics["max_drawdown_pct"] == approx(20)
    assert result.equity.equity.tolist() == [1000, 1000, 1000, 900, 950, 800, 1100, 990]


def funding_at(*settlements):
    return pd.DataFrame([(START_MS + offset, rate) for offset, rate in settlements], columns=["timestamp_ms", "rate"])


@WAYS
@pytest.mark.parametrize(
    ("side", "mark", "rate", "received"),
    [("long", 50_000, 0.0001, -10), ("short", 50_000, 0.0001, 10), ("long", 51_000, -0.0002, 20.4)],
)
def test_funding_is_on_the_mark_not_the_entry(way, side, mark, rate, received):
    funding = funding_at((2 * MINUTE + 13, rate))
    result = signal(way, {0: (side, {"quantity": 2})}, candles(49_900, 49_900, mark), funding=funding, balance=1e5)
    assert result.metrics["funding_net"] == approx(received)
    assert result.trades.pnl[0] == approx(received + (mark - 49_900) * (2 if side == "long" else -2))


@pytest.mark.parametrize(
    ("enter", "leave", "paid"), [("07:59", "15:59", 3), ("08:01", "11:59", 0), ("08:00", "12:00", 1)]
)
def test_funding_times_come_from_the_records(enter, leave, paid):
    enter, leave = (int(time[:2]) * 60 + int(time[3:]) - 1 for time in (enter, leave))
    funding = funding_at(*((hour * HOUR, 0.0001) for hour in (8, 12, 13, 16)))
    steps = {enter: lambda self: self.buy(1), leave: lambda self: self.sell(1)}
    assert play(steps, candles(*[10_000] * 1440), funding=funding).metrics["funding_net"] == approx(-paid)


def test_funding_is_the_same_on_daily_bars():
    funding = funding_at(*(((24 + hour) * HOUR, 0.0001) for hour in (8, 12, 13, 16)))
    assert play(orders(1), candles(*[10_000] * 2880), funding=funding, timeframe="1d").metrics["funding_net"] == approx(
        -4
    )


@pytest.mark.parametrize(
    ("settings", "paid"),
    [
        ({}, 0),
        ({"funding_rate": 0.001}, 2 * 0.1),
        ({"funding_rate": 0.001, "funding_interval_hours": 4, "funding_multiplier": 3}, 5 * 0.3),
        ({"funding_rate": 0.001, "market": "spot"}, 0),
    ],
)
def test_flat_funding(settings, paid):
    assert play(orders(1), candles(*[100] * 1440), **settings).metrics["funding_net"] == approx(-paid)


def ledger(feed, steps, **settings):
    config = RunConfig(settings=NO_COSTS | settings, strategies=[{"strategy": Scripted(steps)}])
    simulation = Simulation(make_plan(config, MarketData(feeds=[feed])))
    simulation.run()
    return ledger_of(simulation)


def test_a_perpetual_pays_the_default_rate_only_where_no_funding_is_held():
    feed = Feed(Instrument("binance-um", "X", is_perpetual=True), ALL_TIME, to_bars(candles(*[100] * 1440)))
    assert ledger(feed, orders(1)).trades["funding"] == approx([-0.02])
    feed.funding, feed.funding_spans = to_funding(funding_at((8 * HOUR, -0.01))), [Span(START_MS, START_MS + 9 * HOUR)]
    assert ledger(feed, orders(1)).trades["funding"] == approx([1 - 0.01])
    spot = Feed(Instrument("binance-spot", "X", market="spot"), ALL_TIME, feed.minutes)
    assert ledger(spot, orders(1)).trades["funding"] == [0]
    assert ledger(spot, orders(1), market="linear").trades["funding"] == approx([-0.02])


def test_a_wick_of_the_mark_alone_liquidates_in_a_quiet_market():
    marks = to_bars(candles(*[100] * 50, "100/100/80/100", *[100] * 9))
    feed = Feed(Instrument("custom", "X"), ALL_TIME, to_bars(candles(*[100] * 60)), marks=marks)
    trades = ledger(feed, orders(1), balance=12, maintenance_margin_rate=0).trades
    assert ((trades["exit_ms"] - START_MS) // MINUTE).tolist() == [50]


def test_each_equity_row_has_its_own_drawdown():
    result = play(orders(1), candles(100, 100, 90, 95, 101, 101), balance=200)
    assert result.record.ledger.equity["drawdown_pct"] == approx([0, 0, 0, 5, 2.5, 0, 0])


def test_mark_prices_decide_liquidation_and_funding():
    bars = to_bars(candles(100, 100, "100/100/80/100", "100/100/95/96"))
    instrument, settings = Instrument("custom", "X"), {"balance": 12, "maintenance_margin_rate": 0}
    calm = Feed(instrument, ALL_TIME, bars, marks=to_bars(candles(100, 100, "100/100/97/100", "100/100/96/96")))
    assert ledger(calm, orders(1), **settings).trades["exit_price"] == [96]
    # The mark is at 88 when the traded price is 60% of the way down its own range.
    wild = Feed(instrument, ALL_TIME, bars, marks=to_bars(candles(100, 100, 100, "100/100/80/96")))
    assert ledger(wild, orders(1), **settings).trades["exit_price"] == approx([97])

    marks = to_bars(candles(*[110] * 62))
    funded = Feed(instrument, ALL_TIME, to_bars(candles(*[100] * 62)), marks=marks)
    assert ledger(funded, orders(1), funding_rate=0.01, funding_interval_hours=1).trades["funding"] == approx([-1.1])


@pytest.mark.parametrize(
    ("bar", "stop", "settings", "expected"),
    [
        ("94/95/82/93", None, {}, (round(164 / 1.99, 8), "liquidation")),
        ("94/95/82.5/93", None, {}, (93, "end_of_data")),
        ("94/95/80/81", 90, {}, (90, "sl")),
        ("94/95/80/93", None, {"liquidation": False}, (93, "end_of_data")),
        ("94/95/80/81", None, {"liquidation": False}, (81, "bankrupt")),
        ("70/95/70/93", 90, {}, (82, "liquidation")),
    ],
)
def test_liquidation_follows_the_average_entry_and_wicks_count(bar, stop, settings, expected):
    steps = orders(1, 1) | {2: lambda self: stop and self.sell(2, stop_price=stop, reduce_only=True)}
    result = play(steps, candles(100, 100, 94, bar, 93), balance=30, **settings)
    assert rows_of(result.trades, "exit_price", "exit_reason") == [expected]
    assert result.trades.pnl[0] == approx(2 * (expected[0] - 97))
    assert result.record.notes.ended_by == (expected[1] if expected[1] in ("liquidation", "bankrupt") else None)


def test_a_short_is_liquidated_and_the_run_ends_there():
    result = play(orders(-2, 0, 0, 1), candles(100, 100, "100/120/100/100", 100, 100), balance=30)
    assert rows_of(result.trades, "exit_price", "exit_reason") == [(round(230 / 2.01, 8), "liquidation")]
    assert result.equity.timestamp_ms.iloc[-1] == START_MS + 3 * MINUTE


@pytest.mark.parametrize(("falling", "published"), [("ETH", 1153.26), ("BTC", 26316.89)])
def test_binance_cross_liquidation(falling, published):
    books = {"ETH": (3683.979, 1456.84, 1335.18), "BTC": (109.488, 32481.98, 31967.27)}
    bars = {
        symbol: candles(entry, entry, mark, f"{mark}/{mark}/{mark / 2}/{mark}" if symbol == falling else mark)
        for symbol, (_, entry, mark) in books.items()
    }
    strategies = [{"strategy": Scripted(orders(size)), "symbol": symbol} for symbol, (size, *_) in books.items()]
    tiers = {"ETH": [(0, 0.005, 0), (2e6, 0.10, 135_365)], "BTC": [(0, 0.004, 0), (1e6, 0.025, 16_300)]}
    trades = portfolio(strategies, bars, balance=1_535_443.01, margin_tiers=tiers).trades.set_index("symbol")
    assert trades.exit_price[falling] == approx(published, abs=0.005)
    assert set(trades.exit_reason) == {"liquidation"}


def test_bybit_linear():
    assert play(orders(0.5, 0.3), candles(5000, 5000, 6000)).trades.entry_price[0] == approx(5375)
    assert play(orders(0.2), candles(7000, 7000, 7500)).metrics["net_pnl"] == approx(100)
    assert play(orders(-0.4), candles(6000, 6000, 5000)).metrics["net_pnl"] == approx(400)


def inverse(sizes, *prices, **settings):
    return play(orders(*sizes, unit="contracts"), candles(prices[0], *prices), market="inverse", **settings)


def test_an_inverse_entry_is_the_harmonic_mean():
    strategy = Scripted(orders(1000, 1000, -1000, unit="contracts") | {3: lambda self: self.position})
    result = play(strategy, candles(40_000, 40_000, 60_000, 50_000, 48_000), market="inverse")
    assert result.fills.realised_pnl[2] == approx(0.00083333, abs=1e-8)
    assert (strategy.results[-1].entry_price, strategy.results[-1].contracts) == approx((48_000, 1000))
    assert result.equity.equity[0] == 10_000 / 40_000


def test_bybit_inverse():
    assert inverse([1000, 2000], 5000, 6000).trades.entry_price[0] == approx(5625)
    trade = inverse([1000], 5000, 5500).trades.iloc[0]
    assert (trade.pnl, trade.pnl_usd, trade.quantity) == approx((0.01818182, 100, 0.2))


def test_deribit_inverse():
    trade = inverse([100], 600, 700, contract_size=10, taker_fee=0.0005).trades.iloc[0]
    assert (trade.pnl + trade.fees, trade.fees) == approx((0.238095, 0.00154762), abs=3e-7)


def test_bitmex_funding():
    trade = inverse([15_000], 750, 750, 800, funding=funding_at((2 * MINUTE, 0.0025))).trades.iloc[0]
    assert (trade.funding, trade.pnl) == approx((-0.05, 1.2))


def test_an_inverse_long_is_liquidated_in_coin():
    # 1 coin + 500 × (1/100 − 1/p) = 0.005 × 500 / p
    result = play(orders(500, unit="contracts"), candles(100, 100, "100/100/50/99"), market="inverse", balance=100)
    assert result.trades.exit_price[0] == approx(502.5 / 6)


def test_wallets_of_two_currencies_are_never_added():
    with pytest.raises(InputError, match="one wallet"):
        portfolio([{"strategy": Scripted({})}], {"BTCUSD": candles(1), "ETHUSD": candles(1)}, market="inverse")


def test_spot_cannot_borrow():
    with pytest.raises(InputError, match="cannot borrow"):
        play({}, candles(100), market="spot", leverage=2)


@pytest.mark.parametrize(
    ("settings", "exit_price"),
    [
        ({"target_drawdown": 40}, 90),
        ({"target_drawdown_open": 10}, 90),
        ({"target_drawdown": 20}, 120),
        ({"target_drawdown": 41}, 100),
    ],
)
def test_drawdown_targets_end_the_run(settings, exit_price):
    result = play(orders(1), candles(100, 100, 150, "150/150/90/90", 100), balance=100, **settings)
    assert result.trades.exit_price[0] == approx(exit_price)
    assert result.trades.exit_reason[0] == ("end_of_data" if exit_price == 100 else "target_drawdown")


def test_close_by_margin_cuts_while_equity_is_far_from_the_wallet():
    strategy = Scripted(orders(4))
    cut = {"profit": 1.05, "size": 0.5}
    result = play(strategy, candles(100, 100, 110, 115, 115, 115), balance=1000, close_by_margin=cut)
    assert strategy.positions == [0, 4, 4, 4, 2, 2]
    assert result.fills.reason[1] == "close_by_margin"


@pytest.mark.parametrize(
    ("each", "reasons"), [(False, ["end_of_data"] * 2), (True, ["close_by_margin", "end_of_data"])]
)
def test_close_by_margin_can_judge_each_position(each, reasons):
    bars = {"A": candles(100, 100, 80, 80), "B": candles(100, 100, 120, 120)}
    cut = {"loss": 0.99, "each": each}
    assert (
        portfolio([{"strategy": Scripted(orders(10))}], bars, close_by_margin=cut).trades.exit_reason.tolist()
        == reasons
    )


def test_the_limiter_refuses_further_positions():
    result = portfolio(
        [{"strategy": Scripted(orders(1))}], dict.fromkeys("ABC", candles(100, 100)), open_positions_limiter=2
    )
    assert (result.trades.symbol.tolist(), not_traded(result)) == (["A", "B"], {"position_limit": 1})


def test_unsized_entries_split_the_equity_among_the_strategies():
    strategy = Scripted({0: lambda self: self.go_long()})
    result = portfolio([{"strategy": strategy}], {"A": candles(100, 100), "B": candles(50, 50)})
    assert result.trades.quantity.tolist() == [50, 100]


@pytest.mark.parametrize(
    ("netting", "trades"), [("strategy", [("long", 3, 30), ("short", 1, -6)]), ("account", [("long", 3, 24)])]
)
def test_netting(netting, trades):
    strategies = [{"strategy": Scripted(orders(3))}, {"strategy": Scripted(orders(0, -1))}]
    result = portfolio(strategies, candles(100, 100, 104, 110), netting=netting)
    assert rows_of(result.trades, "direction", "quantity", "pnl") == trades


def test_a_window_closes_its_strategy_and_a_delisting_its_instrument():
    bars = {"A": candles(*range(100, 300)), "B": candles(100, 100, 70)}
    strategies = [
        {
            "strategy": Scripted({0: lambda self: self.buy(1)}),
            "symbol": "A",
            "start": "2024-01-01T00:10",
            "end": "2024-01-01T00:20",
        },
        {"strategy": Scripted(orders(1))},
    ]
    assert rows_of(portfolio(strategies, bars).trades, "symbol", "entry_price", "exit_price", "exit_reason") == [
        ("B", 100, 70, "delisted"),
        ("A", 111, 119, "end_of_window"),
        ("A", 101, 299, "end_of_data"),
    ]


@WAYS
def test_overlap_makes_each_signal_its_own_trade(way):
    rows = {bar: ("long", {"take_profit": target}) for bar, target in enumerate((120, 110))}
    result = signal(
        way, rows, candles(100, 100, 100, "100/115/100/115", "115/125/115/125"), overlap=True, market="spot"
    )
    assert rows_of(result.trades, "decision_ms", "quantity", "exit_price") == [
        (START_MS + 2 * MINUTE, 100, 110),
        (START_MS + MINUTE, 100, 120),
    ]


def test_a_rebalance_sells_before_it_buys():
    query = f"""SELECT time, symbol, if((symbol = 'A') = (bucket_ts > {START_MS}), 0.75, 0.25) AS weight
                FROM bars WHERE bucket_ts <= {START_MS + MINUTE}"""
    bars = {"A": candles(100, 100, 100), "B": candles(50, 50, 50)}
    fills = portfolio([{"strategy": query}], bars, market="spot").fills
    assert rows_of(fills[:4], "symbol", "position") == [("A", 25), ("B", 150), ("B", 50), ("A", 75)]


def test_figures_do_not_depend_on_the_equity_interval():
    prices = 100 * np.exp(np.random.default_rng(3).normal(0, 0.002, 5000).cumsum())
    results = [
        BacktestEngine(equity_interval=interval).run("sma_cross", bars=candles(*prices)) for interval in ("1m", "1h")
    ]
    assert results[0].metrics == results[1].metrics
    equity = results[0].equity.equity
    assert results[1].metrics["max_drawdown_pct"] == approx(100 * (1 - equity / equity.cummax()).max())
    assert results[1].equity.equity_low.min() == equity.min()


@pytest.mark.parametrize(("share", "contracts"), [(1, 0), (0.5, 50), (2, -125)])
def test_selling_an_inverse_positions_own_quantity_closes_it(share, contracts):
    steps = {0: lambda self: self.buy(1), 2: lambda self: self.sell(share * self.position.quantity)}
    strategy = Scripted(steps | {3: lambda self: self.position.contracts})
    play(strategy, candles(100, 100, 125, 125, 125), market="inverse")
    assert strategy.results[-1] == approx(contracts)


@pytest.mark.parametrize(
    ("columns", "settings", "message"), [("", {"overlap": True}, "overlap"), (", 50 AS limit_price", {}, "at market")]
)
def test_a_weight_that_cannot_be_kept_is_refused(columns, settings, message):
    with pytest.raises(StrategyError, match=message):
        BacktestEngine(**settings).run(f"SELECT time, 0.5 AS weight{columns} FROM bars", bars=candles(100, 100))


def test_a_weights_stop_must_be_on_the_losing_side():
    result = BacktestEngine().run("SELECT time, 0.5 AS weight, 101 AS stop_loss FROM bars", bars=candles(100, 100))
    assert not_traded(result) == {"stop_on_wrong_side": 2}


def test_a_run_says_that_weights_pass_no_gate():
    result = BacktestEngine(scoring=True).run("SELECT time, 0.5 AS weight FROM bars", bars=candles(100, 100))
    assert any("weights were not put to scoring" in sentence for sentence in result.record.notes.assumptions)


def test_funding_that_would_go_unpaid_is_refused(db):
    rates = funding_at((MINUTE, 0.01))
    with pytest.raises(InputError, match="rates for OTHER"):
        play({}, candles(100, 100), funding=rates.assign(symbol="OTHER"))
    with pytest.raises(InputError, match="goes with bars="):
        BacktestEngine(db).run("sma_cross", "X", funding=rates)


@pytest.mark.parametrize(("first", "second"), ["AB", "BA"])
def test_a_rotation_at_one_open_does_not_depend_on_the_order_of_symbols(first, second):
    leaving = Scripted({0: lambda self: self.buy(1), 1: lambda self: self.close_position()})
    strategies = [{"strategy": leaving, "symbol": first}, {"strategy": Scripted(orders(0, 1)), "symbol": second}]
    bars = dict.fromkeys("AB", candles(100, 100, "101/103/99/102"))
    trades = portfolio(sorted(strategies, key=lambda entry: entry["symbol"]), bars, open_positions_limiter=1).trades
    assert rows_of(trades, "symbol", "entry_price", "exit_price") == [(first, 100, 101), (second, 101, 102)]


def test_a_quanto_contract_is_refused_unless_it_is_to_be_taken_for_linear(db, tmp_path):
    rows = [
        f"2021-07-22D00:0{minute}:01.000000000,ETHUSD,Buy,10,{price},PlusTick,{minute},1,{coin},1"
        for minute, (price, coin) in enumerate([(2000, 0.321), (2010, 0.326), (2030, 0.319)])
    ]
    header = "timestamp,symbol,side,size,price,tickDirection,trdMatchID,grossValue,homeNotional,foreignNotional"
    (tmp_path / "20210722.csv").write_text("\n".join([header, *rows, ""]))
    Warehouse(db).import_files(tmp_path / "20210722.csv", exchange="bitmex")
    with pytest.raises(InputError, match="quanto"):
        BacktestEngine(db).run(Scripted(orders(1)), "ETHUSD")
    assert BacktestEngine(db, market="linear", **NO_COSTS).run(Scripted(orders(1)), "ETHUSD").metrics["net_pnl"] == 20


@pytest.mark.parametrize(("quantity", "is_filled"), [(99, True), (99.5, False)])
def test_the_fee_counts_against_the_margin(quantity, is_filled):
    result = play(orders(quantity), candles(100, 100), market="spot", taker_fee=0.01)
    assert (len(result.fills) > 0) == is_filled


def test_the_close_at_the_end_pays_slippage():
    assert play(orders(1), candles(100, 100, 200), slippage=0.01).trades.exit_price[0] == approx(198)


def test_a_jump_past_bankruptcy_loses_the_wallet_and_no_more():
    result = play(orders(2), candles(100, 100, 50), balance=30, taker_fee=0.001)
    assert result.metrics["final_equity"] == approx(0, abs=1e-9)


def test_a_shorts_maintenance_margin_is_judged_at_the_high():
    # At 114.6 equity is 0.8: under the margin there, 1.146, but over the margin at the low, 0.6.
    result = play(orders(-2), candles(100, 100, 60, "60/114.6/60/61"), balance=30)
    assert result.trades.exit_reason.tolist() == ["liquidation"]


def test_the_default_funding_rate_is_the_same_a_day_at_any_interval():
    feed = Feed(Instrument("binance-um", "X", is_perpetual=True), ALL_TIME, to_bars(candles(*[100] * 1441)))
    assert ledger(feed, orders(1), funding_interval_hours=1).trades["funding"] == approx([-0.03])
