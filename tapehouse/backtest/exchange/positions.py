"""Bookkeeping: positions, the wallet, and the journal's trades. It knows nothing of how a price came about."""

from __future__ import annotations

import numpy as np

from tapehouse.backtest.exchange.contracts import add_sizes, notional, to_quantity, unit_value, unrealised
from tapehouse.backtest.exchange.pools import take_slot
from tapehouse.backtest.exchange.state import Exchange, Market, Order, Position, trade_rows
from tapehouse.core.jit import subroutine
from tapehouse.core.structs import copy
from tapehouse.core.times import MINUTE_MS
from tapehouse.trading.exit_rules import is_timed


@subroutine
def is_exposed(market: Market) -> bool:
    return market.first_position != 0


@subroutine
def value_account(x: Exchange, at_last_prices: bool) -> None:
    """Set `x.equity` and `x.open_notional`, at each market's last price or else its `valued_at`."""
    x.equity, x.open_notional = x.wallet, 0.0
    for index in range(x.market_count):
        market = x.markets[index]
        if is_exposed(market):
            price = market.price if at_last_prices else market.valued_at
            x.equity += unrealised(market, price)
            x.open_notional += notional(market, price)


@subroutine
def find_position(x: Exchange, market: Market, leg: int, side: int) -> int:
    """The slot of the leg's oldest position on `side`, or 0."""
    owner, slot, found = x.legs[leg].owner, market.first_position, 0
    while slot:
        position = x.positions[slot]
        if position.owner == owner and position.side == side:
            found = slot
        slot = position.next
    return found


@subroutine
def move_price(market: Market, price: float) -> None:
    market.price = price
    market.low_since, market.high_since = min(market.low_since, price), max(market.high_since, price)


@subroutine
def note_excursions(x: Exchange, market: Market) -> None:
    slot = market.first_position
    while slot:
        position = x.positions[slot]
        stretch(position, market.low_since)
        stretch(position, market.high_since)
        slot = position.next
    market.low_since = market.high_since = market.price


@subroutine
def stretch(position: Position, price: float) -> None:
    trade = position.trade
    if position.side * (price - trade.best_price) > 0:
        trade.best_price = price
    if position.side * (price - trade.worst_price) < 0:
        trade.worst_price = price


@subroutine
def open_position(x: Exchange, market: Market, order: Order, price: float) -> int:
    """The slot of a new position of no size, first in the market's list."""
    slot = take_slot(x.position_pool, x.positions[x.position_pool.first_free].next)
    copy(x.positions[slot], x.positions[0])
    position = x.positions[slot]
    position.next, market.first_position = market.first_position, slot
    position.owner, position.side = x.legs[order.leg].owner, order.side
    copy(position.exits, order.exits)
    position.peak_price, position.peak_minute_ms = price, x.fill_ms // MINUTE_MS * MINUTE_MS
    trade = position.trade
    trade.leg, trade.side, trade.tag = order.leg, order.side, order.tag
    trade.decision_ms, trade.entry_ms = order.decision_ms, x.fill_ms
    trade.best_price = trade.worst_price = price
    trade.sl_price = trade.tp_price = np.nan
    return slot


@subroutine
def charge(x: Exchange, position: Position, realised: float, fee: float, slippage: float) -> None:
    x.wallet += realised - fee
    position.trade.pnl += realised - fee
    position.trade.fees += fee
    position.trade.slippage += slippage


@subroutine
def increase(x: Exchange, market: Market, position: Position, size: float, value: float) -> None:
    position.size = add_sizes(market, position.size, size)
    position.entered = add_sizes(market, position.entered, size)
    position.entry_value += (value - position.entry_value) * min(size / position.size, 1.0)
    position.plan_value += (unit_value(market, market.valued_at) - position.plan_value) * min(size / position.size, 1.0)
    position.entered_value += (value - position.entered_value) * min(size / position.entered, 1.0)
    total_positions(x, market)


@subroutine
def reduce(x: Exchange, market: Market, position: Position, size: float, value: float, reason: int) -> None:
    """Charge for it first: a position that is left flat goes to the journal."""
    position.size = add_sizes(market, position.size, -size)
    position.exited += size
    position.exited_value += (value - position.exited_value) * (size / position.exited)
    if position.size == 0:
        trade = position.trade
        trade.exit_ms, trade.exit_reason = x.fill_ms, reason
        trade.entry_price = unit_value(market, position.entered_value)
        trade.exit_price = unit_value(market, position.exited_value)
        trade.quantity = to_quantity(market, position.entered, trade.entry_price)
        trade.risk = position.entered * abs(position.entered_value - unit_value(market, trade.sl_price)) or np.nan
        copy(trade_rows(x.trades)[x.trade_count], trade)
        x.trade_count += 1
    total_positions(x, market)


@subroutine
def total_positions(x: Exchange, market: Market) -> None:
    """Drop the flat positions, and add up the rest afresh so that rounding cannot build up."""
    market.long_size = market.short_size = market.cost = 0.0
    market.has_timed_exits = False
    previous, slot = 0, market.first_position
    while slot:
        position = x.positions[slot]
        following = position.next
        if position.size > 0:
            market.long_size += position.size if position.side > 0 else 0.0
            market.short_size += position.size if position.side < 0 else 0.0
            market.cost += position.side * position.size * position.entry_value
            market.has_timed_exits |= is_timed(position.exits)
            previous = slot
        else:
            if previous:
                x.positions[previous].next = following
            else:
                market.first_position = following
            position.side = 0
            position.next, x.position_pool.first_free = x.position_pool.first_free, slot
            x.position_pool.open -= 1
        slot = following


@subroutine
def pay_funding(x: Exchange, market: Market, rate: float, mark: float) -> None:
    slot = market.first_position
    while slot:
        position = x.positions[slot]
        received = -position.side * position.size * abs(unit_value(market, mark)) * rate
        x.wallet += received
        position.trade.pnl += received
        position.trade.funding += received
        x.totals.funding_received += max(received, 0.0)
        x.totals.funding_paid += max(-received, 0.0)
        slot = position.next
