"""The exits that an entry brings with it. Each is an order, bound to the position, for what that entry has filled."""

from __future__ import annotations

import numpy as np

from tapehouse.backtest.exchange.contracts import add_sizes, to_step, unit_value
from tapehouse.backtest.exchange.orders import arrive, end_order, new_order
from tapehouse.backtest.exchange.state import Exchange, Kind, Market, Order, Outcome
from tapehouse.core.jit import subroutine
from tapehouse.core.ledger import ExitReason


@subroutine
def arm_exits(x: Exchange, market: Market, entry: Order, slot: int, size: float) -> None:
    """Cover `size` more of the position in `slot`. Both prices round away from the loss: the stop towards the entry."""
    exits, side, price = entry.exits, entry.side, unit_value(market, entry.fill_value)
    trade = x.positions[slot].trade
    for reason in (ExitReason.SL.value, ExitReason.TP.value, ExitReason.TRAILING_STOP.value):
        if reason == ExitReason.SL:
            level = exits.stop_loss or (exits.stop_pct and price * (1 - side * exits.stop_pct / 100))
            if not level and exits.hard_stop_pct:
                level = unit_value(market, x.positions[slot].plan_value) * (1 - side * exits.hard_stop_pct / 100)
        elif reason == ExitReason.TP:
            level = exits.take_profit or (exits.target_pct and price * (1 + side * exits.target_pct / 100))
        else:
            level = exits.trailing_pct and price * (1 - side * exits.trailing_pct / 100)
        if level <= 0:
            continue
        level = to_step(level, market.tick_size, side)
        order = find_exit(x, market, entry.id, reason)
        if not order.is_open:
            order = new_order(x, market, entry.leg, -side, 0)
            order.parent_id, order.position, order.reason, order.reduce_only = entry.id, slot, reason, True
        order.size = add_sizes(market, order.size, size)
        if reason == ExitReason.TP:
            order.kind, order.limit_price = Kind.LIMIT, level
            trade.tp_price = level if np.isnan(trade.tp_price) else trade.tp_price
        else:
            order.kind = Kind.STOP
            order.trail_pct = exits.trailing_pct if reason == ExitReason.TRAILING_STOP else 0.0
            order.stop_price = order.stop_price if order.trail_from else level
            trade.sl_price = level if np.isnan(trade.sl_price) else trade.sl_price
        order.arrives_ms = entry.arrives_ms
        if entry.has_arrived:
            arrive(x, market, order)


@subroutine
def find_exit(x: Exchange, market: Market, entry_id: int, reason: int) -> Order:
    """The entry's open exit of this kind, or the blank order."""
    slot = market.first_order
    while slot:
        order = x.orders[slot]
        if order.is_open and order.parent_id == entry_id and order.reason == reason:
            break
        slot = order.next
    return x.orders[slot]


@subroutine
def share_exit(x: Exchange, market: Market, filled: Order, size: float) -> None:
    """One exit has filled `size`: the others shrink by as much, and the entry adds no more."""
    slot = market.first_order
    while slot:
        order = x.orders[slot]
        if order.id == filled.parent_id:
            end_order(x, order, Outcome.POSITION_CLOSED)
        elif order.parent_id == filled.parent_id and order.id != filled.id:
            order.size = add_sizes(market, order.size, -size)
            if add_sizes(market, order.size, -order.filled) <= 0:
                end_order(x, order, Outcome.POSITION_CLOSED)
        slot = order.next


@subroutine
def drop_exits(x: Exchange, market: Market, closing: Order, closed_slot: int) -> None:
    """Reduce-only orders die with their position."""
    owner, slot = x.legs[closing.leg].owner, market.first_order
    while slot:
        order = x.orders[slot]
        is_its_exit = order.reduce_only and order.side == closing.side and x.legs[order.leg].owner == owner
        if order.id != closing.id and (order.position == closed_slot or (is_its_exit and not x.rules.overlaps)):
            end_order(x, order, Outcome.POSITION_CLOSED)
        slot = order.next
