"""The account's worth at each minute's close, gathered into the run's totals and its equity rows."""

from __future__ import annotations

import numpy as np

from tapehouse.backtest.exchange.contracts import maintenance, unit_value
from tapehouse.backtest.exchange.positions import is_exposed, value_account
from tapehouse.backtest.exchange.state import Exchange, equity_rows
from tapehouse.core.jit import subroutine
from tapehouse.core.ledger import Record
from tapehouse.core.times import MINUTE_MS


@subroutine
def open_row(x: Exchange) -> Record:
    """The equity row that is being gathered, which follows the finished ones."""
    return equity_rows(x.rows)[x.row_count]


@subroutine
def record_minutes(x: Exchange, count: int) -> None:
    """Step the clock over `count` minutes of one equity row, whose closes are in the block.

    With no position open they are all the same, and the block holds only the first.
    """
    totals, position_pct_sum, max_position_pct = x.totals, x.totals.position_pct_sum, x.totals.max_position_pct
    if x.block_notional[0] > 0:
        totals.exposed_minutes += count
        for minute in range(count):
            equity = x.block_equity[minute]
            position_pct = 100 * x.block_notional[minute] / equity if equity > 0 else 0.0
            position_pct_sum += position_pct
            max_position_pct = position_pct if position_pct > max_position_pct else max_position_pct
        totals.position_pct_sum, totals.max_position_pct = position_pct_sum, max_position_pct
    _note_equity(x, count, x.minute_ms + MINUTE_MS)
    totals.minutes += count
    x.minute_ms += count * MINUTE_MS
    x.now_ms = x.fill_ms = x.minute_ms
    if x.minute_ms == open_row(x).time_ms:
        _write_row(x)


@subroutine
def _note_equity(x: Exchange, count: int, first_close_ms: int) -> None:
    totals, row = x.totals, open_row(x)
    low = high = x.block_equity[0]
    for minute in range(1, count if x.position_pool.open else 1):
        equity = x.block_equity[minute]
        low, high = equity if equity < low else low, equity if equity > high else high
    row.equity_low, row.equity_high = min(row.equity_low, low), max(row.equity_high, high)

    if high < x.peak_equity:
        _note_drawdown(x, low, first_close_ms + (count - 1) * MINUTE_MS)
    elif low == high:
        x.peak_equity, x.peak_ms = high, first_close_ms + (count - 1) * MINUTE_MS
    else:
        for minute in range(count):
            equity, close_ms = x.block_equity[minute], first_close_ms + minute * MINUTE_MS
            if equity >= x.peak_equity:
                x.peak_equity, x.peak_ms = equity, close_ms
            else:
                _note_drawdown(x, equity, close_ms)

    open_pct = 100 * (x.wallet - low) / x.wallet
    if x.wallet > 0 and open_pct > totals.max_open_drawdown_pct:
        minute = 0
        while x.block_equity[minute] != low:
            minute += 1
        totals.max_open_drawdown_pct, totals.max_open_drawdown_ms = open_pct, first_close_ms + minute * MINUTE_MS


@subroutine
def _note_drawdown(x: Exchange, equity: float, until_ms: int) -> None:
    totals, row, drawdown = x.totals, open_row(x), x.peak_equity - equity
    row.drawdown_pct = max(row.drawdown_pct, 100 * drawdown / x.peak_equity)
    totals.max_drawdown = max(totals.max_drawdown, drawdown)
    totals.longest_drawdown_ms = max(totals.longest_drawdown_ms, until_ms - x.peak_ms)


@subroutine
def _write_row(x: Exchange) -> None:
    """Finish the row that is being gathered, and start the next."""
    row, totals = open_row(x), x.totals
    value_account(x, True)
    row.time_ms, row.equity, row.wallet = x.minute_ms, x.equity, x.wallet
    row.equity_low, row.equity_high = min(row.equity_low, x.equity), max(row.equity_high, x.equity)
    row.long_notional = row.short_notional = row.maintenance_margin = 0.0
    for index in range(x.market_count):
        market = x.markets[index]
        if is_exposed(market):
            unit_notional = abs(unit_value(market, market.price))
            row.long_notional += market.long_size * unit_notional
            row.short_notional += market.short_size * unit_notional
            row.maintenance_margin += maintenance(market, market.price)
    totals.min_equity, totals.max_equity = (
        min(totals.min_equity, row.equity_low),
        max(totals.max_equity, row.equity_high),
    )
    totals.max_drawdown_pct = max(totals.max_drawdown_pct, row.drawdown_pct)
    x.row_count += 1
    row, interval_ms = open_row(x), x.rules.equity_interval_ms
    row.time_ms = (x.minute_ms // interval_ms + 1) * interval_ms
    row.equity_low, row.equity_high, row.drawdown_pct = np.inf, -np.inf, 0.0


@subroutine
def open_books(x: Exchange) -> None:
    x.peak_equity, x.peak_ms = x.balance, x.minute_ms
    row = open_row(x)
    row.equity_low = row.equity_high = x.totals.min_equity = x.totals.max_equity = x.balance
    _write_row(x)


@subroutine
def close_books(x: Exchange) -> None:
    """Write the last row, or write it again, now that it includes the cost of closing."""
    if x.row_count > 1 and equity_rows(x.rows)[x.row_count - 1].time_ms == x.minute_ms:
        x.row_count -= 1
    x.block_equity[0] = x.wallet
    _note_equity(x, 1, x.minute_ms)
    _write_row(x)
