"""Synthetic candles and calls."""

import numpy as np

from tapehouse.research.signals.tester import SignalTester
from tests.strategies.candles import FREE, START_MS


def walk(minutes, seed, volatility=0.002, drift=0.0):
    """A random walk whose candles open a little away from the last close."""
    rng = np.random.default_rng(seed)
    steps = rng.normal(0, volatility / 2, (minutes, 4)) + np.reshape(drift, (-1, 1)) / 4
    prices = 100 * np.exp(steps.cumsum()).reshape(minutes, 4)
    return {
        "timestamp_ms": START_MS + 60_000 * np.arange(minutes),
        "open": prices[:, 0],
        "high": prices.max(axis=1),
        "low": prices.min(axis=1),
        "close": prices[:, -1],
        "volume": rng.lognormal(10, 1, minutes),
    }


def call(minute, direction="long", zone=(None, None), symbol="X", **others):
    time = {"ts": START_MS + round(minute * 60_000), "symbol": symbol, "direction": direction}
    return time | {"entryFromPrice": zone[0], "entryToPrice": zone[1]} | others


def random_calls(bars, count, seed, zoned=0.0, **others):
    rng = np.random.default_rng(seed)
    calls = []
    for minute in np.sort(rng.uniform(0, len(bars["close"]) - 1, count)):
        zone = bars["close"][int(minute)] * (1 + rng.normal(0, 0.004, 2))
        calls.append(
            call(minute, rng.choice(["long", "short"]), zone if rng.random() < zoned else (None, None), **others)
        )
    return calls


def free_tester(bars, **settings):
    """Without costs or merging."""
    return SignalTester(candles={"X": bars}, **FREE | {"merge_minutes": 0} | settings)
