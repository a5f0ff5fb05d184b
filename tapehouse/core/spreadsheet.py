"""CSV in which users' text stays text: a spreadsheet runs a cell that starts with `=`, `+`, `-` or `@`."""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")


def as_text(cell: object) -> object:
    """Text that would be a formula gets a leading apostrophe. NaN becomes an empty cell."""
    if isinstance(cell, str):
        return f"'{cell}" if FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell
    return None if isinstance(cell, float) and math.isnan(cell) else cell


def write_csv(target: Path | TextIO, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    if isinstance(target, Path):
        with target.open("w", encoding="utf-8", newline="") as file:
            write_csv(file, header, rows)
        return
    writer = csv.writer(target, lineterminator="\n")
    writer.writerow(map(as_text, header))
    # Only a line's own terminator is quoted by the writer, and a bare carriage return would start a new row.
    writer.writerows((as_text(_without_returns(cell)) for cell in row) for row in rows)


def _without_returns(cell: object) -> object:
    return cell.replace("\r\n", "\n").replace("\r", "\n") if isinstance(cell, str) else cell
