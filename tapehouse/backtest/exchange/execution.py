"""One fill, whatever decided its price: a bar, the tape or a book."""

from __future__ import annotations

import numpy as np

from tapehouse.backtest.exchange.brackets import arm_exits, drop_exits, share_exit
from tapehouse.backtest.exchange.contracts import NOISE, add_sizes, is_below_minimum, to_quantity, to_step, unit_value
from tapehouse.backtest.exchange.orders import end_order, new_order
from tapehouse.backtest.exchange.positions import (
    charge,
    find_position,
    increase,
    note_excursions,
    open_position,
    reduce,
    stretch,
    value_account,
)
from tapehouse.backtest.exchange.state import UNSIZED, Exchange, Market, Order, Outcome, fill_rows, ticket_rows
from tapehouse.core.jit import subroutine


@subroutine
def execute(x: Exchange, market: Market, order: Order, price: float, available: float, is_maker: bool) -> float:
    """Fill up to `available` of the order at `price`, and return the size that it took.

    The order ends unless it took all that was available. A taker's slippage is its distance from `market.valued_at`.
    """
    side, value = order.side, unit_value(market, price)
    unit_fee = abs(value) * (x.rules.maker_fee if is_maker else x.rules.taker_fee)
    unit_slippage = side * (value - unit_value(market, market.valued_at))
    note_excursions(x, market)

    slot = order.position
    if not slot and (order.reduce_only or not x.rules.overlaps):
        slot = find_position(x, market, order.leg, -side)
    position = x.positions[slot]
    opposite = position.size if position.side == -side else 0.0
    closed = min(opposite, available, np.inf if order.closes_first else add_sizes(market, order.size, -order.filled))
    realised = -side * closed * (value - position.entry_value)
    if closed > 0:
        charge(x, position, realised, closed * unit_fee, closed * unit_slippage)
        stretch(position, market.valued_at)
        reduce(x, market, position, closed, value, order.reason)
        if not order.closes_first:
            order.filled = add_sizes(market, order.filled, closed)
        if order.parent_id:
            share_exit(x, market, order, closed)
        if position.size == 0:
            drop_exits(x, market, order, slot)

    opened, spare, is_flat = 0.0, add_sizes(market, available, -closed), opposite == 0 or position.size == 0
    is_filled = not order.closes_first and add_sizes(market, order.size, -order.filled) <= 0
    if is_filled or (is_flat and order.reduce_only):
        end_order(x, order, Outcome.FILLED.value if closed > 0 else Outcome.NOTHING_TO_REDUCE.value)
    elif is_flat and spare > 0:
        opened = _open(x, market, order, price, spare, unit_fee, unit_slippage)

    size = add_sizes(market, closed, opened)
    if size > 0:
        fill = fill_rows(x.fills)[x.fill_count]
        fill.leg, fill.order_id, fill.time_ms, fill.side = order.leg, order.id, x.fill_ms, side
        fill.source, fill.is_maker, fill.reason = market.source, is_maker, order.reason if closed > 0 else -1
        fill.price, fill.quantity, fill.notional = price, to_quantity(market, size, price), size * abs(value)
        fill.fee, fill.slippage, fill.realised_pnl = size * unit_fee, size * unit_slippage, realised if closed else 0.0
        fill.position, fill.wallet = net_quantity(x, market, order.leg), x.wallet
        x.fill_count += 1
        market.fill_count += 1
        if order.has_ticket:
            ticket_rows(x.tickets)[order.id].filled_quantity += fill.quantity
        x.has_risk_changed = x.has_news = True
        _note_volume_share(x, market, order, fill.quantity)
    return size


@subroutine
def _open(
    x: Exchange, market: Market, order: Order, price: float, available: float, unit_fee: float, unit_slippage: float
) -> float:
    """Open or add as much as the rules allow, and return that size."""
    rules, value = x.rules, unit_value(market, price)
    slot = order.position if rules.overlaps else find_position(x, market, order.leg, order.side)
    if slot and order.is_signal and not order.is_rebalance and order.filled == 0:
        end_order(x, order, Outcome.SIDE_ALREADY_HELD)
        return 0.0
    if not slot and 0 < rules.max_positions <= x.position_pool.open:
        end_order(x, order, Outcome.POSITION_LIMIT)
        return 0.0

    value_account(x, False)
    margin_a_unit = abs(unit_value(market, market.valued_at)) + rules.leverage * (unit_fee + unit_slippage)
    affordable = np.inf if rules.overlaps else (rules.leverage * x.equity - x.open_notional) / margin_a_unit
    if order.size == UNSIZED:
        budget = (x.balance if rules.overlaps else x.equity) * x.legs[order.leg].share * rules.risk_multiplier
        order.size = to_step(budget / (abs(value) + unit_fee), market.lot_size, -1)
        if is_below_minimum(market, order.size, price):
            end_order(x, order, Outcome.BELOW_MINIMUM)
            return 0.0
    remaining = add_sizes(market, order.size, -order.filled)
    size = min(available, remaining)
    is_last = size == remaining
    if size > affordable * (1 + 1e3 * NOISE):
        size, is_last = to_step(affordable, market.lot_size, -1), True
        if not order.is_elastic or size < 1e3 * NOISE * order.size or is_below_minimum(market, size, price):
            end_order(x, order, Outcome.INSUFFICIENT_MARGIN)
            return 0.0

    slot = slot or open_position(x, market, order, market.valued_at)
    charge(x, x.positions[slot], 0.0, size * unit_fee, size * unit_slippage)
    increase(x, market, x.positions[slot], size, value)
    order.filled = add_sizes(market, order.filled, size)
    order.opened += size
    order.fill_value += (value - order.fill_value) * (size / order.opened)
    order.position = slot if rules.overlaps else 0
    arm_exits(x, market, order, slot, size)
    if is_last:
        end_order(x, order, Outcome.FILLED)
    return size


@subroutine
def net_quantity(x: Exchange, market: Market, leg: int) -> float:
    quantity, slot = 0.0, market.first_position
    while slot:
        position = x.positions[slot]
        if position.owner == x.legs[leg].owner:
            quantity += position.side * to_quantity(market, position.size, unit_value(market, position.entry_value))
        slot = position.next
    return quantity


@subroutine
def _note_volume_share(x: Exchange, market: Market, order: Order, quantity: float) -> None:
    if order.share_minute_ms != x.minute_ms:
        order.share_minute_ms, order.share_size = x.minute_ms, 0.0
    order.share_size += quantity
    if market.minute.volume > 0:
        x.totals.max_volume_share = max(x.totals.max_volume_share, order.share_size / market.minute.volume)


@subroutine
def closing_order(x: Exchange, market: Market, slot: int, reason: int) -> Order:
    """A market order for the whole of one position."""
    position = x.positions[slot]
    order = new_order(x, market, position.trade.leg, -position.side, 0)
    order.position, order.reason = slot, reason
    order.reduce_only = order.closes_first = True
    return order


@subroutine
def take(x: Exchange, market: Market, order: Order, price: float, slippage: float) -> None:
    """Fill all of an order as a taker, from `price`."""
    market.valued_at = price
    execute(x, market, order, price * (1 + order.side * slippage), np.inf, False)
