from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapehouse import Strategy
from tapehouse.backtest.book.data import BookData
from tapehouse.core.errors import InputError, StrategyError
from tapehouse.core.instrument import Instrument
from tests.backtest.book.recordings import (
    ASK,
    BID,
    COIN,
    START_MS,
    Acting,
    bought,
    events,
    fills,
    lost,
    replay,
    snapshot,
    sold,
    update,
)

OPENING = snapshot(0, {100: 10, 99: 10}, {101: 3, 102: 4, 103: 5})
OTHER = Instrument("test", "OTHER")


class Hearing(Acting):
    def on_book(self, book):
        self.heard.append((self.elapsed, book.symbol, book.bids(1)))

    def on_trade(self, trade):
        self.heard.append((self.elapsed, "trade", trade.price))

    def on_accept(self, order):
        self.heard.append((self.elapsed, "accepted", order.id))


def test_an_update_is_seen_at_10_and_its_order_arrives_at_20_and_is_confirmed_at_30():
    class Lifting(Hearing):
        def on_book(self, book):
            super().on_book(book)
            self.order = self.buy(1)
            assert self.position.is_flat
            assert self.orders.open_orders == [self.order]

    strategy = Lifting()
    assert fills(replay(strategy, [OPENING])) == [(20, 1, 101, False)]
    assert strategy.heard[:4] == [(10, "COIN", [(100, 10)]), (30, "accepted", 1), (30, "fill", 1), (30, "filled", None)]


@pytest.mark.parametrize(("trade_ms", "status"), [(109, "filled"), (110, "filled"), (111, "cancelled")])
def test_a_cancel_can_lose_the_race_to_a_fill(trade_ms, status):
    strategy = Acting({20: lambda s: s.buy(1, limit_price=100), 100: lambda s: s.orders.cancel_all()})
    replay(strategy, [OPENING, sold(trade_ms, 99, 1)])
    assert strategy.heard[status == "filled"][:2] == (min(trade_ms, 110) + 10, status)


def test_news_is_on_time_wherever_a_batch_of_events_ends(monkeypatch):
    messages = [OPENING, sold(100, 100, 11), update(200, BID, 99, 1), sold(300, 100, 1)]
    monkeypatch.setattr(BookData, "events", lambda *_: (events([message]) for message in messages))
    strategy = Acting({20: lambda s: s.buy(5, limit_price=100)})
    replay(strategy, messages)
    assert strategy.heard[:2] == [(110, "fill", 1), (310, "fill", 1)]


@pytest.mark.parametrize(
    ("settings", "latency_ms"),
    [({}, 10), ({"latency_ms": 3}, 3), ({"latency_us": 0}, 0), ({"latency_us": 2000, "latency_ms": 50}, 50)],
)
def test_both_settings_of_latency_count(settings, latency_ms):
    assert fills(replay(Acting({100: lambda s: s.buy(1)}), [OPENING], **settings)) == [
        (100 + latency_ms, 1, 101, False)
    ]


def test_a_taker_meets_the_book_as_it_is_on_arrival():
    strategy = Acting({100: lambda s: s.buy(1)})
    assert fills(replay(strategy, [OPENING, update(105, ASK, 101, 0)])) == [(110, 1, 102, False)]


def test_takers_walk_the_book_and_what_they_took_stays_gone_until_the_level_updates():
    strategy = Acting({20: lambda s: s.buy(5), 100: lambda s: s.buy(3), 300: lambda s: s.buy(4)})
    result = replay(strategy, [OPENING, update(200, ASK, 101, 3)], taker_fee=0.001)
    taken = [(30, 3, 101), (30, 2, 102), (110, 2, 102), (110, 1, 103), (310, 3, 101), (310, 1, 103)]
    assert fills(result) == [(*fill, False) for fill in taken]
    assert result.record.ledger.fills["fee"][:2] == pytest.approx([0.303, 0.204])


def test_levels_that_a_trade_went_through_cannot_be_taken_before_the_book_shows_it():
    strategy = Acting({100: lambda s: s.buy(1)})
    assert fills(replay(strategy, [OPENING, bought(95, 102, 1)])) == [(110, 1, 102, False)]


def test_a_crossing_limit_takes_up_to_its_price_and_rests_first_in_its_queue():
    strategy = Acting({20: lambda s: s.buy(5, limit_price=101)})
    assert fills(replay(strategy, [OPENING, sold(100, 101, 1)])) == [(30, 3, 101, False), (100, 1, 101, True)]


def test_an_order_may_walk_more_levels_than_the_buffers_hold():
    strategy = Acting({20: lambda s: s.buy(3000)})
    result = replay(strategy, [snapshot(0, {99: 1}, {100 + level / 2: 1 for level in range(3000)})], balance=1e9)
    assert [price for _, _, price, _ in fills(result)] == [100 + level / 2 for level in range(3000)]


@pytest.mark.parametrize(("price", "reason"), [(101, "post_only_would_take"), (100.5, "unfilled_at_end")])
def test_post_only_is_judged_by_the_opposite_quote(price, reason):
    strategy = Acting({20: lambda s: s.buy(1, limit_price=price, post_only=True)})
    replay(strategy, [snapshot(0, {95: 1}, {101: 1})])
    assert strategy.placed[0].reason == reason


def test_a_stop_loss_is_triggered_by_a_trade_and_walks_the_book():
    strategy = Acting({20: lambda s: s.buy(2, stop_loss=99.5, take_profit=110)})
    result = replay(strategy, [OPENING, sold(100, 99, 1)])
    assert fills(result) == [(30, 2, 101, False), (100, -2, 99, False)]
    assert result.trades.exit_reason.tolist() == ["sl"]


def test_an_order_expires_on_time():
    strategy = Acting({20: lambda s: s.buy(1, limit_price=100, expire_minutes=0.5)})
    assert fills(replay(strategy, [OPENING, sold(30_031, 99, 1)])) == []
    assert strategy.heard == [(30_040, "cancelled", "expired")]


def test_each_instrument_has_its_own_latency_and_events_have_one_order():
    class Pair(Hearing):
        other_symbols = ("OTHER",)

        def on_other_trade(self, symbol, trade):
            self.heard.append((self.elapsed, symbol, trade.price))

    strategy = Pair({50: lambda s: s.desk("OTHER").buy(1)})
    other = [snapshot(0, {7: 1}, {8: 1}), sold(17, 7, 1), update(48, BID, 7, 2)]
    settings = {"instruments.OTHER.latency_us": 2000}
    result = replay(strategy, [OPENING, sold(9, 100, 1), update(40, BID, 100, 9)], others={OTHER: other}, **settings)
    assert strategy.heard[:8] == [
        (2, "OTHER", [(7, 1)]),
        (10, "COIN", [(100, 10)]),
        (19, "trade", 100),
        (19, "OTHER", 7),
        (50, "COIN", [(100, 9)]),
        (50, "OTHER", [(7, 2)]),
        (54, "accepted", 1),
        (54, "fill", 1),
    ]
    assert fills(result) == [(52, 1, 8, False)]


@pytest.mark.parametrize(
    ("wanted", "times"), [("all", [10, 20, 30, 40, 50]), ("top", [10, 30, 40, 50]), ("prices", [10, 40, 50])]
)
def test_python_is_called_only_for_the_changes_that_it_asks_for(wanted, times):
    class Choosing(Hearing):
        def on_start(self):
            self.book_updates = wanted

    strategy = Choosing()
    replay(strategy, [OPENING, update(10, BID, 99, 1), update(20, ASK, 101, 1), update(30, BID, 100.5, 1), lost(40)])
    assert [ms for ms, _, _ in strategy.heard] == times
    assert strategy.heard[-1] == (50, "COIN", [])


def test_timers_repeat_are_replaced_and_are_cancelled():
    class Timed(Acting):
        def on_start(self):
            self.set_timer("tick", 100, repeats=True)
            self.set_timer("once", 50)
            self.set_timer("once", 250)

        def on_timer(self, name):
            self.heard.append((self.elapsed, name))
            if name == "once":
                self.cancel_timer("tick")

    strategy = Timed()
    replay(strategy, [OPENING])
    assert strategy.heard == [(100, "tick"), (200, "tick"), (250, "once")]


def test_a_bar_is_known_only_once_its_last_trade_could_be():
    class OnBars(Acting):
        def on_bar(self, bar):
            self.heard.append((self.elapsed, bar.close))

    strategy = OnBars({60_005: lambda s: s.heard.append((s.elapsed, len(s.bars)))})
    replay(strategy, [OPENING, sold(59_999, 100, 1), bought(61_000, 101, 1)], minutes=2)
    assert strategy.heard == [(60_005, 0), (60_010, 100), (120_010, 101)]


def test_a_sql_strategy_trades_on_the_book_when_told_to():
    query = "SELECT time, 'long' AS side, 5 AS quantity FROM bars"
    assert fills(replay(query, [OPENING], minutes=2)) == [(60_020, 3, 101, False), (60_020, 2, 102, False)]


def test_orders_beyond_the_limits_are_rejected():
    def quote(strategy):
        strategy.placed += [strategy.buy(size, limit_price=90) for size in (2, 2, 1)]
        strategy.placed += [strategy.sell(size, limit_price=110) for size in (1, 1)]

    strategy = Acting({20: quote, 100: lambda s: s.heard.append([order.reason for order in s.placed])})
    limits = {"position": 2, "max_position": {"bid": 5}, "max_order_count": {"ask": 1}}
    replay(strategy, [OPENING], instruments={"COIN": limits})
    assert [None, "position_limit", None, None, "too_many_orders"] in strategy.heard


def test_a_starting_position_is_priced_at_the_first_mid_and_pays_no_fee():
    strategy = Acting({20: lambda s: s.heard.append((s.position.quantity, s.position.entry_price, s.orders.wallet))})
    settings = {"instruments.COIN.position": -2, "wallet": 500, "taker_fee": 0.01}
    result = replay(strategy, [OPENING, snapshot(100, {89: 1}, {91: 1})], **settings)
    assert strategy.heard[0] == (-2, 100.5, 500)
    assert result.metrics["final_equity"] == pytest.approx(500 + 2 * 10.5 - 1.8)


def test_an_inverse_fill_is_in_whole_contracts_and_settles_in_coin():
    perpetual = Instrument("test", "COIN", "inverse", "BTC", lot_size=1, contract_size=100)
    strategy = Acting({20: lambda s: s.buy(contracts=3)})
    book = [snapshot(0, {99: 1}, {100: 2, 125: 4}), snapshot(100, {199: 1}, {201: 1})]
    result = replay(strategy, book, perpetual, wallet=1)
    assert fills(result) == [(30, 2, 100, False), (30, 0.8, 125, False)]
    assert result.metrics["net_pnl"] == pytest.approx(2.8 - 300 / 200)


def test_funding_is_paid_at_the_mid():
    strategy = Acting({20: lambda s: s.buy(2)})
    settings = {"funding_rate": 0.01, "funding_interval_hours": 1}
    result = replay(strategy, [snapshot(0, {99: 5}, {101: 5}), update(3_599_000, BID, 99, 4)], minutes=61, **settings)
    assert result.metrics["funding_net"] == pytest.approx(-2)


def test_the_account_is_liquidated_at_the_message_that_breaks_its_margin():
    strategy = Acting({20: lambda s: s.buy(9)})
    book = [snapshot(0, {99: 1}, {100: 10}), snapshot(100, {90: 1}, {91: 1}), snapshot(200, {89: 1}, {89.5: 1})]
    result = replay(strategy, [*book, snapshot(300, {99: 1}, {100: 1})], balance=100)
    assert fills(result)[1:] == [(200, -9, 89.25, False)]
    assert result.record.notes.ended_by == "liquidation"
    assert result.equity.timestamp_ms.iloc[-1] == START_MS + 60_000


def test_a_strategy_that_never_lets_time_pass_is_stopped():
    class Stubborn(Acting):
        def on_order(self, order):
            self.buy(1, limit_price=105, post_only=True)

    with pytest.raises(StrategyError, match="time cannot go on"):
        replay(Stubborn({20: lambda s: s.on_order(None)}), [OPENING], latency_us=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"instruments.COINS.position": 1}, "Did you mean 'COIN'"),
        ({"queue_model": "first"}, "REMOVE_EVENLY"),
        ({"overlap": True}, "overlap"),
        ({"book": False, "queue_model": "REMOVE_EVENLY"}, "only where the order book is replayed"),
    ],
)
def test_settings_that_cannot_apply_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        replay(Strategy(), [OPENING], **settings)


_SIDES, _PRICES, _SIZES = st.sampled_from([BID, ASK]), st.integers(0, 4), st.integers(1, 9)


@given(
    st.lists(st.tuples(st.sampled_from(["level", "trade", "limit", "market"]), _SIDES, _PRICES, _SIZES), max_size=40)
)
def test_money_is_conserved_and_no_fill_is_past_its_limit(steps):
    messages, actions = [OPENING], {}
    for index, (step, side, depth, size) in enumerate(steps):
        ms, price = 20 + 7 * index, 100.5 - side * (depth + 0.5)
        if step == "level":
            messages.append(update(ms, side, price, size - 1))
        elif step == "trade":
            messages.append((sold if side == BID else bought)(ms, price, size))
        else:
            terms = {"quantity": size} | ({"limit_price": price + 2 * side} if step == "limit" else {})
            actions[ms] = lambda strategy, side=side, terms=terms: strategy.orders.place(side, terms)
    strategy = Acting(actions)
    result = replay(strategy, messages, replace(COIN, lot_size=1), taker_fee=0.001, maker_fee=-0.0002)
    rows = result.record.ledger.fills
    cash = -(rows["side"] * rows["quantity"] * rows["price"]).sum()
    fees = (rows["quantity"] * rows["price"] * [-0.0002 if is_maker else 0.001 for is_maker in rows["is_maker"]]).sum()
    assert result.metrics["final_equity"] == pytest.approx(1e6 + cash - fees, abs=1e-6)
    for order in strategy.placed:
        own = rows[rows["order_id"] == order.id]
        assert own["quantity"].sum() == order.filled_quantity <= order.quantity
        assert order.limit_price is None or (order.side * (order.limit_price - own["price"]) >= 0).all()
