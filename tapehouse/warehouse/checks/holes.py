"""Time that is not held."""

from __future__ import annotations

from collections.abc import Iterator

from tapehouse.core.book import NS_PER_MS, BookEventKind
from tapehouse.core.times import DAY_MS, MINUTE_MS, format_time
from tapehouse.warehouse.access import Connection
from tapehouse.warehouse.books.layout import in_nanoseconds
from tapehouse.warehouse.checks.faults import Fault, counted
from tapehouse.warehouse.spans import Span, merge, subtract


def find_holes(span: Span, held: list[Span], unpublished_days: frozenset[int]) -> Iterator[Fault]:
    missing: list[int] = []
    partial: dict[int, list[Span]] = {}
    for hole in subtract(span, held):
        for day_ms in hole.days():
            if (part := hole.clipped(Span.day(day_ms))) == Span.day(day_ms):
                missing.append(day_ms)
            else:
                partial.setdefault(day_ms, []).append(part)
    for days in merge(Span.day(day_ms) for day_ms in missing if day_ms not in unpublished_days):
        yield Fault("missing_days", days, f"{counted(len(days.days()), 'day')} not held")
    for days in merge(Span.day(day_ms) for day_ms in missing if day_ms in unpublished_days):
        yield Fault("unpublished_days", days, f"{counted(len(days.days()), 'day')} that the server did not have")
    for parts in partial.values():
        length_ms = sum(part.length_ms for part in parts)
        length = counted(length_ms // MINUTE_MS, "minute") if length_ms >= MINUTE_MS else f"{length_ms / 1000:g} s"
        detail = f"{length} not held" + (f", in {len(parts)} holes" if len(parts) > 1 else "")
        yield Fault("partial_day", Span(parts[0].start_ms, parts[-1].end_ms), detail)


def find_book_breaks(connection: Connection, instrument_id: int, span: Span) -> Iterator[Fault]:
    """Breaks within recordings, by day. The time between recordings shows as a hole."""
    days = connection.execute(
        f"""
        SELECT min(time_ns) // {NS_PER_MS}, max(time_ns) // {NS_PER_MS}, count(*) FROM stored_book_events
        WHERE instrument_id = {instrument_id} AND {in_nanoseconds(span)}
            AND kind = {BookEventKind.BREAK} AND position >= 0
        GROUP BY time_ns // {DAY_MS * NS_PER_MS}
        """
    ).fetchall()
    for first_ms, last_ms, count in days:
        detail = f"{counted(count, 'break')} from {format_time(first_ms)}; the book is unknown until a snapshot"
        yield Fault("book_break", Span(first_ms, last_ms + 1), detail)
