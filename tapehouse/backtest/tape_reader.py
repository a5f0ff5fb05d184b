"""Reads one instrument's trades as the exchange asks for them."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from tapehouse.core.market import Bools, Ints, Tape, TapeSource, column
from tapehouse.core.times import DAY_MS, MINUTE_MS
from tapehouse.warehouse.spans import ALL_TIME, Span

NO_TRADES = Tape(column([], np.int64), column([]), column([]), column([], bool))
# Fewer trades than this cost less to read than the query that asks for them.
_CHEAP_BATCH = 8_000
_FULL_BATCH = 200_000


class TapeReader:
    """It starts with the one minute that is needed, and reads further ahead while needs come close together."""

    def __init__(self, source: TapeSource | None, held: Sequence[Span]) -> None:
        self._source, self._held = source, held if source is not None else ()
        self._last = Span(0, MINUTE_MS)
        self.batch = NO_TRADES

    @property
    def is_useful(self) -> bool:
        return bool(self._held)

    def holds(self, times_ms: Ints) -> Bools:
        is_held: Bools = np.searchsorted(np.ravel(self._held), times_ms, "right") % 2 == 1
        return is_held

    def read(self, minute_ms: int) -> Span:
        """Set `batch` to all the trades of a span that starts with this minute, and return the span."""
        following = bisect_right(self._held, minute_ms, key=lambda span: span.end_ms)
        held = self._held[following] if following < len(self._held) else Span(ALL_TIME.end_ms, ALL_TIME.end_ms)
        # A minute whose trades are held only in part is decided by its bar.
        first_ms, end_ms = -(-held.start_ms // MINUTE_MS) * MINUTE_MS, held.end_ms // MINUTE_MS * MINUTE_MS
        if self._source is None or not first_ms <= minute_ms < end_ms:
            self.batch = NO_TRADES
            return Span(minute_ms, max(first_ms, minute_ms + MINUTE_MS))
        if isinstance(self._source, Tape):
            self.batch = self._source
            return Span(minute_ms, end_ms)

        length_ms = self._last.end_ms - self._last.start_ms
        wanted = _FULL_BATCH if minute_ms - self._last.end_ms <= length_ms else _CHEAP_BATCH
        if self._last.start_ms and len(self.batch) < wanted:
            length_ms = min(2 * length_ms, 7 * DAY_MS)
        elif len(self.batch) > 2 * wanted:
            length_ms = max(length_ms // MINUTE_MS // 2, 1) * MINUTE_MS
        self._last = Span(minute_ms, min(minute_ms + length_ms, end_ms))
        self.batch = self._source.read(np.arange(*self._last, MINUTE_MS))
        return self._last
