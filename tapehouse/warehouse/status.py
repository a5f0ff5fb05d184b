"""What the warehouse holds, day by day."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple, TypeAlias

from tapehouse.core.arguments import as_list
from tapehouse.core.errors import InputError, did_you_mean
from tapehouse.core.instrument import Instrument
from tapehouse.core.times import DAY_MS
from tapehouse.warehouse import catalog
from tapehouse.warehouse.access import log_of
from tapehouse.warehouse.spans import Span, merge
from tapehouse.warehouse.warehouse import Warehouse

DayState: TypeAlias = Literal["whole", "partial", "missing", "unpublished"]


@dataclass(frozen=True)
class Series:
    """One dataset of one instrument."""

    instrument_id: int
    instrument: Instrument
    dataset: str
    rows: int
    spans: list[Span]
    unpublished_days: frozenset[int]

    @property
    def extent(self) -> Span:
        return Span(self.spans[0].start_ms, self.spans[-1].end_ms)

    def days(self) -> dict[int, DayState]:
        """By each day's start, from the first day held to the last."""
        states: dict[int, DayState] = {
            day_ms: "unpublished" if day_ms in self.unpublished_days else "missing" for day_ms in self.extent.days()
        }
        for span in self.spans:
            for day_ms in span.days():
                states[day_ms] = "whole" if span.start_ms <= day_ms <= span.end_ms - DAY_MS else "partial"
        return states


class Status(NamedTuple):
    size_bytes: int
    unused_bytes: int
    runs: int
    series: list[Series]


def read_status(warehouse: Warehouse, symbols: Iterable[str] = (), exchange: str | None = None) -> Status:
    with warehouse.connect() as connection:
        [(unused_bytes, runs)] = connection.execute(
            "SELECT free_blocks * block_size, (SELECT count(*) FROM runs) FROM pragma_database_size()"
            " WHERE database_name = current_database()"
        ).fetchall()
        return Status(size_on_disk(warehouse), unused_bytes, runs, held_series(warehouse, symbols, exchange))


def size_on_disk(warehouse: Warehouse) -> int:
    return sum(file.stat().st_size for file in (warehouse.path, log_of(warehouse.path)) if file.exists())


def held_series(warehouse: Warehouse, symbols: Iterable[str] = (), exchange: str | None = None) -> list[Series]:
    """Of the instruments that symbols or patterns name, on any exchange unless one is given; by default, of all."""
    with warehouse.connect() as connection:
        instruments = select_instruments(warehouse, symbols, exchange)
        ranges = connection.execute(
            """
            SELECT instrument_id, dataset, sum(row_count), list([start_ms, end_ms])
            FROM stored_coverage JOIN instruments USING (instrument_id)
            GROUP BY exchange, symbol, instrument_id, dataset ORDER BY exchange, symbol, dataset
            """
        ).fetchall()
        absences = connection.execute(
            "SELECT exchange, symbol, dataset, list(day_ms) FROM stored_unpublished GROUP BY ALL"
        ).fetchall()
    unpublished = {tuple(key): frozenset(days) for *key, days in absences}
    return [
        Series(
            instrument_id,
            instrument,
            dataset,
            rows,
            merge(spans),
            unpublished.get((instrument.exchange, instrument.symbol, dataset), frozenset()),
        )
        for instrument_id, dataset, rows, spans in ranges
        if (instrument := instruments.get(instrument_id))
    ]


def select_instruments(warehouse: Warehouse, symbols: Iterable[str], exchange: str | None) -> dict[int, Instrument]:
    """By id. A symbol or exchange that matches nothing held is an error."""
    with warehouse.connect() as connection:
        held = catalog.stored_instruments(connection)
    exchanges = dict.fromkeys(instrument.exchange for instrument in held.values())
    if exchange is not None and exchange not in exchanges:
        raise InputError(f"{warehouse.path} holds nothing of {exchange!r}. {did_you_mean(exchange, exchanges)}")
    held = {key: instrument for key, instrument in held.items() if exchange in (None, instrument.exchange)}
    patterns = as_list(symbols)
    chosen = {} if patterns else held
    for pattern in patterns:
        matches = {key: each for key, each in held.items() if fnmatchcase(each.symbol.upper(), pattern.upper())}
        if not matches:
            known = [instrument.symbol for instrument in held.values()][:200]
            raise InputError(f"{warehouse.path} holds no {pattern}. {did_you_mean(pattern, known)}")
        chosen |= matches
    return chosen
