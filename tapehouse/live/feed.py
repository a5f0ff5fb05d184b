"""Binance's live trades and depth as book events. It connects again by itself, and marks what it missed as a break.

with BinanceFeed(instruments) as feed:
    while wanted:
        for instrument, batch in zip(instruments, feed.poll(0.5)):
            events = in_base_coin(batch.events, instrument)
"""

from __future__ import annotations

import logging
import re
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any, Literal, NamedTuple, Self
from urllib.parse import quote

from pydantic_core import from_json

from tapehouse.core.book import NS_PER_MS
from tapehouse.core.errors import DataError, InputError, TapehouseError, import_extra
from tapehouse.core.instrument import Instrument
from tapehouse.core.ledger import Records
from tapehouse.warehouse.books.binance_stream import BinanceStream
from tapehouse.warehouse.books.recording import MESSAGE_FAULTS, Batch
from tapehouse.warehouse.exchanges.base import Host
from tapehouse.warehouse.exchanges.client import Client

FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 60
_FIRST_ATTEMPTS = 3
_QUIET_SECONDS = 2  # a symbol that sends nothing for this long has its snapshot asked for all the same
_CLOCK_TOLERANCE_NS = 60 * 10**9
_TICK_NS = 1000  # between two messages, so that a break can fall between them
_MAX_MESSAGE_BYTES = 2**24

log = logging.getLogger(__name__)


class _Venue(NamedTuple):
    stream_root: str
    api_root: str
    depth_path: str
    snapshot_levels: int


VENUES = {
    "binance-spot": _Venue("wss://stream.binance.com:9443", "https://api.binance.com", "api/v3/depth", 5000),
    "binance-um": _Venue("wss://fstream.binance.com/public", "https://fapi.binance.com", "fapi/v1/depth", 1000),
    "binance-cm": _Venue("wss://dstream.binance.com", "https://dapi.binance.com", "dapi/v1/depth", 1000),
}


class _Arrival(NamedTuple):
    time_ns: int
    kind: Literal["connected", "message", "dropped", "snapshot", "no snapshot", "unreachable"]
    content: Any = None
    symbol: str = ""


@dataclass
class _Subscription:
    stream: BinanceStream = field(default_factory=BinanceStream)
    has_had_snapshot: bool = False
    is_asking: bool = False
    attempts: int = 0  # since the book was last known


def in_base_coin(events: Records, instrument: Instrument) -> Records:
    """A feed's events as the warehouse would give them back. Binance sizes inverse markets in contracts."""
    if instrument.market != "inverse":
        return events
    events, is_priced = events.copy(), events["price"] > 0
    events["quantity"][is_priced] = (
        events["quantity"][is_priced] * instrument.contract_size / events["price"][is_priced]
    )
    return events


class BinanceFeed:
    """Messages are received and stamped on a thread of their own, so a slow consumer loses nothing.

    Given either of `stream_url` and `base_url`, the other defaults to the same server, and Binance is not contacted.
    """

    def __init__(
        self, instruments: Sequence[Instrument], *, stream_url: str | None = None, base_url: str | None = None
    ) -> None:
        exchanges = {instrument.exchange for instrument in instruments}
        if len(exchanges) != 1 or not exchanges <= VENUES.keys():
            raise InputError(f"Live data comes from one of {', '.join(VENUES)}, not {' and '.join(sorted(exchanges))}.")
        if stream_url is not None and not re.fullmatch(r"wss?://[^\s/?#]+(/[^\s?#]*)?", stream_url):
            raise InputError(f"{stream_url!r} is not an address. Write --stream-url as ws://HOST[:PORT][/PATH].")
        self._websockets = import_extra("websockets.sync.client", "live")
        self._venue = VENUES[exchanges.pop()]
        self._client = Client(base_url or (stream_url and re.sub(r"ws(s?://[^/]+).*", r"http\1", stream_url)))
        root = stream_url or (base_url and re.sub("^http", "ws", base_url)) or self._venue.stream_root
        self._root = root.rstrip("/").removesuffix("/stream")
        self._subscriptions = {instrument.symbol: _Subscription() for instrument in instruments}
        self._arrivals: SimpleQueue[_Arrival] = SimpleQueue()
        self._closed = threading.Event()
        self._receiver = threading.Thread(target=self._receive, name="tapehouse-feed", daemon=True)
        self._ask_from: float | None = None  # None while there is no connection
        self._uses_exchange_clock: bool | None = None
        self.time_ns = 0
        """The clock, which never steps back. Every later event is received after it, but for a break."""
        self.reconnections = 0

    def __enter__(self) -> Self:
        self._receiver.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._client.__exit__()
        self._receiver.join(timeout=2)

    def poll(self, timeout: float) -> list[Batch]:
        """What has come since the last call, a batch an instrument, after waiting up to `timeout` seconds for any.

        Sizes are the exchange's own. No two messages have the same `time_ns`, so that gives one order to them all.
        """
        with suppress(Empty):
            self._handle(self._arrivals.get(timeout=timeout))
            for _ in range(self._arrivals.qsize()):
                self._handle(self._arrivals.get_nowait())
        if self._uses_exchange_clock is False and self._arrivals.empty():
            self.time_ns = max(self.time_ns, time.time_ns() - NS_PER_MS)
        self._ask_for_snapshots()
        return [self._take(symbol, subscription.stream) for symbol, subscription in self._subscriptions.items()]

    def _take(self, symbol: str, stream: BinanceStream) -> Batch:
        try:
            return stream.buffer.take()
        except MESSAGE_FAULTS as error:
            log.warning(f"Messages of {symbol} could not be read, and are marked as a gap: {error}")
            stream.mark_break()
            return stream.buffer.take()

    def _handle(self, arrival: _Arrival) -> None:
        if arrival.kind == "unreachable":
            raise DataError(f"{self._root} cannot be reached: {arrival.content}")
        if arrival.kind == "connected":
            self._ask_from = time.monotonic() + _QUIET_SECONDS
        elif arrival.kind == "dropped":
            log.warning(f"The connection was lost ({arrival.content}). Connecting again; the gap is marked.")
            self._ask_from, self.reconnections = None, self.reconnections + 1
            self._mark_breaks()
        elif arrival.kind == "no snapshot":
            self._subscriptions[arrival.symbol].is_asking = False
            if not self._subscriptions[arrival.symbol].has_had_snapshot:
                raise DataError(f"The book of {arrival.symbol} could not be had: {arrival.content}")
            log.warning(f"The book of {arrival.symbol} could not be had, and is asked for again: {arrival.content}")
        else:
            try:
                (self._message if arrival.kind == "message" else self._snapshot)(arrival)
            except MESSAGE_FAULTS as error:
                log.warning(f"A message could not be read, and is marked as a gap: {error!r}")
                self._mark_breaks()

    def _message(self, arrival: _Arrival) -> None:
        message = from_json(arrival.content)
        message = message.get("data", message)
        if (subscription := self._subscriptions.get(message.get("s"))) and "E" in message:
            self._ask_from = 0
            subscription.stream.receive(self._stamp(arrival.time_ns, message["E"] * NS_PER_MS), message)

    def _snapshot(self, arrival: _Arrival) -> None:
        subscription = self._subscriptions[arrival.symbol]
        subscription.is_asking, subscription.has_had_snapshot = False, True
        if self._ask_from is not None:  # else the connection fell meanwhile, and nothing would keep the book up
            subscription.stream.receive(self._stamp(arrival.time_ns, None), arrival.content)

    def _stamp(self, received_ns: int, sent_ns: int | None) -> int:
        """The time of receipt, unless this machine's clock is so far out that books would not line up with bars."""
        if self._uses_exchange_clock is None:
            self._uses_exchange_clock = sent_ns is not None and abs(received_ns - sent_ns) > _CLOCK_TOLERANCE_NS
            if self._uses_exchange_clock:
                log.warning("This machine's clock is over a minute from the stream's, so the stream's times are used.")
        self.time_ns = max(self.time_ns + _TICK_NS, (sent_ns or 0) if self._uses_exchange_clock else received_ns)
        return self.time_ns

    def _mark_breaks(self) -> None:
        for subscription in self._subscriptions.values():
            subscription.stream.mark_break()

    def _ask_for_snapshots(self) -> None:
        if self._ask_from is None or time.monotonic() < self._ask_from:
            return
        for symbol, subscription in self._subscriptions.items():
            if not subscription.stream.needs_snapshot:
                subscription.attempts = 0
            elif not subscription.is_asking:
                threading.Thread(target=self._fetch_snapshot, args=(symbol, subscription.attempts), daemon=True).start()
                subscription.is_asking, subscription.attempts = True, subscription.attempts + 1

    def _fetch_snapshot(self, symbol: str, attempts: int) -> None:
        if attempts and self._closed.wait(_pause_seconds(attempts)):
            return
        venue = self._venue
        try:
            book = self._client.json(Host(venue.api_root), venue.depth_path, symbol=symbol, limit=venue.snapshot_levels)
            self._arrivals.put(_Arrival(time.time_ns(), "snapshot", book, symbol))
        except (TapehouseError, RuntimeError) as error:  # the latter from a client that was closed meanwhile
            self._arrivals.put(_Arrival(0, "no snapshot", error, symbol))

    def _receive(self) -> None:
        from websockets.exceptions import WebSocketException

        streams = "/".join(
            f"{symbol.lower()}@{name}" for symbol in self._subscriptions for name in ("trade", "depth@100ms")
        )
        address, failures, has_connected = f"{self._root}/stream?streams={quote(streams, safe='/@')}", 0, False
        while not self._closed.wait(failures and _pause_seconds(failures)):
            is_connected, started = False, time.monotonic()
            try:
                with self._websockets.connect(address, max_size=_MAX_MESSAGE_BYTES, close_timeout=1) as socket:
                    is_connected = has_connected = True
                    self._arrivals.put(_Arrival(0, "connected"))
                    while not self._closed.is_set():
                        with suppress(TimeoutError):
                            text = socket.recv(timeout=0.2)
                            self._arrivals.put(_Arrival(time.time_ns(), "message", text))
            except (OSError, WebSocketException) as error:
                failures = 1 if time.monotonic() - started > _LONGEST_PAUSE_SECONDS else failures + 1
                if is_connected:
                    self._arrivals.put(_Arrival(0, "dropped", error))
                elif not has_connected and failures == _FIRST_ATTEMPTS:
                    self._arrivals.put(_Arrival(0, "unreachable", error))
                    return


def _pause_seconds(failures: int) -> float:
    return min(FIRST_PAUSE_SECONDS * 2.0 ** min(failures - 1, 16), _LONGEST_PAUSE_SECONDS)
