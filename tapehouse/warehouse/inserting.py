"""Streams batches into a table. DuckDB's threads take turns to pull the next one, so reading overlaps writing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tapehouse.warehouse.access import Connection
from tapehouse.warehouse.columns import Columns

_MAY_BE_UNKNOWN = {
    "buy_volume", "sell_volume", "quote_volume", "trade_count", "contracts", "interval_hours", "mark_price", "notional",
}  # fmt: skip


def insert_batches(connection: Connection, table: str, batches: Iterable[Columns], defaults: Mapping[str, str]) -> None:
    """`defaults` is SQL for columns that the batches lack. A NaN that means unknown is stored as NULL."""
    remaining = map(_to_arrow, batches)
    if (first := next(remaining, None)) is None:
        return
    failure: BaseException | None = None

    def stream() -> Iterator[pa.RecordBatch]:
        nonlocal failure
        yield first
        try:
            for batch in remaining:
                yield batch if batch.schema == first.schema else batch.cast(first.schema)
        except (Exception, KeyboardInterrupt) as error:  # DuckDB would hand it back as mere text
            failure = error

    constants = [f"{value} AS {name}" for name, value in defaults.items() if name not in first.column_names]
    connection.register("arriving", pa.RecordBatchReader.from_batches(first.schema, stream()).__arrow_c_stream__())
    connection.execute(f"INSERT INTO {table} BY NAME SELECT *, {', '.join(constants)} FROM arriving")
    connection.unregister("arriving")
    if failure:
        raise failure


def _to_arrow(batch: Columns) -> pa.RecordBatch:
    arrays = [_array(values, name in _MAY_BE_UNKNOWN) for name, values in batch.items()]
    return pa.RecordBatch.from_arrays(arrays, names=list(batch))


def _array(values: NDArray[Any], may_be_unknown: bool) -> pa.Array:
    """From buffers, because `pa.array` loads pandas, which takes longer than landing a day."""
    if values.dtype.kind not in "biuf":
        return pa.array(values)
    is_null = np.isnan(values) if may_be_unknown and values.dtype.kind == "f" else np.ma.getmask(values)
    validity = pa.py_buffer(np.packbits(~is_null, bitorder="little")) if is_null.any() else None
    data = np.packbits(np.asarray(values), bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, pa.py_buffer(data)])
