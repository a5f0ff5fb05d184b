"""A parcel's rows, checked and in time order. Most sources are in order already, and stream straight through."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import TypeVar

import duckdb
import numpy as np
import pyarrow as pa

from tapehouse.core.errors import DataError
from tapehouse.core.market import Bools
from tapehouse.core.times import format_time
from tapehouse.warehouse.access import Connection, interruptible
from tapehouse.warehouse.ahead import running_ahead
from tapehouse.warehouse.columns import Columns, join, take
from tapehouse.warehouse.datasets import DATASETS, Parcel

_Result = TypeVar("_Result")

_BATCHES_AHEAD = 8  # as many as are read while a new warehouse is being made
_SORT_MEMORY = "600MB"
_SORTED_BATCH_ROWS = 245_760
_LATEST_MS = 7_258_118_400_000  # 2200-01-01
_MOST_RAW_TRADES = 2**30
_FINER_TIME = ("microseconds", "nanoseconds")
_POSITIVE = ("price", "open", "high", "low", "close")
_NOT_NEGATIVE = ("size", "volume", "quantity")

log = logging.getLogger(__name__)


class _OutOfOrderError(Exception):
    """The rows need a sort."""


def consume_in_order(parcel: Parcel, consume: Callable[[Iterator[Columns]], _Result]) -> _Result:
    """Give `consume` the batches as they are read. If they prove out of order, start again with them sorted."""
    try:
        batches = _if_ordered(_checked(parcel))
        with running_ahead(batches, _BATCHES_AHEAD) if parcel.dataset == "trades" else closing(batches) as ordered:
            return consume(ordered)
    except _OutOfOrderError:
        with _sorted(parcel) as ordered:
            return consume(ordered)


def _columns(table: pa.Table | pa.RecordBatch) -> Columns:
    return {name: table[name].to_numpy(zero_copy_only=False) for name in table.column_names}


def _checked(parcel: Parcel) -> Generator[Columns]:
    dataset = DATASETS[parcel.dataset]
    required = {"timestamp_ms", *dataset.required}
    kept = strays = 0
    for rows in parcel.read():
        batch = rows if isinstance(rows, dict) else _columns(rows)
        if not required <= batch.keys() <= required.union(dataset.optional):
            raise ValueError(f"{parcel.dataset} cannot be landed from the columns {list(batch)}")
        if not len(time_ms := batch["timestamp_ms"]):
            continue
        if not 0 <= (first_ms := time_ms.min()) <= (last_ms := time_ms.max()) < _LATEST_MS:
            raise DataError(f"{parcel.source} has a time that is missing, or not between 1970 and 2200.")
        if parcel.span and (first_ms < parcel.span.start_ms or last_ms >= parcel.span.end_ms):
            batch = take(batch, (time_ms >= parcel.span.start_ms) & (time_ms < parcel.span.end_ms))
            strays += len(time_ms) - len(batch["timestamp_ms"])
        if len(batch["timestamp_ms"]):
            _check_values(parcel, batch)
            kept += len(batch["timestamp_ms"])
            yield batch
    if strays and parcel.span:
        period = parcel.span.describe_days()
        if strays > kept:
            raise DataError(f"{parcel.source} is named for {period}, but most of its rows are of other days.")
        log.warning(f"{parcel.source}: left out {strays:,} rows that are not of {period}.")


def _check_values(parcel: Parcel, batch: Columns) -> None:
    def refuse(is_wrong: Bools, fault: str) -> None:
        if is_wrong.any():
            raise DataError(f"{parcel.source}: the row at {format_time(batch['timestamp_ms'][is_wrong][0])} {fault}.")

    dataset = DATASETS[parcel.dataset]
    for name in dataset.required:
        values = batch[name]
        if values.dtype.kind == "f" and not 0 < values.min() <= values.max() < np.inf:
            refuse(~np.isfinite(values), f"has no {name}")
            if name in _POSITIVE:
                refuse(values <= 0, f"has a {name} of zero or less")
            if name in _NOT_NEGATIVE:
                refuse(values < 0, f"has a negative {name}")
    if parcel.dataset == "trades" and "trade_count" in batch:
        counts = batch["trade_count"]
        refuse(~((counts >= 1) & (counts < _MOST_RAW_TRADES)), "has first and last trade ids that do not go together")
    if "high" in batch:
        refuse(batch["high"] < batch["low"], "has a high below its low")
    if dataset.step_ms > 1:
        refuse(batch["timestamp_ms"] % dataset.step_ms != 0, "does not start on a minute")


def _if_ordered(batches: Iterable[Columns]) -> Generator[Columns]:
    last_row = None
    for batch in batches:
        if not _is_ordered(batch) or (last_row and not _is_ordered(join(last_row, take(batch, slice(1))))):
            raise _OutOfOrderError
        last_row = take(batch, slice(-1, None))
        yield batch


def _is_ordered(batch: Columns) -> bool:
    """Whether the rows rise in time, with none that may repeat another."""
    time = batch["timestamp_ms"]
    if "agg_trade_id" in batch:
        ids = batch["agg_trade_id"]
        return bool((time[1:] >= time[:-1]).all() and (ids[1:] > ids[:-1]).all())
    if "size" in batch:
        for name in _FINER_TIME:
            if name in batch and batch[name].any():
                time = time * 1000 + batch[name]
        return bool((time[1:] >= time[:-1]).all())
    if "distance_pct" in batch:
        distance = batch["distance_pct"]
        return bool(((time[1:] > time[:-1]) | ((time[1:] == time[:-1]) & (distance[1:] > distance[:-1]))).all())
    return bool((time[1:] > time[:-1]).all())


@contextmanager
def _sorted(parcel: Parcel) -> Iterator[Iterator[Columns]]:
    """Sorted in a scratch database, which spills to disk, before the warehouse is opened."""
    with (
        interruptible(),
        tempfile.TemporaryDirectory(prefix="tapehouse-") as folder,
        duckdb.connect(config={"memory_limit": _SORT_MEMORY, "temp_directory": folder}) as scratch,
    ):
        try:
            query = _load(scratch, parcel)
            _refuse_conflicts(scratch, parcel)
            reader = scratch.sql(query).to_arrow_reader(_SORTED_BATCH_ROWS)
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise DataError(f"{parcel.source} is out of order, and could not be sorted: {error}") from error
        yield (_columns(batch) for batch in reader if len(batch))


def _load(scratch: Connection, parcel: Parcel) -> str:
    """Fill the table `rows`, and give the query that reads it in order, each repeated row once."""
    names: list[str] = []
    for batch in _checked(parcel):
        scratch.register("batch", pa.table(batch))
        scratch.execute("INSERT INTO rows FROM batch" if names else "CREATE TABLE rows AS FROM batch")
        names = list(batch)
    if parcel.dataset != "trades" or "agg_trade_id" in names:
        order = dict.fromkeys(
            name for name in ("timestamp_ms", "agg_trade_id", "distance_pct", *names) if name in names
        )
        return f"SELECT DISTINCT * FROM rows ORDER BY {', '.join(order)}"
    # Without ids, equal rows are separate trades, and only the file says which of them came first.
    [(is_newest_first,)] = scratch.execute(
        "SELECT arg_min(timestamp_ms, rowid) > arg_max(timestamp_ms, rowid) FROM rows"
    ).fetchall()
    times = ", ".join(name for name in ("timestamp_ms", *_FINER_TIME) if name in names)
    return f"FROM rows ORDER BY {times}, rowid {'DESC' if is_newest_first else 'ASC'}"


def _refuse_conflicts(scratch: Connection, parcel: Parcel) -> None:
    if DATASETS[parcel.dataset].is_one_row_a_time:
        conflicts = scratch.execute(
            "SELECT timestamp_ms FROM (SELECT DISTINCT * FROM rows) GROUP BY ALL HAVING count(*) > 1"
            " ORDER BY ALL LIMIT 1"
        ).fetchall()
        for (time_ms,) in conflicts:
            raise DataError(f"{parcel.source} has two different rows for {format_time(time_ms)}.")
