"""Order-flow features of closed minutes. Each depends on a short trailing window alone, and is NaN without it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tapehouse.core.market import Bars, Floats, Ints, column
from tapehouse.core.times import MINUTE_MS
from tapehouse.trading.context import CONTEXT_FEATURES, Context, context_features
from tapehouse.trading.indicators import true_range
from tapehouse.trading.orderflow_settings import FEATURE_NAMES, OrderflowSettings
from tapehouse.trading.regime import RegimeDetector
from tapehouse.trading.windows import previous, window_covariance, window_mean, window_sum

# Small enough for a step's working arrays to stay in cache.
_STEP_MINUTES = 12_000
# A deviation this small beside its values is rounding, and dividing by it would invent a signal.
_NOISE = 1e-10


def compute_features(
    minutes: Bars, context: Context | None = None, settings: OrderflowSettings | None = None
) -> dict[str, NDArray[Any]]:
    """FEATURE_NAMES and `regime` as at the close of each minute. After a missing minute, the history starts again."""
    settings = settings or OrderflowSettings()
    detector = RegimeDetector(settings.regime)
    max_age_ms = settings.open_interest_max_age_minutes * MINUTE_MS
    unknown = np.full(len(minutes), np.nan)
    features: dict[str, NDArray[Any]] = dict.fromkeys(CONTEXT_FEATURES, unknown)
    features |= context_features(minutes.time_ms, context or Context(), max_age_ms)
    of_bars = [name for name in FEATURE_NAMES if name not in CONTEXT_FEATURES]
    # One block, which the system can map in large pages: first touching small ones costs more than the sums.
    features |= dict(zip(of_bars, np.empty((len(of_bars), len(minutes))), strict=True))
    features["regime"] = np.empty(len(minutes), np.int64)
    for first, start, end in _steps(minutes.time_ms, settings.lookback_bars):
        step = _step(minutes[first:end], features["book_imbalance"][first:end], settings, detector)
        for name, values in step.items():
            features[name][start:end] = values[start - first :]
    return {name: column(features[name], features[name].dtype) for name in (*FEATURE_NAMES, "regime")}


def _steps(time_ms: Ints, lookback_bars: int) -> Iterator[tuple[int, int, int]]:
    """Rows [start, end) of unbroken minutes, each with the first row that their values depend on."""
    breaks = np.flatnonzero(np.diff(time_ms) != MINUTE_MS) + 1
    for stretch_start, stretch_end in pairwise([0, *breaks.tolist(), len(time_ms)]):
        for start in range(stretch_start, stretch_end, _STEP_MINUTES):
            yield max(start - lookback_bars, stretch_start), start, min(start + _STEP_MINUTES, stretch_end)


@np.errstate(divide="ignore", invalid="ignore")
def _step(
    minutes: Bars, imbalance: Floats, settings: OrderflowSettings, detector: RegimeDetector
) -> dict[str, NDArray[Any]]:
    delta = minutes.buy_volume - minutes.sell_volume
    delta_pct = delta / minutes.volume
    last_close = previous(minutes.close)
    change = minutes.close - last_close
    vwap = _vwap(minutes, settings.vwap_bars)
    distance = minutes.close - vwap
    mean_volume, volume_deviation = _moments(minutes.volume, settings.volume_bars, settings.volume_min_bars)
    _, distance_deviation = _moments(distance, settings.vwap_bars, settings.vwap_min_bars)
    features: dict[str, NDArray[Any]] = {
        "cvd_1m": delta,
        "cvd_5m": _whole_sum(delta, 5),
        "cvd_15m": _whole_sum(delta, 15),
        "delta_pct": delta_pct,
        "aggression_ratio": minutes.buy_volume / minutes.volume,
        "volume_zscore": _scaled(minutes.volume - mean_volume, volume_deviation, mean_volume),
        "mean_volume": mean_volume,
        "vwap": vwap,
        "vwap_z": _scaled(distance, distance_deviation, minutes.close),
        "atr": window_mean(true_range(minutes), settings.atr_bars, settings.atr_bars),
        "kyle_lambda": np.concatenate([[np.nan], _kyle_lambda(change[1:], delta[1:], settings)]),
        "is_absorption": _is_absorption(change / last_close, delta, delta_pct, settings),
    }
    features["regime"], features["regime_confidence"] = detector.detect(
        minutes, features | {"book_imbalance": imbalance}
    )
    return features


def _whole_sum(values: Floats, length: int) -> Floats:
    sums = window_sum(values, length)
    sums[: length - 1] = np.nan
    return sums


def _vwap(minutes: Bars, length: int) -> Floats:
    traded = minutes.quote_volume
    if (is_unknown := np.isnan(traded)).any():
        traded = np.where(is_unknown, (minutes.high + minutes.low + minutes.close) / 3 * minutes.volume, traded)
    return window_sum(traded, length) / window_sum(minutes.volume, length)


def _moments(values: Floats, length: int, min_length: int) -> tuple[Floats, Floats]:
    """The mean and standard deviation of the values before each row."""
    mean = window_mean(values, length, min_length)
    return previous(mean), previous(np.sqrt(window_covariance(values, mean, values, mean, length)))


def _scaled(values: Floats, deviation: Floats, level: Floats) -> Floats:
    return np.where(deviation > _NOISE * level, values / deviation, np.nan)


def _kyle_lambda(change: Floats, delta: Floats, settings: OrderflowSettings) -> Floats:
    mean_change = window_mean(change, settings.kyle_bars)
    mean_delta = window_mean(delta, settings.kyle_bars, settings.kyle_min_bars)
    covariance = window_covariance(change, mean_change, delta, mean_delta, settings.kyle_bars)
    variance = window_covariance(delta, mean_delta, delta, mean_delta, settings.kyle_bars)
    return _scaled(covariance, variance, _NOISE * mean_delta * mean_delta)


def _is_absorption(move: Floats, delta: Floats, delta_pct: Floats, settings: OrderflowSettings) -> Floats:
    is_one_sided = (delta_pct < -settings.absorption_delta) | (delta_pct > settings.absorption_delta) & (move < 0)
    is_absorbed = (np.abs(move) < settings.absorption_move_pct / 100) & is_one_sided
    return np.where(np.isnan(move + delta), np.nan, is_absorbed)
