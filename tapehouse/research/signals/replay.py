"""Sends signals through the simulated exchange. Every figure of this package comes from here."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tapehouse.backtest.config import RunConfig, StrategyConfig
from tapehouse.backtest.data import Feed, MarketData
from tapehouse.backtest.plan import Entry, Plan
from tapehouse.backtest.programs import load_program
from tapehouse.backtest.settings import Settings
from tapehouse.backtest.signal_table import to_requests
from tapehouse.backtest.simulation import Simulation
from tapehouse.core.ledger import Records, record_dtype
from tapehouse.core.market import Bools, Floats, Ints
from tapehouse.core.times import MINUTE_MS
from tapehouse.research.signals.calls import Call
from tapehouse.trading.resample import MAX_PADDED_MINUTES
from tapehouse.trading.signals import Signals
from tapehouse.warehouse.spans import ALL_TIME, Span

# One row a signal. Prices are before slippage, and returns are fractions of the entry's notional.
OUTCOME = record_dtype(
    entered=bool,
    truncated=bool,
    entry_ms=int,
    exit_ms=int,
    exit_reason=int,
    entry_price=float,
    exit_price=float,
    pnl=float,
    net_pnl=float,
    peak=float,
)


def entry_window(life_minutes: Any) -> Any:
    """The minutes for which a zone waits."""
    return 2 * life_minutes + 5


def reach_ms(call: Call, life_minutes: int) -> int:
    """When the last candle that a call may trade on closes."""
    waiting = entry_window(life_minutes) if call.zone_low else 1
    return call.start_ms + (waiting + life_minutes) * MINUTE_MS


class Course:
    """One symbol's calls, in order of time, and the unbroken candles that lie ahead of each."""

    def __init__(self, feed: Feed, calls: Sequence[Call]) -> None:
        self.feed, self.calls = feed, calls
        self.time_ms, self.start_ms, self.side = (
            np.array([getattr(call, name) for call in calls], np.int64) for name in ("time_ms", "start_ms", "side")
        )
        self.zone_low, self.zone_high = np.array([(call.zone_low, call.zone_high) for call in calls], float).T
        minutes = feed.minutes
        traded_ms = np.append(minutes.time_ms[(minutes.volume != 0) | (minutes.high != minutes.low)], ALL_TIME.end_ms)
        first = traded_ms.searchsorted(self.start_ms)
        last_rows = np.flatnonzero(np.diff(traded_ms, append=2**63 - 1) > (MAX_PADDED_MINUTES + 1) * MINUTE_MS)
        self.first_price_ms: Ints = traded_ms[first]
        self.data_end_ms: Ints = traded_ms[last_rows[last_rows.searchsorted(first)]] + MINUTE_MS
        is_on_candle = minutes.time_ms.searchsorted(self.start_ms, "right") > minutes.time_ms.searchsorted(
            self.start_ms
        )
        self.has_data: Bools = is_on_candle & (self.first_price_ms - self.start_ms <= MAX_PADDED_MINUTES * MINUTE_MS)

    def can_trade(self, side: Ints, settings: Settings) -> Bools:
        is_spot = (settings.market or self.feed.instrument.market) == "spot"
        return self.has_data & (side > 0 if is_spot else side != 0)


class Orders:
    """How to trade a course, with one value a call. `columns` are a signal table's, and include `life_minutes`."""

    def __init__(self, course: Course, side: Ints, columns: Mapping[str, NDArray[Any]]) -> None:
        self.course, self.side, self.columns = course, side, columns
        life_minutes = columns["life_minutes"].astype(np.int64)
        self.life_ms: Ints = life_minutes * MINUTE_MS
        self.expiry_ms: Ints = course.start_ms + entry_window(life_minutes) * MINUTE_MS
        self.features: dict[str, NDArray[Any]] = {}
        self.outcomes: Records = np.zeros(len(side), OUTCOME)


class _Leg(NamedTuple):
    orders: Orders
    rows: Ints
    window: Span


def replay(all_orders: Sequence[Orders], settings: Settings) -> Simulation | None:
    """Run them on one wallet, and fill in their `outcomes`. None where nothing could be sent."""
    legs = [leg for orders in all_orders for leg in _legs(orders, settings)]
    if not legs:
        return None
    simulation = Simulation(_plan(legs, settings))
    x, simulation.link.exit_plan = simulation.exchange.state, {}
    for index in range(len(legs)):
        x.legs[index].share = settings.size_pct / 100
    # The exchange takes no order before it has seen a price, and a signal may come on the first minute held.
    for market, feed in zip(x.markets, simulation.plan.feeds.values(), strict=False):
        market.price = market.valued_at = feed.minutes.open[0]

    tables = []
    for index, (orders, rows, _) in enumerate(legs):
        course = orders.course
        columns = {"zone_low": course.zone_low, "zone_high": course.zone_high, **orders.columns}
        columns["expire_minutes"] = entry_window(columns["life_minutes"])
        signals = Signals(np.arange(len(orders.side)), orders.side, columns)[rows]
        tables.append(to_requests(signals, course.start_ms[rows], index, simulation.link))
        # The tag leads from a trade back to its signal, with or without features.
        features = {name: values[rows] for name, values in orders.features.items()}
        tables[-1]["tag"] = simulation.link.own_features.add_table(features, len(rows)) + np.arange(len(rows))
    requests = np.concatenate(tables, dtype=tables[0].dtype)
    simulation.exchange.set_signals(requests[np.argsort(requests["time_ms"], kind="stable")])
    simulation.play(*simulation.plan.span)
    simulation.stop()

    sent, trades = np.zeros(len(requests), OUTCOME), simulation.exchange.trades
    sent[requests["tag"].searchsorted(trades["tag"])] = _outcomes_of(trades, settings, x.markets[0].is_inverse)
    for leg, outcomes in zip(legs, np.split(sent, np.cumsum([len(leg.rows) for leg in legs])), strict=False):
        _note_truncation(leg, outcomes)
        leg.orders.outcomes[leg.rows] = outcomes
    return simulation


def _legs(orders: Orders, settings: Settings) -> Iterator[_Leg]:
    """A leg ends where the candles of one of its signals run out, so that no trade is held across missing days."""
    course, rows = orders.course, np.flatnonzero(orders.course.can_trade(orders.side, settings))
    last_entry_ms = np.where(course.zone_low > 0, orders.expiry_ms, course.first_price_ms + MINUTE_MS)
    # A life that ends in a pause lasts until the next price.
    end_ms = last_entry_ms + orders.life_ms + MAX_PADDED_MINUTES * MINUTE_MS
    is_cut = course.data_end_ms < last_entry_ms + orders.life_ms
    cuts_ms = np.unique(course.data_end_ms[rows][is_cut[rows]])
    for some in np.split(rows, course.start_ms[rows].searchsorted(cuts_ms)):
        if len(some):
            last_ms = np.minimum(end_ms, course.data_end_ms)[some].max()
            yield _Leg(orders, some, Span(int(course.start_ms[some[0]]) - MINUTE_MS, int(last_ms)))


def _plan(legs: list[_Leg], settings: Settings) -> Plan:
    program = load_program(Signals(np.empty(0, np.int64), np.empty(0, np.int64)))
    feeds = {leg.orders.course.feed.instrument: leg.orders.course.feed for leg in legs}
    entries = []
    for leg in legs:
        feed = leg.orders.course.feed
        histories = {feed.instrument: feed.history(ALL_TIME, settings.orderflow)}
        config = StrategyConfig(strategy=program)
        entries.append(
            Entry(config, program, program.name, {}, MINUTE_MS, 0, [feed.instrument], {}, leg.window, histories)
        )
    span = Span(min(leg.window.start_ms for leg in legs), max(leg.window.end_ms for leg in legs))
    run = RunConfig(settings=settings, strategies=[entry.config for entry in entries])
    return Plan(run, MarketData(feeds=list(feeds.values())), entries, span, feeds, [])


def _outcomes_of(trades: Records, settings: Settings, is_inverse: bool) -> Records:
    outcomes, side = np.zeros(len(trades), OUTCOME), trades["side"]
    # A fill that follows the flow has no flat slippage to take out.
    slippage = 0 if settings.market_fill == "flow" else settings.slippage
    entry_price: Floats = trades["entry_price"] / (1 + side * slippage)
    exit_price: Floats = trades["exit_price"] / (1 - side * slippage)
    outcomes["entered"] = True
    for name in ("entry_ms", "exit_ms", "exit_reason"):
        outcomes[name] = trades[name]
    outcomes["entry_price"], outcomes["exit_price"] = entry_price, exit_price
    outcomes["pnl"] = side * (exit_price / entry_price - 1)
    outcomes["peak"] = np.maximum(side * (trades["best_price"] / entry_price - 1), 0)
    outcomes["net_pnl"] = trades["pnl"] * (exit_price if is_inverse else 1) / (trades["quantity"] * entry_price)
    return outcomes


def _note_truncation(leg: _Leg, outcomes: Records) -> None:
    orders, data_end_ms = leg.orders, leg.orders.course.data_end_ms[leg.rows]
    life_end_ms = outcomes["entry_ms"] // MINUTE_MS * MINUTE_MS + orders.life_ms[leg.rows] + MINUTE_MS
    outcomes["truncated"] = data_end_ms < np.where(outcomes["entered"], life_end_ms, orders.expiry_ms[leg.rows])
    outcomes["exit_ms"] = np.minimum(outcomes["exit_ms"], data_end_ms - 1)
