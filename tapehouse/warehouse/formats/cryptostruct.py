"""CryptoStruct's day files: a header that describes the instrument, then an event a line."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json

from tapehouse.core.book import NS_PER_MS
from tapehouse.core.errors import InputError
from tapehouse.core.instrument import CUSTOM_EXCHANGE, Instrument, Market
from tapehouse.core.times import parse_moment
from tapehouse.warehouse.books.recording import EventBuffer, Level, Recording
from tapehouse.warehouse.columns import take
from tapehouse.warehouse.datasets import Parcel
from tapehouse.warehouse.formats.source import Source, Target
from tapehouse.warehouse.formats.streams import read_messages
from tapehouse.warehouse.formats.tickers import mark_candles, settled_funding
from tapehouse.warehouse.spans import ALL_TIME, Span

_SNAPSHOT, _UPDATE, _TRADES, _STATE, _MARK, _FUNDING = 0, 1, 2, 5, 7, 9
_BID_SIDE = 0
_BINANCE = {"spot": "binance-spot", "linear": "binance-um", "inverse": "binance-cm"}

log = logging.getLogger(__name__)


def read_instrument(described: Mapping[str, Any], underlyings: Sequence[Mapping[str, Any]]) -> Target:
    """From CryptoStruct's description of one. Raises KeyError, TypeError or ValueError if that is wrong."""

    def number(name: str, default: float = 0.0) -> float:
        return float(described.get(name) or default)

    if described.get("is_quanto"):
        raise ValueError("it is a quanto contract, which is neither linear nor inverse")
    market: Market = (
        "inverse" if described.get("is_inverse") else "spot" if described.get("type") == "spot" else "linear"
    )
    contract_size = number("contract_value" if market == "inverse" else "multiplier", 1)
    unit = 1 if market == "inverse" else contract_size
    settlement_id = described.get("base_underlying_id" if market == "inverse" else "counter_underlying_id")
    instrument = Instrument(
        _exchange(described.get("exchange_code") or CUSTOM_EXCHANGE, market),
        str(described["code"]),
        market,
        next((str(underlying["code"]) for underlying in underlyings if underlying["id"] == settlement_id), ""),
        is_perpetual=described.get("type") == "perpetual",
        tick_size=number("ticksize"),
        lot_size=round(number("lot_size") * unit, 12),
        min_quantity=round(number("min_order") * unit, 12),
        min_notional=number("min_value"),
        contract_size=contract_size,
    )
    return Target(instrument, in_contracts=market == "inverse" or contract_size != 1)


def _exchange(code: str, market: Market) -> str:
    venue, _, product = code.partition("_")
    if venue == "binance" and product != "us":
        return _BINANCE[market]
    return f"bybit-{market}" if venue == "bybit" else code


def read_cryptostruct(source: Source) -> Iterator[Recording | Parcel]:
    """The book with its trades. Once that has been read, funding and mark prices."""
    instrument_id, (instrument, in_contracts) = _describe(source)
    date = re.search(r"\d{4}-\d\d-\d\d", source.name)
    day = Span.day(parse_moment(date[0])) if date else None
    events = _Events(instrument_id)
    yield Recording(
        instrument, source.name, read_messages(source, events.buffer, events.receive), in_contracts, day=day
    )
    if events.other_lines:
        log.warning(f"{source}: left out {events.other_lines:,} lines of instruments other than {instrument_id}.")
    marks = np.array(events.marks, [("time_ms", int), ("price", float)])
    rates = np.array(events.rates, [("time_ms", int), ("due_ms", int), ("rate", float)])
    datasets = {
        "marks": mark_candles(marks["time_ms"], marks["price"]),
        "funding": settled_funding(rates["time_ms"], rates["due_ms"], rates["rate"], events.last_ms),
    }
    start_ms, end_ms = day or ALL_TIME
    for dataset, rows in datasets.items():
        rows = take(rows, (rows["timestamp_ms"] >= start_ms) & (rows["timestamp_ms"] < end_ms))
        if len(rows["timestamp_ms"]):
            yield Parcel(instrument, dataset, source.name, [rows].copy)


def _describe(source: Source) -> tuple[object, Target]:
    first_line, hints = next(line for line in source.lines() if line.strip()), source.hints
    try:
        first = json.loads(first_line)
        if isinstance(first, dict):
            described, underlyings = first["instrument"], first.get("underlyings") or []
        else:
            _, instrument_id, *_ = first
            underlyings = entries = [entry for path in hints.master_data for entry in _master_data(path)]
            matches = [entry for entry in entries if entry["id"] == instrument_id and "ticksize" in entry]
            if not matches and hints.symbol and hints.contract_size:
                return instrument_id, source.target(None, hints.symbol)
            if not matches:
                raise ValueError(
                    f"no header says what instrument {instrument_id} is. "
                    "Give --master-data FILE, or --symbol and --contract-size"
                )
            described = matches[0]
        instrument, in_contracts = read_instrument(described, underlyings)
        instrument_id = described["id"]
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        cause = f"the instrument has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{source} cannot be read as a CryptoStruct file: {cause}.") from None
    symbol = hints.symbol_for(str(source), instrument.symbol)
    return instrument_id, Target(
        replace(instrument, exchange=hints.exchange or instrument.exchange, symbol=symbol), in_contracts
    )


def _master_data(path: Path) -> list[dict[str, Any]]:
    """A list of instruments or underlyings, or an object with such lists."""
    content = json.loads(path.read_bytes())
    return content if isinstance(content, list) else [*content.get("instruments", []), *content.get("underlyings", [])]


class _Line(NamedTuple):
    type: int
    instrument_id: int
    previous_id: str
    event_id: str
    time_ns: int
    exchange_time_ns: int
    data: Any


class _Events:
    def __init__(self, instrument_id: object) -> None:
        self.buffer = EventBuffer()
        self.marks: list[tuple[int, float]] = []
        self.rates: list[tuple[int, int, float]] = []
        self.last_ms = self.other_lines = 0
        self._instrument_id = instrument_id
        self._chain_id: str | None = None  # None while the book is unknown

    def receive(self, text: bytes) -> None:
        values = from_json(text, cache_strings=False)
        if isinstance(values, dict) and "instrument" in values:
            return
        kind, instrument_id, *rest = values
        if instrument_id != self._instrument_id:
            self.other_lines += 1
        elif kind == _STATE:
            _, state, *_ = rest
            if state == "ERROR":
                self._break()
        elif kind in (_SNAPSHOT, _UPDATE, _TRADES, _MARK, _FUNDING):
            self._event(_Line._make(values[: len(_Line._fields)]))

    def _event(self, line: _Line) -> None:
        self.last_ms = line.time_ns // NS_PER_MS
        if line.type == _UPDATE and line.previous_id != self._chain_id:
            self._break()
        elif line.type in (_SNAPSHOT, _UPDATE):
            self._chain_id = line.event_id
            bids: list[Level] = []
            asks: list[Level] = []
            for side, price, size, *_ in line.data:
                (bids if side == _BID_SIDE else asks).append((price, size))
            add = self.buffer.update if line.type == _UPDATE else self.buffer.snapshot
            add(line.time_ns, line.exchange_time_ns, bids, asks)
        elif line.type == _TRADES:
            for side, price, size, _, time_ns, *_ in line.data:
                taker_side = 1 if side == _BID_SIDE else -1
                self.buffer.trade(line.time_ns, time_ns or line.exchange_time_ns, taker_side, (price, size))
        elif line.type == _MARK:
            self.marks.append((self.last_ms, float(line.data)))
        else:
            rate, due_ns, *_ = line.data
            self.rates.append((self.last_ms, due_ns // NS_PER_MS, float(rate)))

    def _break(self) -> None:
        if self._chain_id is not None:
            self.buffer.mark_break()
        self._chain_id = None
