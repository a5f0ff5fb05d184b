"""Stores runs, and reads them back. A run is named by its id, or as `last`."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tapehouse.core.errors import InputError
from tapehouse.warehouse import pending_runs
from tapehouse.warehouse.access import Connection, WarehouseBusyError, quote_name, transaction
from tapehouse.warehouse.run_types import Columns, Run, RunHeader

if TYPE_CHECKING:
    from tapehouse.warehouse.warehouse import Warehouse

_STORE_WAIT_SECONDS = 10
_JSON_FIELDS = ("config", "sources", "fingerprint", "legs", "notes")
# Each table of a run's rows, with the column that orders them.
_ORDER_OF = {"trade_snapshots": "trade_id", "fills": "fill_id", "equity": "timestamp_ms"}

log = logging.getLogger(__name__)


def store_run(warehouse: Warehouse, run: Run) -> None:
    """Whole or not at all, and once only. If the file stays locked, the run waits beside it for the next command."""
    try:
        with warehouse.connect(write=True, wait_seconds=_STORE_WAIT_SECONDS) as connection:
            _insert(connection, run)
    except WarehouseBusyError:
        path = pending_runs.keep(warehouse.pending_folder, run)
        log.warning(f"The warehouse is locked. This run is kept in {path}, and a later command will store it.")
    except KeyboardInterrupt:
        pending_runs.keep(warehouse.pending_folder, run)
        raise
    else:
        store_pending(warehouse)


def store_pending(warehouse: Warehouse) -> None:
    """Store the runs that ended while the file was locked, unless it still is. Call it outside any connection."""
    if not pending_runs.waiting(warehouse.pending_folder):
        return
    try:
        with warehouse.connect(write=True, wait_seconds=_STORE_WAIT_SECONDS) as connection:
            # Listed again under the lock: another process may have stored some.
            for path in pending_runs.waiting(warehouse.pending_folder):
                _insert(connection, pending_runs.read(path))
                path.unlink()
    except WarehouseBusyError:
        log.warning("The warehouse is locked, so runs that are waiting to be stored are left out.")


def find_run(warehouse: Warehouse, run: str) -> str:
    """The id that `run` stands for."""
    with _opened(warehouse, run) as (_, run_id):
        return run_id


def load_run(warehouse: Warehouse, run: str) -> RunHeader:
    with _opened(warehouse, run) as (connection, run_id):
        return _read_header(connection, run_id)


def load_whole_run(warehouse: Warehouse, run: str) -> Run:
    with _opened(warehouse, run) as (connection, run_id):
        return Run(_read_header(connection, run_id), *(_read_rows(connection, table, run_id) for table in _ORDER_OF))


def comment_run(warehouse: Warehouse, run: str, comment: str) -> None:
    run_id = find_run(warehouse, run)
    with warehouse.connect(write=True) as connection:
        connection.execute("UPDATE runs SET comment = ? WHERE run_id = ?", [comment, run_id])


def delete_runs(warehouse: Warehouse, runs: Iterable[str]) -> list[str]:
    """Gives the ids deleted. If one run is unknown, none is deleted."""
    run_ids = list(dict.fromkeys(find_run(warehouse, run) for run in runs))
    with warehouse.connect(write=True) as connection, transaction(connection):
        for table in ("runs", *_ORDER_OF):
            connection.execute(f"DELETE FROM {table} WHERE run_id IN ?::VARCHAR[]", [run_ids])
    return run_ids


@contextmanager
def _opened(warehouse: Warehouse, run: str) -> Iterator[tuple[Connection, str]]:
    """A connection to read on, and the id that `run` stands for."""
    if not isinstance(run, str):
        raise InputError(f"A run is named by its id, such as result.run_id, and not by a {type(run).__name__}.")
    store_pending(warehouse)
    name = run.strip().lower()
    with warehouse.connect() as connection:
        query = "SELECT run_id FROM runs WHERE ? IN (run_id, 'last') ORDER BY created_at DESC LIMIT 1"
        if found := connection.execute(query, [name]).fetchone():
            yield connection, found[0]
        elif name == "last":
            raise InputError(f"{warehouse.path} holds no runs. Make one with: tapehouse backtest")
        else:
            raise InputError(f"There is no run {run!r}. Give an id or `last`; list them with: tapehouse runs")


def _insert(connection: Connection, run: Run) -> None:
    header = run.header
    if connection.execute("SELECT 1 FROM runs WHERE run_id = ?", [header.run_id]).fetchone():
        return
    row = {
        name: json.dumps(value) if name in (*_JSON_FIELDS, "metrics") else value for name, value in vars(header).items()
    }
    values = ", ".join("$metrics::JSON::MAP(VARCHAR, DOUBLE)" if name == "metrics" else f"${name}" for name in row)
    with transaction(connection):
        connection.execute(f"INSERT INTO runs ({', '.join(row)}) VALUES ({values})", row)
        trades = _make_room_for_features(connection, run.trades) if header.metrics["total_trades"] else run.trades
        for table, columns in zip(_ORDER_OF, (trades, run.fills, run.equity), strict=True):
            if len(columns["timestamp_ms"]):
                connection.register(
                    "new_rows", {name: np.ascontiguousarray(column) for name, column in columns.items()}
                )
                connection.execute(f"INSERT INTO {table} BY NAME SELECT ? AS run_id, * FROM new_rows", [header.run_id])
                connection.unregister("new_rows")


def _make_room_for_features(connection: Connection, trades: Columns) -> Columns:
    """Add a column for each feature that is new. Gives the trades under the names that they are stored by."""
    described = connection.execute("SELECT column_name, column_type FROM (DESCRIBE trade_snapshots)").fetchall()
    is_text_column = {name.lower(): kind == "VARCHAR" for name, kind in described}
    stored = {}
    for given_name, values in trades.items():
        name, is_text = given_name.lower(), values.dtype.kind in "OU"
        while is_text_column.get(name, is_text) != is_text or name in stored:
            name += "_text" if is_text else "_number"
        if name != given_name.lower():
            log.warning(f"The journal's {given_name} holds other values, so this run's are stored as {name}.")
        if name not in is_text_column:
            kind = "VARCHAR" if is_text else "DOUBLE"
            connection.execute(f"ALTER TABLE trade_snapshots ADD {quote_name(name)} {kind}")
        stored[name] = values
    return stored


def _read_header(connection: Connection, run_id: str) -> RunHeader:
    result = connection.execute("FROM runs WHERE run_id = ?", [run_id])
    names = [name for name, *_ in result.description]
    [values] = result.fetchall()
    row = dict(zip(names, values, strict=True))
    row |= {field: json.loads(row[field]) for field in _JSON_FIELDS}
    return RunHeader(**row | {"created_at": row["created_at"].isoformat()})


def _read_rows(connection: Connection, table: str, run_id: str) -> Columns:
    query = f"SELECT * EXCLUDE (run_id) FROM {table} WHERE run_id = ? ORDER BY {_ORDER_OF[table]}"
    columns: dict[str, Any] = connection.execute(query, [run_id]).fetchnumpy()
    return {
        name: _unmasked(values)
        for name, values in columns.items()
        if not (name.startswith("feature_") and np.ma.getmaskarray(values).all())  # another run's feature
    }


def _unmasked(values: Any) -> NDArray[Any]:
    if not np.ma.is_masked(values):
        return np.asarray(values)
    return np.where(values.mask, np.array(None if values.dtype == object else np.nan), values.data)
