"""The `[sweep]` table of a config file. `sweep` and `walk-forward` read it, and a plain backtest does not."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import Field

from tapehouse.core.settings import FrozenSettings


class WalkForwardSettings(FrozenSettings):
    held_out_pct: float = Field(default=30, gt=0, lt=100)
    """Of each window, in-sample and held-out parts together."""
    windows: int = Field(default=1, ge=1, le=1000)
    anchored: bool = False
    top: int = Field(default=5, ge=1, le=1000)


class SweepSettings(FrozenSettings):
    vary: dict[str, str | list[Any]] = Field(default_factory=dict)
    """By a setting's path: `START:END:STEP`, `A,B,C` or a list."""
    metric: str = "net_pnl"
    """What the best run has most of or, for a drawdown or a cost, least."""
    search: Literal["grid", "random", "optuna"] | None = None
    """By default `random` where `samples` is set, and otherwise `grid`."""
    samples: int | None = Field(default=None, ge=1)
    seed: int = Field(default=42, ge=0, lt=2**32)
    each_strategy: bool = False
    """Sweep each strategy alone."""
    unique_symbols: bool = False
    """Give each strategy another of the varied symbols."""
    workers: int | None = Field(default=None, ge=1, le=1024)
    max_memory_pct: float = Field(default=97, ge=0, le=100)
    """0 never holds back."""
    charts: tuple[str, ...] = ("total_return_pct", "max_drawdown_pct", "profit_factor")
    chart_height: int = Field(default=550, ge=200, le=2000)
    walk_forward: WalkForwardSettings = Field(default_factory=WalkForwardSettings)
