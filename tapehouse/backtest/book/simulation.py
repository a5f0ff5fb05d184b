"""One replay: the loop that calls strategies with book, trade, order, timer, message and bar events."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from heapq import heappop

from tapehouse.backtest.account import Terms
from tapehouse.backtest.book.channels import read_messages
from tapehouse.backtest.book.data import BookData
from tapehouse.backtest.book.driver import BookExchange, DelayedLink
from tapehouse.backtest.book.loop import play
from tapehouse.backtest.book.state import Interest, Pause, QueueModel
from tapehouse.backtest.book.switchboard import Agenda, Switchboard
from tapehouse.backtest.exchange.driver import LegTerms
from tapehouse.backtest.legs import RunLeg
from tapehouse.backtest.order_manager import MockOrderManager
from tapehouse.backtest.plan import Plan
from tapehouse.backtest.programs import blaming_strategy
from tapehouse.backtest.schedule import merged
from tapehouse.backtest.simulation import Delays, Simulation
from tapehouse.core.book import NS_PER_MS
from tapehouse.core.errors import InputError, StrategyError, did_you_mean
from tapehouse.core.times import MINUTE_MS, SECOND_MS
from tapehouse.trading.book_view import Book
from tapehouse.trading.events import Message
from tapehouse.trading.orders import Order
from tapehouse.trading.strategy import Strategy
from tapehouse.trading.views import Bar, Clock, Trade
from tapehouse.warehouse.spans import Span, subtract

_REACHED, _BOOK, _TRADE, _ENDED = Pause.REACHED.value, Pause.BOOK.value, Pause.TRADE.value, Pause.ENDED.value
_ACCEPTED, _NEEDS_EVENTS = Pause.ACCEPTED.value, Pause.NEEDS_EVENTS.value
_INTERESTS = {"prices": Interest.PRICES, "top": Interest.TOP, "all": Interest.ALL}
_MOST_CALLS_AT_ONE_TIME = 200_000


class ReplayClock(Clock):
    """`now_ns` is the strategy's time. `now_ms` trails it by the longest latency: bars are known up to there."""

    __slots__ = ("now_ns",)
    now_ns: int

    def __init__(self, now_ms: int) -> None:
        self.now_ms, self.now_ns = now_ms, now_ms * NS_PER_MS


class BookSimulation(Simulation):
    exchange: BookExchange
    clock: ReplayClock
    replays_book = True

    def __init__(self, plan: Plan, *, check: bool = True) -> None:
        if plan.settings.overlap:
            raise InputError("overlap would let trades share the same liquidity, so a book cannot be replayed with it.")
        super().__init__(plan, check=check)
        self._agenda, self._switchboards = Agenda(), list[Switchboard]()
        self._books = [
            Book(terms.instrument.symbol, venue.book)
            for terms, venue in zip(self.markets.values(), self.exchange.venues, strict=True)
        ]
        self._on_book: dict[int, list[Callable[[Book], None]]] = defaultdict(list)
        self._on_trade: dict[int, list[Callable[[Trade], None]]] = defaultdict(list)
        self._on_accept: dict[int, Callable[[Order], None]] = {}
        self._unheard: Counter[str] = Counter()
        self._calls_at_one_time = self._read_until_ms = self._followed_until_ms = 0
        for message in read_messages(plan.settings.message_inputs, plan.span):
            self.deliver(message)

    def _connect(self, markets: Sequence[Terms], legs: Sequence[LegTerms], balance: float, leverage: float) -> None:
        settings, span = self.plan.settings, self.plan.span
        self.markets = {listed: self._with_tick(terms) for listed, terms in self.markets.items()}
        markets = list(self.markets.values())
        self.exchange = BookExchange(markets, legs, settings, span, balance=balance, leverage=leverage)
        for terms, venue in zip(markets, self.exchange.venues, strict=True):
            if venue.opening_size < 0 and terms.instrument.market == "spot":
                raise InputError(f"{terms.instrument} is spot, so it cannot start with a short position.")
        self.clock = ReplayClock(span.start_ms)
        self.link = DelayedLink(self.exchange, self.clock, settings.exit_terms())

    def _with_tick(self, terms: Terms) -> Terms:
        """An order between two ticks would be first in a queue that cannot exist."""
        if terms.instrument.tick_size or self.plan.settings.tick_size is not None:
            return terms
        tick_size = self._data.tick_size(terms.feed.instrument, self.plan.span)
        return replace(terms, instrument=replace(terms.instrument, tick_size=tick_size))

    @property
    def _data(self) -> BookData:
        return self.plan.data.with_books

    def delays_ns(self, manager: MockOrderManager) -> Delays:
        latency_ns = self.exchange.venues[manager.market_index].latency_ns
        return Delays(latency_ns, latency_ns, self.exchange.replay.lag_ns)

    def deliver(self, message: Message) -> None:
        """At its time, to each strategy that has its channel open by then."""

        def hand_over() -> None:
            listeners = [board for board in self._switchboards if message.channel in board.channels]
            self._unheard[message.channel] += not listeners
            for board in listeners:
                board.strategy.on_message(message)

        self._agenda.add(message.time_ns, hand_over)

    def _publish(self, message: Message) -> None:
        if self.outbox:
            self.outbox.write(message)

    def _seat(self, index: int, leg: RunLeg, strategy: Strategy) -> None:
        super()._seat(index, leg, strategy)
        strategy._switchboard = board = Switchboard(strategy, leg.entry.name, self.clock, self._agenda, self._publish)
        self._switchboards.append(board)
        for manager, (symbol, desk) in zip(self.link.managers[index:], strategy._desks.items(), strict=False):
            market, venue = manager.market_index, self.exchange.venues[manager.market_index]
            desk.book = self._books[market]
            if strategy.overrides("on_book"):
                self._on_book[market].append(strategy.on_book)
            if strategy.overrides("on_trade" if desk is strategy else "on_other_trade"):
                venue.reports_trades = True
                on_trade = strategy.on_trade if desk is strategy else partial(strategy.on_other_trade, symbol)
                self._on_trade[market].append(on_trade)
            if strategy.overrides("on_accept"):
                self.exchange.replay.reports_acceptance = True
                self._on_accept[manager.leg] = strategy.on_accept

    def _schedule(self, index: int, leg: RunLeg, strategy: Strategy) -> None:
        super()._schedule(index, leg, strategy)
        if strategy.book_updates not in _INTERESTS:
            hint = did_you_mean(str(strategy.book_updates), _INTERESTS)
            raise StrategyError(f"{leg.entry.name}'s book_updates cannot be {strategy.book_updates!r}. {hint}")
        if strategy.overrides("on_book"):
            for manager in self.link.managers[index : index + len(strategy._desks)]:
                venue = self.exchange.venues[manager.market_index]
                venue.interest = max(venue.interest, _INTERESTS[strategy.book_updates])

    def play(self, after_ms: int, until_ms: int) -> None:
        lag_ns = self.exchange.replay.lag_ns
        span = Span(self._read_until_ms or after_ms, self._horizon_ms(until_ms))
        for market, listed in enumerate(self.markets):
            self.exchange.add_events(market, self._data.events(listed, span, self._read_until_ms > 0))
        self._read_until_ms, self._followed_until_ms = span.end_ms, 0
        with blaming_strategy(self.clock):
            self._tell_news()
            for chunk in merged(self.schedules, after_ms + 1, until_ms):
                for close_ms, (function, cursor, _), row in chunk:
                    if not self._play_until(close_ms * NS_PER_MS + lag_ns):
                        return
                    function(Bar(cursor.columns, row))
                    self._tell_news()
            self._play_until(until_ms * NS_PER_MS + lag_ns)

    def _horizon_ms(self, until_ms: int) -> int:
        return until_ms

    def _play_until(self, until_ns: int) -> bool:
        """False once the run has ended. A quoting strategy goes round this loop millions of times."""
        exchange, clock, due, news = self.exchange, self.clock, self._agenda.due, self.link.news
        replay, address, lag_ns = exchange.replay, exchange.replay_address, exchange.replay.lag_ns
        x, wants_news, fills_read = exchange.state, exchange.state.rules.reports_news, 0
        while True:
            due_ns, _, _ = due[0]
            pause = play(address, due_ns if due_ns < until_ns else until_ns)
            if pause >= _NEEDS_EVENTS:
                exchange.attend_to(pause)
                continue
            now_ns = replay.now_ns
            if now_ns == clock.now_ns:
                self._note_standstill()
            else:
                clock.now_ns, clock.now_ms, self._calls_at_one_time = now_ns, (now_ns - lag_ns) // NS_PER_MS, 0
            if clock.now_ms >= self._followed_until_ms:
                self._follow_clock()
            if pause == _ACCEPTED:
                self._tell_acceptance(replay.subject)
            if wants_news and (x.ending_count or x.fill_count > fills_read):
                fills_read = x.fill_count
                self.link.read_news()
            if news:
                self._tell_news()
            if pause == _REACHED:
                if due_ns > until_ns:
                    return True
                _, _, call = heappop(due)
                call()
            elif pause == _BOOK:
                book = self._books[replay.subject]
                for on_book in self._on_book[replay.subject]:
                    on_book(book)
            elif pause == _TRADE:
                trade = exchange.last_trade(replay.subject)
                for on_trade in self._on_trade[replay.subject]:
                    on_trade(trade)
            elif pause == _ENDED:
                return False
            if news:
                self._tell_news()

    def _follow_clock(self) -> None:
        """Bring the strategies' bars up to the clock. No other bar closes before the next whole second."""
        for board in self._switchboards:
            for cursor in board.strategy._seat.cursors:
                cursor.follow_clock()
        self._followed_until_ms = (self.clock.now_ms // SECOND_MS + 1) * SECOND_MS

    def _tell_acceptance(self, order_id: int) -> None:
        order = self.link.placed[order_id]
        manager = order.manager
        if order.status != "rejected" and manager.leg in self._on_accept:
            self.link.news.append((self._on_accept[manager.leg], order))

    def _note_standstill(self) -> None:
        self._calls_at_one_time += 1
        if self._calls_at_one_time > _MOST_CALLS_AT_ONE_TIME:
            raise StrategyError("The strategy keeps answering its own events at once, so time cannot go on.")

    def stop(self) -> None:
        super().stop()
        self.notes[:0] = self._assumptions()

    def _assumptions(self) -> Iterator[str]:
        yield "The recorded book does not react to the strategy's orders, and their places in its queues are estimates."
        for listed, venue in zip(self.markets, self.exchange.venues, strict=True):
            latency_ms, model = venue.latency_ns / NS_PER_MS, QueueModel(venue.queue_model).name
            yield f"{listed} has a latency of {latency_ms:g} ms each way, and the queue model {model}."
            if not listed.tick_size and self.plan.settings.tick_size is None:
                tick_size = self.markets[listed].instrument.tick_size
                yield (
                    f"The rules of {listed} are not known. Its tick, {tick_size:g}, was read from its book."
                    if tick_size
                    else f"Set tick_size: without it, an order between the levels of {listed} has no queue ahead of it."
                )
            if gaps := subtract(self.plan.span, self._data.book_spans(listed)):
                minutes = sum(gap.end_ms - gap.start_ms for gap in gaps) // MINUTE_MS
                yield f"The book of {listed} is unknown for {minutes:,} minutes of the run, in which nothing fills."
        for channel, count in (+self._unheard).items():
            yield f"Messages dropped because no strategy had opened the channel {channel!r}: {count:,}."
