"""An archive as a table: its first lines, and then its columns in batches."""

from __future__ import annotations

import codecs
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from tapehouse.core.errors import DataError
from tapehouse.core.memory import keep_freed_memory
from tapehouse.warehouse.ahead import running_ahead
from tapehouse.warehouse.columns import Columns, join, take
from tapehouse.warehouse.text.inflating import read_chunks

BATCH_ROWS = 122_880  # DuckDB's row group, which it compresses and writes in one piece
MAX_LINE_BYTES = 2**16

_HEAD_BYTES = 4096
_FEWEST_CELLS = 3
_CHUNKS_AHEAD = 8
_SMALL_FILE_BYTES = 2**18
_NOUNS = {"INTEGER": "a whole number", "NUMBER": "a number", "IS_SELL": "a side", "TIME": "a time", "LABEL": "a name"}


class Field(NamedTuple):
    """A column of the file, by its lower-case name, and how the scanner reads it."""

    name: str
    kind: Literal["INTEGER", "NUMBER", "IS_SELL", "TIME", "LABEL"]


class _Head(NamedTuple):
    delimiter: str
    header: list[str]
    first_row: list[str]
    lines: int  # before the first row
    size: int  # of those lines, in bytes


@dataclass(frozen=True)
class TextTable:
    path: Path

    @property
    def header(self) -> list[str]:
        """In lower case; empty where the file has none."""
        return self._head.header

    @property
    def first_row(self) -> list[str]:
        return self._head.first_row

    def first(self, name: str) -> str:
        """The first row's cell under a header, or nothing."""
        return dict(zip(self.header, self.first_row, strict=False)).get(name, "")

    @cached_property
    def _head(self) -> _Head:
        with closing(read_chunks(self.path, _HEAD_BYTES)) as chunks:
            text = next(filter(None, chunks), b"")
        size = len(codecs.BOM_UTF8) * text.startswith(codecs.BOM_UTF8)
        delimiter = ","
        header: list[str] = []
        for number, raw in enumerate(text[size:].split(b"\n")):
            line = raw.decode("latin-1")  # OKX labels its columns in GBK, after a slash
            delimiter = delimiter if header else next((mark for mark in ";\t" if line.count(mark) > 1), ",")
            cells = [cell.strip(' "\r') for cell in line.split(delimiter)]
            if header and any(cells):
                return _Head(delimiter, header, cells, number, size)
            if sum(map(bool, cells)) >= _FEWEST_CELLS:  # else an empty row, or a title
                if cells[0][:1].isdigit():
                    return _Head(delimiter, [], cells, number, size)
                header = [cell.partition("/")[0].lower() for cell in cells]
            size += len(raw) + 1
        return _Head(delimiter, header, [], 0, 0)

    def read(self, fields: Mapping[str, Field], names: Sequence[str] = ()) -> Iterator[Columns]:
        """Batches of the columns that `fields` name. `names` is the file's order of columns if it has no header.

        A TIME field of trades brings `microseconds` and `nanoseconds` with it.
        """
        for batch, _ in self._scan(fields, names):
            yield batch

    def read_by_symbol(self, fields: Mapping[str, Field], symbol_name: str, only: Sequence[str]) -> dict[str, Columns]:
        """All of a file that holds many symbols; or of `only` some, unless that is empty."""
        parts: dict[str, list[Columns]] = {}
        for batch, labels in self._scan({**fields, "label": Field(symbol_name, "LABEL")}, ()):
            digests = batch.pop("label")
            if len(labels) > 1 and np.count_nonzero(digests[1:] != digests[:-1]) >= len(labels):
                order = np.argsort(digests, kind="stable")
                batch, digests = take(batch, order), digests[order]
            starts = [0, *(np.flatnonzero(digests[1:] != digests[:-1]) + 1).tolist()]
            for start, end in zip(starts, [*starts[1:], len(digests)], strict=True):
                if (symbol := labels[int(digests[start])]) in only or not only:
                    parts.setdefault(symbol, []).append(take(batch, slice(start, end)))
        return {symbol: join(*parts.pop(symbol)) for symbol in list(parts)}

    def _scan(self, fields: Mapping[str, Field], names: Sequence[str]) -> Iterator[tuple[Columns, dict[int, str]]]:
        from tapehouse.warehouse.text import scanner  # numba takes a third of a second to load

        if not self.first_row:
            if any(chunk.strip() for chunk in read_chunks(self.path)) and not self.header:
                raise DataError(f"{self.path.name} holds no table.")
            return
        keep_freed_memory()  # so that a batch takes the place of an earlier one
        fields, names = self._place(fields, names)
        by_name = {field.name: field for field in fields.values()}
        kinds = np.array([scanner.Kind[by_name[name].kind] if name in by_name else 0 for name in names], np.int64)
        line, batch = self._head.lines + 1, _Batch(fields)
        for lines, position, stop in self._whole_lines():
            text = np.frombuffer(lines, np.uint8)
            while position < stop:
                first_row = batch.rows
                position, batch.rows, passed, cell = scanner.scan(
                    text, position, stop, ord(self._head.delimiter), kinds, *batch.outputs, batch.rows
                )
                line += passed
                if cell != scanner.NO_FAULT:
                    raise self._fault(
                        lines[position : lines.index(b"\n", position)], line, cell, by_name.get(names[cell])
                    )
                batch.name_labels(first_row, lines, self._head.delimiter.encode(), scanner.LABEL_START_BITS)
                if batch.rows == BATCH_ROWS:
                    yield batch.columns(), batch.labels
                    batch = _Batch(fields)
        if batch.rows:
            yield batch.columns(), batch.labels

    def _place(self, fields: Mapping[str, Field], names: Sequence[str]) -> tuple[dict[str, Field], Sequence[str]]:
        """The fields in the file's order, and its columns up to the last of them."""
        wanted = {field.name for field in fields.values()}
        if wanted <= set(self.header) or not names:
            names = self.header
        if lacking := sorted(wanted - set(names)):
            raise DataError(f"{self.path.name} has no column named {lacking[0]}.")
        placed = dict(sorted(fields.items(), key=lambda item: names.index(item[1].name)))
        return placed, names[: max(map(names.index, wanted)) + 1]

    def _whole_lines(self) -> Iterator[tuple[bytes, int, int]]:
        """Pieces of text, each with the start and the stop of its whole lines."""
        chunks, is_small = read_chunks(self.path), self.path.stat().st_size < _SMALL_FILE_BYTES
        skip, rest = self._head.size, b""
        with closing(chunks) if is_small else running_ahead(chunks, _CHUNKS_AHEAD) as inflated:
            for chunk in inflated:
                start, skip = min(skip, len(chunk)), max(skip - len(chunk), 0)
                if (stop := chunk.rfind(b"\n", start) + 1) and rest:
                    first_end = chunk.index(b"\n", start) + 1
                    seam = rest + chunk[start:first_end]
                    yield seam, 0, len(seam)
                    start, rest = first_end, b""
                yield chunk, start, stop
                rest += chunk[max(start, stop) :]
                if len(rest) > MAX_LINE_BYTES:
                    raise DataError(f"{self.path.name} has a line of more than {MAX_LINE_BYTES:,} bytes.")
        yield rest + b"\n", 0, len(rest) + 1

    def _fault(self, line: bytes, number: int, cell: int, field: Field | None) -> DataError:
        cells = line.decode("utf-8", "replace").strip().split(self._head.delimiter)
        if cell < len(cells) and cells[cell].count('"') == 1:
            return DataError(f"{self.path.name}, line {number}: a cell holds the separator. Save numbers without it.")
        if cell >= len(cells) or field is None:
            return DataError(f"{self.path.name}, line {number}: the row ends early, after {len(cells)} columns.")
        return DataError(
            f"{self.path.name}, line {number}: {field.name} is {cells[cell][:40]!r}, not {_NOUNS[field.kind]}."
        )


class _Batch:
    """The arrays that the scanner fills."""

    def __init__(self, fields: Mapping[str, Field]) -> None:
        self._fields = fields
        # Rows a power of two apart would all compete for the same few cache lines.
        self._integers = np.empty((len(fields), BATCH_ROWS + 8), np.int64)
        self._microseconds, self._nanoseconds = np.empty((2, BATCH_ROWS), np.int16)
        self.outputs = self._integers, self._integers.view(np.float64), self._microseconds, self._nanoseconds
        self.rows = 0
        self.labels: dict[int, str] = {}

    def name_labels(self, first_row: int, text: bytes, delimiter: bytes, start_bits: int) -> None:
        """Look up the text of each new label while it is at hand, and keep only the hashes."""
        if "label" not in self._fields or first_row == self.rows:
            return
        packed = self._integers[list(self._fields).index("label"), first_row : self.rows]
        digests = packed >> start_bits
        changes = np.r_[0, np.flatnonzero(digests[1:] != digests[:-1]) + 1]
        for row in changes[np.unique(digests[changes], return_index=True)[1]].tolist():
            start = int(packed[row]) & ((1 << start_bits) - 1)
            label = text[start : text.index(b"\n", start)].partition(delimiter)[0]
            self.labels[int(digests[row])] = label.decode("utf-8", "replace").strip(' "\r')
        packed[:] = digests

    def columns(self) -> Columns:
        columns: Columns = {}
        for (name, field), values in zip(self._fields.items(), self._integers[:, : self.rows], strict=True):
            if field.kind == "NUMBER":
                columns[name] = values.view(np.float64)
            else:
                columns[name] = values != 0 if field.kind == "IS_SELL" else values
        if "size" in columns:
            columns |= {"microseconds": self._microseconds[: self.rows], "nanoseconds": self._nanoseconds[: self.rows]}
        return columns


def batches_of(rows: Columns) -> Iterator[Columns]:
    return (take(rows, slice(start, start + BATCH_ROWS)) for start in range(0, len(rows["timestamp_ms"]), BATCH_ROWS))
