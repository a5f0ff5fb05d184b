"""Runs a study: a SQL expression over bars, against the returns that followed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tapehouse.analytics.learning.held import find_held, read_history
from tapehouse.analytics.learning.overlap import time_blocks
from tapehouse.analytics.verdict import Verdict
from tapehouse.backtest.settings import Settings
from tapehouse.backtest.sql.strategy import SqlStrategy
from tapehouse.core.arguments import as_list
from tapehouse.core.errors import DataError, InputError
from tapehouse.core.market import Ints
from tapehouse.core.times import MINUTE_MS, Moment, format_time, parse_timeframe
from tapehouse.research.study.returns import CONFIDENCE, Estimate, Groups, Opens, Tally, forward_returns, group
from tapehouse.trading.history import History
from tapehouse.warehouse.warehouse import Warehouse

HORIZONS = ("5m", "15m", "1h", "4h")
MAX_GROUPS = 50
COST_BPS = 2 * 10_000 * sum(Settings.model_fields[cost].default for cost in ("taker_fee", "slippage"))


class GroupResult(NamedTuple):
    label: str
    by_horizon: Mapping[str, Estimate]


@dataclass(frozen=True)
class Study:
    """`spreads` is the highest group's return less the lowest's, by horizon. Text has no order, and so no spread."""

    expression: str
    symbols: Sequence[str]
    start_ms: int
    end_ms: int
    cost_bps: float
    groups: Sequence[GroupResult]
    all_bars: Mapping[str, Estimate]
    spreads: Mapping[str, Estimate]
    findings: Sequence[Finding]

    @property
    def verdict(self) -> Verdict:
        cost = f"A round trip costs {self.cost_bps:.3g} bps."
        if not self.findings:
            return Verdict("bad", "No group's return differs from the rest by more than chance.", [cost])
        best = max(self.findings, key=lambda finding: (finding.pays, abs(finding.mean_bps)))
        largest = f"Where it is {best.label}, the next {best.horizon} returned {best.mean_bps:+.3g} bps on average."
        if best.pays:
            return Verdict("good", "It predicts returns, by more than the cost of trading.", [largest, cost])
        return Verdict("warn", "It predicts returns, but not surely by more than the cost of trading.", [largest, cost])

    def _repr_html_(self) -> str:
        from tapehouse.analytics.page import for_notebook
        from tapehouse.research.study.report import study_page

        return for_notebook(study_page(self))

    def to_json(self) -> dict[str, Any]:
        def plain(by_horizon: Mapping[str, Estimate]) -> dict[str, Any]:
            return {horizon: one._asdict() for horizon, one in by_horizon.items()}

        return {
            "expression": self.expression,
            "symbols": self.symbols,
            "start": format_time(self.start_ms),
            "end": format_time(self.end_ms),
            "cost_bps": self.cost_bps,
            "verdict": self.verdict.headline,
            "groups": [{"label": one.label, "horizons": plain(one.by_horizon)} for one in self.groups],
            "all_bars": plain(self.all_bars),
            "spreads": plain(self.spreads),
            "findings": [finding._asdict() for finding in self.findings],
        }


class Finding(NamedTuple):
    """A group that differs from the other bars, allowing for how many were looked at."""

    label: str
    horizon: str
    mean_bps: float
    pays: bool


class _Observations(NamedTuple):
    """Of one instrument: the expression's value at each decision where it has one."""

    decision_ms: Ints
    values: NDArray[Any]
    opens: Opens


def run_study(
    warehouse: Warehouse,
    expression: str,
    symbols: str | Iterable[str],
    start: Moment | None = None,
    end: Moment | None = None,
    *,
    cost_bps: float = COST_BPS,
    exchange: str | None = None,
    timeframe: str = "1m",
    horizons: Sequence[str] = HORIZONS,
    quantiles: int = 5,
) -> Study:
    """`expression` is SQL over a strategy's `bars`, and is refused in the same way if it looks ahead."""
    timeframe_ms = _whole_minutes(timeframe)
    horizons_ms = {name.strip(): _whole_minutes(name) for name in as_list(horizons)}
    if not 2 <= quantiles <= MAX_GROUPS:
        raise InputError(f"A study takes 2 to {MAX_GROUPS} quantiles, not {quantiles}.")
    query = SqlStrategy(
        f"SELECT time, 'long' AS side, (\n{expression}\n) AS feature_value FROM bars", "The study", Path()
    )
    found = find_held(warehouse, symbols, exchange, start, end)
    with warehouse.lingering():
        observed = [_observe(query, read_history(warehouse, held), warehouse, timeframe_ms) for held in found]
    if not (observed := [one for one in observed if len(one.values)]):
        raise DataError(
            f"{expression} is NULL on every bar. A feature is NULL where its data is not held: see tapehouse status."
        )
    groups = group(np.concatenate([one.values for one in observed]), quantiles)
    if not 1 < len(groups.labels) <= MAX_GROUPS:
        raise InputError(f"A study compares 2 to {MAX_GROUPS} groups, and {expression} gives {len(groups.labels):,}.")
    tallies, places = _tally(observed, groups, horizons_ms), range(len(groups.labels))

    def by_horizon(of: Sequence[int], less: Sequence[int] = ()) -> dict[str, Estimate]:
        return {horizon: tally.estimate(of, less) for horizon, tally in tallies.items()}

    return Study(
        expression=expression,
        symbols=[held.instrument.symbol for held in found],
        start_ms=min(held.start_ms for held in found),
        end_ms=max(held.end_ms for held in found),
        cost_bps=cost_bps,
        groups=[GroupResult(label, by_horizon([place])) for place, label in enumerate(groups.labels)],
        all_bars=by_horizon(places),
        spreads={} if groups.lows.dtype == object else by_horizon(places[-1:], less=places[:1]),
        findings=_findings(tallies, groups.labels, cost_bps),
    )


def _whole_minutes(timeframe: str) -> int:
    if (length_ms := parse_timeframe(timeframe)) % MINUTE_MS:
        raise InputError(f"A study works on whole minutes, and {timeframe} is not.")
    return length_ms


def _observe(query: SqlStrategy, history: History, warehouse: Warehouse, timeframe_ms: int) -> _Observations:
    [rows] = query.signals({}, [history], timeframe_ms, warehouse)
    values = rows.columns["feature_value"]
    is_known = pd.notna(values) if values.dtype == object else np.isfinite(values)
    decision_ms = history.bars(timeframe_ms).time_ms[rows.bar[is_known]] + timeframe_ms
    return _Observations(decision_ms, values[is_known], Opens.of(history.minutes))


def _tally(observed: Sequence[_Observations], groups: Groups, horizons_ms: Mapping[str, int]) -> dict[str, Tally]:
    first_ms, last_ms = min(one.decision_ms[0] for one in observed), max(one.decision_ms[-1] for one in observed)
    tallies = {horizon: Tally(len(groups.labels)) for horizon in horizons_ms}
    for decision_ms, values, opens in observed:
        places, returns = groups.places(values), forward_returns(opens, decision_ms, horizons_ms.values())
        for horizon, length_ms in horizons_ms.items():
            tallies[horizon].add(next(returns), places, time_blocks(decision_ms, first_ms, last_ms, length_ms))
    return tallies


def _findings(tallies: Mapping[str, Tally], labels: Sequence[str], cost_bps: float) -> list[Finding]:
    confidence = 1 - (1 - CONFIDENCE) / (len(labels) * len(tallies))
    findings = []
    for place, label in enumerate(labels):
        others = [other for other in range(len(labels)) if other != place]
        for horizon, tally in tallies.items():
            # Against the other bars too, so that the market's own drift is no finding.
            own, excess = tally.estimate([place], (), confidence), tally.estimate([place], others, confidence)
            if own.mean_bps is not None and own.low_bps is not None and (side := excess.side_beyond(0)):
                findings.append(Finding(label, horizon, own.mean_bps, own.side_beyond(cost_bps) == side))
    return findings
