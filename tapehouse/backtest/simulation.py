"""One run: strategies seated at the simulated exchange, and the bar loop that calls them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tapehouse.backtest.account import Terms, leverage_of, terms_of, wallet_currency
from tapehouse.backtest.deciding import decide_ahead
from tapehouse.backtest.exchange.driver import LegTerms, SimulatedExchange
from tapehouse.backtest.exchange.loop import run as run_exchange
from tapehouse.backtest.exchange.state import NEVER, Action, Stop
from tapehouse.backtest.gatekeeper import Gatekeeper
from tapehouse.backtest.legs import RunLeg, leg_terms, make_legs
from tapehouse.backtest.lookahead import check_indicator
from tapehouse.backtest.order_manager import Link, MockOrderManager
from tapehouse.backtest.plan import Plan
from tapehouse.backtest.programs import blaming_strategy
from tapehouse.backtest.schedule import Call, Calls, merged
from tapehouse.backtest.signal_table import in_order_of_time, place_signal, to_requests
from tapehouse.core.book import NS_PER_MS
from tapehouse.core.errors import DataError, InputError, StrategyError
from tapehouse.core.jit import is_compiled
from tapehouse.core.ledger import Records
from tapehouse.core.times import MINUTE_MS, bucket_start, format_time
from tapehouse.trading.desk import Desk, Seat
from tapehouse.trading.strategy import Strategy
from tapehouse.trading.views import Bar, Clock, Cursor, Trade

if TYPE_CHECKING:
    from tapehouse.backtest.book.channels import Outbox
    from tapehouse.backtest.event_log import EventLog
    from tapehouse.backtest.gates import Gate

_HAS_NEWS, _ENDED = Stop.HAS_NEWS.value, Stop.ENDED.value
_MOST_NEWS = 200_000


class Delays(NamedTuple):
    """In nanoseconds: of a request to the exchange, of news from it, and of a bar that has closed."""

    request: int
    news: int = 0
    bars: int = 0


def new_simulation(plan: Plan, *, check: bool = True) -> Simulation:
    """On bars and the tape or, where the plan needs it, on the order book."""
    if not plan.replays_book:
        return Simulation(plan, check=check)
    from tapehouse.backtest.book.simulation import BookSimulation

    return BookSimulation(plan, check=check)


class Simulation:
    """With `check` off, look-ahead is not looked for: that is for code which has already passed."""

    replays_book = False
    event_log: EventLog | None = None
    outbox: Outbox | None = None

    def __init__(self, plan: Plan, *, check: bool = True) -> None:
        if plan.replays_book and not self.replays_book:
            raise InputError("The run replays the order book, which this command cannot do.")
        if not is_compiled(run_exchange):
            from tapehouse.backtest.compiling import compile_kernels

            compile_kernels()
        self.plan, self._check = plan, check
        settings = plan.settings
        self.markets = {listed: terms_of(feed, settings, plan.span) for listed, feed in plan.feeds.items()}
        instruments = [terms.instrument for terms in self.markets.values()]
        self.currency = wallet_currency(instruments)
        self.legs = list(make_legs(plan))

        first = self.markets[self.legs[0].history.instrument]
        balance = settings.balance
        if first.instrument.market == "inverse":
            balance /= first.feed.minutes.between(*plan.span).open[0]
        leverage = leverage_of(instruments, settings)
        legs = list(leg_terms(plan, self.legs, self.markets))
        self._connect(list(self.markets.values()), legs, settings.wallet or balance, leverage)
        for leg in self.legs:
            MockOrderManager(self.link, self.markets[leg.history.instrument].instrument)
        self.notes: list[str] = []
        self.gate: Gate | None = None
        self.gatekeeper: Gatekeeper | None = None
        self.schedules: list[Calls] = []
        self._trade_calls: dict[int, list[tuple[Callable[[Trade], None], int, int]]] = {}

    def _connect(self, markets: Sequence[Terms], legs: Sequence[LegTerms], balance: float, leverage: float) -> None:
        settings, span = self.plan.settings, self.plan.span
        self.exchange = SimulatedExchange(markets, legs, settings, span, balance, leverage)
        self.clock = Clock(span.start_ms)
        self.link = Link(self.exchange, self.clock, settings.exit_terms())

    def delays_ns(self, manager: MockOrderManager) -> Delays:
        return Delays(self.plan.settings.latency_ms * NS_PER_MS)

    def run(self) -> None:
        self.start()
        self.play(self.plan.span.start_ms, self.plan.span.end_ms)
        self.stop()

    def start(self) -> None:
        """Seat the strategies, and work out all that can be decided ahead."""
        for leg in self.legs:
            self._check_tape(leg)
        if self.plan.settings.has_gate:
            self._open_gate()
        with blaming_strategy(None):
            for index, leg in enumerate(self.legs):
                if leg.strategy is not None:
                    self._seat(index, leg, leg.strategy)
                    leg.strategy.on_start()
                    self._schedule(index, leg, leg.strategy)
            self._send_signals()

    def _check_tape(self, leg: RunLeg) -> None:
        """On a bar's path, an order from inside the minute would get a price that has already gone."""
        entry, listed, python = leg.entry, leg.history.instrument, leg.entry.program.python
        if not (entry.timeframe_ms % MINUTE_MS or (python and python.overrides("on_trade") and not self.replays_book)):
            return
        if leg.history.tape is None:
            raise DataError(f"{entry.name} acts inside minutes, but only bars are held for {listed}.")
        if self.replays_book:
            return
        if self.plan.settings.intrabar != "tape":
            raise InputError(f"{entry.name} acts inside minutes, so it needs intrabar = tape.")
        minutes = leg.history.minutes.between(*leg.window)
        reader = self.exchange.readers[list(self.markets).index(listed)]
        if len(lacking := minutes.time_ms[~reader.holds(minutes.time_ms) & (minutes.volume != 0)]):
            self.notes.append(
                f"{entry.name} acts inside minutes, but could not in the {len(lacking):,} minutes for which only bars "
                f"of {listed} are held, the first at {format_time(lacking[0])}."
            )

    def _send_signals(self) -> None:
        if not (decided := list(decide_ahead(self.plan, self.legs, check=self._check))):
            return
        tables = (to_requests(one.signals, one.times_ms, one.leg, self.link) for one in decided)
        requests = in_order_of_time([one.times_ms for one in decided], tables)
        for one in decided:
            self.exchange.state.rules.walks_every_minute |= bool(self.legs[one.leg].entry.timeframe_ms % MINUTE_MS)
        if self.event_log:
            self.event_log.note_signals(requests)
        if self.gatekeeper:
            for one in decided:
                self._send_from_python(one.leg, requests[requests["leg"] == one.leg])
            requests = requests[requests["action"] != Action.SIGNAL]
        self.exchange.set_signals(requests)

    def _open_gate(self) -> None:
        from tapehouse.backtest.gates import Gate, GateLeg

        legs = [
            GateLeg(leg.entry.name, leg.history, manager.market.is_inverse, leg.strategy)
            for leg, manager in zip(self.legs, self.link.managers, strict=True)
        ]
        self.gate = Gate(self.plan.settings, legs, self.plan.span.start_ms, self.plan.data)
        self.gatekeeper = Gatekeeper(self.gate, self.link)

    def _seat(self, index: int, leg: RunLeg, strategy: Strategy) -> None:
        entry, rules, cursors = leg.entry, self.exchange.state.rules, list[Cursor]()
        strategy._desks, strategy._notes = {}, self.notes
        others = [symbol for symbol, other in entry.others.items() if other != leg.history.instrument]
        desks: list[tuple[str, Desk]] = [(leg.history.instrument.symbol, strategy), *((one, Desk()) for one in others)]
        for offset, (symbol, desk) in enumerate(desks):
            manager, history = self.link.managers[index + offset], self.legs[index + offset].history
            check = check_indicator if self._check else None
            seat = Seat(history, entry.timeframe_ms, self.clock, check, rules.overlaps, cursors)
            if strategy.overrides("on_fill"):
                manager.on_fill, rules.reports_news = _following(cursors, strategy.on_fill), True
            if strategy.overrides("on_order"):
                manager.on_order, rules.reports_news = _following(cursors, strategy.on_order), True
            desk._sit(seat, self.event_log.watch(manager) if self.event_log else manager, manager.instrument)
            strategy._desks[symbol] = desk

    def _schedule(self, index: int, leg: RunLeg, strategy: Strategy) -> None:
        entry, rules, cursors = leg.entry, self.exchange.state.rules, strategy._seat.cursors
        own, timeframe_ms = strategy._seat.cursor(entry.timeframe_ms), entry.timeframe_ms
        first_ms = int(leg.bars.time_ms[leg.rows.start]) if leg.rows else NEVER
        if strategy.overrides("on_bar"):
            self.schedules.append(Calls(Call(strategy.on_bar, own, cursors), leg.rows))
        if strategy.overrides("scan"):
            close_ms = leg.bars.time_ms[leg.rows.start : leg.rows.stop] + timeframe_ms
            if strategy.scan_interval_candles < 1:
                raise StrategyError(f"{entry.name}'s scan_interval_candles must be 1 or more.")
            is_due = bucket_start(close_ms, strategy.scan_interval_candles * timeframe_ms) == close_ms
            self.schedules.append(
                Calls(Call(lambda _: strategy.scan(), own, cursors), np.flatnonzero(is_due) + leg.rows.start)
            )
        if not leg.rows and len(leg.bars) > entry.warmup_bars:
            first_ms = int(leg.bars.time_ms[entry.warmup_bars])
        first_ms = max(first_ms, leg.window.start_ms)
        if strategy.overrides("on_minute"):
            minutes = strategy._seat.cursor(MINUTE_MS)
            rows = range(*leg.history.minutes.time_ms.searchsorted([first_ms, leg.window.end_ms]))
            self.schedules.append(Calls(Call(strategy.on_minute, minutes, cursors), rows))
        if strategy.overrides("on_trade"):
            self.link.managers[index].market.reports_trades = True
            calls = self._trade_calls.setdefault(self.exchange.state.legs[index].market, [])
            calls.append((_following(cursors, strategy.on_trade), first_ms, leg.window.end_ms))
        rules.walks_every_minute |= bool(timeframe_ms % MINUTE_MS) or strategy.overrides("on_trade")

    def _send_from_python(self, index: int, requests: Records) -> None:
        """The gate has to see each entry at its own time."""
        leg, manager, is_entry = self.legs[index], self.link.managers[index], requests["action"] == Action.SIGNAL
        if not is_entry.all():
            self.notes.append(f"{leg.entry.name}'s weights were not put to scoring, the risk engine or a model.")
        waiting = deque(requests[is_entry])
        rows = leg.bars.time_ms.searchsorted(requests["time_ms"][is_entry] - leg.entry.timeframe_ms)
        cursor = Cursor(leg.bars, leg.entry.timeframe_ms, self.clock)
        call = Call(lambda _: place_signal(waiting.popleft(), manager, self.link), cursor, [cursor])
        self.schedules.append(Calls(call, rows))

    def play(self, after_ms: int, until_ms: int) -> None:
        """The bar loop. It enters the kernel only where something may have filled."""
        x, clock, wants_news = self.exchange.state, self.clock, self.exchange.state.rules.reports_news
        advance = self._advance_telling if wants_news or self._trade_calls else self.exchange.advance
        with blaming_strategy(clock), self.plan.data.lingering():
            for chunk in merged(self.schedules, after_ms + 1, until_ms):
                for now_ms, (function, cursor, cursors), row in chunk:
                    if now_ms > x.quiet_until_ms and advance(now_ms) == _ENDED:
                        return
                    clock.now_ms = now_ms
                    if len(cursors) > 1:
                        for follower in cursors:
                            if follower is not cursor:
                                follower.follow_clock()
                    cursor.count = row + 1
                    function(Bar(cursor.columns, row))
                    if wants_news:
                        self._tell_news()
            advance(until_ms)

    def _advance_telling(self, until_ms: int) -> int:
        """Advance the exchange, calling the strategies with each piece of news on the way."""
        exchange, link = self.exchange, self.link
        while True:
            stop = exchange.advance(until_ms)
            link.read_news()
            if stop == _HAS_NEWS or link.news:
                self.clock.now_ms, subject = exchange.state.now_ms, exchange.state.subject
                trade = self._last_trade(subject) if subject >= 0 else None
                self._tell_news()
                for call, first_ms, end_ms in self._trade_calls.get(subject, ()):
                    if trade and first_ms <= trade.time_ms < end_ms:
                        call(trade)
                        self._tell_news()
            if stop != _HAS_NEWS:
                return stop

    def _last_trade(self, market: int) -> Trade:
        tape, row = self.exchange.readers[market].batch, self.exchange.state.markets[market].minute.cursor - 1
        return Trade(
            tape.time_ms.item(row), tape.price.item(row), tape.quantity.item(row), tape.is_buyer_maker.item(row)
        )

    def _tell_news(self) -> None:
        link, news = self.link, self.link.news
        if link.state.rules.reports_news:
            link.flush()
        for told, (call, item) in enumerate(news):  # a call may add to the list
            if told > _MOST_NEWS:
                raise StrategyError("on_fill or on_order keeps placing orders that end at once, so time cannot go on.")
            call(item)
            link.flush()
        news.clear()

    def stop(self) -> None:
        self.exchange.finish()
        self.clock.now_ms = self.exchange.state.now_ms
        with blaming_strategy(self.clock):
            self.link.read_news()
            self._tell_news()
            for leg in self.legs:
                if leg.strategy is not None:
                    leg.strategy.on_stop()

    def release(self) -> None:
        """Cut the cycles that would keep the run's buffers until the garbage collector comes. It cannot go on after."""
        self.link.managers.clear()
        self.link.placed.clear()
        for leg in self.legs:
            if leg.strategy is not None:
                leg.strategy._desks.clear()


def _following(cursors: list[Cursor], function: Callable[[Any], None]) -> Callable[[Any], None]:
    """For a call that comes between bars: the strategy's views are first brought up to the clock."""

    def call(item: Any) -> None:
        for cursor in cursors:
            cursor.follow_clock()
        function(item)

    return call
