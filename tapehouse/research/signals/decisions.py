"""What to do about each signal, from the candles that had closed by its time and from nothing later."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import numpy as np

from tapehouse.core.market import Bars
from tapehouse.core.times import format_time
from tapehouse.research.signals.calls import Call, direction_of
from tapehouse.research.signals.candles import Candles
from tapehouse.research.signals.fitted import GroupKey, Statistics, VolumeRegime
from tapehouse.research.signals.pressure import pressure_before, volume_zscore
from tapehouse.research.signals.settings import Action, Policy, Rules
from tapehouse.trading.exit_plan import ExitRules

_Key = TypeVar("_Key", bound=Hashable)
_NO_BARS = Bars([], [], [], [], [], [])
_EXIT_FIELDS = tuple(ExitRules.model_fields)


@dataclass(frozen=True)
class Decision:
    call: Call
    action: Action
    rules: Rules
    """Tightened, where that is the action."""
    exit_source: str
    pressure: float | None
    vol_regime: VolumeRegime | None
    dropped: str | None
    """Why it is no signal: `veto`, `not_allowed`, `no_statistics` or `low_risk_reward`."""

    @property
    def side(self) -> int:
        return -self.call.side if self.action == "invert" else self.call.side

    def to_json(self) -> dict[str, Any]:
        call = self.call
        return {
            "time": format_time(call.time_ms),
            "ts": call.time_ms,
            "symbol": call.symbol,
            "direction": direction_of(self.side),
            "action": self.action,
            "zone_low": call.zone_low,
            "zone_high": call.zone_high,
            "exit": {name: getattr(self.rules, name) for name in _EXIT_FIELDS},
            "channel": call.channel,
            "ids": list(call.ids),
            "inverted_from": direction_of(call.side) if self.action == "invert" else None,
            "exit_source": self.exit_source,
            "vol_regime": self.vol_regime,
            "pressure": self.pressure,
        } | ({"dropped": self.dropped} if self.dropped else {})


@dataclass(frozen=True)
class Rulebook:
    """`source` names where `rules` came from. A signal must pass every one of the `policies`."""

    rules: Rules
    source: str
    groups: Mapping[GroupKey, Rules] = field(default_factory=dict)
    policies: Sequence[Policy] = ()
    statistics: Statistics | None = None

    @property
    def all_rules(self) -> list[Rules]:
        return [self.rules, *self.groups.values()]

    @property
    def longest_lookback(self) -> int:
        """In minutes."""
        return max(self.rules.vol_baseline_window + 1, *(rules.cascade_window_minutes for rules in self.all_rules))

    def resolve(self, call: Call, regime: VolumeRegime | None) -> tuple[Rules, str]:
        """The rules of the narrowest group that has its own."""
        direction = direction_of(call.side)
        if regime and (rules := self.groups.get(GroupKey(call.symbol, direction, call.channel, regime))):
            return rules, "channel"
        if rules := self.groups.get(GroupKey(call.symbol, direction)):
            return rules, "symbol"
        return self.rules, self.source

    def refusal(self, symbol: str, action: Action) -> str | None:
        if action == "veto":
            return "veto"
        figures = self.statistics.by_symbol.get(symbol) if self.statistics else None
        for policy in self.policies:
            if action not in policy.allow:
                return "not_allowed"
            if policy.min_risk_reward is not None:
                risk_reward = getattr(figures.risk_reward, policy.rr_metric) if figures else None
                if risk_reward is None:
                    return "no_statistics"
                if risk_reward < policy.min_risk_reward:
                    return "low_risk_reward"
        return None


def rows_by(keys: Iterable[_Key]) -> dict[_Key, list[int]]:
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return rows


def regime_of(zscore: float, threshold: float) -> VolumeRegime | None:
    return None if math.isnan(zscore) else "anomalous" if zscore >= threshold else "calm"


def decide(calls: Sequence[Call], candles: Mapping[str, Candles], rulebook: Rulebook) -> list[Decision]:
    decisions: dict[int, Decision] = {}
    for symbol, rows in rows_by(call.symbol for call in calls).items():
        feed = candles[symbol].feed
        some = _decide_symbol([calls[row] for row in rows], feed.minutes if feed else _NO_BARS, rulebook)
        decisions.update(zip(rows, some, strict=True))
    return [decisions[row] for row in range(len(calls))]


def _decide_symbol(calls: list[Call], minutes: Bars, rulebook: Rulebook) -> Iterable[Decision]:
    time_ms, side = np.array([(call.time_ms, call.side) for call in calls]).T
    pressures: Callable[[int], list[float]] = cache(
        lambda window: pressure_before(minutes, time_ms, side, window).tolist()
    )
    zscores = volume_zscore(minutes, time_ms, rulebook.rules.vol_baseline_window).tolist()
    for row, call in enumerate(calls):
        regime = regime_of(zscores[row], rulebook.rules.vol_z_threshold)
        rules, source = rulebook.resolve(call, regime)
        pressure = pressures(rules.cascade_window_minutes)[row]
        action = rules.action(pressure >= rules.squeeze_threshold)
        rules = rules.tightened() if action == "tighten" else rules
        known_pressure = None if math.isnan(pressure) else pressure
        yield Decision(call, action, rules, source, known_pressure, regime, rulebook.refusal(call.symbol, action))
