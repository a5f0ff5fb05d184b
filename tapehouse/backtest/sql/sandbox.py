"""A private in-memory DuckDB in which a strategy's query sees history only up to a chosen instant."""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import duckdb

from tapehouse.backtest.sql.sources import Source
from tapehouse.warehouse.access import quote, quote_name

_CREATE = re.compile(r"^CREATE\s+(OR\s+REPLACE\s+)?", re.MULTILINE)
_WAREHOUSE = f"held_{secrets.token_hex(8)}"


class Distortion(NamedTuple):
    """Moves each float by up to a share of itself. Equal floats stay equal, and -size moves each the other way."""

    size: float
    seed: int = 1
    after_ms: int | None = None
    """If set, the rows known by then are left alone."""


class Sandbox:
    """The query can reach only views. What they stand on bears a name that it cannot know."""

    def __init__(self, attached: duckdb.DuckDBPyConnection | None = None) -> None:
        """`attached` is a cursor of its own on a database from `attach_warehouse`."""
        self._secret = f"held_{secrets.token_hex(8)}"
        self.database = _WAREHOUSE if attached else None
        """The name under which the warehouse is attached."""
        self.connection = attached or _shared_database().cursor()
        self._relations: list[tuple[Source, str]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.connection.close()

    def furnish(self, sources: Iterable[Source], definitions: Iterable[str], end_ms: int) -> None:
        """Make the tables, views and macros. They are temporary, and so this sandbox's own."""
        self.cut(end_ms)
        for source in sources:
            self.add(source)
        for definition in definitions:
            self.connection.execute(_CREATE.sub("CREATE TEMPORARY ", definition, count=1))

    def add(self, source: Source) -> None:
        names = [f"{self._secret}_{len(self._relations)}_{index}" for index in range(len(source.held))]
        for name, rows in zip(names, source.held, strict=True):
            self.connection.register(name, rows)
        self._relations.append((source, source.relation.format(*names)))
        self._show(*self._relations[-1], None)

    def cut(self, end_ms: int) -> None:
        """From now on, hide every row that became known after `end_ms`."""
        self.connection.execute(f"CREATE OR REPLACE TEMPORARY MACRO {self._secret}_end_ms() AS {int(end_ms)}::BIGINT")

    def distort(self, distortion: Distortion | None) -> None:
        """From now on, show floats distorted or, with None, as they are."""
        for source, relation in self._relations:
            self._show(source, relation, distortion)

    def _show(self, source: Source, relation: str, distortion: Distortion | None) -> None:
        columns = f"* EXCLUDE ({', '.join(source.hidden)})" if source.hidden else "*"
        if distortion and (changes := self._distorted(source, relation, distortion)):
            columns += f" REPLACE ({', '.join(changes)})"
        select = f"SELECT {columns} FROM {relation} WHERE {source.known_by(f'{self._secret}_end_ms()')}"
        self.connection.execute(f"CREATE OR REPLACE TEMPORARY VIEW {quote_name(source.name)} AS {select}")

    def _distorted(self, source: Source, relation: str, distortion: Distortion) -> list[str]:
        size, seed, after_ms = distortion
        share = str(size) if after_ms is None else f"if({source.known_by(after_ms)}, 0, {size})"
        floats = (quote_name(name) for name, kind in self.column_types(f"FROM {relation}", {}) if kind == "DOUBLE")
        return [f"{x} * (1 + {share} * (hash({x} * {seed}) % 2001 / 1000 - 1)) AS {x}" for x in floats]

    def digest(self, table: Source, end_ms: int) -> dict[str, str]:
        """Of a warehouse table. Market data may be vast, so the record of its landing stands for it."""
        name, rows = table.name, f"FROM {table.relation.format()} WHERE {table.known_by(end_ms)}"
        if name.startswith("stored_"):
            name = "the warehouse's market data"
            rows = f"SELECT * EXCLUDE (source, landed_at) FROM {_WAREHOUSE}.stored_coverage WHERE start_ms < {end_ms}"
        [(count, total)] = self.connection.execute(f"SELECT count(*), sum(hash(t)) FROM ({rows}) AS t").fetchall()
        return {name: f"{count} rows, {total or 0:x}"}

    def column_types(self, query: str, params: Mapping[str, Any]) -> list[tuple[str, str]]:
        return [(name, kind) for name, kind, *_ in self.connection.execute(f"DESCRIBE {query}", params).fetchall()]


def attach_warehouse(path: Path) -> duckdb.DuckDBPyConnection:
    return _locked_database(f"ATTACH {quote(path)} AS {_WAREHOUSE} (READ_ONLY);")


def _locked_database(setup: str = "") -> duckdb.DuckDBPyConnection:
    # On one thread every sum is made in one order, so the same inputs give the same bytes.
    connection = duckdb.connect(config={"threads": 1, "autoload_known_extensions": False, "temp_directory": ""})
    connection.execute(
        f"""
        {setup}
        SET GLOBAL TimeZone = 'UTC';
        SET GLOBAL python_enable_replacements = false;
        SET enable_external_access = false;
        SET lock_configuration = true;
        """
    )
    return connection


_shared_database = cache(_locked_database)
