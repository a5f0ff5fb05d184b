"""What a Python strategy can do with orders, and what it is told."""

import pytest

from tapehouse import BacktestEngine
from tapehouse.core.errors import StrategyError
from tests.backtest.markets import MINUTE, START_MS, Scripted, candles, not_traded, play, rows_of, tape


def test_every_partial_fill_is_booked():
    strategy = Scripted({0: lambda self: self.buy(5, limit_price=100)})
    trades = tape((0, 100.1, 1), (60, 99.9, 2, True), (120, 99.9, 1, True), (180, 99.9, 4, True))
    result = play(strategy, trades=trades, maker_fee=0.0002)
    assert strategy.positions == [0, 2, 3, 5]
    assert rows_of(result.fills[:3], "price", "position") == [(100, 2), (100, 3), (100, 5)]
    assert result.fills.fee.sum() == pytest.approx(0.10)
    assert (strategy.results[0].status, strategy.results[0].filled_quantity) == ("filled", 5)


def test_reduce_only_is_checked_at_the_fill():
    def enter(self):
        self.buy(3), self.sell(3, stop_price=95, reduce_only=True), self.sell(1, limit_price=104)

    result = play({0: enter}, candles(100, 100, "100/105/100/104", "104/104/90/91"))
    assert rows_of(result.fills, "quantity", "position") == [(3, 3), (1, 2), (2, 0)]
    assert rows_of(result.trades, "pnl", "exit_reason") == [(-6, "sl")]


def test_reduce_only_dies_with_its_position():
    steps = {
        0: lambda self: self.buy(1),
        1: lambda self: self.sell(1, limit_price=110, reduce_only=True),
        2: lambda self: self.sell(1),
        3: lambda self: self.buy(1),
    }
    strategy = Scripted(steps)
    result = play(strategy, candles(100, 100, 100, 100, 100, 120))
    assert rows_of(result.trades, "exit_price") == [(100,), (120,)]
    assert (strategy.results[1].status, strategy.results[1].reason) == ("cancelled", "position_closed")


@pytest.mark.parametrize(("asked", "filled"), [(0.39, 0.3), (0.3, 0.3), (0.7, 0.7)])
def test_a_size_rounds_down_to_the_lot(asked, filled):
    assert play({0: lambda self: self.buy(asked)}, candles(100, 100), lot_size=0.1).fills.quantity[0] == filled


@pytest.mark.parametrize("lot_size", [0, 0.1])
def test_no_dust_is_left(lot_size):
    strategy = Scripted({0: lambda self: self.buy(0.1), 1: lambda self: self.buy(0.2), 2: lambda self: self.sell(0.3)})
    result = play(strategy, candles(100, 100, 100, 100, 100), lot_size=lot_size)
    assert strategy.positions[-1] == 0
    assert result.trades.exit_reason.tolist() == ["signal"]


def test_a_limit_price_rounds_away_from_the_market():
    steps = {0: lambda self: (self.buy(1, limit_price=99.4), self.sell(1, limit_price=100.6))}
    assert play(steps, candles(100, "100/102/98/101"), tick_size=0.5).fills.price.tolist() == [99, 101]


@pytest.mark.parametrize(
    ("place", "settings", "reason"),
    [
        (lambda self: self.buy(0.05), {"lot_size": 0.1}, "below_minimum"),
        (lambda self: self.buy(0.04), {"min_notional": 5}, "below_minimum"),
        (lambda self: self.buy(1001), {}, "insufficient_margin"),
        (lambda self: self.buy(101), {"market": "spot"}, "insufficient_margin"),
        (lambda self: (self.buy(600, limit_price=90), self.buy(600, limit_price=89))[1], {}, "insufficient_margin"),
        (lambda self: self.buy(1, limit_price=101, post_only=True), {}, "post_only_would_take"),
        (lambda self: self.sell(1), {"market": "spot"}, "side_not_allowed"),
        (lambda self: self.sell(1), {"sides": "long"}, "side_not_allowed"),
        (lambda self: self.buy(1), {"sides": "short"}, "side_not_allowed"),
        (lambda self: self.buy(1, stop_loss=101), {}, "stop_on_wrong_side"),
        (lambda self: self.buy(1, take_profit=99), {}, "target_on_wrong_side"),
    ],
)
def test_a_rejection_is_seen_by_the_strategy_and_the_summary(place, settings, reason):
    strategy = Scripted({0: lambda self: (lambda order: (order.status, order.reason))(place(self))})
    result = play(strategy, candles(100, 100), **settings)
    assert strategy.results == [("rejected", reason)]
    assert not_traded(result)[reason] == 1
    assert len(result.fills) == 0


def test_margin_is_checked_again_at_the_fill():
    strategy = Scripted({0: lambda self: self.buy(100)})
    result = play(strategy, candles(100, 101), market="spot")
    assert (strategy.results[0].reason, len(result.fills)) == ("insufficient_margin", 0)


def test_a_disabled_side_only_closes_and_its_excess_is_cut():
    strategy = Scripted({0: lambda self: self.buy(2), 1: lambda self: self.sell(5)})
    play(strategy, candles(100, 100, 100), market="spot")
    assert strategy.positions == [0, 2, 0]


def test_modify_and_cancel():
    def place(self):
        self.kept, self.dropped = self.buy(1, limit_price=90), self.buy(1, limit_price=99)

    def change(self):
        self.orders.modify(self.kept, quantity=3, limit_price=98)
        self.orders.cancel(self.dropped)
        return [order.id for order in self.orders.open_orders] == [self.kept.id]

    strategy = Scripted({0: place, 1: change})
    result = play(strategy, candles(100, 100, "100/100/97/97"))
    assert rows_of(result.fills[:1], "price", "quantity") == [(98, 3)]
    assert (strategy.results[1], strategy.dropped.status) == (True, "cancelled")


def test_cancel_all_leaves_the_stop_and_set_exits_moves_it():
    steps = {0: lambda self: self.buy(1, stop_loss=95, take_profit=120), 1: lambda self: self.orders.cancel_all()}
    bars = candles(100, 100, 110, "110/125/104/105", "105/105/90/90")
    assert rows_of(play(steps, bars.drop(3)).trades, "exit_price") == [(95,)]
    steps[2] = lambda self: self.orders.set_exits(stop_loss=104.5)
    assert rows_of(play(steps, bars).trades, "exit_price", "sl_price", "exit_reason") == [(104.5, 95, "sl")]


def test_each_entry_has_a_target_of_its_own():
    steps = {0: lambda self: [self.buy(1, limit_price=price, take_profit=price + 3) for price in (99, 97)]}
    result = play(steps, candles(100, "100/100/96/96", "96/101/96/101", "101/103/101/103"))
    assert rows_of(result.fills, "price", "position") == [(99, 1), (97, 2), (100, 1), (102, 0)]
    assert rows_of(result.trades, "entry_price", "exit_price", "quantity", "pnl") == [(98, 101, 2, 6)]


def test_a_strategy_hears_of_fills_and_ended_orders_at_the_minute_close():
    class Listening(Scripted):
        def on_fill(self, fill):
            self.results.append((self.now_ms, fill.price, fill.exit_reason, self.position.quantity))
            if fill.exit_reason is None:
                self.sell(1, limit_price=103, reduce_only=True)

        def on_order(self, order):
            self.results.append((self.now_ms, order.status))

    strategy = Listening({0: lambda self: self.buy(1, limit_price=98) and None})
    play(strategy, candles(*[100] * 6, "100/100/97/99", "99/104/99/104", 104, 104), timeframe="5m")
    seventh, eighth = START_MS + 7 * MINUTE, START_MS + 8 * MINUTE
    assert strategy.results[1:] == [
        (seventh, 98, None, 1),
        (seventh, "filled"),
        (eighth, 103, "signal", 0),
        (eighth, "filled"),
    ]


def test_thousands_of_orders_keep_their_own_state():
    class Busy(Scripted):
        def on_bar(self, bar):
            self.orders.cancel_all()
            self.results += [self.buy(0.001, limit_price=101 - level) for level in range(1, 51)]

    strategy = Busy({})
    result = play(strategy, candles(*["100/100/98.5/100"] * 100))
    assert [order.status for order in strategy.results] == [
        *(["filled"] * 2 + ["cancelled"] * 48) * 99,
        *["cancelled"] * 50,
    ]
    assert result.trades.quantity[0] == pytest.approx(0.198)


def test_open_orders_are_limited():
    strategy = Scripted({0: lambda self: [self.buy(1e-6, limit_price=50) for _ in range(8001)]})
    assert not_traded(play(strategy, candles(100, 100))) == {"unfilled_at_end": 8000, "too_many_orders": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantity": -1}, "quantity must be a number above 0"),
        ({"quantity": float("nan")}, "quantity must be a number above 0"),
        ({"stoploss": 1}, "Did you mean 'stop_loss'"),
        ({"stop_pct": 1, "stop_loss": 90}, "not both"),
        ({"post_only": True}, "needs limit_price"),
    ],
)
def test_a_malformed_order_stops_the_run(options, message):
    with pytest.raises(StrategyError, match=message):
        play({0: lambda self: self.buy(**options)}, candles(100, 100))


def test_a_bid_under_one_tick_does_not_become_a_market_order():
    result = play({0: lambda self: self.buy(1, limit_price=0.01)}, candles(100, 100, 100), tick_size=0.1)
    assert (len(result.fills), not_traded(result)) == (0, {"below_minimum": 1})


def test_exits_that_are_set_before_the_fill_are_counted_as_refused():
    result = play({0: lambda self: (self.buy(1), self.orders.set_exits(stop_pct=1))}, candles(100, 100, 100))
    assert not_traded(result) == {"nothing_to_reduce": 1}


def test_exits_on_their_way_cannot_outgrow_the_exchange():
    def flood(self):
        for _ in range(2700):
            self.orders.set_exits(stop_pct=1, target_pct=1, trailing_pct=1)

    # The position and 2,667 sets of three exits are the first to reach 8,000.
    result = play({0: lambda self: self.buy(1), 1: flood}, candles(100, 100, 100), latency_ms=1000)
    assert not_traded(result)["too_many_orders"] == 2700 - 2667


def test_a_far_expiry_never_comes():
    assert len(play({0: lambda self: self.buy(1, expire_minutes=1e18)}, candles(100, 100, 100)).trades) == 1


def test_an_order_of_another_desk_is_cancelled_all_the_same():
    class Paired(Scripted):
        other_symbols = ("B",)

    steps = {0: lambda self: self.desk("B").buy(1, limit_price=95), 1: lambda self: self.orders.cancel(self.results[0])}
    bars = {"A": candles(100, 100, 100), "B": candles(100, 100, 90)}
    result = BacktestEngine().run(strategy := Paired(steps), "A", bars=bars)
    assert (len(result.fills), strategy.results[0].status) == (0, "cancelled")


def test_a_fill_at_the_close_is_dated_no_sooner_than_its_decision():
    trades = tape((0, 100, 1), (50, 101, 1))
    steps = {0: lambda self: self.buy(1), 1: lambda self: self.buy(1)}
    fills = play(steps, trades=trades, timeframe="15s", market_fill="close").record.ledger.fills
    assert (fills["time_ms"] - START_MS).tolist() == [15_000, 60_000, 60_000]


@pytest.mark.parametrize(
    ("leave", "trades"),
    [
        (lambda self: self.close_position(), [(100, 105, "tp")]),
        (lambda self: self.go_short(1), [(100, 105, "tp"), (110, 110, "end_of_data")]),
    ],
)
@pytest.mark.parametrize("on_tape", [False, True])
def test_a_market_exit_cannot_sell_above_its_own_resting_target(leave, trades, on_tape):
    steps = {0: lambda self: self.go_long(1, take_profit=105), 1: leave}
    market = {"trades": tape((0, 100, 9), (60, 100, 9), (120, 110, 9))} if on_tape else {"bars": candles(100, 100, 110)}
    assert rows_of(play(steps, **market).trades, "entry_price", "exit_price", "exit_reason") == trades


@pytest.mark.parametrize("minutes", [1, 3, 40])
def test_an_order_that_expires_at_a_close_has_ended_in_that_bars_call(minutes):
    steps = {0: lambda self: self.buy(1, limit_price=90, expire_minutes=minutes)}
    steps |= {bar: lambda self: self.results[0].status for bar in (minutes - 1, minutes) if bar}
    strategy = Scripted(steps)
    play(strategy, candles(*[100] * 50))
    assert strategy.results[1:] == ["open"] * (minutes > 1) + ["cancelled"]


def test_a_market_exit_comes_before_a_target_that_is_only_touched():
    steps = {0: lambda self: self.go_long(1, take_profit=105), 1: lambda self: self.close_position()}
    result = play(steps, candles(100, 100, 105), limit_fill="touch", taker_fee=0.001)
    assert rows_of(result.fills, "price", "fee") == [(100, 0.1), (105, 0.105)]


def test_signals_of_one_instant_are_sent_in_the_order_of_their_instruments():
    query = "SELECT time, if(minute(time) % 2, 'flat', 'long') AS side, 1 AS quantity FROM bars"
    bars = {symbol: candles(*[100] * 41) for symbol in "ABC"}
    result = BacktestEngine(market_fill="close").run(query, bars=bars)
    assert "".join(result.fills.symbol[:120]) == "ABC" * 40
