"""What the warehouse holds of an instrument, as a History whose features equal a backtest's."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from tapehouse.core.errors import DataError
from tapehouse.core.instrument import Instrument
from tapehouse.core.times import Moment, parse_range
from tapehouse.trading.context import read_context, with_margins
from tapehouse.trading.history import History
from tapehouse.trading.resample import pad
from tapehouse.warehouse import catalog
from tapehouse.warehouse.reading import find_instruments, held_ranges, read_bars
from tapehouse.warehouse.warehouse import Warehouse


class Held(NamedTuple):
    instrument: Instrument
    start_ms: int
    end_ms: int


def find_held(
    warehouse: Warehouse, symbols: str | Iterable[str], exchange: str | None, start: Moment | None, end: Moment | None
) -> list[Held]:
    """The part of the range for which each instrument has bars. Without symbols, every instrument that has some."""
    start_ms, end_ms = parse_range(start, end)
    found = []
    with warehouse.connect() as connection:
        everything = catalog.stored_instruments(connection).values()
        for instrument in find_instruments(warehouse, symbols or "*", exchange) if symbols or exchange else everything:
            spans = [
                (max(span.start_ms, start_ms or 0), min(span.end_ms, end_ms or span.end_ms))
                for span in held_ranges(warehouse, instrument, "bars")
            ]
            if edges := [edge for first, last in spans if first < last for edge in (first, last)]:
                found.append(Held(instrument, min(edges), max(edges)))
    if not found:
        raise DataError(
            f"{warehouse.path} holds no bars for those symbols and dates. See what it has: tapehouse status"
        )
    return found


def read_history(warehouse: Warehouse, held: Held) -> History:
    span = with_margins(held.start_ms, held.end_ms)
    minutes = pad(read_bars(warehouse, held.instrument, *span))
    whole = History(held.instrument, minutes, lambda: read_context(warehouse, held.instrument, *span))
    return whole.between(held.start_ms, held.end_ms)
