"""OKX: trades, candles and funding from its archives, whose days are those of UTC+8."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tapehouse.core.buckets import without_noise
from tapehouse.core.errors import DataError
from tapehouse.core.instrument import Instrument
from tapehouse.core.times import HOUR_MS
from tapehouse.warehouse.columns import Columns
from tapehouse.warehouse.datasets import Parcel
from tapehouse.warehouse.exchanges.base import (
    DATE_IN_NAME,
    Archive,
    Calls,
    Exchange,
    Files,
    Host,
    NotPublishedError,
    Periods,
    ThrottledError,
    require_contract_size,
)
from tapehouse.warehouse.exchanges.units import from_records, when_due
from tapehouse.warehouse.spans import Span
from tapehouse.warehouse.text.table import Field, batches_of

if TYPE_CHECKING:
    from tapehouse.warehouse.exchanges.client import Client

_ARCHIVES = Host("https://static.okx.com", 20)
_API = Host("https://www.okx.com", 4)
_OFFSET_MS = -8 * HOUR_MS
_DAYS, _MONTHS = Periods("day", _OFFSET_MS), Periods("month", _OFFSET_MS)
_FUNDING_PAGE = 100
_TOO_MANY_REQUESTS, _NO_SUCH_INSTRUMENT = "50011", "51001"
_NAME = re.compile(rf"(?P<symbol>.+?)-(?:aggtrades|trades|candlesticks|fundingrates)-{DATE_IN_NAME}")
_LINEAR_CONTRACT_SIZES = {"BTC-USDT": 0.01, "ETH-USDT": 0.1}
_FIELDS = {
    "trades": {
        "timestamp_ms": Field("created_time", "TIME"),
        "agg_trade_id": Field("trade_id", "INTEGER"),
        "is_buyer_maker": Field("side", "IS_SELL"),
        "price": Field("price", "NUMBER"),
        "size": Field("size", "NUMBER"),
    },
    "klines": {
        "timestamp_ms": Field("open_time", "TIME"),
        **{name: Field(name, "NUMBER") for name in ("open", "high", "low", "close", "vol", "vol_ccy", "vol_quote")},
    },
    "funding": {"timestamp_ms": Field("funding_time", "TIME"), "rate": Field("funding_rate", "NUMBER")},
}


def _files(periods: Periods, folder: str, kind: str) -> Files:
    def path(symbol: str, date: str) -> str:
        grain = "daily" if periods.unit == "day" else "monthly"
        return f"cdn/okex/traderecords/{folder}/{grain}/{date.replace('-', '')}/{symbol}-{kind}-{date}.zip"

    return Files(periods, _ARCHIVES, path)


class Okx(Exchange):
    name = "okx"
    example = "BTC-USDT or BTC-USDT-SWAP"
    tells_of_delisted = False

    def __init__(self) -> None:
        self.routes = {
            "trades": [_files(periods, "trades", "trades") for periods in (_MONTHS, _DAYS)],
            "funding": [_files(_MONTHS, "swaprates", "fundingrates"), Calls(_MONTHS, self._pull_funding)],
        }

    def _describe(self, symbol: str) -> Instrument:
        coin, quote, expiry = [*symbol.split("-", 2), "", ""][:3]
        if not expiry:
            return Instrument(self.name, symbol, "spot", quote)
        if quote == "USD":
            size = 100.0 if coin == "BTC" else 10.0
            return Instrument(self.name, symbol, "inverse", coin, expiry == "SWAP", contract_size=size)
        size = _LINEAR_CONTRACT_SIZES.get(f"{coin}-{quote}", 0.0)
        return Instrument(self.name, symbol, "linear", quote, expiry == "SWAP", contract_size=size)

    def fetch_rules(self, client: Client, symbols: Sequence[str]) -> Iterator[Instrument]:
        for kind in ("SPOT", "SWAP"):
            for listed in client.json(_API, "api/v5/public/instruments", _unwrap, instType=kind):
                size = float(listed.get("ctVal") or 1)
                unit = size if listed.get("ctType") == "linear" else 1
                yield self._listed(
                    listed["instId"],
                    tick_size=float(listed["tickSz"] or 0),
                    lot_size=round(float(listed["lotSz"] or 0) * unit, 12),
                    min_quantity=round(float(listed["minSz"] or 0) * unit, 12),
                    contract_size=size,
                )

    def _pull_funding(self, client: Client, instrument: Instrument, span: Span) -> Columns:
        """The running month, which has no archive yet. `after` asks for older rows."""
        records: list[Any] = []
        end_ms = span.end_ms
        while end_ms > span.start_ms:
            query: dict[str, str | int] = {"instId": instrument.symbol, "after": end_ms, "limit": _FUNDING_PAGE}
            page = client.json(_API, "api/v5/public/funding-rate-history", _unwrap, **query)
            records += page
            if len(page) < _FUNDING_PAGE:
                break
            end_ms = min(end_ms - 1, *(int(record["fundingTime"]) for record in page))
        return when_due(from_records(records[::-1], "fundingTime", {"rate": "realizedRate"}))

    def recognises(self, archive: Archive) -> bool:
        return _dataset(archive) is not None

    def is_plausible(self, archive: Archive) -> bool:
        return "instrument_name" in archive.table.header or _NAME.match(archive.name) is not None

    def read(self, archive: Archive) -> list[Parcel]:
        if (dataset := _dataset(archive)) is None:
            if archive.table.first_row:
                raise DataError(f"{archive.name} does not have the columns of an OKX archive.")
            return []
        table, fields, match = archive.table, _FIELDS[dataset], _NAME.match(archive.name)
        span = archive.period(match["date"] if match else None, _OFFSET_MS)
        named = match["symbol"] if match else None
        readers: dict[str, Callable[[], Iterable[Columns]]]
        if table.first("instrument_name") in ("", named):
            readers = {archive.symbol(named): partial(table.read, fields)}
        else:
            by_symbol = table.read_by_symbol(fields, "instrument_name", archive.symbols)
            readers = {symbol: partial(batches_of, rows) for symbol, rows in by_symbol.items()}
        return [self._parcel(archive, dataset, symbol, read, span) for symbol, read in readers.items()]

    def _parcel(
        self, archive: Archive, dataset: str, symbol: str, read: Callable[[], Iterable[Columns]], span: Span | None
    ) -> Parcel:
        instrument = self.instrument(symbol)
        if instrument.market == "linear":
            instrument = archive.with_rules(instrument)
        converters: dict[str, Callable[[Columns], Columns]] = {
            "trades": partial(_trades, archive.name, instrument),
            "klines": partial(_klines, instrument),
            "funding": when_due,
        }
        in_contracts = instrument.market != "spot"
        return Parcel(instrument, dataset, archive.name, lambda: map(converters[dataset], read()), span, in_contracts)


def _dataset(archive: Archive) -> str | None:
    header = set(archive.table.header)
    return next((name for name, fields in _FIELDS.items() if {field.name for field in fields.values()} <= header), None)


def _trades(source: str, instrument: Instrument, rows: Columns) -> Columns:
    require_contract_size(instrument)
    ids, sides = rows["agg_trade_id"], rows["is_buyer_maker"]
    if ((ids[1:] == ids[:-1]) & (sides[1:] != sides[:-1])).any():
        raise DataError(
            f"{source} lists each trade twice, as a buy and as a sell, so the takers' sides are unknown. "
            "OKX's swap archives are usable from 2021-11."
        )
    return rows


def _klines(instrument: Instrument, rows: Columns) -> Columns:
    size, coin, rows["quote_volume"] = rows.pop("vol"), rows.pop("vol_ccy"), rows.pop("vol_quote")
    if instrument.market == "spot":
        return rows | {"volume": size}
    face_value = without_noise(size * require_contract_size(instrument))
    if instrument.market == "linear":
        return rows | {"volume": face_value, "contracts": size}
    volume = np.where(np.isnan(coin), face_value / rows["close"], coin)
    return rows | {"volume": volume, "quote_volume": face_value, "contracts": size}


def _unwrap(reply: Any) -> Any:
    if (code := reply["code"]) != "0":
        error = {_TOO_MANY_REQUESTS: ThrottledError, _NO_SUCH_INSTRUMENT: NotPublishedError}.get(code, DataError)
        raise error(f"OKX answered {code}: {reply.get('msg')}")
    return reply["data"]


EXCHANGES = [Okx()]
