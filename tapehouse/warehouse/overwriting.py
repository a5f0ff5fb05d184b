"""Keeps a query's result from taking the place of what it was made from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tapehouse.core.errors import InputError
from tapehouse.warehouse.access import Connection, log_of
from tapehouse.warehouse.warehouse import Warehouse


def refuse_replacing(output: Path, files: Iterable[str | Path], role: str) -> None:
    """`output` may be a folder. `role` says what the files are."""
    for file in files:
        if Path(file).expanduser().resolve().is_relative_to(output.resolve()):
            raise InputError(f"{file} is {role}, so the result cannot take the place of it. Choose another -o.")


def refuse_replacing_warehouse(output: Path, warehouse: Warehouse) -> None:
    refuse_replacing(output, (warehouse.path, log_of(warehouse.path)), "the warehouse")


@contextmanager
def sparing_inputs(connection: Connection, output: Path | None) -> Iterator[None]:
    """Raises after the block if DuckDB opened `output` in it. A query's text would not show a pattern or a view."""
    if output is None or not output.exists():
        yield
        return
    with connection.cursor() as watcher:
        watcher.execute("CALL enable_logging('FileSystem')").fetchall()
        try:
            yield
            opened = watcher.execute("SELECT DISTINCT path FROM duckdb_logs_parsed('FileSystem')").fetchall()
        finally:
            watcher.execute("CALL disable_logging(); CALL truncate_duckdb_logs()").fetchall()
    refuse_replacing(output, (path for (path,) in opened), "read by the query")
