"""The kernel's one entry point. It is resumable: after any Stop, a second call goes on from the same place."""

from __future__ import annotations

from tapehouse.backtest.exchange.coast import coast, fetch_ahead, quiet_minutes
from tapehouse.backtest.exchange.limits import end_run
from tapehouse.backtest.exchange.minutes import close_minute, open_minute, settle
from tapehouse.backtest.exchange.orders import deliver
from tapehouse.backtest.exchange.positions import value_account
from tapehouse.backtest.exchange.requests import handle
from tapehouse.backtest.exchange.state import (
    NEVER,
    Action,
    Exchange,
    Request,
    Stop,
    exchange_at,
    fill_rows,
    request_rows,
)
from tapehouse.backtest.exchange.valuation import close_books, open_books
from tapehouse.backtest.exchange.walk import has_room, walk_minute
from tapehouse.core.jit import kernel, subroutine
from tapehouse.core.structs import copy
from tapehouse.core.times import MINUTE_MS

_LOOK_MINUTES = 1024


@kernel
def run(address: int, until_ms: int) -> int:
    """Advance the exchange at `address` to `until_ms`, handling each request at its time, and return a Stop."""
    x = exchange_at(address)
    if not x.row_count:
        open_books(x)
    x.subject, x.quiet_until_ms, stop = -1, 0, Stop.REACHED.value
    has_acted = x.queued > 0
    while stop == Stop.REACHED:
        if not has_room(x) or x.row_count >= x.rows.length - 1:
            stop = Stop.BUFFER_FULL.value
        elif not handle_due_request(x):
            if x.now_ms >= until_ms or x.has_ended:
                break
            stop = _step(x, min(until_ms, next_request_ms(x)))
    if stop == Stop.REACHED and not (has_acted or x.is_minute_open or x.has_ended):
        # Only for a strategy that has just let a bar pass: one that acts on every bar would never gain by it.
        horizon_ms = min(x.now_ms + _LOOK_MINUTES * MINUTE_MS, _deliver_due(x) - 1)
        x.quiet_until_ms = x.now_ms + MINUTE_MS * quiet_minutes(x, horizon_ms)
    value_account(x, True)
    return Stop.ENDED.value if x.has_ended and stop == Stop.REACHED else stop


@subroutine
def next_request_ms(x: Exchange) -> int:
    signal_ms: int = request_rows(x.signals)[x.next_signal].time_ms if x.next_signal < x.signals.length else NEVER
    return min(signal_ms, x.queue_ms if x.queued else NEVER)


@subroutine
def handle_due_request(x: Exchange) -> bool:
    """Handle one signal, or else one of Python's requests, if its time has come."""
    request: Request = x.queue[x.handled]
    is_signal = x.next_signal < x.signals.length and not x.has_ended
    if is_signal and request_rows(x.signals)[x.next_signal].time_ms <= x.now_ms:
        request = request_rows(x.signals)[x.next_signal]
        x.next_signal += 1
        if x.next_signal < x.signals.length:
            following = request_rows(x.signals)[x.next_signal]
            fetch_ahead(x, x.markets[x.legs[following.leg].market], following.time_ms, True)
    elif x.queued and (x.queue_ms <= x.now_ms or x.has_ended):
        is_signal = False
    else:
        return False

    if request.action == Action.FINISH:
        x.fill_ms = max(x.now_ms - 1, fill_rows(x.fills)[x.fill_count - 1].time_ms if x.fill_count else 0)
        if not x.has_ended:
            end_run(x, request.reason)
        close_books(x)
    else:
        handle(x, request)
    if not is_signal:
        copy(x.queue[x.handled], x.blank_request)
        x.handled += 1
        if x.handled == x.queued:
            x.handled = x.queued = 0
    return True


@subroutine
def _step(x: Exchange, until_ms: int) -> int:
    """Pass a run of quiet minutes, or as much of one other minute as lies before `until_ms`."""
    if not x.is_minute_open:
        x.has_news = False
        if x.due_ms <= x.minute_ms:
            settle(x)
        count = quiet_minutes(x, until_ms)
        if count:
            coast(x, 1 if x.has_news else count)
            return _end_step(x)
        open_minute(x)
    minute_end_ms = x.minute_ms + MINUTE_MS
    stop = walk_minute(x, min(until_ms, minute_end_ms))
    if stop != Stop.REACHED or not (x.now_ms == minute_end_ms or x.has_ended):
        return stop
    close_minute(x)
    return _end_step(x)


@subroutine
def _deliver_due(x: Exchange) -> int:
    """So that an order which expires at a close has ended when strategies see it. Returns when more is due."""
    due_ms = NEVER
    for index in range(x.market_count):
        market = x.markets[index]
        if market.wake_ms <= x.now_ms:
            deliver(x, market, x.now_ms)
        due_ms = min(due_ms, market.wake_ms)
    return due_ms


@subroutine
def _end_step(x: Exchange) -> int:
    _deliver_due(x)
    return Stop.HAS_NEWS.value if x.has_news and x.rules.reports_news else Stop.REACHED.value
