"""Book events and figures from the warehouse. Ranges are [start_ms, end_ms) of the time of receipt."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tapehouse.core.book import BOOK_EVENT, NS_PER_MS, BookEventKind
from tapehouse.core.instrument import Instrument
from tapehouse.core.ledger import Records
from tapehouse.core.market import Floats, Ints, column
from tapehouse.core.times import MINUTE_MS
from tapehouse.warehouse import catalog
from tapehouse.warehouse.books.layout import MINUTE_NS
from tapehouse.warehouse.books.rows import batch_spans, fetch_events, snapshot_before
from tapehouse.warehouse.columns import Columns, fetch_in_order
from tapehouse.warehouse.reading import WarehouseTape
from tapehouse.warehouse.spans import Span
from tapehouse.warehouse.warehouse import Warehouse

_MAX_DELAY_NS = MINUTE_NS // 2


class BookMinutes(NamedTuple):
    """By the minute's opening time, as at its close. Depth is base coin in the best 20 levels; NaN is unknown."""

    time_ms: Ints
    imbalance: Floats
    is_liq_vacuum: Floats
    best_bid: Floats
    spread: Floats
    bid_depth: Floats
    ask_depth: Floats


def read_book_minutes(warehouse: Warehouse, instrument: Instrument, start_ms: int, end_ms: int) -> BookMinutes:
    """The minutes whose book is known at their close."""
    figures = BookMinutes._fields[1:]
    columns = "bucket_ts AS timestamp_ms, " + ", ".join(
        f"coalesce({name}::DOUBLE, 'NaN') AS {name}" for name in figures
    )
    condition = f"{catalog.is_instrument(instrument)} AND {Span(start_ms, end_ms).sql('bucket_ts')}"
    with warehouse.connect() as connection:
        rows = fetch_in_order(connection, "book_1m", columns, condition)
    return BookMinutes(column(rows["timestamp_ms"], np.int64), *(column(rows[name]) for name in figures))


def read_book_events(
    warehouse: Warehouse, instrument: Instrument, start_ms: int, end_ms: int, *, carries_on: bool = False
) -> Iterator[Records]:
    """`BOOK_EVENT`s in order, in batches that are never empty and never split a message.

    A book that is known at `start_ms` comes first, as a snapshot, unless the reader `carries_on` from there.
    A BREAK begins and ends each recording. Where the book came without trades, those of `agg_trades` are merged in.
    No lock is held between batches.
    """
    span = Span(start_ms, end_ms)
    with warehouse.connect() as connection:
        instrument_id = catalog.find_id(connection, instrument) or 0
        opening = snapshot_before(connection, instrument_id, start_ms * NS_PER_MS)
        nearby = Span(start_ms - 3 * MINUTE_MS, end_ms + 2 * MINUTE_MS)
        minutes = fetch_in_order(
            connection,
            "stored_book_minutes",
            "timestamp_ms, events, trades, coalesce(delay_ns, 0)::BIGINT AS delay_ns",
            f"instrument_id = {instrument_id} AND {nearby.sql()}",
        )
    if len(opening) and not carries_on:
        yield opening
    for batch in batch_spans(span, minutes["timestamp_ms"], minutes["events"]):
        with warehouse.connect() as connection:
            events = fetch_events(connection, instrument_id, batch)
            trades = _tape_events(WarehouseTape(warehouse, instrument), minutes, batch)
        if len(trades):
            events = np.insert(events, np.searchsorted(events["time_ns"], trades["time_ns"]), trades)
        if len(events):
            yield events


def _tape_events(source: WarehouseTape, minutes: Columns, span: Span) -> Records:
    """Trades for the minutes around which the book recorded none.

    Each is received with its minute's shortest delay, so it comes before the change in the book that it caused.
    """
    time_ms = minutes["timestamp_ms"]
    with_trades = time_ms[minutes["trades"] > 0]
    is_wanted = (time_ms > span.start_ms - 2 * MINUTE_MS) & (time_ms < span.end_ms + MINUTE_MS)
    is_wanted &= ~np.isin(time_ms, np.concatenate([with_trades - MINUTE_MS, with_trades, with_trades + MINUTE_MS]))
    if not is_wanted.any():
        return np.empty(0, BOOK_EVENT)
    tape = source.read(time_ms[is_wanted])
    delay_ns = minutes["delay_ns"][np.searchsorted(time_ms, tape.time_ms, "right") - 1]
    trades = np.empty(len(tape), BOOK_EVENT)
    trades["exchange_time_ns"] = tape.time_ms * NS_PER_MS
    trades["time_ns"] = np.maximum.accumulate(trades["exchange_time_ns"] + delay_ns.clip(-_MAX_DELAY_NS, _MAX_DELAY_NS))
    trades["price"], trades["quantity"] = tape.price, tape.quantity
    trades["kind"], trades["side"], trades["is_last"] = BookEventKind.TRADE, np.where(tape.is_buyer_maker, -1, 1), True
    first, end = np.searchsorted(trades["time_ns"], [span.start_ms * NS_PER_MS, span.end_ms * NS_PER_MS])
    return trades[first:end]
