"""Tardis CSV files. Sizes are in each venue's own unit."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

import numpy as np
import pyarrow.compute as pc

from tapehouse.core.book import ASK, BID, BOOK_EVENT, BookEventKind
from tapehouse.core.errors import InputError
from tapehouse.core.ledger import Records
from tapehouse.core.market import Bools, Floats
from tapehouse.core.times import DAY_MS, MINUTE_MS
from tapehouse.warehouse.books.recording import Batch, Recording, break_events
from tapehouse.warehouse.columns import Columns, take
from tapehouse.warehouse.datasets import Parcel
from tapehouse.warehouse.exchanges import bybit
from tapehouse.warehouse.exchanges.units import in_coin
from tapehouse.warehouse.formats.source import Source, Target
from tapehouse.warehouse.formats.tables import group_by_symbol, read_trades, with_ids_if_ordered
from tapehouse.warehouse.formats.tickers import last_of_each, mark_candles, settled_funding
from tapehouse.warehouse.spans import Span
from tapehouse.warehouse.tabular import UserTable, parse_parts

_SNAPSHOT_LEVELS = 25
_TICKER = ("funding_timestamp", "funding_rate", "open_interest", "mark_price")
_COLUMNS: dict[str, tuple[str, ...]] = {
    "time": ("timestamp",),
    "quantity": ("amount",),
    **dict.fromkeys(("exchange", "symbol", "local_timestamp", "id", "side", "price", "is_snapshot", *_TICKER), ()),
    **{
        f"{side}s_{depth}_{figure}": () if depth else (f"{side}_{figure}",)
        for depth in range(_SNAPSHOT_LEVELS)
        for side in ("bid", "ask")
        for figure in ("price", "amount")
    },
}
_EXCHANGES = {
    "binance": "binance-spot",
    "binance-futures": "binance-um",
    "binance-delivery": "binance-cm",
    "bybit": "bybit-linear",
    "bybit-spot": "bybit-spot",
    "bitmex": "bitmex",
    "deribit": "deribit",
    **dict.fromkeys(("okex", "okex-swap", "okex-futures"), "okx"),
}
_SPOT_VENUES = {
    "binance-us", "bitfinex", "bitget", "bitstamp", "coinbase", "gate-io", "gemini", "huobi", "kraken", "kucoin",
    "poloniex", "upbit",
}  # fmt: skip
_OPEN_INTEREST_STEP_MS = 5 * MINUTE_MS


def read_tardis(source: Source) -> Iterator[Parcel]:
    first, parts = _open(source)
    is_ticker = "mark_price" in first
    size, read_part = ("open_interest", _ticker) if is_ticker else ("size", partial(read_trades, source))
    for symbol, rows in group_by_symbol(source, parts, read_part, None).items():
        instrument, in_contracts = target = _target(source, first, symbol)
        parcel = partial(Parcel, instrument, source=source.name)
        rows[size] = rows[size] / _unit(first, target)
        if is_ticker:
            for dataset, columns in _ticker_datasets(rows, target).items():
                if len(columns["timestamp_ms"]):
                    yield parcel(dataset, read=[columns].copy)
        elif any("liquidations" in part.lower() for part in source.path.parts[-5:]):  # their header is that of trades
            forced = {name: rows[name] for name in ("timestamp_ms", "price")}
            forced |= {
                "quantity": _in_coin(rows["size"], rows["price"], target),
                "is_forced_sell": rows["is_buyer_maker"],
            }
            yield parcel("liquidations", read=[forced].copy, span=_day(rows), may_be_excerpt=True)
        else:
            read = [with_ids_if_ordered(rows)].copy
            yield parcel("trades", read=read, span=_day(rows), in_contracts=in_contracts, may_be_excerpt=True)


def read_tardis_book(source: Source) -> Iterator[Recording]:
    first, parts = _open(source)
    symbol = source.hints.symbol_for(str(source), _first(first, "symbol").upper())
    instrument, in_contracts = target = _target(source, first, symbol)
    parts = (_of_one_symbol(table, _first(first, "symbol")) for table in parts)
    levels = (
        None if "is_snapshot" in first else sum(f"bids_{depth}_price" in first for depth in range(_SNAPSHOT_LEVELS))
    )
    batches = _increments(parts) if levels is None else (_snapshots(table, levels) for table in parts)
    unit = _unit(first, target)

    def in_units(events: Records) -> Batch:
        events["quantity"] /= unit
        return Batch(events)

    yield Recording(
        instrument, source.name, map(in_units, batches), in_contracts, is_cut_at_midnight=True, levels=levels
    )


def _open(source: Source) -> tuple[UserTable, Iterator[UserTable]]:
    parts = filter(len, parse_parts(source.chunks(), str(source), _COLUMNS))
    if (first := next(parts, None)) is None:
        raise InputError(f"{source} has a header and no rows.")
    first.require("exchange", "symbol", "time", "local_timestamp")
    return first, chain([first], parts)


def _first(table: UserTable, name: str) -> str:
    values = table.text(name)
    table.refuse_first(values.is_null(), name, "names nothing.")
    return str(values[0])


def _of_one_symbol(table: UserTable, symbol: str) -> UserTable:
    is_other = pc.not_equal(pc.utf8_upper(table.text("symbol")), symbol.upper()).fill_null(True)
    table.refuse_first(is_other, "symbol", f"follows {symbol}, and a book's file must hold one symbol.")
    return table


def _target(source: Source, table: UserTable, symbol: str) -> Target:
    venue = _first(table, "exchange").lower()
    if venue == "bybit" and bybit.market_of(_first(table, "symbol")) == "inverse":
        return source.native_target("bybit-inverse", symbol)
    if venue in _EXCHANGES:
        return source.native_target(_EXCHANGES[venue], symbol)
    if venue not in _SPOT_VENUES and not (source.hints.contract_size or source.hints.market):
        raise InputError(
            f"{source} is from {venue}, whose sizes may be coin or contracts. Give its --market, "
            "and for contracts --contract-size too: coin a contract, or quote currency on an inverse market."
        )
    return source.target(venue, symbol, "spot" if venue in _SPOT_VENUES else None)


def _unit(table: UserTable, target: Target) -> float:
    """How much of the file's amount makes one contract or coin. Deribit gives its inverse contracts in dollars."""
    return target.instrument.contract_size if target.in_contracts and _first(table, "exchange") == "deribit" else 1


def _day(rows: Columns) -> Span | None:
    """A file is a day by arrival, so its first trades may be stamped the day before."""
    first_ms, last_ms = int(rows["timestamp_ms"].min()), int(rows["timestamp_ms"].max())
    day = Span.day((first_ms + MINUTE_MS) // DAY_MS * DAY_MS)
    is_one_day = day.start_ms <= last_ms < day.end_ms + MINUTE_MS
    return Span(min(first_ms, day.start_ms), max(last_ms + 1, day.end_ms)) if is_one_day else None


def _in_coin(size: Floats, price: Floats, target: Target) -> Floats:
    return in_coin(size, price, target.instrument) if target.in_contracts else size


def _ticker(table: UserTable) -> Columns:
    table.require(*_TICKER)
    return {"timestamp_ms": table.times_us("time") // 1000} | {
        name: table.numbers(name, may_be_empty=True) for name in _TICKER
    }


def _ticker_datasets(rows: Columns, target: Target) -> dict[str, Columns]:
    time_ms = rows["timestamp_ms"]
    due_ms = np.nan_to_num(rows["funding_timestamp"]).astype(np.int64) // 1000
    rows["open_interest"] = _in_coin(rows["open_interest"], rows["mark_price"], target)
    readings = take(rows, np.isfinite(rows["open_interest"]))
    known_ms = (readings["timestamp_ms"] // _OPEN_INTEREST_STEP_MS + 1) * _OPEN_INTEREST_STEP_MS
    last = last_of_each(known_ms)
    return {
        "funding": settled_funding(time_ms, due_ms, rows["funding_rate"], int(time_ms.max())),
        "marks": mark_candles(time_ms, rows["mark_price"]),
        "open_interest": {
            "timestamp_ms": known_ms[last],
            "known_ms": known_ms[last],
            "open_interest": readings["open_interest"][last],
        },
    }


def _stamped(table: UserTable, events_per_row: int) -> Records:
    events = np.zeros((len(table), events_per_row), BOOK_EVENT)
    events["time_ns"] = table.times_us("local_timestamp")[:, None] * 1000
    events["exchange_time_ns"] = table.times_us("time")[:, None] * 1000
    return events


def _snapshots(table: UserTable, levels: int) -> Records:
    """Each row is the whole top of the book."""
    events = _stamped(table, 1 + 2 * levels)
    events["kind"][:, 0] = BookEventKind.SNAPSHOT
    slots = ((name, side, depth) for name, side in (("bids", BID), ("asks", ASK)) for depth in reversed(range(levels)))
    for slot, (name, side, depth) in zip(events.T[1:], slots, strict=True):
        price, amount = f"{name}_{depth}_price", f"{name}_{depth}_amount"
        table.require(price, amount)
        slot["side"], slot["price"] = side, table.numbers(price, may_be_empty=True)
        slot["quantity"] = table.numbers(amount, may_be_empty=True)
        table.refuse_first(np.isnan(slot["price"]) & (slot["quantity"] > 0), price, "is not a number.")
        table.refuse_first(np.isnan(slot["quantity"]) & (slot["price"] > 0), amount, "is not a number.")
    events = events.ravel()
    events = events[~np.isnan(events["price"])]
    events["is_last"] = np.append(events["kind"][1:] == BookEventKind.SNAPSHOT, True)
    return np.asarray(events)


def _increments(parts: Iterable[UserTable]) -> Iterator[Records]:
    """Rows that arrived together are one message. A part's last one waits for the next part, where it may go on."""
    waiting, row_before = np.empty(0, BOOK_EVENT), np.zeros(1, BOOK_EVENT)
    for table in parts:
        table.require("side", "price", "quantity")
        rows = _stamped(table, 1).ravel()
        rows["side"] = table.choices("side", {"bid": BID, "ask": ASK})
        rows["price"], rows["quantity"] = table.numbers("price"), table.numbers("quantity")
        # Until `_messages`, the kind tells the rows of a snapshot from those of an update.
        rows["kind"] = table.choices("is_snapshot", {"true": BookEventKind.SNAPSHOT, "false": BookEventKind.LEVEL})
        rows = np.concatenate([waiting, rows])
        last_start = np.flatnonzero(_starts_message(rows))[-1]
        ready, waiting = rows[:last_start], rows[last_start:]
        if last_start:
            yield _messages(ready, row_before)
            row_before = ready[-1:]
    yield _messages(waiting, row_before)


def _starts_message(rows: Records) -> Bools:
    return np.append(True, (np.diff(rows["time_ns"]) != 0) | (np.diff(rows["kind"]) != 0))


def _messages(rows: Records, row_before: Records) -> Records:
    """Tardis takes a snapshot when it has had to connect again, so one that follows updates follows a break."""
    starts, is_snapshot = _starts_message(rows), rows["kind"] == BookEventKind.SNAPSHOT
    # A long snapshot may arrive in several messages. Only one that follows an update empties the book.
    resets = np.flatnonzero(is_snapshot & (np.append(row_before["kind"], rows["kind"][:-1]) == BookEventKind.LEVEL))
    events = rows.copy()
    events["kind"], events["is_last"] = BookEventKind.LEVEL, np.append(starts[1:], True)
    markers = events[resets]
    markers[["price", "quantity", "side", "is_last"]] = 0
    markers["kind"] = BookEventKind.SNAPSHOT
    time_before_ns = np.append(row_before["time_ns"], rows["time_ns"])
    broken = resets[time_before_ns[resets] > 0]
    breaks = break_events(time_before_ns[broken] + 1)
    return np.insert(events, np.concatenate([broken, resets]), np.concatenate([breaks, markers]))
