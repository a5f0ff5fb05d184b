"""What follows from a book's events: its minutes, its hourly checkpoints and its coverage."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from tapehouse.core.book import NS_PER_MS, BookEventKind
from tapehouse.core.ledger import Records
from tapehouse.core.times import DAY_MS, HOUR_MS, MINUTE_MS
from tapehouse.warehouse.access import Connection
from tapehouse.warehouse.books.layout import (
    BOOK_DATASET,
    CHECKPOINT_POSITION,
    MINUTE_NS,
    HiddenKind,
    in_nanoseconds,
)
from tapehouse.warehouse.books.rebuilding import RebuiltBook, blank_minutes
from tapehouse.warehouse.books.rows import batch_spans, fetch_events, insert_events, snapshot_before, snapshot_message
from tapehouse.warehouse.spans import Span, merge
from tapehouse.warehouse.stale_features import drop_stale_features


def derive(connection: Connection, instrument_id: int, span: Span, source: str | None) -> None:
    """Make them again for a span of whole minutes. Without a `source`, each day's coverage keeps the one it names."""
    connection.execute(
        f"""
        DELETE FROM stored_book_minutes WHERE instrument_id = {instrument_id} AND {span.sql()};
        DELETE FROM stored_book_events
        WHERE instrument_id = {instrument_id} AND kind >= {HiddenKind.CHECKPOINT}
            AND time_ns > {span.start_ms * NS_PER_MS} AND time_ns <= {span.end_ms * NS_PER_MS};
        """
    )
    minutes = _replay(connection, instrument_id, span)
    minutes = minutes[minutes["was_known"] | (minutes["events"] > 0)]
    columns = {name: pa.array(minutes[name], from_pandas=True) for name in minutes.dtype.names or ()}
    connection.register("book_minutes", pa.table(columns))
    connection.execute(
        f"""
        INSERT INTO stored_book_minutes BY NAME
        SELECT * EXCLUDE end_ns, {instrument_id} AS instrument_id, end_ns // {NS_PER_MS} - {MINUTE_MS} AS timestamp_ms
        FROM book_minutes
        """
    )
    connection.unregister("book_minutes")
    drop_stale_features(connection, instrument_id, BOOK_DATASET, [span])
    _cover(connection, instrument_id, span.widened(DAY_MS), source)


def known_spans(connection: Connection, instrument_id: int, span: Span) -> list[Span]:
    """The minutes in which the book was known at some time."""
    minutes = connection.execute(
        f"SELECT timestamp_ms, timestamp_ms + {MINUTE_MS} FROM stored_book_minutes"
        f" WHERE instrument_id = {instrument_id} AND was_known AND {span.sql()}"
    ).fetchall()
    return merge(minutes)


def _replay(connection: Connection, instrument_id: int, span: Span) -> Records:
    counts: dict[str, Any] = connection.execute(
        f"""
        SELECT time_ns // {MINUTE_NS} * {MINUTE_MS} AS minute_ms, count(*) AS events FROM stored_book_events
        WHERE instrument_id = {instrument_id} AND {in_nanoseconds(span)} GROUP BY minute_ms ORDER BY minute_ms
        """
    ).fetchnumpy()
    book, minutes = RebuiltBook(), [blank_minutes(range(0))]
    book.play(snapshot_before(connection, instrument_id, span.start_ms * NS_PER_MS))
    for hour_ms in range(*span.widened(HOUR_MS), HOUR_MS):
        hour = Span(hour_ms, hour_ms + HOUR_MS).clipped(span)
        of_hour = slice(*np.searchsorted(counts["minute_ms"], hour))
        if not book.is_known and of_hour.start == of_hour.stop:
            continue
        for batch in batch_spans(hour, counts["minute_ms"][of_hour], counts["events"][of_hour]):
            first_ns, end_ns = batch.start_ms * NS_PER_MS, batch.end_ms * NS_PER_MS
            minutes.append(blank_minutes(range(first_ns + MINUTE_NS, end_ns + 1, MINUTE_NS)))
            book.play(fetch_events(connection, instrument_id, batch), minutes[-1])
        if book.is_known and hour.end_ms % HOUR_MS == 0:
            checkpoint = snapshot_message(hour.end_ms * NS_PER_MS, book.levels())
            is_level = checkpoint["kind"] == BookEventKind.LEVEL
            checkpoint["kind"] = np.where(is_level, HiddenKind.CHECKPOINT_LEVEL, HiddenKind.CHECKPOINT)
            insert_events(connection, instrument_id, [checkpoint], CHECKPOINT_POSITION, {})
    return np.concatenate(minutes)


def _cover(connection: Connection, instrument_id: int, days: Span, source: str | None) -> None:
    rows = f"stored_coverage WHERE instrument_id = {instrument_id} AND dataset = '{BOOK_DATASET}'"
    connection.execute(f"CREATE OR REPLACE TEMP TABLE covered_before AS FROM {rows} AND {days.sql('start_ms')}")
    connection.execute(f"DELETE FROM {rows} AND {days.sql('start_ms')}")
    connection.execute(
        f"""
        INSERT INTO stored_coverage BY NAME
        WITH known AS (
            SELECT timestamp_ms, events, timestamp_ms // {DAY_MS} AS day,
                timestamp_ms - {MINUTE_MS} * row_number() OVER (ORDER BY timestamp_ms) AS run
            FROM stored_book_minutes
            WHERE instrument_id = {instrument_id} AND was_known AND {days.sql()}
        )
        SELECT
            {instrument_id} AS instrument_id, '{BOOK_DATASET}' AS dataset, false AS has_trade_ids, now() AS landed_at,
            min(timestamp_ms) AS start_ms, max(timestamp_ms) + {MINUTE_MS} AS end_ms, sum(events) AS row_count,
            coalesce($source, (SELECT max(source) FROM covered_before WHERE start_ms // {DAY_MS} = day), '') AS source
        FROM known
        GROUP BY day, run
        """,
        {"source": source},
    )
