"""The `feature_*` values that strategies attach to their entries. An order carries only a tag that leads back here."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tapehouse.core.errors import InputError
from tapehouse.core.market import Ints
from tapehouse.trading.signals import FEATURE_PREFIX

NO_TAG = 0


class OwnFeatures:
    def __init__(self) -> None:
        self._first_tags: list[int] = []
        self._tables: list[Mapping[str, Sequence[Any] | NDArray[Any]]] = []
        self._next_tag = NO_TAG + 1

    def add_table(self, columns: Mapping[str, Sequence[Any] | NDArray[Any]], rows: int) -> int:
        """The tag of the first row."""
        self._first_tags.append(self._next_tag)
        self._tables.append(columns)
        self._next_tag += rows
        return self._next_tag - rows

    def add_row(self, values: Mapping[str, object]) -> int:
        for name, value in values.items():
            if not (value is None or isinstance(value, int | float | str | np.number | np.bool_)):
                raise InputError(f"The feature {name!r} must be a number, text or None, not {type(value).__name__}.")
        return self.add_table({prefixed(name): [value] for name, value in values.items()}, 1)

    def row(self, tag: int) -> dict[str, Any]:
        if tag == NO_TAG:
            return {}
        table = bisect_right(self._first_tags, tag) - 1
        return {name: values[tag - self._first_tags[table]] for name, values in self._tables[table].items()}

    def columns(self, tags: Ints) -> dict[str, NDArray[Any]]:
        """One value for each tag: floats with NaN where every value is a number, and otherwise text with None."""
        rows = [self.row(tag) for tag in tags.tolist()] if self._tables else []
        columns = {}
        for name in dict.fromkeys(name for table in self._tables for name in table):
            values = [row.get(name) for row in rows]
            if any(isinstance(value, str) for value in values):
                columns[name] = np.array([None if value is None else str(value) for value in values], object)
            else:
                columns[name] = np.array(values, float)
        return columns


def prefixed(name: str) -> str:
    return FEATURE_PREFIX + name.removeprefix(FEATURE_PREFIX)
