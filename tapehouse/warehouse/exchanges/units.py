"""Puts exchanges' rows into the warehouse's units."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tapehouse.core.instrument import Instrument
from tapehouse.core.market import Floats, Ints
from tapehouse.core.times import MINUTE_MS
from tapehouse.warehouse.columns import Columns


def from_records(records: Sequence[Any], time_key: str | int, keys: Mapping[str, str | int]) -> Columns:
    """Columns from an API's objects or arrays, whose numbers may be text. An empty value is NaN."""
    columns: Columns = {"timestamp_ms": np.array([int(record[time_key]) for record in records], np.int64)}
    return columns | {name: _numbers(record[key] for record in records) for name, key in keys.items()}


def _numbers(values: Iterable[object]) -> Any:
    return np.array([None if value == "" else value for value in values], np.float64)


def in_coin(contracts: Floats, price: Floats, instrument: Instrument) -> Floats:
    """As the `base_quantity` macro has it."""
    face_value = contracts * instrument.contract_size
    return face_value / price if instrument.market == "inverse" else face_value


def on_the_minute(time_ms: Ints) -> Ints:
    """Funding is stamped some milliseconds after it is due, which would break a join with bars."""
    return time_ms // MINUTE_MS * MINUTE_MS


def when_due(funding: Columns) -> Columns:
    return funding | {"timestamp_ms": on_the_minute(funding["timestamp_ms"])}
