"""Everything that the exchange knows, as one record.

A *size* is base coin on spot and linear markets, and face value in quote currency on inverse ones.
Orders and positions are linked lists of slots, in which slot 0 is the end of a list and stays blank.
"""

from __future__ import annotations

from collections.abc import MutableSequence
from enum import IntEnum
from typing import Annotated

from tapehouse.core.ledger import EQUITY, FILL, TOTALS, TRADE, Record
from tapehouse.core.structs import Column, Struct, array_reader, dtype_of, record_reader
from tapehouse.trading.exit_rules import Exits

MAX_MARKETS = 2048
MAX_LEGS = 8192
MAX_OPEN = 8000
"""Orders and positions together. An entry may then add three exits and a closing order."""
SLOTS = 5 * MAX_OPEN
BLOCK_MINUTES = 60
QUEUE_LENGTH = 32

NEVER = 2**62
UNSIZED = -1.0


class Stop(IntEnum):
    """Why the kernel returned."""

    REACHED = 0
    ENDED = 1
    NEEDS_TAPE = 2
    BUFFER_FULL = 3
    HAS_NEWS = 4
    """An order filled or ended, or a trade printed, and Python has asked to be told."""


class Action(IntEnum):
    NONE = 0
    ORDER = 1
    SIGNAL = 2
    REBALANCE = 3
    CANCEL = 4
    """The order `order_id`, or with 0 all that the leg placed."""
    MODIFY = 5
    SET_EXITS = 6
    FINISH = 7


class Kind(IntEnum):
    MARKET = 0
    LIMIT = 1
    STOP = 2
    ZONE = 3


class MarketFill(IntEnum):
    NEXT = 0
    CLOSE = 1
    FLOW = 2


class Outcome(IntEnum):
    """How an order or signal ended. The summary counts those after CANCELLED by their names, in lower case."""

    FILLED = 0
    POSITION_CLOSED = 1
    CANCELLED = 2
    REPLACED_BY_SIGNAL = 3
    EXPIRED = 4
    UNFILLED_AT_END = 5
    SIDE_ALREADY_HELD = 6
    NOTHING_TO_REDUCE = 7
    SIDE_NOT_ALLOWED = 8
    STOP_ON_WRONG_SIDE = 9
    TARGET_ON_WRONG_SIDE = 10
    BELOW_MINIMUM = 11
    INSUFFICIENT_MARGIN = 12
    POST_ONLY_WOULD_TAKE = 13
    POSITION_LIMIT = 14
    OUTSIDE_WINDOW = 15
    TOO_MANY_ORDERS = 16


class Rules(Struct):
    """The run's settings. Rates and limits are fractions."""

    taker_fee: float
    maker_fee: float
    slippage: float
    leverage: float
    risk_multiplier: float
    max_positions: int
    market_fill: int
    equity_interval_ms: int
    drawdown_limit: float
    open_drawdown_limit: float
    cut_above: float
    cut_below: float
    cut_share: float
    cuts_each: bool
    fills_on_touch: bool
    stops_at_trigger: bool
    caps_volume: bool
    assumes_worst: bool
    enters_zones_by_candle: bool
    liquidates: bool
    overlaps: bool
    walks_every_minute: bool
    reports_news: bool
    """Return after each minute with a fill or an ended ticket, and list those tickets in `endings`."""


class Request(Struct):
    """What a strategy asks for: a row of a signal table, or one call from Python."""

    action: int
    leg: int
    order_id: int
    """Of the order to change, or for the order to place. Only an order that is given its id has a Ticket."""
    side: int
    time_ms: int
    tag: int
    reason: int
    quantity: float
    contracts: float
    weight: float
    limit_price: float
    stop_price: float
    trail_pct: float
    trail_distance: float
    zone_low: float
    zone_high: float
    expire_minutes: float
    exits: Exits
    post_only: bool
    reduce_only: bool


class Order(Struct):
    id: int
    next: int
    leg: int
    side: int
    kind: int
    reason: int
    """The ExitReason that it gives where it reduces a position."""
    tag: int
    decision_ms: int
    position: int
    """The slot that it is bound to, and dies with."""
    parent_id: int
    """The entry whose exit it is."""
    size: float
    filled: float
    opened: float
    fill_value: float
    """The average unit value of what it has opened."""
    limit_price: float
    stop_price: float
    trail_pct: float
    trail_distance: float
    trail_from: float
    zone_low: float
    zone_high: float
    arrives_ms: int
    cancels_ms: int
    cancel_outcome: int
    changes_ms: int
    new_size: float
    new_limit_price: float
    new_stop_price: float
    share_minute_ms: int
    share_size: float
    exits: Exits
    is_open: bool
    has_arrived: bool
    is_taking: bool
    """A limit order that crossed the market, and has not yet come to rest."""
    post_only: bool
    reduce_only: bool
    closes_first: bool
    """It closes the whole opposite position, and `size` is what it opens."""
    is_elastic: bool
    """It was sized from equity, so it shrinks to the margin where another order is rejected."""
    is_signal: bool
    is_rebalance: bool
    has_ticket: bool


class Position(Struct):
    next: int
    owner: int
    side: int
    size: float
    entry_value: float
    """The average unit value of what is still open."""
    plan_value: float
    """The same before slippage. The exit plan counts from it, so that costs never move its exits."""
    entered: float
    entered_value: float
    exited: float
    exited_value: float
    peak_minute_ms: int
    peak_price: float
    exits: Exits
    trade: Annotated[Record, TRADE]


class Leg(Struct):
    market: int
    owner: int
    """The leg whose position it trades: itself, unless the account nets."""
    share: float
    start_ms: int
    end_ms: int
    end_reason: int
    may_buy: bool
    may_sell: bool
    has_ended: bool


class Series(Struct):
    """An instrument's data. Marks are empty, or have one value a minute."""

    time_ms: Column
    open: Column
    high: Column
    low: Column
    close: Column
    volume: Column
    mark_open: Column
    mark_high: Column
    mark_low: Column
    funding_ms: Column
    funding_rate: Column
    tier_floor: Column
    tier_rate: Column
    tier_deduction: Column


class TapeBatch(Struct):
    """All the trades that are held from `start_ms` to `end_ms`."""

    start_ms: int
    end_ms: int
    time_ms: Column
    price: Column
    quantity: Column
    is_buyer_maker: Column


class Minute(Struct):
    """An instrument's current minute, and how far through it the exchange is."""

    open: float
    high: float
    low: float
    close: float
    volume: float
    mark_low: float
    mark_high: float
    has_bar: bool
    has_trades: bool
    is_walking: bool
    is_on_tape: bool
    is_low_first: bool
    cursor: int
    """The next trade, or the next point of the bar's path."""
    end: int
    event: int
    event_ms: int
    buy_liquidity: float
    sell_liquidity: float
    flow_liquidity: float
    aggressor: int


class Market(Struct):
    is_inverse: bool
    reports_trades: bool
    tick_size: float
    lot_size: float
    contract_size: float
    min_size: float
    min_notional: float
    latency_ms: int
    series: Series
    tape: TapeBatch
    minute: Minute
    row: int
    funding_row: int
    fill_count: int
    source: int
    price: float
    valued_at: float
    """The price for sizing and margin: of its last fill or close, so that it is the same with or without the tape."""
    first_order: int
    first_position: int
    long_size: float
    short_size: float
    cost: float
    low_since: float
    high_since: float
    """The range since the positions' best and worst prices were last brought up to date."""
    wake_below: float
    wake_above: float
    wake_ms: int
    """No order is affected by a price strictly between the two levels, before this time."""
    is_stale: bool
    """Its orders have changed since its next event was found."""
    has_timed_exits: bool
    has_candle_zones: bool
    has_pending_reduction: bool


class Ticket(Struct):
    """What has come of an order that Python placed, at the index of its id."""

    filled_quantity: float
    outcome: int
    has_ended: bool


class Pool(Struct):
    """The slots of an array: `used` have ever been handed out, and `first_free` starts a list of those given back."""

    used: int
    first_free: int
    open: int


class Exchange(Struct):
    queue: Annotated[MutableSequence[Request], Request, QUEUE_LENGTH]
    """Python's requests, all made at `queue_ms`. The kernel blanks each as it is handled."""
    queue_ms: int
    queued: int
    handled: int
    blank_request: Request
    rules: Rules
    balance: float
    wallet: float
    equity: float
    """At the last prices, as of the kernel's return."""
    open_notional: float
    peak_equity: float
    peak_ms: int
    totals: Annotated[Record, TOTALS]

    now_ms: int
    minute_ms: int
    fill_ms: int
    """The time that a fill would be given: the trade's, or on a bar its opening time."""
    due_ms: int
    """The next funding or end of a leg."""
    quiet_until_ms: int
    """Nothing can fill before this, unless a request comes."""
    last_mover: int
    """The market of the minute's latest price, or -1."""
    is_minute_open: bool
    has_printed: bool
    is_at_risk: bool
    has_risk_changed: bool
    has_news: bool
    has_ended: bool
    end_reason: int
    subject: int
    """The market that needs tape, or whose trade has just printed; -1 for other news."""
    last_order_id: int

    tickets: Column
    signals: Column
    next_signal: int
    fills: Column
    fill_count: int
    trades: Column
    trade_count: int
    rows: Column
    row_count: int
    ending_count: int
    outcomes: Annotated[MutableSequence[int], int, len(Outcome)]
    block_equity: Annotated[MutableSequence[float], float, BLOCK_MINUTES]
    block_notional: Annotated[MutableSequence[float], float, BLOCK_MINUTES]

    order_pool: Pool
    position_pool: Pool
    market_count: int
    leg_count: int
    walker_count: int
    walkers: Annotated[MutableSequence[int], int, MAX_MARKETS]
    markets: Annotated[MutableSequence[Market], Market, MAX_MARKETS]
    legs: Annotated[MutableSequence[Leg], Leg, MAX_LEGS]
    orders: Annotated[MutableSequence[Order], Order, SLOTS]
    positions: Annotated[MutableSequence[Position], Position, SLOTS]
    endings: Annotated[MutableSequence[int], int, SLOTS]


REQUEST, TICKET = dtype_of(Request), dtype_of(Ticket)

exchange_at = record_reader(Exchange)
request_rows = array_reader(REQUEST)
ticket_rows = array_reader(TICKET)
fill_rows = array_reader(FILL)
trade_rows = array_reader(TRADE)
equity_rows = array_reader(EQUITY)
