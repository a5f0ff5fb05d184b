"""Needs liquidations and open interest, or `drop_missing`."""

from collections.abc import Mapping
from typing import ClassVar

from tapehouse import Regime
from tapehouse.strategies._order_flow import ContextStrategy, bracket, side_beyond
from tapehouse.trading.orders import ExitOptions
from tapehouse.trading.views import Orderflow


class LiquidationSqueeze(ContextStrategy):
    """Run with a wave of forced orders while takers push the same way and positions are closing."""

    min_forced_coins: float = 50
    min_forced_ratio: float = 2
    min_delta_pct: float = 0.3
    stop_atrs: float = 0.8
    target_r: float = 1.5
    cooldown_seconds: float = 120

    favoured_regimes = frozenset({Regime.COMPRESSION, Regime.EXPANSION})
    context_conditions: ClassVar = {
        "liq_buy_volume_10m": "forced orders are large and mostly its way",
        "oi_change_pct": "open interest is falling",
    }

    def side_from_trades(self, flow: Orderflow) -> int:
        return side_beyond(flow.delta_pct, self.min_delta_pct)

    def confirmations(self, flow: Orderflow, side: int) -> Mapping[str, bool]:
        buys, sells = flow.liq_buy_volume_10m, flow.liq_sell_volume_10m
        along, against = (buys, sells) if side > 0 else (sells, buys)
        return {
            "liq_buy_volume_10m": along > max(self.min_forced_coins, self.min_forced_ratio * against),
            "oi_change_pct": flow.oi_change_pct < 0,
        }

    def exits(self, flow: Orderflow, side: int, close: float) -> ExitOptions | None:
        risk = self.stop_atrs * flow.atr
        return bracket(side, close, risk, self.target_r * risk)
