"""Arithmetic on time ranges, each [start_ms, end_ms)."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import NamedTuple

from tapehouse.core.times import DAY_MS, format_day


class Span(NamedTuple):
    start_ms: int
    end_ms: int

    @classmethod
    def day(cls, day_ms: int) -> Span:
        return cls(day_ms, day_ms + DAY_MS)

    @property
    def length_ms(self) -> int:
        return self.end_ms - self.start_ms

    def widened(self, step_ms: int) -> Span:
        """The smallest span of whole steps around this one."""
        return Span(self.start_ms // step_ms * step_ms, -(-self.end_ms // step_ms) * step_ms)

    def clipped(self, other: Span) -> Span:
        return Span(max(self.start_ms, other.start_ms), min(self.end_ms, other.end_ms))

    def overlaps(self, other: Span) -> bool:
        return self.start_ms < other.end_ms and other.start_ms < self.end_ms

    def days(self) -> range:
        """The start of each UTC day that this touches."""
        return range(*self.widened(DAY_MS), DAY_MS) if self.start_ms < self.end_ms else range(0)

    def sql(self, column: str = "timestamp_ms") -> str:
        return f"{column} >= {int(self.start_ms)} AND {column} < {int(self.end_ms)}"

    def describe_days(self) -> str:
        first, last = format_day(self.start_ms), format_day(self.end_ms - 1)
        return first if first == last else f"{first} to {last}"


ALL_TIME = Span(0, 2**62)


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def today_ms() -> int:
    return now_ms() // DAY_MS * DAY_MS


def days_of(spans: Iterable[Span]) -> set[int]:
    """The start of each UTC day that any of them touches."""
    return {day_ms for span in spans for day_ms in span.days()}


def merge(spans: Iterable[tuple[int, int]]) -> list[Span]:
    """In order, with those that touch or overlap joined."""
    merged: list[Span] = []
    for start_ms, end_ms in sorted(spans):
        if merged and start_ms <= merged[-1].end_ms:
            merged[-1] = Span(merged[-1].start_ms, max(end_ms, merged[-1].end_ms))
        elif start_ms < end_ms:
            merged.append(Span(start_ms, end_ms))
    return merged


def subtract(span: Span, others: Iterable[tuple[int, int]]) -> list[Span]:
    """The parts of `span` that `others` leave open."""
    parts, start_ms = [], span.start_ms
    for other in merge(others):
        parts.append(Span(start_ms, min(other.start_ms, span.end_ms)))
        start_ms = max(start_ms, other.end_ms)
    return merge([*parts, Span(start_ms, span.end_ms)])


def subtract_all(spans: Iterable[Span], others: Iterable[Span]) -> list[Span]:
    others = merge(others)
    return [part for span in spans for part in subtract(span, others)]


def intersect(spans: Iterable[Span], others: Iterable[Span]) -> list[Span]:
    others = merge(others)
    return merge(span.clipped(other) for span in merge(spans) for other in others)


def describe_days(days_ms: Iterable[int], most: int = 4) -> str:
    """`2024-03-01 to 2024-03-04, 2024-03-09`, cut short after `most` runs of days."""
    runs = merge(map(Span.day, days_ms))
    rest = f" and {len(runs) - most} more ranges" if len(runs) > most else ""
    return ", ".join(run.describe_days() for run in runs[:most]) + rest
