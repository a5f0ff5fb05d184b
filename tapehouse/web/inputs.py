"""Form fields made from what the engine declares: its settings, and a strategy's parameters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, Literal, NamedTuple, get_args, get_origin

from pydantic import BaseModel

from tapehouse.backtest.config import RunConfig, StrategyConfig, nested, validated
from tapehouse.backtest.programs import load_program
from tapehouse.backtest.settings import Settings
from tapehouse.core.terminal import jsonable
from tapehouse.warehouse.run_types import as_text

_USUAL = ("balance", "size_pct", "leverage", "market", "taker_fee", "maker_fee", "slippage")
_TRUTH = ("true", "false")


class Input(NamedTuple):
    path: str
    default: str
    hint: str = ""
    choices: tuple[str, ...] = ()


@cache
def setting_inputs() -> dict[str, list[Input]]:
    """By group: the `usual` ones, `more`, and then each table within the settings."""
    groups: dict[str, list[Input]] = {"usual": [], "more": []}
    for each in _inputs_of(Settings):
        table = each.path.rpartition(".")[0] or ("usual" if each.path in _USUAL else "more")
        groups.setdefault(table, []).append(each)
    return groups


def changed_settings(settings: Mapping[str, Any]) -> dict[str, str]:
    """Those that differ from their defaults, as text by path."""
    return {each.path: text for each, text in _present_settings(settings) if text not in ("", each.default)}


def variable_paths(config: RunConfig) -> dict[str, str]:
    """What a sweep can vary, with its present value. A bare name stands for all the strategies that have it."""
    shared: dict[str, str] = {}
    own: dict[str, str] = {}
    for index, entry in enumerate(config.strategies):
        params = load_program(entry.strategy).typed_params(entry.params)
        values = {**params, "symbol": ",".join(entry.symbols), "timeframe": entry.timeframe, "sides": entry.sides}
        shared |= {name: as_text(value) for name, value in values.items()}
        own |= {f"strategies[{index}].{name}": as_text(value) for name, value in values.items()}
    settings = {
        f"settings.{each.path}" if each.path in shared else each.path: text
        for each, text in _present_settings(config.settings.model_dump())
    }
    return shared | (own if len(config.strategies) > 1 else {}) | settings


def parameter_inputs(defaults: Mapping[str, Any]) -> list[Input]:
    return [
        Input(name, as_text(value), choices=_TRUTH if isinstance(value, bool) else ())
        for name, value in defaults.items()
    ]


def strategy_entry(located: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """A `[[strategies]]` table from a form's text, checked, and with its parameters in their own types."""
    entry = validated(StrategyConfig, nested({**fields, "strategy": located}))
    typed = load_program(located).typed_params(entry.params)
    return entry.model_dump(exclude_defaults=True) | {"params": {name: jsonable(typed[name]) for name in entry.params}}


def _present_settings(settings: Mapping[str, Any]) -> Iterator[tuple[Input, str]]:
    for each in _inputs_of(Settings):
        value: Any = settings
        for name in each.path.split("."):
            value = value.get(name) if value else None
        yield each, as_text(value)


def _inputs_of(model: type[BaseModel], prefix: str = "") -> Iterator[Input]:
    for name, field in model.model_fields.items():
        default = field.get_default(call_default_factory=True)
        if isinstance(default, BaseModel):
            yield from _inputs_of(type(default), f"{prefix}{name}.")
        else:
            yield Input(prefix + name, as_text(default), field.description or "", _choices(field.annotation))


def _choices(annotation: object) -> tuple[str, ...]:
    if annotation is bool:
        return _TRUTH
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return next(filter(None, map(_choices, get_args(annotation))), ())
