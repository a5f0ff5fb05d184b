"""Which time ranges are held, and which ones a parcel's rows vouch for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tapehouse.core.times import DAY_MS
from tapehouse.warehouse.access import Connection, quote
from tapehouse.warehouse.columns import Columns
from tapehouse.warehouse.datasets import DATASETS, Landed, Parcel
from tapehouse.warehouse.spans import Span, days_of, intersect, merge, subtract
from tapehouse.warehouse.stale_features import drop_stale_features


class Extent:
    """Watches a parcel's rows go by, in order."""

    def __init__(self, parcel: Parcel) -> None:
        self.parcel = parcel
        self._dataset = DATASETS[parcel.dataset]
        self._longest_gap_ms = 0
        self.has_trade_ids = False
        self.runs: list[Span] = []  # of rows with no hole between them
        self.rows_by_day: Counter[int] = Counter()

    def add(self, batch: Columns) -> None:
        time_ms = batch["timestamp_ms"]
        self.has_trade_ids = "agg_trade_id" in batch
        step_ms, limit_ms = self._dataset.step_ms, self._dataset.longest_gap_ms
        gaps = time_ms[1:] - time_ms[:-1]
        longest_ms = int(gaps.max(initial=step_ms))
        holes = np.flatnonzero(gaps > limit_ms) if longest_ms > limit_ms else np.empty(0, np.int64)
        starts = [int(time_ms[0]), *time_ms[holes + 1].tolist()]
        ends = [*time_ms[holes].tolist(), int(time_ms[-1])]
        if self.runs:
            seam_ms = starts[0] - (self.runs[-1].end_ms - step_ms)
            longest_ms = max(longest_ms, seam_ms)
            if seam_ms <= limit_ms:
                starts[0] = self.runs.pop().start_ms
        self.runs += (Span(start, end + step_ms) for start, end in zip(starts, ends, strict=True))
        self._longest_gap_ms = max(self._longest_gap_ms, longest_ms - step_ms)
        days = Span(int(time_ms[0]), ends[-1] + 1).days()
        counts = np.diff(np.searchsorted(time_ms, [*days, days.stop])).tolist()
        self.rows_by_day += Counter(dict(zip(days, counts, strict=True)))

    def covered(self) -> list[Span]:
        span = self.parcel.span
        if span is None:
            return self.runs
        if self._dataset.is_sparse:
            return [span]
        if not self.runs:
            return []
        if self.parcel.may_be_excerpt:
            span = self._borne_out(span)
        if span.length_ms <= DAY_MS:
            return [span]
        # Monthly files lack days that daily ones have, so an empty day is not taken for a quiet one.
        return intersect([span], map(Span.day, self.rows_by_day))

    def replaced(self) -> list[Span]:
        return self.covered() if self.parcel.is_authority else self.runs

    def days(self) -> set[int]:
        return days_of(self.covered())

    def landed(self) -> Landed:
        parcel, instrument = self.parcel, self.parcel.instrument
        rows = self.rows_by_day.total()
        return Landed(instrument.exchange, instrument.symbol, parcel.dataset, parcel.source, rows, self.covered())

    def _borne_out(self, span: Span) -> Span:
        """A silence at either end that is far longer than any among the rows means that the file was cut."""
        first_ms, end_ms, allowed_ms = self.runs[0].start_ms, self.runs[-1].end_ms, 2 * self._longest_gap_ms
        return Span(
            span.start_ms if first_ms - span.start_ms <= allowed_ms else first_ms,
            span.end_ms if span.end_ms - end_ms <= allowed_ms else end_ms,
        )


class _Entry(NamedTuple):
    """A row of `stored_coverage`, but for its instrument and dataset."""

    span: Span
    has_trade_ids: bool
    source: str
    sha256: str | None


class Coverage:
    """An instrument's rows of `stored_coverage` for the days `near`, read once in a transaction and kept in step."""

    def __init__(self, connection: Connection, instrument_id: int, near: Span) -> None:
        self._connection = connection
        self._instrument_id = instrument_id
        self._entries: dict[str, list[_Entry]] = {name: [] for name in DATASETS}
        rows = connection.execute(
            "SELECT dataset, start_ms, end_ms, has_trade_ids, source, sha256 FROM stored_coverage"
            f" WHERE instrument_id = {instrument_id} AND {near.widened(DAY_MS).sql('start_ms')}"
        ).fetchall()
        for dataset, start_ms, end_ms, *rest in rows:
            self._entries.setdefault(dataset, []).append(_Entry(Span(start_ms, end_ms), *rest))

    def held(self, dataset: str) -> list[Span]:
        return merge(entry.span for entry in self._entries[dataset])

    def add(self, extents: Sequence[Extent]) -> None:
        """Record parcels of one dataset that have been inserted, no two of which share a day."""
        dataset = extents[0].parcel.dataset
        changed = [span for extent in extents for span in extent.covered()]
        drop_stale_features(self._connection, self._instrument_id, dataset, changed)
        days = {day_ms for extent in extents for day_ms in extent.days()}
        before = [entry for entry in self._entries[dataset] if _day(entry.span) in days]
        entries = [entry for extent in extents for entry in _joined(extent, before)]
        rows_by_day: Counter[int] = Counter()
        for extent in extents:
            rows_by_day.update(extent.rows_by_day)
        self._replace(dataset, before, entries, rows_by_day if not before and len(entries) == len(days) else None)

    def remove(self, dataset: str, span: Span) -> None:
        before = [entry for entry in self._entries[dataset] if entry.span.overlaps(span)]
        changed = [entry.span.clipped(span) for entry in before]
        drop_stale_features(self._connection, self._instrument_id, dataset, changed)
        left = [entry._replace(span=part) for entry in before for part in subtract(entry.span, [span])]
        self._replace(dataset, before, left, None)

    def _replace(self, dataset: str, old: list[_Entry], new: list[_Entry], rows_by_day: Counter[int] | None) -> None:
        gone = set(old)
        self._entries[dataset] = [entry for entry in self._entries[dataset] if entry not in gone] + new
        if old:
            self._connection.execute(
                f"DELETE FROM stored_coverage WHERE instrument_id = {self._instrument_id} AND dataset = '{dataset}'"
                f" AND start_ms IN ({', '.join(str(entry.span.start_ms) for entry in old)})"
            )
        if not new:
            return
        spans = [entry.span for entry in new]
        counts = self._count(dataset, spans) if rows_by_day is None else [rows_by_day[_day(span)] for span in spans]
        values = ", ".join(
            f"({self._instrument_id}, '{dataset}', {entry.span.start_ms}, {entry.span.end_ms}, {count},"
            f" {entry.has_trade_ids}, {quote(entry.source)}, {quote(entry.sha256) if entry.sha256 else 'NULL'}, now())"
            for entry, count in zip(new, counts, strict=True)
        )
        self._connection.execute(f"INSERT INTO stored_coverage VALUES {values}")

    def _count(self, name: str, spans: list[Span]) -> list[int]:
        dataset = DATASETS[name]
        values = ", ".join(f"({_day(span) // DAY_MS}, {span.start_ms}, {span.end_ms})" for span in spans)
        rows = self._connection.execute(
            f"""
            SELECT start_ms, count(*)
            FROM {dataset.table}
            JOIN (VALUES {values}) AS spans (day, start_ms, end_ms)
                ON timestamp_ms // {DAY_MS} = day AND timestamp_ms >= start_ms AND timestamp_ms < end_ms
            WHERE {dataset.rows_of(self._instrument_id)} AND {Span(min(spans).start_ms, max(spans).end_ms).sql()}
            GROUP BY start_ms
            """
        ).fetchall()
        counts = dict(rows)
        return [counts.get(span.start_ms, 0) for span in spans]


def _joined(extent: Extent, before: list[_Entry]) -> Iterator[_Entry]:
    """The entries of the extent's days: each of its ranges joined with those that it touches."""
    spans, days = extent.covered(), extent.days()
    before = [entry for entry in before if _day(entry.span) in days]
    for whole in merge([*spans, *(entry.span for entry in before)]):
        for part in (whole.clipped(Span.day(day_ms)) for day_ms in whole.days()):
            kept = [entry for entry in before if entry.span.overlaps(part) and subtract(entry.span, spans)]
            if any(part.overlaps(span) for span in spans):
                has_ids = extent.has_trade_ids and all(entry.has_trade_ids for entry in kept)
                yield _Entry(part, has_ids, extent.parcel.source, extent.parcel.sha256)
            else:
                yield from kept


def _day(span: Span) -> int:
    return span.start_ms // DAY_MS * DAY_MS
