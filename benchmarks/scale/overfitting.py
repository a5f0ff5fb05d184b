"""How often the best of 1,000 moving-average crosses is called overfitted, on synthetic bars, over ten seeds."""

import numpy as np
from figures import report

from tapehouse import BacktestEngine, Bars, Signals, Strategy
from tapehouse.research.api import sweep
from tapehouse.trading.indicators import crossings, sma

SEEDS, MINUTES, TREND_MINUTES = 10, 40 * 1440, 360
GRID = {"fast": "1:25:1", "slow": "26:104:2"}


class Cross(Strategy):
    fast: int = 2
    slow: int = 20

    def signals(self, bars: Bars) -> Signals:
        up, down = crossings(sma(bars.close, self.fast), sma(bars.close, self.slow))
        return Signals.where(long=up, short=down)


def is_overfitted(seed: int, drift: float, **settings: float) -> bool:
    random = np.random.default_rng(seed)
    trend = np.repeat(random.choice([-drift, drift], MINUTES // TREND_MINUTES), TREND_MINUTES)
    close = 100 * np.exp(np.cumsum(0.0005 * (random.normal(size=MINUTES) + trend)))
    opening = np.r_[100, close[:-1]]
    bars = {"open": opening, "high": np.maximum(opening, close), "low": np.minimum(opening, close), "close": close}
    bars |= {"timestamp": 1_704_067_200_000 + 60_000 * np.arange(MINUTES), "volume": np.full(MINUTES, 1e6)}
    return sweep(BacktestEngine(bars=bars, **settings), Cross, timeframe="5m", vary=GRID).overfitted


if __name__ == "__main__":
    # Without costs, so that the luckiest run makes money.
    walks = sum(is_overfitted(seed, 0, taker_fee=0, slippage=0) for seed in range(SEEDS))
    report("random walks called overfitted", walks, f"of {SEEDS}", str(SEEDS))
    report(
        "planted edges called overfitted", sum(is_overfitted(seed, 0.25) for seed in range(SEEDS)), f"of {SEEDS}", "0"
    )
