"""Market data from the warehouse as NumPy columns. Ranges are [start_ms, end_ms)."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from heapq import nlargest
from operator import attrgetter

import numpy as np

from tapehouse.core.arguments import as_list
from tapehouse.core.errors import DataError, InputError, did_you_mean
from tapehouse.core.instrument import Instrument
from tapehouse.core.market import Bars, Flow, Ints, Readings, Tape, column
from tapehouse.core.times import DAY_MS, MINUTE_MS
from tapehouse.warehouse import catalog
from tapehouse.warehouse.access import Connection, quote
from tapehouse.warehouse.columns import TAPE_COLUMNS, Columns, fetch_in_order
from tapehouse.warehouse.exchanges.registry import EXCHANGE_NAMES, is_pattern, load_exchange
from tapehouse.warehouse.spans import Span, merge, subtract
from tapehouse.warehouse.warehouse import Warehouse

_TRADES_WORTH_A_SCAN = 150_000
_MOST_SCANS = 400
_FLOW_COLUMNS = ", ".join(f"coalesce({name}::DOUBLE, 'NaN'::DOUBLE) AS {name}" for name in Flow._fields)


def find_instruments(
    warehouse: Warehouse, symbols: str | Iterable[str], exchange: str | None = None
) -> list[Instrument]:
    """The instruments that symbols, lists such as `A,B` or patterns such as `*USDT` name, in any letter case.

    Patterns match what is held. A plain symbol of an exchange that can be fetched need not be held.
    """
    with warehouse.connect() as connection:
        held = list(catalog.stored_instruments(connection).values())
    if exchange is not None:
        exchanges = dict.fromkeys([*(instrument.exchange for instrument in held), *EXCHANGE_NAMES])
        if exchange not in exchanges:
            raise InputError(f"Unknown exchange {exchange!r}. {did_you_mean(exchange, exchanges)}")
        held = [instrument for instrument in held if instrument.exchange == exchange]
    names = [name for text in as_list(symbols) for name in text.split(",")]
    return list(dict.fromkeys(match for name in names for match in _matches(warehouse, held, name.strip(), exchange)))


def _matches(warehouse: Warehouse, held: list[Instrument], symbol: str, exchange: str | None) -> list[Instrument]:
    matches = [instrument for instrument in held if instrument.symbol == symbol] or [
        instrument for instrument in held if fnmatchcase(instrument.symbol.upper(), symbol.upper())
    ]
    if len({instrument.exchange for instrument in matches}) > 1:
        # An exchange of which only funding or rules are held is no candidate.
        priced = [one for one in matches if any(held_ranges(warehouse, one, kind) for kind in ("bars", "book"))]
        matches = priced or matches
    if len(exchanges := sorted({instrument.exchange for instrument in matches})) > 1:
        raise InputError(f"{symbol} is held for {' and '.join(exchanges)}. Choose one with --exchange.")
    if matches:
        return matches
    if exchange in EXCHANGE_NAMES and not is_pattern(symbol):
        return [load_exchange(exchange).instrument(symbol)]
    hint = f" {did_you_mean(symbol, [instrument.symbol for instrument in held[:200]])}" if held else ""
    raise DataError(
        f"{warehouse.path} holds no data for {f'{exchange} ' if exchange else ''}{symbol}.{hint}\n"
        f"Get it with: tapehouse ingest {exchange if exchange in EXCHANGE_NAMES else 'EXCHANGE'} "
        f"{quote(symbol) if is_pattern(symbol) else symbol} --from DAY --to DAY"
    )


def held_ranges(warehouse: Warehouse, instrument: Instrument, kind: str) -> list[Span]:
    """The merged ranges held of a dataset, or of `bars` from any source."""
    datasets = ("trades", "klines") if kind == "bars" else (kind,)
    with warehouse.connect() as connection:
        rows = connection.execute(
            f"SELECT start_ms, end_ms FROM coverage WHERE {catalog.is_instrument(instrument)}"
            f" AND dataset IN ({', '.join(map(quote, datasets))})"
        ).fetchall()
    return merge(Span(*row).widened(MINUTE_MS if kind == "bars" else 1) for row in rows)


def read_bars(
    warehouse: Warehouse, instrument: Instrument, start_ms: int, end_ms: int, *, lazy_flow: bool = False
) -> Bars:
    """1m bars, unpadded. With `lazy_flow` the flow columns are read when first used."""

    def read(columns: str) -> Columns:
        return _read(warehouse, instrument, "stored_bars", columns, f"NOT is_hidden AND {Span(start_ms, end_ms).sql()}")

    def read_flow() -> Flow:
        later = read(f"timestamp_ms, {_FLOW_COLUMNS}")
        if not np.array_equal(later["timestamp_ms"], time_ms):
            raise DataError(f"The bars of {instrument} changed in the warehouse during the run. Run it again.")
        return Flow(*(later[name] for name in Flow._fields))

    bars = read("timestamp_ms, open, high, low, close, volume" + ("" if lazy_flow else f", {_FLOW_COLUMNS}"))
    time_ms = bars["timestamp_ms"]
    flow = read_flow if lazy_flow else Flow(*(bars[name] for name in Flow._fields))
    return Bars(time_ms, bars["open"], bars["high"], bars["low"], bars["close"], bars["volume"], flow)


def read_marks(warehouse: Warehouse, instrument: Instrument, start_ms: int, end_ms: int) -> Bars:
    columns = "timestamp_ms, open, high, low, close"
    marks = _read(warehouse, instrument, "stored_marks", columns, Span(start_ms, end_ms).sql())
    no_volume = np.zeros(len(marks["timestamp_ms"]))
    return Bars(marks["timestamp_ms"], marks["open"], marks["high"], marks["low"], marks["close"], no_volume)


def read_funding(warehouse: Warehouse, instrument: Instrument, start_ms: int, end_ms: int) -> Readings:
    rows = _read(warehouse, instrument, "stored_funding", "timestamp_ms, rate", Span(start_ms, end_ms).sql())
    return Readings(column(rows["timestamp_ms"], np.int64), column(rows["rate"]))


def read_open_interest(warehouse: Warehouse, instrument: Instrument, start_ms: int, end_ms: int) -> Readings:
    """In base coin, by when each reading became known."""
    columns, condition = "known_ms AS timestamp_ms, open_interest", Span(start_ms, end_ms).sql("known_ms")
    rows = _read(warehouse, instrument, "stored_open_interest", columns, condition)
    return Readings(column(rows["timestamp_ms"], np.int64), column(rows["open_interest"]))


def read_liquidations(warehouse: Warehouse, instrument: Instrument, start_ms: int, end_ms: int) -> Tape:
    """`is_buyer_maker` marks a forced sell."""
    columns = "timestamp_ms, price, quantity, is_forced_sell AS is_buyer_maker"
    return _tape(_read(warehouse, instrument, "stored_liquidations", columns, Span(start_ms, end_ms).sql()))


@dataclass(frozen=True)
class WarehouseTape:
    """A `TapeSource`. Each read is one query, so ask for many minutes at once."""

    warehouse: Warehouse
    instrument: Instrument

    def read(self, minutes_ms: Ints) -> Tape:
        runs = merge((minute, minute + MINUTE_MS) for minute in minutes_ms.tolist()) or [Span(0, 0)]
        with self.warehouse.connect() as connection:
            its_rows = f"instrument_id = {catalog.find_id(connection, self.instrument) or 0}"
            scans = _scans(connection, its_rows, runs) if len(runs) > 1 else runs
            # Only a plain range lets DuckDB pass over the stored rows around it.
            rows = " UNION ALL ".join(f"FROM unpacked_trades WHERE {its_rows} AND {scan.sql()}" for scan in scans)
            is_wanted = f"timestamp_ms // {MINUTE_MS} IN (SELECT unnest('{(minutes_ms // MINUTE_MS).tolist()}'::INT[]))"
            return _tape(fetch_in_order(connection, f"({rows})", TAPE_COLUMNS, "true" if scans == runs else is_wanted))


def _scans(connection: Connection, its_rows: str, runs: list[Span]) -> list[Span]:
    """`runs`, joined wherever the trades between two of them cost less to read than another scan does to start."""
    whole = Span(runs[0].start_ms, runs[-1].end_ms)
    [(trades_a_ms,)] = connection.execute(
        "SELECT coalesce(sum(row_count) / sum(end_ms - start_ms), 0) FROM stored_coverage"
        f" WHERE {its_rows} AND dataset = 'trades' AND {whole.widened(DAY_MS).sql('start_ms')}"
    ).fetchall()
    gaps = [gap for gap in subtract(whole, runs) if gap.length_ms * trades_a_ms > _TRADES_WORTH_A_SCAN]
    return subtract(whole, nlargest(_MOST_SCANS - 1, gaps, key=attrgetter("length_ms")))


def _read(warehouse: Warehouse, instrument: Instrument, table: str, columns: str, condition: str) -> Columns:
    with warehouse.connect() as connection:
        instrument_id = catalog.find_id(connection, instrument) or 0
        return fetch_in_order(connection, table, columns, f"instrument_id = {instrument_id} AND {condition}")


def _tape(rows: Columns) -> Tape:
    return Tape(
        column(rows["timestamp_ms"], np.int64),
        column(rows["price"]),
        column(rows["quantity"]),
        column(rows["is_buyer_maker"], np.bool_),
    )
