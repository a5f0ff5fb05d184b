"""Which orders a book or a trade fills."""

from __future__ import annotations

import numpy as np

from tapehouse.backtest.book.queues import follow_level, follow_trade, join
from tapehouse.backtest.book.state import Place, Replay, Side, Venue
from tapehouse.backtest.exchange.contracts import add_sizes, to_quantity, to_size, to_step
from tapehouse.backtest.exchange.execution import execute
from tapehouse.backtest.exchange.matching import trigger
from tapehouse.backtest.exchange.orders import end_order, refresh_orders
from tapehouse.backtest.exchange.state import Exchange, Kind, Market, Order, Outcome
from tapehouse.backtest.exchange.walk import has_room
from tapehouse.core.book import BID
from tapehouse.core.jit import subroutine
from tapehouse.core.ledger import Record
from tapehouse.core.order_book import level_price, level_quantity, quantity_at, set_level


@subroutine
def side_of(venue: Venue, side: int) -> Side:
    return venue.bids if side == BID else venue.asks


@subroutine
def place_of(replay: Replay, order: Order, slot: int) -> Place:
    place = replay.places[slot]
    if place.order_id != order.id:
        place.order_id, place.turn, place.is_post_only = order.id, 0, False
    return place


@subroutine
def _is_resting(order: Order, place: Place) -> bool:
    """A new price or a larger size has lost its place."""
    is_the_same = place.order_id == order.id and place.price == order.limit_price and order.size <= place.size
    return order.is_open and place.turn > 0 and is_the_same


@subroutine
def settle_orders(x: Exchange, replay: Replay, market: Market, venue: Venue) -> None:
    """Match every order against the book as it stands. It leaves the venue unsettled where the buffers ran out."""
    slot = market.first_order if venue.book.is_known else 0
    while slot:
        order = x.orders[slot]
        if order.is_open:
            trigger(x, market, order)
            place = place_of(replay, order, slot)
            if _is_resting(order, place):
                place.size = order.size
                _meet_opposite_quote(x, market, venue, order)
            elif order.kind == Kind.MARKET or order.kind == Kind.LIMIT:
                _take(x, market, venue, order, place.is_post_only)
                if not has_room(x):
                    return
                if order.kind == Kind.LIMIT:
                    replay.last_turn += 1
                    place.turn, place.price, place.size = replay.last_turn, order.limit_price, order.size
                    order.is_taking = False
                    join(place, quantity_at(venue.book, order.side, order.limit_price), venue.book_stamp)
        slot = order.next
    refresh_orders(x, market)
    _note_resting_prices(x, replay, market, venue)
    venue.is_unsettled = False


@subroutine
def _note_resting_prices(x: Exchange, replay: Replay, market: Market, venue: Venue) -> None:
    venue.bids.lowest_resting = venue.asks.lowest_resting = np.inf
    venue.bids.highest_resting = venue.asks.highest_resting = 0.0
    venue.has_waiting_orders = False
    slot = market.first_order
    while slot:
        order = x.orders[slot]
        if _is_resting(order, replay.places[slot]):
            side = side_of(venue, order.side)
            side.lowest_resting = min(side.lowest_resting, order.limit_price)
            side.highest_resting = max(side.highest_resting, order.limit_price)
        else:
            venue.has_waiting_orders = True
        slot = order.next


@subroutine
def _take(x: Exchange, market: Market, venue: Venue, order: Order, is_post_only: bool) -> None:
    """Walk the book as far as the order's limit."""
    side, traded_at = order.side, side_of(venue, -order.side).last_trade_price
    while order.is_open and has_room(x):
        price = level_price(venue.book, -side, 0)
        if not side * ((order.limit_price or side * np.inf) - price) >= 0:
            break
        if traded_at and side * (traded_at - price) > 0:
            set_level(venue.book, -side, price, 0.0)
        elif is_post_only:
            end_order(x, order, Outcome.POST_ONLY_WOULD_TAKE)
        else:
            market.valued_at = market.price
            _fill_from_best_level(x, market, venue, order, False)


@subroutine
def _meet_opposite_quote(x: Exchange, market: Market, venue: Venue, order: Order) -> None:
    margin = order.side * (order.limit_price - level_price(venue.book, -order.side, 0))
    if margin >= 0:
        market.valued_at = order.limit_price
        if margin > 0:
            execute(x, market, order, order.limit_price, np.inf, True)
        else:
            _fill_from_best_level(x, market, venue, order, True)


@subroutine
def _fill_from_best_level(x: Exchange, market: Market, venue: Venue, order: Order, is_maker: bool) -> None:
    """What the order takes stays gone until the level next updates."""
    side = -order.side
    price = level_price(venue.book, side, 0)
    offered = to_step(to_size(market, level_quantity(venue.book, side, 0), price), market.lot_size, -1)
    if offered > 0:
        offered = add_sizes(market, offered, -execute(x, market, order, price, offered, is_maker))
    set_level(venue.book, side, price, to_quantity(market, offered, price))


@subroutine
def follow_update(x: Exchange, replay: Replay, market: Market, venue: Venue, event: Record, is_whole: bool) -> None:
    """Move the queues of the level that `event` has set or, after a `is_whole` snapshot, of every level."""
    slot = market.first_order
    while slot:
        order, place = x.orders[slot], replay.places[slot]
        if _is_resting(order, place) and (is_whole or (order.side == event.side and place.price == event.price)):
            follow_level(place, venue.queue_model, quantity_at(venue.book, order.side, place.price), event)
        slot = order.next


@subroutine
def fill_by_trade(x: Exchange, replay: Replay, market: Market, venue: Venue, trade: Record) -> None:
    """Fill the resting orders that the trade went through and then, in their turn, those at its price."""
    taken, turn = 0.0, 0
    slot = _next_in_turn(x, replay, market, trade, turn)
    while slot:
        order, place = x.orders[slot], replay.places[slot]
        turn, available = place.turn, np.inf
        if place.price == trade.price:
            reaching = to_size(market, follow_trade(place, trade), trade.price)
            available = to_step(add_sizes(market, to_step(reaching, market.lot_size, -1), -taken), market.lot_size, -1)
        if available > 0:
            market.valued_at = place.price
            taken += execute(x, market, order, place.price, available, True)
            place.size, venue.is_unsettled = order.size, True
        slot = _next_in_turn(x, replay, market, trade, turn)


@subroutine
def _next_in_turn(x: Exchange, replay: Replay, market: Market, trade: Record, after_turn: int) -> int:
    found, slot = 0, market.first_order
    while slot:
        order, place = x.orders[slot], replay.places[slot]
        is_reached = order.side == -trade.side and order.side * (order.limit_price - trade.price) >= 0
        # A trade from before the book that the order joined came too early for it, however late it was received.
        is_waiting = _is_resting(order, place) and not 0 < trade.exchange_time_ns < place.joined_stamp
        if (
            is_reached
            and is_waiting
            and after_turn < place.turn
            and (not found or place.turn < replay.places[found].turn)
        ):
            found = slot
        slot = order.next
    return found
