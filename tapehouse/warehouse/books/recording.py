"""What a parser of book messages makes: events in the source's own unit of size, gathered into batches."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np

from tapehouse.core.book import ASK, BID, BOOK_EVENT, BookEventKind
from tapehouse.core.instrument import Instrument
from tapehouse.core.ledger import Records, record_dtype
from tapehouse.core.market import Ints
from tapehouse.warehouse.columns import join
from tapehouse.warehouse.spans import Span

Level: TypeAlias = Sequence[str | float]
"""A price and a size."""

MESSAGE_FAULTS = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)
"""What reading a message of the wrong shape raises."""

_BLANK: list[Level] = [(0.0, 0.0)]
_RUN = record_dtype(time_ns=int, exchange_time_ns=int, kind=int, side=int, count=int)
_TRADE_IDS = record_dtype(agg_trade_id=int, trade_count=int)


class Batch(NamedTuple):
    """Whole messages. `quantity` is in the source's own unit."""

    events: Records
    trade_ids: dict[str, Ints] | None = None
    """`agg_trade_id` and `trade_count` of the TRADE events, where the source has them."""


@dataclass
class Links:
    """The source's sequence ids just before the first event and at the last. They are read after the batches."""

    before: str | None = None
    after: str | None = None


@dataclass(frozen=True)
class Recording:
    """One source's book of one instrument. It replaces what is held from its first event to its last.

    With a `day`, events before it only build the book that it opens with, and those after it are left out.
    """

    instrument: Instrument
    source: str
    batches: Iterable[Batch]
    in_contracts: bool = False
    links: Links | None = None
    day: Span | None = None
    is_cut_at_midnight: bool = False  # so if it ends in a day's last minute, nothing more happened that day
    levels: int | None = None  # a side, where the source shows no more


class EventBuffer:
    """Takes messages one by one, and turns them into arrays many at a time."""

    def __init__(self) -> None:
        self.count = 0
        self._time_ns = 0
        # Flat, as a list or tuple for each level would keep the garbage collector busy.
        self._runs: list[int] = []  # the fields of `_RUN`, for each run of events that differ only in their levels
        self._numbers: list[str | float] = []
        self._message_ends: list[int] = []
        self._trade_ids: list[int] = []

    def update(self, time_ns: int, exchange_time_ns: int, bids: list[Level], asks: list[Level]) -> None:
        if bids:
            self._add(time_ns, exchange_time_ns, BookEventKind.LEVEL, BID, bids)
        if asks:
            self._add(time_ns, exchange_time_ns, BookEventKind.LEVEL, ASK, asks)
        self._message_ends.append(self.count)
        self._time_ns = time_ns

    def snapshot(self, time_ns: int, exchange_time_ns: int, bids: list[Level], asks: list[Level]) -> None:
        self._add(time_ns, exchange_time_ns, BookEventKind.SNAPSHOT, 0, _BLANK)
        # Sources list the best level first. The compiled book takes them fastest the other way round.
        self.update(time_ns, exchange_time_ns, bids[::-1], asks[::-1])

    def trade(
        self, time_ns: int, exchange_time_ns: int, side: int, level: Level, ids: tuple[int, int] | None = None
    ) -> None:
        """`ids` are the trade's own, and the number of raw trades in it."""
        self._add(time_ns, exchange_time_ns, BookEventKind.TRADE, side, [level])
        self._message_ends.append(self.count)
        self._trade_ids += ids or ()

    def mark_break(self) -> None:
        """The book is unknown from just after the last message, however much later that was found out."""
        if self._time_ns:
            self._add(self._time_ns + 1, 0, BookEventKind.BREAK, 0, _BLANK)
            self._message_ends.append(self.count)

    def take(self) -> Batch:
        """Empty the buffer, also where one of `MESSAGE_FAULTS` is raised because a level was not two numbers."""
        listed_runs, numbers, message_ends, trade_ids = self._runs, self._numbers, self._message_ends, self._trade_ids
        events, self.count = np.zeros(self.count, BOOK_EVENT), 0
        self._runs, self._numbers, self._message_ends, self._trade_ids = [], [], [], []
        runs = np.array(listed_runs, np.int64).view(_RUN)
        events["price"], events["quantity"] = np.fromiter(map(float, numbers), float).reshape(len(events), 2).T
        for name in ("time_ns", "exchange_time_ns", "kind", "side"):
            events[name] = np.repeat(runs[name], runs["count"])
        events["is_last"][[end - 1 for end in message_ends if end]] = True
        ids = np.array(trade_ids, np.int64).view(_TRADE_IDS)
        return Batch(events, {name: ids[name] for name in _TRADE_IDS.names or ()} if trade_ids else None)

    def _add(self, time_ns: int, exchange_time_ns: int, kind: int, side: int, levels: list[Level]) -> None:
        self._numbers += chain.from_iterable(levels)
        self._runs += time_ns, exchange_time_ns, kind, side, len(levels)
        self.count += len(levels)
        self._time_ns = time_ns


def join_batches(batches: Sequence[Batch]) -> Batch:
    trade_ids = [batch.trade_ids for batch in batches if batch.trade_ids]
    return Batch(np.concatenate([batch.events for batch in batches]), join(*trade_ids) if trade_ids else None)


def break_events(time_ns: Sequence[int] | Ints) -> Records:
    events = np.zeros(len(time_ns), BOOK_EVENT)
    events["time_ns"], events["kind"], events["is_last"] = time_ns, BookEventKind.BREAK, True
    return events
