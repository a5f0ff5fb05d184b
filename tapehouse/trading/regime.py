"""Names the state of the market, from four scores that are brought up to date on the UTC clock."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tapehouse.core.jit import kernel, subroutine
from tapehouse.core.ledger import Record, Records, record_dtype
from tapehouse.core.market import Bars, Floats, Ints, column
from tapehouse.core.times import MINUTE_MS
from tapehouse.trading.orderflow_settings import Regime, RegimeSettings

_RULES = record_dtype(
    bars_needed=int, **{name: field.annotation for name, field in RegimeSettings.model_fields.items()}
)


class _Inputs(NamedTuple):
    time_ms: Ints
    high: Floats
    low: Floats
    close: Floats
    volume: Floats
    atr: Floats
    cvd_1m: Floats
    book_imbalance: Floats


class RegimeDetector:
    """OrderflowEngine runs one for every minute, in a backtest and live."""

    def __init__(self, settings: RegimeSettings | None = None) -> None:
        settings = settings or RegimeSettings()
        self._rules = np.array([tuple(getattr(settings, name) for name in _RULES.names or ())], _RULES)

    def detect(self, minutes: Bars, features: Mapping[str, Floats]) -> tuple[Ints, Floats]:
        """The Regime in force at the close of each of some unbroken minutes, and its confidence."""
        flow = (column(features[name]) for name in ("atr", "cvd_1m", "book_imbalance"))
        inputs = _Inputs(minutes.time_ms, minutes.high, minutes.low, minutes.close, minutes.volume, *flow)
        regimes, confidences = np.empty(len(minutes), np.int64), np.empty(len(minutes))
        _detect(inputs, self._rules, regimes, confidences)
        return regimes, confidences


@kernel
def _detect(inputs: _Inputs, all_rules: Records, regimes: Ints, confidences: Floats) -> None:
    rules = all_rules[0]
    regime, confidence = Regime.UNKNOWN, np.nan
    for row in range(len(regimes)):
        if (inputs.time_ms[row] // MINUTE_MS + 1) % rules.interval_minutes == 0 and row + 1 >= rules.bars_needed:
            regime, confidence = _step(inputs, rules, row)
        regimes[row], confidences[row] = regime.value, confidence


@subroutine
def _step(inputs: _Inputs, rules: Record, row: int) -> tuple[Regime, float]:
    """Scores are whole tenths, so that sums compare exactly. A comparison with NaN is false, and scores nothing."""
    close, atr, delta, imbalance = inputs.close[row], inputs.atr[row], inputs.cvd_1m[row], inputs.book_imbalance[row]
    dx = _directional_index(inputs, row, rules.dx_bars)
    width_pct = 100 * _width(inputs, row, rules.width_bars) / close
    recent_volume = _mean_above(inputs.volume, row, rules.surge_bars, 0.0)
    base_volume = _mean_above(inputs.volume, row - rules.surge_bars, rules.surge_base_bars, 0.0)
    is_surge = recent_volume > rules.surge_ratio * base_volume
    is_contraction = atr < rules.contraction_ratio * inputs.atr[row - rules.contraction_bars]
    # Measured from the close, so that a flat market is exactly neither bull nor bear.
    fast = _mean_above(inputs.close, row, rules.fast_bars, close)
    slow = _mean_above(inputs.close, row, rules.slow_bars, close)
    is_bull, is_bear = fast > slow, fast < slow
    is_balanced = (imbalance > 0.5 - rules.balanced_book) & (imbalance < 0.5 + rules.balanced_book)

    expansion = 4 * is_surge + 3 * (100 * atr > rules.wide_atr_pct * close) + 3 * (dx > rules.moderate_dx)
    compression = 5 * is_contraction + 3 * (width_pct < rules.compression_width_pct) + 2 * (dx < rules.weak_dx)
    ranging = 4 * (dx < rules.moderate_dx) + 3 * (width_pct < rules.range_width_pct) + 2 * (not is_surge) + is_balanced
    trend = (
        max(4 * (dx > rules.strong_dx), 2 * (dx > rules.weak_dx))
        + 3 * (is_bull & (slow < 0) | is_bear & (slow > 0))
        + 2 * (is_bull & (delta > 0) | is_bear & (delta < 0))
        + is_surge
    )
    direction = Regime.TREND_UP if is_bull else Regime.TREND_DOWN

    if expansion > 6 and is_surge:
        return Regime.EXPANSION, expansion / 10
    if compression > 6 and is_contraction:
        return Regime.COMPRESSION, compression / 10
    if trend > 5:
        return direction, trend / 10
    if ranging > 5:
        return Regime.RANGE, ranging / 10
    top = max(trend, ranging, compression, expansion)
    if top <= 3:
        return Regime.UNKNOWN, np.nan
    if trend == top:
        return direction, 0.07 * top
    if ranging == top:
        return Regime.RANGE, 0.07 * top
    return Regime.COMPRESSION if compression == top else Regime.EXPANSION, 0.07 * top


@subroutine
def _directional_index(inputs: _Inputs, row: int, length: int) -> float:
    plus = minus = 0.0
    for bar in range(row - length + 1, row + 1):
        up, down = inputs.high[bar] - inputs.high[bar - 1], inputs.low[bar - 1] - inputs.low[bar]
        plus += up * ((up > down) & (up > 0))
        minus += down * ((down > up) & (down > 0))
    return 100 * abs(plus - minus) / (plus + minus) if plus + minus else 0.0


@subroutine
def _width(inputs: _Inputs, row: int, length: int) -> float:
    highest: float = inputs.high[row]
    lowest: float = inputs.low[row]
    for bar in range(row - length + 1, row):
        highest, lowest = max(highest, inputs.high[bar]), min(lowest, inputs.low[bar])
    return highest - lowest


@subroutine
def _mean_above(values: Floats, row: int, length: int, level: float) -> float:
    total = 0.0
    for bar in range(row - length + 1, row + 1):
        total += values[bar] - level
    return total / length
