"""The life of an order: placed, arrived, changed, ended."""

from __future__ import annotations

import numpy as np

from tapehouse.backtest.exchange.contracts import to_step
from tapehouse.backtest.exchange.pools import take_slot
from tapehouse.backtest.exchange.state import NEVER, Exchange, Kind, Market, Order, Outcome, ticket_rows
from tapehouse.core.jit import subroutine
from tapehouse.core.structs import copy


@subroutine
def new_order(x: Exchange, market: Market, leg: int, side: int, ticket_id: int) -> Order:
    """A market order of no size, last in the market's list. Without a ticket it is given the next id."""
    slot = take_slot(x.order_pool, x.orders[x.order_pool.first_free].next)
    copy(x.orders[slot], x.orders[0])
    last = market.first_order
    while x.orders[last].next:
        last = x.orders[last].next
    if last:
        x.orders[last].next = slot
    else:
        market.first_order = slot

    order = x.orders[slot]
    x.last_order_id += ticket_id == 0
    order.id, order.has_ticket = ticket_id or x.last_order_id, ticket_id != 0
    order.leg, order.side, order.is_open = leg, side, True
    order.decision_ms = order.arrives_ms = x.now_ms
    order.cancels_ms = order.changes_ms = NEVER
    return order


@subroutine
def report_outcome(x: Exchange, ticket_id: int, outcome: int) -> None:
    x.outcomes[outcome] += 1
    if ticket_id:
        ticket = ticket_rows(x.tickets)[ticket_id]
        ticket.outcome, ticket.has_ended = outcome, True
        if x.rules.reports_news:
            x.endings[x.ending_count] = ticket_id
            x.ending_count += 1
            x.has_news = True


@subroutine
def end_order(x: Exchange, order: Order, outcome: int) -> None:
    """It stays in its list, so that a loop over the list can go on, until `refresh_orders`."""
    if order.is_open:
        order.is_open = False
        x.order_pool.open -= 1
        report_outcome(x, order.id * order.has_ticket, outcome)


@subroutine
def cancel_order(x: Exchange, market: Market, order: Order, outcome: int) -> None:
    if not market.latency_ms:
        end_order(x, order, outcome)
    elif x.now_ms + market.latency_ms < order.cancels_ms:
        order.cancels_ms, order.cancel_outcome = x.now_ms + market.latency_ms, outcome


@subroutine
def trail(market: Market, order: Order) -> None:
    """Bring a trailing stop up behind the current price."""
    if order.trail_from == 0 or order.side * (market.price - order.trail_from) < 0:
        order.trail_from = market.price
        distance = order.trail_distance + market.price * order.trail_pct / 100
        order.stop_price = to_step(market.price + order.side * distance, market.tick_size, -order.side)


@subroutine
def is_trailing(order: Order) -> bool:
    return order.kind == Kind.STOP and order.trail_pct + order.trail_distance > 0


@subroutine
def arrive(x: Exchange, market: Market, order: Order) -> None:
    order.has_arrived = True
    if is_trailing(order):
        trail(market, order)
    elif order.kind == Kind.LIMIT:
        order.is_taking = order.side * (order.limit_price - market.price) > 0
        if order.is_taking and order.post_only:
            end_order(x, order, Outcome.POST_ONLY_WOULD_TAKE)


@subroutine
def apply_change(x: Exchange, market: Market, order: Order) -> None:
    order.changes_ms = NEVER
    order.size = order.new_size or order.size
    order.limit_price = order.new_limit_price or order.limit_price
    order.stop_price = order.new_stop_price or order.stop_price
    if order.new_size and order.size <= order.filled:
        end_order(x, order, Outcome.FILLED)
    elif order.new_limit_price:
        arrive(x, market, order)
    order.new_size = order.new_limit_price = order.new_stop_price = 0.0


@subroutine
def deliver(x: Exchange, market: Market, time_ms: int) -> None:
    """Act on the requests that have reached the exchange by `time_ms`."""
    slot = market.first_order
    while slot:
        order = x.orders[slot]
        if order.is_open and not order.has_arrived and order.arrives_ms <= time_ms:
            arrive(x, market, order)
        if order.is_open and order.changes_ms <= time_ms:
            apply_change(x, market, order)
        if order.cancels_ms <= time_ms:
            end_order(x, order, order.cancel_outcome)
        slot = order.next
    refresh_orders(x, market)


@subroutine
def refresh_orders(x: Exchange, market: Market) -> None:
    """Drop the orders that have ended, and find the prices and the time that would next affect one."""
    below, above, wake_ms = -np.inf, np.inf, NEVER
    market.has_candle_zones = market.has_pending_reduction = False
    previous, slot = 0, market.first_order
    while slot:
        order = x.orders[slot]
        following = order.next
        if not order.is_open:
            if previous:
                x.orders[previous].next = following
            else:
                market.first_order = following
            order.next, x.order_pool.first_free = x.order_pool.first_free, slot
            slot = following
            continue

        wake_ms = min(wake_ms, order.cancels_ms, order.changes_ms)
        market.has_pending_reduction |= order.reduce_only and order.kind == Kind.MARKET
        if not order.has_arrived:
            wake_ms = min(wake_ms, order.arrives_ms)
        elif order.kind == Kind.MARKET or order.is_taking:
            below = np.inf
        elif order.kind == Kind.ZONE:
            market.has_candle_zones |= x.rules.enters_zones_by_candle
            if market.price < order.zone_low:
                above = min(above, order.zone_low)
            else:
                below = max(below, order.zone_high)
        else:
            level = order.limit_price if order.kind == Kind.LIMIT else order.stop_price
            if (order.side > 0) == (order.kind == Kind.LIMIT):
                below = max(below, level)
                above = min(above, order.trail_from or np.inf)
            else:
                above = min(above, level)
                below = max(below, order.trail_from or -np.inf)
        previous, slot = slot, following
    market.wake_below, market.wake_above, market.wake_ms = below, above, wake_ms
    market.is_stale = True
