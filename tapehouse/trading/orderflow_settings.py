"""The names of the order-flow features and regimes, and the numbers that define them. Free of numba."""

from __future__ import annotations

from enum import IntEnum
from typing import Annotated

from pydantic import Field

from tapehouse.core.settings import FrozenSettings

FEATURE_NAMES = (
    "cvd_1m",
    "cvd_5m",
    "cvd_15m",
    "delta_pct",
    "aggression_ratio",
    "volume_zscore",
    "mean_volume",
    "vwap",
    "vwap_z",
    "atr",
    "kyle_lambda",
    "is_absorption",
    "book_imbalance",
    "is_liq_vacuum",
    "oi_change_pct",
    "liq_buy_volume_10m",
    "liq_sell_volume_10m",
    "regime_confidence",
)
"""Floats, NaN where unknown. `regime` comes beside them, as codes of Regime."""

BOOLEAN_FEATURES = ("is_absorption", "is_liq_vacuum")
"""Held as 1, 0 or NaN."""

WARMUP_MINUTES = 600
"""After this many unbroken minutes no value depends on where the history began, whatever the settings."""

Window = Annotated[int, Field(ge=2, le=240)]
Threshold = Annotated[float, Field(ge=0)]


class Regime(IntEnum):
    """SQL and the journal hold the name."""

    UNKNOWN = 0
    TREND_UP = 1
    TREND_DOWN = 2
    RANGE = 3
    EXPANSION = 4
    COMPRESSION = 5


class RegimeSettings(FrozenSettings):
    interval_minutes: int = Field(default=15, ge=1, le=60)
    min_bars: Window = 30
    dx_bars: Window = 14
    width_bars: Window = 20
    fast_bars: Window = 8
    slow_bars: Window = 21
    surge_bars: Window = 5
    surge_base_bars: Window = 15
    surge_ratio: Threshold = 1.5
    contraction_bars: Window = 9
    contraction_ratio: Threshold = 0.8
    wide_atr_pct: Threshold = 1.5
    weak_dx: Threshold = 15
    moderate_dx: Threshold = 20
    strong_dx: Threshold = 25
    compression_width_pct: Threshold = 2
    range_width_pct: Threshold = 3
    balanced_book: Threshold = 0.1

    @property
    def bars_needed(self) -> int:
        surge = self.surge_bars + self.surge_base_bars
        averages = max(self.fast_bars, self.slow_bars)
        return max(self.min_bars, self.dx_bars + 1, self.width_bars, averages, surge, self.contraction_bars + 1)


class OrderflowSettings(FrozenSettings):
    atr_bars: Window = 14
    volume_bars: Window = 20
    volume_min_bars: Window = 5
    vwap_bars: Window = 20
    vwap_min_bars: Window = 3
    kyle_bars: Window = 30
    kyle_min_bars: Window = 10
    absorption_move_pct: Threshold = 0.1
    absorption_delta: Threshold = 0.3
    open_interest_max_age_minutes: int = Field(default=60, ge=1, le=240)
    regime: RegimeSettings = Field(default_factory=RegimeSettings)

    @property
    def lookback_bars(self) -> int:
        """How many earlier minutes a value can depend on."""
        regime = max(self.regime.bars_needed, self.atr_bars + self.regime.contraction_bars + 1)
        longest_cvd = 15
        windows = (self.volume_bars, 2 * self.vwap_bars, self.kyle_bars, longest_cvd)
        return max(*windows, regime + self.regime.interval_minutes)
