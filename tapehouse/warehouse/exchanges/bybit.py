"""Bybit: trades from public.bybit.com; funding, rules and margin tiers from its API."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tapehouse.core.errors import DataError
from tapehouse.core.instrument import Instrument, MarginTier, Market
from tapehouse.warehouse.columns import Columns
from tapehouse.warehouse.datasets import Parcel
from tapehouse.warehouse.exchanges.base import (
    DATE_IN_NAME,
    DAYS,
    MONTHS,
    Archive,
    Calls,
    Exchange,
    Files,
    Host,
    NotPublishedError,
    ThrottledError,
    quote_currency,
)
from tapehouse.warehouse.exchanges.units import from_records
from tapehouse.warehouse.spans import Span
from tapehouse.warehouse.text.table import Field

if TYPE_CHECKING:
    from tapehouse.warehouse.exchanges.client import Client

_ARCHIVES = Host("https://public.bybit.com", 20, throttle_status=403)
_API = Host("https://api.bybit.com", 20, throttle_status=403)
_TOO_MANY_VISITS, _BAD_PARAMETER = 10006, 10001
_FUNDING_PAGE = 200
_NAME = re.compile(rf"(?P<symbol>.+?)[-_]?{DATE_IN_NAME}\D*$")
_INVERSE = re.compile(r"(?P<coin>.+)USD(?P<expiry>[FGHJKMNQUVXZ]\d\d)?")
_COMMON = {
    "timestamp_ms": Field("timestamp", "TIME"),
    "price": Field("price", "NUMBER"),
    "is_buyer_maker": Field("side", "IS_SELL"),
}
_SPOT_HEADER = ["id", "timestamp", "price", "volume", "side"]


class Bybit(Exchange):
    def __init__(self, market: Market) -> None:
        self.name, self._market = f"bybit-{market}", market
        self.example = "BTCUSD" if market == "inverse" else "BTCUSDT"
        if market == "spot":
            monthly = Files(MONTHS, _ARCHIVES, "spot/{0}/{0}-{1}.csv.gz".format)
            self.routes = {"trades": [monthly, Files(DAYS, _ARCHIVES, "spot/{0}/{0}_{1}.csv.gz".format)]}
        else:
            daily = Files(DAYS, _ARCHIVES, "trading/{0}/{0}{1}.csv.gz".format)
            self.routes = {"trades": [daily], "funding": [Calls(MONTHS, self._pull_funding)]}

    def _describe(self, symbol: str) -> Instrument:
        if self._market == "inverse":
            match = _INVERSE.fullmatch(symbol)
            return Instrument(self.name, symbol, "inverse", match["coin"] if match else "", symbol.endswith("USD"))
        pair, _, expiry = symbol.partition("-")
        settlement = quote_currency(pair) or ("USDC" if self._market == "linear" else "")
        return Instrument(self.name, symbol, self._market, settlement, self._market == "linear" and not expiry)

    def _call(self, client: Client, path: str, **query: str | int) -> Any:
        return client.json(_API, f"v5/market/{path}", _unwrap, category=self._market, **query)

    def _pages(self, client: Client, path: str, **query: str | int) -> Iterator[Any]:
        cursors = [""]
        while True:
            page = self._call(client, path, **query, **({"cursor": cursors[-1]} if cursors[-1] else {}))
            yield from page["list"]
            if (cursor := page.get("nextPageCursor") or "") in cursors:
                return
            cursors.append(cursor)

    def fetch_rules(self, client: Client, symbols: Sequence[str]) -> Iterator[Instrument]:
        for listed in self._pages(client, "instruments-info", limit=1000):
            lots = listed["lotSizeFilter"]
            instrument = self._listed(
                listed["symbol"],
                settlement=listed.get("settleCoin") or listed["quoteCoin"],
                tick_size=float(listed["priceFilter"]["tickSize"]),
                lot_size=float(lots.get("qtyStep") or lots["basePrecision"]),
                min_quantity=float(lots.get("minOrderQty") or 0),
                min_notional=float(lots.get("minNotionalValue") or lots.get("minOrderAmt") or 0),
            )
            if self._market != "spot" and instrument.symbol in symbols:
                instrument = replace(instrument, margin_tiers=self._fetch_tiers(client, instrument.symbol))
            yield instrument

    def _fetch_tiers(self, client: Client, symbol: str) -> tuple[MarginTier, ...]:
        limits = sorted(self._pages(client, "risk-limit", symbol=symbol), key=lambda row: float(row["riskLimitValue"]))
        # Some replies give percentages. The initial margin is one over the leverage, which shows when.
        tiers, floor, deduction = [MarginTier(0, 0)], 0.0, 0.0
        for limit in limits:
            is_percent = float(limit["initialMargin"]) * float(limit["maxLeverage"]) > 10
            rate = float(limit["maintenanceMargin"]) / (100 if is_percent else 1)
            deduction += floor * (rate - tiers[-1].rate)
            tiers.append(MarginTier(floor, rate, round(deduction, 8)))
            floor = float(limit["riskLimitValue"])
        return tuple(tiers[1:])

    def fetch_symbols(self, client: Client, dataset: str) -> Iterable[str]:
        """From the archive's folders, which outlive a listing."""
        if self._market == "spot":
            return client.linked_folders(_ARCHIVES, "spot/")
        return [symbol for symbol in client.linked_folders(_ARCHIVES, "trading/") if market_of(symbol) == self._market]

    def _pull_funding(self, client: Client, instrument: Instrument, span: Span) -> Columns:
        records: list[Any] = []
        end_ms = span.end_ms - 1
        while end_ms >= span.start_ms:
            query = {"startTime": span.start_ms, "endTime": end_ms, "limit": _FUNDING_PAGE}
            page = self._call(client, "funding/history", symbol=instrument.symbol, **query)["list"]
            records += page
            if len(page) < _FUNDING_PAGE:
                break
            end_ms = min(end_ms, *(int(record["fundingRateTimestamp"]) for record in page)) - 1
        return from_records(records[::-1], "fundingRateTimestamp", {"rate": "fundingRate"})

    def recognises(self, archive: Archive) -> bool:
        table = archive.table
        if self._market == "spot":
            return table.header[: len(_SPOT_HEADER)] == _SPOT_HEADER
        # BitMEX has the same header, with dates for times.
        return {"trdmatchid", "timestamp"} <= set(table.header) and "-" not in table.first("timestamp")

    def is_plausible(self, archive: Archive) -> bool:
        if self._market == "spot":
            return _NAME.match(archive.name) is not None
        return market_of(archive.table.first("symbol")) == self._market

    def read(self, archive: Archive) -> list[Parcel]:
        match, named = _NAME.match(archive.name), archive.table.first("symbol")
        if self._market == "spot":
            fields = _COMMON | {"size": Field("volume", "NUMBER")}
        elif named and market_of(named) != self._market:
            raise DataError(f"{archive.name} holds {named}, which is on bybit-{market_of(named)}, not {self.name}.")
        else:
            fields = _COMMON | {"size": Field("size", "NUMBER")}
        instrument = self.instrument(archive.symbol(named or (match["symbol"] if match else None)))
        span = archive.period(match["date"] if match else None)
        in_contracts = self._market == "inverse"
        return [Parcel(instrument, "trades", archive.name, lambda: archive.table.read(fields), span, in_contracts)]


def market_of(symbol: str) -> Market:
    return "inverse" if _INVERSE.fullmatch(symbol) else "linear"


def _unwrap(reply: Any) -> Any:
    """Errors come as HTTP 200."""
    if code := reply["retCode"]:
        is_unknown_symbol = code == _BAD_PARAMETER and "symbol" in reply["retMsg"].lower()
        error = ThrottledError if code == _TOO_MANY_VISITS else NotPublishedError if is_unknown_symbol else DataError
        raise error(f"Bybit answered {code}: {reply['retMsg']}")
    return reply["result"]


EXCHANGES = [Bybit("linear"), Bybit("inverse"), Bybit("spot")]
