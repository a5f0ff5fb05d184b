"""What a strategy may ask of the exchange, and the checks that each request must pass."""

from __future__ import annotations

from tapehouse.backtest.exchange.brackets import arm_exits
from tapehouse.backtest.exchange.contracts import (
    NOISE,
    is_below_minimum,
    to_size,
    to_step,
    unit_value,
)
from tapehouse.backtest.exchange.execution import closing_order, take
from tapehouse.backtest.exchange.orders import (
    cancel_order,
    deliver,
    end_order,
    new_order,
    refresh_orders,
    report_outcome,
)
from tapehouse.backtest.exchange.positions import find_position, total_positions, value_account
from tapehouse.backtest.exchange.state import (
    MAX_OPEN,
    NEVER,
    UNSIZED,
    Action,
    Exchange,
    Kind,
    Market,
    MarketFill,
    Order,
    Outcome,
    Position,
    Request,
)
from tapehouse.core.jit import subroutine
from tapehouse.core.ledger import ExitReason
from tapehouse.core.structs import copy
from tapehouse.core.times import MINUTE_MS

_ACCEPTED = -1


@subroutine
def handle(x: Exchange, request: Request) -> None:
    leg = x.legs[request.leg]
    market = x.markets[leg.market]
    action, outcome = request.action, _ACCEPTED
    if action == Action.CANCEL:
        _cancel(x, market, request.leg, request.order_id, False)
    elif action == Action.MODIFY:
        _modify(x, market, request)
    elif leg.has_ended or x.now_ms < leg.start_ms or market.price == 0:
        outcome = Outcome.OUTSIDE_WINDOW.value
    elif x.order_pool.open + x.position_pool.open >= MAX_OPEN:
        outcome = Outcome.TOO_MANY_ORDERS.value
    elif action == Action.SET_EXITS:
        outcome = _set_exits(x, market, request)
    elif action == Action.REBALANCE:
        outcome = _rebalance(x, market, request)
    elif request.side == 0:
        outcome = _go_flat(x, market, request)
    else:
        outcome = _place(x, market, request)
    if outcome != _ACCEPTED:
        report_outcome(x, request.order_id, outcome)
    if x.rules.market_fill == MarketFill.CLOSE:
        x.fill_ms = x.now_ms
    dispatch(x, market)


@subroutine
def dispatch(x: Exchange, market: Market) -> None:
    """Let what was just sent take effect, as far as it can before the next price."""
    deliver(x, market, x.now_ms)
    if x.rules.market_fill == MarketFill.CLOSE:
        slot = market.first_order
        while slot:
            order = x.orders[slot]
            if order.is_open and order.has_arrived and order.kind == Kind.MARKET and market.minute.has_trades:
                take(x, market, order, market.price, x.rules.slippage)
            slot = order.next
        refresh_orders(x, market)


@subroutine
def _place(x: Exchange, market: Market, request: Request) -> int:
    leg, side, is_signal = x.legs[request.leg], request.side, request.action == Action.SIGNAL
    limit_price = to_step(request.limit_price, market.tick_size, -side)
    stop_price = to_step(request.stop_price, market.tick_size, -side)
    if request.limit_price and not limit_price:
        return Outcome.BELOW_MINIMUM.value
    price = limit_price or stop_price or market.price
    if request.zone_high:
        price = min(max(price, request.zone_low), request.zone_high)
    opposite = x.positions[find_position(x, market, request.leg, -side)]

    only_closes = not (leg.may_buy if side > 0 else leg.may_sell)
    reduce_only = request.reduce_only or only_closes
    outcome = _ACCEPTED if reduce_only else _judge_exits(request, side, price)
    if outcome != _ACCEPTED:
        return outcome
    if is_signal and only_closes and x.rules.overlaps:
        return Outcome.SIDE_NOT_ALLOWED.value if _go_flat(x, market, request) != _ACCEPTED else _ACCEPTED
    if is_signal and not x.rules.overlaps:
        _cancel(x, market, request.leg, 0, True)
        if find_position(x, market, request.leg, side):
            return Outcome.SIDE_ALREADY_HELD.value
    if only_closes and not opposite.size and (is_signal or not _resting_size(x, market, request.leg, -side)):
        return Outcome.SIDE_NOT_ALLOWED.value

    size = UNSIZED
    if request.contracts or request.quantity:
        size = _size_of(x, market, request, opposite, price, reduce_only, is_signal)
        size = to_step(size * (1.0 if request.reduce_only else x.rules.risk_multiplier), market.lot_size, -1)
    closes_first = is_signal or size == UNSIZED
    # A reversal is checked once it has closed the old position, which it may always do.
    if size != UNSIZED and not (closes_first and opposite.size):
        opening = 0.0 if reduce_only else size - (0.0 if x.rules.overlaps else opposite.size)
        if size <= 0 or (opening > 0 and is_below_minimum(market, size, price)):
            return Outcome.BELOW_MINIMUM.value
        if opening > 0 and not _has_margin(x, market, request, size, price):
            return Outcome.INSUFFICIENT_MARGIN.value

    order = _send(x, market, request, new_order(x, market, request.leg, side, request.order_id))
    order.size, order.closes_first, order.is_elastic = size, closes_first, size == UNSIZED
    order.limit_price, order.stop_price = limit_price, stop_price
    order.trail_pct, order.trail_distance = request.trail_pct, request.trail_distance
    order.zone_low, order.zone_high = min(request.zone_low, request.zone_high), max(request.zone_low, request.zone_high)
    order.post_only, order.reduce_only = request.post_only, reduce_only
    if request.trail_pct or request.trail_distance:
        order.kind, order.reason = Kind.STOP, ExitReason.TRAILING_STOP
    elif stop_price:
        order.kind, order.reason = Kind.STOP, ExitReason.SL
        if reduce_only and opposite.size and not opposite.trade.sl_price > 0:
            opposite.trade.sl_price = stop_price
    elif limit_price:
        order.kind = Kind.LIMIT
    elif request.zone_high:
        order.kind = Kind.ZONE
    if request.expire_minutes:
        order.cancels_ms = x.now_ms + int(min(request.expire_minutes * MINUTE_MS, NEVER))
        order.cancel_outcome = Outcome.EXPIRED
    return _ACCEPTED


@subroutine
def _judge_exits(request: Request, side: int, price: float) -> int:
    if request.exits.stop_loss and side * (price - request.exits.stop_loss) <= 0:
        return Outcome.STOP_ON_WRONG_SIDE.value
    if request.exits.take_profit and side * (request.exits.take_profit - price) <= 0:
        return Outcome.TARGET_ON_WRONG_SIDE.value
    return _ACCEPTED


@subroutine
def _size_of(
    x: Exchange, market: Market, request: Request, opposite: Position, price: float, reduce_only: bool, is_signal: bool
) -> float:
    """An inverse position's quantity is counted at its entry, so that is the price for the part that takes it off."""
    if request.contracts or not market.is_inverse:
        return request.contracts * market.contract_size or request.quantity
    if not opposite.size or (not reduce_only and (is_signal or x.rules.overlaps)):
        return to_size(market, request.quantity, price)
    entry_price = unit_value(market, opposite.entry_value)
    closing = request.quantity if reduce_only else min(request.quantity, opposite.size / entry_price)
    return to_size(market, closing, entry_price) + to_size(market, request.quantity - closing, price)


@subroutine
def _send(x: Exchange, market: Market, request: Request, order: Order) -> Order:
    order.arrives_ms += market.latency_ms
    order.tag, order.reason = request.tag, request.reason
    order.is_signal = request.action != Action.ORDER
    copy(order.exits, request.exits)
    return order


@subroutine
def _resting_size(x: Exchange, market: Market, leg: int, side: int) -> float:
    """Of the entries on one side that will stay. One of unknown size counts as next to nothing."""
    size, slot = 0.0, market.first_order
    while slot:
        order = x.orders[slot]
        is_staying = order.is_open and order.cancels_ms > x.now_ms + market.latency_ms
        if is_staying and order.side == side and not order.reduce_only and x.legs[order.leg].owner == x.legs[leg].owner:
            size += max(order.size - order.filled, NOISE)
        slot = order.next
    return size


@subroutine
def _has_margin(x: Exchange, market: Market, request: Request, size: float, price: float) -> bool:
    """Whether the position would be within the leverage, were this and the resting entries on its side to fill."""
    if x.rules.overlaps:
        return True
    opposite = x.positions[find_position(x, market, request.leg, -request.side)].size
    added = size + _resting_size(x, market, request.leg, request.side) - 2 * opposite
    value_account(x, False)
    return x.open_notional + added * abs(unit_value(market, price)) <= x.rules.leverage * x.equity * (1 + 1e3 * NOISE)


@subroutine
def _go_flat(x: Exchange, market: Market, request: Request) -> int:
    _cancel(x, market, request.leg, 0, True)
    outcome, slot = Outcome.NOTHING_TO_REDUCE.value, market.first_position
    while slot:
        if x.positions[slot].owner == x.legs[request.leg].owner:
            order = _send(x, market, request, closing_order(x, market, slot, request.reason))
            if request.order_id and outcome != _ACCEPTED:
                order.id, order.has_ticket = request.order_id, True
            order.leg, outcome = request.leg, _ACCEPTED
            if request.limit_price:
                order.kind = Kind.LIMIT
                order.limit_price = to_step(request.limit_price, market.tick_size, -order.side)
        slot = x.positions[slot].next
    return outcome


@subroutine
def _rebalance(x: Exchange, market: Market, request: Request) -> int:
    """Trade the difference between the position and `weight` of the equity, both at the last price."""
    leg = x.legs[request.leg]
    side = 1 if request.weight > 0 else -1
    value_account(x, False)
    target = abs(request.weight * x.rules.risk_multiplier * x.equity / unit_value(market, market.price))
    target = to_step(target, market.lot_size, -1)
    if target == 0 or not (leg.may_buy if side > 0 else leg.may_sell):
        outcome = _go_flat(x, market, request)
        _mark_rebalance(x, market, request.leg)
        return Outcome.SIDE_NOT_ALLOWED.value if target and outcome != _ACCEPTED else outcome
    outcome = _judge_exits(request, side, market.price)
    if outcome != _ACCEPTED:
        return outcome

    _cancel(x, market, request.leg, 0, True)
    held = x.positions[find_position(x, market, request.leg, side)].size
    size = to_step(abs(target - held), market.lot_size, 0)
    if size <= 1e3 * NOISE * target:
        return Outcome.SIDE_ALREADY_HELD.value
    if is_below_minimum(market, size, market.price):
        return Outcome.BELOW_MINIMUM.value
    order = _send(x, market, request, new_order(x, market, request.leg, side if target > held else -side, 0))
    order.size, order.is_elastic = size, True
    order.reduce_only, order.closes_first = target < held, target > held
    _mark_rebalance(x, market, request.leg)
    return _ACCEPTED


@subroutine
def _mark_rebalance(x: Exchange, market: Market, leg: int) -> None:
    slot = market.first_order
    while slot:
        order = x.orders[slot]
        order.is_rebalance |= order.is_signal and order.leg == leg
        slot = order.next


@subroutine
def _cancel(x: Exchange, market: Market, leg: int, order_id: int, by_signal: bool) -> None:
    """One order, or with id 0 all that the leg itself placed. The exits that protect a position stay."""
    slot = market.first_order
    while slot:
        order = x.orders[slot]
        is_its_own = order.leg == leg and (order.is_signal or order.has_ticket)
        if by_signal:
            if is_its_own and (order.is_signal or not order.reduce_only):
                cancel_order(x, market, order, Outcome.REPLACED_BY_SIGNAL)
        elif order.id == order_id or (is_its_own and not order_id):
            cancel_order(x, market, order, Outcome.CANCELLED)
        slot = order.next


@subroutine
def _modify(x: Exchange, market: Market, request: Request) -> None:
    slot = market.first_order
    while slot and x.orders[slot].id != request.order_id:
        slot = x.orders[slot].next
    order = x.orders[slot]
    if not order.is_open:
        return
    order.changes_ms = x.now_ms + market.latency_ms
    order.new_limit_price = to_step(request.limit_price, market.tick_size, -order.side) or order.new_limit_price
    order.new_stop_price = to_step(request.stop_price, market.tick_size, -order.side) or order.new_stop_price
    if request.contracts or request.quantity:
        price = order.new_limit_price or order.limit_price or market.price
        opposite = x.positions[find_position(x, market, order.leg, -order.side)]
        size = _size_of(x, market, request, opposite, price, order.reduce_only, order.is_signal)
        order.new_size = to_step(size * (1.0 if order.reduce_only else x.rules.risk_multiplier), market.lot_size, -1)
        if order.new_size == 0 or (not order.reduce_only and is_below_minimum(market, order.new_size, price)):
            end_order(x, order, Outcome.BELOW_MINIMUM)


@subroutine
def _set_exits(x: Exchange, market: Market, request: Request) -> int:
    """Replace the exits of each of the leg's positions."""
    outcome, slot = Outcome.NOTHING_TO_REDUCE.value, market.first_position
    while slot:
        position = x.positions[slot]
        if position.owner == x.legs[request.leg].owner:
            old = market.first_order
            while old:
                if x.orders[old].position == slot and x.orders[old].parent_id:
                    cancel_order(x, market, x.orders[old], Outcome.CANCELLED)
                old = x.orders[old].next
            # The new exits hang from an entry that stands for the whole position, and never trades.
            entry = new_order(x, market, request.leg, position.side, 0)
            copy(entry.exits, request.exits)
            copy(position.exits, request.exits)
            entry.fill_value, entry.arrives_ms = position.entry_value, x.now_ms + market.latency_ms
            arm_exits(x, market, entry, slot, position.size)
            end_order(x, entry, Outcome.FILLED)
            outcome = _ACCEPTED
        slot = position.next
    total_positions(x, market)
    return outcome
