"""Everything that defines a run, as one validated object and one TOML file."""

from __future__ import annotations

import json
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, ValidationError, field_validator, model_validator

from tapehouse.backtest.settings import Settings
from tapehouse.backtest.sweep_settings import SweepSettings
from tapehouse.core.errors import InputError, did_you_mean
from tapehouse.core.settings import FrozenSettings
from tapehouse.core.times import parse_moment, parse_range, parse_timeframe

_Model = TypeVar("_Model", bound=BaseModel)


def _moment_text(moment: object) -> object:
    if isinstance(moment, str | date):
        parse_moment(moment)
    return moment.isoformat() if isinstance(moment, date | datetime) else moment


class Window(FrozenSettings):
    start: Annotated[str | None, BeforeValidator(_moment_text)] = None
    end: Annotated[str | None, BeforeValidator(_moment_text)] = None
    """A bare date includes its day."""

    @model_validator(mode="after")
    def _runs_forwards(self) -> Self:
        parse_range(self.start, self.end)
        return self


class StrategyConfig(Window):
    """One strategy on one or more symbols. `start` and `end` narrow the run's for it alone."""

    strategy: Any
    """A built-in's name, a `.sql` file or `file.py[:Class]`; from Python also a Strategy, SQL text or Signals."""
    name: str | None = None
    symbols: list[str] = Field(default_factory=list, validation_alias=AliasChoices("symbols", "symbol"))
    exchange: str | None = None
    timeframe: str = "1m"
    sides: Literal["both", "long", "short"] = "both"
    params: dict[str, Any] = Field(default_factory=dict)

    @field_validator("symbols", mode="before")
    @classmethod
    def _listed(cls, symbols: object) -> object:
        texts = [symbols] if isinstance(symbols, str) else symbols
        if isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts):
            return [symbol.strip() for text in texts for symbol in text.split(",") if symbol.strip()]
        return symbols

    @field_validator("timeframe")
    @classmethod
    def _is_timeframe(cls, timeframe: str) -> str:
        parse_timeframe(timeframe)
        return timeframe


class RunConfig(Window):
    name: str | None = None
    comment: str | None = None
    settings: Settings = Field(default_factory=Settings)
    strategies: list[StrategyConfig] = Field(min_length=1)
    sweep: SweepSettings | None = None


def read_config_table(path: Path) -> dict[str, Any]:
    """A config file as it is written, but with its strategy files found from the file's own folder."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    entries = table.get("strategies")
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, dict) and isinstance(name := entry.get("strategy"), str):
            file = name.rpartition(".py:")[0] + ".py" if ".py:" in name else name
            if (path.parent / file).is_file():
                entry["strategy"] = str(path.parent / name)
    return table


def load_config(path: str | Path) -> RunConfig:
    return validated(RunConfig, read_config_table(Path(path)))


def nested(assignments: Mapping[str, Any], table: dict[str, Any] | None = None) -> dict[str, Any]:
    """`table` with `a.b = value` pairs applied. Text that spells a JSON list or object stands for one."""
    table = dict(table or {})
    for path, value in assignments.items():
        name, _, rest = path.partition(".")
        inner = table.get(name)
        table[name] = nested({rest: value}, inner if isinstance(inner, dict) else {}) if rest else from_text(value)
    return table


def from_text(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError):
            return json.loads(value)
    return value


def validated(model: type[_Model], values: Mapping[str, Any]) -> _Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise InputError("\n".join(_explain(model, problem) for problem in error.errors())) from None


def _explain(model: type[BaseModel], problem: Mapping[str, Any]) -> str:
    location = problem["loc"]
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
    path = path.removeprefix(".").removeprefix("settings.")
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        name = str(location[-1])
        for part in location[:-1]:
            model = _model_in(model.model_fields[part].annotation) or model if part in model.model_fields else model
        for home, place in ((Settings, "[settings]"), (StrategyConfig, "[[strategies]]")):
            if model is not home and (name in home.model_fields or name + "s" in home.model_fields):
                return f"Unknown setting {path!r} here: it belongs under {place}, or has an option of its own."
        return f"Unknown setting {path!r}. {did_you_mean(name, model.model_fields)}"
    if problem["type"] == "missing":
        return f"{path} is missing."
    if isinstance(problem["input"], Mapping):
        return f"{message[:1].upper()}{message[1:].rstrip('.')}."
    return f"{path} cannot be {problem['input']!r}: {message[:1].lower()}{message[1:].rstrip('.')}."


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
