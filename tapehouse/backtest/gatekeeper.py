"""Puts each entry before the run's Gate, and shows the gate the account."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tapehouse.backtest.order_manager import Link, MockOrder, MockOrderManager
from tapehouse.backtest.own_features import prefixed
from tapehouse.core.ledger import Records
from tapehouse.trading.entry_gate import Entry
from tapehouse.trading.orders import Order

if TYPE_CHECKING:
    from tapehouse.backtest.gates import Gate


class _RefusedOrder(Order):
    """It never reached the exchange, so it has no id."""

    __slots__ = ("_reason",)
    status = "rejected"
    filled_quantity = 0.0

    def __init__(self, side: int, terms: dict[str, Any], is_signal: bool, reason: str) -> None:
        super().__init__(0, side, terms, is_signal)
        self._reason = reason

    @property
    def reason(self) -> str:
        return self._reason


class Gatekeeper:
    """It is the gate's Account too: as it will stand once the entries already accepted have filled."""

    def __init__(self, gate: Gate, link: Link) -> None:
        self._gate, self._link = gate, link
        self._legs, self._overlaps = link.state.legs, link.state.rules.overlaps
        self.refusals: Counter[str] = Counter()
        self.equity, self.open_notional, self.open_trades = 0.0, 0.0, 0
        self._as_sized: dict[int, tuple[float, float]] = {}
        """By order id: the quantity and the distance to the stop, before the first change."""
        link.review, link.review_change = self.review, self.review_change

    @property
    def closed_trades(self) -> Records:
        return self._link.exchange.trades

    def review(self, manager: MockOrderManager, side: int, terms: dict[str, Any], is_signal: bool) -> Order | None:
        """Resize an entry in `terms`, or give the refused order that stands in its place."""
        link = self._link
        link.sync()
        held = self._held(manager, side)
        if (is_signal and held > 0) or self._only_reduces(manager, side, terms, is_signal):
            return None
        if not manager.market.price:
            return self._refuse(manager, _RefusedOrder(side, terms, is_signal, "outside_window"))

        self._count_exposure(manager, side, is_signal)
        price = _entry_price(manager, terms)
        target_price = terms.get("take_profit") or _level(price, side, terms.get("target_pct"))
        features = {prefixed(name): value for name, value in terms["features"].items()} if "features" in terms else {}
        entry = Entry(manager.leg, link.clock.now_ms, side, price, _stop(terms, side, price), target_price, features)
        quantity, refusal = self._gate.review(entry, self)
        if refusal:
            order = self._refuse(manager, _RefusedOrder(side, terms, is_signal, refusal))
            if held < 0:
                manager.place(0, {}, is_signal=True)
            return order
        if quantity is not None:
            terms.pop("contracts", None)
            terms["quantity"] = quantity + _closed_first(held, is_signal)
        return None

    def review_change(self, order: MockOrder, changes: dict[str, Any]) -> None:
        """An entry keeps the size that the risk engine gave it, less what it would risk beyond its stake."""
        manager, side, quantity = order.manager, order.side, order.quantity
        if not (self._gate.sizes_entries and quantity and (distance := _stop_distance(manager, side, order.terms))):
            return
        if self._only_reduces(manager, side, order.terms, order.is_signal):
            return
        sized, sized_at = self._as_sized.setdefault(order.id, (quantity, distance))
        share = sized_at / max(sized_at, _stop_distance(manager, side, order.terms | changes))
        settled = max(order.filled_quantity, _closed_first(self._held(manager, side), order.is_signal))
        changes["quantity"] = settled + (sized - settled) * share

    def _held(self, manager: MockOrderManager, side: int) -> float:
        """Base coin on `side`, and negative against it."""
        return 0.0 if self._overlaps else side * manager.position.quantity

    def _only_reduces(self, manager: MockOrderManager, side: int, terms: Mapping[str, Any], is_signal: bool) -> bool:
        leg = self._legs[manager.leg]
        if not side or "reduce_only" in terms or not (leg.may_buy if side > 0 else leg.may_sell):
            return True
        return not is_signal and (_quantity(manager, terms) or math.inf) <= -self._held(manager, side)

    def _refuse(self, manager: MockOrderManager, order: _RefusedOrder) -> Order:
        self.refusals[order.reason] += 1
        if manager.on_order:
            self._link.news.append((manager.on_order, order))
        return order

    def _count_exposure(self, asking: MockOrderManager, side: int, is_signal: bool) -> None:
        """Leaves out what this order would close or replace, and the trade that it would add to."""
        link, x = self._link, self._link.state
        self.equity, self.open_notional, self.open_trades = x.equity, x.open_notional, x.position_pool.open
        if self.open_trades and not self._overlaps:
            for position in asking.held_positions():
                self.open_trades -= 1
                if position.side != side:
                    self.open_notional -= position.size * _unit_notional(asking)
        opening = set()
        for market in range(x.market_count):
            for order_id in link.open_ids(market):
                waiting = link.placed[order_id]
                manager = waiting.manager
                is_replaced = manager is asking and is_signal and not self._overlaps
                if is_replaced or self._only_reduces(manager, waiting.side, waiting.terms, waiting.is_signal):
                    continue
                self.open_notional += self._unfilled_notional(waiting)
                if self._overlaps or (manager.position.is_flat and manager.owner != asking.owner):
                    opening.add(order_id if self._overlaps else manager.owner)
        self.open_trades += len(opening)

    def _unfilled_notional(self, order: MockOrder) -> float:
        manager = order.manager
        if (quantity := _quantity(manager, order.terms)) is None:
            return self.equity * self._legs[manager.leg].share
        return (quantity - order.filled_quantity) * (1.0 if manager.market.is_inverse else manager.market.price)


def _entry_price(manager: MockOrderManager, terms: Mapping[str, Any]) -> float:
    price: float = terms.get("limit_price") or terms.get("stop_price") or manager.market.price
    return min(max(price, terms["zone_low"]), terms["zone_high"]) if "zone_low" in terms else price


def _quantity(manager: MockOrderManager, terms: Mapping[str, Any]) -> float | None:
    """Base coin, where the order has a size."""
    if "contracts" not in terms:
        return terms.get("quantity")
    size: float = terms["contracts"] * manager.instrument.contract_size
    return size / (_entry_price(manager, terms) or math.nan) if manager.market.is_inverse else size


def _closed_first(held: float, is_signal: bool) -> float:
    """The part of an order's quantity that takes off the opposite position. A signal's is on top of its quantity."""
    return 0.0 if is_signal else max(-held, 0.0)


def _stop(terms: Mapping[str, Any], side: int, price: float) -> float | None:
    stop_pct = terms.get("stop_pct") or terms.get("hard_stop_pct") or terms.get("trailing_pct")
    return terms.get("stop_loss") or _level(price, -side, stop_pct)


def _stop_distance(manager: MockOrderManager, side: int, terms: Mapping[str, Any]) -> float:
    """0 without a stop."""
    price = _entry_price(manager, terms)
    return abs(price - (_stop(terms, side, price) or price))


def _level(price: float, direction: int, pct: float | None) -> float | None:
    return price * (1 + direction * pct / 100) if pct else None


def _unit_notional(manager: MockOrderManager) -> float:
    return 1 / manager.market.price if manager.market.is_inverse else manager.market.price
