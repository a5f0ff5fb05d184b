"""A run in the shape that the warehouse keeps it: a row of `runs`, and its rows of three more tables."""

from __future__ import annotations

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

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
        return self.name or f"{_few(self.strategy, 'strategies')} on {_few(self.symbol, 'symbols')}"

    @property
    def period(self) -> str:
        """Whole days are written as `--from` and `--to` take them: the last one is included."""
        if self.start_ms % DAY_MS or self.end_ms % DAY_MS:
            return f"{format_time(self.start_ms)} to {format_time(self.end_ms)}"
        return f"{format_day(self.start_ms)} to {format_day(self.end_ms - 1)}"


class Run(NamedTuple):
    """The tables are without their `run_id` column."""

    header: RunHeader
    trades: Columns
    fills: Columns
    equity: Columns


def new_run_id(created_at: datetime) -> str:
    """Made without the database, which may be locked when a run ends."""
    return f"{created_at:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def _few(listed: str, plural: str) -> str:
    count = listed.count(", ") + 1
    return listed if count <= 3 else f"{count} {plural}"
