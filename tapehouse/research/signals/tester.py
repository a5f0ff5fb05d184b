"""The Python API of signal replay."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tapehouse.analytics.result import BacktestResult
from tapehouse.backtest.config import nested, validated
from tapehouse.core.errors import DataError, InputError
from tapehouse.core.terminal import Progress, no_progress
from tapehouse.core.times import MINUTE_MS, Moment, format_time
from tapehouse.research.signals import CALLS_SOURCE, REPLAY_SOURCE
from tapehouse.research.signals.calls import Call, calls_as_json, merge_calls, read_calls
from tapehouse.research.signals.candles import Candles, CandleSource, Given
from tapehouse.research.signals.decisions import Decision, Rulebook, decide
from tapehouse.research.signals.fitted import FittedPlan, Statistics, load_plan, store_plan
from tapehouse.research.signals.fitting import check_fit_settings, fit_plan
from tapehouse.research.signals.grid import Grid
from tapehouse.research.signals.replay import reach_ms
from tapehouse.research.signals.results import Result, run_of, statistics_of, trade
from tapehouse.research.signals.settings import DEFAULT_EXITS, Rules, SignalSettings
from tapehouse.research.signals.tables import decisions_table, results_table, statistics_table
from tapehouse.warehouse.cells import DateOrder
from tapehouse.warehouse.run_types import RunHeader
from tapehouse.warehouse.spans import Span
from tapehouse.warehouse.warehouse import Warehouse

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)


class Decisions(list[Decision]):
    def to_frame(self) -> pd.DataFrame:
        return _frame_of(self)

    def _repr_html_(self) -> str:
        return decisions_table(self).to_html()


@dataclass(frozen=True)
class SignalBacktest:
    results: list[Result]
    dropped: list[Decision]
    statistics: Statistics
    in_sample: int
    """How many of the signals came before the end of the plan's training period."""
    runs: list[BacktestResult]
    """One for each settlement currency, the busiest first."""

    def to_frame(self) -> pd.DataFrame:
        return _frame_of(self.results)

    def __repr__(self) -> str:
        return f"<SignalBacktest: {len(self.results):,} signals, {self.statistics.overall.pnl.n:,} entered>"

    def _repr_html_(self) -> str:
        statistics = statistics_table(self.statistics, is_in_sample=self.in_sample > 0)
        return statistics.to_html() + results_table(result.to_json() for result in self.results).to_html()

    def to_json(self) -> dict[str, Any]:
        return {
            "run_id": self.runs[0].run_id if self.runs else None,
            "run_ids": [run.run_id for run in self.runs],
            "in_sample": self.in_sample > 0,
            "statistics": self.statistics.model_dump(),
            "signals": [result.to_json() for result in self.results],
            "dropped": [decision.to_json() for decision in self.dropped],
        }


class SignalTester:
    """Its methods take signals as a file, a data frame, an Arrow table or a list of dicts.

    Candles come from the warehouse, or from `candles`. With a fitted `plan`, or the name of a stored one, its rules and
    settings apply, but for those that are set here.
    """

    def __init__(
        self,
        warehouse: Warehouse | str | os.PathLike[str] | None = None,
        *,
        candles: Given | None = None,
        plan: FittedPlan | str | None = None,
        exchange: str | None = None,
        offline: bool = False,
        base_url: str | None = None,
        timezone: str | None = None,
        date_order: DateOrder | None = None,
        **settings: Any,
    ) -> None:
        self.warehouse = Warehouse(warehouse) if isinstance(warehouse, str | os.PathLike) else warehouse
        self.fitted = load_plan(self.warehouse or Warehouse(), plan) if isinstance(plan, str) else plan
        self.settings = validated(SignalSettings, nested(settings, self.fitted.settings if self.fitted else None))
        self._source = CandleSource(self.warehouse, candles, exchange, offline, base_url)
        self._timezone, self._date_order = timezone, date_order
        self._rulebook = _rulebook(self.settings, self.fitted)

    def plan(self, signals: Any) -> Decisions:
        """The live decisions, from earlier candles alone. One that is no signal says why in `dropped`."""
        calls, lookback = self._read(signals), self._rulebook.longest_lookback
        candles = self._source.load(calls, lambda call: _before(call, lookback))
        decisions = decide(calls, candles, self._rulebook)
        if blind := [decision.call for decision in decisions if decision.pressure is None]:
            log.warning(f"Signals without pressure: {len(blind)}. {candles[blind[0].symbol].cause(blind[0])}")
        return Decisions(decisions)

    def backtest(self, signals: Any, *, name: str | None = None, store: bool = True) -> SignalBacktest:
        """The same decisions as `plan`, each with its result."""
        posts, rulebook = read_calls(signals, self._timezone, self._date_order), self._rulebook
        calls = merge_calls(posts, self.settings.merge_minutes)
        candles = self._load(calls, rulebook.longest_lookback, max(rules.stale_minutes for rules in rulebook.all_rules))
        decisions = decide(calls, candles, rulebook)
        dropped = [decision for decision in decisions if decision.dropped]
        results, simulations = trade([one for one in decisions if not one.dropped], candles, self.settings.of_the_run)

        notes, in_sample = [], 0
        if self.fitted and (in_sample := sum(call.time_ms < self.fitted.end_ms for call in calls)):
            notes.append(
                f"In-sample: the plan {self.fitted.name} saw candles up to {format_time(self.fitted.end_ms)}, "
                f"and {in_sample} of the {len(calls)} signals are earlier."
            )
        if cut := sum(result.entered and result.truncated for result in results):
            notes.append(f"Trades that are truncated, as the candles end before their life does: {cut}.")
        name, sources = name or _name_of(signals), self._sources(posts, candles)
        runs = [run_of(simulation, results, dropped, name, notes, sources) for simulation in simulations]
        if store and self.warehouse:
            for run in reversed(runs):
                run.store(self.warehouse)
        return SignalBacktest(results, dropped, statistics_of(results), in_sample, runs)

    def replay(self, symbol: str, direction: str, time: Moment | int, channel: str = "") -> Result | None:
        """One position, entered at the first open from `time`. None if it is vetoed or not allowed."""
        call = {"symbol": symbol, "direction": direction, "time": time, "channel": channel}
        return next(iter(self.backtest([call], store=False).results), None)

    def fit(
        self,
        signals: Any,
        vary: Mapping[str, str | Sequence[Any]] | None = None,
        *,
        name: str | None = None,
        store: bool = True,
        progress: Progress = no_progress,
    ) -> FittedPlan:
        """`vary` replaces axes of the default grid, each by a list or `START:END:STEP`. A rule that is set is fixed."""
        if name == "last":
            raise InputError("`last` stands for the latest plan. Choose another name.")
        check_fit_settings(self.settings)
        calls, grid = self._read(signals), Grid(self.settings, vary or {})
        candles = self._load(calls, grid.longest_lookback, grid.longest_life)
        plan = fit_plan(name or _name_of(signals), calls, candles, grid, self.settings, progress)
        if store and self.warehouse:
            store_plan(self.warehouse, plan)
        return plan

    def _sources(self, posts: list[Call], candles: Mapping[str, Candles]) -> dict[str, str]:
        """With candles from the warehouse, all that `repeat_run` needs."""
        sources = {CALLS_SOURCE: calls_as_json(posts)}
        if self._source.given is None:
            # Named where it can be, so that it means the same when a second exchange holds a symbol.
            exchanges = {held.feed and held.feed.instrument.exchange for held in candles.values()}
            replay = {
                "exchange": exchanges.pop() if len(exchanges) == 1 else self._source.exchange,
                "settings": self.settings.model_dump(mode="json", exclude_unset=True),
                "plan": self.fitted and self.fitted.model_dump(mode="json", exclude={"history"}),
            }
            sources[REPLAY_SOURCE] = json.dumps(replay, indent=2)
        return sources

    def _read(self, signals: Any) -> list[Call]:
        return merge_calls(read_calls(signals, self._timezone, self._date_order), self.settings.merge_minutes)

    def _load(self, calls: list[Call], lookback_minutes: int, life_minutes: int) -> dict[str, Candles]:
        return self._source.load(
            calls, lambda call: Span(_before(call, lookback_minutes).start_ms, reach_ms(call, life_minutes))
        )


def repeat_run(warehouse: Warehouse, original: RunHeader) -> BacktestResult:
    """Decide about a stored run's calls again, under its own settings and plan, and store the new run."""
    replay = json.loads(original.sources[REPLAY_SOURCE])
    plan = replay["plan"] and FittedPlan(**replay["plan"], history=[])
    tester = SignalTester(warehouse, plan=plan, exchange=replay["exchange"], offline=True, **replay["settings"])
    repeated = tester.backtest(json.loads(original.sources[CALLS_SOURCE]), name=original.name, store=False)
    symbols = {leg["symbol"] for leg in original.legs}
    for run in repeated.runs:  # one for each settlement currency
        if any(leg.instrument.symbol in symbols for leg in run.record.legs):
            run.store(warehouse)
            return run
    causes = (result.cause for result in repeated.results if result.cause and result.decision.call.symbol in symbols)
    raise DataError(f"No signal of run {original.run_id} can be traded any more. {next(causes, '')}".rstrip())


def _frame_of(rows: Sequence[Decision | Result]) -> pd.DataFrame:
    import pandas as pd

    return pd.json_normalize([row.to_json() for row in rows], sep="_")


def _before(call: Call, minutes: int) -> Span:
    closed_ms = call.time_ms // MINUTE_MS * MINUTE_MS
    return Span(closed_ms - minutes * MINUTE_MS, closed_ms)


def _name_of(signals: Any) -> str:
    return Path(signals).stem if isinstance(signals, str | os.PathLike) else "signals"


def _rulebook(settings: SignalSettings, fitted: FittedPlan | None) -> Rulebook:
    given = settings.given_rules
    if fitted is None:
        defaults = {} if settings.exit_terms() else DEFAULT_EXITS
        source = "default" if defaults else "settings"
        return Rulebook(validated(Rules, defaults | given), source, policies=[settings.policy])

    def overridden(rules: Rules) -> Rules:
        return validated(Rules, rules.model_dump() | given)

    groups = {key: overridden(rules) for key, rules in fitted.rules_by_group.items()}
    return Rulebook(overridden(fitted.rules), "global", groups, [fitted.policy, settings.policy], fitted.statistics)
