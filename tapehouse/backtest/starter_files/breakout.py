from tapehouse import Bar, Strategy


class Breakout(Strategy):
    """Buy a close above the recent high while takers are buying."""

    lookback_bars: int = 60
    stop_pct: float = 0.5

    @property
    def warmup_bars(self) -> int:
        return self.lookback_bars

    def on_bar(self, bar: Bar) -> None:
        ceiling = self.bars.high[-self.lookback_bars - 1 : -1].max()
        if self.position.is_flat and bar.close > ceiling and bar.buy_volume > bar.sell_volume:
            self.buy(stop_pct=self.stop_pct, target_pct=2 * self.stop_pct)
