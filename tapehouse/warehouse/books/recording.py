"""What a parser of book messages makes: events in the source's own unit of size, gathered into batches."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np

from tapehouse.core.book import ASK, BID, BOOK_EVENT, BookEventKind
from tapehouse.core.instrument import Instrument
from tapehouse.core.ledger import Records
from tapehouse.core.market import Ints
from tapehouse.warehouse.columns import join
from tapehouse.warehouse.spans import Span

Level: TypeAlias = Sequence[str | float]
"""A price and a size."""

MESSAGE_FAULTS = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)
"""What reading a message of the wrong shape raises."""

_BLANK: list[Level] = [(0.0, 0.0)]
_RUN = np.dtype([("time_ns", int), ("exchange_time_ns", int), ("kind", int), ("side", int), ("count", int)])


class Batch(NamedTuple):
    """Whole messages. `quantity` is in the source's own unit."""

    events: Records
    trade_ids: dict[str, Ints] | None = None
    """`agg_trade_id`, `first_trade_id` and `trade_count` of the TRADE events, where the source has them."""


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
        self._time_ns = 0
        self._runs: list[tuple[int, int, int, int, int]] = []
        self._levels: list[Level] = []
        self._message_ends: list[int] = []
        self._trade_ids: list[tuple[int, int, int]] = []

    def __len__(self) -> int:
        return len(self._levels)

    def update(self, time_ns: int, exchange_time_ns: int, bids: list[Level], asks: list[Level]) -> None:
        self._runs += (
            (time_ns, exchange_time_ns, BookEventKind.LEVEL, BID, len(bids)),
            (time_ns, exchange_time_ns, BookEventKind.LEVEL, ASK, len(asks)),
        )
        self._levels += bids
        self._levels += asks
        self._message_ends.append(len(self._levels))
        self._time_ns = time_ns

    def snapshot(self, time_ns: int, exchange_time_ns: int, bids: list[Level], asks: list[Level]) -> None:
        self._add(time_ns, exchange_time_ns, BookEventKind.SNAPSHOT, 0, _BLANK)
        # Sources list the best level first. The compiled book takes them fastest the other way round.
        self.update(time_ns, exchange_time_ns, bids[::-1], asks[::-1])

    def trade(
        self, time_ns: int, exchange_time_ns: int, side: int, level: Level, ids: tuple[int, int, int] | None = None
    ) -> None:
        """`ids` are the trade's own, that of the first raw trade in it, and the number of those."""
        self._add(time_ns, exchange_time_ns, BookEventKind.TRADE, side, [level])
        self._message_ends.append(len(self._levels))
        if ids:
            self._trade_ids.append(ids)

    def mark_break(self) -> None:
        """The book is unknown from just after the last message, however much later that was found out."""
        if self._time_ns:
            self._add(self._time_ns + 1, 0, BookEventKind.BREAK, 0, _BLANK)
            self._message_ends.append(len(self._levels))

    def take(self) -> Batch:
        """Empty the buffer, also where one of `MESSAGE_FAULTS` is raised because a level was not two numbers."""
        listed_runs, levels, message_ends, listed_ids = self._runs, self._levels, self._message_ends, self._trade_ids
        self._runs, self._levels, self._message_ends, self._trade_ids = [], [], [], []
        runs = np.array(listed_runs, _RUN)
        numbers = np.fromiter(map(float, chain.from_iterable(levels)), float)
        events = np.zeros(len(levels), BOOK_EVENT)
        events["price"], events["quantity"] = numbers.reshape(len(events), 2).T
        for name in ("time_ns", "exchange_time_ns", "kind", "side"):
            events[name] = np.repeat(runs[name], runs["count"])
        events["is_last"][[end - 1 for end in message_ends if end]] = True
        ids = np.array(listed_ids, np.int64).T
        trade_ids = dict(zip(("agg_trade_id", "first_trade_id", "trade_count"), ids, strict=True)) if ids.size else None
        return Batch(events, trade_ids)

    def _add(self, time_ns: int, exchange_time_ns: int, kind: int, side: int, levels: list[Level]) -> None:
        self._runs.append((time_ns, exchange_time_ns, kind, side, len(levels)))
        self._levels += levels
        self._time_ns = time_ns


def join_batches(batches: Sequence[Batch]) -> Batch:
    trade_ids = [batch.trade_ids for batch in batches if batch.trade_ids]
    return Batch(np.concatenate([batch.events for batch in batches]), join(*trade_ids) if trade_ids else None)


def break_events(time_ns: Sequence[int] | Ints) -> Records:
    events = np.zeros(len(time_ns), BOOK_EVENT)
    events["time_ns"], events["kind"], events["is_last"] = time_ns, BookEventKind.BREAK, True
    return events
