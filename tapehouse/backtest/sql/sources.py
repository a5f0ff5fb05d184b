"""The tables that a query may read, each with the rule that hides what was not yet known."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tapehouse.backtest.sql.header import DeclaredTable
from tapehouse.backtest.sql.syntax import Mentions
from tapehouse.core.errors import InputError, StrategyError
from tapehouse.trading.orderflow_settings import BOOLEAN_FEATURES, FEATURE_NAMES, Regime
from tapehouse.warehouse.access import quote

if TYPE_CHECKING:
    import pyarrow as pa

    from tapehouse.trading.history import History
    from tapehouse.warehouse.tabular import UserTable

_PRICES = ("open", "high", "low", "close", "volume")
_FLOW = ("buy_volume", "sell_volume", "quote_volume", "trade_count")
_FEATURES = (*FEATURE_NAMES, "regime")
_TYPES = {"trade_count": "BIGINT", "regime": "VARCHAR"} | dict.fromkeys(BOOLEAN_FEATURES, "BOOLEAN")
BAR_COLUMNS = ("exchange", "symbol", "bucket_ts", "time", *_PRICES, *_FLOW, *_FEATURES)
_NUMBER = r"^[+-]?\pN*[.,]?\pN+([eE][+-]?\d+)?$"
_EPOCH_SUFFIXES = ("_ts", "_s", "_ms", "_us", "_ns")
_KNOWN_US = "_known_us"


@dataclass(frozen=True)
class Source:
    name: str
    relation: str
    """SQL for all of its rows. `{0}`, `{1}` and so on stand for the items of `held`."""
    known_ms: str | None
    """SQL for the instant from which a row was known. None where every row always was."""
    held: Sequence[Any] = ()
    """Arrow tables, or dictionaries of arrays."""
    hidden: Sequence[str] = ()
    """Columns that only `known_ms` reads."""
    digests: Mapping[str, str] = field(default_factory=dict)

    def known_by(self, end_ms: int | str) -> str:
        """The SQL condition that a row was known by then."""
        return f"{self.known_ms} <= {end_ms}" if self.known_ms else "true"


def bars_source(histories: Sequence[History], timeframe_ms: int, mentions: Mentions) -> Source:
    """`bars`. Flow and features that the query never names are not computed, and stand as NULL."""
    wanted = [name for name in (*_FLOW, *_FEATURES) if mentions.picks_columns_by_pattern or name in mentions.words]
    columns = ", ".join(f"{_bar_column(name, wanted)} AS {name}" for name in (*_FLOW, *_FEATURES))
    held, selects = [], []
    for index, history in enumerate(histories):
        bars = history.bars(timeframe_ms)
        arrays = {"bucket_ts": bars.time_ms} | {name: getattr(bars, name) for name in _PRICES}
        for name in wanted:
            arrays[name] = getattr(bars, name) if name in _FLOW else history.features(timeframe_ms)[name]
        held.append(arrays)
        names = f"{quote(history.instrument.exchange)} AS exchange, {quote(history.instrument.symbol)} AS symbol"
        selects.append(
            f"SELECT {names.replace('{', '{{').replace('}', '}}')}, bucket_ts, epoch_ms(bucket_ts) AS time, "
            f"{', '.join(_PRICES)}, {columns} FROM {{{index}}}"
        )
    return Source("bars", f"({' UNION ALL '.join(selects)})", f"bucket_ts + {timeframe_ms}", held)


def with_columns(bars: Source, name: str, columns: Mapping[str, Any]) -> Source:
    """One instrument's `bars`, under another name and with more columns."""
    relation = bars.relation.replace(" FROM {0}", f", {', '.join(columns)} FROM {{0}}")
    return replace(bars, name=name, relation=relation, held=[{**bars.held[0], **columns}])


def _bar_column(name: str, wanted: Sequence[str]) -> str:
    if name == "regime" and name in wanted:
        return f"{[regime.name for regime in Regime]}[regime::BIGINT + 1]"
    return f"{name if name in wanted else 'NULL'}::{_TYPES.get(name, 'DOUBLE')}"


def file_source(declared: DeclaredTable, folder: Path, named: Iterable[str]) -> Source:
    """`named` are the columns that the query names, by which a text file's header is told from a title above it."""
    import pyarrow as pa
    from pyarrow import parquet

    from tapehouse.warehouse.tabular import parse_table

    path = folder / str(declared.file)
    if not path.is_file():
        raise StrategyError(f"The table {declared.name} is declared as {declared.file}, but there is no file {path}.")
    data, known_by = path.read_bytes(), declared.known_by
    table = parse_table(data, str(path), dict.fromkeys(filter(None, (known_by, *sorted(named))), ()))
    if data.startswith(b"PAR1"):
        rows = parquet.ParquetFile(pa.BufferReader(data)).read()
    elif not len(table):
        raise StrategyError(f"{path} has a header and no rows.")
    else:
        headings = list(filter(None, table.headings))
        cells = parse_table(data, str(path), dict.fromkeys(headings, ()))
        time_heading = table.heading(known_by) if known_by and known_by in table else None
        columns = {name: _infer(cells, name, is_time=name == time_heading) for name in headings if name in cells}
        rows = pa.table({re.sub(r"\s+", "_", name): values for name, values in columns.items()})
    digests = {str(declared.file): hashlib.sha256(data).hexdigest()}
    if known_by is None:
        return Source(declared.name, "{0}", None, [rows], digests=digests)
    table.require(known_by)
    rows = rows.append_column(_KNOWN_US, pa.array(table.times_us(known_by)))
    return Source(declared.name, "{0}", f"({_KNOWN_US} + 999) // 1000", [rows], [_KNOWN_US], digests)


def _infer(cells: UserTable, name: str, *, is_time: bool) -> pa.Array:
    """Times, numbers or text. A column that is mostly numbers must be all numbers, or its bad cell is named."""
    import pyarrow as pa
    import pyarrow.compute as pc

    text = cells.text(name)
    is_numeric = (pc.mean(pc.match_substring_regex(text, _NUMBER)).as_py() or 0) > 0.5
    if not is_numeric or (is_time and not name.lower().endswith(_EPOCH_SUFFIXES)):
        with suppress(InputError):
            return pa.array(cells.times_us(name), pa.timestamp("us"))
    try:
        numbers = pa.array(cells.numbers(name, may_be_empty=True), from_pandas=True)
    except InputError:
        if is_numeric:
            raise
        return text
    with suppress(pa.ArrowInvalid):
        return numbers.cast(pa.int64())
    return numbers
