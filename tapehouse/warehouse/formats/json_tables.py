"""A JSON list of rows, as arrays or objects, read as a table."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from tapehouse.core.errors import InputError
from tapehouse.warehouse.headings import Headerless, Spellings
from tapehouse.warehouse.tabular import UserTable


def parse_json_table(data: bytes, source: str, spellings: Spellings, layouts: Headerless) -> UserTable:
    """`layouts` name the values of rows that are arrays."""
    try:
        rows = json.loads(data)
    except json.JSONDecodeError as error:
        raise InputError(f"{source}, line {error.lineno}: this is not one JSON document: {error.msg}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not JSON: {error}") from None
    if not isinstance(rows, list) or not rows:
        raise InputError(f"{source} is JSON, but not a list of candles, trades or funding rates.")
    first = rows[0]
    width = len(first) if isinstance(first, list) else None
    names = list(first) if isinstance(first, dict) else next((names for names in layouts if len(names) == width), [])
    for number, row in enumerate(rows, 1):
        if not names or type(row) is not type(first) or (width and len(row) != width):
            raise InputError(f"{source}, row {number}: {json.dumps(row)[:80]} is not a candle or a trade.")
    columns = zip(*rows, strict=True) if width else ([row.get(name) for row in rows] for name in names)
    return UserTable(pa.table(dict(zip(names, map(_column, columns), strict=True))), source, spellings)


def _column(values: Sequence[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):  # numbers mixed with text
        return pa.array([None if value is None else str(value) for value in values])
