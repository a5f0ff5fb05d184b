"""Funding and mark prices from a feed that repeats their current values."""

from __future__ import annotations

import numpy as np

from tapehouse.core.market import Floats, Ints
from tapehouse.core.times import MINUTE_MS
from tapehouse.warehouse.columns import Columns
from tapehouse.warehouse.exchanges.units import on_the_minute
from tapehouse.warehouse.minutes import build_bars


def last_of_each(keys: Ints) -> Ints:
    """The row at which each key last occurs, in the order of the keys."""
    return len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]


def settled_funding(time_ms: Ints, due_ms: Ints, rate: Floats, watched_until_ms: int) -> Columns:
    """The last rate announced before each settlement that the feed saw through, to within a minute."""
    is_settled = (time_ms <= due_ms) & (due_ms <= watched_until_ms + MINUTE_MS) & ~np.isnan(rate)
    due_ms, rate = on_the_minute(due_ms[is_settled]), rate[is_settled]
    last = last_of_each(due_ms)
    return {"timestamp_ms": due_ms[last], "rate": rate[last]}


def mark_candles(time_ms: Ints, price: Floats) -> Columns:
    quoted = np.flatnonzero(price > 0)
    if not len(quoted):
        return {"timestamp_ms": quoted}
    order = quoted[np.argsort(time_ms[quoted], stable=True)]
    nothing = np.zeros(len(order))
    bars = build_bars(
        {"timestamp_ms": time_ms[order], "price": price[order], "quantity": nothing, "is_buyer_maker": nothing}
    )
    return {name: bars[name] for name in ("timestamp_ms", "open", "high", "low", "close")}
