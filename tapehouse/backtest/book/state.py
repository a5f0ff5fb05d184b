"""What a replay adds to the exchange's record.

With a constant latency L, what a strategy knows at its time T is the exchange as it stood at T − L, and what it sends
arrives at T + L. So one book and one account serve both: each market's exchange runs L behind the strategy's clock,
and a request waits 2L. Every time here is on the strategy's clock, unless its name says otherwise.
"""

from __future__ import annotations

from collections.abc import MutableSequence
from enum import IntEnum
from typing import Annotated

from tapehouse.backtest.exchange.state import SLOTS, Request
from tapehouse.core.book import BOOK_EVENT
from tapehouse.core.ledger import Record
from tapehouse.core.order_book import BOOK
from tapehouse.core.structs import Column, Struct, array_reader, dtype_of, record_reader

MAX_IN_FLIGHT = 8192
"""Requests on their way to one market."""


class Pause(IntEnum):
    """Why the kernel returned. Before any of them there may be fills and ended orders to tell."""

    REACHED = 0
    NEWS = 1
    BOOK = 2
    TRADE = 3
    ACCEPTED = 4
    ENDED = 5
    NEEDS_EVENTS = 6
    BUFFER_FULL = 7
    FLOODED = 8


class QueueModel(IntEnum):
    """Whose orders left, when a level shrinks by more than its trades."""

    REMOVE_SUPERIOR = 0
    REMOVE_EVENLY = 1
    REMOVE_INFERIOR = 2


class Interest(IntEnum):
    """The changes to a book for which Python is called. Each includes those before it."""

    NONE = 0
    PRICES = 1
    TOP = 2
    ALL = 3


class Place(Struct):
    """A resting order's place in its level's queue, at the index of the order's slot. Quantities are base coin."""

    order_id: int
    turn: int
    """Among the account's own orders at a price, the lower goes first. 0 until the order rests."""
    price: float
    size: float
    ahead: float
    level: float
    """The level's quantity, less the trades that it does not show yet."""
    removed: float
    removed_ahead: float
    """The recent decreases that no trade has explained so far."""
    removed_since_ns: int
    joined_stamp: int
    updated_stamp: int
    traded_stamp: int
    """The exchange's own times: of the book that it joined, and of its level's last update and trade."""
    is_post_only: bool


class Side(Struct):
    """The bids or the asks of one market."""

    max_orders: float
    max_size: float
    lowest_resting: float
    highest_resting: float
    last_trade_price: float
    """Since the book last changed, or 0. The levels before it are gone, although the book still shows them."""
    best_price: float
    best_quantity: float


class Sent(Struct):
    arrives_ns: int
    request: Request


class Venue(Struct):
    """One market's events, book and connection."""

    events: Column
    cursor: int
    is_exhausted: bool
    is_unsettled: bool
    """Its orders have to be looked at before time goes on."""
    has_waiting_orders: bool
    """Some do not rest in a queue: stops, and orders that the book could not fill."""
    reports_trades: bool
    interest: int
    owed_call: int
    """The Pause for its last event, which waits until its orders are settled."""
    latency_ns: int
    queue_model: int
    opening_size: float
    opening_leg: int
    book_stamp: int
    book_price: float
    """The mid, or the best price of a book that has one side."""
    safe_low: float
    safe_high: float
    bids: Side
    asks: Side
    sent_count: int
    arrived_count: int
    book: Annotated[Record, BOOK]
    in_flight: Annotated[MutableSequence[Sent], Sent, MAX_IN_FLIGHT]


class Replay(Struct):
    exchange_address: int
    venues: Column
    now_ns: int
    lag_ns: int
    """The longest latency. A minute closes, and its bar is known, this long after its end."""
    end_ms: int
    subject: int
    """The market of a Pause, or the id of the order that was accepted."""
    last_turn: int
    reports_acceptance: bool
    is_flooded: bool
    places: Annotated[MutableSequence[Place], Place, SLOTS]


VENUE = dtype_of(Venue)

replay_at = record_reader(Replay)
venue_rows = array_reader(VENUE)
event_rows = array_reader(BOOK_EVENT)
