"""The SQL that the page sends: one query at a time, read-only, without access to files, and open to cancelling."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from tapehouse.core.errors import InputError
from tapehouse.warehouse.access import Connection
from tapehouse.warehouse.runs import store_pending
from tapehouse.warehouse.warehouse import Warehouse


class Queries:
    def __init__(self, warehouse: Warehouse) -> None:
        self._warehouse = warehouse
        self._running: dict[str, Connection] = {}

    @contextmanager
    def run(self, sql: str, query_id: str) -> Iterator[duckdb.DuckDBPyRelation]:
        """The result, to fetch from within the block."""
        store_pending(self._warehouse)
        try:
            with self._warehouse.sandbox() as connection:
                statements = connection.extract_statements(sql)
                if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                    raise InputError("This page runs one query that only reads. For anything else, use: tapehouse sql")
                self._running[query_id] = connection
                try:
                    yield connection.sql(sql)
                finally:
                    self._running.pop(query_id, None)
        except duckdb.InterruptException:
            raise InputError("Cancelled.") from None
        except duckdb.Error as error:
            is_strategy = re.search(r"\bfrom\s+bars\b", sql, re.IGNORECASE)
            hint = "\n`bars` and $parameters exist only in a run: press Backtest." if is_strategy else ""
            raise InputError(f"{error}{hint}") from None

    def cancel(self, query_id: str) -> None:
        if connection := self._running.get(query_id):
            connection.interrupt()

    def close(self) -> None:
        for query_id in list(self._running):
            self.cancel(query_id)
