"""Needs the order book, or `drop_missing`."""

from collections.abc import Mapping
from typing import ClassVar

from tapehouse import Regime
from tapehouse.strategies._order_flow import TRENDS, ContextStrategy, bracket, for_side, side_beyond
from tapehouse.trading.orders import ExitOptions
from tapehouse.trading.views import Orderflow


class MeanReversion(ContextStrategy):
    """Trade back to the VWAP when a stretch away from it is being absorbed on ordinary volume."""

    min_vwap_z: float = 2
    max_volume_zscore: float = 1.5
    min_imbalance: float = 0.5
    stop_atrs: float = 1.2
    target_r: float = 1.5
    """Used where the VWAP is not beyond the entry."""
    cooldown_seconds: float = 180

    favoured_regimes = frozenset({Regime.RANGE})
    barred_regimes = TRENDS
    context_conditions: ClassVar = {"book_imbalance": "the book leans its way"}

    def side_from_trades(self, flow: Orderflow) -> int:
        side = -side_beyond(flow.vwap_z, self.min_vwap_z)
        return side if side and flow.is_absorption and flow.volume_zscore < self.max_volume_zscore else 0

    def confirmations(self, flow: Orderflow, side: int) -> Mapping[str, bool]:
        return {"book_imbalance": for_side(flow.book_imbalance, side) > self.min_imbalance}

    def exits(self, flow: Orderflow, side: int, close: float) -> ExitOptions | None:
        risk, to_vwap = self.stop_atrs * flow.atr, side * (flow.vwap - close)
        return bracket(side, close, risk, to_vwap if to_vwap > 0 else self.target_r * risk)
