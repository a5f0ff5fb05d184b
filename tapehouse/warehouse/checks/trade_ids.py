"""Trades that are missing or doubled, by their ids."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tapehouse.core.market import Ints
from tapehouse.core.times import DAY_MS
from tapehouse.warehouse.access import Connection
from tapehouse.warehouse.checks.faults import Fault, counted
from tapehouse.warehouse.columns import fetch_in_order
from tapehouse.warehouse.spans import Span
from tapehouse.warehouse.status import Series

# Binance's futures leave insurance-fund and ADL trades out of their raw trades, a few ids at a time.
_SKIPPING_EXCHANGES = ("binance-um", "binance-cm")
_LONGEST_SKIP = 50


class _Range(NamedTuple):
    """The trades of one row of the coverage."""

    start_ms: int
    end_ms: int
    source: str
    trades: int
    first_id: int
    last_id: int
    id_sum: int

    @property
    def is_consecutive(self) -> bool:
        """The sum shows a gap and a duplicate that leave the count right."""
        is_counted = self.trades == self.last_id - self.first_id + 1
        return is_counted and 2 * self.id_sum == self.trades * (self.first_id + self.last_id)


def find_id_faults(connection: Connection, series: Series, span: Span) -> Iterator[Fault]:
    rows = connection.execute(
        f"""
        SELECT start_ms, end_ms, source, count(*), min(agg_trade_id), max(agg_trade_id), sum(agg_trade_id)
        FROM stored_trades AS trades
        JOIN stored_coverage AS held
            ON timestamp_ms // {DAY_MS} = start_ms // {DAY_MS} AND timestamp_ms >= start_ms AND timestamp_ms < end_ms
        WHERE trades.instrument_id = {series.instrument_id} AND {span.widened(DAY_MS).sql()}
            AND held.instrument_id = {series.instrument_id} AND dataset = 'trades' AND has_trade_ids
        GROUP BY ALL ORDER BY start_ms
        """
    ).fetchall()
    before = None
    for held in map(_Range._make, rows):
        may_skip = series.instrument.exchange in _SKIPPING_EXCHANGES and "aggtrades" not in held.source.lower()
        allowed = _LONGEST_SKIP if may_skip else 0
        if not held.is_consecutive:
            yield from _within(connection, series.instrument_id, Span(held.start_ms, held.end_ms), allowed)
        elif before and before.is_consecutive and before.end_ms == held.start_ms:
            # A leap beyond what both days hold is another way of numbering, as from aggregated to raw trades.
            lost = held.first_id - before.last_id - 1
            if allowed < lost <= 10 * (before.trades + held.trades):
                detail = f"{counted(lost, 'id')} missing around midnight, after {before.last_id}"
                yield Fault("trade_id_gap", Span(held.start_ms - 1, held.start_ms + 1), detail)
        before = held


def _within(connection: Connection, instrument_id: int, span: Span, allowed: int) -> Iterator[Fault]:
    condition = f"instrument_id = {instrument_id} AND {span.sql()}"
    trades = fetch_in_order(connection, "stored_trades", "timestamp_ms, agg_trade_id", condition)
    order = np.argsort(trades["agg_trade_id"], stable=True)
    ids, time_ms = trades["agg_trade_id"][order], trades["timestamp_ms"][order]
    lost = np.diff(ids) - 1

    def around(rows: Ints) -> Span:
        times = time_ms[np.concatenate([rows, rows + 1])]
        return Span(int(times.min()), int(times.max()) + 1)

    if (repeats := np.flatnonzero(lost < 0)).size:
        detail = f"{counted(len(repeats), 'trade')} with another's id, the first {ids[repeats[0]]}"
        yield Fault("duplicates", around(repeats), detail)
    # Where most ids are apart, the source does not number its trades one by one.
    if (gaps := np.flatnonzero(lost > allowed)).size and 2 * len(gaps) <= len(lost):
        detail = f"{counted(int(lost[gaps].sum()), 'id')} missing in {counted(len(gaps), 'gap')}, after {ids[gaps[0]]}"
        yield Fault("trade_id_gap", around(gaps), detail)
