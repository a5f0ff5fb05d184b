"""One instrument's past, in any timeframe, worked out once and shared by strategies and runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tapehouse.core.errors import DataError
from tapehouse.core.instrument import Instrument
from tapehouse.core.market import Bars, Ints, TapeSource
from tapehouse.core.times import DAY_MS, MINUTE_MS
from tapehouse.trading.context import Context
from tapehouse.trading.orderflow import compute_features
from tapehouse.trading.orderflow_settings import OrderflowSettings, Regime
from tapehouse.trading.resample import bars_from_tape, concatenate, resample

Features = Mapping[str, NDArray[Any]]


@dataclass(eq=False)
class History:
    """`minutes` are padded. Bars that open before `from_ms` are left out, as they would be incomplete."""

    instrument: Instrument
    minutes: Bars
    context: Callable[[], Context] = Context
    orderflow: OrderflowSettings = field(default_factory=OrderflowSettings)
    tape: TapeSource | None = None
    from_ms: int = 0
    whole: History | None = None
    """The longer history that this is part of. Features come from it, so that they are warm from the first bar."""
    _bars: dict[int, Bars] = field(default_factory=dict, init=False, repr=False)
    _features: dict[int, Features] = field(default_factory=dict, init=False, repr=False)

    def between(self, from_ms: int, end_ms: int) -> History:
        return replace(self, minutes=self.minutes.between(from_ms, end_ms), from_ms=from_ms, whole=self.whole or self)

    def bars(self, timeframe_ms: int) -> Bars:
        if timeframe_ms == MINUTE_MS:
            return self.minutes
        if timeframe_ms not in self._bars:
            bars = self._from_tape(timeframe_ms) if timeframe_ms % MINUTE_MS else resample(self.minutes, timeframe_ms)
            self._bars[timeframe_ms] = bars[int(bars.time_ms.searchsorted(self.from_ms)) :]
        return self._bars[timeframe_ms]

    def features(self, timeframe_ms: int) -> Features:
        """The order-flow features and `regime` codes as at each bar's close."""
        if timeframe_ms not in self._features:
            whole = self.whole or self
            close_ms = self.bars(timeframe_ms).time_ms + timeframe_ms
            if timeframe_ms == MINUTE_MS and whole is self:
                features = self._compute_features()
            elif timeframe_ms == MINUTE_MS and len(close_ms):
                first = int(whole.minutes.time_ms.searchsorted(self.minutes.time_ms[0]))
                features = {name: values[first:][: len(close_ms)] for name, values in whole.features(MINUTE_MS).items()}
            else:
                features = self.features_at(close_ms)
            self._features[timeframe_ms] = features
        return self._features[timeframe_ms]

    def features_at(self, times_ms: Ints) -> Features:
        """As at the last minute that had closed by each time. It keeps nothing, so a large portfolio stays small."""
        whole = self.whole or self
        rows = whole.minutes.time_ms.searchsorted(times_ms - MINUTE_MS, "right") - 1
        features = whole._features.get(MINUTE_MS) or whole._compute_features()
        picked = {name: values[rows] for name, values in features.items()}
        for name, values in picked.items():
            values[rows < 0] = Regime.UNKNOWN if name == "regime" else np.nan
        return picked

    def _compute_features(self) -> Features:
        return compute_features(self.minutes[:], self.context(), self.orderflow)

    def _from_tape(self, timeframe_ms: int) -> Bars:
        if self.tape is None:
            raise DataError(f"A timeframe in seconds needs trades, and only bars are held for {self.instrument}.")
        # A day of trades at a time, so that only the bars have to fit in memory.
        time_ms = self.minutes.time_ms
        days = np.split(time_ms, np.flatnonzero(np.diff(time_ms // DAY_MS)) + 1)
        return resample(concatenate(bars_from_tape(self.tape.read(day), timeframe_ms) for day in days), timeframe_ms)
