"""Users' own candles, trades and funding rates, and those of freqtrade and hamster-bot."""

from __future__ import annotations

import logging
import math
import re
import statistics
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tapehouse.core.errors import InputError
from tapehouse.core.market import Floats, Ints
from tapehouse.core.times import DAY_MS, HOUR_MS, MINUTE_MS, format_time
from tapehouse.warehouse.columns import Columns, take
from tapehouse.warehouse.datasets import Parcel
from tapehouse.warehouse.exchanges.units import on_the_minute
from tapehouse.warehouse.formats.json_tables import parse_json_table
from tapehouse.warehouse.formats.names import Named, base_coin, read_name
from tapehouse.warehouse.formats.source import NAME, Source
from tapehouse.warehouse.tabular import TIME_NAMES, UserTable, parse_parts, read_whole

COLUMNS = {
    "time": (
        *("open_time", "transact_time", "trade_time", "funding_time", "time_open", "start_time", "bucket_ts"),
        *TIME_NAMES,
        *("t", "timestamp_us", "timestamp_ns", "unix_timestamp", "__index_level_0__"),
    ),
    "open": ("open_price", "price_open", "o"),
    "high": ("high_price", "price_high", "h"),
    "low": ("low_price", "price_low", "l"),
    "close": ("close_price", "price_close", "c"),
    "volume": ("base_volume", "volume_base", "vol", "v"),
    "buy_volume": ("taker_buy_volume", "taker_buy_base_volume", "taker_buy_base_asset_volume", "taker_buy_base"),
    "sell_volume": ("taker_sell_volume",),
    "quote_volume": ("quote_asset_volume", "volume_quote", "volume_usdt", "volume_usd", "turnover"),
    "trade_count": ("trades", "count", "number_of_trades", "num_trades"),
    "price": ("px", "p"),
    "quantity": ("qty", "size", "amount", "base_qty", "volume", "q"),
    "side": ("taker_side", "aggressor_side", "direction"),
    "is_buyer_maker": ("buyer_maker", "buyer_is_maker", "m"),
    "id": ("agg_trade_id", "trade_id", "id", "a"),
    "symbol": ("pair", "ticker", "instrument", "instrument_name"),
    "exchange": (),
    "first_trade_id": (),
    "last_trade_id": (),
    "rate": ("funding_rate", "last_funding_rate", "rate", "funding"),
}
_CANDLE = ("time", "open", "high", "low", "close", "volume")
_PRICES = ("open", "high", "low", "close")
_FLOW = ("buy_volume", "sell_volume", "quote_volume", "trade_count")
_HEADERLESS = (
    _CANDLE,
    (*_CANDLE, "buy_volume", "sell_volume", "trade_count"),  # hamster-bot
    (*_CANDLE, "close_time", "quote_volume", "trade_count", "buy_volume", "buy_quote_volume", "ignore"),  # Binance
)
_FREQTRADE_TRADE = ("time", "id", "type", "side", "price", "amount", "cost")
_SIDES = {"buy": 1, "sell": -1, "b": 1, "s": -1, "unknown": 0, "": 0}
_IS_BUYER_MAKER = {"true": -1, "false": 1, "1": -1, "0": 1, "yes": -1, "no": 1, "": 0}
_ONE_MINUTE = ("1m", "1min", "60s")
_LARGEST_FUNDING_RATE = 0.1
_NOT_IN_COIN = re.compile(r"(?i)[(\[]\s*(usd\w?|eur|\$|quote|contracts)")

log = logging.getLogger(__name__)


def read_user_table(source: Source) -> Iterator[Parcel]:
    """One parcel a symbol. The whole file is read, and found sound, before the first."""
    named = read_name(source.path, trust_folder=source.hints.symbol is None)
    coin = base_coin(source.hints.symbol or named.symbol or "")
    columns = COLUMNS | {"volume": (f"volume_{coin}", *COLUMNS["volume"])}
    if source.head.startswith((b"[", b"{")):
        data = read_whole(source.chunks(), str(source))
        parts: Iterator[UserTable] = iter(
            [parse_json_table(data, str(source), columns, (*_HEADERLESS, _FREQTRADE_TRADE))]
        )
    else:
        parts = parse_parts(source.chunks(), str(source), columns, headerless=_HEADERLESS)
    first = next(parts)
    dataset, read = _choose_reader(first, named)
    by_symbol = group_by_symbol(source, chain([first], parts), partial(read, source), named.symbol)
    for symbol, rows in by_symbol.items():
        instrument, in_contracts = source.target(named.exchange, symbol)
        if dataset == "trades":
            rows = with_ids_if_ordered(rows)
            if "is_side_known" in rows:
                log.warning(f"{source} does not give every trade's side, so buy and sell volume are left unknown.")
        elif in_contracts:
            raise InputError(f"{source} holds no trades, and --contract-size is for trades and books. Leave it out.")
        else:
            rows = _one_row_a_time(first, rows)
            if dataset != "funding":
                _check_timeframe(source, named, rows["timestamp_ms"])
        yield Parcel(instrument, dataset, source.name, [rows].copy, in_contracts=in_contracts)


def group_by_symbol(
    source: Source, parts: Iterable[UserTable], read: Callable[[UserTable], Columns], named_symbol: str | None
) -> dict[str, Columns]:
    """`--symbol` picks one of a file's several symbols, or renames its only one."""
    groups: dict[str | None, list[Columns]] = defaultdict(list)
    exchanges: set[str] = set()
    for table in filter(len, parts):
        rows = read(table)
        if "exchange" in table:
            exchanges.update(pc.unique(table.text("exchange")).drop_null().to_pylist())
        symbols = table.text("symbol") if "symbol" in table else pa.nulls(len(table))
        if symbols.null_count == len(table):
            groups[named_symbol].append(rows)
            continue
        table.refuse_first(symbols.is_null(), "symbol", "names no instrument.")
        for symbol in pc.unique(symbols).to_pylist():
            is_its = np.asarray(pc.equal(symbols, symbol))
            if not NAME.fullmatch(name := unicodedata.normalize("NFKC", symbol).upper()):
                table.refuse_first(is_its, "symbol", "is not a symbol.")
            groups[name].append(rows if is_its.all() else take(rows, is_its))
    if len(exchanges) > 1:
        raise InputError(f"{source} mixes the exchanges {' and '.join(sorted(exchanges))}. Import a file for each.")
    if not groups:
        raise InputError(f"{source} has a header and no rows.")
    if len(groups) > 1 and (wanted := source.hints.symbol):
        if wanted.upper() not in groups:
            raise InputError(f"{source} holds {', '.join(map(str, groups))[:200]}, and no {wanted}. Correct --symbol.")
        log.info(f"{source}: only {wanted} of its {len(groups)} symbols is read.")
        groups = {wanted.upper(): groups[wanted.upper()]}
    return {source.hints.symbol_for(str(source), symbol): _join(batches) for symbol, batches in groups.items()}


def _join(batches: list[Columns]) -> Columns:
    """Column by column, so that a long file is held only once. What some parts lack, such as ids, is dropped."""
    shared = [name for name in batches[0] if all(name in batch for batch in batches)]
    return {name: np.concatenate([batch.pop(name) for batch in batches]) for name in shared}


def _choose_reader(table: UserTable, named: Named) -> tuple[str, Callable[[Source, UserTable], Columns]]:
    table.require("time")
    if named.price == "funding_rate":
        return "funding", _funding
    if named.price == "mark":
        return "marks", _prices
    if named.price:
        raise InputError(f"{table.source} holds {named.price} prices, which the warehouse does not keep.")
    if any(name in table for name in _PRICES):
        return "klines", _candles
    if "rate" in table and "quantity" not in table:
        return "funding", _funding
    if "price" in table or "quantity" in table:
        return "trades", read_trades
    raise InputError(
        f"{table.source} holds no candles (open, high, low, close, volume), trades (price, quantity, side) "
        f"or funding rates (funding_rate). Its columns are: {', '.join(table.headings)[:300]}."
    )


def _require_coin(table: UserTable, name: str) -> None:
    if _NOT_IN_COIN.search(heading := table.heading(name)):
        raise InputError(f"{table.source}: the column {heading!r} is not in the base coin, as a {name} must be.")


def _prices(source: Source, table: UserTable) -> Columns:
    table.require(*_PRICES)
    time_us = table.times_us("time", source.hints.timezone, source.hints.date_order)
    table.refuse_first(time_us % (MINUTE_MS * 1000), "time", "is not on a minute. A candle goes by its opening time.")
    rows = {name: table.numbers(name, may_be_empty=True) for name in _PRICES}
    # A row with no prices at all is a minute without trades, as resampling writes it.
    is_traded = np.logical_or.reduce([~np.isnan(values) for values in rows.values()])
    for name, values in rows.items():
        table.refuse_first(is_traded & ~(values > 0), name, "is not a price above zero.")
    table.refuse_first(rows["high"] < rows["low"], "high", "is below the low.")
    for name in "open", "close":
        table.refuse_first(
            (rows[name] > rows["high"]) | (rows[name] < rows["low"]), name, "is not between low and high."
        )
    return rows | {"timestamp_ms": time_us // 1000, "place": table.places, "is_traded": is_traded}


def _candles(source: Source, table: UserTable) -> Columns:
    table.require(*_PRICES, "volume")
    _require_coin(table, "volume")
    rows = _prices(source, table)
    rows |= {name: table.numbers(name, may_be_empty=True) for name in ("volume", *_FLOW) if name in table}
    table.refuse_first(rows["is_traded"] & np.isnan(rows["volume"]), "volume", "is not a number.")
    for name in filter(rows.__contains__, ("volume", *_FLOW)):
        table.refuse_first(rows[name] < 0, name, "is negative.")
    volume = rows["volume"]
    if "sell_volume" in rows:
        rows.setdefault("buy_volume", volume - rows["sell_volume"])
        # Files made from candles fill the sides with zeros, which means "not known".
        is_unsplit = (rows["buy_volume"] + rows["sell_volume"] == 0) & (volume > 0)
        rows |= {name: np.where(is_unsplit, np.nan, rows[name]) for name in ("buy_volume", "sell_volume")}
    for name in filter(table.__contains__, ("buy_volume", "sell_volume")):
        table.refuse_first(rows[name] > volume * (1 + 1e-6), name, "is more than the volume.")
    return rows


def read_trades(source: Source, table: UserTable) -> Columns:
    table.require("price", "quantity")
    if not source.hints.contract_size:
        _require_coin(table, "quantity")
    time_us = table.times_us("time", source.hints.timezone, source.hints.date_order)
    price, size = table.numbers("price"), table.numbers("quantity")
    table.refuse_first(price <= 0, "price", "is not a price above zero.")
    table.refuse_first(size < 0, "quantity", "is negative. Give the taker's side in a column named side.")
    sides = np.zeros(len(table), np.int64)
    if "is_buyer_maker" in table:
        sides = table.choices("is_buyer_maker", _IS_BUYER_MAKER)
    elif "side" in table:
        sides = table.choices("side", _SIDES)
    rows = {
        "timestamp_ms": time_us // 1000,
        "microseconds": (time_us % 1000).astype(np.int16),
        "price": price,
        "size": size,
        "is_buyer_maker": sides < 0,
        "is_side_known": sides != 0,
    }
    ids, first_ids, last_ids = (
        table.integers(name) if name in table else None for name in ("id", "first_trade_id", "last_trade_id")
    )
    if first_ids is not None and last_ids is not None:
        rows |= {"trade_count": last_ids - first_ids + 1}
    return rows if ids is None else rows | {"agg_trade_id": ids}


def with_ids_if_ordered(trades: Columns) -> Columns:
    """Ids put trades in order and show up repeats only if they rise with time. Others are dropped."""
    if trades["is_side_known"].all():
        del trades["is_side_known"]
    if (ids := trades.get("agg_trade_id")) is not None:
        order = np.argsort(ids, stable=True)
        time_ms, is_repeat = trades["timestamp_ms"][order], np.diff(ids[order]) == 0
        if (np.diff(time_ms) < 0).any() or np.diff(time_ms)[is_repeat].any() or (len(ids) > 2 and is_repeat.all()):
            del trades["agg_trade_id"]
    return trades


def _funding(source: Source, table: UserTable) -> Columns:
    name = "rate" if "rate" in table else "open"  # freqtrade keeps rates as candles
    table.require(name)
    times = table.times("time", source.hints.timezone, source.hints.date_order)
    time_ms = on_the_minute(times.time_us // 1000)
    rate: Floats = table.numbers(name)
    is_percent = np.asarray(pc.match_substring(table.text(name), "%")) | ("%" in table.heading(name))
    rate = np.where(is_percent, np.round(rate / 100, 14), rate)
    table.refuse_first(
        np.abs(rate) > _LARGEST_FUNDING_RATE, name, "is too large for a fraction. Write 0.01% as 0.0001."
    )
    if times.is_zone_assumed and len(steps := np.diff(np.unique(time_ms))):
        interval_ms = statistics.median_low(steps.tolist())
        is_off = (time_ms % interval_ms != 0) if HOUR_MS <= interval_ms < DAY_MS else np.zeros(len(time_ms), bool)
        if is_off.mean() > 0.5:
            problem = (
                f"is not when funding is due in UTC, every {interval_ms / HOUR_MS:g} hours from midnight, so the times "
                "may be local. Name their zone with --timezone, such as +03:00, Europe/Berlin or UTC."
            )
            table.refuse_first(is_off, "time", problem)
    return {"timestamp_ms": time_ms, "rate": rate, "place": table.places}


def _one_row_a_time(table: UserTable, rows: Columns) -> Columns:
    """In order, with a repeated row kept once."""
    order = np.argsort(rows["timestamp_ms"], stable=True)
    if (is_traded := rows.pop("is_traded", None)) is not None:
        order = order[is_traded[order]]
    rows = {name: values[order] for name, values in rows.items()}
    places, time_ms = rows.pop("place"), rows["timestamp_ms"]
    if not len(time_ms):
        raise InputError(f"{table.source} has no row with prices.")
    if not (repeats := np.flatnonzero(time_ms[1:] == time_ms[:-1])).size:
        return rows
    before, after = (np.array([values[at] for values in rows.values()]) for at in (repeats, repeats + 1))
    if (conflicts := repeats[~((before == after) | (np.isnan(before) & np.isnan(after))).all(axis=0)]).size:
        row = conflicts[0]
        raise InputError(
            f"{table.source}, {table.place_name} {places[row + 1]}: a second, different row for "
            f"{format_time(time_ms[row])}. The first is {table.place_name} {places[row]}."
        )
    return {name: np.delete(values, repeats) for name, values in rows.items()}


def _check_timeframe(source: Source, named: Named, time_ms: Ints) -> None:
    """A longer candle taken for a minute would put its close in the past."""
    minutes = math.gcd(*np.unique(np.diff(time_ms)).tolist()) // MINUTE_MS
    is_named_longer = named.timeframe is not None and named.timeframe.lower() not in _ONE_MINUTE
    if minutes != 1 and (is_named_longer or (named.timeframe is None and len(time_ms) > 2)):
        raise InputError(
            f"{source} holds {named.timeframe or f'{minutes}m'} candles. Only 1m candles can be imported: "
            "ohlcv('4h') builds longer ones from them. If these are a few 1m candles, put 1m in the file's name."
        )
