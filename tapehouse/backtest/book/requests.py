"""A request's way to the exchange, and the order and position limits that it meets there."""

from __future__ import annotations

import numpy as np

from tapehouse.backtest.book.matching import place_of, side_of
from tapehouse.backtest.book.state import MAX_IN_FLIGHT, Replay, Side, Venue, venue_rows
from tapehouse.backtest.exchange.contracts import NOISE, unit_value
from tapehouse.backtest.exchange.orders import end_order, new_order, report_outcome
from tapehouse.backtest.exchange.positions import find_position, increase, note_excursions, open_position
from tapehouse.backtest.exchange.requests import handle
from tapehouse.backtest.exchange.state import NEVER, UNSIZED, Action, Exchange, Market, Order, Outcome, Request
from tapehouse.core.book import NS_PER_MS
from tapehouse.core.jit import subroutine
from tapehouse.core.structs import copy


@subroutine
def send(x: Exchange, replay: Replay, request: Request) -> None:
    venue = venue_rows(replay.venues)[x.legs[request.leg].market]
    if x.has_ended:
        _turn_away(x, request, Outcome.OUTSIDE_WINDOW)
    elif venue.sent_count - venue.arrived_count == MAX_IN_FLIGHT:
        replay.is_flooded = True
    else:
        if venue.sent_count == venue.arrived_count:
            venue.sent_count = venue.arrived_count = 0  # keeps to the slots that are in the processor's cache
        sent = venue.in_flight[venue.sent_count % MAX_IN_FLIGHT]
        copy(sent.request, request)
        sent.arrives_ns = replay.now_ns + 2 * venue.latency_ns
        sent.request.time_ms = (replay.now_ns - replay.lag_ns) // NS_PER_MS
        venue.sent_count += 1


@subroutine
def send_queue(x: Exchange, replay: Replay) -> None:
    """Send what Python has asked for since the kernel last ran."""
    for index in range(x.queued):
        send(x, replay, x.queue[index])
        copy(x.queue[index], x.blank_request)
    x.queued = 0


@subroutine
def next_arrival_ns(venue: Venue) -> int:
    is_idle = venue.arrived_count == venue.sent_count
    return NEVER if is_idle else venue.in_flight[venue.arrived_count % MAX_IN_FLIGHT].arrives_ns


@subroutine
def _arriving(venue: Venue) -> Request:
    venue.arrived_count += 1
    return venue.in_flight[(venue.arrived_count - 1) % MAX_IN_FLIGHT].request


@subroutine
def receive(x: Exchange, replay: Replay, market: Market, venue: Venue) -> int:
    """Handle the next request. Returns the slot of the order that it placed, or 0."""
    request, last_id = _arriving(venue), x.last_order_id
    # The book, not the last price, says whether an order would take.
    is_post_only, request.post_only = request.post_only, False
    if venue.opening_size and market.price:
        open_starting_position(x, market, venue)
    handle(x, request)

    placed, slot = 0, market.first_order
    while slot:
        order = x.orders[slot]
        is_its_subject = order.id == request.order_id or order.id > last_id
        if is_its_subject and request.action != Action.CANCEL and not order.parent_id:
            if request.action != Action.MODIFY:
                placed, order.decision_ms = slot, request.time_ms
                place_of(replay, order, slot).is_post_only = is_post_only
            _hold_to_limits(x, market, side_of(venue, order.side), order)
        slot = order.next
    venue.is_unsettled = True
    return placed


@subroutine
def _hold_to_limits(x: Exchange, market: Market, limits: Side, order: Order) -> None:
    """The position that counts is what would be held, were every order on this side to fill."""
    if limits.max_orders == limits.max_size == np.inf:
        return
    count, slot = 0, market.first_order
    size = x.positions[find_position(x, market, order.leg, order.side)].size
    opposite = x.positions[find_position(x, market, order.leg, -order.side)].size
    while slot:
        other = x.orders[slot]
        is_alike = other.side == order.side and x.legs[other.leg].owner == x.legs[order.leg].owner
        if other.is_open and is_alike and not other.parent_id:
            count += 1
            opposite = 0.0 if other.closes_first else opposite
            size += 0.0 if other.reduce_only else _unfilled_size(x, market, other)
        slot = other.next
    if count > limits.max_orders:
        end_order(x, order, Outcome.TOO_MANY_ORDERS)
    elif not order.reduce_only and size * (1 - 1e3 * NOISE) - opposite > limits.max_size:
        end_order(x, order, Outcome.POSITION_LIMIT)


@subroutine
def _unfilled_size(x: Exchange, market: Market, order: Order) -> float:
    if order.size != UNSIZED:
        return order.size - order.filled
    budget = x.equity * x.legs[order.leg].share * x.rules.risk_multiplier
    return budget / abs(unit_value(market, order.limit_price or market.price))


@subroutine
def open_starting_position(x: Exchange, market: Market, venue: Venue) -> None:
    """It was there before the run, so it has no fill and pays no fee."""
    note_excursions(x, market)
    order = new_order(x, market, venue.opening_leg, 1 if venue.opening_size > 0 else -1, 0)
    position = x.positions[open_position(x, market, order, market.price)]
    increase(x, market, position, abs(venue.opening_size), unit_value(market, market.price))
    end_order(x, order, Outcome.FILLED)
    venue.opening_size, market.valued_at = 0.0, market.price
    market.fill_count += 1
    x.has_risk_changed = venue.is_unsettled = True


@subroutine
def drop_in_flight(x: Exchange, venue: Venue) -> None:
    while venue.arrived_count < venue.sent_count:
        _turn_away(x, _arriving(venue), Outcome.UNFILLED_AT_END)


@subroutine
def _turn_away(x: Exchange, request: Request, outcome: int) -> None:
    if request.action <= Action.REBALANCE.value:
        report_outcome(x, request.order_id, outcome)
