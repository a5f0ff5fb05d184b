"""Finds the first price that reaches a level, among bars or trades."""

from __future__ import annotations

from tapehouse.core.jit import subroutine
from tapehouse.core.structs import Column, floats, prefetch

FETCH_ROWS = 96
_SCAN_ROWS = 32
_FLOAT_BYTES, _CACHE_LINE_BYTES = 8, 64


@subroutine
def first_outside(lows: Column, highs: Column, closes: Column, row: int, end: int, below: float, above: float) -> int:
    """The first row from `row` that is not strictly between two prices, or else `end`. A NaN is between them.

    `closes` are not read, but are brought into the cache for whoever passes the rows.
    """
    while row < end:
        for column in (lows, highs, closes):
            fetch_rows(column, row + FETCH_ROWS, _SCAN_ROWS)
        low, high, reached, count = floats(lows)[row:], floats(highs)[row:], 0, min(_SCAN_ROWS, end - row)
        for at in range(count):  # vectorised, as it has no early exit and no fixed length to unroll
            reached += (low[at] <= below) | (high[at] >= above)
        if reached:
            break
        row += count
    while row < end and not (floats(lows)[row] <= below or floats(highs)[row] >= above):
        row += 1
    return row


@subroutine
def fetch_rows(column: Column, row: int, count: int) -> None:
    """Start loading them into the cache. They need not exist."""
    for offset in range(row * _FLOAT_BYTES, (row + count) * _FLOAT_BYTES, _CACHE_LINE_BYTES):
        prefetch(column.address + offset)
