"""Plays one market's events. Nearly all of a replay's time is spent here."""

from __future__ import annotations

import numpy as np

from tapehouse.backtest.book.matching import fill_by_trade, follow_update, side_of
from tapehouse.backtest.book.requests import open_starting_position
from tapehouse.backtest.book.state import Interest, Pause, Replay, Side, Venue, event_rows
from tapehouse.backtest.exchange.matching import is_awake
from tapehouse.backtest.exchange.positions import move_price
from tapehouse.backtest.exchange.state import Exchange, Market
from tapehouse.core.book import ASK, BID, NS_PER_MS, BookEventKind
from tapehouse.core.jit import subroutine
from tapehouse.core.ledger import Record
from tapehouse.core.order_book import apply_event, level_count, level_price, level_quantity, set_level


@subroutine
def set_time(x: Exchange, replay: Replay, venue: Venue, now_ns: int) -> None:
    replay.now_ns = now_ns
    x.now_ms = x.fill_ms = (now_ns - venue.latency_ns) // NS_PER_MS


@subroutine
def play_events(x: Exchange, replay: Replay, market: Market, venue: Venue, before_ns: int) -> None:
    """Whole messages, until one concerns an order, a limit or Python."""
    events, cursor, book = event_rows(venue.events), venue.cursor, venue.book
    before_ns -= venue.latency_ns
    hears_all = venue.interest == Interest.ALL
    was_reset, is_of_note = False, True  # an order may have taken from the best level since the last message
    while cursor < len(events):
        event = events[np.uint64(cursor)]
        if event.time_ns >= before_ns:
            break
        cursor += 1
        if event.kind == BookEventKind.TRADE:
            if _print_trade(x, replay, market, venue, event):
                break
            continue
        side = side_of(venue, event.side)
        venue.book_stamp, venue.bids.last_trade_price, venue.asks.last_trade_price = event.exchange_time_ns, 0.0, 0.0
        if event.kind != BookEventKind.LEVEL:
            apply_event(book, event)
            was_reset = is_of_note = True
        elif book.is_known:
            set_level(book, event.side, event.price, event.quantity)
            # Without a branch: whether an event is at the top, or ends a message, cannot be predicted.
            is_of_note |= event.side * (event.price - side.best_price) >= 0
            if (side.lowest_resting <= event.price) & (event.price <= side.highest_resting) & (not was_reset):
                follow_update(x, replay, market, venue, event, False)
        if event.is_last & (is_of_note | hears_all):
            if was_reset and book.is_known:
                follow_update(x, replay, market, venue, event, True)
            if _end_message(x, replay, market, venue, event, was_reset):
                break
            is_of_note = False
    venue.cursor = cursor
    set_time(x, replay, venue, events[cursor - 1].time_ns + venue.latency_ns)


@subroutine
def _print_trade(x: Exchange, replay: Replay, market: Market, venue: Venue, trade: Record) -> bool:
    """A trade is the price only for its own instant: it may trigger a stop, but the account is valued at the mid."""
    move_price(market, trade.price)
    if not 0 < trade.exchange_time_ns <= venue.book_stamp:
        side_of(venue, -trade.side).last_trade_price = trade.price
    if venue.book.is_known and is_awake(market, trade.price, trade.price):
        set_time(x, replay, venue, trade.time_ns + venue.latency_ns)
        fill_by_trade(x, replay, market, venue, trade)
        venue.is_unsettled |= venue.has_waiting_orders
    if not venue.is_unsettled:
        market.price = venue.book_price or trade.price
        venue.is_unsettled = not venue.safe_low < market.price < venue.safe_high
    if venue.reports_trades:
        venue.owed_call = Pause.TRADE
    return venue.is_unsettled or venue.reports_trades


@subroutine
def _end_message(x: Exchange, replay: Replay, market: Market, venue: Venue, last: Record, was_reset: bool) -> bool:
    book, bids, asks = venue.book, venue.bids, venue.asks
    bid = level_price(book, BID, 0) if level_count(book, BID) else 0.0
    ask = level_price(book, ASK, 0) if level_count(book, ASK) else np.inf
    has_moved = (bid != bids.best_price) | (ask != asks.best_price) | was_reset
    if venue.interest and (book.is_known or was_reset):
        has_resized = _note_quantity(bids, level_quantity(book, BID, 0))
        has_resized |= _note_quantity(asks, level_quantity(book, ASK, 0))
        if has_moved or venue.interest == Interest.ALL or (has_resized and venue.interest == Interest.TOP):
            venue.owed_call = Pause.BOOK
    if has_moved:
        bids.best_price, asks.best_price = bid, ask
        has_mid = bid > 0 and ask < np.inf
        venue.book_price = (bid + ask) / 2 if has_mid else ask if ask < np.inf else bid
        if venue.book_price:
            move_price(market, venue.book_price)
        if venue.opening_size and has_mid:
            set_time(x, replay, venue, last.time_ns + venue.latency_ns)
            open_starting_position(x, market, venue)
        venue.is_unsettled |= was_reset or not venue.safe_low < market.price < venue.safe_high
    venue.is_unsettled |= is_awake(market, min(market.price, ask), max(market.price, bid))
    return venue.is_unsettled or venue.owed_call != 0


@subroutine
def _note_quantity(side: Side, quantity: float) -> bool:
    has_changed, side.best_quantity = quantity != side.best_quantity, quantity
    return has_changed
