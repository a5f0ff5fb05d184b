"""Reads the files of data.binance.vision. Spot files, and futures files before mid-2022, have no header."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tapehouse.core.buckets import Buckets
from tapehouse.core.errors import DataError, InputError
from tapehouse.core.instrument import Instrument, Market
from tapehouse.core.times import DAY_MS, MINUTE_MS, parse_moment
from tapehouse.warehouse.columns import Columns, take
from tapehouse.warehouse.datasets import Parcel
from tapehouse.warehouse.exchanges.base import DATE_IN_NAME, Archive
from tapehouse.warehouse.exchanges.units import in_coin, when_due
from tapehouse.warehouse.text.table import Field

_NAME = re.compile(
    r"(?P<symbol>\w+)-(?P<kind>aggTrades|trades|fundingRate|metrics|bookDepth|bookTicker|liquidationSnapshot"
    rf"|\d+(?:[smhdw]|mo))-{DATE_IN_NAME}(?![\d-])",
    re.IGNORECASE,
)
_METRICS_PERIOD_MS = 5 * MINUTE_MS
_METRICS_LABELLED_BY_START_MS = parse_moment("2026-06-25")


class _Format(NamedTuple):
    dataset: str
    names: str
    fields: Mapping[str, Field]
    convert: Callable[[Columns, Instrument], Columns] = lambda rows, _: rows


def _without_voided(rows: Columns) -> Columns:
    """Binance voided duplicate trades by setting their price and quantity to zero."""
    return rows if rows["price"].all() else take(rows, (rows["price"] != 0) | (rows["size"] != 0))


def _agg_trades(rows: Columns, instrument: Instrument) -> Columns:
    rows["trade_count"] = rows.pop("last_trade_id")
    rows["trade_count"] -= rows.pop("first_trade_id")  # in place: a new array would cost more than the sum
    rows["trade_count"] += 1
    return _without_voided(rows)


def _whole_minutes(rows: Columns) -> Columns:
    """After some early halts, klines opened seconds off the minute. Each counts for the minute that it opens in."""
    time_ms = rows["timestamp_ms"]
    if not (time_ms % MINUTE_MS).any() or (time_ms[1:] <= time_ms[:-1]).any():
        return rows
    minutes, prices = Buckets.of(time_ms, MINUTE_MS), ("open", "high", "low", "close")
    return {
        "timestamp_ms": minutes.time_ms,
        **dict(zip(prices, minutes.prices(*(rows[name] for name in prices)), strict=True)),
        **{name: minutes.decimal_sum(values) for name, values in rows.items() if name not in _PRICES},
    }


def _klines(rows: Columns, instrument: Instrument) -> Columns:
    rows = _whole_minutes(rows)
    buy_quote_volume = rows.pop("buy_quote_volume")
    if instrument.market != "inverse":
        return rows
    # COIN-M counts contracts as volume, and coin in the quote columns.
    contracts = rows["volume"]
    quote_volume = contracts * instrument.contract_size
    return rows | {
        "contracts": contracts,
        "volume": rows["quote_volume"],
        "buy_volume": buy_quote_volume,
        "quote_volume": quote_volume,
    }


def _open_interest(rows: Columns, instrument: Instrument) -> Columns:
    rows = take(rows, ~np.isnan(rows["open_interest"]))
    label_ms = rows["timestamp_ms"]
    first_ms = int(label_ms.min(initial=2**62))
    rows["known_ms"] = label_ms + _METRICS_PERIOD_MS * (first_ms >= _METRICS_LABELLED_BY_START_MS)
    # Labelled by its end, a day's last period bears the next day's date. It is filed under its own day.
    rows["timestamp_ms"] = label_ms - (label_ms == (first_ms // DAY_MS + 1) * DAY_MS)
    if instrument.market != "inverse":
        return rows
    contracts = rows["open_interest"]
    return rows | {
        "contracts": contracts,
        "open_interest": rows["notional"],
        "notional": contracts * instrument.contract_size,
    }


def _book_depth(rows: Columns, instrument: Instrument) -> Columns:
    if instrument.market != "inverse":
        return rows
    return rows | {"quantity": rows["notional"], "notional": rows["quantity"] * instrument.contract_size}


def _liquidations(rows: Columns, instrument: Instrument) -> Columns:
    rows = take(rows, rows["quantity"] != 0)
    if instrument.market != "inverse":
        return rows
    return rows | {"contracts": rows["quantity"], "quantity": in_coin(rows["quantity"], rows["price"], instrument)}


def _numbers(**names: str) -> dict[str, Field]:
    return {column: Field(name, "NUMBER") for column, name in names.items()}


_KLINE_NAMES = (
    "open_time open high low close volume close_time quote_volume count taker_buy_volume taker_buy_quote_volume ignore"
)
_PRICES = {"timestamp_ms": Field("open_time", "TIME"), **_numbers(open="open", high="high", low="low", close="close")}
_FORMATS = {
    "aggtrades": _Format(
        "trades",
        "agg_trade_id price quantity first_trade_id last_trade_id transact_time is_buyer_maker",
        {
            "timestamp_ms": Field("transact_time", "TIME"),
            "is_buyer_maker": Field("is_buyer_maker", "IS_SELL"),
            **{name: Field(name, "INTEGER") for name in ("agg_trade_id", "first_trade_id", "last_trade_id")},
            **_numbers(price="price", size="quantity"),
        },
        _agg_trades,
    ),
    "trades": _Format(
        "trades",
        "id price qty quote_qty time is_buyer_maker",
        {
            "timestamp_ms": Field("time", "TIME"),
            "is_buyer_maker": Field("is_buyer_maker", "IS_SELL"),
            "agg_trade_id": Field("id", "INTEGER"),
            **_numbers(price="price", size="qty"),
        },
        lambda rows, _: _without_voided(rows),
    ),
    "klines": _Format(
        "klines",
        _KLINE_NAMES,
        {
            **_PRICES,
            **_numbers(volume="volume", quote_volume="quote_volume", trade_count="count"),
            **_numbers(buy_volume="taker_buy_volume", buy_quote_volume="taker_buy_quote_volume"),
        },
        _klines,
    ),
    "markpriceklines": _Format("marks", _KLINE_NAMES, _PRICES),
    "fundingrate": _Format(
        "funding",
        "calc_time funding_interval_hours last_funding_rate",
        {
            "timestamp_ms": Field("calc_time", "TIME"),
            **_numbers(interval_hours="funding_interval_hours", rate="last_funding_rate"),
        },
        lambda rows, _: when_due(rows),
    ),
    "metrics": _Format(
        "open_interest",
        "create_time symbol sum_open_interest sum_open_interest_value",
        {
            "timestamp_ms": Field("create_time", "TIME"),
            **_numbers(open_interest="sum_open_interest", notional="sum_open_interest_value"),
        },
        _open_interest,
    ),
    "bookdepth": _Format(
        "book_depth",
        "timestamp percentage depth notional",
        {
            "timestamp_ms": Field("timestamp", "TIME"),
            **_numbers(distance_pct="percentage", quantity="depth", notional="notional"),
        },
        _book_depth,
    ),
    "liquidationsnapshot": _Format(
        "liquidations",
        "time side order_type time_in_force original_quantity price average_price order_status last_fill_quantity"
        " accumulated_fill_quantity",
        {
            "timestamp_ms": Field("time", "TIME"),
            "is_forced_sell": Field("side", "IS_SELL"),
            **_numbers(price="average_price", quantity="accumulated_fill_quantity"),
        },
        _liquidations,
    ),
}
_KLINE_FOLDERS = ("klines", "markpriceklines", "indexpriceklines", "premiumindexklines")
_MARKET_FOLDERS: dict[str, Market] = {"spot": "spot", "um": "linear", "cm": "inverse"}


def named_symbol(archive: Archive) -> str | None:
    return match["symbol"] if (match := _NAME.match(archive.name)) else None


def is_coin_margined(symbol: str) -> bool:
    return "USD_" in symbol.upper()


def kind_of(archive: Archive) -> str | None:
    """Binance's name for the dataset, in lower case; or None if the file is not laid out as one."""
    match = _NAME.match(archive.name)
    named = match["kind"].lower() if match else None
    if named == "bookticker":
        return named
    kind = _kind_by_content(archive)
    if kind is None and named and not archive.table.header:
        kind = "klines" if named[0].isdigit() else named
        if 0 < len(archive.table.first_row) < len(_FORMATS[kind].names.split()):
            return None
    if kind == "klines":
        return next((folder for folder in _folders(archive) if folder in _KLINE_FOLDERS), kind)
    return kind


def _kind_by_content(archive: Archive) -> str | None:
    if header := set(archive.table.header):
        kinds = (kind for kind, form in _FORMATS.items() if {field.name for field in form.fields.values()} <= header)
        return next((kind for kind in kinds if kind != "markpriceklines"), None)
    cells = archive.table.first_row
    flags = [index for index, cell in enumerate(cells) if cell.lower() in ("true", "false")]
    for kind in ("aggtrades", "trades"):
        width = len(_FORMATS[kind].names.split())
        if flags[:1] == [width - 1] and len(cells) in (width, width + 1):
            return kind
    return "klines" if len(cells) == len(_KLINE_NAMES.split()) else None


def _folders(archive: Archive) -> list[str]:
    """As far up as Binance's own layout goes, nearest first."""
    return [folder.name.lower() for folder in archive.table.path.absolute().parents[:5]]


def plausible_markets(archive: Archive) -> set[Market]:
    if (symbol := named_symbol(archive)) is None:
        return set()  # a user's own table may share the layout, and the name is what tells them apart
    if is_coin_margined(symbol):
        return {"inverse"}
    if markets := [_MARKET_FOLDERS[folder] for folder in _folders(archive) if folder in ("spot", "um")]:
        return {markets[0]}
    form, cells = _FORMATS.get(kind_of(archive) or ""), archive.table.first_row
    if form is None or form.dataset not in ("trades", "klines"):
        return {"linear"}
    if form.dataset == "trades":
        return {"spot" if len(cells) > len(form.names.split()) else "linear"}
    if cells and len(cells[0]) == len("1735689600000000"):  # only spot has microseconds
        return {"spot"}
    return {"linear"} if archive.table.header else {"spot", "linear"}


def read(archive: Archive, instrument: Instrument) -> Parcel:
    kind, match = kind_of(archive), _NAME.match(archive.name)
    if kind not in _FORMATS:
        raise InputError(f"{archive.name} is Binance's {kind or 'unknown'} data, which the warehouse has no table for.")
    form = _FORMATS[kind]
    if form.names == _KLINE_NAMES:
        _check_klines(archive, kind)

    def batches() -> Iterator[Columns]:
        return (form.convert(rows, instrument) for rows in archive.table.read(form.fields, form.names.split()))

    span = archive.period(match["date"] if match else None)
    return Parcel(instrument, form.dataset, archive.name, batches, span, in_contracts=instrument.market == "inverse")


def _check_klines(archive: Archive, kind: str) -> None:
    match, row = _NAME.match(archive.name), dict(zip(_KLINE_NAMES.split(), archive.table.first_row, strict=False))
    row |= dict(zip(archive.table.header, archive.table.first_row, strict=False))
    if not row.keys() >= {"open_time", "volume", "count"}:
        return
    opened, closed = row["open_time"], row.get("close_time", "")
    is_longer = opened.isdigit() and closed.isdigit() and int(closed[:13]) - int(opened[:13]) > MINUTE_MS
    if match["kind"].lower() != "1m" if match else is_longer:
        raise InputError(
            f"{archive.name} holds {match['kind'] if match else 'longer'} candles, and only 1m candles are kept: "
            "ohlcv() builds every longer timeframe from them. Import the 1m archive."
        )
    if (
        kind == "klines"
        and kind not in _folders(archive)
        and not row["volume"].strip("0.,")
        and row["count"].strip("0.,")
    ):
        raise DataError(
            f"{archive.name} has samples but no volume, so it holds mark, index or premium prices. "
            "If they are mark prices, put it in a folder named markPriceKlines and import it again."
        )
