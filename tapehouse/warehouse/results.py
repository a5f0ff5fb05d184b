"""A query's result as plain Python values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import TYPE_CHECKING

from tapehouse.warehouse.access import quote_name

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation


def convert_columns(result: DuckDBPyRelation, by_type: Mapping[str, str]) -> DuckDBPyRelation:
    """Each column through the SQL for its type, in which `{0}` stands for the column."""
    if not any(kind.id in by_type for kind in result.types):
        return result
    columns = [
        by_type.get(kind.id, "{0}").format(f"#{number}") + f" AS {quote_name(name)}"
        for number, (name, kind) in enumerate(zip(result.columns, result.types, strict=True), 1)
    ]
    return result.project(", ".join(columns))


def plain_rows(result: DuckDBPyRelation) -> Iterator[list[object]]:
    """Rows as they are fetched: decimals as floats, times in UTC without a zone, intervals as text."""
    converted = convert_columns(result, {"timestamp with time zone": "{0}::TIMESTAMP", "interval": "{0}::VARCHAR"})
    return (list(map(_plain, row)) for row in converted.iter_rows())


def _plain(cell: object) -> object:
    if isinstance(cell, list):
        return list(map(_plain, cell))
    if isinstance(cell, dict):
        return {key: _plain(value) for key, value in cell.items()}
    return float(cell) if isinstance(cell, Decimal) else cell
