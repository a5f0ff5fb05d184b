"""Every request of a run and what came of it, as the exchange saw them."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO, TypeVar, Unpack

from tapehouse.backtest.exchange.contracts import to_step
from tapehouse.backtest.order_manager import MockOrder, MockOrderManager
from tapehouse.core.book import NS_PER_MS
from tapehouse.core.ledger import Records
from tapehouse.core.times import format_ns
from tapehouse.trading.orders import ExitOptions, Fill, Order, Position

if TYPE_CHECKING:
    from tapehouse.backtest.simulation import Delays, Simulation

_News = TypeVar("_News", Fill, Order)
_SIDES = {1: "buy", -1: "sell", 0: "flat"}
_to_step = inspect.unwrap(to_step)  # the exchange's own rounding, uncompiled


class Event(NamedTuple):
    time_ns: int
    instrument: str
    account: str
    """The strategy."""
    order: int | None
    event: str
    """A request: place, modify, cancel, set_exits or signal. Or a result: fill, cancelled or rejected."""
    side: str | None = None
    price: float | None = None
    quantity: float | None = None
    liquidity: str | None = None
    fee: float | None = None
    reason: str | None = None


class EventLog:
    """It only listens, so a run gives the same result with it as without."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self.events: list[Event] = []
        self._watched: dict[int, _LoggedOrders] = {}

    def watch(self, manager: MockOrderManager) -> _LoggedOrders:
        """Returns what the strategy is to trade through. Call it once the manager has its `on_fill` and `on_order`."""
        if manager.leg not in self._watched:
            logged = self._watched[manager.leg] = _LoggedOrders(self, manager, self._simulation.delays_ns(manager))
            manager.on_fill = _both(logged.note_fill, manager.on_fill)
            manager.on_order = _both(logged.note_ending, manager.on_order)
            self._simulation.exchange.state.rules.reports_news = True
        return self._watched[manager.leg]

    def note_signals(self, requests: Records) -> None:
        managers, fields = self._simulation.link.managers, ["leg", "time_ms", "side", "limit_price", "quantity"]
        for leg in set(requests["leg"].tolist()):
            self.watch(managers[leg])
        for leg, time_ms, side, price, quantity in requests[fields].tolist():
            delays = self._simulation.delays_ns(managers[leg])
            time_ns = time_ms * NS_PER_MS + delays.bars + delays.request
            self.add(managers[leg], time_ns, None, "signal", _SIDES[side], price or None, quantity or None)

    def add(self, manager: MockOrderManager, time_ns: int, *fields: Any, **more: Any) -> None:
        account = self._simulation.legs[manager.leg].entry.name
        self.events.append(Event(time_ns, manager.instrument.symbol, account, *fields, **more))

    def write(self, file: TextIO) -> None:
        for event in sorted(self.events, key=attrgetter("time_ns")):
            print(json.dumps({"time": format_ns(event.time_ns), **event._asdict()}, default=float), file=file)


def _both(first: Callable[[_News], None], second: Callable[[_News], None] | None) -> Callable[[_News], None]:
    def call(news: _News) -> None:
        first(news)
        if second:
            second(news)

    return call


class _LoggedOrders:
    """An OrderManager that notes each request on its way to another."""

    def __init__(self, log: EventLog, manager: MockOrderManager, delays: Delays) -> None:
        self._log, self._manager, self._clock, self._delays = log, manager, manager.link.clock, delays

    @property
    def position(self) -> Position:
        return self._manager.position

    @property
    def open_orders(self) -> Sequence[Order]:
        return self._manager.open_orders

    @property
    def wallet(self) -> float:
        return self._manager.wallet

    @property
    def equity(self) -> float:
        return self._manager.equity

    def place(self, side: int, terms: dict[str, Any], is_signal: bool = False) -> Order:
        order = self._manager.place(side, terms, is_signal)
        self._note_request(order, "place")
        return order

    def modify(self, order: Order, **changes: float | None) -> None:
        was_open = order.is_open
        self._manager.modify(order, **changes)
        if was_open:
            self._note_request(order, "modify")

    def cancel(self, order: Order) -> None:
        if order.is_open:
            self._note_request(order, "cancel")
        self._manager.cancel(order)

    def cancel_all(self) -> None:
        for order in self.open_orders:
            self._note_request(order, "cancel")
        self._manager.cancel_all()

    def set_exits(self, **exits: Unpack[ExitOptions]) -> None:
        self._manager.set_exits(**exits)
        self._log.add(self._manager, self._arrival_ns, None, "set_exits")

    def note_fill(self, fill: Fill) -> None:
        time_ns = self._clock.now_ns - self._delays.news
        if time_ns // NS_PER_MS != fill.time_ms:
            time_ns = fill.time_ms * NS_PER_MS
        trade = _SIDES[fill.side], fill.price, fill.quantity, "maker" if fill.is_maker else "taker", fill.fee
        self._log.add(self._manager, time_ns, fill.order_id, "fill", *trade, reason=fill.exit_reason)

    def note_ending(self, order: Order) -> None:
        if order.status != "filled":
            self._note(self._clock.now_ns - self._delays.news, order, order.status, reason=order.reason)

    @property
    def _arrival_ns(self) -> int:
        return self._clock.now_ns + self._delays.request

    def _note_request(self, order: Order, event: str) -> None:
        """The order may be of another of the strategy's desks. One that the entry gate refused was never sent."""
        if isinstance(order, MockOrder):
            desk = self._log.watch(order.manager)
            desk._note(desk._arrival_ns, order, event)

    def _note(self, time_ns: int, order: Order, event: str, reason: str | None = None) -> None:
        market, price, quantity = self._manager.market, order.limit_price or order.stop_price, order.quantity
        price = price and float(_to_step(price, market.tick_size, -order.side))
        quantity = quantity and float(_to_step(quantity, 0 if market.is_inverse else market.lot_size, -1))
        self._log.add(
            self._manager, time_ns, order.id or None, event, _SIDES[order.side], price, quantity, reason=reason
        )
