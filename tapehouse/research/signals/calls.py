"""Reads trade calls from a file, a data frame or a list of dicts."""

from __future__ import annotations

import json
import logging
import os
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tapehouse.core.errors import InputError
from tapehouse.core.times import MINUTE_MS
from tapehouse.warehouse.cells import DateOrder
from tapehouse.warehouse.exchanges.registry import is_pattern
from tapehouse.warehouse.tabular import TIME_NAMES, UserTable, read_table

log = logging.getLogger(__name__)

MAX_CALLS = 500_000
MAX_JSON_BYTES = 500_000_000
SIDES = {"long": 1, "short": -1, "buy": 1, "sell": -1, "1": 1, "+1": 1, "-1": -1}
_COLUMNS = {
    "time": TIME_NAMES,
    "symbol": ("pair", "ticker", "instrument"),
    "side": ("direction", "side"),
    "channel": ("source",),
    "id": (),
    "zone_from": ("entryFromPrice", "entry_from", "entry_low", "entry_min", "zone_low"),
    "zone_to": ("entryToPrice", "entry_to", "entry_high", "entry_max", "zone_high"),
}


class Call(NamedTuple):
    time_ms: int
    symbol: str
    side: int
    channel: str = ""
    ids: tuple[str, ...] = ()
    zone_low: float | None = None
    zone_high: float | None = None

    @property
    def start_ms(self) -> int:
        """The first minute that it can trade in."""
        return -(-self.time_ms // MINUTE_MS) * MINUTE_MS


def direction_of(side: int) -> str:
    return "long" if side > 0 else "short"


def plain_symbol(symbol: str) -> str:
    """Channels write `#btc/usdt`."""
    return unicodedata.normalize("NFKC", symbol).strip().lstrip("#$").replace("/", "").upper()


def read_calls(source: Any, timezone: str | None = None, date_order: DateOrder | None = None) -> list[Call]:
    """In order of time. A call without an id takes its row's number."""
    table = _table(source)
    if not 0 < len(table) <= MAX_CALLS:
        raise InputError(f"{table.source} has {len(table):,} signals. Give it from 1 to {MAX_CALLS:,}.")
    table.require("time", "symbol", "side")
    read = {table.heading(name) for name in _COLUMNS if name in table}
    if unread := [name for name in table.headings if name and name not in read and name.lower() not in ("date", "day")]:
        log.info(f"{table.source}: these columns are not read: {', '.join(unread)[:300]}.")

    def texts(name: str) -> list[str]:
        return list(table.text(name).fill_null("").to_pylist()) if name in table else [""] * len(table)

    symbols = list(map(plain_symbol, texts("symbol")))
    is_bad = [not symbol or not symbol.isprintable() or is_pattern(symbol) for symbol in symbols]
    table.refuse_first(is_bad, "symbol", "is not a symbol.")
    bounds = np.full((2, len(table)), np.nan)
    for prices, name in zip(bounds, ("zone_from", "zone_to"), strict=True):
        if name in table:
            prices[:] = table.numbers(name, may_be_empty=True)
            table.refuse_first(prices <= 0, name, "is not a price above 0. Leave it empty for no zone.")
    lows, highs = ([price or None for price in np.nan_to_num(end(*bounds)).tolist()] for end in (np.fmin, np.fmax))
    times_ms = -(-table.times_us("time", timezone, date_order) // 1000)
    ids = [(given or str(row),) for row, given in enumerate(texts("id"), start=1)]
    sides = table.choices("side", SIDES)
    calls = map(Call, times_ms.tolist(), symbols, sides.tolist(), texts("channel"), ids, lows, highs)
    return sorted(calls, key=lambda call: (call.time_ms, call.symbol, call.side, call.channel))


def calls_as_json(calls: Iterable[Call]) -> str:
    """Calls that are not yet merged, as a file that `read_calls` reads back the same."""
    items = (
        {
            "ts": call.time_ms,
            "symbol": call.symbol,
            "direction": direction_of(call.side),
            "channel": call.channel,
            "id": call.ids[0],
            "zone_low": call.zone_low,
            "zone_high": call.zone_high,
        }
        for call in calls
    )
    return "[\n" + ",\n".join(map(json.dumps, items)) + "\n]\n"


def merge_calls(calls: Iterable[Call], within_minutes: int) -> list[Call]:
    """Later posts add only their ids: the signal was traded before they were known."""
    merged: list[Call] = []
    latest: dict[tuple[str, int], int] = {}
    for call in calls:
        first = latest.get((call.symbol, call.side))
        if within_minutes and first is not None and call.time_ms - merged[first].time_ms <= within_minutes * MINUTE_MS:
            merged[first] = merged[first]._replace(ids=merged[first].ids + call.ids)
        else:
            latest[call.symbol, call.side] = len(merged)
            merged.append(call)
    return merged


def _table(source: Any) -> UserTable:
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        return (
            _from_items(_load_json(path), str(path)) if path.suffix.lower() == ".json" else read_table(path, _COLUMNS)
        )
    if isinstance(source, list | tuple):
        return _from_items(source, "The list")
    if hasattr(source, "reset_index"):
        if source.index.dtype.kind == "M" and source.index.name not in source.columns:
            source = source.reset_index(names=source.index.name or "time")
        source = {str(name): _column(values) for name, values in source.items()}
    try:
        return UserTable(pa.table(source), "The table", _COLUMNS)
    except (TypeError, ValueError):
        raise InputError(f"Signals are a file, a data frame or a list of dicts, not {type(source).__name__}.") from None


def _load_json(path: Path) -> Any:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_JSON_BYTES // 10**6} MB. Split it.")
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def _from_items(items: Any, source: str) -> UserTable:
    if not isinstance(items, list | tuple):
        raise InputError(f"{source} must hold an array of signals, each with symbol, direction and ts.")
    for row, item in enumerate(items, start=1):
        if not isinstance(item, Mapping):
            raise InputError(f"{source}, row {row}: {str(item)[:60]!r} is not an object with symbol, direction and ts.")
    names = dict.fromkeys(name for item in items for name in item)
    return UserTable(
        pa.table({str(name): _column([item.get(name) for item in items]) for name in names}), source, _COLUMNS
    )


def _column(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # as text, the bad cell of a mixed column can be named
        return pa.array([None if value is None else str(value) for value in values], pa.string())
