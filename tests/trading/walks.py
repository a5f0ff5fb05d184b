"""Seeded synthetic bars."""

import numpy as np

from tapehouse.core.market import Bars, Flow

START_MS = 1_704_067_200_000  # 2024-01-01


def random_walk(count, seed=0, volatility=1e-3, start_ms=START_MS):
    random = np.random.default_rng(seed)
    close = 100 * np.exp(np.cumsum(random.normal(0, volatility, count)))
    open = np.concatenate([[100], close[:-1]])[:count]
    high = np.maximum(open, close) * (1 + random.exponential(volatility / 2, count))
    low = np.minimum(open, close) * (1 - random.exponential(volatility / 2, count))
    volume = random.lognormal(2, 0.8, count)
    flow = Flow(volume * random.beta(3, 3, count), volume * (open + close) / 2, np.ones(count))
    return Bars(start_ms + 60_000 * np.arange(count), open, high, low, close, volume, flow)


def flat_bars(count, price=0.1, volume=0.3):
    prices, volumes = np.full(count, price), np.full(count, volume)
    flow = Flow(volumes / 3, volumes * price, np.ones(count))
    return Bars(START_MS + 60_000 * np.arange(count), prices, prices, prices, prices, volumes, flow)
