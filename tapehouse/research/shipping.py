"""Makes a sweep's job fit for a worker that sees no warehouse: it carries what is small, and asks for the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tapehouse.backtest.book.data import BookData
from tapehouse.backtest.config import StrategyConfig
from tapehouse.backtest.data import Feed
from tapehouse.core.book import BOOK_EVENT
from tapehouse.core.errors import InputError
from tapehouse.core.instrument import Instrument
from tapehouse.core.ledger import Records
from tapehouse.core.market import Ints, Tape, TapeSource, column
from tapehouse.core.times import MINUTE_MS
from tapehouse.research.job import SweepJob
from tapehouse.research.paths import Variator
from tapehouse.research.tape_cache import pack, tape_bytes, unpack
from tapehouse.trading.reuse import ArrayCache
from tapehouse.warehouse.spans import Span
from tapehouse.warehouse.warehouse import Warehouse

Service: TypeAlias = Callable[..., bytes]
"""A function of numbers and bytes."""
Offer: TypeAlias = Callable[[Service], Service]
"""Gives a stand-in, by which a worker calls a service of this process."""

_MAX_SHIPPED_TAPE_BYTES = 32 * 2**20
_MAX_SHIPPED_ROWS = 20_000_000
_BOOK_PAGE_MS = 10 * MINUTE_MS
_KEPT_BOOK_BYTES = 2**30


def for_another_machine(job: SweepJob, offer: Offer) -> SweepJob:
    if job.config.settings.message_inputs:
        raise InputError("message_inputs are files, which a cluster cannot see. Leave out --scheduler.")
    entries = [_carrying_its_tables(entry, job) for entry in job.config.strategies]
    variator = Variator(job.config.model_copy(update={"strategies": entries}))
    is_small = tape_bytes([feed.tape for feed in job.feeds if isinstance(feed.tape, Tape)]) <= _MAX_SHIPPED_TAPE_BYTES

    def shipped(feed: Feed) -> Feed:
        if feed.tape is None or (is_small and isinstance(feed.tape, Tape)):
            return feed
        return replace(feed, tape=_RemoteTape(offer(partial(_read_tape, feed.tape))))

    new_data = job.new_data
    if isinstance(data := job.data, BookData):
        books = {one: _Book(data.book_spans(one), offer(partial(_read_book, data, one))) for one in data.feeds}
        new_data = partial(_RemoteBooks, books)
    return SweepJob(variator, list(map(shipped, job.feeds)), job.period, None, job.data.models, new_data)


def _carrying_its_tables(entry: StrategyConfig, job: SweepJob) -> StrategyConfig:
    if (sql := entry.strategy.sql) is None:
        return entry
    if (carrying := sql.carrying_its_tables(job.warehouse, job.period.end_ms, _MAX_SHIPPED_ROWS)) is None:
        raise InputError(
            f"{sql.name} reads over {_MAX_SHIPPED_ROWS:,} rows of the warehouse, too many to send to a cluster. "
            "Read `bars` alone, or leave out --scheduler."
        )
    return entry.model_copy(update={"strategy": replace(entry.strategy, code=carrying)})


def _read_tape(source: TapeSource, minutes_ms: bytes) -> bytes:
    return pack(source.read(column(np.frombuffer(minutes_ms, np.int64), np.int64)))


@dataclass(frozen=True)
class _RemoteTape:
    read_tape: Service

    def read(self, minutes_ms: Ints) -> Tape:
        return unpack(self.read_tape(minutes_ms.tobytes()))


def _read_book(data: BookData, instrument: Instrument, start_ms: int, end_ms: int, carries_on: bool) -> bytes:
    return b"".join(events.tobytes() for events in data.events(instrument, Span(start_ms, end_ms), carries_on))


class _Book(NamedTuple):
    spans: list[Span]
    read: Service


class _RemoteBooks(BookData):
    """Asks for events a page at a time, and keeps the pages for its later runs."""

    def __init__(self, books: Mapping[Instrument, _Book], warehouse: Warehouse | None, feeds: Sequence[Feed]) -> None:
        super().__init__(warehouse, feeds)
        self._books, self._pages = books, ArrayCache(_KEPT_BOOK_BYTES)

    def book_spans(self, instrument: Instrument) -> list[Span]:
        return self._books[instrument].spans

    def events(self, instrument: Instrument, span: Span, carries_on: bool) -> Iterator[Records]:
        for start_ms in range(*span, _BOOK_PAGE_MS):
            end_ms = min(start_ms + _BOOK_PAGE_MS, span.end_ms)
            page = instrument, int(start_ms), int(end_ms), carries_on or start_ms > span.start_ms
            if len(packed := self._pages.get(page, partial(self._ask, *page))):
                yield packed.copy().view(BOOK_EVENT)

    def _ask(self, instrument: Instrument, start_ms: int, end_ms: int, carries_on: bool) -> NDArray[np.uint8]:
        return np.frombuffer(self._books[instrument].read(start_ms, end_ms, carries_on), np.uint8)
