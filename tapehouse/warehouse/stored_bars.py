"""Keeps `stored_bars` in step with the trades, and decides which bar of a minute is shown."""

from __future__ import annotations

from collections.abc import Iterable

from tapehouse.core.times import MINUTE_MS
from tapehouse.warehouse.access import Connection
from tapehouse.warehouse.columns import TAPE_COLUMNS, Columns, fetch_in_order
from tapehouse.warehouse.coverage import Coverage
from tapehouse.warehouse.inserting import insert_batches
from tapehouse.warehouse.minutes import build_bars
from tapehouse.warehouse.spans import Span, intersect, merge, subtract

_RIVALS = {"trades": "klines", "klines": "trades"}
_TRADE_COLUMNS = f"""
    {TAPE_COLUMNS}, trade_count, unpacked_trades.is_buyer_maker IS NOT NULL AS is_side_known,
    if(contract_size IS NULL, 'NaN'::DOUBLE, size) AS contracts
"""


class StoredBars:
    """One instrument's bars, inside a transaction."""

    def __init__(self, connection: Connection, instrument_id: int, coverage: Coverage) -> None:
        self._connection, self._id, self._coverage = connection, instrument_id, coverage

    def replace(self, spans: list[Span], held_before: list[Span], bars: Iterable[Columns]) -> None:
        """Put `bars` in the place of those built from the trades of `spans`.

        A minute that those share with other trades is built again from what is now stored.
        """
        for span in intersect(_minutes(spans), _minutes(held_before)):
            self._delete(span)
        self._insert(bars)
        cuts = [Span(time_ms, time_ms + 1) for span in spans for time_ms in span if time_ms % MINUTE_MS]
        for span in intersect(_minutes(cuts), _minutes(held_before)):
            self._delete(span)
            trades = fetch_in_order(self._connection, "unpacked_trades", _TRADE_COLUMNS, self._within(span))
            if len(trades["price"]):
                self._insert([build_bars(trades)])

    def choose_after_landing(self, dataset: str, covered: list[Span]) -> None:
        if dataset in _RIVALS and (shared := intersect(_minutes(covered), self._coverage.held(_RIVALS[dataset]))):
            self.choose(Span(shared[0].start_ms, shared[-1].end_ms))

    def choose(self, span: Span) -> None:
        """Trades hide a kline where all of its minute is held. Elsewhere a kline hides the bar of a part."""
        span = span.widened(MINUTE_MS)
        lacking = _minutes(subtract(span, self._coverage.held("trades"))) or [Span(0, 0)]
        is_part = f"""EXISTS (
            FROM (VALUES {", ".join(f"({start}, {end})" for start, end in lacking)}) AS lacking (start_ms, end_ms)
            WHERE timestamp_ms >= start_ms AND timestamp_ms < end_ms
        )"""
        klines = f"SELECT timestamp_ms FROM stored_bars WHERE {self._within(span)} AND NOT is_from_trades"
        self._connection.execute(
            f"""
            UPDATE stored_bars SET is_hidden = NOT is_hidden
            WHERE {self._within(span)}
                AND is_hidden <> if(is_from_trades, {is_part} AND timestamp_ms IN ({klines}), NOT {is_part})
            """
        )

    def _within(self, span: Span) -> str:
        return f"instrument_id = {self._id} AND {span.sql()}"

    def _insert(self, bars: Iterable[Columns]) -> None:
        insert_batches(
            self._connection, "stored_bars", bars, {"instrument_id": str(self._id), "is_from_trades": "true"}
        )

    def _delete(self, span: Span) -> None:
        self._connection.execute(f"DELETE FROM stored_bars WHERE {self._within(span)} AND is_from_trades")


def _minutes(spans: Iterable[Span]) -> list[Span]:
    return merge(span.widened(MINUTE_MS) for span in spans)
