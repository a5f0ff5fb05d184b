"""Tests that any OrderManager has to pass. They trade, so point them at a test network or a simulator.

Subclass OrderManagerConformance under a name that pytest collects, and give it a `broker` fixture.
"""

from __future__ import annotations

import math
from typing import Protocol

from tapehouse.trading.orders import Order, OrderManager


class Broker(Protocol):
    """A flat account with no orders, on a market that allows shorts and stays within 1% of `price`."""

    orders: OrderManager
    price: float
    quantity: float
    """A valid size, of which the account can afford three."""

    def settle(self) -> None:
        """Return once the exchange has acted on every request, and `orders` knows of it."""


def _resting(broker: Broker, side: int = 1) -> Order:
    return broker.orders.place(side, {"quantity": broker.quantity, "limit_price": broker.price * (1 - 0.03 * side)})


def _trade(broker: Broker, side: int, multiple: int = 1, *, is_signal: bool = False, **terms: object) -> Order:
    order = broker.orders.place(side, {"quantity": multiple * broker.quantity, **terms}, is_signal)
    broker.settle()
    return order


def _holds(broker: Broker, multiple: int) -> bool:
    return math.isclose(broker.orders.position.quantity, multiple * broker.quantity, rel_tol=0.02)


class OrderManagerConformance:
    def test_it_starts_flat(self, broker: Broker) -> None:
        assert broker.orders.position.is_flat
        assert not broker.orders.open_orders
        assert broker.orders.equity == broker.orders.wallet > 0

    def test_an_order_is_open_from_the_moment_it_is_placed(self, broker: Broker) -> None:
        first, second = _resting(broker), _resting(broker, -1)
        assert first.id != second.id
        assert (first.side, first.quantity, first.status, first.reason) == (1, broker.quantity, "open", None)
        assert list(broker.orders.open_orders) == [first, second]

    def test_a_limit_order_away_from_the_market_rests(self, broker: Broker) -> None:
        order = _resting(broker)
        broker.settle()
        assert (order.status, order.filled_quantity) == ("open", 0)
        assert list(broker.orders.open_orders) == [order]
        assert broker.orders.position.is_flat

    def test_a_market_order_fills_and_makes_a_position(self, broker: Broker) -> None:
        order = _trade(broker, -1)
        assert (order.status, order.reason) == ("filled", None)
        assert math.isclose(order.filled_quantity, broker.quantity, rel_tol=0.02)
        assert _holds(broker, -1)
        assert math.isclose(broker.orders.position.entry_price, broker.price, rel_tol=0.02)
        assert not broker.orders.open_orders

    def test_fills_net_into_one_position(self, broker: Broker) -> None:
        for side, multiple, held in ((1, 1, 1), (1, 1, 2), (-1, 3, -1), (1, 1, 0)):
            _trade(broker, side, multiple)
            assert _holds(broker, held)
        assert math.isclose(broker.orders.equity, broker.orders.wallet)

    def test_cancel_ends_one_order(self, broker: Broker) -> None:
        cancelled, kept = _resting(broker), _resting(broker)
        broker.orders.cancel(cancelled)
        broker.settle()
        assert (cancelled.status, kept.status) == ("cancelled", "open")
        assert list(broker.orders.open_orders) == [kept]

    def test_cancel_all_ends_every_order(self, broker: Broker) -> None:
        orders = [_resting(broker), _resting(broker, -1)]
        broker.orders.cancel_all()
        broker.settle()
        assert [order.status for order in orders] == ["cancelled", "cancelled"]
        assert not broker.orders.open_orders

    def test_modify_keeps_the_order_and_changes_its_terms(self, broker: Broker) -> None:
        order = _resting(broker)
        broker.settle()
        broker.orders.modify(order, quantity=2 * broker.quantity, limit_price=broker.price * 1.03)
        broker.settle()
        assert (order.status, order.quantity) == ("filled", 2 * broker.quantity)
        assert _holds(broker, 2)

    def test_an_order_that_has_ended_is_left_as_it_is(self, broker: Broker) -> None:
        order = _trade(broker, 1)
        broker.orders.modify(order, quantity=2 * broker.quantity)
        broker.orders.cancel(order)
        broker.settle()
        assert (order.status, order.quantity) == ("filled", broker.quantity)
        assert _holds(broker, 1)

    def test_an_order_that_breaks_a_rule_is_rejected_with_a_reason(self, broker: Broker) -> None:
        would_take = _trade(broker, 1, limit_price=broker.price * 1.03, post_only=True)
        unaffordable = _trade(broker, 1, 10**9)
        assert (would_take.status, unaffordable.status) == ("rejected", "rejected")
        assert would_take.reason
        assert unaffordable.reason
        assert broker.orders.position.is_flat

    def test_reduce_only_never_opens_a_position(self, broker: Broker) -> None:
        assert _trade(broker, -1, reduce_only=True).status == "rejected"
        _trade(broker, 1)
        _trade(broker, -1, 2, reduce_only=True)
        assert broker.orders.position.is_flat

    def test_a_signal_names_the_position_to_hold(self, broker: Broker) -> None:
        for side in (1, 1, -1):
            _trade(broker, side, is_signal=True)
            assert _holds(broker, side)

    def test_a_flat_signal_closes_the_position_and_cancels_entries(self, broker: Broker) -> None:
        _trade(broker, 1)
        entry = _resting(broker)
        broker.orders.place(0, {}, True)
        broker.settle()
        assert broker.orders.position.is_flat
        assert entry.status == "cancelled"

    def test_exits_are_not_among_the_open_orders(self, broker: Broker) -> None:
        _trade(broker, 1, stop_pct=3, target_pct=3)
        broker.orders.set_exits(stop_pct=4)
        broker.settle()
        assert not broker.orders.open_orders
        assert _holds(broker, 1)

    def test_a_target_that_is_reached_closes_the_position(self, broker: Broker) -> None:
        _trade(broker, 1)
        broker.orders.set_exits(take_profit=broker.price * 0.97)
        broker.settle()
        assert broker.orders.position.is_flat
