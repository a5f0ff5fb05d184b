"""The one definition of a 1m bar."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tapehouse.core.market import Floats
from tapehouse.core.times import MINUTE_MS
from tapehouse.warehouse.columns import Columns, join, take

_DIGITS = 14


class BarBuilder:
    """Takes batches of ordered trades. A minute is summed in one piece, so the batches' sizes change nothing."""

    def __init__(self) -> None:
        self._bars: list[Columns] = []
        self._open_minute: list[Columns] = []

    def add(self, trades: Columns) -> None:
        time_ms = trades["timestamp_ms"]
        second_minute = np.searchsorted(time_ms, (time_ms[0] // MINUTE_MS + 1) * MINUTE_MS)
        last_minute = np.searchsorted(time_ms, time_ms[-1] // MINUTE_MS * MINUTE_MS)
        self._open_minute.append(take(trades, slice(second_minute)))
        if last_minute:
            self._close_minute()
            if last_minute > second_minute:
                self._bars.append(build_bars(take(trades, slice(second_minute, last_minute))))
            self._open_minute = [take(trades, slice(last_minute, None))]

    def finish(self) -> Iterator[Columns]:
        if self._open_minute:
            self._close_minute()
            yield join(*self._bars)

    def _close_minute(self) -> None:
        self._bars.append(build_bars(join(*self._open_minute)))


def build_bars(trades: Columns) -> Columns:
    """From whole minutes of trades, in order. Minutes without trades get no bar.

    `trades` has timestamp_ms, price, quantity and is_buyer_maker, and may have trade_count, contracts and
    is_side_known. One unknown side leaves the minute's buy and sell volume unknown.
    """
    time_ms, price, quantity = trades["timestamp_ms"], trades["price"], trades["quantity"]
    minutes = np.arange(time_ms[0] // MINUTE_MS, time_ms[-1] // MINUTE_MS + 2) * MINUTE_MS
    edges = np.searchsorted(time_ms, minutes)
    is_traded = edges[1:] > edges[:-1]
    first, after_last = edges[:-1][is_traded], edges[1:][is_traded]

    def total(values: Floats) -> Floats:
        return without_noise(np.add.reduceat(values, first))

    sold = quantity * trades["is_buyer_maker"]
    if "is_side_known" in trades:
        sold[~trades["is_side_known"]] = np.nan
    bars = {
        "timestamp_ms": minutes[:-1][is_traded],
        "open": price[first],
        "high": np.maximum.reduceat(price, first),
        "low": np.minimum.reduceat(price, first),
        "close": price[after_last - 1],
        "volume": total(quantity),
        "sell_volume": total(sold),
        "buy_volume": total(np.subtract(quantity, sold, out=sold)),
        "quote_volume": total(np.multiply(quantity, price, out=sold)),
        "trade_count": np.add.reduceat(trades["trade_count"], first) if "trade_count" in trades else after_last - first,
    }
    if "contracts" in trades:
        bars["contracts"] = total(trades["contracts"])
    return bars


def without_noise(values: Floats, magnitude: Floats | None = None) -> Floats:
    """Rounded to 14 digits of `magnitude`, which turns a float sum of decimals back into their decimal sum."""
    size = np.abs(values if magnitude is None else magnitude)
    whole_digits = np.floor(np.log10(size, out=np.zeros_like(size), where=size > 0)) + 1
    scale = 10.0 ** np.clip(_DIGITS - whole_digits, 0, 22)  # 1e22 is the last exact power of ten
    rounded: Floats = np.rint(values * scale) / scale
    return rounded
