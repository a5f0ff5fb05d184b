"""The win rate that a run's model gives each entry."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from tapehouse.analytics.learning.inputs import Row, read_inputs
from tapehouse.analytics.learning.model import Model
from tapehouse.analytics.learning.rolling import RollingModel
from tapehouse.analytics.learning.validation import MIN_TRADES
from tapehouse.core.errors import DataError, InputError
from tapehouse.core.times import MINUTE_MS, format_time
from tapehouse.trading.entry_gate import Account, Entry
from tapehouse.trading.gate_settings import ROLLING, RollingSettings
from tapehouse.trading.history import Features, History
from tapehouse.trading.signals import FEATURE_PREFIX

if TYPE_CHECKING:
    from tapehouse.analytics.learning.storage import StoredModel

_BLOCK_MINUTES = 1440


class _Block:
    """A model's inputs for one side, from minute `first` on. NumPy makes a day's in the time of a few single rows."""

    def __init__(self, model: Model, side: int, features: Features, first: int) -> None:
        self.model, self.features, self.first = model, features, first
        columns = {name: values[first : first + _BLOCK_MINUTES] for name, values in features.items()}
        columns["side"] = np.full(len(columns["regime"]), side)
        of_market = {index: one for index, one in enumerate(model.inputs) if one.feature in features}
        self._of_entry = [(index, one) for index, one in enumerate(model.inputs) if index not in of_market]
        self._values = np.empty((len(columns["side"]), len(model.inputs)))
        self._values[:, list(of_market)] = read_inputs(list(of_market.values()), columns)

    def win_rate(self, minute: int, own: Row) -> float:
        values = self._values[minute - self.first]
        for index, one in self._of_entry:
            values[index] = one.read(own)
        return self.model.win_rate_of(values)


class Forecast(ABC):
    def __init__(self) -> None:
        self.fingerprint: dict[str, str] = {}
        self._blocks: dict[tuple[int, int], _Block] = {}

    def win_rate(self, entry: Entry, account: Account, strategy: str, features: Features, minute: int) -> float | None:
        """None while there is no model. `minute` is the row of `features` that is known at the decision."""
        own: dict[str, Any] = {"side": entry.side, "strategy": strategy}
        for name, value in entry.features.items():
            own[name.lower()] = value
        if (model := self._model_for(entry, account, own)) is None:
            return None
        block = self._blocks.get((entry.leg, entry.side))
        is_current = block and block.model is model and block.features is features
        if not (block and is_current and minute - block.first < _BLOCK_MINUTES):
            block = self._blocks[entry.leg, entry.side] = _Block(model, entry.side, features, minute)
        return block.win_rate(minute, own)

    @abstractmethod
    def _model_for(self, entry: Entry, account: Account, own: Row) -> Model | None: ...

    @abstractmethod
    def assumptions(self, strategies: Collection[str]) -> list[str]:
        """What a reader of the run must know of its model."""


class RollingForecast(Forecast):
    def __init__(self, settings: RollingSettings, history_of: Callable[[int], History]) -> None:
        super().__init__()
        self._rolling = RollingModel(settings, history_of)

    def _model_for(self, entry: Entry, account: Account, own: Row) -> Model | None:
        self._rolling.remember(entry.leg, entry.decision_ms, own)
        return self._rolling.at(entry.decision_ms, account.closed_trades)

    def assumptions(self, strategies: Collection[str]) -> list[str]:
        if (since_ms := self._rolling.in_use_since_ms) is None:
            return [f"No rolling model was used: one needs {MIN_TRADES} closed trades, and to test better than chance."]
        return [f"A rolling model first tested better than chance, and came into use, at {format_time(since_ms)}."]


class StoredForecast(Forecast):
    def __init__(self, stored: StoredModel, histories: Iterable[History], start_ms: int) -> None:
        super().__init__()
        _check_window(stored, start_ms)
        for history in histories:
            _check_features(stored, history)
        self._stored, self.fingerprint = stored, {f"model {stored.name}": stored.digest}
        self._own_features = {name for name in stored.model.features if name.startswith(FEATURE_PREFIX)}

    def _model_for(self, entry: Entry, account: Account, own: Row) -> Model:
        if self._own_features and self._own_features.isdisjoint(own):
            raise InputError(
                f"The model {self._stored.name!r} reads {', '.join(sorted(self._own_features))}, which "
                f"{own['strategy']} does not give with its entry at {format_time(entry.decision_ms)}."
            )
        return self._stored.model

    def assumptions(self, strategies: Collection[str]) -> list[str]:
        stored = self._stored
        sentences = [] if stored.better_than_chance else [f"The model {stored.name} tested no better than chance."]
        if strangers := sorted(set(strategies) - set(stored.strategies)):
            trained = ", ".join(stored.strategies)
            sentences.append(f"The model {stored.name} was trained on {trained}, not on {', '.join(strangers)}.")
        return sentences


def _check_window(stored: StoredModel, start_ms: int) -> None:
    if start_ms < stored.end_ms:
        raise InputError(
            f"The model {stored.name!r} has a training window of {format_time(stored.start_ms)} to "
            f"{format_time(stored.end_ms)}, and this run starts at {format_time(start_ms)}. A run that overlaps "
            "that window, or comes before it, would be sized by its own future.\n"
            f"Start after it, train on earlier trades with `tapehouse train --to DATE`, or use --set model={ROLLING}."
        )


def _check_features(stored: StoredModel, history: History) -> None:
    if history.orderflow != stored.orderflow:
        raise InputError(
            f"The model {stored.name!r} was trained with other orderflow settings, so it would misread this run's "
            f"features. Use those: {stored.orderflow.model_dump(exclude_defaults=True) or 'the defaults'}."
        )
    features = history.features(MINUTE_MS)
    if lacking := [name for name in stored.model.features if name in features and np.isnan(features[name]).all()]:
        raise DataError(
            f"The model {stored.name!r} reads {', '.join(lacking)}, whose data is not held for "
            f"{history.instrument} in this run. Ingest that data, or train a model without it."
        )
