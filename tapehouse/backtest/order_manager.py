"""The OrderManager of a simulation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Unpack

from tapehouse.backtest.exchange import state
from tapehouse.backtest.exchange.driver import SimulatedExchange
from tapehouse.backtest.exchange.state import QUEUE_LENGTH, Action, Outcome, Stop, Ticket
from tapehouse.backtest.own_features import OwnFeatures
from tapehouse.core.errors import InputError
from tapehouse.core.instrument import Instrument
from tapehouse.core.ledger import FILL, ExitReason
from tapehouse.core.structs import packer
from tapehouse.trading.orders import EXIT_NAMES, ExitOptions, Fill, Order, Position, Status, checked_terms
from tapehouse.trading.views import Clock

# Plain ints: ctypes stores them faster than enum members.
_ORDER, _SIGNAL, _CANCEL, _HAS_NEWS = Action.ORDER.value, Action.SIGNAL.value, Action.CANCEL.value, Stop.HAS_NEWS.value
_EXIT_NAMES = frozenset(EXIT_NAMES)
_NOT_OWN_FIELDS = _EXIT_NAMES | {"features"}
_TIDY_EVERY_IDS = 200  # few enough that the ended orders never set off the garbage collector
_FLAT = Position()
_new = object.__new__
_pack_heading = packer(state.Request, "action", "leg", "order_id", "side")
_QUEUE_ROOM = QUEUE_LENGTH - 1  # the last place is for the request that finishes the run


class MockOrder(Order):
    """It reads its state from the exchange's ticket when asked, so an order that is never looked at costs little."""

    __slots__ = ("manager",)
    manager: MockOrderManager

    @property
    def _ticket(self) -> Ticket:
        link = self.manager.link
        link.flush()
        return link.exchange.tickets[self.id]

    @property
    def status(self) -> Status:
        ticket = self._ticket
        if not ticket.has_ended or ticket.outcome == Outcome.FILLED:
            return "filled" if ticket.has_ended else "open"
        return "cancelled" if ticket.outcome <= Outcome.UNFILLED_AT_END else "rejected"

    @property
    def is_open(self) -> bool:
        link = self.manager.link
        if link.state.queued:
            link.flush()
        return not link.exchange.has_ended[self.id]

    @property
    def reason(self) -> str | None:
        ticket = self._ticket
        return Outcome(ticket.outcome).name.lower() if ticket.has_ended and ticket.outcome != Outcome.FILLED else None

    @property
    def filled_quantity(self) -> float:
        return self._ticket.filled_quantity


class Link:
    """What the order managers of one run share: the queue to the exchange, and the news that comes back.

    Requests wait in the queue until the clock moves on, or until the strategy reads something that they may change.
    """

    def __init__(self, exchange: SimulatedExchange, clock: Clock, exit_plan: Mapping[str, float]) -> None:
        self.exchange, self.state, self.clock, self.exit_plan = exchange, exchange.state, clock, exit_plan
        self.managers: list[MockOrderManager] = []
        self.own_features = OwnFeatures()
        self.placed: dict[int, MockOrder] = {}
        """By id: every open order, and some that have ended."""
        self.news: list[tuple[Callable[[Any], None], Fill | Order]] = []
        """Calls that strategies are owed."""
        self.review: Callable[[MockOrderManager, int, dict[str, Any], bool], Order | None] | None = None
        """Sees each order first. It may change the terms, or give the order that is to stand in its place."""
        self.review_change: Callable[[MockOrder, dict[str, Any]], None] | None = None
        """Likewise sees, and may alter, each change to an open order."""
        self.tidy_at_id = 0
        self._queue = list(self.state.queue)
        self._fills_read = 0

    def next_request(self, action: int, leg: int, order_id: int = 0, side: int = 0) -> state.Request:
        x = self.state
        queued = x.queued
        if queued == _QUEUE_ROOM:
            self.sync()
            queued = 0
        if not queued:
            x.queue_ms, x.quiet_until_ms = self.clock.now_ms, 0
        x.queued = queued + 1
        request = self._queue[queued]
        _pack_heading(request, 0, action, leg, order_id, side)
        return request

    def flush(self) -> None:
        if self.state.queued:
            self.sync()

    def sync(self) -> None:
        """Bring the exchange up to the clock. It lags only over minutes in which nothing can fill."""
        while self.exchange.advance(self.clock.now_ms) == _HAS_NEWS:
            pass
        self.read_news()

    def tidy(self) -> None:
        """Forget the orders that have ended, and make room for more tickets."""
        self.sync()
        self.placed = {id: self.placed[id] for market in range(self.state.market_count) for id in self.open_ids(market)}
        self.tidy_at_id = self.state.last_order_id + _TIDY_EVERY_IDS + len(self.placed) + self.state.market_count
        # The exchange gives ids to orders of its own, but those have no tickets.
        if self.tidy_at_id >= len(self.exchange.tickets):
            self.exchange.make_tickets(2 * self.tidy_at_id)

    def open_ids(self, market: int) -> Iterator[int]:
        """Of the orders with tickets."""
        slot = self.state.markets[market].first_order
        while slot:
            order = self.state.orders[slot]
            if order.is_open and order.has_ticket:
                yield order.id
            slot = order.next

    def read_news(self) -> None:
        x = self.state
        if not x.rules.reports_news:
            return
        for row in self.exchange.fills[self._fills_read :] if x.fill_count > self._fills_read else ():
            manager = self.managers[row["leg"]]
            if manager.on_fill:
                fill = dict(zip(FILL.names or (), row.item(), strict=True))
                fill["symbol"] = manager.instrument.symbol
                fill["exit_reason"] = ExitReason(fill["reason"]).name.lower() if fill["reason"] >= 0 else None
                self.news.append((manager.on_fill, Fill(*(fill[name] for name in Fill._fields))))
        for order_id in x.endings[: x.ending_count]:
            order = self.placed.pop(order_id)
            if order.manager.on_order:
                self.news.append((order.manager.on_order, order))
        self._fills_read, x.ending_count = x.fill_count, 0


class MockOrderManager:
    """One leg's OrderManager over the simulated exchange. It checks and fills nothing itself."""

    def __init__(self, link: Link, instrument: Instrument) -> None:
        self.instrument, self.leg = instrument, len(link.managers)
        link.managers.append(self)
        leg = link.state.legs[self.leg]
        self.owner, self.market_index, self.market = leg.owner, leg.market, link.state.markets[leg.market]
        self.on_fill: Callable[[Fill], None] | None = None
        self.on_order: Callable[[Order], None] | None = None
        self.link, self._state, self._positions = link, link.state, link.state.positions
        self._position, self._position_at_fill = _FLAT, -1

    @property
    def position(self) -> Position:
        if self._state.queued:
            self.link.flush()
        if (fill_count := self.market.fill_count) != self._position_at_fill:
            self._position, self._position_at_fill = self._read_position(), fill_count
        return self._position

    def held_positions(self) -> Iterator[state.Position]:
        """The exchange's own records: one, or with `overlap` one for each open trade."""
        slot = self.market.first_position
        while slot:
            position = self._positions[slot]
            if position.owner == self.owner:
                yield position
            slot = position.next

    def _read_position(self) -> Position:
        net = gross = value = 0.0
        for held in self.held_positions():
            size, entry_ms = held.size, held.trade.entry_ms
            net, gross = net + held.side * size, gross + size
            value += (held.entry_value - value) * (size / gross)
        if not gross:
            return _FLAT
        price = -1 / value if self.market.is_inverse else value
        quantity = net / price if self.market.is_inverse else net
        return Position(quantity, price, entry_ms, net / self.instrument.contract_size)

    @property
    def open_orders(self) -> Sequence[Order]:
        link = self.link
        link.flush()
        placed = map(link.placed.__getitem__, link.open_ids(self.market_index))
        return [order for order in placed if order.manager is self]

    @property
    def wallet(self) -> float:
        self.link.sync()
        return self._state.wallet

    @property
    def equity(self) -> float:
        self.link.sync()
        return self._state.equity

    def place(self, side: int, terms: dict[str, Any], is_signal: bool = False) -> Order:
        link, x = self.link, self._state
        if link.exit_plan and side and "reduce_only" not in terms:
            terms = {**link.exit_plan, **terms}
        if link.review and (instead := link.review(self, side, terms, is_signal)):
            return instead
        order_id = x.last_order_id + 1
        if order_id > link.tidy_at_id:
            link.tidy()
            order_id = x.last_order_id + 1
        x.last_order_id = order_id
        request = link.next_request(_SIGNAL if is_signal else _ORDER, self.leg, order_id, side)
        for name in terms:
            if name in _NOT_OWN_FIELDS:
                self._write(request, terms)
                break
            setattr(request, name, terms[name])
        # Not through __init__: a market maker comes here millions of times, and that call is a tenth of the cost.
        order = link.placed[order_id] = _new(MockOrder)
        order.id, order.side, order.terms = order_id, side, terms
        order.is_signal, order.manager = is_signal, self
        return order

    def modify(
        self,
        order: Order,
        *,
        quantity: float | None = None,
        limit_price: float | None = None,
        stop_price: float | None = None,
    ) -> None:
        prices = {}
        for name, price in (("limit_price", limit_price), ("stop_price", stop_price)):
            if price is not None:
                if name not in order.terms:
                    raise InputError(f"The order has no {name} to modify. Cancel it and place another.")
                prices[name] = price
        terms = checked_terms(quantity, prices)
        if order.is_open:
            if self.link.review_change:
                self.link.review_change(self.link.placed[order.id], terms)
            order.terms.update(terms)
            self._write(self.link.next_request(Action.MODIFY, self._leg_of(order), order.id), terms)

    def cancel(self, order: Order) -> None:
        if order.id:
            self.link.next_request(_CANCEL, self._leg_of(order), order.id)

    def _leg_of(self, order: Order) -> int:
        """It may have been placed at another of the strategy's desks."""
        return order.manager.leg if isinstance(order, MockOrder) else self.leg

    def cancel_all(self) -> None:
        self.link.next_request(_CANCEL, self.leg)

    def set_exits(self, **exits: Unpack[ExitOptions]) -> None:
        terms = checked_terms(None, exits)
        for name in terms.keys() - _EXIT_NAMES:
            raise InputError(f"{name} is not an exit. Choose from: {', '.join(EXIT_NAMES)}.")
        self._write(self.link.next_request(Action.SET_EXITS, self.leg), terms)

    def _write(self, request: state.Request, terms: dict[str, Any]) -> None:
        for name, value in terms.items():
            if name == "features":
                request.tag = self.link.own_features.add_row(value)
            else:
                setattr(request.exits if name in _EXIT_NAMES else request, name, value)
