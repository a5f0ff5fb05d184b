"""Deletes market data, and gives unused space back to the disk."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import duckdb

from tapehouse.core.arguments import as_list
from tapehouse.core.errors import DataError, InputError, did_you_mean
from tapehouse.core.instrument import Instrument
from tapehouse.core.times import MINUTE_MS, Moment, parse_range
from tapehouse.warehouse import catalog
from tapehouse.warehouse.access import Connection, log_of, quote, transaction
from tapehouse.warehouse.books.layout import BOOK_DATASET
from tapehouse.warehouse.datasets import DATASETS
from tapehouse.warehouse.spans import ALL_TIME, Span, intersect
from tapehouse.warehouse.status import Series, held_series, select_instruments, size_on_disk
from tapehouse.warehouse.warehouse import Warehouse

_MOST_COPY_THREADS = 4
_MEGABYTES_A_THREAD = 256


class Deletion(NamedTuple):
    """A range of one dataset of one instrument."""

    series: Series
    span: Span

    def __str__(self) -> str:
        return (
            f"{self.series.instrument} {self.series.dataset}, {self.span.clipped(self.series.extent).describe_days()}"
        )


def plan_deletion(
    warehouse: Warehouse,
    symbols: Iterable[str],
    exchange: str | None = None,
    dataset: str | None = None,
    start: Moment | None = None,
    end: Moment | None = None,
) -> list[Deletion]:
    """What `delete_data` would delete. Symbols may be patterns, but must not reach over several exchanges."""
    if not (symbols := as_list(symbols)):
        raise InputError("Name the symbols to delete, or '*' for all of them.")
    if dataset is not None and dataset not in (known := [*DATASETS, BOOK_DATASET]):
        raise InputError(f"There is no dataset {dataset!r}. {did_you_mean(dataset, known)}")
    start_ms, end_ms = parse_range(start, end)
    span = Span(start_ms or ALL_TIME.start_ms, end_ms or ALL_TIME.end_ms)
    held = [series for series in held_series(warehouse, symbols, exchange) if series.dataset != BOOK_DATASET]
    held += _books(warehouse, select_instruments(warehouse, symbols, exchange))
    if len(exchanges := sorted({series.instrument.exchange for series in held})) > 1:
        raise InputError(f"{', '.join(symbols)} is held for {' and '.join(exchanges)}. Choose one with --exchange.")
    plan = [Deletion(each, span) for each in held if dataset in (None, each.dataset) and intersect(each.spans, [span])]
    if not plan:
        raise InputError(f"No {dataset or 'data'} of {', '.join(symbols)} is held there. See: tapehouse status")
    return plan


def _books(warehouse: Warehouse, instruments: dict[int, Instrument]) -> list[Series]:
    """By their events, as a book that was never known has no coverage."""
    with warehouse.connect() as connection:
        books = connection.execute(
            f"SELECT instrument_id, sum(events), min(timestamp_ms), max(timestamp_ms) + {MINUTE_MS}"
            " FROM stored_book_minutes GROUP BY instrument_id ORDER BY instrument_id"
        ).fetchall()
    return [
        Series(instrument_id, instruments[instrument_id], BOOK_DATASET, events, [Span(*extent)], frozenset())
        for instrument_id, events, *extent in books
        if instrument_id in instruments
    ]


def delete_data(warehouse: Warehouse, plan: Iterable[Deletion]) -> list[int]:
    """Gives the rows deleted by each step. What was derived from them goes too; runs stay."""
    from tapehouse.warehouse.books.storing import erase_book
    from tapehouse.warehouse.landing import erase

    counts = []
    for series, span in plan:
        instrument = series.instrument
        with warehouse.connect(write=True) as connection:
            is_book = series.dataset == BOOK_DATASET
            counts.append(
                erase_book(warehouse, instrument, span)
                if is_book
                else erase(warehouse, instrument, series.dataset, span)
            )
            _forget_if_empty(connection, series)
    return counts


def _forget_if_empty(connection: Connection, series: Series) -> None:
    """So that its symbol is no longer ambiguous, and can be imported again as another kind of market."""
    rows = f"WHERE instrument_id = {series.instrument_id}"
    tables = "stored_coverage", "stored_book_minutes"
    if not any(connection.execute(f"FROM {table} {rows} LIMIT 1").fetchall() for table in tables):
        with transaction(connection):
            connection.execute(f"DELETE FROM stored_book_events {rows}; DELETE FROM instruments {rows}")
            connection.execute(f"DELETE FROM stored_unpublished WHERE {catalog.is_instrument(series.instrument)}")


class Compacted(NamedTuple):
    bytes_before: int
    bytes_after: int


def compact(warehouse: Warehouse) -> Compacted:
    """Copy all that is held into a new file, which then takes the place of the old one in one step."""
    path = warehouse.path
    if not path.exists():
        raise InputError(f"{path} does not exist, so there is nothing to compact.")
    bytes_before = size_on_disk(warehouse)
    with warehouse.connect(write=True) as connection:
        connection.execute("CHECKPOINT")
    with tempfile.TemporaryDirectory(prefix=".tapehouse-", dir=path.parent) as folder, ExitStack() as held:
        draft = Path(folder) / "new.duckdb"
        # A reader keeps writers out, and leaves nothing behind that the new file could be taken to belong with.
        connection = held.enter_context(warehouse.connect())
        [(version,)] = connection.execute("SELECT current_setting('storage_compatibility_version')").fetchall()
        if log_of(path).exists():
            raise DataError(f"Another process has just written to {path}. Run the command again.")
        copier = held.enter_context(_open_copier(folder))
        try:
            copier.execute(
                f"""
                ATTACH {quote(path)} AS old (READ_ONLY);
                ATTACH {quote(draft)} AS new (STORAGE_VERSION {quote(version)});
                COPY FROM DATABASE old TO new;
                CHECKPOINT new;
                DETACH new;
                """
            )
        except duckdb.Error as error:
            raise DataError(f"{path} could not be copied, and is as it was: {error}") from error
        shutil.copymode(path, draft)
        if os.name == "nt":  # Windows replaces no open file, and so none that another process has opened meanwhile
            held.close()
        draft.replace(path)
    return Compacted(bytes_before, size_on_disk(warehouse))


def _open_copier(folder: str) -> Connection:
    """Without a limit, DuckDB would keep every block that it reads and writes."""
    threads = min(os.cpu_count() or 1, _MOST_COPY_THREADS)
    memory = f"{threads * _MEGABYTES_A_THREAD}MB"
    return duckdb.connect(config={"threads": threads, "memory_limit": memory, "temp_directory": folder})
