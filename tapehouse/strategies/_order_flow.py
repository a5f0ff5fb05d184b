"""What the order-flow strategies share: the scan, a cooldown, and an account of the data that they lacked."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from typing import ClassVar

from tapehouse import Regime, Strategy
from tapehouse.core.times import SECOND_MS
from tapehouse.trading.context import CONTEXT_FEATURES
from tapehouse.trading.orders import ExitOptions
from tapehouse.trading.views import Orderflow

TRENDS = frozenset({Regime.TREND_UP, Regime.TREND_DOWN})


class OrderflowStrategy(Strategy, ABC):
    """Rules are written once for both sides: `side` is +1 for a long and -1 for a short."""

    cooldown_seconds: float = 0

    @abstractmethod
    def choose_side(self, flow: Orderflow) -> int:
        """0 where there is no entry."""

    @abstractmethod
    def exits(self, flow: Orderflow, side: int, close: float) -> ExitOptions | None:
        """None where they cannot be worked out yet."""

    @property
    def warmup_bars(self) -> int:
        return 30

    def on_start(self) -> None:
        self._resting_until_ms = 0.0
        self._scans = self._scans_without_sides = 0

    def scan(self) -> None:
        flow = self.orderflow
        self._scans += 1
        if _is_unknown(flow.cvd_1m):
            self._scans_without_sides += 1
            return
        side = self.choose_side(flow)
        if not side or self.now_ms < self._resting_until_ms or not self.may_open:
            return
        if exits := self.exits(flow, side, self.bars_of("1m")[-1].close):
            (self.go_long if side > 0 else self.go_short)(**exits)
            self._resting_until_ms = self.now_ms + self.cooldown_seconds * SECOND_MS

    def on_stop(self) -> None:
        if self._scans_without_sides:
            self.note(f"{self._lacked('buy and sell volumes', self._scans_without_sides)}, and could not enter then.")

    def _lacked(self, data: str, scans: int) -> str:
        return f"{type(self).__name__} lacked {data} for {self.instrument.symbol} on {scans:,} of {self._scans:,} scans"


class ContextStrategy(OrderflowStrategy):
    """Has conditions on data that public archives may lack. With `drop_missing`, it goes without them."""

    drop_missing: bool = False
    context_conditions: ClassVar[Mapping[str, str]]
    """Each such condition in words, by the feature that it reads."""

    @abstractmethod
    def side_from_trades(self, flow: Orderflow) -> int:
        """By the conditions that need only trades."""

    @abstractmethod
    def confirmations(self, flow: Orderflow, side: int) -> Mapping[str, bool]:
        """Whether each of `context_conditions` holds."""

    def on_start(self) -> None:
        super().on_start()
        self._scans_without: Counter[str] = Counter()

    def choose_side(self, flow: Orderflow) -> int:
        unknown = [name for name in self.context_conditions if _is_unknown(getattr(flow, name))]
        for name in unknown:
            self._scans_without[name] += 1
        if (unknown and not self.drop_missing) or not (side := self.side_from_trades(flow)):
            return 0
        return side if all(holds or name in unknown for name, holds in self.confirmations(flow, side).items()) else 0

    def on_stop(self) -> None:
        super().on_stop()
        for name, scans in self._scans_without.items():
            lacked, condition = self._lacked(CONTEXT_FEATURES[name], scans), self.context_conditions[name]
            if self.drop_missing:
                self.note(f"{lacked}, and dropped the condition that {condition}.")
            else:
                remedy = f"--param drop_missing=true drops the condition that {condition}"
                self.note(f"{lacked}, and could not enter then. {remedy}.")


def side_beyond(value: float, threshold: float) -> int:
    """+1 above `threshold`, -1 below minus that, and 0 between them or for NaN."""
    return (value > threshold) - (value < -threshold)


def for_side(share: float, side: int) -> float:
    """The buyers' share for a long, and the sellers' for a short."""
    return share if side > 0 else 1 - share


def bracket(side: int, close: float, stop_distance: float, target_distance: float) -> ExitOptions | None:
    stop_loss, take_profit = close - side * stop_distance, close + side * target_distance
    is_usable = stop_distance > 0 and stop_loss > 0 and take_profit > 0
    return {"stop_loss": stop_loss, "take_profit": take_profit} if is_usable else None


def _is_unknown(value: float | None) -> bool:
    return value is None or value != value
