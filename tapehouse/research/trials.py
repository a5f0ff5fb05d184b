"""One run of a sweep: what is asked for, and what comes back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tapehouse.analytics.glossary import LOWER, METRICS, format_metric
from tapehouse.backtest.sweep_settings import SweepSettings
from tapehouse.core.errors import InputError, did_you_mean
from tapehouse.warehouse.spans import Span

FEWEST_TRADES = 30
"""Under so many, a run's figures are noise."""


class Task(NamedTuple):
    number: int
    params: Mapping[str, Any]
    """The varied values, by path."""
    period: Span
    check: bool
    """Whether to check for look-ahead."""


class Trial(NamedTuple):
    number: int
    params: Mapping[str, Any]
    metrics: Mapping[str, float | None]
    symbols: Sequence[str] = ()
    strategies: Sequence[str] = ()
    block_sums: Sequence[float] = ()
    block_squares: Sequence[float] = ()
    error: str | None = None

    def _repr_html_(self) -> str:
        import pandas as pd

        figures = [(METRICS[name].label, format_metric(name, self.metrics)) for name in self.metrics]
        rows = [*self.params.items(), *(figures or [("Error", str(self.error))])]
        return str(pd.DataFrame(rows, columns=["Run", self.number]).to_html(index=False))


def check_metrics(settings: SweepSettings) -> None:
    for name in (settings.metric, *settings.charts):
        if name not in METRICS:
            raise InputError(f"There is no metric {name!r}. {did_you_mean(name, METRICS)}")


def direction(metric: str) -> int:
    """+1 where more is better, and -1 where less is."""
    return -1 if METRICS[metric].better == LOWER else 1


def score(trial: Trial, metric: str) -> float | None:
    """Higher is better. A run that never traded has none: it would win on drawdown, or where others lose."""
    value = trial.metrics.get(metric)
    return None if value is None or not trial.metrics.get("total_trades") else direction(metric) * value


def describe_params(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{path}={describe_value(value)}" for path, value in params.items())


def describe_value(value: object) -> str:
    return " + ".join(map(str, value)) if isinstance(value, list) else str(value)
