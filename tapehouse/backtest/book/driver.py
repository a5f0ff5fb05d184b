"""Python's hold on the compiled replay."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from tapehouse.backtest.account import Terms
from tapehouse.backtest.book.loop import FINISH, play, post
from tapehouse.backtest.book.settings import InstrumentSettings, latency_us_of
from tapehouse.backtest.book.state import MAX_IN_FLIGHT, Pause, QueueModel, Replay, Venue
from tapehouse.backtest.exchange.driver import LegTerms, SimulatedExchange
from tapehouse.backtest.exchange.state import Action, MarketFill
from tapehouse.backtest.order_manager import Link
from tapehouse.backtest.settings import Settings
from tapehouse.core.book import NS_PER_MS
from tapehouse.core.errors import InputError, StrategyError, did_you_mean
from tapehouse.core.ledger import PriceSource, Records
from tapehouse.core.structs import address_of, view_rows, zeroed
from tapehouse.trading.views import Trade
from tapehouse.warehouse.spans import Span

MAX_BOOKS = 256
_NS_PER_US = 1000


class BookExchange(SimulatedExchange):
    def __init__(
        self, markets: Sequence[Terms], legs: Sequence[LegTerms], settings: Settings, span: Span, **account: float
    ) -> None:
        if len(markets) > MAX_BOOKS:
            raise InputError(f"A replay takes at most {MAX_BOOKS} instruments; this one has {len(markets)}.")
        super().__init__(markets, legs, settings, span, **account)
        self.state.rules.market_fill = MarketFill.NEXT
        self.state.rules.enters_zones_by_candle = False
        self._sources, self._batches = dict[int, Iterator[Records]](), dict[int, Records]()

        [replay] = view_rows(Replay, zeroed(Replay))
        self.replay = replay
        self.replay_address, replay.exchange_address = address_of(replay), self.address
        venues = zeroed(Venue, len(markets))
        self._hold(replay.venues, venues)
        self.venues = list(view_rows(Venue, venues))
        own = _by_symbol(settings, [terms.instrument.symbol for terms in markets])
        for index, terms in enumerate(markets):
            self._open_venue(index, settings, own.get(terms.instrument.symbol.upper(), InstrumentSettings()))
            self.venues[index].opening_leg = next(at for at, leg in enumerate(legs) if leg.market == index)
        replay.lag_ns = max(venue.latency_ns for venue in self.venues)
        replay.now_ns, replay.end_ms = span.start_ms * NS_PER_MS, span.end_ms

    def _open_venue(self, index: int, settings: Settings, own: InstrumentSettings) -> None:
        market, venue = self.state.markets[index], self.venues[index]
        market.latency_ms, market.source = 0, PriceSource.BOOK
        venue.latency_ns = _NS_PER_US * latency_us_of(settings, own)
        venue.queue_model = QueueModel[own.queue_model or settings.queue_model]
        unit = market.contract_size if market.is_inverse else 1.0
        venue.opening_size = own.position * unit
        for side, count, position in (
            (venue.bids, own.max_order_count.bid, own.max_position.bid),
            (venue.asks, own.max_order_count.ask, own.max_position.ask),
        ):
            side.max_orders = np.inf if count is None else count
            side.max_size = np.inf if position is None else position * unit

    def add_events(self, market: int, batches: Iterator[Records]) -> None:
        """Whole messages, to follow those that the market was given before."""
        is_spent = self.venues[market].is_exhausted or market not in self._sources
        self._sources[market] = batches if is_spent else chain(self._sources[market], batches)
        self.venues[market].is_exhausted = False

    def attend_to(self, pause: int) -> None:
        """Give the kernel what it needs to go on after a Pause of NEEDS_EVENTS or above."""
        if pause == Pause.NEEDS_EVENTS:
            self._load_events(self.replay.subject)
        elif pause == Pause.BUFFER_FULL:
            self._make_room()
        else:
            raise StrategyError(f"Over {MAX_IN_FLIGHT} requests were on their way to one market at once.")

    def _load_events(self, market: int) -> None:
        venue = self.venues[market]
        if (batch := next(self._sources[market], None)) is None:
            venue.is_exhausted = True
        else:
            venue.cursor = 0
            self._batches[market] = np.ascontiguousarray(batch)
            self._hold(venue.events, self._batches[market])

    def last_trade(self, market: int) -> Trade:
        time_ns, _, price, quantity, _, taker_side, _ = self._batches[market].item(self.venues[market].cursor - 1)
        return Trade(time_ns // NS_PER_MS, price, quantity, taker_side < 0)

    def finish(self) -> None:
        while (pause := play(self.replay_address, FINISH)) != Pause.ENDED:
            self.attend_to(pause)


def _by_symbol(settings: Settings, symbols: Sequence[str]) -> dict[str, InstrumentSettings]:
    for symbol in settings.instruments:
        if symbol.upper() not in map(str.upper, symbols):
            raise InputError(
                f"instruments.{symbol} is set, but the run has no such symbol. {did_you_mean(symbol, symbols)}"
            )
    return {symbol.upper(): own for symbol, own in settings.instruments.items()}


class DelayedLink(Link):
    """A request changes nothing until it arrives, so there is never anything to catch up with."""

    exchange: BookExchange

    def flush(self) -> None:
        """What is queued is sent when the kernel next runs, and still at this time."""

    def sync(self) -> None:
        post(self.exchange.replay_address)
        self.read_news()

    def open_ids(self, market: int) -> Iterator[int]:
        """Those on their way to the exchange come last."""
        if self.state.queued:
            post(self.exchange.replay_address)
        yield from super().open_ids(market)
        venue = self.exchange.venues[market]
        for at in range(venue.arrived_count, venue.sent_count):
            request = venue.in_flight[at % MAX_IN_FLIGHT].request
            if request.action <= Action.SIGNAL and request.order_id:
                yield request.order_id
