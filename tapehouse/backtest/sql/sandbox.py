"""A private in-memory DuckDB in which a strategy's query sees history only up to a chosen instant."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import duckdb

from tapehouse.backtest.sql.sources import Source, quote_name
from tapehouse.warehouse.access import quote

_NUDGE = 1e-11


class Sandbox:
    """The query can reach only views. What they stand on bears a name that it cannot know."""

    def __init__(self) -> None:
        # On one thread every sum is made in one order, so the same inputs give the same bytes.
        self.connection = duckdb.connect(
            config={
                "threads": 1,
                "python_enable_replacements": False,
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
            }
        )
        self.connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET temp_directory = ''")
        self._secret = f"held_{secrets.token_hex(8)}"
        self._selects: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.connection.close()

    def attach(self, warehouse: Path) -> str:
        """Returns the name under which it is attached."""
        self.connection.execute(f"ATTACH {quote(warehouse)} AS {self._secret} (READ_ONLY)")
        return self._secret

    def furnish(self, sources: Iterable[Source], definitions: Iterable[str], end_ms: int) -> None:
        """Shut out every file, and then make the tables, views and macros."""
        self.connection.execute("SET enable_external_access = false; SET lock_configuration = true")
        self.cut(end_ms)
        for number, source in enumerate(sources):
            names = [f"{self._secret}_{number}_{index}" for index in range(len(source.held))]
            for name, rows in zip(names, source.held, strict=True):
                self.connection.register(name, rows)
            columns = f"* EXCLUDE ({', '.join(source.hidden)})" if source.hidden else "*"
            known = source.known_by(f"{self._secret}_end_ms()")
            self._selects[source.name] = f"SELECT {columns} FROM {source.relation.format(*names)} WHERE {known}"
        self.nudge(0)
        for definition in definitions:
            self.connection.execute(definition)

    def cut(self, end_ms: int) -> None:
        """From now on, hide every row that became known after `end_ms`."""
        self.connection.execute(f"CREATE OR REPLACE MACRO {self._secret}_end_ms() AS {int(end_ms)}::BIGINT")

    def nudge(self, pattern: int) -> None:
        """Move every float in its eleventh digit, equal ones alike. -pattern moves them the other way; 0 restores."""
        for name, select in self._selects.items():
            described = self.connection.execute(f"DESCRIBE {select}").fetchall() if pattern else []
            floats = [quote_name(column) for column, kind, *_ in described if kind == "DOUBLE"]
            size = _NUDGE if pattern > 0 else -_NUDGE
            moved = (f"{x} * (1 + {size} * (hash({x} * {abs(pattern)}) % 2001 / 1000 - 1)) AS {x}" for x in floats)
            nudged = f"SELECT * REPLACE ({', '.join(moved)}) FROM ({select})" if floats else select
            self.connection.execute(f"CREATE OR REPLACE VIEW {quote_name(name)} AS {nudged}")

    def digest(self, table: Source, end_ms: int) -> dict[str, str]:
        """Of a warehouse table. Market data may be vast, so the record of its landing stands for it."""
        name, rows = table.name, f"FROM {table.relation.format()} WHERE {table.known_by(end_ms)}"
        if name.startswith("stored_"):
            name = "the warehouse's market data"
            rows = f"SELECT * EXCLUDE (source, landed_at) FROM {self._secret}.stored_coverage WHERE start_ms < {end_ms}"
        [(count, total)] = self.connection.execute(f"SELECT count(*), sum(hash(t)) FROM ({rows}) AS t").fetchall()
        return {name: f"{count} rows, {total or 0:x}"}

    def column_types(self, query: str, params: Mapping[str, Any]) -> list[tuple[str, str]]:
        return [(name, kind) for name, kind, *_ in self.connection.execute(f"DESCRIBE {query}", params).fetchall()]
