"""Needs the order book and open interest, or `drop_missing`."""

from collections.abc import Mapping
from typing import ClassVar

from tapehouse import Regime, indicators
from tapehouse.strategies._order_flow import TRENDS, ContextStrategy, bracket, for_side
from tapehouse.trading.orders import ExitOptions
from tapehouse.trading.views import Orderflow


class VolumeBreakout(ContextStrategy):
    """Trade a close beyond the range of the earlier five-minute bars, on high volume with takers behind it."""

    range_bars: int = 19
    min_volume_zscore: float = 2
    min_imbalance: float = 0.55
    atr_bars: int = 14
    stop_atrs: float = 1.5
    target_r: float = 2.5
    cooldown_seconds: float = 300

    favoured_regimes = TRENDS | {Regime.EXPANSION, Regime.COMPRESSION}
    barred_regimes = frozenset({Regime.RANGE})
    context_conditions: ClassVar = {
        "book_imbalance": "the book leans its way",
        "oi_change_pct": "open interest is not falling",
    }

    @property
    def warmup_bars(self) -> int:
        return 5 * (max(self.range_bars, self.atr_bars) + 1)

    def on_start(self) -> None:
        super().on_start()
        self.ceiling = self.indicator(lambda bars: indicators.highest(bars.high, self.range_bars), "5m")
        self.floor = self.indicator(lambda bars: indicators.lowest(bars.low, self.range_bars), "5m")
        self.delta = self.indicator(lambda bars: bars.buy_volume - bars.sell_volume, "5m")
        self.atr = self.indicator(lambda bars: indicators.sma(indicators.true_range(bars), self.atr_bars), "5m")

    def side_from_trades(self, flow: Orderflow) -> int:
        if not flow.volume_zscore >= self.min_volume_zscore:
            return 0
        close = self.bars_of("1m")[-1].close
        side = int(close > self.ceiling[-2]) - int(close < self.floor[-2])
        return side if side * self.delta[-1] > 0 else 0

    def confirmations(self, flow: Orderflow, side: int) -> Mapping[str, bool]:
        return {
            "book_imbalance": for_side(flow.book_imbalance, side) > self.min_imbalance,
            "oi_change_pct": flow.oi_change_pct >= 0,
        }

    def exits(self, flow: Orderflow, side: int, close: float) -> ExitOptions | None:
        broken_level = (self.ceiling if side > 0 else self.floor)[-2]
        risk = abs(close - broken_level) + self.stop_atrs * self.atr[-1]
        return bracket(side, close, risk, self.target_r * risk)
