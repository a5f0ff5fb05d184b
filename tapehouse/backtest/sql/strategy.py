"""A strategy that is one SQL query."""

from __future__ import annotations

import copy
import hashlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from tapehouse.backtest.sql.catalog import Catalog, Reading
from tapehouse.backtest.sql.check import LookAheadCheck
from tapehouse.backtest.sql.header import Value, parse_header
from tapehouse.backtest.sql.reuse import BARS_WITH_WINDOWS, SharedWindows, Statement, share_windows
from tapehouse.backtest.sql.rows import SignalQuery, Timeline
from tapehouse.backtest.sql.sandbox import Sandbox
from tapehouse.backtest.sql.sources import Source, bars_source, file_source, with_columns
from tapehouse.backtest.sql.syntax import read_mentions, single_query
from tapehouse.core.errors import StrategyError, did_you_mean
from tapehouse.trading.signals import Signals

if TYPE_CHECKING:
    from tapehouse.trading.history import History
    from tapehouse.warehouse.warehouse import Warehouse

# Closing a file ends every lock that the process holds on it, so only one sandbox at a time opens the warehouse.
_ATTACHMENT = threading.Lock()


class SqlStrategy:
    """`name` is for messages. The files that its header declares are found from `folder`."""

    def __init__(self, text: str, name: str, folder: Path) -> None:
        self.text, self.name, self._folder = text, name, folder
        self._header = parse_header(text.removeprefix("\ufeff"), name)
        self._query = single_query(text.removeprefix("\ufeff"), name)
        with self._naming_errors(), Sandbox() as sandbox:
            self._mentions = read_mentions(sandbox.connection, self._query, name)
        self._check_declarations()
        self._carried: Reading | None = None

    @property
    def parameters(self) -> Mapping[str, Value]:
        """Each parameter's default."""
        return self._header.parameters

    def warmup_bars(self, params: Mapping[str, Any]) -> int:
        return self._header.warmup_bars(params)

    def signals(
        self,
        params: Mapping[str, Any],
        histories: Sequence[History],
        timeframe_ms: int,
        warehouse: Warehouse | None,
        *,
        check: bool = True,
    ) -> list[Signals]:
        """One table for each history. With `check`, look-ahead is refused; without, indicators are kept for reuse."""
        if len(histories) > 1 and self._mentions.words.isdisjoint({"symbol", "weight"}):
            # Written for one instrument: each gets a `bars` of its own.
            return [self.signals(params, [one], timeframe_ms, warehouse, check=check)[0] for one in histories]
        timelines = [Timeline(history.instrument, history.bars(timeframe_ms).time_ms) for history in histories]
        with self._open(warehouse) as (sandbox, reading):
            texts = {value.lower() for value in params.values() if isinstance(value, str)}
            bars = bars_source(histories, timeframe_ms, replace(reading.mentions, words=reading.mentions.words | texts))
            sources = [bars, *reading.sources.values()]
            sandbox.furnish(sources, reading.definitions.values(), _end_ms(histories, timeframe_ms))
            statement = Statement(self._query, tuple(self._mentions.parameters))
            if not check and len(histories) == 1:
                statement = self._with_shared_windows(sandbox, bars, params, histories[0], timeframe_ms) or statement
            query = SignalQuery(sandbox, statement.sql, statement.arguments(params), timelines, self.name)
            full = query.run()
            if check and any(len(line.time_ms) for line in timelines):
                LookAheadCheck(sandbox, query, timelines, timeframe_ms, full).enforce()
        return full

    def fingerprint(self, end_ms: int, warehouse: Warehouse | None) -> dict[str, str]:
        """A digest of each file, table, view and macro that the query reads besides `bars`, as known by `end_ms`."""
        with self._open(warehouse) as (sandbox, reading):
            digests = {name: hashlib.sha256(sql.encode()).hexdigest() for name, sql in reading.definitions.items()}
            for source in reading.sources.values():
                digests |= source.digests or sandbox.digest(source, end_ms)
        return digests

    def carrying_its_tables(self, warehouse: Warehouse | None, end_ms: int, max_rows: int) -> SqlStrategy | None:
        """A twin that needs neither the warehouse nor any file, or None if that takes more than `max_rows` rows."""
        with self._open(warehouse) as (sandbox, reading):
            for name, source in reading.sources.items():
                if source.held:
                    continue
                rows = f"FROM {source.relation.format()} WHERE {source.known_by(end_ms)}"
                max_rows -= sandbox.connection.execute(f"SELECT count(*) {rows}").fetchall()[0][0]
                if max_rows < 0:
                    return None
                held = [sandbox.connection.sql(rows).to_arrow_table()]
                reading.sources[name] = replace(source, relation="{0}", held=held)
        twin = copy.copy(self)
        twin._carried = reading
        return twin

    def _with_shared_windows(
        self, sandbox: Sandbox, bars: Source, params: Mapping[str, Any], history: History, timeframe_ms: int
    ) -> Statement | None:
        if self._shared is None:
            return None
        time_ms = history.bars(timeframe_ms).time_ms
        data = history.whole or history, timeframe_ms, len(history.minutes), time_ms[:1].tobytes()
        if not (columns := self._shared.columns(sandbox, params, data)):
            return None
        sandbox.add(with_columns(bars, BARS_WITH_WINDOWS, columns))
        return self._shared.query

    @cached_property
    def _shared(self) -> SharedWindows | None:
        if "bars" in self._mentions.subqueries or self._mentions.functions - _built_in_functions():
            return None
        with Sandbox() as sandbox:
            return share_windows(sandbox.connection, self._query)

    @contextmanager
    def _open(self, warehouse: Warehouse | None) -> Iterator[tuple[Sandbox, Reading]]:
        with ExitStack() as stack, self._naming_errors():
            if self._carried:
                yield stack.enter_context(Sandbox()), self._carried
                return
            reading, path = Reading(replace(self._mentions, words=set(self._mentions.words)), dict(self._files)), None
            if warehouse is not None and self._needs_warehouse and warehouse.path.exists():
                stack.enter_context(_ATTACHMENT)
                stack.enter_context(warehouse.connect())
                path = warehouse.path
            sandbox = stack.enter_context(Sandbox(path))
            Catalog(sandbox.connection, sandbox.database).resolve(reading, self._header.tables, self.name)
            yield sandbox, reading

    def _check_declarations(self) -> None:
        if undeclared := self._mentions.parameters - set(map(str.lower, self.parameters)):
            name = min(undeclared)
            hint = did_you_mean(name, self.parameters) + " " if self.parameters else ""
            raise StrategyError(f"{self.name} uses ${name}, which it does not declare. {hint}Add: -- param {name} = 1")
        if "bars" in self._header.tables:
            raise StrategyError(f"{self.name} declares a table named bars, which the run provides. Rename it.")

    @cached_property
    def _files(self) -> dict[str, Source]:
        declared = (table for table in self._header.tables.values() if table.file)
        return {table.name: file_source(table, self._folder, self._mentions.columns) for table in declared}

    @cached_property
    def _needs_warehouse(self) -> bool:
        tables = self._mentions.tables - {"bars", *self._files}
        return bool(tables or self._mentions.functions - _built_in_functions())

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            raise StrategyError(f"{self.name}: {error}") from None


@cache
def _built_in_functions() -> frozenset[str]:
    with Sandbox() as sandbox:
        listed = sandbox.connection.execute("SELECT DISTINCT function_name FROM duckdb_functions()").fetchall()
    return frozenset(name for (name,) in listed)


def _end_ms(histories: Sequence[History], timeframe_ms: int) -> int:
    times = (history.bars(timeframe_ms).time_ms for history in histories)
    return max((int(time_ms[-1]) + timeframe_ms for time_ms in times if len(time_ms)), default=0)
