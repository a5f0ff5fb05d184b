"""Lands recordings of a book, and deletes ranges of one."""

from __future__ import annotations

from typing import NamedTuple

from tapehouse.core.book import NS_PER_MS, BookEventKind
from tapehouse.core.errors import DataError
from tapehouse.core.instrument import Instrument
from tapehouse.core.ledger import Records
from tapehouse.core.times import MINUTE_MS
from tapehouse.warehouse import catalog
from tapehouse.warehouse.access import Connection, quote, transaction
from tapehouse.warehouse.books.deriving import derive, known_spans
from tapehouse.warehouse.books.layout import (
    BOOK_DATASET,
    CARRIED_POSITION,
    END_POSITION,
    START_POSITION,
    HiddenKind,
)
from tapehouse.warehouse.books.recording import Links, Recording, break_events
from tapehouse.warehouse.books.rows import insert_events, snapshot_before
from tapehouse.warehouse.books.staging import LONGEST_SILENCE_NS, Staged, stage
from tapehouse.warehouse.datasets import Landed
from tapehouse.warehouse.spans import Span
from tapehouse.warehouse.warehouse import Warehouse


def land_book(warehouse: Warehouse, recording: Recording) -> list[Landed]:
    """The book, in one transaction, and then the trades that came with it. The book's spans are those known."""
    instrument = recording.instrument
    with stage(recording) as staged, warehouse.connect(write=True) as connection:
        with transaction(connection):
            instrument_id = catalog.register(connection, instrument)
            _refuse_shallower(connection, instrument_id, recording, _minutes(staged.first_ns, staged.end_ns - 1))
            if instrument.has_rules and not catalog.stored_instruments(connection)[instrument_id].has_rules:
                catalog.store_rules(connection, instrument)
            _StoredBook(connection, instrument_id).land(recording, staged)
            known = known_spans(connection, instrument_id, _minutes(staged.first_ns, staged.end_ns - 1))
        book = Landed(instrument.exchange, instrument.symbol, BOOK_DATASET, recording.source, staged.count, known)
        return [book, *staged.trades.land(warehouse)]


def erase_book(warehouse: Warehouse, instrument: Instrument, span: Span) -> int:
    """Gives the number of events deleted. The book after the range stays known."""
    with warehouse.connect(write=True) as connection, transaction(connection):
        return _StoredBook(connection, catalog.find_id(connection, instrument) or 0).erase(span)


def _refuse_shallower(connection: Connection, instrument_id: int, recording: Recording, span: Span) -> None:
    [(held_levels,)] = connection.execute(
        "SELECT coalesce(max(levels), 0) FROM stored_book_minutes"
        f" WHERE instrument_id = {instrument_id} AND {span.sql()}"
    ).fetchall()
    if recording.levels is not None and held_levels > recording.levels:
        raise DataError(
            f"{recording.source} has {recording.levels} levels a side, and would replace a deeper book of "
            f"{recording.instrument} on {span.describe_days()}. Import it under another --symbol, or delete that first."
        )


def _minutes(first_ns: int, last_ns: int) -> Span:
    return Span(first_ns // NS_PER_MS, last_ns // NS_PER_MS + 1).widened(MINUTE_MS)


class _Edge(NamedTuple):
    time_ns: int
    position: int
    kind: int
    link: str | None


class _Cut(NamedTuple):
    """A range that has been emptied, and what borders on it."""

    first_ns: int
    end_ns: int
    rows: int
    end_before: _Edge | None
    start_after: _Edge | None
    book_at_end: Records


class _StoredBook:
    """One instrument's events, inside a transaction."""

    def __init__(self, connection: Connection, instrument_id: int) -> None:
        self._connection = connection
        self._id = instrument_id
        self._rows = f"stored_book_events WHERE instrument_id = {instrument_id}"

    def land(self, recording: Recording, staged: Staged) -> None:
        links, instrument = recording.links or Links(), recording.instrument
        cut = self._cut(staged.first_ns, staged.end_ns)
        joins_before = bool(cut.end_before and links.before and cut.end_before.link == links.before)
        joins_after = bool(cut.start_after and links.after and cut.start_after.link == links.after)
        units = {
            "contract_size": f"'{instrument.contract_size!r}'::DOUBLE",
            "is_inverse": "price > 0" if instrument.market == "inverse" else "false",
        }
        self._insert_edge(cut.first_ns, START_POSITION, links.before, joins_before)
        insert_events(self._connection, self._id, staged.events(), 0, units if recording.in_contracts else {})
        self._insert_edge(cut.end_ns, END_POSITION, links.after, joins_after)
        derive(self._connection, self._id, self._mend(cut, joins_before, joins_after), recording.source)

    def erase(self, span: Span) -> int:
        [(first_ns, last_ns)] = self._connection.execute(
            f"SELECT min(time_ns), max(time_ns) FROM {self._rows}"
        ).fetchall()
        if first_ns is None or not span.overlaps(_minutes(first_ns, last_ns)):
            return 0
        span = span.clipped(_minutes(first_ns, last_ns))
        cut = self._cut(span.start_ms * NS_PER_MS, span.end_ms * NS_PER_MS)
        changed = self._mend(cut, False, False)
        if len(snapshot_before(self._connection, self._id, cut.first_ns)):
            self._insert_edge(cut.first_ns, END_POSITION, None, False)
        derive(self._connection, self._id, changed, None)
        return cut.rows

    def _cut(self, first_ns: int, end_ns: int) -> _Cut:
        book_at_end = snapshot_before(self._connection, self._id, end_ns)
        rows = f"""{self._rows} AND time_ns BETWEEN {first_ns} AND {end_ns}
            AND (time_ns > {first_ns} OR position >= {START_POSITION})
            AND (time_ns < {end_ns} OR position <= {END_POSITION})"""
        [(count,)] = self._connection.execute(f"DELETE FROM {rows} AND position >= 0").fetchall()
        self._connection.execute(f"DELETE FROM {rows} AND position < 0")
        end_before = self._nearest_edge(END_POSITION, first_ns - LONGEST_SILENCE_NS, first_ns)
        start_after = self._nearest_edge(START_POSITION, end_ns, end_ns + LONGEST_SILENCE_NS)
        return _Cut(first_ns, end_ns, count, end_before, start_after, book_at_end)

    def _nearest_edge(self, position: int, first_ns: int, last_ns: int) -> _Edge | None:
        """The last edge of the range if that is an end, or the first if that is a start."""
        direction = "DESC" if position == END_POSITION else "ASC"
        rows = self._connection.execute(
            f"""
            SELECT time_ns, position, kind, link FROM {self._rows}
                AND time_ns BETWEEN {first_ns} AND {last_ns} AND position BETWEEN {END_POSITION} AND {START_POSITION}
            ORDER BY time_ns {direction}, position {direction} LIMIT 1
            """
        ).fetchall()
        return next((edge for edge in map(_Edge._make, rows) if edge.position == position), None)

    def _mend(self, cut: _Cut, joins_before: bool, joins_after: bool) -> Span:
        """Join or part the neighbours of a cut. Gives the minutes in which the book may have changed."""
        first_ns = self._set_joined(cut.end_before, joins_before) or cut.first_ns
        last_ns = self._set_joined(cut.start_after, joins_after) or cut.end_ns
        if joins_after:
            [(last_ns,)] = self._connection.execute(
                f"SELECT min(time_ns) FROM {self._rows} AND time_ns >= {last_ns}"
                f" AND kind BETWEEN {BookEventKind.SNAPSHOT} AND {BookEventKind.BREAK}"
            ).fetchall()
        elif len(cut.book_at_end):
            # What follows was built on what was cut out, so it is given the book that it had.
            cut.book_at_end["time_ns"] = last_ns
            self._connection.execute(
                f"DELETE FROM {self._rows} AND time_ns = {last_ns} AND position BETWEEN {CARRIED_POSITION} AND -1"
            )
            insert_events(self._connection, self._id, [cut.book_at_end], CARRIED_POSITION, {})
        return _minutes(first_ns, last_ns)

    def _set_joined(self, edge: _Edge | None, is_joined: bool) -> int | None:
        """Gives the edge's time, if it is or was joined."""
        if edge is None or (edge.kind == BookEventKind.BREAK and not is_joined):
            return None
        self._connection.execute(
            f"UPDATE stored_book_events SET kind = {HiddenKind.JOINED if is_joined else BookEventKind.BREAK}"
            f" WHERE instrument_id = {self._id} AND time_ns = {edge.time_ns} AND position = {edge.position}"
        )
        return edge.time_ns

    def _insert_edge(self, time_ns: int, position: int, link: str | None, is_joined: bool) -> None:
        edge = break_events([time_ns])
        if is_joined:
            edge["kind"] = HiddenKind.JOINED
        insert_events(self._connection, self._id, [edge], position, {"link": quote(link)} if link else {})
