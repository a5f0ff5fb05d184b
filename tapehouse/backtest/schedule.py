"""The times at which Python is called, merged across strategies."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tapehouse.core.market import Ints
from tapehouse.trading.views import Bar, Cursor

_CHUNK_CALLS = 1 << 15


class Call(NamedTuple):
    """`function` is given the cursor's bar. The `followers` are the strategy's other views of the market."""

    function: Callable[[Bar], Any]
    cursor: Cursor
    followers: list[Cursor]


_PlainCall: TypeAlias = tuple[Callable[[Bar], Any], Cursor, list[Cursor]]  # unpacked faster than a named one


class Calls(NamedTuple):
    """A call at the close of each of these ascending rows of its cursor's bars."""

    call: Call
    rows: range | Ints

    def close_ms(self, rows: range | Ints) -> Ints:
        cursor = self.call.cursor
        picked = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
        return cursor.columns.bars.time_ms[picked] + cursor.timeframe_ms

    def count_before(self, time_ms: int) -> int:
        cursor = self.call.cursor
        row = int(cursor.columns.bars.time_ms.searchsorted(time_ms - cursor.timeframe_ms))
        if isinstance(self.rows, range):
            return min(max(row - self.rows.start, 0), len(self.rows))
        return int(self.rows.searchsorted(row))


def merged(schedules: Sequence[Calls], start_ms: int, end_ms: int) -> Iterator[Iterable[tuple[int, _PlainCall, int]]]:
    """Chunks of (time, call, row), in order of time and then of `schedules`. Chunks keep a long run's memory flat."""
    plain = [calls.call[:] for calls in schedules]
    chunks = sum(len(calls.rows) for calls in schedules) // _CHUNK_CALLS + 1
    step_ms = (end_ms - start_ms) // chunks + 1
    for from_ms in range(start_ms, end_ms + 1, step_ms) if schedules else ():
        rows = [calls.rows[calls.count_before(from_ms) : calls.count_before(from_ms + step_ms)] for calls in schedules]
        times_ms = np.concatenate([calls.close_ms(some) for calls, some in zip(schedules, rows, strict=True)])
        if len(schedules) == 1 and isinstance(rows[0], range):
            yield zip(times_ms.tolist(), repeat(plain[0]), rows[0], strict=False)
            continue
        order = np.argsort(times_ms, kind="stable")
        owners = np.repeat(np.arange(len(schedules)), [len(some) for some in rows])[order].tolist()
        all_rows = np.concatenate(
            [np.arange(some.start, some.stop) if isinstance(some, range) else some for some in rows]
        )
        calls = [plain[owner] for owner in owners]
        yield zip(times_ms[order].tolist(), calls, all_rows[order].tolist(), strict=True)
