"""A model that is trained again as a run goes, on the trades that have closed."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tapehouse.analytics.learning.inputs import Row, as_columns, choose_inputs, read_inputs
from tapehouse.analytics.learning.model import Model
from tapehouse.analytics.learning.validation import EMBARGO_MINUTES, MIN_TRADES, Sample, final_model, validate
from tapehouse.core.ledger import Record, Records
from tapehouse.core.times import DAY_MS, MINUTE_MS
from tapehouse.trading.gate_settings import RollingSettings


class RollingModel:
    def __init__(self, settings: RollingSettings) -> None:
        self._settings = settings
        self._rows: list[Row] = []
        self._model: Model | None = None
        self._period = -1.0
        self.trainings = 0

    def at(self, now_ms: int, closed_trades: Records, describe: Callable[[Record], Row]) -> Model | None:
        """None until enough trades have closed. `describe` gives a trade's features as they stood at its decision."""
        period = now_ms // (self._settings.retrain_days * DAY_MS)
        if period > self._period and len(closed_trades) >= max(MIN_TRADES, len(self._rows) + 1):
            self._period = period
            self._rows += map(describe, closed_trades[len(self._rows) :])
            self._model = self._train(closed_trades)
            self.trainings += 1
        return self._model

    def _train(self, closed_trades: Records) -> Model:
        order = np.argsort(closed_trades["decision_ms"], kind="stable")[-self._settings.max_trades :]
        trades, columns = closed_trades[order], as_columns([self._rows[index] for index in order])
        inputs, _ = choose_inputs(columns)
        sample = Sample(
            inputs, read_inputs(inputs, columns), trades["pnl"] > 0, trades["decision_ms"], trades["exit_ms"]
        )
        kind = self._settings.kind
        return final_model(sample, kind, validate(sample, kind, EMBARGO_MINUTES * MINUTE_MS))
