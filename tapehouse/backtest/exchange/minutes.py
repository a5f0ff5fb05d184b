"""The edges of a minute in which something may happen, and the decisions that are made at its close."""

from __future__ import annotations

import numpy as np

from tapehouse.backtest.exchange.brackets import find_exit
from tapehouse.backtest.exchange.contracts import to_step, unit_value
from tapehouse.backtest.exchange.execution import closing_order, take
from tapehouse.backtest.exchange.limits import end_leg, end_run, enforce_limits
from tapehouse.backtest.exchange.orders import refresh_orders
from tapehouse.backtest.exchange.positions import find_position, move_price, pay_funding, stretch, value_account
from tapehouse.backtest.exchange.requests import dispatch
from tapehouse.backtest.exchange.state import NEVER, Exchange, Kind, Market, Order
from tapehouse.backtest.exchange.timed_exits import judge_timed_exits
from tapehouse.backtest.exchange.valuation import record_minutes
from tapehouse.core.jit import subroutine
from tapehouse.core.ledger import ExitReason, PriceSource
from tapehouse.core.structs import floats, ints
from tapehouse.core.times import MINUTE_MS


@subroutine
def has_bar(x: Exchange, market: Market) -> bool:
    time_ms = ints(market.series.time_ms)
    if market.row >= len(time_ms):
        return False
    is_gapless = time_ms[-1] - time_ms[0] == (len(time_ms) - 1) * MINUTE_MS  # then the row need not be read
    return bool((time_ms[0] + market.row * MINUTE_MS if is_gapless else time_ms[market.row]) == x.minute_ms)


@subroutine
def load_bar(market: Market, row: int) -> None:
    series, minute = market.series, market.minute
    minute.open, minute.high = floats(series.open)[row], floats(series.high)[row]
    minute.low, minute.close = floats(series.low)[row], floats(series.close)[row]
    minute.volume = floats(series.volume)[row]
    # A flat bar of no volume is padding, or the exchange's own row for a minute in which it was halted.
    minute.has_bar, minute.has_trades = True, minute.volume != 0 or minute.high != minute.low
    if series.mark_low.length:
        minute.mark_low, minute.mark_high = floats(series.mark_low)[row], floats(series.mark_high)[row]
    market.source = PriceSource.BAR


@subroutine
def settle(x: Exchange) -> None:
    """End the legs whose time is up, and pay the funding that is due at the start of this minute."""
    x.due_ms = NEVER
    for index in range(x.leg_count):
        leg = x.legs[index]
        if not leg.has_ended and leg.end_ms <= x.minute_ms:
            end_leg(x, index, leg.end_reason)
        elif not leg.has_ended:
            x.due_ms = min(x.due_ms, leg.end_ms)
    for index in range(x.market_count):
        market = x.markets[index]
        series, times = market.series, ints(market.series.funding_ms)
        while market.funding_row < len(times) and times[market.funding_row] <= x.minute_ms:
            mark = market.price
            if has_bar(x, market):
                mark = floats(series.mark_open)[market.row] if series.mark_open.length else np.nan
                mark = mark if mark > 0 else floats(series.open)[market.row]
            pay_funding(x, market, floats(series.funding_rate)[market.funding_row], mark)
            market.funding_row += 1
        if market.funding_row < len(times):
            x.due_ms = min(x.due_ms, times[market.funding_row])


@subroutine
def open_minute(x: Exchange) -> None:
    for index in range(x.market_count):
        market = x.markets[index]
        market.minute.is_walking = market.minute.is_on_tape = False
        if has_bar(x, market):
            load_bar(market, market.row)
        else:
            market.minute.has_bar = market.minute.has_trades = False
            market.minute.mark_low = 0.0
    x.walker_count, x.last_mover, x.fill_ms = 0, -1, x.minute_ms
    x.is_at_risk, x.has_risk_changed, x.is_minute_open = False, True, True


@subroutine
def close_minute(x: Exchange) -> None:
    x.now_ms, x.is_minute_open = x.minute_ms + MINUTE_MS, False
    for index in range(x.market_count):
        market = x.markets[index]
        minute = market.minute
        if minute.has_bar and not x.has_ended:
            if not minute.is_walking:
                move_price(market, minute.low)
                move_price(market, minute.high)
            move_price(market, minute.close)
            market.valued_at = minute.close
            market.row += 1
            if market.has_candle_zones and minute.has_trades:
                _enter_zones_by_candle(x, market)
    if not x.has_ended:
        x.fill_ms = x.now_ms - 1
        enforce_limits(x)
    for index in range(x.market_count):
        if x.markets[index].has_timed_exits and x.markets[index].minute.has_trades:
            judge_timed_exits(x, x.markets[index])
    value_account(x, True)
    if x.equity <= 0 and not x.has_ended and not x.rules.overlaps:
        end_run(x, ExitReason.BANKRUPT)
    elif x.rules.cut_share:
        _close_by_margin(x)
    value_account(x, True)
    x.block_equity[0], x.block_notional[0] = x.equity, x.open_notional
    record_minutes(x, 1)


@subroutine
def _enter_zones_by_candle(x: Exchange, market: Market) -> None:
    """Enter at the close if it is in the zone, or else at the zone's middle, and then meet the bar's worst price."""
    minute, slot = market.minute, market.first_order
    x.fill_ms = x.minute_ms
    while slot:
        order = x.orders[slot]
        is_waiting = order.is_open and order.has_arrived and order.kind == Kind.ZONE
        if is_waiting and order.zone_low <= minute.high and minute.low <= order.zone_high:
            is_at_close = order.zone_low <= minute.close <= order.zone_high
            middle = min(max((order.zone_low + order.zone_high) / 2, minute.low), minute.high)
            take(x, market, order, minute.close if is_at_close else middle, x.rules.slippage)
            if order.opened and not is_at_close:
                _meet_worst_price(x, market, order)
        slot = order.next
    refresh_orders(x, market)


@subroutine
def _meet_worst_price(x: Exchange, market: Market, entry: Order) -> None:
    """For this entry alone: the market's other orders have been through the bar already."""
    worst = market.minute.low if entry.side > 0 else market.minute.high
    stop = find_exit(x, market, entry.id, ExitReason.SL)
    if stop.is_open and stop.side * (worst - stop.stop_price) >= 0:
        take(x, market, stop, stop.stop_price, x.rules.slippage)
    else:
        stretch(x.positions[entry.position or find_position(x, market, entry.leg, entry.side)], worst)


@subroutine
def _close_by_margin(x: Exchange) -> None:
    """Cut positions by a share while equity is far enough above or below the wallet."""
    rules, equity, wallet = x.rules, x.equity, x.wallet
    for index in range(x.market_count):
        market = x.markets[index]
        slot = market.first_position
        while slot:
            position = x.positions[slot]
            if rules.cuts_each:
                equity = wallet + position.side * position.size * (
                    unit_value(market, market.price) - position.entry_value
                )
            if (equity >= wallet * rules.cut_above or equity <= wallet * rules.cut_below) and market.minute.has_trades:
                order = closing_order(x, market, slot, ExitReason.CLOSE_BY_MARGIN)
                order.size = to_step(position.size * rules.cut_share, market.lot_size, 1)
                order.closes_first, order.arrives_ms = False, x.now_ms + market.latency_ms
            slot = position.next
        dispatch(x, market)
