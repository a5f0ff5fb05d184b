"""Fills that the recorded trades decide."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from tapehouse import BacktestEngine, Strategy
from tapehouse.backtest.config import RunConfig
from tapehouse.backtest.data import MarketData
from tapehouse.backtest.outcome import ledger_of
from tapehouse.backtest.plan import make_plan
from tapehouse.backtest.simulation import Simulation
from tapehouse.core.errors import DataError, InputError
from tests.backtest.markets import MINUTE, NO_COSTS, START_MS, Scripted, candles, play, rows_of, signal, tape
from tests.backtest.replay import Replay

SEEDS = st.integers(0, 2**32 - 1)


def random_tape(random, minutes=40, trades=400, first_price=1000):
    """Whole prices and sizes, shared milliseconds, jumps, and minutes without a trade."""
    time_ms = np.sort(random.integers(0, minutes * 12, trades)) * 5000 + START_MS
    time_ms[0], time_ms[-1] = START_MS, START_MS + minutes * MINUTE - 1
    is_kept = ~np.isin((time_ms - START_MS) // MINUTE, random.integers(1, minutes - 1, 4))
    steps = random.choice([-6, -2, -1, -1, 0, 1, 1, 2, 6], trades)
    columns = {
        "timestamp_ms": time_ms,
        "price": first_price + steps.cumsum().astype(float),
        "quantity": random.integers(1, 5, trades).astype(float),
        "is_buyer_maker": steps < 0,
    }
    return pd.DataFrame(columns)[is_kept]


def random_order(random, price):
    side, terms = int(random.choice([1, -1])), {}
    kind = random.choice(["market", "limit", "limit", "stop", "stop-limit", "trailing"])
    if "stop" in kind:
        terms["stop_price"] = price + side * int(random.integers(-1, 9))
    if "limit" in kind:
        terms["limit_price"] = terms.get("stop_price", price) - side * int(random.integers(-3, 9))
    if kind == "trailing":
        terms["trail_distance"] = int(random.integers(2, 12))
    if random.random() < 0.25:
        terms["reduce_only"] = True
    elif random.random() < 0.7:
        near = terms.get("limit_price", price)
        terms["stop_loss"] = near - side * int(random.integers(1, 12))
        terms["take_profit"] = near + side * int(random.integers(1, 12))
    return side, int(random.integers(1, 9)), terms


class Random(Strategy):
    """Its orders depend only on the seed and the closes, so that a replay can be given the same ones."""

    seed: int = 0
    scale: float = 1.0

    def on_start(self):
        self.random, self.sent = np.random.default_rng([self.seed, *self.instrument.symbol.encode()]), {}

    def on_bar(self, bar):
        cancels = self.random.random() < 0.15
        orders = [random_order(self.random, bar.close) for _ in range(self.random.poisson(0.5))]
        self.sent[self.now_ms] = cancels, orders
        if cancels:
            self.orders.cancel_all()
        for side, size, terms in orders:
            (self.buy if side > 0 else self.sell)(size * self.scale, **terms)


@settings(max_examples=300)
@given(SEEDS, st.sampled_from([0, 0, 5000, 72_000]))
def test_the_result_equals_a_plain_replay_of_every_trade(seed, latency_ms):
    trades, strategy = random_tape(np.random.default_rng(seed)), Random(seed=seed)
    fills = play(strategy, trades=trades, balance=1e9, latency_ms=latency_ms).record.ledger.fills

    replay, waiting = Replay(latency_ms), list(strategy.sent.items())
    for time_ms, price, quantity, _ in trades.itertuples(index=False):
        while waiting and waiting[0][0] <= time_ms:
            now_ms, (cancels, orders) = waiting.pop(0)
            if cancels:
                replay.cancel_all(now_ms)
            for side, size, terms in orders:
                replay.place(now_ms, side, size, **terms)
        replay.trade(time_ms, price, quantity)
    if replay.position:
        replay.fills.append((time_ms, -np.sign(replay.position), abs(replay.position), price))
    assert fills[["time_ms", "side", "quantity", "price"]].tolist() == replay.fills


class Counting:
    """A TapeSource that keeps the minutes it was asked for."""

    def __init__(self, tape):
        self.tape, self.minutes = tape, []

    def read(self, minutes_ms):
        self.minutes += minutes_ms.tolist()
        return self.tape.read(minutes_ms)


def simulate(strategy, trades, *, every_minute=False, **settings):
    data = MarketData.from_frames(None, trades, None, [], None)
    for feed in data.feeds.values():
        feed.tape = Counting(feed.tape)
    simulation = Simulation(make_plan(RunConfig(settings=settings, strategies=[{"strategy": strategy}]), data))
    simulation.exchange.state.rules.walks_every_minute = every_minute
    simulation.run()
    return ledger_of(simulation), data


ACCOUNTS = st.fixed_dictionaries(
    {"balance": st.sampled_from([300, 1000, 5000]), "leverage": st.just(100), "funding_rate": st.just(0.001)},
    optional={
        "market": st.just("inverse"),
        "market_fill": st.sampled_from(["flow", "close"]),
        "latency_ms": st.just(7000),
        "target_drawdown": st.sampled_from([5, 30]),
        "target_drawdown_open": st.just(10),
        "open_positions_limiter": st.just(2),
        "close_by_margin": st.just({"profit": 1.02, "loss": 0.97, "size": 0.5}),
        "overlap": st.just(True),
        "tick_size": st.just(2),
        "lot_size": st.just(0.5),
        "stale_minutes": st.just(6),
        "funding_interval_hours": st.just(1),
    },
)


def portfolio_tapes(seed):
    random = np.random.default_rng(seed)
    return {symbol: random_tape(random, minutes=70) for symbol in "ABC"}


@settings(max_examples=150)
@given(SEEDS, ACCOUNTS)
def test_skipping_quiet_minutes_changes_nothing_in_a_portfolio(seed, account):
    tapes = portfolio_tapes(seed) if "market" not in account else {"A": portfolio_tapes(seed)["A"]}
    skipping, _ = simulate(Random(seed=seed), tapes, **account)
    walking, _ = simulate(Random(seed=seed), tapes, every_minute=True, **account)
    for name in ("trades", "fills", "equity"):
        pd.testing.assert_frame_equal(
            *(pd.DataFrame(getattr(one, name)) for one in (skipping, walking)), check_exact=True
        )


@settings(max_examples=150)
@given(SEEDS, ACCOUNTS, st.sampled_from(["tape", "path", "worst"]))
def test_money_is_conserved_at_every_minute(seed, account, intrabar):
    is_inverse = "market" in account
    tapes = portfolio_tapes(seed) if not is_inverse else {"A": portfolio_tapes(seed)["A"]}
    account |= {
        "intrabar": intrabar,
        "market_fill": account.get("market_fill", "next") if intrabar == "tape" else "next",
    }
    ledger, data = simulate(Random(seed=seed), tapes, **account)
    fills, trades, rows = ledger.fills, ledger.trades, ledger.equity
    value = (lambda price: -1 / price) if is_inverse else (lambda price: price)
    size = fills["side"] * fills["quantity"] * (fills["price"] if is_inverse else 1)

    # Equity is the balance, plus what each fill is now worth against what it cost, less fees, plus funding.
    expected = np.full(len(rows), ledger.balance)
    hour_ms = START_MS + 60 * MINUTE
    for leg, feed in enumerate(data.feeds.values()):
        own = fills["leg"] == leg
        is_before = fills["time_ms"][own] < rows["time_ms"][:, None]
        is_before[-1] = True
        closes = np.append(1, feed.minutes.close)[: len(rows)]
        gains = size[own] * (value(closes)[:, None] - value(fills["price"][own])) - fills["fee"][own]
        expected += (gains * is_before).sum(axis=1)
        if account.get("funding_interval_hours") and rows["time_ms"][-1] > hour_ms:
            is_held = fills["time_ms"][own] < hour_ms + (account["market_fill"] == "close") * (
                fills["source"][own] >= 0
            )
            paid = size[own][is_held].sum() * abs(value(feed.minutes.open[60])) * 0.001
            expected -= paid * (rows["time_ms"] > hour_ms)
    assert rows["equity"] == approx(expected, rel=1e-9, abs=1e-7)
    assert ledger.balance + trades["pnl"].sum() == approx(rows["wallet"][-1], abs=1e-7)
    assert trades["fees"].sum() == approx(fills["fee"].sum())


def test_trades_are_read_only_for_the_minutes_that_need_them():
    prices = [100] * 500 + [94] + [100] * 500
    trades = tape(*((60 * minute, price, 1) for minute, price in enumerate(prices)))
    ledger, data = simulate(Scripted({9: lambda self: self.buy(1, stop_loss=95)}), trades, **NO_COSTS)
    [feed] = data.feeds.values()
    assert ledger.trades["exit_price"] == [94]
    assert [(minute - START_MS) // MINUTE for minute in feed.tape.minutes] == [10, 500, 501]


@pytest.mark.parametrize("way", ["sql", "python"])
def test_the_tape_overrules_the_guess_from_the_bar(way):
    trades = tape((0, 100, 9), (60, 100, 9), (70, 106, 9), (80, 93, 9), (90, 103, 9))
    rows = {0: ("long", {"quantity": 1, "stop_loss": 95, "take_profit": 105})}
    exact, guessed = signal(way, rows, trades=trades), signal(way, rows, trades=trades, intrabar="path")
    assert rows_of(exact.trades, "exit_ms", "exit_price") == [(START_MS + 70_000, 105)]
    assert rows_of(guessed.trades, "exit_price") == [(95,)]
    assert (exact.fills.source.tolist(), guessed.fills.source.tolist()) == (["tape"] * 2, ["bar"] * 2)


def test_latency_delays_an_order_and_a_cancel_can_lose_the_race():
    trades = tape((0, 100, 1), (60, 101, 1), (60.25, 102, 1), (120.1, 97, 1), (120.3, 90, 1))
    steps = {
        0: lambda self: (self.buy(1), self.buy(1, limit_price=98), self.buy(1, limit_price=95)),
        1: lambda self: self.orders.cancel_all(),
    }
    assert play(steps, trades=trades, latency_ms=250).fills.price.tolist() == [102, 98, 90]


def test_flow_prices_a_market_order_from_the_same_side_trades():
    trades = tape((0, 100, 1), (60, 101, 2), (61, 90, 50, True), (62, 102, 1), (130, 104, 9))
    fills = play({0: lambda self: self.buy(5)}, trades=trades, market_fill="flow", slippage=0.01).fills
    assert rows_of(fills[:3], "price", "quantity") == [(101, 2), (102, 1), (104, 2)]


def test_two_positions_are_liquidated_by_their_prices_at_one_moment():
    def run(b_dips_at):
        flat = [(0, 100, 1), (60, 100, 1), (120, 100, 1)]
        dips = {"A": 130, "B": b_dips_at}
        tapes = {name: tape(*flat, (at, 85, 1), (at + 10, 100, 1)) for name, at in dips.items()}
        engine = BacktestEngine(**NO_COSTS, balance=30.5)
        return engine.run(Scripted({0: lambda self: self.buy(1)}), trades=tapes).trades.exit_reason.tolist()

    assert run(b_dips_at=135) == ["liquidation"] * 2
    assert run(b_dips_at=150) == ["end_of_data"] * 2


def test_on_trade_sees_each_trade_and_its_order_fills_on_the_next():
    class Follower(Strategy):
        def on_start(self):
            self.seen = []

        def on_trade(self, trade):
            self.seen.append((trade.price, self.position.quantity, len(self.bars)))
            if trade.price == 101:
                self.buy(1)

    strategy = Follower()
    result = play(strategy, trades=tape((1, 100, 1), (2, 101, 1), (2, 102, 1), (65, 103, 1)))
    assert strategy.seen == [(100, 0, 0), (101, 0, 0), (102, 1, 0), (103, 1, 1)]
    assert result.trades.entry_price.tolist() == [102]


def test_a_timeframe_in_seconds():
    trades = tape((1, 100, 1), (9, 101, 1), (12, 102, 1), (25, 103, 1), (41, 104, 1), (70, 105, 1))
    result = play({0: lambda self: self.buy(1), 2: lambda self: self.sell(1)}, trades=trades, timeframe="10s")
    assert rows_of(result.trades, "decision_ms", "entry_price", "exit_price") == [(START_MS + 10_000, 102, 104)]
    query = "SELECT time, if(close < 103, 'long', 'flat') AS side, 1 AS quantity FROM bars"
    by_sql = BacktestEngine(**NO_COSTS).run(query, trades=trades, timeframe="10s")
    assert rows_of(by_sql.trades, "entry_price", "exit_price") == [(102, 104)]
    with pytest.raises(DataError, match="only bars are held"):
        play({}, candles(100, 100), timeframe="10s")


class Printed(Strategy):
    prints = 0

    def on_trade(self, trade):
        self.prints += 1


@pytest.mark.parametrize("intrabar", ["path", "worst"])
@pytest.mark.parametrize(
    ("strategy", "timeframe"), [(Printed, "1m"), ("sma_cross", "15s"), ("SELECT time, 'long' side FROM bars", "15s")]
)
def test_acting_inside_a_minute_never_gets_the_price_of_its_open(strategy, timeframe, intrabar):
    trades = tape((0, 100, 1), (10, 105, 1), (20, 105, 1))
    with pytest.raises(InputError, match="needs intrabar = tape"):
        BacktestEngine(intrabar=intrabar).run(strategy, trades=trades, timeframe=timeframe)


def test_minutes_without_trades_to_act_on_are_named():
    result = play(Printed(), candles(100, 100, 100), tape((0, 100, 1)))
    assert any("the 2 minutes" in one and "2024-01-01 00:01" in one for one in result.record.notes.assumptions)


def test_trades_stop_coming_at_the_end_of_a_strategys_window():
    early, late = Printed(), Printed()
    entries = [{"strategy": early, "end": "2024-01-01T00:01"}, {"strategy": late}]
    BacktestEngine(trades=tape((0, 100, 1), (59, 100, 1), (60, 100, 1))).run_config({"strategies": entries})
    assert (early.prints, late.prints) == (2, 3)


def test_hourly_candles_do_not_pass_for_the_minutes_of_a_tape():
    hours = candles(*[100] * 12).assign(timestamp_ms=START_MS + 60 * MINUTE * np.arange(12))
    with pytest.raises(InputError, match="must be of one minute"):
        play({}, hours, tape((0, 100, 1)))


def test_percent_exits_count_from_the_average_of_partial_fills():
    trades = tape((0, 100, 1), (60, 100, 1), (61, 104, 1), (70, 112.3, 9), (80, 113, 9))
    result = play({0: lambda self: self.buy(2, target_pct=10)}, trades=trades, market_fill="flow")
    assert rows_of(result.trades, "entry_price", "exit_price") == [(102, 112.2)]


def test_latency_delays_a_change():
    steps = {
        0: lambda self: self.buy(1, limit_price=98),
        1: lambda self: self.orders.modify(*self.results, limit_price=90),
    }
    trades = tape((0, 100, 1), (61, 100, 1), (120.1, 97, 1), (121, 99, 1))
    assert play(steps, trades=trades, latency_ms=250).trades.entry_price.tolist() == [98]
