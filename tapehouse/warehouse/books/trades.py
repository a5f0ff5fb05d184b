"""Lands the trades of a book's recording in `agg_trades`, so that bars and the tape have them too."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from tapehouse.core.book import NS_PER_MS, BookEventKind
from tapehouse.core.ledger import Records
from tapehouse.core.times import HOUR_MS
from tapehouse.warehouse import catalog
from tapehouse.warehouse.books.layout import HOUR_NS
from tapehouse.warehouse.books.recording import Batch, Recording
from tapehouse.warehouse.columns import Columns, fetch_in_order, join, take
from tapehouse.warehouse.datasets import Landed, Parcel
from tapehouse.warehouse.landing import land
from tapehouse.warehouse.reading import held_ranges
from tapehouse.warehouse.spans import Span, merge, subtract
from tapehouse.warehouse.warehouse import Warehouse


@dataclass
class _Run:
    """From one break to the next."""

    first_ns: int
    last_ns: int
    trades: list[Columns] = field(default_factory=list)


class RecordedTrades:
    """Trades may have been missed wherever the book broke, so the time around each break is left uncovered."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._runs: list[_Run] = []
        self._is_broken = True

    def watch(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            events = batch.events
            trade_rows = np.flatnonzero(events["kind"] == BookEventKind.TRADE)
            breaks = np.flatnonzero(events["kind"] == BookEventKind.BREAK).tolist()
            trades = _columns(events[trade_rows]) | (batch.trade_ids or {})
            for first, end in zip([0, *(row + 1 for row in breaks)], [*breaks, len(events)], strict=True):
                if first < end:
                    self._extend(events[first:end], take(trades, slice(*np.searchsorted(trade_rows, [first, end]))))
                if end < len(events):
                    self._is_broken = True
            yield batch

    def land(self, warehouse: Warehouse) -> list[Landed]:
        """After the book, and only where no trades are held: an archive has all of them, and a recording may not."""
        return [
            land(warehouse, parcel)._replace(rows=new_rows)
            for run in self._runs
            if run.trades
            for parcel, new_rows in self._parcels(warehouse, run)
        ]

    def _extend(self, events: Records, trades: Columns) -> None:
        if self._is_broken:
            self._runs.append(_Run(int(events["time_ns"][0]), 0))
            self._is_broken = False
        self._runs[-1].last_ns = int(events["time_ns"][-1])
        if len(trades["price"]):
            self._runs[-1].trades.append(trades)

    def _parcels(self, warehouse: Warehouse, run: _Run) -> Iterator[tuple[Parcel, int]]:
        recording, trades = self._recording, join(*run.trades)
        time_ms = trades["timestamp_ms"]
        start_ms, end_ms = int(time_ms.min()), int(time_ms.max()) + 1
        if recording.day:
            # A day's file is cut by the clock, so its quiet first and last moments are covered too.
            received = Span(min(start_ms, run.first_ns // NS_PER_MS), max(end_ms, run.last_ns // NS_PER_MS))
            start_ms, end_ms = received.clipped(recording.day)
        held = held_ranges(warehouse, recording.instrument, "trades")
        # Nothing was missed between joined recordings. They may share a millisecond, which lands again whole.
        seams = []
        if self._reaches_a_trade(warehouse, run.first_ns, -1) and (
            ends := [end for _, end in held if start_ms - HOUR_MS < end <= start_ms + 1]
        ):
            start_ms = ends[-1] - 1
            seams.append(Span(start_ms, start_ms + 1))
        if self._reaches_a_trade(warehouse, run.last_ns, 1) and (
            starts := [start for start, _ in held if end_ms - 1 <= start < end_ms + HOUR_MS]
        ):
            end_ms = starts[0] + 1
            seams.append(Span(end_ms - 1, end_ms))
        for span in merge([*subtract(Span(start_ms, end_ms), held), *seams]):
            rows = [self._held(warehouse, seam, trades) for seam in seams if seam.overlaps(span)]
            new = take(trades, (time_ms >= span.start_ms) & (time_ms < span.end_ms))
            read = [*rows, new].copy
            parcel = Parcel(recording.instrument, "trades", recording.source, read, span, recording.in_contracts)
            yield parcel, len(new["price"])

    def _reaches_a_trade(self, warehouse: Warehouse, time_ns: int, direction: int) -> bool:
        """Whether, going back (-1) or on (+1) from a run's edge, the stored book has a trade before it has a break."""
        if self._recording.links is None:
            return False
        first_ns, last_ns = sorted([time_ns, time_ns + direction * HOUR_NS])
        with warehouse.connect() as connection:
            nearest = connection.execute(
                f"""
                SELECT kind FROM stored_book_events
                WHERE instrument_id = {catalog.find_id(connection, self._recording.instrument)}
                    AND time_ns BETWEEN {first_ns} AND {last_ns}
                    AND (kind = {BookEventKind.BREAK} OR (kind = {BookEventKind.TRADE} AND time_ns <> {time_ns}))
                ORDER BY time_ns * {direction}, position * {direction} LIMIT 1
                """
            ).fetchall()
        return nearest == [(BookEventKind.TRADE,)]

    def _held(self, warehouse: Warehouse, span: Span, like: Columns) -> Columns:
        with warehouse.connect() as connection:
            condition = f"instrument_id = {catalog.find_id(connection, self._recording.instrument)} AND {span.sql()}"
            rows = fetch_in_order(connection, "unpacked_trades", ", ".join(like), condition)
        return {name: values.astype(like[name].dtype) for name, values in rows.items()}


def _columns(trades: Records) -> Columns:
    time_ns = np.where(trades["exchange_time_ns"] > 0, trades["exchange_time_ns"], trades["time_ns"])
    return {
        "timestamp_ms": time_ns // NS_PER_MS,
        "microseconds": time_ns // 1000 % 1000,
        "nanoseconds": time_ns % 1000,
        "price": trades["price"],
        "size": trades["quantity"],
        "is_buyer_maker": trades["side"] < 0,
    }
