"""The sets of rules that `fit` tries: every exit plan with every squeeze rule."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from tapehouse.backtest.config import validated
from tapehouse.core.errors import InputError, did_you_mean
from tapehouse.core.market import Ints
from tapehouse.research.signals.settings import Rules, SignalSettings
from tapehouse.research.space import parse_values
from tapehouse.trading.exit_plan import ExitRules

MAX_SETS = 1_000_000
MAX_EXIT_PLANS = 20_000
DEFAULT_AXES: dict[str, Sequence[Any]] = {
    "hard_stop": (1, 2, 3),
    "trailing_take": (0.5, 1, 2),
    "staleness_since_profit": (0.5, 1, 2),
    "staleness_since_minutes": (60, 120, 240),
    "stale_minutes": (60, 240, 720),
    "squeeze_policy": ("none", "tighten", "veto", "invert"),
    "squeeze_threshold": (0.55, 0.7),
    "cascade_window_minutes": (15, 30, 60),
    "vol_z_threshold": (1.5, 2.5),
}
_SQUEEZE_AXES = ("squeeze_policy", "squeeze_threshold", "cascade_window_minutes")
_MILDEST_FIRST = ("none", "ignore", "tighten", "veto", "invert")


class Grid:
    """A set's number is its exit plan's, times the number of squeeze rules, plus its squeeze rule's."""

    def __init__(self, settings: SignalSettings, vary: Mapping[str, str | Sequence[Any]]) -> None:
        axes = {**DEFAULT_AXES, **{name: [value] for name, value in settings.given_rules.items()}}
        for name, given in vary.items():
            if name not in DEFAULT_AXES:
                raise InputError(f"{name!r} cannot be fitted. {did_you_mean(name, DEFAULT_AXES)}")
            axes[name] = [None if value == "off" else value for value in parse_values(name, given)]
        self.size = math.prod(map(len, axes.values()))
        if self.size > MAX_SETS or math.prod(len(axes[name]) for name in ExitRules.model_fields) > MAX_EXIT_PLANS:
            raise InputError(
                f"The grid has {self.size:,} sets. The limit is {MAX_SETS:,}, with {MAX_EXIT_PLANS:,} exit plans. "
                "Take longer steps, or fix an axis with --set."
            )
        typed = {
            name: list(dict.fromkeys(getattr(validated(Rules, {name: value}), name) for value in values))
            for name, values in axes.items()
        }
        allowed = ("none", "ignore", "veto", *settings.allow)
        typed["squeeze_policy"] = [policy for policy in typed["squeeze_policy"] if policy in allowed] or ["none"]
        self.size = math.prod(map(len, typed.values()))
        base = validated(Rules, settings.given_rules)

        def combinations(names: Sequence[str]) -> list[Rules]:
            return [
                base.model_copy(update=dict(zip(names, values, strict=True)))
                for values in product(*(typed[name] for name in names))
            ]

        self.exits, self.squeezes = combinations(list(ExitRules.model_fields)), combinations(_SQUEEZE_AXES)
        self.vol_z_thresholds: list[float] = typed["vol_z_threshold"]
        self.vol_baseline_window = base.vol_baseline_window
        self.longest_life: int = max(typed["stale_minutes"])
        self.longest_lookback: int = max(*typed["cascade_window_minutes"], base.vol_baseline_window + 1)

    def rules(self, number: int, vol_z_threshold: float) -> Rules:
        exits, squeeze = divmod(number, len(self.squeezes))
        chosen = {name: getattr(self.squeezes[squeeze], name) for name in _SQUEEZE_AXES}
        return self.exits[exits].model_copy(update=chosen | {"vol_z_threshold": vol_z_threshold})

    def boldness(self) -> Ints:
        """Each set's rank: the smallest hard stop first, then the shortest life, then the mildest policy."""
        risks = [(rules.hard_stop or math.inf, rules.stale_minutes) for rules in self.exits]
        ranks = np.unique(risks, axis=0, return_inverse=True)[1].ravel()
        policies = [_MILDEST_FIRST.index(rules.squeeze_policy) for rules in self.squeezes]
        return np.add.outer(ranks * len(_MILDEST_FIRST), policies).ravel()
