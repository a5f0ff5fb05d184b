"""The fast path: runs of minutes in which no order can fill and no limit is near."""

from __future__ import annotations

import numpy as np

from tapehouse.backtest.exchange.contracts import maintenance, notional, unrealised
from tapehouse.backtest.exchange.limits import equity_floor
from tapehouse.backtest.exchange.minutes import has_bar, load_bar
from tapehouse.backtest.exchange.positions import is_exposed, value_account
from tapehouse.backtest.exchange.scanning import FETCH_ROWS, fetch_rows, first_outside
from tapehouse.backtest.exchange.state import Exchange, Market, request_rows
from tapehouse.backtest.exchange.timed_exits import minutes_before_exit, raise_peaks
from tapehouse.backtest.exchange.valuation import open_row, record_minutes
from tapehouse.core.jit import subroutine
from tapehouse.core.structs import floats, ints
from tapehouse.core.times import MINUTE_MS

# While every price stays within a share s of where it is, equity, its peak and the maintenance margin each move by
# under 2s of the open notional (1 / price, on inverse markets, moves by up to twice as much as the price).
_HEADROOM_SHARE = 1 / 6
_WIDEST_BAND = 0.25
# Timed exits cost more to look for, and another market may cut the run short.
_TIMED_LOOK_MINUTES = 120


@subroutine
def quiet_minutes(x: Exchange, until_ms: int) -> int:
    """How many whole minutes before `until_ms` can pass with nothing but valuation."""
    until_ms = min(until_ms, x.due_ms)
    if x.next_signal < x.signals.length:
        until_ms = min(until_ms, request_rows(x.signals)[x.next_signal].time_ms)
    count, band = (until_ms - x.minute_ms) // MINUTE_MS, safe_band(x)
    for index in range(x.market_count):
        if count <= 0 or band <= 0:
            return 0
        count = _quiet_bars(x, x.markets[index], count, band)
    return max(count, 0)


@subroutine
def safe_band(x: Exchange) -> float:
    """The share by which all prices can move at once without reaching a limit."""
    value_account(x, True)
    margin = 0.0
    for index in range(x.market_count):
        market = x.markets[index]
        if is_exposed(market):
            if x.rules.cut_share:
                return 0.0
            margin += maintenance(market, market.price)
    headroom = x.equity - max(equity_floor(x), -np.inf if x.rules.overlaps else margin)
    return min(_HEADROOM_SHARE * headroom / x.open_notional, _WIDEST_BAND) if headroom > 0 else 0.0


@subroutine
def _quiet_bars(x: Exchange, market: Market, count: int, band: float) -> int:
    series, row, time_ms = market.series, market.row, ints(market.series.time_ms)
    if not has_bar(x, market):
        return min(count, int(time_ms[row] - x.minute_ms) // MINUTE_MS) if row < len(time_ms) else count
    if market.reports_trades or x.rules.walks_every_minute:
        return 0
    count = min(count, len(time_ms) - row, (market.wake_ms - x.minute_ms) // MINUTE_MS)
    has_gaps = time_ms[-1] != x.minute_ms + (len(time_ms) - 1 - row) * MINUTE_MS
    while has_gaps and count > 0 and time_ms[row + count - 1] != x.minute_ms + (count - 1) * MINUTE_MS:
        count //= 2
    below, above, end = market.wake_below, market.wake_above, row + count
    if is_exposed(market):
        floor, ceiling = market.price * (1 - band), market.price * (1 + band)
        below, above = max(below, floor), min(above, ceiling)
        if series.mark_low.length:
            end = first_outside(series.mark_low, series.mark_high, series.close, row, end, floor, ceiling)
    elif not market.first_order:
        return count
    count = first_outside(series.low, series.high, series.close, row, end, below, above) - row
    return minutes_before_exit(x, market, min(count, _TIMED_LOOK_MINUTES)) if market.has_timed_exits else count


@subroutine
def fetch_ahead(x: Exchange, market: Market, time_ms: int, is_signal: bool) -> None:
    """Have the bar of `time_ms` in the cache by the time it is needed. After a signal, the next prices are too."""
    series, row = market.series, market.row + (time_ms - x.minute_ms) // MINUTE_MS - 1
    for column in (series.open, series.volume):
        fetch_rows(column, row, 1)
        fetch_rows(column, row + 1, 1)
    for column in (series.high, series.low, series.close):
        fetch_rows(column, row, FETCH_ROWS if is_signal else 1)


@subroutine
def coast(x: Exchange, count: int) -> None:
    """Pass `count` quiet minutes, or as many as the equity rows have room for.

    Reading memory is most of its cost, so a market without a position is not read until the last of them.
    """
    for index in range(x.market_count):
        market = x.markets[index]
        market.minute.has_bar = has_bar(x, market)
        fetch_ahead(x, market, x.minute_ms + count * MINUTE_MS, False)
    while count and x.row_count < x.rows.length - 1:
        block = min(count, (open_row(x).time_ms - x.minute_ms) // MINUTE_MS)
        for minute in range(block if x.position_pool.open else 1):
            x.block_equity[minute], x.block_notional[minute] = x.wallet, 0.0
        for index in range(x.market_count):
            market = x.markets[index]
            if is_exposed(market):
                _add_to_block(x, market, block)
            market.row += block * market.minute.has_bar
        record_minutes(x, block)
        count -= block
    for index in range(x.market_count):
        market = x.markets[index]
        market.minute.has_trades = False
        if market.minute.has_bar:
            load_bar(market, market.row - 1)
            market.price = market.valued_at = market.minute.close


@subroutine
def _add_to_block(x: Exchange, market: Market, count: int) -> None:
    series, first, cost, is_inverse = market.series, market.row, market.cost, market.is_inverse
    net, gross = market.long_size - market.short_size, market.long_size + market.short_size
    if not market.minute.has_bar:
        for minute in range(count):
            x.block_equity[minute] += unrealised(market, market.price)
            x.block_notional[minute] += notional(market, market.price)
        return
    if market.has_timed_exits:
        raise_peaks(x, market, count)
    close, lows, highs = floats(series.close)[first:], floats(series.low)[first:], floats(series.high)[first:]
    for minute in range(count):
        value = -1 / close[minute] if is_inverse else close[minute]
        x.block_equity[minute] += net * value - cost
        x.block_notional[minute] += gross * abs(value)
    low, high = market.low_since, market.high_since
    for minute in range(count):
        low, high = lows[minute] if lows[minute] < low else low, highs[minute] if highs[minute] > high else high
    market.low_since, market.high_since, market.price = low, high, close[count - 1]
