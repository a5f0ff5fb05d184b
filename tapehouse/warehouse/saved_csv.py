"""Splits a CSV, as people save one, into rows of text: it finds the header and the separator, and drops filler."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tapehouse.core.errors import InputError
from tapehouse.core.market import Bools, Ints
from tapehouse.warehouse.headings import Headerless, Spellings, locate

MAX_TABLE_BYTES = 2_000_000_000
PART_CHARACTERS = 2**24
_HEAD_LINES = 50
_HEAD_CHARACTERS = 2**16
_SEPARATORS = ",;\t|"


class Part(NamedTuple):
    rows: pa.Table
    lines: Ints
    """Of the file, on which each row starts."""


def read_parts(texts: Iterable[str], source: str, spellings: Spellings, headerless: Headerless) -> Iterator[Part]:
    layout = None
    for piece in _whole_rows(texts, source):
        text = unicodedata.normalize("NFC", piece)  # macOS writes an accent as a character of its own
        layout = layout or _find_layout(text, source, spellings, headerless)
        yield _parse_text(text, layout, source)
        layout = layout._replace(lines_before=layout.lines_before + text.count("\n", layout.offset), offset=0)


def check_size(source: str, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise InputError(f"{source} is past the {MAX_TABLE_BYTES // 10**9} GB that can be read in one piece. Split it.")


def _whole_rows(texts: Iterable[str], source: str) -> Iterator[str]:
    """The text in long pieces, cut at the ends of lines that are outside quotes."""
    pending = ""
    for text in texts:
        cut = pending.rfind("\n") + 1 if len(pending) >= PART_CHARACTERS else 0
        if cut and pending.count('"', 0, cut) % 2 == 0:
            yield pending[:cut]
            pending = pending[cut:]
        check_size(source, len(pending))
        pending += text
    yield pending


class _Layout(NamedTuple):
    separator: str
    headings: list[str]
    lines_before: int
    offset: int
    """Of the first row, in characters."""


def _find_layout(text: str, source: str, spellings: Spellings, headerless: Headerless) -> _Layout:
    """The header is the early line that, split by one of the separators, names the most known columns."""
    best, most_known, first_row, offset = None, 0, None, 0
    for number, line in enumerate(io.StringIO(text[:_HEAD_CHARACTERS], newline="").readlines()[:_HEAD_LINES]):
        for separator in _SEPARATORS:
            values = [value.strip() for value in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
            if (known := len(locate(values, spellings))) > most_known:
                best, most_known = _Layout(separator, values, number + 1, offset + len(line)), known
            for names in headerless:
                if len(names) == len(values) and all(re.match(r"\d", value) for value in values):
                    first_row = _Layout(separator, list(names), number, offset)
        offset += len(line)
        if first_row or most_known == len(spellings):
            break
    if layout := (best if most_known > 1 else first_row or best):
        return layout
    if not text.strip():
        raise InputError(f"{source} is empty.")
    first_line = text.lstrip()[:80].splitlines()[0]
    raise InputError(
        f"{source} has no header that names columns such as {', '.join(list(spellings)[:6])}: {first_line!r}"
    )


def _parse_text(text: str, layout: _Layout, source: str) -> Part:
    body = text[layout.offset :]
    if (has_quotes := '"' in body) and ' "' in body:
        body = re.sub(f'(?<={re.escape(layout.separator)}) +"', '"', body)
    rows, overfull = _split_rows(body.encode() + b"\n", layout)
    lines = layout.lines_before + 1 + np.arange(len(rows))
    if has_quotes:
        breaks = sum(pc.count_substring(values, "\n").to_numpy() for values in rows.columns)
        lines += np.cumsum(breaks) - breaks
        if body.count('"') % 2 and np.any(breaks):
            raise InputError(f"{source}, line {lines[np.argmax(breaks)]}: a quote is opened and never closed.")
    is_data = _is_data(rows, layout.headings)
    if overfull := [row for row in overfull if is_data[row]]:
        raise InputError(
            f"{source}, line {lines[overfull[0]]}: there are more values than the {len(layout.headings)} columns. "
            f"Put quotes around a value that holds {layout.separator!r}."
        )
    rows = rows if is_data.all() else rows.filter(is_data)
    return Part(rows.rename_columns(layout.headings), lines[is_data])


def _split_rows(body: bytes, layout: _Layout) -> tuple[pa.Table, list[int]]:
    """Every row as text, padded or cut to the header's width, and the rows that lost a value by it."""
    names = [str(position) for position in range(len(layout.headings))]
    ragged: dict[int, list[str]] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number - 1] = next(csv.reader([row.text], delimiter=layout.separator), [])
        return "skip"

    rows = pyarrow.csv.read_csv(
        pa.BufferReader(body),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False),  # threads lose the row numbers
        pyarrow.csv.ParseOptions(
            delimiter=layout.separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    if ragged:
        padded = {name: [row[at] if at < len(row) else "" for row in ragged.values()] for at, name in enumerate(names)}
        is_ragged = np.isin(np.arange(len(rows) + len(ragged)), list(ragged))
        rows = pa.concat_tables([rows, pa.table(padded)]).take(np.argsort(np.argsort(is_ragged, stable=True)))
    return rows, [at for at, row in ragged.items() if "".join(row[len(names) :]).strip()]


def _is_data(rows: pa.Table, headings: Sequence[str]) -> Bools:
    """False for empty rows, rules, comments, a row of totals, and the header again where files were joined."""
    # Only a row that does not begin with a digit needs a closer look.
    first = pc.utf8_slice_codeunits(rows.column(0), 0, 1)
    is_data = np.array(pc.ascii_is_decimal(first))
    doubtful = np.flatnonzero(~is_data)
    values = (pc.utf8_trim_whitespace(values) for values in rows.take(doubtful).columns)
    joined = pc.binary_join_element_wise(*values, "\t")
    is_filler = pc.match_substring_regex(joined, r"(?i)^[\s=_-]*$|^(# |#\t*$|//)|^\s*(grand )?totals?:?(\t|$)")
    is_header = pc.equal(pc.utf8_ltrim(joined, "\ufeff"), "\t".join(headings))
    is_data[doubtful] = ~np.asarray(pc.or_(is_filler, is_header))
    return is_data
