"""The warehouse: one DuckDB file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import duckdb

from tapehouse.core.errors import InputError
from tapehouse.core.times import Moment, parse_range
from tapehouse.warehouse.access import Connection, open_sandbox, stopped_by_ctrl_c
from tapehouse.warehouse.gate import gate_of
from tapehouse.warehouse.spans import ALL_TIME

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from tapehouse.core.market import Bars
    from tapehouse.warehouse.importing import ImportReport, Paths
    from tapehouse.warehouse.ingesting import IngestReport

Parameters: TypeAlias = Sequence[object] | Mapping[str, object] | None

_READING_STATEMENTS = {duckdb.StatementType.SELECT, duckdb.StatementType.EXPLAIN}


class Warehouse:
    """Holds no connection between calls, so other processes can use the file. It is made by the first write."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = Path(path or os.environ.get("TAPEHOUSE_DB") or "tapehouse.duckdb").expanduser().resolve()

    def __repr__(self) -> str:
        return f"Warehouse({str(self.path)!r})"

    @property
    def pending_folder(self) -> Path:
        """Where finished runs wait while the file is locked."""
        return self.path.with_name(f"{self.path.name}.pending")

    def connect(self, write: bool = False, *, wait_seconds: float | None = None) -> AbstractContextManager[Connection]:
        """A DuckDB connection for a `with` block. Keep it short: it locks other processes out.

        Calls inside the block, on the same thread, share it. A file that another process holds is waited for,
        by default for $TAPEHOUSE_LOCK_WAIT seconds or ten minutes; then `WarehouseBusyError` is raised.
        """
        return gate_of(self.path).connect(write, wait_seconds)

    def lingering(self) -> AbstractContextManager[None]:
        """For a block of many small reads: between them the file stays open, for half a second at a time."""
        return gate_of(self.path).lingering()

    def attached(self, attach: Callable[[Path], Connection]) -> AbstractContextManager[Connection]:
        """A cursor on the database in which `attach` attaches the file to read. Readers at one time share it."""
        return gate_of(self.path).attached(attach)

    @contextmanager
    def sandbox(self) -> Iterator[Connection]:
        """A connection for untrusted SQL: read-only, with no access to other files and its settings locked.

        Temporary tables and views, and what is registered on it, are its own.
        """
        with self.attached(open_sandbox) as cursor:
            cursor.execute("USE warehouse")
            yield cursor

    def query(self, sql: str, params: Parameters = None) -> pd.DataFrame:
        with self.execute(sql, params) as result:
            frame: pd.DataFrame = result.df()
            return frame

    def arrow(self, sql: str, params: Parameters = None) -> pa.Table:
        with self.execute(sql, params) as result:
            return result.to_arrow_table()

    def bars(
        self, symbol: str, start: Moment | None = None, end: Moment | None = None, *, exchange: str | None = None
    ) -> Bars:
        """One instrument's 1m bars as NumPy columns, for indicators. A minute without trades has none."""
        from tapehouse.warehouse.reading import find_instruments, read_bars

        instrument, *others = find_instruments(self, symbol, exchange)
        if others:
            raise InputError(f"{symbol} names {1 + len(others)} instruments, and bars are of one. Name that one.")
        start_ms, end_ms = parse_range(start, end)
        return read_bars(self, instrument, start_ms or ALL_TIME.start_ms, end_ms or ALL_TIME.end_ms)

    def ingest(
        self,
        exchange: str,
        symbols: str | Iterable[str],
        start: Moment | None = None,
        end: Moment | None = None,
        **options: Any,
    ) -> IngestReport:
        """Download the days that are missing. If any fails, the others land and then `DataError` is raised.

        `options` are `dataset`, `bars_only`, `base_url`, `refresh` and `progress`.
        """
        from tapehouse.warehouse.ingesting import ingest

        report = ingest(self, exchange, symbols, start, end, **options)
        report.raise_for_failures()
        return report

    def import_files(
        self,
        paths: Paths,
        exchange: str | None = None,
        symbol: str | None = None,
        **options: Any,
    ) -> ImportReport:
        """Land exchanges' archives or your own files, from files or folders.

        If a file is refused, the others land and then `DataError` is raised.
        """
        from tapehouse.warehouse.importing import import_files

        return import_files(self, paths, exchange=exchange, symbol=symbol, **options)

    @contextmanager
    def execute(self, sql: str, params: Parameters = None) -> Iterator[duckdb.DuckDBPyRelation]:
        """Run a user's SQL and give the result to fetch from. The file is opened to write only if the SQL does."""
        with self.connect(is_writing(sql)) as connection, stopped_by_ctrl_c(connection), as_input_error():
            result = connection.sql(sql, params=params)
            yield connection.sql("SELECT true AS success LIMIT 0") if result is None else result


def is_writing(sql: str) -> bool:
    with as_input_error():
        statements = duckdb.extract_statements(sql)
    if not statements:
        raise InputError("The query is empty.")
    return any(statement.type not in _READING_STATEMENTS for statement in statements)


@contextmanager
def as_input_error() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        raise InputError(str(error)) from None
