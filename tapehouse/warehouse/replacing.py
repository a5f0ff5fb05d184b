"""Deletes the rows that a parcel takes the place of."""

from __future__ import annotations

import math
from collections import Counter

from tapehouse.warehouse.access import Connection
from tapehouse.warehouse.coverage import Extent
from tapehouse.warehouse.datasets import DATASETS, Parcel
from tapehouse.warehouse.spans import ALL_TIME, Span, intersect


class OldRows:
    """What a parcel replaces is known only once it has been inserted, so the rows before it are told by row id."""

    def __init__(self, connection: Connection, instrument_id: int, parcel: Parcel, held: list[Span]) -> None:
        self._connection, self._parcel, self._held = connection, parcel, held
        dataset = DATASETS[parcel.dataset]
        self._rows = f"{dataset.table} WHERE {dataset.rows_of(instrument_id)}"
        self._last_row = -1
        if held:
            query = f"SELECT coalesce(max(rowid), -1) FROM {self._rows} AND {(parcel.span or ALL_TIME).sql()}"
            [(self._last_row,)] = connection.execute(query).fetchall()

    def drop(self, extent: Extent) -> None:
        cut_edges = self._cut_edges(extent)
        for span in intersect(extent.replaced(), self._held):
            rows, spared = f"{self._rows} AND {span.sql()}", ""
            if not self._parcel.is_authority and self._parcel.dataset == "trades":
                for edge_ms in cut_edges & {span.start_ms, span.end_ms - 1}:
                    if lacking := self._cut_off(edge_ms, extent.has_trade_ids):
                        spared += f" AND rowid NOT IN ({', '.join(map(str, lacking))})"
            elif not self._parcel.is_authority:
                spared = f" AND timestamp_ms IN (SELECT timestamp_ms FROM {rows} AND rowid > {self._last_row})"
            self._connection.execute(f"DELETE FROM {rows} AND rowid <= {self._last_row}{spared}")

    def _cut_edges(self, extent: Extent) -> set[int]:
        """The first and last milliseconds of the new ranges, which the parcel may hold only a part of.

        Without ids a corrected trade looks like another one, so only edges that held data runs on beyond count.
        """

        def may_be_cut(beyond_ms: int) -> bool:
            return extent.has_trade_ids or any(span.start_ms <= beyond_ms < span.end_ms for span in self._held)

        firsts = {span.start_ms for span in extent.covered() if may_be_cut(span.start_ms - 1)}
        return firsts | {span.end_ms - 1 for span in extent.covered() if may_be_cut(span.end_ms)}

    def _cut_off(self, time_ms: int, has_ids: bool) -> list[int]:
        """A file may stop in the middle of a millisecond. These are the trades held of it that the file lacks."""
        identity = "agg_trade_id" if has_ids else "(fine_time, price, size, tally)"
        trades = self._connection.execute(
            f"SELECT rowid, {identity}, size * price FROM {self._rows} AND timestamp_ms = {time_ms} ORDER BY rowid"
        ).fetchall()
        old = [(row, trade, value) for row, trade, value in trades if row <= self._last_row]
        new = [(trade, value) for row, trade, value in trades if row > self._last_row]
        unmatched, lacking = Counter(trade for trade, _ in new), []
        for row, trade, _ in old:
            if unmatched[trade]:
                unmatched[trade] -= 1
            else:
                lacking.append(row)
        # The same value under unrelated ids is the same trades, aggregated or numbered in another way.
        is_same_value = math.isclose(sum(value for _, _, value in old), sum(value for _, value in new))
        ids_run_on = has_ids and any(trade - 1 in unmatched or trade + 1 in unmatched for _, trade, _ in old)
        return [] if is_same_value and not ids_run_on else lacking
