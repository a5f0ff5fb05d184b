"""An order-flow strategy that needs only trades, or klines with taker volume."""

from tapehouse import Regime
from tapehouse.strategies._order_flow import TRENDS, OrderflowStrategy, side_beyond
from tapehouse.trading.orders import ExitOptions
from tapehouse.trading.views import Orderflow


class FlowMomentum(OrderflowStrategy):
    """Join a quarter of an hour of one-sided flow, unless the price is on the other side of its VWAP."""

    min_delta_volumes: float = 3
    """The least net flow, in minutes of usual volume."""
    stop_pct: float = 0.5
    target_pct: float = 0.75
    max_minutes: float = 120

    favoured_regimes = TRENDS | {Regime.EXPANSION}

    def choose_side(self, flow: Orderflow) -> int:
        side = side_beyond(flow.cvd_15m, self.min_delta_volumes * flow.mean_volume)
        return side if side and side * flow.vwap_z > 0 else 0

    def exits(self, flow: Orderflow, side: int, close: float) -> ExitOptions:
        return {"stop_pct": self.stop_pct, "target_pct": self.target_pct, "max_minutes": self.max_minutes}
