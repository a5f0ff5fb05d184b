"""Binance's trade and depth messages, as they come from a websocket or from a recording of one."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import Any

from tapehouse.core.book import NS_PER_MS
from tapehouse.warehouse.books.recording import EventBuffer, Links

# To bring a snapshot that was slow in coming up to date.
_UPDATES_KEPT = 1000
_UPDATES_KEPT_WHILE_WAITING = 10_000
_NOT_ON_THE_BOOK = {"INSURANCE_FUND", "ADL", "NA"}


class BinanceStream:
    """Follows one symbol's sequence of updates, and puts its events into `buffer`."""

    def __init__(self) -> None:
        self.buffer = EventBuffer()
        self.links = Links()
        self.needs_snapshot = True
        self._is_broken = False  # not so at the start, where the updates may carry on from another recording
        self._last_update_id: int | None = None
        self._recent_updates: deque[Mapping[str, Any]] = deque(maxlen=_UPDATES_KEPT_WHILE_WAITING)
        self._trade_stream: str | None = None
        self._last_trade_id = -1

    def receive(self, time_ns: int, message: Mapping[str, Any]) -> None:
        """A stream's message without its wrapper, or the REST reply with a snapshot. Other streams are passed over."""
        kind = message.get("e")
        if kind == "depthUpdate":
            self._recent_updates.append(message)
            if not self.needs_snapshot and len(self._recent_updates) > _UPDATES_KEPT:
                self._recent_updates.popleft()
            self._update(time_ns, message)
        elif kind == "trade" or kind == "aggTrade":
            self._trade(time_ns, kind, message)
        elif "lastUpdateId" in message:
            self._snapshot(time_ns, message)

    def mark_break(self) -> None:
        self.buffer.mark_break()
        self._is_broken = self.needs_snapshot = True

    def _update(self, time_ns: int, update: Mapping[str, Any]) -> None:
        previous_id = update["pu"] if "pu" in update else update["U"] - 1
        if self._last_update_id is None:
            self.links.before = str(previous_id)
        elif update["u"] <= self._last_update_id:
            return
        elif previous_id > self._last_update_id and not self._is_broken:
            self.mark_break()
        self._last_update_id = update["u"]
        self.links.after = str(update["u"])
        if not self._is_broken:
            self.buffer.update(time_ns, update.get("T", update["E"]) * NS_PER_MS, update["b"], update["a"])

    def _snapshot(self, time_ns: int, snapshot: Mapping[str, Any]) -> None:
        self.buffer.snapshot(time_ns, snapshot.get("T", 0) * NS_PER_MS, snapshot["bids"], snapshot["asks"])
        self._is_broken = self.needs_snapshot = False
        self._last_update_id = snapshot["lastUpdateId"]
        self.links.after = str(self._last_update_id)
        for update in self._recent_updates:
            self._update(time_ns, update)

    def _trade(self, time_ns: int, stream: str, trade: Mapping[str, Any]) -> None:
        # A recording of both trade streams has every trade twice, so only the first to show is read.
        self._trade_stream = self._trade_stream or stream
        trade_id = trade["t"] if stream == "trade" else trade["a"]
        if stream != self._trade_stream or trade_id <= self._last_trade_id or trade.get("X") in _NOT_ON_THE_BOOK:
            return
        self._last_trade_id = trade_id
        if float(trade["p"]) == 0:
            return
        first_id, last_id = trade.get("f", trade_id), trade.get("l", trade_id)
        ids = trade_id, last_id - first_id + 1
        self.buffer.trade(time_ns, trade["T"] * NS_PER_MS, -1 if trade["m"] else 1, (trade["p"], trade["q"]), ids)
