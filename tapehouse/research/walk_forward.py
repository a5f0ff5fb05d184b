"""Chooses parameters on one stretch of data, and tries them on the next."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tapehouse.analytics.glossary import PERCENT, RATIO, format_value
from tapehouse.analytics.summary import print_verdict
from tapehouse.analytics.verdict import Tone, Verdict
from tapehouse.backtest.sweep_settings import WalkForwardSettings
from tapehouse.core import ratios
from tapehouse.core.errors import InputError
from tapehouse.core.ledger import Records
from tapehouse.core.market import Floats, Ints
from tapehouse.core.terminal import print_table
from tapehouse.core.times import DAY_MS, HOUR_MS, MINUTE_MS
from tapehouse.research.reported import Reported
from tapehouse.research.store import SweepHeader
from tapehouse.research.trials import FEWEST_TRADES, Trial, describe_params
from tapehouse.warehouse.run_types import period_of
from tapehouse.warehouse.spans import Span

_HOLDS_FROM = 0.5
_VERDICTS: dict[str, tuple[Tone, str]] = {
    "holds": ("good", "It holds: out of sample it kept at least half of its return."),
    "weak": ("warn", "Weak: out of sample it made money, but under half as fast."),
    "fails": ("bad", "It fails: out of sample it made no money."),
    "no edge": ("bad", "No edge: even the best combinations made no money in sample."),
}


class Split(NamedTuple):
    in_sample: Span
    held_out: Span


def split_period(period: Span, settings: WalkForwardSettings) -> list[Split]:
    """The held-out parts follow each other up to the end. They meet at midnight or on the hour, if they are long."""
    start_ms, end_ms = period
    in_sample_parts = 100 / settings.held_out_pct - 1
    part_ms = (end_ms - start_ms) / (in_sample_parts + settings.windows)
    shortest_ms = part_ms * min(in_sample_parts, 1)
    unit_ms = next((unit for unit in (DAY_MS, HOUR_MS, MINUTE_MS) if shortest_ms >= 3 * unit), None)
    if unit_ms is None:
        raise InputError(f"{period_of(*period)} is too short for such windows. Take fewer, or a longer period.")

    def edge(parts: float) -> int:
        return round((start_ms + parts * part_ms) / unit_ms) * unit_ms

    edges = [*(edge(in_sample_parts + window) for window in range(settings.windows)), end_ms]
    starts = [start_ms if settings.anchored or not window else edge(window) for window in range(settings.windows)]
    return [Split(Span(start, cut), Span(cut, end)) for start, cut, end in zip(starts, edges, edges[1:], strict=False)]


def return_per_30_days(trials: Sequence[Trial], periods: Sequence[Span]) -> float:
    """In percent: the rate that compounds to the runs' joint growth. A run that ended early counts its whole period."""
    growth = math.prod(max(1 + (trial.metrics["total_return_pct"] or 0) / 100, 0) for trial in trials)
    months = sum(end_ms - start_ms for start_ms, end_ms in periods) / (30 * DAY_MS)
    rate = ratios.compound_return(growth, months)
    return math.inf if rate is None else 100 * rate


class Carryover(NamedTuple):
    """Returns per 30 days, in percent."""

    in_sample: float
    held_out: float

    @property
    def efficiency(self) -> float | None:
        return self.held_out / self.in_sample if self.in_sample > 0 else None

    @property
    def grade(self) -> str:
        if self.efficiency is None:
            return "no edge"
        return "holds" if self.efficiency >= _HOLDS_FROM else "weak" if self.efficiency > 0 else "fails"

    @property
    def texts(self) -> list[str]:
        return [*(format_value(rate, PERCENT) for rate in self), format_value(self.efficiency, RATIO), self.grade]

    def to_json(self) -> dict[str, Any]:
        rates = {f"{part}_return_per_30_days_pct": rate for part, rate in self._asdict().items()}
        return {**rates, "efficiency": self.efficiency, "grade": self.grade}


class Candidate(NamedTuple):
    in_sample: Trial
    held_out: Trial
    carryover: Carryover


@dataclass(frozen=True)
class Window:
    split: Split
    sweep_id: str
    candidates: Sequence[Candidate]
    """The best in sample first. Empty where no run traded."""
    equity: Records | None
    """Of the best, out of sample."""


class Curve(NamedTuple):
    time_ms: Ints
    growth: Floats


@dataclass(frozen=True)
class WalkForwardResult(Reported):
    header: SweepHeader
    windows: Sequence[Window]

    def __repr__(self) -> str:
        return f"<WalkForwardResult: {self.verdict.headline}>"

    @cached_property
    def carryover(self) -> Carryover:
        """Of each window's best, taken together. A window without one stays out of the market."""
        best = [window.candidates[0] for window in self.windows if window.candidates]
        in_sample, held_out = zip(*(window.split for window in self.windows), strict=True)
        return Carryover(
            return_per_30_days([candidate.in_sample for candidate in best], in_sample),
            return_per_30_days([candidate.held_out for candidate in best], held_out),
        )

    @cached_property
    def curve(self) -> Curve:
        """The held-out parts end to end, each starting with what the one before left. It begins at 1."""
        times_ms, growths = [np.array([self.windows[0].split.held_out.start_ms])], [np.ones(1)]
        for window in self.windows:
            if window.equity is not None:
                times_ms.append(window.equity["time_ms"][1:])
                growths.append(
                    growths[-1][-1] * np.maximum(window.equity["equity"][1:] / window.equity["equity"][0], 0)
                )
            if times_ms[-1][-1] < window.split.held_out.end_ms:
                times_ms.append(np.array([window.split.held_out.end_ms]))
                growths.append(growths[-1][-1:])
        return Curve(np.concatenate(times_ms), np.concatenate(growths))

    @property
    def total_return_pct(self) -> float:
        return float(100 * (self.curve.growth[-1] - 1))

    @property
    def max_drawdown_pct(self) -> float:
        """Of hourly closes."""
        return float(100 * ratios.drawdowns(self.curve.growth).max())

    @property
    def trades(self) -> int:
        best = (window.candidates[0].held_out for window in self.windows if window.candidates)
        return sum(int(trial.metrics["total_trades"] or 0) for trial in best)

    @property
    def verdict(self) -> Verdict:
        in_sample, held_out, efficiency, grade = self.carryover.texts
        gains = sum(window.candidates[0].carryover.held_out > 0 for window in self.windows if window.candidates)
        reasons = [
            f"Per 30 days it returned {in_sample} in sample and {held_out} out of sample"
            + ("." if self.carryover.efficiency is None else f": a walk-forward efficiency of {efficiency}."),
            f"Out of sample it returned {format_value(self.total_return_pct, PERCENT)} in {self.trades:,} trades, "
            f"and made money in {gains} of {len(self.windows)} window(s).",
        ]
        if self.trades < FEWEST_TRADES:
            reasons.append(f"With under {FEWEST_TRADES} trades out of sample, these figures are noise.")
        return Verdict(*_VERDICTS[grade], reasons)

    def to_json(self) -> dict[str, Any]:
        windows = [
            {
                "sweep_id": window.sweep_id,
                **{part: period._asdict() for part, period in window.split._asdict().items()},
                "top": [
                    {"params": before.params, "in_sample": before.metrics, "held_out": after.metrics, **rates.to_json()}
                    for before, after, rates in window.candidates
                ],
            }
            for window in self.windows
        ]
        return {
            **self.carryover.to_json(),
            "total_return_pct": self.total_return_pct,
            "max_drawdown_pct": self.max_drawdown_pct,
            "total_trades": self.trades,
            "verdict": self.verdict._asdict(),
            "windows": windows,
        }

    def print_summary(self) -> None:
        shown = self.header.settings.walk_forward.top if len(self.windows) == 1 else 1
        rows = [
            [period_of(*window.split.held_out), describe_params(trial.params), *carryover.texts]
            for window in self.windows
            for trial, _, carryover in window.candidates[:shown]
        ]
        heading = ["Held out", "Best in sample", "In sample / 30 d", "Held out / 30 d", "Efficiency", ""]
        print_table(heading, rows, f"Walk-forward: {self.header.name}")
        print_verdict(self.verdict)

    def _page(self) -> str:
        from tapehouse.research.robustness_reports import render_walk_forward

        return render_walk_forward(self)
