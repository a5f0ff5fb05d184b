"""Inside one minute: the prices of the markets in which something may happen, merged in order of time."""

from __future__ import annotations

import numpy as np

from tapehouse.backtest.exchange.contracts import to_size
from tapehouse.backtest.exchange.limits import NO_BREACH, enforce_limits, find_breach, slide
from tapehouse.backtest.exchange.matching import is_awake, match, next_level
from tapehouse.backtest.exchange.orders import deliver
from tapehouse.backtest.exchange.positions import is_exposed, move_price
from tapehouse.backtest.exchange.scanning import first_outside
from tapehouse.backtest.exchange.state import NEVER, Exchange, Market, Minute, Stop
from tapehouse.core.jit import subroutine
from tapehouse.core.ledger import PriceSource
from tapehouse.core.structs import bools, floats, ints
from tapehouse.core.times import MINUTE_MS

# The points of a bar's path. They are spaced evenly over the minute, to interleave with other markets.
_OPEN, _FIRST_EXTREME, _SECOND_EXTREME, _CLOSE, _PATH_END = range(5)
_POINT_MS = (MINUTE_MS - 1) // _CLOSE


@subroutine
def has_room(x: Exchange) -> bool:
    """Whether the buffers can take all that the next price might fill."""
    most = 4 * x.order_pool.open + x.position_pool.open + 4
    return x.fill_count + most <= x.fills.length and x.trade_count + most <= x.trades.length


@subroutine
def walk_minute(x: Exchange, until_ms: int) -> int:
    """Go through the minute's prices before `until_ms`. After any Stop but REACHED, a second call goes on."""
    needs_joining = True
    while not x.has_ended:
        if not has_room(x):
            return Stop.BUFFER_FULL.value
        if x.has_risk_changed:
            x.has_risk_changed = False
            if not x.is_at_risk and find_breach(x, True) != NO_BREACH:
                x.is_at_risk = needs_joining = True
        if needs_joining:
            if not _join(x):
                return Stop.NEEDS_TAPE.value
            needs_joining = False
        if x.last_mover >= 0:
            enforce_limits(x)
            if x.has_ended:
                break
            if x.has_printed:
                x.has_printed, x.subject = False, x.last_mover
                _catch_up_all(x, x.now_ms, x.last_mover)
                return Stop.HAS_NEWS.value

        last, event_ms = -1, until_ms
        for walker in range(x.walker_count):
            index = x.walkers[walker]
            minute = x.markets[index].minute
            if x.markets[index].is_stale:
                _find_event(x, x.markets[index])
            if minute.event_ms < event_ms or (minute.event_ms == event_ms and index < last):
                last, event_ms = index, minute.event_ms
        if last < 0:
            _catch_up_all(x, until_ms, 0)
            x.now_ms = until_ms
            break
        market = x.markets[last]
        x.now_ms, x.last_mover, market.is_stale = event_ms, last, True
        x.fill_ms = event_ms if market.minute.is_on_tape else x.minute_ms
        if market.minute.is_on_tape:
            _print_trade(x, market)
        else:
            _follow_path(x, market)
    return Stop.REACHED.value


@subroutine
def _join(x: Exchange) -> bool:
    """Start walking each market in which this minute could matter. False where one first needs its tape."""
    for index in range(x.market_count):
        market = x.markets[index]
        minute, tape = market.minute, market.tape
        if minute.is_walking or not minute.has_trades:
            continue
        if not (
            is_awake(market, minute.low, minute.high)
            or market.wake_ms < x.minute_ms + MINUTE_MS
            or (x.is_at_risk and is_exposed(market))
            or x.rules.walks_every_minute
        ):
            continue
        if not tape.start_ms <= x.minute_ms < tape.end_ms:
            x.subject = index
            return False
        minute.cursor, minute.end = _first_trade(market, x.minute_ms), _first_trade(market, x.minute_ms + MINUTE_MS)
        minute.is_on_tape = minute.cursor < minute.end
        if not minute.is_on_tape:
            minute.cursor, minute.end = _OPEN, _PATH_END
            _choose_path(x, market)
            _offer(x, market, to_size(market, minute.volume, minute.close) if minute.volume > 0 else np.inf)
        market.source = PriceSource.TAPE.value if minute.is_on_tape else PriceSource.BAR.value
        minute.is_walking = True
        x.walkers[x.walker_count] = index
        x.walker_count += 1
    _catch_up_all(x, x.now_ms, x.last_mover)
    return True


@subroutine
def _first_trade(market: Market, from_ms: int) -> int:
    time_ms = ints(market.tape.time_ms)
    low, high = 0, len(time_ms)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if time_ms[middle] < from_ms else (low, middle)
    return low


@subroutine
def _offer(x: Exchange, market: Market, size: float) -> None:
    market.minute.buy_liquidity = market.minute.sell_liquidity = size if x.rules.caps_volume else np.inf


@subroutine
def _choose_path(x: Exchange, market: Market) -> None:
    minute = market.minute
    minute.is_low_first = minute.close >= minute.open
    if x.rules.assumes_worst and market.long_size != market.short_size:
        minute.is_low_first = market.long_size > market.short_size
    elif x.rules.assumes_worst and (minute.low <= market.wake_below) != (minute.high >= market.wake_above):
        # The waiting entry meets its best price before it fills, or else its worst price after.
        minute.is_low_first = x.orders[market.first_order].side < 0


@subroutine
def _path_price(minute: Minute, point: int) -> float:
    if point in (_OPEN, _CLOSE):
        return minute.open if point == _OPEN else minute.close
    return minute.low if minute.is_low_first == (point == _FIRST_EXTREME) else minute.high


@subroutine
def _find_event(x: Exchange, market: Market) -> None:
    """The next trade that could affect an order or a limit, or the path's next point."""
    minute, event = market.minute, market.minute.cursor
    if minute.is_on_tape:
        time_ms, price = ints(market.tape.time_ms), market.tape.price
        if not (x.is_at_risk or market.reports_trades):
            end = minute.end
            if market.wake_ms < x.minute_ms + MINUTE_MS:
                end = _first_trade(market, market.wake_ms)
            event = first_outside(price, price, price, event, end, market.wake_below, market.wake_above)
        minute.event_ms = time_ms[event] if event < minute.end else NEVER
    else:
        minute.event_ms = x.minute_ms + event * _POINT_MS if event < minute.end else NEVER
    minute.event, market.is_stale = event, False


@subroutine
def _catch_up_all(x: Exchange, time_ms: int, mover: int) -> None:
    """Pass over the prices that came before `mover`'s at `time_ms`. Within a millisecond, markets go by index."""
    for walker in range(x.walker_count):
        index = x.walkers[walker]
        market, before_ms = x.markets[index], time_ms + (index < mover)
        minute = market.minute
        if minute.is_on_tape:
            _pass_trades(market, min(_first_trade(market, before_ms), minute.end))
        else:
            while minute.cursor < _PATH_END and x.minute_ms + minute.cursor * _POINT_MS < before_ms:
                move_price(market, _path_price(minute, minute.cursor))
                minute.cursor += 1
        market.is_stale = True


@subroutine
def _pass_trades(market: Market, end: int) -> None:
    minute, price = market.minute, floats(market.tape.price)
    if end > minute.cursor:
        if is_exposed(market):
            low, high = market.low_since, market.high_since
            for passed in price[minute.cursor : end]:
                low, high = passed if passed < low else low, passed if passed > high else high
            market.low_since, market.high_since = low, high
        move_price(market, price[end - 1])
        minute.cursor = end


@subroutine
def _print_trade(x: Exchange, market: Market) -> None:
    minute, tape, trade = market.minute, market.tape, market.minute.event
    _pass_trades(market, trade)
    price = floats(tape.price)[trade]
    minute.flow_liquidity = to_size(market, floats(tape.quantity)[trade], price)
    minute.aggressor = -1 if bools(tape.is_buyer_maker)[trade] else 1
    _offer(x, market, minute.flow_liquidity)
    minute.cursor, x.has_printed = trade + 1, market.reports_trades
    _jump(x, market, price, x.now_ms)


@subroutine
def _jump(x: Exchange, market: Market, price: float, delivered_ms: int) -> None:
    """Go to a price without passing through those between."""
    if market.wake_ms <= delivered_ms:
        deliver(x, market, delivered_ms)
    move_price(market, price)
    if not x.rules.stops_at_trigger:
        enforce_limits(x)
    if is_awake(market, price, price):
        match(x, market, 0)


@subroutine
def _follow_path(x: Exchange, market: Market) -> None:
    """Go towards the path's next point, as far as the next fill or waiting order."""
    minute = market.minute
    if minute.cursor == _OPEN:
        # A bar cannot place an arrival within its minute, so all of them count from its open.
        _jump(x, market, minute.open, x.minute_ms + MINUTE_MS - 1)
        _choose_path(x, market)
        minute.cursor += 1
        return
    target, fill_count = _path_price(minute, minute.cursor), x.fill_count
    heading = int(np.sign(target - market.price))
    if is_awake(market, market.price, market.price):
        match(x, market, heading)
    if heading == 0:
        minute.cursor += 1
    elif x.fill_count == fill_count:
        slide(x, market, next_level(x, market, target, heading))
        if market.price == target and not is_awake(market, target, target):
            minute.cursor += 1
