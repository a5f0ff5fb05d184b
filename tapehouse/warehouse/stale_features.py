"""Keeps the table `features` from outliving the data that it was computed from."""

from __future__ import annotations

import logging
from functools import cache

from tapehouse.core.times import HOUR_MS, MINUTE_MS
from tapehouse.warehouse.access import Connection, quote
from tapehouse.warehouse.books.layout import BOOK_DATASET
from tapehouse.warehouse.spans import Span, merge

REACH_MS = 12 * HOUR_MS
"""A change bears on the features of this long afterwards: their warm-up, and the quiet minutes that are padded."""

_SOURCES = ("trades", "klines", "open_interest", "liquidations", BOOK_DATASET)

log = logging.getLogger(__name__)


def drop_stale_features(connection: Connection, instrument_id: int, dataset: str, changed: list[Span]) -> None:
    """To be called in the transaction that changes those ranges of the dataset."""
    if dataset not in _SOURCES or not changed or not connection.execute("FROM features LIMIT 1").fetchall():
        return
    # A reading on the stroke of a minute is known to the minute that closes then.
    before_ms = 1 if dataset == "open_interest" else 0
    stale = (Span(start_ms - before_ms, end_ms + REACH_MS).widened(MINUTE_MS) for start_ms, end_ms in changed)
    [(exchange, symbol)] = connection.execute(
        f"SELECT exchange, symbol FROM instruments WHERE instrument_id = {instrument_id}"
    ).fetchall()
    ranges = " OR ".join(span.sql("bucket_ts") for span in merge(stale))
    [(minutes,)] = connection.execute(
        f"DELETE FROM features WHERE exchange = {quote(exchange)} AND symbol = {quote(symbol)} AND ({ranges})"
    ).fetchall()
    if minutes:
        _announce(exchange, symbol)


@cache
def _announce(exchange: str, symbol: str) -> None:
    """Once, and not for each day that lands."""
    log.warning(
        f"Rows of `features` were deleted, as the data of {exchange} {symbol} has changed. "
        f"Compute them again with: tapehouse features --exchange {exchange} --symbol {symbol}"
    )
