"""The one reader of users' tables: CSV as people save it, Parquet, Feather and data frames.

table = read_table(path, {"time": TIME_NAMES, "price": ("px",)})
table.require("time", "price")
time_us, price = table.times_us("time"), table.numbers("price")
table.refuse_first(price <= 0, "price", "is not positive.")
"""

from __future__ import annotations

import codecs
import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from tapehouse.core.errors import InputError
from tapehouse.core.market import Floats, Ints
from tapehouse.warehouse import cells
from tapehouse.warehouse.cells import CellError, DateOrder, Times
from tapehouse.warehouse.headings import Headerless, Spellings, key_of, locate
from tapehouse.warehouse.saved_csv import check_size, read_parts

TIME_NAMES = ("timestamp", "datetime", "time", "ts", "timestamp_ms", "time_ms", "unix", "epoch", "date")

_SAMPLE_ROWS = 2000
_HEADING_ZONE = re.compile(r"(utc|gmt)(\s*[+-][\d:]+)?", re.IGNORECASE)
_HEADING_OTHER_ZONE = re.compile(r"(?i:local)|[(\[]([A-Z]{1,4}T|MSK|\w+/\w+_?[a-z]\w+)[)\]]")


class UserTable:
    """A table's known columns. Errors name the file, the line, the column and the value."""

    def __init__(self, rows: pa.Table, source: str, spellings: Spellings, lines: Ints | None = None) -> None:
        self.source = source
        self.headings: list[str] = rows.column_names
        self._rows = rows
        self.place_name = "row" if lines is None else "line"
        self.places = np.arange(1, len(rows) + 1) if lines is None else lines
        self._positions = locate(self.headings, spellings)
        keys = list(map(key_of, self.headings))
        for position in self._positions.values():
            twins = [at for at, key in enumerate(keys) if key == keys[position]]
            if any(not rows.column(at).equals(rows.column(position)) for at in twins[1:]):
                names = " and ".join(repr(self.headings[at]) for at in twins)
                raise InputError(f"{source}: the columns {names} go by one name, and differ. Rename one of them.")

    def __len__(self) -> int:
        return len(self._rows)

    def __contains__(self, name: str) -> bool:
        return name in self._positions

    def require(self, *names: str) -> None:
        if missing := [name for name in names if name not in self]:
            raise InputError(
                f"{self.source} has no {' or '.join(missing)} column. It has: {', '.join(self.headings)[:300]}."
            )

    def heading(self, name: str) -> str:
        """What the file calls a column."""
        return self.headings[self._positions[name]]

    def place(self, row: int) -> str:
        """`line 12` of a text file, and otherwise `row 11`, counting from 1."""
        return f"{self.place_name} {self.places[row]}"

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.source}, {self.place(row)}: {problem}")

    def refuse_first(self, is_bad: ArrayLike, name: str, problem: str) -> None:
        """Raise for the first bad row. `problem` completes a sentence that begins with the cell's value."""
        with self._naming(name):
            cells.refuse_first(is_bad, problem)

    def text(self, name: str) -> pa.Array:
        """Trimmed, and null where empty."""
        values = pc.cast(self._cells(name), pa.string())
        is_garbled = pc.match_substring(values, "\N{REPLACEMENT CHARACTER}").fill_null(False)
        self.refuse_first(is_garbled, name, "is not UTF-8 text. Save the file as CSV UTF-8.")
        return values

    def integers(self, name: str) -> Ints | None:
        """The column, if every cell of it is a whole number."""
        values = self._cells(name)
        if pa.types.is_string(values.type) and pc.match_substring_regex(values[:1], r"[.,]0$").true_count:
            values = pc.replace_substring_regex(values, r"[.,]0$", "")  # as pandas writes them once a cell was empty
        try:
            pc.cast(values[:1], pa.int64())  # a cast that fails on every row is slow
            return None if values.null_count else pc.cast(values, pa.int64()).to_numpy()
        except pa.ArrowException:
            return None

    def choices(self, name: str, meanings: Mapping[str, int]) -> Ints:
        """What each cell means, in any letter case. An empty cell is looked up as the empty string."""
        encoded = self.text(name).fill_null("").dictionary_encode()
        words, codes = [word.lower() for word in encoded.dictionary.to_pylist()], encoded.indices.to_numpy()
        unknown = [code for code, word in enumerate(words) if word not in meanings]
        self.refuse_first(np.isin(codes, unknown), name, f"is not one of {', '.join(filter(None, meanings))}.")
        meant: Ints = np.array([meanings[word] for word in words], np.int64)[codes]
        return meant

    def numbers(self, name: str, *, may_be_empty: bool = False) -> Floats:
        """Finite numbers, with NaN for empty cells where those are allowed. `5%` reads as 5."""
        with self._naming(name):
            values = cells.parse_numbers(self._cells(name), self._decimal_mark)
            if not may_be_empty:
                cells.refuse_first(np.isnan(values), "is not a number.")
        return values

    def times_us(self, name: str, timezone: str | None = None, date_order: DateOrder | None = None) -> Ints:
        """Epoch microseconds. `timezone` is that of dates which name none, and defaults to UTC."""
        return self.times(name, timezone, date_order).time_us

    def times(self, name: str, timezone: str | None = None, date_order: DateOrder | None = None) -> Times:
        heading = self.heading(name)
        if timezone is None and (match := _HEADING_ZONE.search(heading)):
            timezone = match[0]
        with self._naming(name):
            times = cells.parse_times(self._with_dates(self._cells(name)), self._decimal_mark, timezone, date_order)
        if times.is_zone_assumed and _HEADING_OTHER_ZONE.search(heading):
            raise InputError(f"{self.source}: the column {heading!r} is not in UTC. Name its zone with --timezone.")
        return times

    def _with_dates(self, times: pa.Array) -> pa.Array:
        """Times of day take their dates from a column of its own."""
        date_at = locate(self.headings, {"date": ("day",)}).get("date")
        if date_at is None or not re.match(r"\d\d?:\d\d", str(times[0]) if len(times) else ""):
            return times
        dates = pc.utf8_trim_whitespace(pc.cast(self._rows.column(date_at), pa.string()).combine_chunks())
        return pc.binary_join_element_wise(dates, pc.cast(times, pa.string()), " ")

    def _cells(self, name: str, limit: int | None = None) -> pa.Array:
        values = self._rows.column(self._positions[name])[:limit].combine_chunks()
        if pa.types.is_temporal(values.type) or pa.types.is_integer(values.type) or pa.types.is_float64(values.type):
            return values
        try:
            # By way of text, a float32 or a decimal becomes the number that it prints as.
            values = pc.utf8_trim_whitespace(pc.cast(values, pa.string()))
        except pa.ArrowException:
            raise InputError(f"{self.source}: the column {self.heading(name)!r} holds {values.type}.") from None
        return pc.if_else(pc.equal(values, ""), None, values)

    @cached_property
    def _decimal_mark(self) -> str | None:
        texts = [name for name in self._positions if pa.types.is_string(self._cells(name, 0).type)]
        if mark := cells.find_decimal_mark(self._cells(name, _SAMPLE_ROWS) for name in texts):
            return mark
        columns = list(map(self._cells, texts))
        has_commas = any(pc.match_substring(values, ",").true_count for values in columns)
        return cells.find_decimal_mark(columns) if has_commas else None

    @contextmanager
    def _naming(self, name: str) -> Iterator[None]:
        try:
            yield
        except CellError as error:
            value = self._cells(name)[error.row].as_py()
            cell = f"an empty {self.heading(name)}" if value is None else f"{self.heading(name)} {str(value)[:60]!r}"
            raise self.error(error.row, f"{cell} {error.problem}") from None


def read_table(path: Path, spellings: Spellings, *, headerless: Headerless = ()) -> UserTable:
    check_size(str(path), path.stat().st_size)
    return parse_table(path.read_bytes(), str(path), spellings, headerless=headerless)


def parse_table(data: bytes, source: str, spellings: Spellings, *, headerless: Headerless = ()) -> UserTable:
    """`read_table`, for a file's content."""
    [table] = parse_parts([data], source, spellings, headerless=headerless)
    return table


def parse_parts(
    chunks: Iterable[bytes], source: str, spellings: Spellings, *, headerless: Headerless = ()
) -> Iterator[UserTable]:
    """A table of any length. Long text comes in several parts, each of whole chunks' worth of rows."""
    chunks = filter(None, chunks)
    first = next(chunks, b"")
    chunks = chain([first], chunks)
    try:
        if first.startswith((b"PAR1", b"ARROW1")):
            from pyarrow import parquet

            data = pa.BufferReader(read_whole(chunks, source))
            rows = parquet.ParquetFile(data).read() if first.startswith(b"PAR1") else pa.ipc.open_file(data).read_all()
            yield UserTable(rows, source, spellings)
        elif first.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise InputError(f"{source} is a workbook or an archive, not a table. Save it as CSV.")
        else:
            # Bytes that are no text become U+FFFD, which does harm, and is refused, only in a cell that is read.
            texts = codecs.iterdecode(chunks, json.detect_encoding(first), errors="replace")
            for rows, lines in read_parts(texts, source, spellings, headerless):
                yield UserTable(rows, source, spellings, lines)
    except (pa.ArrowException, OSError, csv.Error) as error:
        raise InputError(f"{source} is damaged: {str(error)[:200]}") from None


def read_whole(chunks: Iterable[bytes], source: str) -> bytes:
    parts, size = [], 0
    for chunk in chunks:
        check_size(source, size := size + len(chunk))
        parts.append(chunk)
    return b"".join(parts)
