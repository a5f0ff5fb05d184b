"""The limits of the whole account: liquidation and the drawdown targets. They are judged on mark prices, if held."""

from __future__ import annotations

import numpy as np

from tapehouse.backtest.exchange.contracts import NOISE, maintenance, unit_value, unrealised
from tapehouse.backtest.exchange.execution import closing_order, take
from tapehouse.backtest.exchange.orders import end_order, refresh_orders
from tapehouse.backtest.exchange.positions import is_exposed, move_price, value_account
from tapehouse.backtest.exchange.state import Exchange, Market, Outcome
from tapehouse.core.jit import subroutine
from tapehouse.core.ledger import ExitReason

NO_BREACH = -1
_BISECTIONS = 64


@subroutine
def equity_floor(x: Exchange) -> float:
    """The equity at which a drawdown target ends the run."""
    rules, floor = x.rules, -np.inf
    if rules.drawdown_limit:
        floor = x.peak_equity * (1 - rules.drawdown_limit)
    if rules.open_drawdown_limit:
        floor = max(floor, x.wallet * (1 - rules.open_drawdown_limit))
    return floor * (1 + NOISE)


@subroutine
def mark_price(market: Market) -> float:
    """The mark has no tape, so it crosses its minute's range as the traded price crosses its own."""
    minute = market.minute
    if not minute.mark_low > 0:
        return market.price
    if minute.high == minute.low:
        return minute.mark_low if market.long_size > market.short_size else minute.mark_high
    share = min(max((market.price - minute.low) / (minute.high - minute.low), 0.0), 1.0)
    return minute.mark_low + share * (minute.mark_high - minute.mark_low)


@subroutine
def find_breach(x: Exchange, at_worst: bool) -> int:
    """The ExitReason of a limit that is reached now or, `at_worst`, with every position at its minute's worst."""
    equity, margin = x.wallet, 0.0
    for index in range(x.market_count):
        market = x.markets[index]
        if is_exposed(market):
            minute = market.minute
            low = high = mark_price(market)
            if at_worst and minute.mark_low > 0:
                low, high = minute.mark_low, minute.mark_high
            elif at_worst and minute.has_bar:
                low, high = min(low, minute.low), max(high, minute.high)
            equity += unrealised(market, low if market.long_size > market.short_size else high)
            margin += maintenance(market, low if market.is_inverse else high)
    if x.rules.liquidates and equity <= margin:
        return ExitReason.LIQUIDATION.value
    return ExitReason.TARGET_DRAWDOWN.value if equity <= equity_floor(x) else NO_BREACH


@subroutine
def slide(x: Exchange, market: Market, target: float) -> None:
    """Move through every price up to `target`, but stop at the first that reaches a limit."""
    safe, market.price = market.price, target
    if x.is_at_risk and find_breach(x, False) != NO_BREACH:
        for _ in range(_BISECTIONS):
            market.price = (safe + target) / 2
            if find_breach(x, False) == NO_BREACH:
                safe = market.price
            else:
                target = market.price
    move_price(market, target)


@subroutine
def enforce_limits(x: Exchange) -> None:
    reason = find_breach(x, False) if x.is_at_risk and not x.has_ended else NO_BREACH
    if reason != NO_BREACH:
        end_run(x, reason)


@subroutine
def end_run(x: Exchange, reason: int) -> None:
    if reason == ExitReason.LIQUIDATION:
        _cap_loss_at_wallet(x)
    for leg in range(x.leg_count):
        end_leg(x, leg, reason)
    x.has_ended, x.end_reason = True, reason


@subroutine
def end_leg(x: Exchange, leg: int, reason: int) -> None:
    """Cancel its orders, and close what it opened at the last price."""
    x.legs[leg].has_ended = True
    market = x.markets[x.legs[leg].market]
    slot = market.first_position
    while slot:
        following = x.positions[slot].next
        if x.positions[slot].trade.leg == leg:
            slippage = 0.0 if reason == ExitReason.LIQUIDATION else x.rules.slippage
            take(x, market, closing_order(x, market, slot, reason), market.price, slippage)
        slot = following
    slot = market.first_order
    while slot:
        order = x.orders[slot]
        if order.leg == leg:
            end_order(x, order, Outcome.UNFILLED_AT_END)
        slot = order.next
    refresh_orders(x, market)


@subroutine
def _cap_loss_at_wallet(x: Exchange) -> None:
    """After a jump past bankruptcy the insurance fund bears the rest, so the worst position closes at that price."""
    value_account(x, True)
    shortfall = x.open_notional * x.rules.taker_fee - x.equity
    worst, worst_pnl = x.markets[0], 0.0
    for index in range(x.market_count):
        market = x.markets[index]
        if is_exposed(market) and unrealised(market, market.price) < worst_pnl:
            worst, worst_pnl = market, unrealised(market, market.price)
    if shortfall > 0 and worst_pnl < 0:
        value = unit_value(worst, worst.price)
        fee_slope = (worst.long_size + worst.short_size) * x.rules.taker_fee * np.sign(value)
        price = unit_value(worst, value + shortfall / (worst.long_size - worst.short_size - fee_slope))
        if 0 < price < np.inf:
            worst.price = price
