"""BitMEX: one archive a day holds the trades of every symbol. Funding comes from its API."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from tapehouse.core.instrument import QUANTO, Instrument, MarginTier, Market
from tapehouse.core.times import parse_moment, to_datetime
from tapehouse.warehouse.columns import Columns, take
from tapehouse.warehouse.datasets import Parcel
from tapehouse.warehouse.exchanges.base import ALL_AT_ONCE, DAYS, Archive, Calls, Exchange, Files, Host
from tapehouse.warehouse.exchanges.units import from_records
from tapehouse.warehouse.spans import Span
from tapehouse.warehouse.text.table import Field, batches_of

if TYPE_CHECKING:
    from tapehouse.warehouse.exchanges.client import Client

_ARCHIVES = Host("https://s3-eu-west-1.amazonaws.com/public.bitmex.com")
_API = Host("https://www.bitmex.com", 0.5, burst_seconds=10)  # 30 calls a minute
_PAGE = 500
_MOST_ASKED_BY_NAME = 4  # beyond this, the whole list takes fewer calls
_DATED = re.compile(r".+[FGHJKMNQUVXZ]\d\d")
_INVERSE = re.compile(r"XBT(USD|EUR|[FGHJKMNQUVXZ]\d\d)")
_FIELDS = {
    "timestamp_ms": Field("timestamp", "TIME"),
    "is_buyer_maker": Field("side", "IS_SELL"),
    "size": Field("size", "NUMBER"),
    "price": Field("price", "NUMBER"),
    "coin": Field("homenotional", "NUMBER"),
}


class Bitmex(Exchange):
    name = "bitmex"
    example = "XBTUSD"

    def __init__(self) -> None:
        self.routes = {
            "trades": [Files(DAYS, _ARCHIVES, lambda _, day: f"data/trade/{day.replace('-', '')}.csv.gz")],
            "funding": [Calls(ALL_AT_ONCE, self._pull_funding)],
        }

    def _describe(self, symbol: str) -> Instrument:
        market: Market = "inverse" if _INVERSE.fullmatch(symbol) else "spot" if "_" in symbol else "linear"
        settlement = "XBT" if market == "inverse" else "USDT" if "USDT" in symbol else ""
        is_perpetual = market != "spot" and not _DATED.fullmatch(symbol)
        return Instrument(self.name, symbol, market, settlement, is_perpetual)

    def fetch_rules(self, client: Client, symbols: Sequence[str]) -> Iterator[Instrument]:
        queries = [{"symbol": symbol} for symbol in symbols] if 0 < len(symbols) <= _MOST_ASKED_BY_NAME else [{}]
        for query in queries:
            listings = _records(client, "instrument", **query)
            yield from (self._from_listing(listed) for listed in listings if listed.get("lotSize"))

    def _pull_funding(self, client: Client, instrument: Instrument, span: Span) -> Columns:
        """`fundingRate` is what one settlement pays."""
        first, last = (f"{to_datetime(time_ms):%Y-%m-%dT%H:%M:%S}Z" for time_ms in (span.start_ms, span.end_ms - 1))
        records = [
            record | {"timestamp": parse_moment(record["timestamp"])}
            for record in _records(client, "funding", symbol=instrument.symbol, startTime=first, endTime=last)
        ]
        return from_records(records, "timestamp", {"rate": "fundingRate"})

    def _from_listing(self, listed: dict[str, Any]) -> Instrument:
        rate = listed.get("maintMargin")
        instrument = self._listed(
            listed["symbol"], tick_size=float(listed["tickSize"]), margin_tiers=(MarginTier(0, rate),) if rate else ()
        )
        if listed["isQuanto"]:  # its worth in coin moves with the price of bitcoin
            return replace(instrument, settlement=QUANTO)
        if listed["isInverse"]:
            size = abs(listed["multiplier"] / listed["underlyingToSettleMultiplier"])
            instrument, lot = replace(instrument, market="inverse", settlement=listed["underlying"]), listed["lotSize"]
        else:
            size = 1 / (listed["underlyingToPositionMultiplier"] or 1)
            instrument = replace(instrument, settlement=listed["quoteCurrency"])
            lot = listed["lotSize"] / (listed["underlyingToPositionMultiplier"] or 1)
        return replace(instrument, contract_size=size, lot_size=float(lot), min_quantity=float(lot))

    def recognises(self, archive: Archive) -> bool:
        return "trdmatchid" in archive.table.header and "-" in archive.table.first("timestamp")

    def read(self, archive: Archive) -> list[Parcel]:
        match = re.match(r"(\d{4})(\d\d)(\d\d)\D", archive.name)
        span = archive.period("-".join(match.groups()) if match else None)
        by_symbol = archive.table.read_by_symbol(_FIELDS, "symbol", archive.symbols)
        # Symbols that start with a dot are indices, whose rows are no trades.
        return [
            self._parcel(symbol, rows, archive.name, span)
            for symbol, rows in by_symbol.items()
            if not symbol.startswith(".") and rows["size"].any()
        ]

    def _parcel(self, symbol: str, rows: Columns, source: str, span: Span | None) -> Parcel:
        """The rows tell what a contract is: a fixed sum of money, a fixed amount of coin, or neither."""
        rows = rows if rows["size"].all() else take(rows, rows["size"] != 0)
        coin = rows.pop("coin")
        instrument, coin_each = self.instrument(symbol), coin / rows["size"]
        if np.allclose(coin_each * rows["price"], 1, rtol=0.01) and (
            instrument.market == "inverse" or np.ptp(coin_each)
        ):
            instrument = replace(instrument, market="inverse")
        elif np.allclose(coin_each, size := float(f"{coin_each[0]:.1g}"), rtol=1e-6, atol=0):
            instrument = replace(instrument, contract_size=size)
        else:
            instrument = replace(instrument, settlement=QUANTO)
            return Parcel(instrument, "trades", source, lambda: batches_of(rows | {"size": coin}), span)
        return Parcel(instrument, "trades", source, lambda: batches_of(rows), span, in_contracts=True)


def _records(client: Client, table: str, **query: str) -> Iterator[Any]:
    for start in count(0, _PAGE):
        page = client.json(_API, f"api/v1/{table}", **query, count=_PAGE, start=start)
        yield from page
        if len(page) < _PAGE:
            return


EXCHANGES = [Bitmex()]
