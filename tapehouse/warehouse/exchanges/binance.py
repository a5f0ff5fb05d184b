"""Binance: where its archives and rules are. `binance_archives` reads them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

from tapehouse.core.errors import DataError
from tapehouse.core.instrument import Instrument, Market
from tapehouse.warehouse.columns import Columns
from tapehouse.warehouse.datasets import Parcel
from tapehouse.warehouse.exchanges import binance_archives
from tapehouse.warehouse.exchanges.base import (
    DAYS,
    MONTHS,
    Archive,
    Calls,
    Exchange,
    Files,
    Host,
    Periods,
    Route,
    quote_currency,
)
from tapehouse.warehouse.exchanges.units import from_records, when_due
from tapehouse.warehouse.spans import Span

if TYPE_CHECKING:
    from tapehouse.warehouse.exchanges.client import Client

_ARCHIVES = Host("https://data.binance.vision")
_LISTING = Host("https://s3-ap-northeast-1.amazonaws.com/data.binance.vision")
_FUNDING_PAGE = 1000
_CALLS_PER_SECOND = 1.5  # funding history allows 500 calls in 5 minutes
_LISTED_UNDER = {"trades": "aggTrades", "raw_trades": "trades", "funding": "fundingRate"}


class Binance(Exchange):
    def __init__(self, name: str, market: Market, folder: str, api_root: str, api_path: str) -> None:
        self.name, self._market, self._folder = name, market, folder
        self._api, self._api_path = Host(api_root, _CALLS_PER_SECOND, burst_seconds=20), api_path
        self.example = "BTCUSD_PERP" if market == "inverse" else "BTCUSDT"
        raw_trades = self._files("trades", MONTHS, DAYS)
        routes: dict[str, Sequence[Route]] = {
            "trades": [*self._files("aggTrades", MONTHS, DAYS), *raw_trades],
            "raw_trades": raw_trades,
            "klines": self._files("klines", MONTHS, DAYS),
        }
        if market != "spot":
            routes |= {
                "marks": self._files("markPriceKlines", MONTHS, DAYS),
                "funding": [*self._files("fundingRate", MONTHS), Calls(MONTHS, self._pull_funding)],
                "open_interest": self._files("metrics", DAYS),
                "book_depth": self._files("bookDepth", DAYS),
            }
        if market == "inverse":
            routes["liquidations"] = self._files("liquidationSnapshot", DAYS)
        self.routes = routes

    def _files(self, kind: str, *all_periods: Periods) -> list[Files]:
        def files(periods: Periods) -> Files:
            folder = f"data/{self._folder}/{'daily' if periods == DAYS else 'monthly'}/{kind}"
            tail = "1m/{0}-1m-{1}.zip" if kind.lower().endswith("klines") else f"{{0}}-{kind}-{{1}}.zip"
            return Files(periods, _ARCHIVES, f"{folder}/{{0}}/{tail}".format, has_checksums=True)

        return [files(periods) for periods in all_periods]

    def _describe(self, symbol: str) -> Instrument:
        pair, _, expiry = symbol.partition("_")
        if self._market != "inverse":
            is_perpetual = self._market == "linear" and not expiry
            return Instrument(self.name, symbol, self._market, quote_currency(pair), is_perpetual)
        size = 100.0 if pair == "BTCUSD" else 10.0
        return Instrument(self.name, symbol, "inverse", pair.removesuffix("USD"), expiry == "PERP", contract_size=size)

    def fetch_rules(self, client: Client, symbols: Sequence[str]) -> Iterator[Instrument]:
        for listed in client.json(self._api, f"{self._api_path}/exchangeInfo")["symbols"]:
            rules = {rule["filterType"]: rule for rule in listed["filters"]}
            notional = rules.get("NOTIONAL") or rules.get("MIN_NOTIONAL") or {}
            yield self._listed(
                listed["symbol"],
                settlement=listed.get("marginAsset") or listed["quoteAsset"],
                tick_size=float(rules["PRICE_FILTER"]["tickSize"]),
                lot_size=float(rules["LOT_SIZE"]["stepSize"]),
                min_quantity=float(rules["LOT_SIZE"]["minQty"]),
                min_notional=float(notional.get("minNotional") or notional.get("notional") or 0),
                contract_size=float(listed.get("contractSize", 1)),
            )

    def fetch_symbols(self, client: Client, dataset: str) -> Iterable[str]:
        """From the archive's folders, which outlive a listing."""
        kind = _LISTED_UNDER.get(dataset, "klines")
        folders = (f"data/{self._folder}/{periods}/{kind}/" for periods in ("daily", "monthly"))
        return {symbol for folder in folders for symbol in _folders(client, folder)}

    def _pull_funding(self, client: Client, instrument: Instrument, span: Span) -> Columns:
        records: list[Any] = []
        while True:
            start_ms = records[-1]["fundingTime"] + 1 if records else span.start_ms
            query = {"symbol": instrument.symbol, "startTime": start_ms, "endTime": span.end_ms - 1}
            page = client.json(self._api, f"{self._api_path}/fundingRate", **query, limit=_FUNDING_PAGE)
            records += ({"markPrice": ""} | record for record in page if record["fundingTime"] >= start_ms)
            if len(page) < _FUNDING_PAGE or not records or records[-1]["fundingTime"] < start_ms:
                return when_due(
                    from_records(records, "fundingTime", {"rate": "fundingRate", "mark_price": "markPrice"})
                )

    def recognises(self, archive: Archive) -> bool:
        return binance_archives.kind_of(archive) is not None

    def is_plausible(self, archive: Archive) -> bool:
        return self._market in binance_archives.plausible_markets(archive)

    def read(self, archive: Archive) -> list[Parcel]:
        named = binance_archives.named_symbol(archive)
        if named and binance_archives.is_coin_margined(named) != (self._market == "inverse"):
            raise DataError(f"{archive.name} is not from {self.name}: only binance-cm has symbols such as BTCUSD_PERP.")
        return [binance_archives.read(archive, self.instrument(archive.symbol(named)))]


def _folders(client: Client, prefix: str) -> Iterator[str]:
    marker = ""
    while True:
        page = client.text(_LISTING, "", delimiter="/", prefix=prefix, marker=marker)
        if page is None or "<ListBucketResult" not in page:
            yield from client.linked_folders(_ARCHIVES, prefix)  # a plain file server
            return
        listing = ElementTree.fromstring(page)
        found = [element.text or "" for element in listing.iterfind("{*}CommonPrefixes/{*}Prefix")]
        yield from (folder.removeprefix(prefix).rstrip("/") for folder in found)
        if listing.findtext("{*}IsTruncated") != "true" or not found or found[-1] <= marker:
            return
        marker = listing.findtext("{*}NextMarker") or found[-1]


EXCHANGES = [
    Binance("binance-spot", "spot", "spot", "https://api.binance.com", "api/v3"),
    Binance("binance-um", "linear", "futures/um", "https://fapi.binance.com", "fapi/v1"),
    Binance("binance-cm", "inverse", "futures/cm", "https://dapi.binance.com", "dapi/v1"),
]
