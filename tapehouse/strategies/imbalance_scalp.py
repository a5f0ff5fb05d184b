"""Needs the order book, or `drop_missing`."""

from collections.abc import Mapping
from typing import ClassVar

from tapehouse import Regime
from tapehouse.strategies._order_flow import ContextStrategy, for_side
from tapehouse.trading.orders import ExitOptions
from tapehouse.trading.views import Orderflow


class ImbalanceScalp(ContextStrategy):
    """Take a quick half-size trade when the book and the takers lean the same way and the book has a hole."""

    min_imbalance: float = 0.65
    min_aggression: float = 0.6
    max_volume_zscore: float = 1.8
    stop_pct: float = 0.3
    target_pct: float = 0.5
    max_minutes: float = 10
    cooldown_seconds: float = 60

    size_scale = 0.5
    favoured_regimes = frozenset(Regime) - {Regime.UNKNOWN}
    context_conditions: ClassVar = {
        "book_imbalance": "the book leans its way",
        "is_liq_vacuum": "the book has a hole",
    }

    def side_from_trades(self, flow: Orderflow) -> int:
        side = 1 if flow.cvd_1m >= 0 else -1
        is_aggressive = for_side(flow.aggression_ratio, side) > self.min_aggression
        return side if is_aggressive and flow.volume_zscore < self.max_volume_zscore else 0

    def confirmations(self, flow: Orderflow, side: int) -> Mapping[str, bool]:
        return {
            "book_imbalance": for_side(flow.book_imbalance, side) > self.min_imbalance,
            "is_liq_vacuum": flow.is_liq_vacuum,
        }

    def exits(self, flow: Orderflow, side: int, close: float) -> ExitOptions:
        return {"stop_pct": self.stop_pct, "target_pct": self.target_pct, "max_minutes": self.max_minutes}
