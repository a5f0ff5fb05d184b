"""Lands a live feed in the warehouse, a piece at a time."""

from __future__ import annotations

import logging
import math
import threading
import time
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tapehouse.core.arguments import as_list
from tapehouse.core.book import BookEventKind
from tapehouse.core.errors import InputError
from tapehouse.core.instrument import Instrument
from tapehouse.live.feed import VENUES, BinanceFeed
from tapehouse.warehouse.access import WarehouseBusyError
from tapehouse.warehouse.books.recording import Batch, Links, Recording, join_batches
from tapehouse.warehouse.books.storing import land_book
from tapehouse.warehouse.exchanges.registry import load_exchange
from tapehouse.warehouse.warehouse import Warehouse

LANDING_SECONDS = 30
_POLL_SECONDS = 0.1

log = logging.getLogger(__name__)


@dataclass
class Recorded:
    """What has landed of one instrument."""

    exchange: str
    symbol: str
    book_events: int = 0
    trades: int = 0
    gaps: int = 0


@dataclass
class _Track:
    instrument: Instrument
    recorded: Recorded
    waiting: list[Batch] = field(default_factory=list)


class Recorder:
    """Give it each `poll` of a feed, and call `land` at the end. Each piece ends the book until the next joins it."""

    def __init__(self, warehouse: Warehouse, instruments: Sequence[Instrument]) -> None:
        self._warehouse = warehouse
        self._tracks = [_Track(each, Recorded(each.exchange, each.symbol)) for each in instruments]
        self._link = uuid.uuid4().hex
        self._due = time.monotonic() + LANDING_SECONDS

    @property
    def recorded(self) -> list[Recorded]:
        return [track.recorded for track in self._tracks]

    def add(self, batches: Sequence[Batch]) -> None:
        for track, batch in zip(self._tracks, batches, strict=True):
            if len(batch.events):
                track.waiting.append(batch)
        if time.monotonic() >= self._due:
            try:
                self.land(wait_seconds=1)
            except WarehouseBusyError:
                log.warning("The warehouse is held by another process. The recording is kept until it is free.")
            self._due = time.monotonic() + LANDING_SECONDS

    def land(self, wait_seconds: float | None = None) -> None:
        if not (tracks := [track for track in self._tracks if track.waiting]):
            return
        with self._warehouse.connect(write=True, wait_seconds=wait_seconds):
            for track in tracks:
                batch, links = join_batches(track.waiting), Links(self._link, self._link)
                in_contracts = track.instrument.market == "inverse"
                land_book(self._warehouse, Recording(track.instrument, "live stream", [batch], in_contracts, links))
                track.waiting, kinds = [], batch.events["kind"]
                track.recorded.book_events += int((kinds == BookEventKind.LEVEL).sum())
                track.recorded.trades += int((kinds == BookEventKind.TRADE).sum())
                track.recorded.gaps += int((kinds == BookEventKind.BREAK).sum())


def record(
    warehouse: Warehouse,
    exchange: str,
    symbols: str | Iterable[str],
    *,
    seconds: float | None = None,
    stop: threading.Event | None = None,
    stream_url: str | None = None,
    base_url: str | None = None,
) -> list[Recorded]:
    """Record for `seconds`, or until `stop` is set. What was received lands however it ends."""
    if exchange not in VENUES:
        raise InputError(f"Live data comes from one of {', '.join(VENUES)}, not {exchange}.")
    names = as_list(symbols)
    instruments = list(dict.fromkeys(map(load_exchange(exchange).instrument, names)))
    recorder, stop = Recorder(warehouse, instruments), stop or threading.Event()
    end = time.monotonic() + (math.inf if seconds is None else seconds)
    with warehouse.connect(write=True):  # a file that cannot be written should say so now, not at the first landing
        feed = BinanceFeed(instruments, stream_url=stream_url, base_url=base_url)
    log.info(f"Recording {exchange} {', '.join(each.symbol for each in instruments)}. Stop with Ctrl-C.")
    try:
        with feed:
            while not stop.wait(_POLL_SECONDS) and time.monotonic() < end:
                recorder.add(feed.poll(0))
        recorder.add(feed.poll(0))
    finally:
        recorder.land()
    return recorder.recorded
