"""Stores the order-flow features by the minute, for ad-hoc SQL."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from tapehouse.analytics.learning.held import Held, find_held, read_history
from tapehouse.core.instrument import Instrument
from tapehouse.core.terminal import Progress, no_progress
from tapehouse.core.times import DAY_MS, MINUTE_MS, Moment
from tapehouse.trading.history import History
from tapehouse.trading.orderflow_settings import FEATURE_NAMES, Regime
from tapehouse.warehouse.access import Connection, quote, transaction
from tapehouse.warehouse.catalog import is_instrument
from tapehouse.warehouse.spans import Span
from tapehouse.warehouse.warehouse import Warehouse

_BATCH_MS = 180 * DAY_MS


class _Stored(NamedTuple):
    exchange: str
    symbol: str
    minutes: int
    null_features: list[str]


def store_features(
    warehouse: Warehouse,
    symbols: str | Iterable[str] = (),
    start: Moment | None = None,
    end: Moment | None = None,
    *,
    exchange: str | None = None,
    progress: Progress = no_progress,
) -> pd.DataFrame:
    """Replaces the rows of `features` in that range. Without symbols, every instrument that has bars.

    Gives a row for each instrument, with its `minutes` and the `null_features` whose data is not held.
    """
    found, stored = find_held(warehouse, symbols, exchange, start, end), []
    for done, held in enumerate(found):
        progress(done, len(found), str(held.instrument))
        stored.append(_store(warehouse, held))
    return pd.DataFrame(stored)


def _store(warehouse: Warehouse, held: Held) -> _Stored:
    instrument, minutes, null_features = held.instrument, 0, list(FEATURE_NAMES)
    # In one transaction nothing lands between the reading and the writing, and the rows are written only once.
    with warehouse.connect(write=True) as connection, transaction(connection):
        for start_ms in range(held.start_ms, held.end_ms, _BATCH_MS):
            span = Span(start_ms, min(start_ms + _BATCH_MS, held.end_ms))
            rows = _as_table(read_history(warehouse, Held(instrument, *span)))
            _replace(connection, instrument, span, rows)
            minutes += len(rows)
            null_features = [name for name in null_features if rows[name].null_count == len(rows)]
    return _Stored(instrument.exchange, instrument.symbol, minutes, null_features)


def _replace(connection: Connection, instrument: Instrument, span: Span, rows: pa.Table) -> None:
    connection.register("computed", rows)
    connection.execute(
        f"""
        DELETE FROM features WHERE {is_instrument(instrument)} AND {span.sql("bucket_ts")};
        INSERT INTO features BY NAME
        SELECT {quote(instrument.exchange)} AS exchange, {quote(instrument.symbol)} AS symbol,
            epoch_ms(bucket_ts) AS time, *
        FROM computed
        """
    )


def _as_table(history: History) -> pa.Table:
    features = history.features(MINUTE_MS)
    columns = {name: pa.array(features[name], from_pandas=True) for name in FEATURE_NAMES}
    regime = pa.DictionaryArray.from_arrays(features["regime"], [regime.name for regime in Regime])
    return pa.table({"bucket_ts": history.minutes.time_ms, "regime": regime, **columns})
