"""Rows as named NumPy columns."""

from __future__ import annotations

from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from tapehouse.core.market import Bools, Ints
from tapehouse.warehouse.access import Connection

Columns: TypeAlias = dict[str, NDArray[Any]]

TAPE_COLUMNS = """
    timestamp_ms, agg_trade_id, price, base_quantity(size, contract_size, is_inverse, price) AS quantity,
    coalesce(is_buyer_maker, false) AS is_buyer_maker
"""


def take(batch: Columns, rows: slice | Bools | Ints) -> Columns:
    return {name: values[rows] for name, values in batch.items()}


def join(*batches: Columns) -> Columns:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def fetch_in_order(connection: Connection, table: str, columns: str, condition: str) -> Columns:
    """By time, then trade id. Rows are mostly stored that way, and to check it costs far less than ORDER BY."""
    rows = cast(Columns, connection.execute(f"SELECT {columns} FROM {table} WHERE {condition}").fetchnumpy())
    keys = [rows[name] for name in ("agg_trade_id", "timestamp_ms") if name in rows]
    if all((key[1:] >= key[:-1]).all() for key in keys):
        return rows
    order = np.lexsort(keys)
    return {name: values[order] for name, values in rows.items()}
