"""Keeps a sweep's runs: in the warehouse as they come or, where there is none, in memory."""

from __future__ import annotations

import json
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from tapehouse.analytics.glossary import COUNT, METRICS
from tapehouse.backtest.sweep_settings import SweepSettings
from tapehouse.core.errors import InputError
from tapehouse.research.overfitting import BLOCKS
from tapehouse.research.space import Axis, Space
from tapehouse.research.trials import Trial
from tapehouse.warehouse.spans import Span

if TYPE_CHECKING:
    from tapehouse.warehouse.warehouse import Warehouse

_SAVE_EVERY_SECONDS = 2
_READ_ROWS = 2048
_JSON_FIELDS = ("config", "settings", "axes", "sources")


def _list_of_columns(prefix: str, count: int) -> str:
    return f"[{', '.join(f'{prefix}_{at}' for at in range(count))}]"


# From the flat columns of `_columns`. The same sweep may be running in another process too.
_INSERT = f"""
    INSERT INTO sweep_rows BY NAME
    SELECT
        $id AS sweep_id, number, about->'params' AS params, about->>'error' AS error,
        (about->'symbols')::VARCHAR[] AS symbols, (about->'strategies')::VARCHAR[] AS strategies,
        if(error IS NULL, {_list_of_columns("metric", len(METRICS))}, NULL) AS metric_values,
        if(error IS NULL, {_list_of_columns("sum", BLOCKS)}, []) AS block_sums,
        if(error IS NULL, {_list_of_columns("square", BLOCKS)}, []) AS block_squares
    FROM new_runs
    WHERE number NOT IN (SELECT number FROM sweep_rows WHERE sweep_id = $id AND number >= $lowest)
"""
# One result counts once, however often it was stored.
_OTHER_TRIALS = """
    WITH swept AS NOT MATERIALIZED (
        SELECT
            sweep_id, symbols, strategies, start_ms, end_ms,
            metric_values[list_position(metric_names, 'sharpe')] AS sharpe,
            metric_values[list_position(metric_names, 'net_pnl')] AS net_pnl
        FROM sweep_rows JOIN sweeps USING (sweep_id)
        WHERE error IS NULL
    ),
    own AS (SELECT symbols, strategies, sharpe, net_pnl FROM swept WHERE sweep_id = $id),
    tried AS (
        SELECT * EXCLUDE (sweep_id) FROM swept WHERE sweep_id <> $id
        UNION ALL
        SELECT split(symbol, ', '), split(strategy, ', '), start_ms, end_ms, metrics['sharpe'], metrics['net_pnl']
        FROM runs
    ),
    others AS (
        SELECT sharpe, net_pnl FROM tried
        WHERE start_ms < $end_ms AND end_ms > $start_ms
            AND list_has_any(symbols, (SELECT flatten(list(DISTINCT symbols)) FROM own))
            AND list_has_any(strategies, (SELECT flatten(list(DISTINCT strategies)) FROM own))
        EXCEPT
        SELECT sharpe, net_pnl FROM own
    )
    SELECT coalesce(sharpe, 'NaN') AS sharpe FROM others ORDER BY sharpe
"""
_READ = """
    SELECT
        number, params, list_transform($names, lambda name: metric_values[list_position(metric_names, name)]),
        symbols, strategies, block_sums, block_squares, error
    FROM sweep_rows JOIN sweeps USING (sweep_id)
    WHERE sweep_id = $id AND number IN ({numbers})
    ORDER BY number
"""


@dataclass(frozen=True)
class SweepHeader:
    """sql/migrations/004_sweeps.sql describes the fields."""

    sweep_id: str
    name: str
    period: Span
    planned_runs: int
    version: str
    config: Mapping[str, Any]
    settings: SweepSettings
    axes: Sequence[Axis]
    sources: Mapping[str, str]

    @cached_property
    def space(self) -> Space:
        return Space(self.axes)


class TrialStore(Protocol):
    def add(self, trial: Trial) -> None: ...

    def save(self) -> None:
        """Leave nothing unwritten."""

    def discard(self) -> None: ...

    def numbers(self) -> list[int]:
        """Of the stored runs, ascending."""

    def read(self, metrics: Collection[str] | None = None, numbers: Collection[int] | None = None) -> Iterator[Trial]:
        """In order of number. Each has at least the named `metrics`."""

    def other_sharpes(self) -> Sequence[float]:
        """Of each other stored trial of these strategies on overlapping data: NaN where it has none."""


class MemoryStore:
    def __init__(self) -> None:
        self._trials: dict[int, Trial] = {}

    def add(self, trial: Trial) -> None:
        self._trials[trial.number] = trial

    def save(self) -> None:
        """There is nowhere to write."""

    def discard(self) -> None:
        self._trials.clear()

    def numbers(self) -> list[int]:
        return sorted(self._trials)

    def read(self, metrics: Collection[str] | None = None, numbers: Collection[int] | None = None) -> Iterator[Trial]:
        wanted = self._trials.keys() if numbers is None else self._trials.keys() & set(numbers)
        return (self._trials[number] for number in sorted(wanted))

    def other_sharpes(self) -> Sequence[float]:
        return ()


class WarehouseStore:
    def __init__(self, warehouse: Warehouse, header: SweepHeader) -> None:
        self._warehouse, self._header = warehouse, header
        self._unsaved: list[Trial] = []
        self._saved_at = time.monotonic()
        self._is_registered = False

    def add(self, trial: Trial) -> None:
        from tapehouse.warehouse.access import WarehouseBusyError

        self._unsaved.append(trial)
        if time.monotonic() - self._saved_at > _SAVE_EVERY_SECONDS:
            with suppress(WarehouseBusyError):  # the sweep goes on, and these are written with the next
                self.save(wait_seconds=1)
            self._saved_at = time.monotonic()

    def save(self, wait_seconds: float | None = None) -> None:
        from tapehouse.warehouse.access import transaction

        if not self._unsaved and self._is_registered:
            return
        sweep_id = self._header.sweep_id
        with self._warehouse.connect(write=True, wait_seconds=wait_seconds) as connection, transaction(connection):
            if not self._is_registered:
                row = _header_row(self._header)
                connection.execute("DELETE FROM sweeps WHERE sweep_id = ?", [sweep_id])
                connection.execute(f"INSERT INTO sweeps ({', '.join(row)}) VALUES (${', $'.join(row)})", row)
            if self._unsaved:
                # Or closing would merge these rows with the earlier ones, in memory that grows with the sweep.
                connection.execute("SET max_vacuum_tasks = 0")
                connection.register("new_runs", _columns(self._unsaved))
                connection.execute(_INSERT, {"id": sweep_id, "lowest": min(trial.number for trial in self._unsaved)})
        self._unsaved, self._is_registered = [], True

    def discard(self) -> None:
        self._unsaved, self._is_registered = [], False
        if self.numbers():
            _delete(self._warehouse, self._header.sweep_id)

    def numbers(self) -> list[int]:
        query = "SELECT number FROM sweep_rows WHERE sweep_id = ? ORDER BY number"
        with self._warehouse.connect() as connection:
            return list(map(int, connection.execute(query, [self._header.sweep_id]).fetchnumpy()["number"]))

    def read(self, metrics: Collection[str] | None = None, numbers: Collection[int] | None = None) -> Iterator[Trial]:
        """A page at a time, so that neither memory nor the file's lock is held for long."""
        names = list(METRICS if metrics is None else metrics)
        wanted = self.numbers() if numbers is None else sorted(numbers)
        for first in range(0, len(wanted), _READ_ROWS):
            query = _READ.format(numbers=", ".join(map(str, wanted[first : first + _READ_ROWS])))
            with self._warehouse.connect() as connection:
                rows = connection.execute(query, {"id": self._header.sweep_id, "names": names}).fetchall()
            for number, params, values, symbols, strategies, sums, squares, error in rows:
                named = zip(names, values, strict=True) if error is None else ()
                figures = {name: _whole_if_count(name, value) for name, value in named}
                yield Trial(number, json.loads(params), figures, symbols, strategies, sums, squares, error)

    def other_sharpes(self) -> Sequence[float]:
        arguments = {"id": self._header.sweep_id, **self._header.period._asdict()}
        with self._warehouse.connect() as connection:
            return list(connection.execute(_OTHER_TRIALS, arguments).fetchnumpy()["sharpe"])


class SweepListing(NamedTuple):
    sweep_id: str
    created_at: datetime
    name: str
    runs: int
    planned_runs: int


def list_sweeps(warehouse: Warehouse) -> list[SweepListing]:
    """Newest first."""
    query = """
        SELECT sweep_id, created_at, name, count(number), planned_runs
        FROM sweeps LEFT JOIN sweep_rows USING (sweep_id) GROUP BY ALL ORDER BY created_at DESC
    """
    with warehouse.connect() as connection:
        return [SweepListing(*row) for row in connection.execute(query).fetchall()]


def load_header(warehouse: Warehouse, sweep: str) -> SweepHeader:
    """`sweep` is an id, or `last`."""
    with warehouse.connect() as connection:
        query = "FROM sweeps WHERE ? IN (sweep_id, 'last') ORDER BY created_at DESC LIMIT 1"
        values = connection.execute(query, [sweep.strip().lower()]).fetchone()
        if values is None:
            raise InputError(f'There is no stored sweep {sweep!r}. List them with: tapehouse sql "FROM sweeps"')
        row = {name: value for (name, *_), value in zip(connection.description, values, strict=True)}
    config, settings, axes, sources = (json.loads(row[field]) for field in _JSON_FIELDS)
    return SweepHeader(
        row["sweep_id"],
        row["name"],
        Span(row["start_ms"], row["end_ms"]),
        row["planned_runs"],
        row["version"],
        config,
        SweepSettings(**settings),
        [Axis(**axis) for axis in axes],
        sources,
    )


def delete_sweep(warehouse: Warehouse, sweep: str) -> None:
    _delete(warehouse, load_header(warehouse, sweep).sweep_id)


def _delete(warehouse: Warehouse, sweep_id: str) -> None:
    from tapehouse.warehouse.access import transaction

    with warehouse.connect(write=True) as connection, transaction(connection):
        for table in ("sweeps", "sweep_rows"):
            connection.execute(f"DELETE FROM {table} WHERE sweep_id = ?", [sweep_id])


def _whole_if_count(metric: str, value: float | None) -> float | None:
    return int(value) if value is not None and METRICS[metric].unit is COUNT else value


def _columns(trials: Sequence[Trial]) -> dict[str, Any]:
    """DuckDB takes flat arrays far faster than nested values."""
    texts = ("params", "symbols", "strategies", "error")
    columns = {
        "number": np.array([trial.number for trial in trials], np.int64),
        "about": np.array([json.dumps({name: getattr(trial, name) for name in texts}) for trial in trials], object),
    }
    tables = {
        "metric": [list(map(trial.metrics.get, METRICS)) for trial in trials],
        "sum": [trial.block_sums or [0] * BLOCKS for trial in trials],
        "square": [trial.block_squares or [0] * BLOCKS for trial in trials],
    }
    for prefix, rows in tables.items():
        columns |= {f"{prefix}_{at}": values.copy() for at, values in enumerate(np.array(rows, float).T)}
    return columns


def _header_row(header: SweepHeader) -> dict[str, object]:
    return {
        "sweep_id": header.sweep_id,
        "created_at": datetime.now(UTC).replace(tzinfo=None),
        "name": header.name,
        **header.period._asdict(),
        "planned_runs": header.planned_runs,
        "version": header.version,
        "config": json.dumps(header.config),
        "settings": header.settings.model_dump_json(),
        "axes": json.dumps([asdict(axis) for axis in header.axes]),
        "sources": json.dumps(header.sources),
        "metric_names": list(METRICS),
    }
