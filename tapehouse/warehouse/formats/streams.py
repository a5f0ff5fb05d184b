"""Recorded websocket streams, a message a line: Binance's, and Bybit's order-book archives."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from decimal import Decimal

from pydantic_core import from_json

from tapehouse.core.book import NS_PER_MS
from tapehouse.core.errors import DataError, InputError
from tapehouse.core.times import ticks_a_second
from tapehouse.warehouse.books.binance_stream import BinanceStream
from tapehouse.warehouse.books.recording import MESSAGE_FAULTS, Batch, EventBuffer, Links, Recording
from tapehouse.warehouse.exchanges import bybit
from tapehouse.warehouse.exchanges.binance_archives import is_coin_margined
from tapehouse.warehouse.formats.source import Source

_BATCH_EVENTS = 122_880
# The partial books of depth5 to depth20 are marked as updates are, and would pass for them.
_UNREAD_STREAM = re.compile(rb"@(bookTicker|depth\d|markPrice|kline)")


def read_messages(source: Source, buffer: EventBuffer, receive: Callable[[bytes], None]) -> Iterator[Batch]:
    """Give `receive` each line that is not blank, and take the events that it puts into `buffer`."""
    first_line = number = 1

    def take() -> Batch:
        try:
            return buffer.take()
        except MESSAGE_FAULTS as error:
            raise DataError(
                f"{source}, lines {first_line} to {number}: a level is not two numbers ({error})."
            ) from None

    for number, line in enumerate(source.lines(), 1):
        try:
            if line and not line.isspace():
                receive(line)
        except MESSAGE_FAULTS as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise DataError(f"{source}, line {number}: the message cannot be read: {cause}.") from None
        if buffer.count >= _BATCH_EVENTS:
            yield take()
            first_line = number + 1
    yield take()


def read_binance_stream(source: Source) -> Iterator[Recording]:
    """Lines of `<time of receipt> <JSON>`."""
    symbol, exchange = _identify_binance(source)
    stream = BinanceStream()

    def receive(line: bytes) -> None:
        received, text = line.split(None, 1)
        if _UNREAD_STREAM.search(text, 0, 80):
            return
        message = from_json(text, cache_strings="keys")
        message = message.get("data", message)
        if message.get("s", symbol) != symbol:
            raise ValueError(f"it is of {message['s']}, and a recording must hold one symbol")
        stream.receive(_nanoseconds(received), message)

    instrument, in_contracts = source.native_target(exchange, source.hints.symbol_for(str(source), symbol))
    yield Recording(instrument, source.name, read_messages(source, stream.buffer, receive), in_contracts, stream.links)


def _identify_binance(source: Source) -> tuple[str, str]:
    for line in source.lines():
        if re.search(rb'"(depthUpdate|trade|aggTrade)"', line) and (match := re.search(rb'"s": ?"([^"]+)"', line)):
            symbol = match[1].decode(errors="replace")
            # Only futures chain their updates by `pu`, and only spot trades have the flag `M`.
            is_spot = b'"pu"' not in line if b"depthUpdate" in line else b'"M"' in line
            return symbol, "binance-spot" if is_spot else "binance-cm" if is_coin_margined(symbol) else "binance-um"
    raise DataError(f"{source} holds none of Binance's depth or trade messages.")


def _nanoseconds(time: bytes) -> int:
    """From an epoch time in s, ms, µs or ns."""
    whole, point, _ = time.partition(b".")
    scale = 10**9 // ticks_a_second(int(whole))
    return int(Decimal(time.decode()) * scale) if point else int(whole) * scale


def read_bybit_book(source: Source) -> Iterator[Recording]:
    if not (topic := re.search(rb'"orderbook\.(\d+)\.([\w-]+)"', source.head)):
        raise DataError(f"{source} is not one of Bybit's order-book files.")
    levels, symbol = int(topic[1]), topic[2].decode()
    buffer, links = EventBuffer(), Links()

    def receive(line: bytes) -> None:
        message = from_json(line, cache_strings="keys")
        book = message["data"]
        if book["s"] != symbol:
            raise ValueError(f"it is of {book['s']}, and a recording must hold one symbol")
        is_snapshot, previous_id = message["type"] == "snapshot", str(book["u"] - 1)
        if not is_snapshot and links.after is None:
            links.before = previous_id
        elif not is_snapshot and links.after != previous_id:
            buffer.mark_break()
        links.after = str(book["u"])
        add = buffer.snapshot if is_snapshot else buffer.update
        add(message["ts"] * NS_PER_MS, message.get("cts", 0) * NS_PER_MS, book["b"], book["a"])

    exchange = _bybit_exchange(source, symbol, levels)
    instrument, in_contracts = source.native_target(exchange, source.hints.symbol_for(str(source), symbol))
    yield Recording(instrument, source.name, read_messages(source, buffer, receive), in_contracts, links)


def _bybit_exchange(source: Source, symbol: str, levels: int) -> str:
    folders = {part.lower() for part in source.path.absolute().parts[-3:-1]}
    if source.hints.exchange == "bybit-spot" or "spot" in folders:
        return "bybit-spot"
    if bybit.market_of(symbol) == "inverse":
        return "bybit-inverse"
    if levels == 500 or "linear" in folders or source.hints.exchange:  # spot books have 200 levels at most
        return "bybit-linear"
    raise InputError(f"{source} may be from bybit-linear or bybit-spot, whose files look alike. Give --exchange.")
