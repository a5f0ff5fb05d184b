"""The exits that are judged at each minute's close, for one minute or looking over many."""

from __future__ import annotations

from tapehouse.backtest.exchange.contracts import unit_value
from tapehouse.backtest.exchange.execution import closing_order, take
from tapehouse.backtest.exchange.positions import note_excursions
from tapehouse.backtest.exchange.requests import dispatch
from tapehouse.backtest.exchange.state import Exchange, Market
from tapehouse.core.jit import subroutine
from tapehouse.core.ledger import ExitReason
from tapehouse.core.structs import floats
from tapehouse.core.times import MINUTE_MS
from tapehouse.trading.exit_rules import STAY, exit_at_close, is_timed


@subroutine
def judge_timed_exits(x: Exchange, market: Market) -> None:
    note_excursions(x, market)
    slot, has_sent, minute = market.first_position, False, x.minute_ms // MINUTE_MS
    while slot:
        position = x.positions[slot]
        trade, following = position.trade, position.next
        if trade.best_price != position.peak_price:
            position.peak_price, position.peak_minute_ms = trade.best_price, x.minute_ms
        entry_price = unit_value(market, position.plan_value)
        reason = exit_at_close(
            position.exits,
            position.side * (position.peak_price - entry_price) * (100 / entry_price),
            position.side * (market.price - entry_price) * (100 / entry_price),
            minute - trade.entry_ms // MINUTE_MS,
            minute - position.peak_minute_ms // MINUTE_MS,
        )
        if reason == ExitReason.TIME:
            position.exits.max_minutes, has_sent = 0.0, True
            closing_order(x, market, slot, reason).arrives_ms += market.latency_ms
        elif reason != STAY:
            take(x, market, closing_order(x, market, slot, reason), market.price, x.rules.slippage)
            has_sent = True
        slot = following
    if has_sent:
        dispatch(x, market)


@subroutine
def minutes_before_exit(x: Exchange, market: Market, count: int) -> int:
    """How many of the next `count` bars, which have no gap, close without a timed exit."""
    series, slot, minute = market.series, market.first_position, x.minute_ms // MINUTE_MS
    close = floats(series.close)[market.row :]
    while slot:
        position = x.positions[slot]
        slot = position.next
        if not is_timed(position.exits):
            continue
        side, entry_price, peak = position.side, unit_value(market, position.plan_value), position.peak_price
        best = floats(series.high if side > 0 else series.low)[market.row :]
        held, peak_bar = minute - position.trade.entry_ms // MINUTE_MS, position.peak_minute_ms // MINUTE_MS - minute
        for bar in range(count):
            if side * (best[bar] - peak) > 0:
                peak, peak_bar = best[bar], bar
            peak_pct = side * (peak - entry_price) * (100 / entry_price)
            return_pct = side * (close[bar] - entry_price) * (100 / entry_price)
            if exit_at_close(position.exits, peak_pct, return_pct, held + bar, bar - peak_bar) != STAY:
                count = bar
                break
    return count


@subroutine
def raise_peaks(x: Exchange, market: Market, count: int) -> None:
    """Over the next `count` bars, which are being passed as quiet."""
    slot = market.first_position
    while slot:
        position = x.positions[slot]
        side, peak, peak_bar = position.side, position.peak_price, -1
        best = floats(market.series.high if side > 0 else market.series.low)[market.row :]
        for bar in range(count):
            if side * (best[bar] - peak) > 0:
                peak, peak_bar = best[bar], bar
        if peak_bar >= 0:
            position.peak_price, position.peak_minute_ms = peak, x.minute_ms + peak_bar * MINUTE_MS
        slot = position.next
