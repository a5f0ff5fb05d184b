"""Days that a server does not have, remembered so that every backtest need not ask again."""

from __future__ import annotations

from collections.abc import Mapping

from tapehouse.core.instrument import Instrument
from tapehouse.core.times import DAY_MS
from tapehouse.warehouse import catalog
from tapehouse.warehouse.access import Connection, quote
from tapehouse.warehouse.spans import now_ms

_LATEST_ARRIVAL_MS = 10 * DAY_MS  # daily files have come a week late


def remember_unpublished(
    connection: Connection, exchange: str, dataset: str, days_by_symbol: Mapping[str, list[int]], base_url: str | None
) -> None:
    for symbol, days_ms in days_by_symbol.items():
        settled = [day_ms for day_ms in days_ms if day_ms < now_ms() - _LATEST_ARRIVAL_MS]
        connection.execute(
            f"""
            INSERT INTO stored_unpublished
            SELECT {quote(exchange)}, {quote(symbol)}, {quote(dataset)}, unnest('{settled}'::BIGINT[]),
                {quote(base_url or "")}
            EXCEPT FROM stored_unpublished
            """
        )


def unpublished_days(connection: Connection, instrument: Instrument, dataset: str, server: str | None) -> set[int]:
    """By the word of `server`, which is empty for the exchange's own; or of any, if it is None."""
    rows = connection.execute(
        f"SELECT day_ms FROM stored_unpublished WHERE {catalog.is_instrument(instrument)}"
        f" AND dataset = {quote(dataset)} AND {'true' if server is None else f'base_url = {quote(server)}'}"
    ).fetchall()
    return {day_ms for (day_ms,) in rows}
