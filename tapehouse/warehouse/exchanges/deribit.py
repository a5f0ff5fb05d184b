"""Deribit publishes no archives: trades and funding come from its API, or from saved replies."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from tapehouse.core.errors import DataError
from tapehouse.core.instrument import Instrument
from tapehouse.warehouse.columns import Columns, join
from tapehouse.warehouse.datasets import Parcel
from tapehouse.warehouse.exchanges.base import (
    DAYS,
    MONTHS,
    Archive,
    Calls,
    Exchange,
    Host,
    NotPublishedError,
    ThrottledError,
)
from tapehouse.warehouse.exchanges.units import from_records
from tapehouse.warehouse.spans import Span

if TYPE_CHECKING:
    from tapehouse.warehouse.exchanges.client import Client

_HISTORY = Host("https://history.deribit.com", 15)
_LIVE = Host("https://www.deribit.com", 15)
_PAGE = 1000
_TOO_MANY_REQUESTS = 10028
_CURRENCIES = ("BTC", "ETH", "USDC", "USDT")
_FUTURE = re.compile(r"(?P<coin>[^-_]+)(?:_(?P<quote>[^-]+))?(?:-(?P<expiry>[^-]+))?")


class Deribit(Exchange):
    name = "deribit"
    example = "BTC-PERPETUAL"

    def __init__(self) -> None:
        self.routes = {
            "trades": [Calls(DAYS, self._pull_trades)],
            "funding": [Calls(MONTHS, self._pull_funding)],
        }

    def _describe(self, symbol: str) -> Instrument:
        if (match := _FUTURE.fullmatch(symbol)) is None:  # an option or a spread, priced and sized in coin
            return Instrument(self.name, symbol, "linear")
        is_perpetual = match["expiry"] == "PERPETUAL"
        if match["quote"]:
            return Instrument(self.name, symbol, "linear" if match["expiry"] else "spot", match["quote"], is_perpetual)
        size = 10.0 if match["coin"] == "BTC" else 1.0
        return Instrument(self.name, symbol, "inverse", match["coin"], is_perpetual, contract_size=size)

    def fetch_rules(self, client: Client, symbols: Sequence[str]) -> Iterator[Instrument]:
        are_all_live = symbols and all(symbol.endswith("-PERPETUAL") for symbol in symbols)
        for currency in _CURRENCIES:
            for host, expired in [(_LIVE, "false")] if are_all_live else [(_HISTORY, "true"), (_LIVE, "false")]:
                for listed in _call(client, host, "get_instruments", currency=currency, kind="future", expired=expired):
                    size, least = float(listed["contract_size"]), float(listed["min_trade_amount"])
                    is_inverse = self._describe(listed["instrument_name"]).market == "inverse"
                    yield self._listed(
                        listed["instrument_name"],
                        tick_size=float(listed["tick_size"]),
                        lot_size=1.0 if is_inverse else size,
                        min_quantity=least / size if is_inverse else least,
                        contract_size=size,
                    )

    def _pull_trades(self, client: Client, instrument: Instrument, span: Span) -> Columns:
        """By sequence number: paging by time loses or repeats the trades of one millisecond."""

        def call(method: str, **query: str | int) -> list[Any]:
            reply = _call(client, _HISTORY, f"get_last_trades_{method}", instrument_name=instrument.symbol, **query)
            return list(reply["trades"])

        def edge(sorting: str) -> list[int]:
            times = {"start_timestamp": span.start_ms, "end_timestamp": span.end_ms - 1}
            page = call("by_instrument_and_time", **times, count=_PAGE, sorting=sorting)
            return [trade["trade_seq"] for trade in page]

        pages = [_trades(instrument, [])]
        if earliest := edge("asc"):
            sequence, last = min(earliest), max(earliest + edge("desc"))
            while sequence <= last:
                stop = min(last, sequence + _PAGE - 1)
                page = call("by_instrument", start_seq=sequence, end_seq=stop, count=_PAGE, sorting="asc")
                by_sequence = {trade["trade_seq"]: trade for trade in page if sequence <= trade["trade_seq"] <= stop}
                pages.append(_trades(instrument, [by_sequence[number] for number in sorted(by_sequence)]))
                sequence = max(by_sequence, default=stop) + 1
        return join(*pages)

    def _pull_funding(self, client: Client, instrument: Instrument, span: Span) -> Columns:
        """A reply holds at most a month of hours. A row is stamped at the end of its hour."""
        times = {"start_timestamp": span.start_ms - 1, "end_timestamp": span.end_ms - 1}
        return _funding(_call(client, _LIVE, "get_funding_rate_history", instrument_name=instrument.symbol, **times))

    def recognises(self, archive: Archive) -> bool:
        if archive.table.path.suffix.lower() != ".json":
            return False
        with archive.table.path.open("rb") as file:
            return re.search(rb'"(trade_seq|prev_index_price)"', file.read(4096)) is not None

    def read(self, archive: Archive) -> list[Parcel]:
        try:
            saved = json.loads(archive.table.path.read_bytes())
            result: Any = saved.get("result", saved.get("data", saved)) if isinstance(saved, dict) else saved
            records = result["trades"] if isinstance(result, dict) else result
            if "trade_seq" not in records[0]:
                named = saved.get("instrument") if isinstance(saved, dict) else None
                rows = _funding(records)
                return [Parcel(self.instrument(archive.symbol(named)), "funding", archive.name, lambda: [rows])]
            by_name = itemgetter("instrument_name")
            return [
                self._parcel(archive.name, self.instrument(symbol), list(trades))
                for symbol, trades in groupby(sorted(records, key=by_name), by_name)
            ]
        except (LookupError, TypeError, json.JSONDecodeError, UnicodeDecodeError) as error:
            raise DataError(f"{archive.name} is not a whole reply of Deribit's API ({error!r}).") from error

    def _parcel(self, source: str, instrument: Instrument, records: list[Any]) -> Parcel:
        rows = _trades(instrument, records)
        return Parcel(instrument, "trades", source, lambda: [rows], in_contracts=instrument.market == "inverse")


def _trades(instrument: Instrument, records: list[Any]) -> Columns:
    """`amount` is USD on inverse markets, and coin on the others."""
    rows = from_records(records, "timestamp", {"price": "price", "size": "amount"})
    if instrument.market == "inverse":
        rows["size"] /= instrument.contract_size
    return rows | {
        "agg_trade_id": np.array([record["trade_seq"] for record in records], np.int64),
        "is_buyer_maker": np.array([record["direction"] == "sell" for record in records], np.bool_),
    }


def _funding(records: list[Any]) -> Columns:
    """The hourly figure: `interest_8h` is a rolling sum of it."""
    rows = from_records(records, "timestamp", {"rate": "interest_1h"})
    return rows | {"interval_hours": np.ones(len(records))}


def _call(client: Client, host: Host, method: str, **query: str | int) -> Any:
    return client.json(host, f"api/v2/public/{method}", _unwrap, **query)


def _unwrap(reply: Any) -> Any:
    """Errors may come as HTTP 200."""
    if fault := reply.get("error"):
        is_unknown = "instrument" in str(fault)
        error = (
            ThrottledError if fault["code"] == _TOO_MANY_REQUESTS else NotPublishedError if is_unknown else DataError
        )
        raise error(f"Deribit answered {fault['code']}: {fault.get('message')}")
    return reply["result"]


EXCHANGES = [Deribit()]
