"""Which orders a price fills. `heading` is -1 or +1 where the price goes on past it, and 0 where it may not."""

from __future__ import annotations

import numpy as np

from tapehouse.backtest.exchange.brackets import find_exit
from tapehouse.backtest.exchange.contracts import add_sizes, to_step
from tapehouse.backtest.exchange.execution import execute
from tapehouse.backtest.exchange.orders import arrive, is_trailing, refresh_orders, trail
from tapehouse.backtest.exchange.state import Exchange, Kind, Market, MarketFill, Order
from tapehouse.core.jit import subroutine
from tapehouse.core.ledger import ExitReason


@subroutine
def is_awake(market: Market, low: float, high: float) -> bool:
    return low <= market.wake_below or high >= market.wake_above


@subroutine
def match(x: Exchange, market: Market, heading: int) -> None:
    """Fill all that the market's current price fills, the exits armed by those fills included."""
    minute, rules = market.minute, x.rules
    while True:
        order = _next_to_fill(x, market, heading)
        if not order.is_open:
            break
        side, is_limit = order.side, order.kind == Kind.LIMIT
        is_maker, follows_flow = is_limit and not order.is_taking, _follows_flow(x, market, order)
        market.valued_at = order.limit_price if is_maker else market.price
        if rules.stops_at_trigger and order.stop_price and not is_limit and not follows_flow:
            market.valued_at = order.stop_price
        price = market.valued_at * (1 + side * (0.0 if is_maker or follows_flow else rules.slippage))
        if is_limit and side * (price - order.limit_price) > 0:
            price = order.limit_price

        liquidity = _liquidity(x, market, order)
        left = add_sizes(market, liquidity, -execute(x, market, order, price, liquidity, is_maker))
        if follows_flow:
            minute.flow_liquidity = left
        elif is_limit and side > 0:
            minute.buy_liquidity = left
        elif is_limit:
            minute.sell_liquidity = left
    refresh_orders(x, market)


@subroutine
def _next_to_fill(x: Exchange, market: Market, heading: int) -> Order:
    """Market orders and triggered stops as they were placed, then limits by price; or the blank order."""
    taker, best, best_margin, slot = 0, 0, -np.inf, market.first_order
    while slot:
        order = x.orders[slot]
        if order.is_open and order.has_arrived:
            trigger(x, market, order)
            if order.kind == Kind.MARKET and not taker:
                taker = slot if _liquidity(x, market, order) > 0 and not _awaits_reductions(x, market, order) else 0
            elif order.kind == Kind.LIMIT and order.is_open:
                margin = order.side * (order.limit_price - market.price)
                order.is_taking &= margin >= 0
                if margin > best_margin and _may_fill(x, market, order, margin, heading):
                    best, best_margin = slot, margin
        slot = order.next
    # But the price cannot get past an order that rests on the taker's own side without filling it first.
    limit = x.orders[best]
    was_passed = best_margin > 0 and not limit.is_taking and limit.side == x.orders[taker].side
    return limit if was_passed or not taker else x.orders[taker]


@subroutine
def _may_fill(x: Exchange, market: Market, limit: Order, margin: float, heading: int) -> bool:
    """`margin` is how far the price is beyond the order's own."""
    if margin < 0 or (margin == 0 and not (x.rules.fills_on_touch or limit.is_taking or heading == -limit.side)):
        return False
    return _liquidity(x, market, limit) > 0 and not (x.rules.assumes_worst and _is_stop_ahead(x, market, limit))


@subroutine
def trigger(x: Exchange, market: Market, order: Order) -> None:
    """Turn a stop or zone order that the price has reached into a market or limit order."""
    if order.kind == Kind.STOP:
        if is_trailing(order):
            trail(market, order)
        if order.side * (market.price - order.stop_price) >= 0:
            order.kind = Kind.LIMIT.value if order.limit_price else Kind.MARKET.value
            order.trail_from = 0.0
            arrive(x, market, order)
    elif order.kind == Kind.ZONE and order.zone_low <= market.price <= order.zone_high:
        order.kind = Kind.ZONE.value if x.rules.enters_zones_by_candle else Kind.MARKET.value


@subroutine
def _follows_flow(x: Exchange, market: Market, order: Order) -> bool:
    return order.kind == Kind.MARKET and x.rules.market_fill == MarketFill.FLOW and market.minute.is_on_tape


@subroutine
def _liquidity(x: Exchange, market: Market, order: Order) -> float:
    minute, size = market.minute, np.inf
    if _follows_flow(x, market, order):
        size = minute.flow_liquidity if minute.aggressor == order.side else 0.0
    elif order.kind == Kind.LIMIT:
        size = minute.buy_liquidity if order.side > 0 else minute.sell_liquidity
    return to_step(size, market.lot_size, -1)


@subroutine
def _awaits_reductions(x: Exchange, market: Market, order: Order) -> bool:
    """A rebalance sells before it buys. So do any orders at the open of bars, which have no order among themselves."""
    if order.reduce_only or not (order.is_rebalance or (market.minute.cursor == 0 and not market.minute.is_on_tape)):
        return False
    for index in range(x.market_count):
        other = x.markets[index]
        is_at_open = other.minute.is_walking and not other.minute.is_on_tape and other.minute.cursor == 0
        is_ahead = other.minute.has_trades if order.is_rebalance else is_at_open and index > x.last_mover
        if other.has_pending_reduction and is_ahead:
            return True
    return False


@subroutine
def _is_stop_ahead(x: Exchange, market: Market, target: Order) -> bool:
    """Whether the rest of the bar reaches the stop that goes with this target. The open is known to come first."""
    minute = market.minute
    if not target.parent_id or minute.cursor != 1 or minute.is_low_first != (target.side > 0):
        return False
    stop = find_exit(x, market, target.parent_id, ExitReason.SL)
    return stop.is_open and (minute.high >= stop.stop_price if stop.side > 0 else minute.low <= stop.stop_price)


@subroutine
def next_level(x: Exchange, market: Market, target: float, heading: int) -> float:
    """The first price on the way to `target` at which an order waits."""
    nearest, slot = target, market.first_order
    while slot:
        order = x.orders[slot]
        if order.kind == Kind.ZONE:
            level = order.zone_low if heading > 0 else order.zone_high
        else:
            level = order.limit_price if order.kind == Kind.LIMIT else order.stop_price
        if order.has_arrived and heading * market.price < heading * level < heading * nearest:
            nearest = level
        slot = order.next
    return nearest
