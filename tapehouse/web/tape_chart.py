"""The recorded trades around a simulated trade's entry and exit."""

from __future__ import annotations

import numpy as np

from tapehouse.analytics.page import BAD, GOOD, INK
from tapehouse.analytics.thinning import extreme_rows
from tapehouse.core.errors import InputError
from tapehouse.core.instrument import Instrument
from tapehouse.core.market import Tape
from tapehouse.core.terminal import jsonable
from tapehouse.core.times import MINUTE_MS, bucket_start, format_day, format_time
from tapehouse.warehouse.reading import WarehouseTape
from tapehouse.warehouse.warehouse import Warehouse

_EITHER_SIDE_MS = MINUTE_MS


def tape_around(warehouse: Warehouse, run_id: str, trade_id: int) -> dict[str, object]:
    """A `title` and `panes`, each with a chart's `traces` or, where no trades are held, a `remark`."""
    with warehouse.connect() as connection:
        trade = connection.execute(
            """
            SELECT exchange, symbol, direction, timestamp_ms, entry_price, exit_ms, exit_price, exit_reason
            FROM trade_snapshots WHERE run_id = ? AND trade_id = ?
            """,
            [run_id, trade_id],
        ).fetchone()
        if not trade:
            raise InputError(f"Run {run_id} has no trade {trade_id}.")
        exchange, symbol, direction, entry_ms, entry_price, exit_ms, exit_price, reason = trade
        instrument = Instrument(exchange, symbol)
        panes = [
            _pane(warehouse, instrument, "Entry", entry_ms, entry_price),
            _pane(warehouse, instrument, f"Exit ({reason})", exit_ms, exit_price),
        ]
    return {"title": f"Trade {trade_id}: {direction} {symbol}", "panes": jsonable(panes)}


def _pane(warehouse: Warehouse, instrument: Instrument, event: str, time_ms: int, price: float) -> dict[str, object]:
    first_ms = bucket_start(time_ms - _EITHER_SIDE_MS, MINUTE_MS)
    tape = WarehouseTape(warehouse, instrument).read(np.arange(first_ms, time_ms + _EITHER_SIDE_MS, MINUTE_MS))
    tape = tape[np.abs(tape.time_ms - time_ms) <= _EITHER_SIDE_MS]
    title = f"{event} at {price:.8g}, {format_time(time_ms)}"
    if not len(tape):
        remark = (
            f"No trades of {instrument} are held for these minutes of {format_day(time_ms)}. Download them under Data."
        )
        return {"title": title, "remark": remark}
    fill = {
        "name": "Fill",
        "x": [time_ms],
        "y": [price],
        "mode": "markers",
        "marker": {"symbol": "x", "size": 12, "color": INK},
    }
    largest = tape.quantity.max()
    sides = (("Takers buy", ~tape.is_buyer_maker, GOOD), ("Takers sell", tape.is_buyer_maker, BAD))
    return {
        "title": title,
        "traces": [*(_prints(name, tape[rows], color, largest) for name, rows, color in sides), fill],
    }


def _prints(name: str, tape: Tape, color: str, largest: float) -> dict[str, object]:
    tape = tape[extreme_rows(tape.price, tape.quantity)]
    return {
        "name": name,
        "x": tape.time_ms,
        "y": tape.price,
        "customdata": tape.quantity,
        "mode": "markers",
        "marker": {
            "color": color,
            "opacity": 0.55,
            "size": 4 + 16 * np.sqrt(tape.quantity / largest),
            "line": {"width": 0},
        },
        "hovertemplate": "%{customdata} at %{y}<br>%{x|%H:%M:%S.%L}",
    }
