"""Puts scoring, a model and the risk engine, in that order, between a run's signals and its orders."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tapehouse.analytics.learning.inputs import Row
from tapehouse.analytics.learning.model import Model
from tapehouse.analytics.learning.rolling import RollingModel
from tapehouse.analytics.learning.validation import MIN_TRADES
from tapehouse.core.errors import DataError, InputError
from tapehouse.core.times import MINUTE_MS, format_time
from tapehouse.trading.entry_gate import Account, Entry, Verdict
from tapehouse.trading.gate_settings import ROLLING, GateSettings
from tapehouse.trading.history import History
from tapehouse.trading.orderflow_settings import Regime
from tapehouse.trading.risk import Outlook, RiskEngine
from tapehouse.trading.scoring import TrackRecord
from tapehouse.trading.signals import FEATURE_PREFIX
from tapehouse.trading.strategy import Strategy

if TYPE_CHECKING:
    from tapehouse.analytics.learning.storage import StoredModel
    from tapehouse.warehouse.warehouse import Warehouse

_EVEN_ODDS = 0.5


class GateLeg(NamedTuple):
    """A SQL strategy has no `strategy`, and so the base class's regimes and scale."""

    name: str
    history: History
    is_inverse: bool = False
    strategy: Strategy | None = None


def build_gate(
    settings: GateSettings, legs: Sequence[GateLeg], start_ms: int, warehouse: Warehouse | None
) -> Gate | None:
    if not settings.has_gate:
        return None
    if settings.model_threshold and not settings.model:
        raise InputError(f"model_threshold needs a model. Add --set model=NAME, or --set model={ROLLING}.")
    if not settings.model or settings.model == ROLLING:
        return Gate(settings, legs)
    if warehouse is None:
        raise InputError(f"The model {settings.model!r} is kept in a warehouse, and this run was given none.")
    from tapehouse.analytics.learning.storage import load_model

    stored = load_model(warehouse, settings.model)
    _check_model(stored, legs, start_ms)
    return Gate(settings, legs, stored)


class Gate:
    """An EntryGate for one run."""

    def __init__(self, settings: GateSettings, legs: Sequence[GateLeg], stored: StoredModel | None = None) -> None:
        self._settings, self.legs, self._stored = settings, legs, stored
        self._risk = RiskEngine(settings.risk) if settings.sizes_by_risk else None
        self._rolling = RollingModel(settings.rolling) if settings.model == ROLLING else None
        self._is_own_leg = {leg.name: np.array([other.name == leg.name for other in legs]) for leg in legs}
        used = stored.model.features if stored else ()
        self._own_features = {name for name in used if name.startswith(FEATURE_PREFIX)}

    @property
    def fingerprint(self) -> dict[str, str]:
        return {f"model {self._stored.name}": self._stored.digest} if self._stored else {}

    @property
    def assumptions(self) -> list[str]:
        """What a reader of the run must know of its model."""
        if self._rolling:
            if (since_ms := self._rolling.in_use_since_ms) is None:
                return [
                    f"No rolling model was used: one needs {MIN_TRADES} closed trades, and to test better than chance."
                ]
            return [f"A rolling model first tested better than chance, and came into use, at {format_time(since_ms)}."]
        if (stored := self._stored) is None:
            return []
        sentences = [] if stored.better_than_chance else [f"The model {stored.name} tested no better than chance."]
        if strangers := sorted(self._is_own_leg.keys() - set(stored.strategies)):
            trained = ", ".join(stored.strategies)
            sentences.append(f"The model {stored.name} was trained on {trained}, not on {', '.join(strangers)}.")
        return sentences

    def review(self, entry: Entry, account: Account) -> Verdict:
        leg, settings = self.legs[entry.leg], self._settings
        traits, features = leg.strategy or Strategy, leg.history.features(MINUTE_MS)
        minute = int(leg.history.minutes.time_ms.searchsorted(entry.decision_ms - MINUTE_MS, "right")) - 1
        regime = Regime(features["regime"][minute]) if minute >= 0 else Regime.UNKNOWN

        def track_record() -> TrackRecord:
            return TrackRecord(account.closed_trades, self._is_own_leg[leg.name], entry.decision_ms, settings.score)

        if settings.scoring:
            if regime in traits.barred_regimes:
                return Verdict(refusal="barred_regime")
            if track_record().score(regime, traits.favoured_regimes) < settings.score.minimum:
                return Verdict(refusal="low_score")

        win_rate = None
        if settings.model:
            trade = {name: values[minute] if minute >= 0 else np.nan for name, values in features.items()}
            trade |= {name.lower(): value for name, value in entry.features.items()}
            win_rate = self._predict(entry, account, trade | {"side": entry.side, "strategy": leg.name})
            if win_rate is not None and win_rate < settings.model_threshold:
                return Verdict(refusal="below_model_threshold")

        if self._risk is None:
            return Verdict()
        if win_rate is None:
            win_rate = track_record().win_rate
        odds = _EVEN_ODDS if win_rate is None else win_rate
        outlook = Outlook(features["atr"][: minute + 1], regime, odds, traits.size_scale, leg.is_inverse)
        return self._risk.size(entry, account, outlook)

    def _predict(self, entry: Entry, account: Account, trade: Row) -> float | None:
        if self._stored and self._own_features and self._own_features.isdisjoint(trade):
            raise InputError(
                f"The model {self._stored.name!r} reads {', '.join(sorted(self._own_features))}, which "
                f"{trade['strategy']} does not give with its entry at {format_time(entry.decision_ms)}."
            )
        model: Model | None = self._stored.model if self._stored else None
        if self._rolling:
            self._rolling.remember(entry.leg, entry.decision_ms, trade)
            model = self._rolling.at(entry.decision_ms, account.closed_trades)
        return model.win_rate(trade) if model else None


def _check_model(stored: StoredModel, legs: Sequence[GateLeg], start_ms: int) -> None:
    if start_ms < stored.end_ms:
        raise InputError(
            f"The model {stored.name!r} has a training window of {format_time(stored.start_ms)} to "
            f"{format_time(stored.end_ms)}, and this run starts at {format_time(start_ms)}. A run that overlaps "
            "that window, or comes before it, would be sized by its own future.\n"
            f"Start after it, train on earlier trades with `tapehouse train --to DATE`, or use --set model={ROLLING}."
        )
    for leg in legs:
        if leg.history.orderflow != stored.orderflow:
            raise InputError(
                f"The model {stored.name!r} was trained with other orderflow settings, so it would misread this run's "
                f"features. Use those: {stored.orderflow.model_dump(exclude_defaults=True) or 'the defaults'}."
            )
        features = leg.history.features(MINUTE_MS)
        lacking = [name for name in stored.model.features if name in features and np.isnan(features[name]).all()]
        if lacking:
            raise DataError(
                f"The model {stored.name!r} reads {', '.join(lacking)}, whose data is not held for "
                f"{leg.history.instrument} in this run. Ingest that data, or train a model without it."
            )
