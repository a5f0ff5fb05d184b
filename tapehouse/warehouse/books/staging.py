"""Reads a recording to its end before the warehouse is opened: checked, on one clock, and set aside on disk."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
import pyarrow as pa

from tapehouse.core.book import BOOK_EVENT, NS_PER_MS, BookEventKind
from tapehouse.core.errors import DataError
from tapehouse.core.ledger import Records
from tapehouse.core.times import format_time
from tapehouse.warehouse.books.layout import HOUR_NS, MINUTE_NS
from tapehouse.warehouse.books.rebuilding import RebuiltBook
from tapehouse.warehouse.books.recording import Batch, Recording, break_events
from tapehouse.warehouse.books.rows import snapshot_message
from tapehouse.warehouse.books.trades import RecordedTrades
from tapehouse.warehouse.spans import Span

LONGEST_SILENCE_NS = HOUR_NS
_LONGEST_STEP_BACK_NS = 5 * MINUTE_NS
_EARLIEST_NS, _LATEST_NS = 946_684_800 * 10**9, 4_102_444_800 * 10**9  # 2000 and 2100


class Staged:
    """The events of [first_ns, end_ns)."""

    def __init__(self, recording: Recording, spool: IO[bytes]) -> None:
        self.first_ns = self.end_ns = self.count = 0
        self.trades = RecordedTrades(recording)
        self._spool = spool
        self._sizes: list[tuple[int, int]] = []
        batches = (batch.events for batch in self.trades.watch(_on_one_clock(recording)))
        for events in self._of_day(batches, recording.day) if recording.day else batches:
            self._add(events)
        if not self.count:
            of_day = f" of {recording.day.describe_days()}" if recording.day else ""
            raise DataError(f"{recording.source} holds no book updates or trades{of_day}.")
        if recording.is_cut_at_midnight and (rest_of_day_ns := -self.end_ns % (24 * HOUR_NS)) < MINUTE_NS:
            self.end_ns += rest_of_day_ns

    def events(self) -> Iterator[Records]:
        self._spool.seek(0)
        for packed_size, size in self._sizes:
            yield np.frombuffer(pa.decompress(self._spool.read(packed_size), size, "lz4"), BOOK_EVENT)

    def _add(self, events: Records) -> None:
        if len(events):
            packed = pa.compress(events.view(np.uint8), "lz4")
            self._spool.write(packed)
            self._sizes.append((packed.size, events.nbytes))
            self.first_ns = self.first_ns or int(events["time_ns"][0])
            self.end_ns = int(events["time_ns"][-1]) + 1
            self.count += len(events)

    def _of_day(self, batches: Iterable[Records], day: Span) -> Iterator[Records]:
        start_ns, end_ns = day.start_ms * NS_PER_MS, day.end_ms * NS_PER_MS
        book: RebuiltBook | None = RebuiltBook()
        for events in batches:
            first, end = np.searchsorted(events["time_ns"], [start_ns, end_ns])
            if book:
                book.play(events[:first])
            if book and first < len(events):
                yield snapshot_message(start_ns, book.levels())
                book = None
            yield events[first:end]
            if end < len(events):
                self.end_ns = end_ns


@contextmanager
def stage(recording: Recording) -> Iterator[Staged]:
    with tempfile.TemporaryFile(prefix="tapehouse-") as spool:
        yield Staged(recording, spool)


def _on_one_clock(recording: Recording) -> Iterator[Batch]:
    """The order of the source stands: a time that steps back is raised to the one before it."""
    clock_ns = 0
    for events, trade_ids in recording.batches:
        if not len(events):
            continue
        _check(recording.source, events)
        time_ns = np.maximum.accumulate(np.concatenate([[clock_ns or events["time_ns"][0]], events["time_ns"]]))
        if (steps_back := np.flatnonzero(time_ns[1:] - events["time_ns"] > _LONGEST_STEP_BACK_NS)).size:
            before, after = time_ns[steps_back[0]], events["time_ns"][steps_back[0]]
            raise DataError(f"{recording.source} is out of order: {_format(after)} comes after {_format(before)}.")
        events["time_ns"], clock_ns = time_ns[1:], time_ns[-1]
        if (silences := np.flatnonzero(np.diff(time_ns) > LONGEST_SILENCE_NS)).size:
            events = np.insert(events, silences, break_events(time_ns[silences] + 1))
        yield Batch(events, trade_ids)


def _check(source: str, events: Records) -> None:
    if not _EARLIEST_NS <= events["time_ns"].min() <= events["time_ns"].max() < _LATEST_NS:
        raise DataError(f"{source} has a time that is not between 2000 and 2100.")
    price, size = events["price"], events["quantity"]
    is_sound = np.isfinite(price + size) & (size >= 0) & ((price > 0) | (events["kind"] >= BookEventKind.SNAPSHOT))
    if not is_sound.all():
        row = np.argmin(is_sound)
        raise DataError(
            f"{source} has a size of {size[row]:g} at {price[row]:g}, at {_format(events['time_ns'][row])}."
        )


def _format(time_ns: int) -> str:
    return format_time(time_ns // NS_PER_MS)
