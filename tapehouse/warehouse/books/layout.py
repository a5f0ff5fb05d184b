"""How `stored_book_events` is laid out. The views of 05_books.sql use the same numbers.

A recording's events have positions from 0. Negative positions order what else may share their nanosecond:
a checkpoint, then the end of the recording before, the start of this one, and a snapshot carried over a cut.
"""

from __future__ import annotations

from enum import IntEnum

from tapehouse.core.book import NS_PER_MS
from tapehouse.core.times import HOUR_MS, MINUTE_MS
from tapehouse.warehouse.spans import Span

BOOK_DATASET = "book"

MINUTE_NS = MINUTE_MS * NS_PER_MS
HOUR_NS = HOUR_MS * NS_PER_MS

CHECKPOINT_POSITION = -(2**33)
START_POSITION = -(2**32)
END_POSITION = START_POSITION - 1
CARRIED_POSITION = START_POSITION + 1


class HiddenKind(IntEnum):
    """Rows that are no events. They follow the numbers of `BookEventKind`."""

    JOINED = 4  # an edge of a recording that another carries on from; any other edge is a BREAK
    CHECKPOINT = 5  # the whole book on the hour, as a SNAPSHOT would give it
    CHECKPOINT_LEVEL = 6


def in_nanoseconds(span: Span) -> str:
    """The SQL condition that picks a span's events."""
    return f"time_ns >= {span.start_ms * NS_PER_MS} AND time_ns < {span.end_ms * NS_PER_MS}"
