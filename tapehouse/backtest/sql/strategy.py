"""A strategy that is one SQL query."""

from __future__ import annotations

import copy
import hashlib
import os
import random
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import duckdb

from tapehouse.backtest.sql.catalog import Catalog, Reading
from tapehouse.backtest.sql.chain import drop_sorting, is_chain, keeps_symbols_apart, looks_only_back
from tapehouse.backtest.sql.check import LookAheadCheck
from tapehouse.backtest.sql.header import Value, parse_header
from tapehouse.backtest.sql.reuse import BARS_WITH_WINDOWS, take_windows, window_columns
from tapehouse.backtest.sql.rows import SignalQuery, Timeline
from tapehouse.backtest.sql.sandbox import Sandbox, attach_warehouse
from tapehouse.backtest.sql.sources import Source, bars_source, file_source, with_columns
from tapehouse.backtest.sql.syntax import read_mentions, single_query
from tapehouse.backtest.sql.tree import Node, Statement, nodes, parse, to_statement
from tapehouse.core.errors import StrategyError, did_you_mean
from tapehouse.trading.reuse import shared_cache
from tapehouse.trading.signals import Signals
from tapehouse.warehouse.access import stopped_by_ctrl_c

if TYPE_CHECKING:
    from tapehouse.trading.history import History
    from tapehouse.warehouse.warehouse import Warehouse

_MOST_THREADS = 8


class _Sharing(NamedTuple):
    query: Statement
    windows: Mapping[str, Statement]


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

    @property
    def files(self) -> list[Path]:
        return self._header.files(self._folder)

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
        """One table for each history. With `check`, look-ahead is refused."""
        if len(histories) == 1 or not self._runs_on_each_alone(histories):
            return self._signals(params, histories, timeframe_ms, warehouse, check)

        def run(history: History) -> Signals:
            is_checked = check and (history is histories[0] or not self._cannot_look_ahead(params))
            [signals] = self._signals(params, [history], timeframe_ms, warehouse, is_checked)
            return signals

        if shared_cache():  # a sweep, which deals out the cores itself
            # In an order of each run's own, or runs that start together would each compute the windows that they share.
            tables = {
                history: run(history) for history in random.Random(repr(params)).sample(histories, len(histories))
            }
            return [tables[history] for history in histories]
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
            return list(pool.map(run, histories))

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

    def _signals(
        self,
        params: Mapping[str, Any],
        histories: Sequence[History],
        timeframe_ms: int,
        warehouse: Warehouse | None,
        check: bool,
    ) -> list[Signals]:
        timelines = [Timeline(history.instrument, history.bars(timeframe_ms).time_ms) for history in histories]
        with self._open(warehouse) as (sandbox, reading):
            texts = {value.lower() for value in params.values() if isinstance(value, str)}
            bars = bars_source(histories, timeframe_ms, replace(reading.mentions, words=reading.mentions.words | texts))
            end_ms = max((int(line.time_ms[-1]) + timeframe_ms for line in timelines if len(line.time_ms)), default=0)
            sandbox.furnish([bars, *reading.sources.values()], reading.definitions.values(), end_ms)
            as_written = Statement(self._query, frozenset(self._mentions.parameters))
            query, full = SignalQuery(sandbox, as_written, params, timelines, self.name), None
            if len(histories) == 1:
                with suppress(duckdb.Error):  # the error is to show the user's own text
                    if quicker := self._quicker(sandbox, bars, params, histories[0], timeframe_ms):
                        full = query.run(quicker=quicker)
            full = full or query.run()
            if check and end_ms:
                # The cuts run the query as it is written, so they also test what was made of it.
                cuts_late = not self._cannot_look_ahead(params)
                LookAheadCheck(sandbox, query, timelines, timeframe_ms, full).enforce(cuts_late=cuts_late)
        return full

    def _quicker(
        self, sandbox: Sandbox, bars: Source, params: Mapping[str, Any], history: History, timeframe_ms: int
    ) -> Statement | None:
        """A form of the query that gives the same rows sooner."""
        if (cache := shared_cache()) and self._sharing:
            time_ms = history.bars(timeframe_ms).time_ms
            identity = history.whole or history, timeframe_ms, len(history.minutes), time_ms[:1].tobytes()
            if columns := window_columns(self._sharing.windows, params, sandbox, cache, identity):
                sandbox.add(with_columns(bars, BARS_WITH_WINDOWS, columns))
                return self._sharing.query
        return self._unsorted

    def _runs_on_each_alone(self, histories: Sequence[History]) -> bool:
        """Where it is written for one instrument, or would give the same on all at once."""
        if "symbol" not in self._mentions.words:
            return "weight" not in self._mentions.words
        are_distinct = len({history.instrument.symbol for history in histories}) == len(histories)
        return are_distinct and self._chain is not None and keeps_symbols_apart(self._chain)

    def _cannot_look_ahead(self, params: Mapping[str, Any]) -> bool:
        return self._chain is not None and looks_only_back(self._chain, params)

    @cached_property
    def _chain(self) -> Node | None:
        if self._needs_warehouse or self._file_sources:
            return None
        with Sandbox() as sandbox:
            return tree if is_chain(tree := parse(sandbox.connection, self._query)) else None

    @cached_property
    def _unsorted(self) -> Statement | None:
        if self._chain is None or not any(nodes(self._chain, "WINDOW")):
            return None
        with Sandbox() as sandbox:
            drop_sorting(tree := parse(sandbox.connection, self._query))
            return to_statement(sandbox.connection, tree)

    @cached_property
    def _sharing(self) -> _Sharing | None:
        if "bars" in self._mentions.subqueries or self._mentions.functions - _built_in_functions():
            return None
        with Sandbox() as sandbox:
            windows = take_windows(sandbox.connection, tree := parse(sandbox.connection, self._query))
            if self._chain:
                drop_sorting(tree)
            return _Sharing(to_statement(sandbox.connection, tree), windows) if windows else None

    @contextmanager
    def _open(self, warehouse: Warehouse | None) -> Iterator[tuple[Sandbox, Reading]]:
        with ExitStack() as stack, self._naming_errors():
            if self._carried:
                yield stack.enter_context(Sandbox()), self._carried
                return
            mentions, attached = replace(self._mentions, words=set(self._mentions.words)), None
            reading = Reading(mentions, dict(self._file_sources))
            if warehouse is not None and self._needs_warehouse and warehouse.path.exists():
                attached = stack.enter_context(warehouse.attached(attach_warehouse))
            sandbox = stack.enter_context(Sandbox(attached))
            stack.enter_context(stopped_by_ctrl_c(sandbox.connection))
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
    def _file_sources(self) -> dict[str, Source]:
        declared = (table for table in self._header.tables.values() if table.file)
        return {table.name: file_source(table, self._folder, self._mentions.columns) for table in declared}

    @cached_property
    def _needs_warehouse(self) -> bool:
        tables = self._mentions.tables - {"bars", *self._file_sources}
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
