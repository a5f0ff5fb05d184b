"""Seeded synthetic markets whose order flow does, or does not, lead the price."""

import numpy as np
from scipy.signal import lfilter

from tapehouse.core.instrument import Instrument
from tapehouse.core.market import Bars, Flow
from tapehouse.warehouse.datasets import Parcel
from tapehouse.warehouse.landing import land
from tapehouse.warehouse.spans import Span

START_MS = 1_704_067_200_000  # 2024-01-01


def market(days, seed, edge):
    """A pressure that fades within hours tilts the takers' side. With an `edge` it moves the price too."""
    random, count, memory = np.random.default_rng(seed), days * 1440, 0.99
    pressure = lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.normal(size=count))
    close = 100 * np.exp(np.cumsum(0.001 * (random.normal(size=count) + edge * pressure)))
    open = np.concatenate([[100], close[:-1]])
    high, low = np.maximum(open, close), np.minimum(open, close)
    volume = random.lognormal(6, 0.5, count)
    bought = volume / (1 + np.exp(-0.3 * pressure - 0.5 * random.normal(size=count)))
    flow = Flow(bought, volume * (open + close) / 2, np.ones(count))
    return Bars(START_MS + 60_000 * np.arange(count), open, high, low, close, volume, flow)


def land_rows(warehouse, dataset, symbol="COIN", span=None, **columns):
    rows = {name: np.array(values) for name, values in columns.items()}
    land(warehouse, Parcel(Instrument("custom", symbol), dataset, "synthetic", lambda: [rows], span and Span(*span)))


def land_bars(warehouse, bars, symbol="COIN"):
    names = ("open", "high", "low", "close", "volume", "buy_volume", "sell_volume", "quote_volume")
    land_rows(warehouse, "klines", symbol, timestamp_ms=bars.time_ms, **{name: getattr(bars, name) for name in names})
