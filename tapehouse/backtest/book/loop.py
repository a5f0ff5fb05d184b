"""The replay's entry points. `play` is resumable: after any Pause, a second call goes on from the same place."""

from __future__ import annotations

from tapehouse.backtest.book.events import play_events, set_time
from tapehouse.backtest.book.matching import settle_orders
from tapehouse.backtest.book.requests import drop_in_flight, next_arrival_ns, receive, send, send_queue
from tapehouse.backtest.book.state import Pause, Replay, Venue, event_rows, replay_at, venue_rows
from tapehouse.backtest.exchange.coast import safe_band
from tapehouse.backtest.exchange.limits import end_run, enforce_limits
from tapehouse.backtest.exchange.minutes import close_minute, has_bar, settle
from tapehouse.backtest.exchange.orders import deliver
from tapehouse.backtest.exchange.positions import value_account
from tapehouse.backtest.exchange.state import NEVER, Exchange, Market, exchange_at, request_rows
from tapehouse.backtest.exchange.valuation import close_books, open_books
from tapehouse.backtest.exchange.walk import has_room
from tapehouse.core.book import NS_PER_MS
from tapehouse.core.jit import kernel, subroutine
from tapehouse.core.ledger import ExitReason
from tapehouse.core.structs import floats
from tapehouse.core.times import MINUTE_MS

FINISH = -1
"""As `until_ns`: close everything at the last prices."""

_GO_ON = -1


@kernel
def post(address: int) -> None:
    """Send Python's requests and value the account, without moving the clock."""
    replay = replay_at(address)
    x = exchange_at(replay.exchange_address)
    send_queue(x, replay)
    value_account(x, True)


@kernel
def play(address: int, until_ns: int) -> int:
    """Play all that happens up to and including `until_ns`, and return a Pause."""
    replay = replay_at(address)
    x = exchange_at(replay.exchange_address)
    if not x.row_count:
        open_books(x)
    send_queue(x, replay)
    pause = _GO_ON
    while pause == _GO_ON:
        if replay.is_flooded:
            pause = Pause.FLOODED.value
        elif not has_room(x) or x.row_count >= x.rows.length - 1:
            pause = Pause.BUFFER_FULL.value
        elif until_ns == FINISH:
            _finish(x, replay)
            pause = Pause.ENDED.value
        elif x.has_ended:
            pause = Pause.ENDED.value
        elif not x.is_minute_open and x.minute_ms < replay.end_ms:
            _open_minute(x)
        else:
            pause = _step(x, replay, until_ns)
    x.has_news &= pause >= Pause.NEEDS_EVENTS.value  # the driver deals with those, and tells the strategies nothing
    return pause


@subroutine
def _step(x: Exchange, replay: Replay, until_ns: int) -> int:
    """Do the one thing that is next. At one time that is a minute's close, a signal, market data, then a request."""
    venues = venue_rows(replay.venues)
    first, first_ns, before_ns, addressee, request_ns = 0, NEVER, NEVER, 0, NEVER
    for index in range(len(venues)):
        venue, market = venues[index], x.markets[index]
        if venue.is_unsettled:
            return _settle(x, replay, market, venue)
        if venue.owed_call:
            replay.subject, pause, venue.owed_call = index, venue.owed_call, 0
            return int(pause)
        if venue.cursor < venue.events.length:
            event_ns = event_rows(venue.events)[venue.cursor].time_ns + venue.latency_ns
            if event_ns < first_ns:
                first, first_ns, before_ns = index, event_ns, first_ns
            else:
                before_ns = min(before_ns, event_ns + 1)
        elif not venue.is_exhausted:
            replay.subject = index
            return Pause.NEEDS_EVENTS.value
        due_ns = min(next_arrival_ns(venue), _expiry_ns(market, venue))
        if due_ns < request_ns:
            addressee, request_ns = index, due_ns
    if x.rules.reports_news and (x.has_news or x.ending_count):
        return Pause.NEWS.value

    close_ns = (x.minute_ms + MINUTE_MS) * NS_PER_MS + replay.lag_ns if x.is_minute_open else NEVER
    signal_ns = NEVER
    if x.next_signal < x.signals.length:
        signal_ns = request_rows(x.signals)[x.next_signal].time_ms * NS_PER_MS + replay.lag_ns
    now_ns = min(close_ns, signal_ns, first_ns, request_ns)
    if now_ns > until_ns:
        replay.now_ns = until_ns
        return Pause.REACHED.value

    replay.now_ns = now_ns
    if now_ns == close_ns:
        _close_minute(x, replay)
    elif now_ns == signal_ns:
        send(x, replay, request_rows(x.signals)[x.next_signal])
        x.next_signal += 1
    elif now_ns == first_ns:
        before_ns = min(before_ns, close_ns, signal_ns, request_ns + 1, until_ns + 1)
        play_events(x, replay, x.markets[first], venues[first], before_ns)
    else:
        return _serve(x, replay, x.markets[addressee], venues[addressee])
    return _GO_ON


@subroutine
def _expiry_ns(market: Market, venue: Venue) -> int:
    return NEVER if market.wake_ms == NEVER else market.wake_ms * NS_PER_MS + venue.latency_ns


@subroutine
def _serve(x: Exchange, replay: Replay, market: Market, venue: Venue) -> int:
    set_time(x, replay, venue, replay.now_ns)
    if next_arrival_ns(venue) > replay.now_ns:
        deliver(x, market, x.now_ms)
        venue.is_unsettled = True
        return _GO_ON
    order = x.orders[receive(x, replay, market, venue)]
    order_id, was_open = order.id, order.is_open
    if not (replay.reports_acceptance and order.has_ticket and was_open):
        return _GO_ON
    _settle(x, replay, market, venue)
    replay.subject = order_id
    return Pause.ACCEPTED.value


@subroutine
def _settle(x: Exchange, replay: Replay, market: Market, venue: Venue) -> int:
    """Match the venue's orders, then hold the account to its limits, as each market knows only a safe range."""
    set_time(x, replay, venue, replay.now_ns)
    settle_orders(x, replay, market, venue)
    if venue.is_unsettled:
        return _GO_ON
    market.price = venue.book_price or market.price
    if x.has_risk_changed or not venue.safe_low < market.price < venue.safe_high:
        x.has_risk_changed = False
        enforce_limits(x)
        band, venues = safe_band(x), venue_rows(replay.venues)
        for index in range(len(venues)):
            price = x.markets[index].price
            venues[index].safe_low, venues[index].safe_high = price * (1 - band), price * (1 + band)
    return _GO_ON


@subroutine
def _open_minute(x: Exchange) -> None:
    x.is_minute_open = x.is_at_risk = x.has_risk_changed = True
    if x.due_ms <= x.minute_ms:
        settle(x)
    for index in range(x.market_count):
        market = x.markets[index]
        market.minute.volume = 0.0
        if has_bar(x, market):
            market.minute.volume = floats(market.series.volume)[market.row]
            market.row += 1


@subroutine
def _close_minute(x: Exchange, replay: Replay) -> None:
    venues = venue_rows(replay.venues)
    for index in range(len(venues)):
        market = x.markets[index]
        market.minute.has_trades, market.valued_at = venues[index].book.is_known, market.price
        venues[index].is_unsettled = True
    close_minute(x)


@subroutine
def _finish(x: Exchange, replay: Replay) -> None:
    for venue in venue_rows(replay.venues):
        drop_in_flight(x, venue)
    if not x.has_ended:
        x.now_ms, x.fill_ms = x.minute_ms, x.minute_ms - 1
        end_run(x, ExitReason.END_OF_DATA)
    elif x.is_minute_open:
        _close_minute(x, replay)
    close_books(x)
