"""From a setting's path, such as `strategies[0].fast`, to the places in a config that it stands for."""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple, TypeAlias

from pydantic_core import to_jsonable_python

from tapehouse.backtest.config import RunConfig, StrategyConfig, from_text, validated
from tapehouse.backtest.programs import Program
from tapehouse.backtest.settings import Settings
from tapehouse.core.errors import InputError, did_you_mean
from tapehouse.trading.strategy import Strategy

Keys: TypeAlias = tuple[str | int, ...]

ALONE = "strategy"
"""The path whose value names the one strategy to run."""
SYMBOLS: Keys = ("symbols",)
_FIELDS = {
    "symbol": "symbols",
    "symbols": "symbols",
    "exchange": "exchange",
    "timeframe": "timeframe",
    "sides": "sides",
}
_STEP = re.compile(r"\[([^\]]+)\]|([^.\[\]]+)")
_PATH = re.compile(r"\w+(\.\w+|\[[^\]]+\])*")


class Place(NamedTuple):
    strategy: int | None
    """None for the run's settings."""
    keys: Keys


class Variator:
    """Makes variants of a config whose strategies are named, and loaded as Programs."""

    def __init__(self, config: RunConfig) -> None:
        self.config = config
        self._settings = config.settings.model_dump(mode="json")
        self._entries = [_plain(entry) for entry in config.strategies]
        self._places: dict[str, list[Place]] = {}

    def with_settings(self, **changes: Any) -> Variator:
        settings = validated(Settings, self.config.settings.model_dump(exclude_unset=True) | changes)
        return Variator(self.config.model_copy(update={"settings": settings}))

    def places(self, path: str) -> list[Place]:
        """A bare name is a strategy's parameter before it is a setting."""
        if path not in self._places:
            if not _PATH.fullmatch(path):
                raise InputError(f"{path!r} is not a path. Write it like fast, taker_fee or strategies[0].timeframe.")
            head, *steps = [bracketed or dotted for bracketed, dotted in _STEP.findall(path)]
            everyone = range(len(self._entries))
            if head == "strategies" and len(steps) > 1:
                found = self._in_strategies(self._select(steps[0], path), steps[1:], path)
            elif head == "settings" or (head in self._settings and head not in self._names(everyone)):
                steps = steps if head == "settings" else [head, *steps]
                found = [Place(None, keys) for keys in _descend(self._settings, steps, path)]
            else:
                found = self._in_strategies(everyone, [head, *steps], path, list(self._settings))
            self._places[path] = found
        return self._places[path]

    def typed(self, path: str, value: Any) -> Any:
        """`value` as the setting holds it. Raises InputError if any place refuses it."""
        typed = []
        whole: Any
        for strategy, keys in self.places(path):
            if strategy is None:
                whole = validated(Settings, _with(self._settings, keys, from_text(value))).model_dump(mode="json")
            else:
                changed = _with(self._entries[strategy], keys, from_text(value))
                whole = _plain(validated(StrategyConfig, {**changed, "strategy": self._program(strategy)}))
            typed.append(reduce(getitem, keys, whole))
        return typed[0]

    def variant(self, values: Mapping[str, Any], **fields: Any) -> RunConfig:
        """`values` are `typed` already. A list of symbols is dealt out, one to each strategy."""
        settings, entries = self._settings, list(self._entries)
        for path, value in values.items():
            for turn, (strategy, keys) in enumerate(() if path == ALONE else self.places(path)):
                if strategy is None:
                    settings = _with(settings, keys, value)
                else:
                    own = [value[turn] if isinstance(value, list) else value] if keys == SYMBOLS else value
                    entries[strategy] = _with(entries[strategy], keys, own)
        names = [config.name for config in self.config.strategies]
        strategies = [
            self._changed(at, entries[at]) for at, name in enumerate(names) if values.get(ALONE, name) == name
        ]
        checked = self.config.settings if settings is self._settings else validated(Settings, settings)
        return self.config.model_copy(update={"settings": checked, "strategies": strategies, **fields})

    def _changed(self, strategy: int, entry: dict[str, Any]) -> StrategyConfig:
        """Parameters that are not varied stay as they were given: they may be any Python object."""
        config, base = self.config.strategies[strategy], self._entries[strategy]["params"]
        varied = {name: value for name, value in entry["params"].items() if value is not base[name]}
        return config.model_copy(update=entry | {"params": config.params | varied, "strategy": self._program(strategy)})

    def _program(self, strategy: int) -> Program:
        """A Strategy instance holds the state of a run, so each run gets a copy."""
        program: Program = self.config.strategies[strategy].strategy
        return replace(program, code=copy.deepcopy(program.code)) if isinstance(program.code, Strategy) else program

    def _names(self, strategies: Sequence[int]) -> list[str]:
        return [*_FIELDS, *(name for strategy in strategies for name in self._entries[strategy]["params"])]

    def _select(self, selector: str, path: str) -> list[int]:
        names = [str(entry.name) for entry in self.config.strategies]
        selector = selector.strip("'\" ")
        if chosen := [index for index, name in enumerate(names) if selector in ("*", str(index), name)]:
            return chosen
        known = ", ".join(f"{index} or {name}" for index, name in enumerate(names))
        raise InputError(f"Cannot vary {path}: there is no strategy {selector!r}. Choose from: *, {known}.")

    def _in_strategies(
        self, strategies: Sequence[int], steps: Sequence[str], path: str, other_names: Sequence[str] = ()
    ) -> list[Place]:
        if len(steps) == 1 and steps[0] in _FIELDS:
            return [Place(strategy, (_FIELDS[steps[0]],)) for strategy in strategies]
        steps = steps[1:] if steps[0] == "params" and len(steps) > 1 else steps
        holders = [strategy for strategy in strategies if steps[0] in self._entries[strategy]["params"]]
        if not holders:
            raise _unknown(path, steps[0], [*self._names(strategies), *other_names])
        return [
            Place(strategy, keys)
            for strategy in holders
            for keys in _descend(self._entries[strategy], ["params", *steps], path)
        ]


def _plain(entry: StrategyConfig) -> dict[str, Any]:
    """What may be varied of a strategy, in JSON's types."""
    params = to_jsonable_python(entry.strategy.typed_params(entry.params), serialize_unknown=True)
    return {field: getattr(entry, field) for field in _FIELDS.values()} | {"params": params}


def _descend(tree: Any, steps: Sequence[str], path: str) -> list[Keys]:
    if not steps:
        return [()]
    keys = list(tree) if isinstance(tree, dict) else list(range(len(tree))) if isinstance(tree, list) else []
    if not (chosen := [key for key in keys if steps[0] in ("*", str(key))]):
        raise _unknown(path, steps[0], list(map(str, keys)))
    return [(key, *rest) for key in chosen for rest in _descend(tree[key], steps[1:], path)]


def _unknown(path: str, step: str, known: Sequence[str]) -> InputError:
    return InputError(f"Cannot vary {path}: there is no parameter or setting {step!r}. {did_you_mean(step, known)}")


def _with(tree: Any, keys: Keys, value: Any) -> Any:
    """A copy of `tree` with one value changed. The other branches are shared."""
    if not keys:
        return value
    changed = copy.copy(tree)
    changed[keys[0]] = _with(tree[keys[0]], keys[1:], value)
    return changed
