"""Puts parcels into the warehouse, each with its bars and coverage in one transaction."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from tapehouse.core.instrument import Instrument
from tapehouse.core.times import MINUTE_MS
from tapehouse.warehouse import catalog
from tapehouse.warehouse.access import Connection, transaction
from tapehouse.warehouse.columns import TAPE_COLUMNS, Columns, fetch_in_order
from tapehouse.warehouse.coverage import Coverage, Extent
from tapehouse.warehouse.datasets import DATASETS, Landed, Parcel
from tapehouse.warehouse.inserting import insert_batches
from tapehouse.warehouse.minutes import BarBuilder, build_bars, without_noise
from tapehouse.warehouse.ordering import consume_in_order
from tapehouse.warehouse.spans import ALL_TIME, Span, intersect, merge, subtract
from tapehouse.warehouse.warehouse import Warehouse


def land(warehouse: Warehouse, parcel: Parcel) -> Landed:
    """Land all of the parcel or, raising `DataError`, none of it."""

    def write(batches: Iterator[Columns]) -> Landed:
        with warehouse.connect(write=True) as connection, transaction(connection):
            series = _Series(connection, catalog.register(connection, parcel.instrument), parcel.span)
            return series.land(parcel, batches)

    return consume_in_order(parcel, write)


def erase(warehouse: Warehouse, instrument: Instrument, dataset: str, span: Span = ALL_TIME) -> int:
    """Delete a range of one dataset, with its coverage and the bars built from it. Gives the number of rows."""
    with warehouse.connect(write=True) as connection, transaction(connection):
        instrument_id = catalog.find_id(connection, instrument)
        return 0 if instrument_id is None else _Series(connection, instrument_id, None).erase(dataset, span)


def as_klines(trades: Parcel) -> Parcel:
    """The parcel's 1m bars, without the trades."""

    def build(batches: Iterator[Columns]) -> list[Columns]:
        builder = BarBuilder()
        for batch in batches:
            builder.add(_with_quantity(trades, batch))
        return list(builder.finish())

    bars = consume_in_order(trades, build)
    return replace(trades, dataset="klines", read=lambda: bars)


def _with_quantity(parcel: Parcel, trades: Columns) -> Columns:
    """As the `base_quantity` macro reads a stored trade."""
    if not parcel.in_contracts:
        return trades | {"quantity": trades["size"]}
    face_value = trades["size"] * parcel.instrument.contract_size
    quantity = face_value / trades["price"] if parcel.instrument.market == "inverse" else face_value
    return trades | {"quantity": quantity, "contracts": trades["size"]}


class _Series:
    """One instrument's stored data, inside a transaction."""

    def __init__(self, connection: Connection, instrument_id: int, near: Span | None) -> None:
        self._connection = connection
        self._id = instrument_id
        self._coverage = Coverage(connection, instrument_id, near)

    def land(self, parcel: Parcel, batches: Iterator[Columns]) -> Landed:
        held = self._coverage.held(parcel.dataset)
        # What a parcel replaces is known only once it is read, so the rows held before are told by their row ids.
        last_old_row = self._last_row(parcel.dataset, parcel.span or ALL_TIME) if held else None
        extent, builder = Extent(parcel), BarBuilder()
        has_trade_ids = parcel.dataset == "trades"

        def prepared() -> Iterator[Columns]:
            nonlocal has_trade_ids
            for batch in batches:
                if parcel.dataset == "trades":
                    builder.add(_with_quantity(parcel, batch))
                    if "agg_trade_id" not in batch:
                        has_trade_ids = False
                        batch = batch | {"agg_trade_id": extent.rows_by_day.total() + np.arange(len(batch["size"]))}
                elif "buy_volume" in batch and "sell_volume" not in batch:
                    batch = batch | {
                        "sell_volume": without_noise(batch["volume"] - batch["buy_volume"], batch["volume"])
                    }
                extent.add(batch["timestamp_ms"])
                yield batch

        self._insert(DATASETS[parcel.dataset].table, prepared(), _defaults(parcel))
        covered = extent.covered()
        is_authority = parcel.span is not None and not parcel.may_be_excerpt
        replaced = covered if is_authority else extent.runs
        if last_old_row is not None:
            cut_edges = set() if is_authority else _cut_edges(covered, held)
            self._drop_old(
                parcel.dataset, last_old_row, intersect(replaced, held), is_authority, cut_edges, has_trade_ids
            )
        if parcel.dataset == "trades":
            self._replace_trade_bars(replaced, held, builder.finish())
        self._coverage.add(parcel, covered, extent.rows_by_day, has_trade_ids)
        if parcel.dataset in ("trades", "klines") and intersect(
            _minutes(covered), self._coverage.held("klines" if parcel.dataset == "trades" else "trades")
        ):
            self._choose_bars(Span(covered[0].start_ms, covered[-1].end_ms))
        instrument = parcel.instrument
        rows = extent.rows_by_day.total()
        return Landed(instrument.exchange, instrument.symbol, parcel.dataset, parcel.source, rows, covered)

    def erase(self, name: str, span: Span) -> int:
        dataset = DATASETS[name]
        held = self._coverage.held(name)
        [(rows,)] = self._connection.execute(
            f"DELETE FROM {dataset.table} WHERE {dataset.rows_of(self._id)} AND {span.sql()}"
        ).fetchall()
        self._coverage.remove(name, span)
        if name == "trades":
            self._replace_trade_bars([span], held, [])
        if name in ("trades", "klines"):
            self._choose_bars(span)
        return int(rows)

    def _insert(self, table: str, batches: Iterable[Columns], defaults: dict[str, str]) -> None:
        insert_batches(self._connection, table, batches, defaults | {"instrument_id": str(self._id)})

    def _last_row(self, name: str, span: Span) -> int | None:
        dataset = DATASETS[name]
        [(row,)] = self._connection.execute(
            f"SELECT max(rowid) FROM {dataset.table} WHERE {dataset.rows_of(self._id)} AND {span.sql()}"
        ).fetchall()
        return None if row is None else int(row)

    def _drop_old(
        self, name: str, last_old_row: int, spans: list[Span], is_authority: bool, cut_edges: set[int], has_ids: bool
    ) -> None:
        dataset = DATASETS[name]
        for span in spans:
            rows = f"{dataset.table} WHERE {dataset.rows_of(self._id)} AND {span.sql()}"
            condition = f"rowid <= {last_old_row}"
            if name != "trades" and not is_authority:
                condition += f" AND timestamp_ms IN (SELECT timestamp_ms FROM {rows} AND rowid > {last_old_row})"
            elif name == "trades":
                for edge_ms in cut_edges & {span.start_ms, span.end_ms - 1}:
                    condition += "".join(
                        f" AND rowid <> {row}" for row in self._cut_off(edge_ms, last_old_row, has_ids)
                    )
            self._connection.execute(f"DELETE FROM {rows} AND {condition}")

    def _cut_off(self, time_ms: int, last_old_row: int, has_ids: bool) -> list[int]:
        """A file may stop in the middle of a millisecond. These are the trades held of it that the file lacks."""
        identity = "agg_trade_id" if has_ids else "(microseconds, nanoseconds, price, size, is_buyer_maker)"
        trades = self._connection.execute(
            f"SELECT rowid, {identity}, size FROM stored_trades"
            f" WHERE instrument_id = {self._id} AND timestamp_ms = {time_ms} ORDER BY rowid"
        ).fetchall()
        brought = Counter(trade for row, trade, _ in trades if row > last_old_row)
        lacking, unmatched_size = [], 0.0
        for row, trade, size in trades:
            if row <= last_old_row and not brought[trade]:
                lacking.append(row)
                unmatched_size += size
            elif row <= last_old_row:
                brought[trade] -= 1
        # The same volume under other ids is the same trades, aggregated in another way.
        new_size = sum(size for row, trade, size in trades if row > last_old_row and brought[trade])
        return [] if len(lacking) != brought.total() and math.isclose(unmatched_size, new_size) else lacking

    def _replace_trade_bars(self, spans: list[Span], held: list[Span], bars: Iterable[Columns]) -> None:
        """Minutes that the new trades share with older ones are built again from what is now stored."""
        for span in intersect(_minutes(spans), _minutes(held)):
            self._delete_trade_bars(span)
        self._insert("stored_bars", bars, {"is_from_trades": "true"})
        edges = [Span(time_ms, time_ms + 1) for span in spans for time_ms in (span.start_ms, span.end_ms - 1)]
        for span in intersect(_minutes(edges), _minutes(held)):
            self._delete_trade_bars(span)
            columns = f"""
                {TAPE_COLUMNS}, trade_count, stored_trades.is_buyer_maker IS NOT NULL AS is_side_known,
                if(contract_size IS NULL, 'NaN'::DOUBLE, size) AS contracts
            """
            condition = f"instrument_id = {self._id} AND {span.sql()}"
            trades = fetch_in_order(self._connection, "stored_trades", columns, condition)
            if len(trades["price"]):
                self._insert("stored_bars", [build_bars(trades)], {"is_from_trades": "true"})

    def _delete_trade_bars(self, span: Span) -> None:
        self._connection.execute(
            f"DELETE FROM stored_bars WHERE instrument_id = {self._id} AND is_from_trades AND {span.sql()}"
        )

    def _choose_bars(self, span: Span) -> None:
        """Trades hide a kline where all of its minute is held. Elsewhere a kline hides the bar of a part."""
        span = span.widened(MINUTE_MS)
        lacking = _minutes(subtract(span, self._coverage.held("trades")))
        values = ", ".join(f"({start_ms}, {end_ms})" for start_ms, end_ms in lacking or [Span(0, 0)])
        rows = f"instrument_id = {self._id} AND {span.sql()}"
        is_whole = f"""NOT EXISTS (
            FROM (VALUES {values}) AS lacking (start_ms, end_ms)
            WHERE timestamp_ms >= start_ms AND timestamp_ms < end_ms
        )"""
        has_kline = f"timestamp_ms IN (SELECT timestamp_ms FROM stored_bars WHERE {rows} AND NOT is_from_trades)"
        self._connection.execute(
            f"""
            UPDATE stored_bars SET is_hidden = NOT is_hidden
            WHERE {rows} AND is_hidden <> if(is_from_trades, {has_kline} AND NOT ({is_whole}), {is_whole})
            """
        )


def _minutes(spans: Iterable[Span]) -> list[Span]:
    return merge(span.widened(MINUTE_MS) for span in spans)


def _cut_edges(covered: list[Span], held: list[Span]) -> set[int]:
    """The first and last milliseconds of new ranges, where what is held carries on beyond them."""
    beyond = [(span.start_ms, span.start_ms - 1) for span in covered] + [
        (span.end_ms - 1, span.end_ms) for span in covered
    ]
    return {
        edge_ms for edge_ms, outside_ms in beyond if any(span.start_ms <= outside_ms < span.end_ms for span in held)
    }


def _defaults(parcel: Parcel) -> dict[str, str]:
    """SQL for the columns that the parcel's rows may lack."""
    if parcel.dataset != "trades":
        return {}
    return {
        "microseconds": "0",
        "nanoseconds": "0",
        "trade_count": "1",
        "contract_size": f"'{parcel.instrument.contract_size!r}'::DOUBLE" if parcel.in_contracts else "NULL",
        "is_inverse": str(parcel.in_contracts and parcel.instrument.market == "inverse"),
    }
