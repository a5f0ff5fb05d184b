"""The order-flow features and an SMA, over a year and over ten years of synthetic 1m bars."""

import numpy as np
from figures import best_seconds, report

from tapehouse.core.market import Bars, Flow
from tapehouse.trading.indicators import sma
from tapehouse.trading.orderflow import compute_features

MINUTES_A_YEAR = 525_600


def random_walk(count: int) -> Bars:
    random = np.random.default_rng(0)
    close = 100 * np.exp(np.cumsum(random.normal(0, 0.001, count)))
    open = np.concatenate([[100], close[:-1]])
    high, low = np.maximum(open, close) * 1.0002, np.minimum(open, close) * 0.9998
    volume = random.lognormal(6, 0.5, count)
    flow = Flow(volume * random.beta(3, 3, count), volume * (open + close) / 2, np.ones(count))
    return Bars(1_704_067_200_000 + 60_000 * np.arange(count), open, high, low, close, volume, flow)


def measure(period: str, bars: Bars) -> None:
    report(f"features, {period}", len(bars) / best_seconds(lambda: compute_features(bars)) / 1e6, "M bars/s", ">= 10")
    report(f"sma(240), {period}", 1e9 * best_seconds(lambda: sma(bars.close, 240)) / len(bars), "ns a value")


if __name__ == "__main__":
    measure("1 year", random_walk(MINUTES_A_YEAR))
    measure("10 years", random_walk(10 * MINUTES_A_YEAR))
