"""Puts parcels into the warehouse, each with its bars and coverage in one transaction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tapehouse.core.buckets import without_noise
from tapehouse.core.instrument import Instrument
from tapehouse.warehouse import catalog
from tapehouse.warehouse.access import transaction
from tapehouse.warehouse.columns import Columns, join
from tapehouse.warehouse.coverage import Coverage, Extent
from tapehouse.warehouse.datasets import DATASETS, Landed, Parcel
from tapehouse.warehouse.exchanges.units import in_coin
from tapehouse.warehouse.inserting import insert_batches
from tapehouse.warehouse.minutes import BarBuilder
from tapehouse.warehouse.ordering import consume_in_order
from tapehouse.warehouse.replacing import OldRows
from tapehouse.warehouse.spans import ALL_TIME, Span, days_of, merge
from tapehouse.warehouse.stored_bars import StoredBars
from tapehouse.warehouse.warehouse import Warehouse


def land(warehouse: Warehouse, parcel: Parcel) -> Landed:
    """Land all of the parcel or, raising `DataError`, none of it."""

    def write(batches: Iterator[Columns]) -> Landed:
        with warehouse.connect(write=True) as connection, transaction(connection):
            instrument_id = catalog.register(connection, parcel.instrument)
            coverage = Coverage(connection, instrument_id, parcel.span or ALL_TIME)
            held = coverage.held(parcel.dataset)
            old_rows = OldRows(connection, instrument_id, parcel, held)
            arrival = _Arrival(parcel)
            constants = _constants(parcel, instrument_id)
            insert_batches(connection, DATASETS[parcel.dataset].table, map(arrival.prepare, batches), constants)
            extent = arrival.extent
            old_rows.drop(extent)
            coverage.add([extent])
            bars = StoredBars(connection, instrument_id, coverage)
            if parcel.dataset == "trades":
                bars.replace(extent.replaced(), held, arrival.bars.finish())
            bars.choose_after_landing(parcel.dataset, extent.covered())
            return extent.landed()

    return consume_in_order(parcel, write)


class Loaded(NamedTuple):
    """A parcel read into memory, which trades are too many for."""

    extent: Extent
    batches: list[Columns]


def load(parcel: Parcel) -> Loaded:
    def keep(batches: Iterator[Columns]) -> Loaded:
        arrival = _Arrival(parcel)
        return Loaded(arrival.extent, list(map(arrival.prepare, batches)))

    return consume_in_order(parcel, keep)


def land_together(warehouse: Warehouse, loads: Sequence[Loaded]) -> list[Landed]:
    """Land parcels of one instrument and dataset. If all are new days, they share their statements."""
    extents, batches = [each.extent for each in loads], [batch for each in loads for batch in each.batches]
    first = extents[0].parcel
    covered = [span for extent in extents for span in extent.covered()]
    days = [day_ms for extent in extents for day_ms in extent.days()]
    if len(loads) > 1 and batches and len(days) == len(set(days)) and len({tuple(batch) for batch in batches}) == 1:
        with warehouse.connect(write=True) as connection, transaction(connection):
            instrument_id = catalog.register(connection, first.instrument)
            coverage = Coverage(connection, instrument_id, Span(min(days), max(days) + 1))
            if days_of(coverage.held(first.dataset)).isdisjoint(days):
                constants = _constants(first, instrument_id)
                insert_batches(connection, DATASETS[first.dataset].table, [join(*batches)], constants)
                coverage.add(extents)
                StoredBars(connection, instrument_id, coverage).choose_after_landing(first.dataset, merge(covered))
                return [extent.landed() for extent in extents]
    return [land(warehouse, replace(extent.parcel, read=batches.copy)) for extent, batches in loads]


def erase(warehouse: Warehouse, instrument: Instrument, dataset: str, span: Span = ALL_TIME) -> int:
    """Delete a range of one dataset, with its coverage and the bars built from it. Gives the number of rows."""
    with warehouse.connect(write=True) as connection, transaction(connection):
        if (instrument_id := catalog.find_id(connection, instrument)) is None:
            return 0
        coverage = Coverage(connection, instrument_id, span)
        held, stored = coverage.held(dataset), DATASETS[dataset]
        [(rows,)] = connection.execute(
            f"DELETE FROM {stored.table} WHERE {stored.rows_of(instrument_id)} AND {span.sql()}"
        ).fetchall()
        coverage.remove(dataset, span)
        bars = StoredBars(connection, instrument_id, coverage)
        if dataset == "trades":
            bars.replace([span], held, [])
        if dataset in ("trades", "klines"):
            bars.choose(span)
        return int(rows)


def as_klines(trades: Parcel) -> Parcel:
    """The parcel's 1m bars, without the trades."""

    def build(batches: Iterator[Columns]) -> list[Columns]:
        builder = BarBuilder()
        for batch in batches:
            builder.add(_with_quantity(trades, batch))
        return list(builder.finish())

    bars = consume_in_order(trades, build)
    return replace(trades, dataset="klines", read=bars.copy)


class _Arrival:
    """Turns a parcel's batches into stored rows, and keeps what is needed of them afterwards."""

    def __init__(self, parcel: Parcel) -> None:
        self._parcel = parcel
        self.extent = Extent(parcel)
        self.bars = BarBuilder()

    def prepare(self, batch: Columns) -> Columns:
        rows_before = self.extent.rows_by_day.total()
        self.extent.add(batch)
        batch = dict(batch)
        if self._parcel.dataset == "trades":
            self.bars.add(_with_quantity(self._parcel, batch))
            if "agg_trade_id" not in batch:
                batch["agg_trade_id"] = np.arange(rows_before, rows_before + len(batch["size"]))
            _pack(batch)
        elif "buy_volume" in batch and "sell_volume" not in batch:
            batch["sell_volume"] = without_noise(batch["volume"] - batch["buy_volume"], batch["volume"])
        return batch


def _pack(trades: Columns) -> None:
    """Make the columns of `stored_trades` that hold two values each."""
    fine_time, tally = trades["fine_time"], trades["tally"] = np.empty((2, len(trades["size"])), np.int32)
    np.multiply(trades.pop("nanoseconds", 0), 1000, out=fine_time, dtype=np.int32)
    fine_time += trades.pop("microseconds", 0)
    np.multiply(trades.pop("trade_count", 1), 2, out=tally, casting="unsafe")
    tally += trades.pop("is_buyer_maker")
    if "is_side_known" in trades:
        tally[~trades.pop("is_side_known")] *= -1


def _with_quantity(parcel: Parcel, trades: Columns) -> Columns:
    size = trades["size"]
    if not parcel.in_contracts:
        return trades | {"quantity": size}
    return trades | {"quantity": in_coin(size, trades["price"], parcel.instrument), "contracts": size}


def _constants(parcel: Parcel, instrument_id: int) -> dict[str, str]:
    """SQL for the columns that are the same in all of the parcel's rows."""
    constants = {"instrument_id": str(instrument_id)}
    if parcel.dataset == "trades":
        instrument = parcel.instrument
        multiplier = parcel.in_contracts * instrument.contract_size * (-1 if instrument.market == "inverse" else 1)
        constants["multiplier"] = f"'{multiplier!r}'::DOUBLE"
    return constants
