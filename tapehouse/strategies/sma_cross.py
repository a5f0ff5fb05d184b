"""The same strategy as sma_cross.sql, and it makes the same trades."""

import numpy as np

from tapehouse import Bar, Bars, Strategy, indicators
from tapehouse.core.market import Ints


class SmaCross(Strategy):
    """Reverse whenever the fast average crosses the slow one."""

    fast: int = 60
    slow: int = 240
    stop_pct: float = 0.5
    target_pct: float = 1.0

    @property
    def warmup_bars(self) -> int:
        return max(self.fast, self.slow)

    def on_start(self) -> None:
        self.cross = self.indicator(self.cross_direction)

    def cross_direction(self, bars: Bars) -> Ints:
        fast, slow = indicators.sma(bars.close, self.fast), indicators.sma(bars.close, self.slow)
        up, down = indicators.crossings(fast, slow)
        return np.where(down, -1, up)

    def on_bar(self, bar: Bar) -> None:
        if cross := self.cross[-1]:
            enter = self.go_long if cross > 0 else self.go_short
            enter(stop_pct=self.stop_pct, target_pct=self.target_pct)
