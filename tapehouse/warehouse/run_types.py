"""A run in the shape that the warehouse keeps it: a row of `runs`, and its rows of three more tables."""

from __future__ import annotations

import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from tapehouse.core.terminal import jsonable
from tapehouse.core.times import DAY_MS, format_day, format_time

Columns: TypeAlias = Mapping[str, NDArray[Any]]
"""A table by column. NaN and None stand for NULL."""


@dataclass(frozen=True)
class RunHeader:
    """sql/migrations/002_runs.sql describes the fields. `created_at` is ISO text, in UTC."""

    run_id: str
    created_at: str
    name: str
    comment: str
    strategy: str
    symbol: str
    timeframe: str
    start_ms: int
    end_ms: int
    currency: str
    version: str
    digest: str
    metrics: Mapping[str, float | None]
    config: Mapping[str, Any]
    sources: Mapping[str, str]
    fingerprint: Mapping[str, str]
    legs: Sequence[Mapping[str, str]]
    notes: Mapping[str, Any]

    @property
    def title(self) -> str:
        return title_of(self.name, self.strategy, self.symbol)

    @property
    def period(self) -> str:
        return period_of(self.start_ms, self.end_ms)


class Run(NamedTuple):
    """The tables are without their `run_id` column."""

    header: RunHeader
    trades: Columns
    fills: Columns
    equity: Columns


def new_run_id(created_at: datetime) -> str:
    """Made without the database, which may be locked when a run ends."""
    return f"{created_at:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def title_of(name: str, strategy: str, symbol: str) -> str:
    return name or f"{_few(strategy, 'strategies')} on {_few(symbol, 'symbols')}"


def period_of(start_ms: int, end_ms: int) -> str:
    """Whole days are written as `--from` and `--to` take them: the last one is included."""
    if start_ms % DAY_MS or end_ms % DAY_MS:
        return f"{format_time(start_ms)} to {format_time(end_ms)}"
    return " to ".join(dict.fromkeys((format_day(start_ms), format_day(end_ms - 1))))


def flatten(config: object, path: str = "") -> dict[str, str]:
    """A run's config as text by path, such as `strategies[0].params.fast`, without what is unset."""
    if isinstance(config, Mapping):
        branches = {f"{path}.{name}".lstrip("."): value for name, value in config.items()}
    elif isinstance(config, list) and any(isinstance(value, Mapping) for value in config):
        branches = {f"{path}[{index}]": value for index, value in enumerate(config)}
    elif config is None or config in ("", []):
        return {}
    else:
        return {path: ", ".join(map(as_text, config if isinstance(config, list) else [config]))}
    return {leaf: text for branch, value in branches.items() for leaf, text in flatten(value, branch).items()}


def as_text(setting: object) -> str:
    """As it would be typed after `--set NAME=`."""
    if setting is None or isinstance(setting, str):
        return setting or ""
    return json.dumps(jsonable(setting)).removesuffix(".0")


def _few(listed: str, plural: str) -> str:
    count = listed.count(", ") + 1
    return listed if count <= 3 else f"{count} {plural}"
