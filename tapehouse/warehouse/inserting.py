"""Streams batches into a table. DuckDB's threads take turns to pull the next one, so reading overlaps writing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from tapehouse.warehouse.access import Connection
from tapehouse.warehouse.columns import Columns

_MAY_BE_UNKNOWN = {
    "buy_volume", "sell_volume", "quote_volume", "trade_count", "contracts", "interval_hours", "mark_price", "notional",
    "first_trade_id",
}  # fmt: skip


def insert_batches(connection: Connection, table: str, batches: Iterable[Columns], defaults: Mapping[str, str]) -> None:
    """`defaults` is SQL for columns that the batches lack. NaN is stored as NULL."""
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
        except Exception as error:  # DuckDB would hand it back as mere text
            failure = error

    constants = [f"{value} AS {name}" for name, value in defaults.items() if name not in first.column_names]
    connection.register("arriving", pa.RecordBatchReader.from_batches(first.schema, stream()).__arrow_c_stream__())
    connection.execute(f"INSERT INTO {table} BY NAME SELECT *, {', '.join(constants)} FROM arriving")
    connection.unregister("arriving")
    if failure:
        raise failure


def _to_arrow(batch: Columns) -> pa.RecordBatch:
    if "is_side_known" in batch:
        batch = dict(batch)
        batch["is_buyer_maker"] = np.ma.masked_where(~batch.pop("is_side_known"), batch["is_buyer_maker"])
    return pa.record_batch(
        {name: pa.array(values, from_pandas=name in _MAY_BE_UNKNOWN) for name, values in batch.items()}
    )
