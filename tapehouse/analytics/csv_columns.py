"""Long tables as CSV, a column at a time. Text stays text, as in core/spreadsheet.py."""

from __future__ import annotations

from typing import IO

import pyarrow as pa
import pyarrow.csv

from tapehouse.core.spreadsheet import as_text


def write_table_csv(file: IO[bytes], table: pa.Table) -> None:
    names = [as_text(name) for name in table.column_names]
    pyarrow.csv.write_csv(pa.table([_inert(column) for column in table.columns], names=names), file)


def _inert(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    coded = column.combine_chunks().dictionary_encode()
    return pa.array([as_text(text) for text in coded.dictionary.to_pylist()], pa.string()).take(coded.indices)
