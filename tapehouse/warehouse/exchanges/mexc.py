"""MEXC publishes no archives: klines and funding come from its API."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from tapehouse.core.buckets import without_noise
from tapehouse.core.errors import DataError
from tapehouse.core.instrument import Instrument
from tapehouse.core.times import MINUTE_MS, SECOND_MS
from tapehouse.warehouse.columns import Columns
from tapehouse.warehouse.exchanges.base import (
    ALL_AT_ONCE,
    DAYS,
    Calls,
    Exchange,
    Host,
    NotPublishedError,
    ThrottledError,
    quote_currency,
    require_contract_size,
)
from tapehouse.warehouse.exchanges.units import from_records, when_due
from tapehouse.warehouse.spans import Span

if TYPE_CHECKING:
    from tapehouse.warehouse.exchanges.client import Client

_SPOT = Host("https://api.mexc.com", 20)
_CONTRACTS = Host("https://contract.mexc.com", 8)
_SPOT_PAGE = 1000
_SPOT_CELLS = {"open": 1, "high": 2, "low": 3, "close": 4, "volume": 5, "quote_volume": 7}
_OPEN_TIME = 0
_TOO_FREQUENT, _NO_SUCH_CONTRACT = 510, 1001


class MexcSpot(Exchange):
    name = "mexc-spot"

    def __init__(self) -> None:
        self.routes = {"klines": [Calls(DAYS, self._pull_klines)]}

    def _describe(self, symbol: str) -> Instrument:
        return Instrument(self.name, symbol, "spot", quote_currency(symbol))

    def fetch_rules(self, client: Client, symbols: Sequence[str]) -> Iterator[Instrument]:
        for listed in client.json(_SPOT, "api/v3/exchangeInfo")["symbols"]:
            yield self._listed(
                listed["symbol"],
                settlement=listed["quoteAsset"],
                tick_size=float(f"1e-{listed['quotePrecision']}"),
                lot_size=float(f"1e-{listed['baseAssetPrecision']}"),
                min_quantity=float(listed.get("baseSizePrecision") or 0),
                min_notional=float(listed.get("quoteAmountPrecision") or 0),
            )

    def fetch_symbols(self, client: Client, dataset: str) -> Iterable[str]:
        listed = {instrument.symbol for instrument in self.fetch_rules(client, ())}
        return listed | {delisted["symbol"] for delisted in client.json(_SPOT, "api/v3/symbol/offline")["data"]}

    def _pull_klines(self, client: Client, instrument: Instrument, span: Span) -> Columns:
        records: list[Any] = []
        start_ms = span.start_ms
        while start_ms < span.end_ms:
            # The start is ignored unless the end is sent too, and a range wider than a page may lose either end.
            end_ms = min(span.end_ms, start_ms + _SPOT_PAGE * MINUTE_MS)
            query = {"startTime": start_ms, "endTime": end_ms - 1, "limit": _SPOT_PAGE}
            page = client.json(_SPOT, "api/v3/klines", symbol=instrument.symbol, interval="1m", **query)
            page = [record for record in page if start_ms <= record[_OPEN_TIME] < end_ms]
            records += page
            start_ms = max(record[_OPEN_TIME] for record in page) + MINUTE_MS if page else end_ms
        return from_records(records, _OPEN_TIME, _SPOT_CELLS)


class MexcFutures(Exchange):
    name = "mexc-futures"
    example = "BTC_USDT"
    tells_of_delisted = False

    def __init__(self) -> None:
        self.routes = {"klines": [Calls(DAYS, self._pull_klines)], "funding": [Calls(ALL_AT_ONCE, self._pull_funding)]}

    def _describe(self, symbol: str) -> Instrument:
        coin, _, quote = symbol.partition("_")
        if quote == "USD":
            return Instrument(self.name, symbol, "inverse", coin, is_perpetual=True, contract_size=0)
        return Instrument(self.name, symbol, "linear", quote, is_perpetual=True, contract_size=0)

    def fetch_rules(self, client: Client, symbols: Sequence[str]) -> Iterator[Instrument]:
        for listed in _call(client, "detail"):
            size = float(listed["contractSize"])
            unit = 1 if self._describe(listed["symbol"]).market == "inverse" else size
            yield self._listed(
                listed["symbol"],
                tick_size=float(listed["priceUnit"]),
                lot_size=round(listed["volUnit"] * unit, 12),
                min_quantity=round(listed["minVol"] * unit, 12),
                contract_size=size,
            )

    def _pull_klines(self, client: Client, instrument: Instrument, span: Span) -> Columns:
        """A day fits in one page of 2,000."""
        seconds = {"start": span.start_ms // SECOND_MS, "end": (span.end_ms - 1) // SECOND_MS}
        reply = _call(client, f"kline/{instrument.symbol}", interval="Min1", **seconds)
        rows: Columns = {name: np.array(reply[name], np.float64) for name in ("open", "high", "low", "close")}
        contracts = np.array(reply["vol"], np.float64)
        face_value = without_noise(contracts * require_contract_size(instrument))
        amount = np.array(reply.get("amount") or np.full(len(contracts), np.nan), np.float64)
        is_inverse = instrument.market == "inverse"
        return rows | {
            "timestamp_ms": np.array(reply["time"], np.int64) * SECOND_MS,
            "contracts": contracts,
            # What an inverse contract's `amount` counts is not documented, so its coin is taken at the close.
            "volume": face_value / rows["close"] if is_inverse else face_value,
            "quote_volume": face_value if is_inverse else amount,
        }

    def _pull_funding(self, client: Client, instrument: Instrument, span: Span) -> Columns:
        """Pages run back from today, with no way to ask for a date."""
        records: list[Any] = []
        for number in count(1):
            page = _call(client, "funding_rate/history", symbol=instrument.symbol, page_num=number, page_size=1000)
            records += page["resultList"]
            if number >= page["totalPage"] or not page["resultList"] or records[-1]["settleTime"] < span.start_ms:
                break
        return when_due(from_records(records[::-1], "settleTime", {"rate": "fundingRate"}))


def _call(client: Client, path: str, **query: str | int) -> Any:
    return client.json(_CONTRACTS, f"api/v1/contract/{path}", _unwrap, **query)


def _unwrap(reply: Any) -> Any:
    """Errors come as HTTP 200."""
    if code := reply.get("code"):
        error = {_TOO_FREQUENT: ThrottledError, _NO_SUCH_CONTRACT: NotPublishedError}.get(code, DataError)
        raise error(f"MEXC answered {code}: {reply.get('message')}")
    return reply["data"]


EXCHANGES = [MexcSpot(), MexcFutures()]
