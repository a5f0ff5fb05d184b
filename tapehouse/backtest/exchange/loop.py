"""The kernel's one entry point. It is resumable: after any Stop, a second call goes on from the same place."""

from __future__ import annotations

from tapehouse.backtest.exchange.coast import coast, quiet_minutes
from tapehouse.backtest.exchange.limits import end_run
from tapehouse.backtest.exchange.minutes import close_minute, open_minute, settle
from tapehouse.backtest.exchange.positions import value_account
from tapehouse.backtest.exchange.requests import handle
from tapehouse.backtest.exchange.state import Action, Exchange, Request, Stop, exchange_at, request_rows
from tapehouse.backtest.exchange.valuation import close_books, open_books
from tapehouse.backtest.exchange.walk import has_room, walk_minute
from tapehouse.core.jit import kernel, subroutine
from tapehouse.core.times import MINUTE_MS

_LOOK_MINUTES = 1024


@kernel
def run(address: int, until_ms: int) -> int:
    """Advance the exchange at `address` to `until_ms`, act on its `request` if it holds one, and return a Stop."""
    x = exchange_at(address)
    if not x.row_count:
        open_books(x)
    x.subject, x.quiet_until_ms, stop = -1, 0, Stop.REACHED.value
    while stop == Stop.REACHED:
        is_there = x.now_ms >= until_ms or x.has_ended
        request = _next_request(x, is_there)
        if not has_room(x) or x.row_count >= x.rows.length - 1:
            stop = Stop.BUFFER_FULL.value
        elif request.action == Action.FINISH:
            x.fill_ms = x.now_ms - 1
            if not x.has_ended:
                end_run(x, request.reason)
            close_books(x)
            x.request = x.blank_request
        elif request.action != Action.NONE:
            handle(x, request)
            if request.is_watched:
                x.request, x.has_requests = x.blank_request, True
            else:
                x.next_signal += 1
        elif is_there:
            break
        else:
            x.has_requests, had_requests = False, x.has_requests
            x.looks_ahead = not had_requests
            stop = _step(x, until_ms)
    if stop == Stop.REACHED and x.looks_ahead and not (x.has_requests or x.is_minute_open or x.has_ended):
        # Only for a strategy that has just let a bar pass: one that acts on every bar would never gain by it.
        x.quiet_until_ms = x.now_ms + MINUTE_MS * quiet_minutes(x, x.now_ms + _LOOK_MINUTES * MINUTE_MS)
    value_account(x, True)
    return Stop.ENDED.value if x.has_ended and stop == Stop.REACHED else stop


@subroutine
def _next_request(x: Exchange, is_there: bool) -> Request:
    """A signal that is due, then Python's own request once its time has come; or the blank one."""
    if x.next_signal < x.signals.length and not x.has_ended:
        signal: Request = request_rows(x.signals)[x.next_signal]
        if signal.time_ms <= x.now_ms:
            return signal
    return x.request if is_there else x.blank_request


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
            return _news(x)
        open_minute(x)
    minute_end_ms = x.minute_ms + MINUTE_MS
    stop = walk_minute(x, min(until_ms, minute_end_ms))
    if stop != Stop.REACHED or not (x.now_ms == minute_end_ms or x.has_ended):
        return stop
    close_minute(x)
    return _news(x)


@subroutine
def _news(x: Exchange) -> int:
    return Stop.HAS_NEWS.value if x.has_news and x.rules.reports_news else Stop.REACHED.value
