"""tapehouse backtest examples/pair.py --symbol DEMOAUSDT --timeframe 15m"""

import numpy as np

from tapehouse import Bar, Strategy


class Pair(Strategy):
    """Sell the dearer of two coins against the cheaper, until their ratio is back at its mean."""

    hedge: str = "DEMOBUSDT"
    lookback_bars: int = 96
    entry_z: float = 2.0

    @property
    def other_symbols(self) -> list[str]:
        return [self.hedge]

    @property
    def warmup_bars(self) -> int:
        return self.lookback_bars

    def on_bar(self, bar: Bar) -> None:
        other = self.desk(self.hedge)
        if len(other.bars) < self.lookback_bars:
            return
        ratios = np.log(self.bars.close[-self.lookback_bars :] / other.bars.close[-self.lookback_bars :])
        z = (ratios[-1] - ratios.mean()) / ratios.std()
        if self.position.is_flat and abs(z) > self.entry_z:
            dearer, cheaper = (self, other) if z > 0 else (other, self)
            dearer.go_short()
            cheaper.go_long()
        elif self.position.quantity * z > 0:
            self.close_position()
            other.close_position()
