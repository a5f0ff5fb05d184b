"""What a strategy hears and may ask for between bars: books, acknowledgements, timers and messages."""

from __future__ import annotations

import json
import logging
import math
import re
from collections.abc import MutableMapping
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

from tapehouse.core.book import NS_PER_MS
from tapehouse.core.errors import InputError
from tapehouse.core.times import format_time
from tapehouse.trading.book_view import Book
from tapehouse.trading.desk import Desk
from tapehouse.trading.orders import Order
from tapehouse.trading.views import Trade

STRATEGY_LOGGER = "tapehouse.strategy"

_CHANNEL_NAME = re.compile(r"\w[\w.-]{0,99}")


class Message(NamedTuple):
    time_ns: int
    origin: str
    channel: str
    body: str


class Services(Protocol):
    """What an engine does for a strategy."""

    def set_timer(self, name: str, interval_ns: int, repeats: bool) -> None: ...

    def cancel_timer(self, name: str) -> None: ...

    def open_channel(self, channel: str) -> None: ...

    def publish(self, channel: str, body: str) -> None: ...


class _TimedLog(logging.LoggerAdapter[logging.Logger]):
    def __init__(self, desk: Desk) -> None:
        super().__init__(logging.getLogger(STRATEGY_LOGGER))
        self._desk = desk

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[str, MutableMapping[str, Any]]:
        return f"{format_time(self._desk.now_ms)} {self._desk.instrument.symbol}: {msg}", kwargs


class Listener(Desk):
    """The part of Strategy that a replay calls."""

    book_updates: Literal["all", "top", "prices"] = "all"
    """What calls `on_book`: any change, a change to a best price or its quantity, or only to a best price."""

    @cached_property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """A logger whose lines begin with the simulated time."""
        return _TimedLog(self)

    @cached_property
    def _switchboard(self) -> Services:
        raise InputError("Timers and channels need a replay: override on_timer, on_message or on_book.")

    def set_timer(self, name: str, interval_ms: float, *, repeats: bool = False) -> None:
        """Call `on_timer(name)` after this much simulated time. It replaces a timer of the same name."""
        if not 0.001 <= interval_ms < math.inf:
            raise InputError(f"A timer's interval_ms must be 0.001 or more, not {interval_ms}.")
        self._switchboard.set_timer(name, round(interval_ms * NS_PER_MS), repeats)

    def cancel_timer(self, name: str) -> None:
        self._switchboard.cancel_timer(name)

    def open_channel(self, channel: str) -> None:
        """Have the channel's messages given to `on_message`."""
        self._switchboard.open_channel(channel)

    def publish(self, channel: str, body: object) -> None:
        """A body that is not text is sent as JSON."""
        if not _CHANNEL_NAME.fullmatch(channel):
            raise InputError(f"{channel!r} cannot name a channel's file. Use up to 100 letters, digits and . - _")
        self._switchboard.publish(channel, body if isinstance(body, str) else json.dumps(body))

    def on_book(self, book: Book) -> None:
        """After a change to the book of any of its symbols, and when that book is lost."""

    def on_other_trade(self, symbol: str, trade: Trade) -> None:
        """After each trade in one of its `other_symbols`."""

    def on_accept(self, order: Order) -> None:
        """When the exchange has confirmed a new order."""

    def on_timer(self, name: str) -> None:
        """When a timer is due."""

    def on_message(self, message: Message) -> None:
        """With each message of a channel that it has opened."""
