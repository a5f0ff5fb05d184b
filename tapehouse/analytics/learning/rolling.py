"""A model that is trained again as a run goes, on the trades that have closed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from tapehouse.analytics.learning.evaluation import measure_auc
from tapehouse.analytics.learning.inputs import Row, as_columns, choose_inputs, join_columns, read_inputs
from tapehouse.analytics.learning.model import Model
from tapehouse.analytics.learning.validation import EMBARGO_MINUTES, MIN_TRADES, Sample, final_model, score_forward
from tapehouse.core.ledger import Records
from tapehouse.core.market import Floats
from tapehouse.core.times import DAY_MS, MINUTE_MS
from tapehouse.trading.gate_settings import RollingSettings
from tapehouse.trading.history import History

# The later half of the trades tests and calibrates a model of the earlier half.
_TEST_BLOCK = (0.5, 1.0)
_OUTCOME = ("pnl", "decision_ms", "exit_ms")


class RollingModel:
    def __init__(self, settings: RollingSettings, history_of: Callable[[int], History]) -> None:
        self._settings, self._history_of = settings, history_of
        self._entries: dict[tuple[int, int, int], Row] = {}
        self._closed: Row = {name: np.zeros(0, np.int64) for name in ("side", *_OUTCOME)}
        """The latest closed trades in order of exit: their features, and the fields of _OUTCOME."""
        self._model: Model | None = None
        self._period = -1.0
        self._trades_seen = 0
        self.in_use_since_ms: int | None = None

    def remember(self, leg: int, decision_ms: int, own: Row) -> None:
        """An entry's `side`, `strategy` and own features, to learn from once its trade has closed."""
        self._entries[leg, own["side"], decision_ms] = own

    def at(self, now_ms: int, closed_trades: Records) -> Model | None:
        """The latest model that tested better than chance. One is trained in each period of the UTC clock."""
        period = now_ms // (self._settings.retrain_days * DAY_MS)
        if period > self._period and len(closed_trades) >= max(MIN_TRADES, self._trades_seen + 1):
            self._add(closed_trades[self._trades_seen :])
            self._period, self._trades_seen = period, len(closed_trades)
            self._model = self._train() or self._model
            if self._model and self.in_use_since_ms is None:
                self.in_use_since_ms = now_ms
        return self._model

    def _add(self, trades: Records) -> None:
        rows = [self._entries.pop(key, None) for key in trades[["leg", "side", "decision_ms"]].tolist()]
        # An order that was meant to reduce a position can open one, without having been an entry.
        if known := [row for row in rows if row is not None]:
            trades = trades[[row is not None for row in rows]]
            outcomes = {name: trades[name] for name in _OUTCOME}
            closed = join_columns(self._closed, {**self._order_flow(trades), **as_columns(known), **outcomes})
            self._closed = {name: values[-self._settings.max_trades :] for name, values in closed.items()}

    def _order_flow(self, trades: Records) -> Row:
        columns: defaultdict[str, Floats] = defaultdict(lambda: np.empty(len(trades)))
        for leg in set(trades["leg"].tolist()):
            is_of_leg = trades["leg"] == leg
            for name, values in self._history_of(leg).features_at(trades["decision_ms"][is_of_leg]).items():
                columns[name][is_of_leg] = values
        return columns

    def _train(self) -> Model | None:
        if len(self._closed["side"]) < MIN_TRADES:
            return None
        order = np.argsort(self._closed["decision_ms"], kind="stable")
        trades = {name: values[order] for name, values in self._closed.items()}
        inputs, _ = choose_inputs(trades)
        values = read_inputs(inputs, trades)
        sample = Sample(inputs, values, trades["pnl"] > 0, trades["decision_ms"], trades["exit_ms"])
        kind = self._settings.kind
        blocks = score_forward(sample, kind, EMBARGO_MINUTES * MINUTE_MS, _TEST_BLOCK)
        # A model without skill could skip every entry, and so never get the trades to learn from.
        return final_model(sample, kind, blocks) if measure_auc(sample, blocks).ranks_better_than_chance else None
