"""The comments in which a SQL strategy declares its parameters, warm-up and tables."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple, TypeAlias

from tapehouse.core.errors import StrategyError, did_you_mean

Value: TypeAlias = bool | int | float | str

_FORMS = {
    "param": "-- param fast = 60",
    "warmup": "-- warmup = 240",
    "table": "-- table scores = scores.parquet by time",
}
_NAME = r"(?P<name>[a-z_]\w*)"
_REMARK = r"(?:\s+(?:--|#).*)?"
_PARAM = re.compile(rf"param\s+\$?{_NAME}\s*=\s*(?P<value>'[^']*'|\"[^\"]*\"|\S+?){_REMARK}", re.IGNORECASE)
_WARMUP = re.compile(
    rf"warm[-_ ]?up\s*=\s*(?P<bars>[\w$+*\s]+?|(?:max|greatest)\([\w$+*\s,]+\)){_REMARK}", re.IGNORECASE
)
_TABLE = re.compile(
    rf"table\s+{_NAME}(?:\s*=\s*(?P<file>.+?))?\s+(?:by\s+(?P<column>\w+|\"[^\"]+\")|timeless){_REMARK}", re.IGNORECASE
)
# A word, perhaps a name, then a value: too like a declaration to be passed over as prose.
_NEAR_MISS = re.compile(r"(?P<word>[\w-]+)(?:\s+\$?\w+)?(?:\s*=.*|[\s:]+[\d.]+)")


class DeclaredTable(NamedTuple):
    name: str
    file: str | None
    """None for a table of the user's own in the warehouse."""
    known_by: str | None
    """The column that says when a row became known. None where every row always was."""


@dataclass
class Header:
    parameters: dict[str, Value] = field(default_factory=dict)
    warmup: str = ""
    tables: dict[str, DeclaredTable] = field(default_factory=dict)

    def files(self, folder: Path) -> list[Path]:
        return [folder / table.file for table in self.tables.values() if table.file]

    def warmup_bars(self, params: Mapping[str, object]) -> int:
        """The warm-up is a sum of products of whole numbers and parameters, or the `max(…)` of several."""

        def number(word: str) -> float:
            word = word.strip().removeprefix("$")
            value = int(word) if word.isdecimal() else params.get(word)
            if not isinstance(value, int | float):
                numeric = (name for name, default in params.items() if isinstance(default, int | float))
                raise StrategyError(
                    f"The warm-up {word!r} is neither a number of bars nor a numeric parameter. "
                    + did_you_mean(word, numeric)
                )
            return value

        choices = (self.warmup or "0").rpartition("(")[2].removesuffix(")").split(",")
        sums = (sum(math.prod(map(number, term.split("*"))) for term in choice.split("+")) for choice in choices)
        return math.ceil(max(0, *sums))


def parse_header(text: str, strategy: str) -> Header:
    header = Header()
    for number, line in enumerate(map(str.strip, text.splitlines()), start=1):
        if line.startswith("--"):
            _declare(header, line.lstrip("-").strip(), f"{strategy}, line {number}")
    header.warmup_bars(header.parameters)
    return header


def _declare(header: Header, comment: str, where: str) -> None:
    if match := _PARAM.fullmatch(comment):
        is_repeat = match["name"].lower() in map(str.lower, header.parameters)
        header.parameters[match["name"]] = _literal(match["value"])
    elif match := _WARMUP.fullmatch(comment):
        is_repeat = bool(header.warmup)
        header.warmup = match["bars"]
    elif match := _TABLE.fullmatch(comment):
        name = match["name"].lower()
        is_repeat = name in header.tables
        file, column = (match[part] and match[part].strip("'\"") for part in ("file", "column"))
        header.tables[name] = DeclaredTable(name, file, column)
    else:
        if (match := _NEAR_MISS.fullmatch(comment)) and (
            meant := get_close_matches(match["word"].lower(), _FORMS, cutoff=0.7)
        ):
            raise StrategyError(f"{where}: cannot read {comment!r}. Write it like this: {_FORMS[meant[0]]}")
        return
    if is_repeat:
        raise StrategyError(f"{where}: {comment!r} repeats an earlier declaration. Keep one of them.")


def _literal(text: str) -> Value:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return text.strip("'\"")
