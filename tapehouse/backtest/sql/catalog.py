"""What a query needs of the warehouse: tables, cut by time, and the views and macros rebuilt on top of them.

Nothing is handed over as it stands in the file. A table without a rule is refused, so a new one cannot leak.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.resources import files
from typing import NamedTuple

import duckdb

from tapehouse.backtest.sql.header import DeclaredTable
from tapehouse.backtest.sql.sources import Source
from tapehouse.backtest.sql.syntax import HARMLESS_TABLE_FUNCTIONS, Mentions, read_mentions
from tapehouse.core.errors import StrategyError, did_you_mean
from tapehouse.core.times import DAY_MS, MINUTE_MS
from tapehouse.warehouse.access import quote_name

# The instant from which a row was known. A trade at a bar's closing instant belongs to the next bar.
KNOWN_MS: Mapping[str, str | None] = {
    "instruments": None,
    "stored_coverage": "end_ms",
    "stored_unpublished": f"day_ms + {DAY_MS}",
    "stored_trades": "timestamp_ms + 1",
    "stored_bars": f"timestamp_ms + {MINUTE_MS}",
    "stored_marks": f"timestamp_ms + {MINUTE_MS}",
    "stored_funding": "timestamp_ms",
    "stored_open_interest": "known_ms",
    "stored_liquidations": "timestamp_ms + 1",
    "stored_book_depth": "timestamp_ms",
    "stored_book_minutes": f"timestamp_ms + {MINUTE_MS}",
    "stored_book_events": "time_ns // 1000000 + 1",
    "features": f"bucket_ts + {MINUTE_MS}",
    # A fill that a bar decided bears the bar's opening time.
    "trade_snapshots": f"(exit_ms // {MINUTE_MS} + 1) * {MINUTE_MS}",
    "fills": f"(timestamp_ms // {MINUTE_MS} + 1) * {MINUTE_MS}",
    "equity": "timestamp_ms",
    "runs": "end_ms",
}

_CREATE = re.compile(r"CREATE\s+(?:OR\s+REPLACE\s+)?(?:VIEW|MACRO)\s+(\w+)", re.IGNORECASE)
_QUOTED_OR_NOT = r'(?:"[^"]*"|[^"])*?'
_VIEW_HEAD = re.compile(rf"CREATE VIEW {_QUOTED_OR_NOT} AS ")


class Definition(NamedTuple):
    """A view or macro."""

    create: str
    body: str
    is_scalar: bool = False


@dataclass
class Reading:
    """All that a query reads besides `bars`."""

    mentions: Mentions
    sources: dict[str, Source] = field(default_factory=dict)
    definitions: dict[str, str] = field(default_factory=dict)
    """CREATE statements, each after those that it uses."""


class Catalog:
    """The warehouse that is attached to `connection` as `database`. Where that is None, there is no warehouse."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, database: str | None) -> None:
        self._connection = connection
        self._database = database

    def resolve(self, reading: Reading, declared: Mapping[str, DeclaredTable], strategy: str) -> None:
        """Add to `reading` what its query names, and what that names in turn."""
        seen = {"bars", *reading.sources}

        def follow(mentions: Mentions, subject: str) -> None:
            for name in sorted(mentions.table_functions - HARMLESS_TABLE_FUNCTIONS):
                if name not in self._macros or self._macros[name].is_scalar:
                    raise StrategyError(self._unknown_function(name, subject))
            for name in sorted(mentions.tables | mentions.table_functions | mentions.functions):
                if name in seen:
                    continue
                definition = self._views.get(name) if name in mentions.tables else self._macros.get(name)
                if name in mentions.tables and name in self._column_types:
                    seen.add(name)
                    reading.sources[name] = self._source(name, declared.get(name), subject)
                elif definition:
                    seen.add(name)
                    inner = read_mentions(self._connection, definition.body, name)
                    reading.mentions.words |= inner.words
                    follow(inner, f"{strategy}, through {name},")
                    reading.definitions[name] = definition.create
                elif name in mentions.tables:
                    raise StrategyError(self._unknown_table(name, subject, reading))

        follow(reading.mentions, strategy)

    def _source(self, name: str, declared: DeclaredTable | None, subject: str) -> Source:
        relation = f"{self._database}.main.{quote_name(name)}".replace("{", "{{").replace("}", "}}")
        if name in KNOWN_MS:
            if declared:
                raise StrategyError(f"It is already known when the rows of {name} appeared. Remove `-- table {name}`.")
            return Source(name, relation, KNOWN_MS[name])
        if declared is None:
            raise StrategyError(
                f"{subject} reads {name}, which cannot be checked for look-ahead: nothing says when its rows became "
                f"known.\nIf the table is your own, name that column in the header: -- table {name} by COLUMN\n"
                f"Or, if all of it was known before the run: -- table {name} timeless"
            )
        if declared.known_by is None:
            return Source(name, relation, None)
        types, column = self._column_types[name], declared.known_by.lower()
        if column not in types:
            raise StrategyError(f"{name} has no column {declared.known_by!r}. {did_you_mean(column, types)}")
        if types[column].startswith(("TIMESTAMP", "DATE")):
            return Source(name, relation, f"(epoch_us({quote_name(column)}::TIMESTAMP) + 999) // 1000")
        if types[column] == "BIGINT" and column.endswith(("_ms", "_ts")):
            return Source(name, relation, quote_name(column))
        raise StrategyError(
            f"{name}.{column} is {types[column]}, which does not say when a row became known. "
            "Use a TIMESTAMP, or epoch milliseconds in a BIGINT whose name ends in _ms."
        )

    def _unknown_table(self, name: str, subject: str, reading: Reading) -> str:
        known = ["bars", *reading.sources, *reading.mentions.subqueries, *self._views, *self._column_types]
        where = "there is no such table" if self._database else "this run has no warehouse"
        return f"{subject} reads {name!r}, but {where}. {did_you_mean(name, known)}"

    def _unknown_function(self, name: str, subject: str) -> str:
        macros = [name for name, macro in self._macros.items() if not macro.is_scalar]
        return (
            f"{subject} reads from {name}(), which is not open to a strategy"
            f"{'' if self._database else ' without a warehouse'}. "
            f"{did_you_mean(name, [*macros, *sorted(HARMLESS_TABLE_FUNCTIONS)])}\n"
            "To read a file, declare it in the header: -- table scores = scores.parquet by time"
        )

    def _list(self, columns: str, function: str) -> list[tuple[str, ...]]:
        if self._database is None:
            return []
        query = f"SELECT {columns} FROM {function}() WHERE database_name = ? AND schema_name = 'main'"
        return self._connection.execute(query, [self._database]).fetchall()

    @cached_property
    def _column_types(self) -> dict[str, dict[str, str]]:
        tables: dict[str, dict[str, str]] = {}
        for table, column, kind in self._list("lower(table_name), lower(column_name), data_type", "duckdb_columns"):
            if table not in self._views:
                tables.setdefault(table, {})[column] = kind
        return tables

    @cached_property
    def _views(self) -> dict[str, Definition]:
        listed = self._list("lower(view_name), sql", "duckdb_views")
        return {name: Definition(create, _VIEW_HEAD.sub("", create, count=1)) for name, create in listed}

    @cached_property
    def _macros(self) -> dict[str, Definition]:
        macros = {}
        columns = "function_name, function_type, array_to_string(parameters, ', '), macro_definition"
        for name, kind, parameters, text in self._list(columns, "duckdb_functions"):
            keyword, body = ("TABLE", text) if kind == "table_macro" else ("", f"SELECT {text}")
            listed = f"CREATE MACRO {quote_name(name)}({parameters or ''}) AS {keyword} {text}"
            # DuckDB does not list a macro's default arguments, so ours are made from their own text.
            macros[name.lower()] = Definition(_own_definitions().get(name, listed), body, is_scalar=not keyword)
        return macros


@cache
def _own_definitions() -> dict[str, str]:
    scripts = (file.read_text(encoding="utf-8") for file in (files("tapehouse.sql") / "views").iterdir())
    statements = [statement.query for script in scripts for statement in duckdb.extract_statements(script)]
    return {match[1]: statement for statement in statements if (match := _CREATE.search(statement))}
