"""The 1m bars that are stored with trades."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tapehouse.core.buckets import Buckets
from tapehouse.core.times import MINUTE_MS
from tapehouse.warehouse.columns import Columns, join, take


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
    price, quantity = trades["price"], trades["quantity"]
    minutes = Buckets.of(trades["timestamp_ms"], MINUTE_MS)
    sold = quantity * trades["is_buyer_maker"]
    if "is_side_known" in trades:
        sold[~trades["is_side_known"]] = np.nan
    bars = {
        "timestamp_ms": minutes.time_ms,
        **dict(zip(("open", "high", "low", "close"), minutes.prices(price, price, price, price), strict=True)),
        "volume": minutes.decimal_sum(quantity),
        "sell_volume": minutes.decimal_sum(sold),
        "buy_volume": minutes.decimal_sum(np.subtract(quantity, sold, out=sold)),
        "quote_volume": minutes.decimal_sum(np.multiply(quantity, price, out=sold)),
        "trade_count": minutes.sum(trades["trade_count"]) if "trade_count" in trades else minutes.row_count,
    }
    if "contracts" in trades:
        bars["contracts"] = minutes.decimal_sum(trades["contracts"])
    return bars
