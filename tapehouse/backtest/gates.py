"""Puts scoring, a model and the risk engine, in that order, between a run's signals and its orders."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tapehouse.core.errors import InputError
from tapehouse.core.times import MINUTE_MS
from tapehouse.trading.entry_gate import Account, Entry, Verdict
from tapehouse.trading.gate_settings import ROLLING, GateSettings
from tapehouse.trading.history import Features, History
from tapehouse.trading.orderflow_settings import FEATURE_NAMES, Regime
from tapehouse.trading.risk import Outlook, RiskEngine
from tapehouse.trading.scoring import TrackRecord
from tapehouse.trading.strategy import Strategy

if TYPE_CHECKING:
    from tapehouse.backtest.data import MarketData
    from tapehouse.backtest.forecast import Forecast

_EVEN_ODDS = 0.5
_REGIMES = {regime.value: regime for regime in Regime}
_NOTHING_KNOWN: Features = dict.fromkeys(FEATURE_NAMES, np.array([np.nan])) | {"regime": np.array([Regime.UNKNOWN])}


class GateLeg(NamedTuple):
    """A SQL strategy has no `strategy`, and so the base class's regimes and scale."""

    name: str
    history: History
    is_inverse: bool
    strategy: Strategy | None


class Gate:
    def __init__(self, settings: GateSettings, legs: Sequence[GateLeg], start_ms: int, data: MarketData) -> None:
        self._settings, self.legs = settings, legs
        self._forecast = self._open_forecast(start_ms, data)
        self._risk = RiskEngine(settings.risk) if settings.sizes_by_risk else None
        self._records = {
            name: TrackRecord({index for index, leg in enumerate(legs) if leg.name == name}, settings.score)
            for name in {leg.name for leg in legs}
        }

    def _open_forecast(self, start_ms: int, data: MarketData) -> Forecast | None:
        if not (name := self._settings.model):
            if self._settings.model_threshold:
                raise InputError(f"model_threshold needs a model. Add --set model=NAME, or --set model={ROLLING}.")
            return None
        from tapehouse.backtest.forecast import RollingForecast, StoredForecast

        if name == ROLLING:
            return RollingForecast(self._settings.rolling, lambda leg: self.legs[leg].history)
        return StoredForecast(data.model(name), (leg.history for leg in self.legs), start_ms)

    @property
    def sizes_entries(self) -> bool:
        return self._risk is not None

    @property
    def fingerprint(self) -> dict[str, str]:
        return self._forecast.fingerprint if self._forecast else {}

    @property
    def assumptions(self) -> list[str]:
        return self._forecast.assumptions(self._records) if self._forecast else []

    def review(self, entry: Entry, account: Account) -> Verdict:
        leg, settings = self.legs[entry.leg], self._settings
        traits, record = leg.strategy or Strategy, self._records[leg.name]
        minute = bisect_right(leg.history.minutes.time_ms.data, entry.decision_ms - MINUTE_MS) - 1
        features, minute = (leg.history.features(MINUTE_MS), minute) if minute >= 0 else (_NOTHING_KNOWN, 0)
        regime = _REGIMES[features["regime"].item(minute)]

        if settings.scoring:
            if regime in traits.barred_regimes:
                return Verdict(refusal="barred_regime")
            record.update(account.closed_trades, entry.decision_ms)
            if record.score(regime, traits.favoured_regimes) < settings.score.minimum:
                return Verdict(refusal="low_score")

        win_rate = self._forecast.win_rate(entry, account, leg.name, features, minute) if self._forecast else None
        if win_rate is not None and win_rate < settings.model_threshold:
            return Verdict(refusal="below_model_threshold")

        if self._risk is None:
            return Verdict()
        if win_rate is None:
            record.update(account.closed_trades, entry.decision_ms)
            win_rate = record.win_rate
        odds = _EVEN_ODDS if win_rate is None else win_rate
        outlook = Outlook(features["atr"][: minute + 1], regime, odds, traits.size_scale, leg.is_inverse)
        return self._risk.size(entry, account, outlook)
