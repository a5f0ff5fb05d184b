"""The OrderManager of a simulation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Unpack

from tapehouse.backtest.exchange import state
from tapehouse.backtest.exchange.driver import SimulatedExchange
from tapehouse.backtest.exchange.state import Action, Outcome, Stop
from tapehouse.backtest.own_features import OwnFeatures
from tapehouse.core.errors import InputError
from tapehouse.core.instrument import Instrument
from tapehouse.core.ledger import ExitReason
from tapehouse.trading.orders import EXIT_NAMES, ExitOptions, Fill, Order, Position, Status, checked_terms
from tapehouse.trading.views import Clock

# Plain ints: ctypes stores them faster than enum members.
_ORDER, _SIGNAL, _CANCEL, _HAS_NEWS = Action.ORDER.value, Action.SIGNAL.value, Action.CANCEL.value, Stop.HAS_NEWS.value
_EXIT_NAMES = frozenset(EXIT_NAMES)


def _ending(outcome: Outcome) -> tuple[Status, str | None]:
    if outcome == Outcome.FILLED:
        return "filled", None
    return "cancelled" if outcome <= Outcome.UNFILLED_AT_END else "rejected", outcome.name.lower()


_ENDINGS = [_ending(outcome) for outcome in Outcome]


class Link:
    """What the order managers of one run share: the way to the exchange, and the news that comes back."""

    def __init__(self, exchange: SimulatedExchange, clock: Clock, exit_plan: Mapping[str, float]) -> None:
        self.exchange, self.clock, self.exit_plan = exchange, clock, exit_plan
        self.state, self.request, self._endings = exchange.state, exchange.state.request, exchange.state.endings
        self.managers: list[MockOrderManager] = []
        self.own_features = OwnFeatures()
        self.open_orders: dict[int, tuple[Order, MockOrderManager]] = {}
        self.news: list[tuple[Callable[[Any], None], Fill | Order]] = []
        """Calls that strategies are owed."""
        self.review: Callable[[MockOrderManager, Order], Order | None] | None = None
        """Gives the order to send in an entry's place, if any."""
        self._fills_read = 0

    def send(self) -> None:
        """Bring the exchange up to the clock, have it act on `request`, and read what has come of it."""
        while self.exchange.advance(self.clock.now_ms) == _HAS_NEWS:
            pass
        self.read_news()

    def read_news(self) -> None:
        x = self.state
        if x.fill_count > self._fills_read:
            self._read_fills()
        if count := x.ending_count:
            x.ending_count = 0
            for ending in self._endings[:count]:
                order_id = ending.order_id
                if known := self.open_orders.pop(order_id, None):
                    order, manager = known
                    order.status, order.reason = _ENDINGS[ending.outcome]
                    if manager.on_order:
                        self.news.append((manager.on_order, order))

    def _read_fills(self) -> None:
        fills = self.exchange.fills[self._fills_read :]
        self._fills_read += len(fills)
        names = ("leg", "order_id", "time_ms", "side", "price", "quantity", "fee", "is_maker", "reason")
        for leg, order_id, time_ms, side, price, quantity, fee, is_maker, reason in zip(
            *(fills[name].tolist() for name in names), strict=True
        ):
            manager = self.managers[leg]
            manager.owner.known_position = None
            if known := self.open_orders.get(order_id):
                order, _ = known
                order.filled_quantity += quantity
            if manager.on_fill:
                exit_reason = ExitReason(reason).name.lower() if reason >= 0 else None
                fill = Fill(
                    manager.instrument.symbol, order_id, time_ms, side, price, quantity, fee, is_maker, exit_reason
                )
                self.news.append((manager.on_fill, fill))


class MockOrderManager:
    """One leg's OrderManager over the simulated exchange. It checks and fills nothing itself."""

    def __init__(self, link: Link, instrument: Instrument) -> None:
        self.instrument, self.leg = instrument, len(link.managers)
        link.managers.append(self)
        leg = link.state.legs[self.leg]
        self.owner, self.market = link.managers[leg.owner], link.state.markets[leg.market]
        self.known_position: Position | None = None
        self.on_fill: Callable[[Fill], None] | None = None
        self.on_order: Callable[[Order], None] | None = None
        self._link, self._request = link, link.request

    @property
    def position(self) -> Position:
        owner = self.owner
        if owner.known_position is None:
            owner.known_position = self._read_position()
        return owner.known_position

    def held_positions(self) -> Iterator[state.Position]:
        """The exchange's own records: one, or with `overlap` one for each open trade."""
        slot = self.market.first_position
        while slot:
            position = self._link.state.positions[slot]
            if position.owner == self.owner.leg:
                yield position
            slot = position.next

    def _read_position(self) -> Position:
        held = list(self.held_positions())
        if not held:
            return Position()
        size = sum(position.side * position.size for position in held)
        value = sum(position.size * position.entry_value for position in held) / sum(one.size for one in held)
        value = held[0].entry_value if len(held) == 1 else value
        price = -1 / value if self.market.is_inverse else value
        quantity = size / price if self.market.is_inverse else size
        return Position(quantity, price, held[-1].trade.entry_ms, size / self.instrument.contract_size)

    @property
    def open_orders(self) -> Sequence[Order]:
        return [order for order, manager in self._link.open_orders.values() if manager is self]

    @property
    def wallet(self) -> float:
        self._link.send()
        return self._link.state.wallet

    @property
    def equity(self) -> float:
        self._link.send()
        return self._link.state.equity

    def submit(self, order: Order) -> Order:
        link, sent = self._link, order
        if link.exit_plan and order.side and "reduce_only" not in order.terms:
            order.terms = {**link.exit_plan, **order.terms}
        if link.review:
            reviewed = link.review(self, order)
            if reviewed is None:
                return order
            sent = reviewed
        request = self._write(_SIGNAL if sent.is_signal else _ORDER, sent.terms)
        request.side = sent.side
        # No order is made while the exchange catches up with the clock: it lags only over quiet minutes.
        sent.id = order.id = link.state.last_order_id + 1
        link.open_orders[sent.id] = sent, self
        link.send()
        return order

    def modify(
        self,
        order: Order,
        *,
        quantity: float | None = None,
        limit_price: float | None = None,
        stop_price: float | None = None,
    ) -> None:
        terms = checked_terms({"quantity": quantity, "limit_price": limit_price, "stop_price": stop_price})
        for name in terms.keys() - order.terms.keys() - {"quantity"}:
            raise InputError(f"The order has no {name} to modify. Cancel it and place another.")
        if order.is_open:
            order.terms.update(terms)
            self._write(Action.MODIFY, terms).order_id = order.id
            self._link.send()

    def cancel(self, order: Order) -> None:
        if order.is_open:
            self._write(_CANCEL, {}).order_id = order.id
            self._link.send()

    def cancel_all(self) -> None:
        self._write(_CANCEL, {})
        self._link.send()

    def set_exits(self, **exits: Unpack[ExitOptions]) -> None:
        terms = checked_terms(exits)
        for name in terms.keys() - _EXIT_NAMES:
            raise InputError(f"{name} is not an exit. Choose from: {', '.join(EXIT_NAMES)}.")
        self._write(Action.SET_EXITS, terms)
        self._link.send()

    def _write(self, action: int, terms: Mapping[str, Any]) -> state.Request:
        request = self._request
        request.action = action
        request.leg = self.leg
        for name, value in terms.items():
            if name in _EXIT_NAMES:
                setattr(request.exits, name, value)
            elif name == "features":
                request.tag = self._link.own_features.add_row(value)
            elif name == "contracts":
                request.size = value * self.instrument.contract_size
            else:
                setattr(request, name, value)
        return request
