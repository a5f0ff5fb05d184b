"""Carries out a sweep, a walk-forward or a stress test."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from tapehouse import __version__
from tapehouse.backtest.config import RunConfig, validated
from tapehouse.backtest.data import MarketData
from tapehouse.backtest.outcome import ledger_of
from tapehouse.backtest.programs import sources_of
from tapehouse.backtest.sql.header import parse_header
from tapehouse.backtest.sweep_settings import SweepSettings
from tapehouse.core.arguments import as_list
from tapehouse.core.errors import DataError, InputError, StrategyError
from tapehouse.core.terminal import Progress, no_progress
from tapehouse.research.axes import make_axes
from tapehouse.research.job import SweepJob
from tapehouse.research.loading import load_job, resolve
from tapehouse.research.paths import Variator
from tapehouse.research.pool import Pool
from tapehouse.research.result import SweepResult
from tapehouse.research.search import Search, planned_runs
from tapehouse.research.space import Space
from tapehouse.research.store import MemoryStore, SweepHeader, WarehouseStore, load_header
from tapehouse.research.stress import Case, StressResult, find_break_even, scenarios
from tapehouse.research.trials import Task, Trial, check_metrics, describe_params
from tapehouse.research.walk_forward import (
    Candidate,
    Carryover,
    Split,
    WalkForwardResult,
    Window,
    return_per_30_days,
    split_period,
)
from tapehouse.warehouse.run_types import period_of, title_of
from tapehouse.warehouse.spans import Span

if TYPE_CHECKING:
    from tapehouse.analytics.result import BacktestResult
    from tapehouse.warehouse.warehouse import Warehouse


class Experiment:
    """Making one checks every path and value, and loads no bars."""

    def __init__(
        self, config: RunConfig, data: MarketData, scheduler: str | None = None, progress: Progress = no_progress
    ) -> None:
        self._settings = config.sweep or SweepSettings()
        check_metrics(self._settings)
        self._data, self._scheduler, self._progress = data, scheduler, progress
        self._variator = resolve(config, data)
        self._axes = make_axes(self._variator, self._settings, data)
        self.planned_runs = planned_runs(Space(self._axes), self._settings)

    @property
    def inputs(self) -> list[Path]:
        """The files that its runs are known to read."""
        config = self._variator.config
        tables = (file for entry in config.strategies if entry.strategy.sql for file in entry.strategy.sql.files)
        return [*tables, *map(Path, config.settings.message_inputs)]

    def sweep(self) -> SweepResult:
        self._require_axes()
        job = load_job(self._variator, self._axes, self._data)
        with self._pool(job) as pool:
            return self._sweep(job, pool, job.period, self._progress)

    def walk_forward(self) -> WalkForwardResult:
        self._require_axes()
        job = load_job(self._variator, self._axes, self._data, is_windowed=True)
        splits = split_period(job.period, self._settings.walk_forward)
        for part in (part for split in splits for part in split):
            if not any(len(feed.minutes.between(*part)) for feed in job.feeds):
                raise DataError(
                    f"No bars are held for {period_of(*part)}, which is a part of a window. "
                    "Ingest those days, or leave them out with --from and --to."
                )
        with self._pool(job) as pool:
            windows = [self._window(job, pool, splits, index) for index in range(len(splits))]
        return WalkForwardResult(self._header(job, job.period), windows)

    def stress(self) -> StressResult:
        job = load_job(self._variator, self._axes, self._data)
        with self._pool(job) as pool:
            swept = self._sweep(job, pool, job.period, self._progress) if self._axes else None
            params = swept.row().params if swept else {}
            settings = job.variator.variant(params).settings.model_dump()

            def task(number: int, changes: Mapping[str, Any]) -> Task:
                paths = {f"settings.{name}": value for name, value in changes.items()}
                return Task(number, {**params, **paths}, job.period, check=number == 0)

            def pnl_with_extra_fee(fee: float) -> float:
                [trial] = _run_all(pool, [task(1, {name: settings[name] + fee for name in ("taker_fee", "maker_fee")})])
                return trial.metrics["net_pnl"] or 0

            changed = scenarios(settings, has_trades=any(feed.tape_spans for feed in job.feeds))
            self._progress(0, 2, "scenarios")
            baseline, *trials = _run_all(pool, [task(*numbered) for numbered in enumerate([{}, *changed.values()])])
            self._progress(1, 2, "the cost at which the edge is gone")
            break_even = find_break_even(baseline, cache(pnl_with_extra_fee))
        cases = [Case.against(baseline, *case, trial) for case, trial in zip(changed.items(), trials, strict=True)]
        header, is_overfitted = self._header(job, job.period), swept is not None and swept.overfitted
        return StressResult(
            header.name, job.period, header.config, header.sources, baseline, cases, break_even, is_overfitted
        )

    def _require_axes(self) -> None:
        if not self._axes:
            raise InputError("Say what to vary, such as --vary fast=10:50:10 or --vary timeframe=5m,1h.")

    def _pool(self, job: SweepJob) -> Pool:
        if self._scheduler is None:
            return Pool(job, self._settings.workers, self._settings.max_memory_pct)
        from tapehouse.research.cluster import Cluster

        return Pool(job, None, 0, Cluster(job, self._scheduler))

    def _sweep(self, job: SweepJob, pool: Pool, period: Span, progress: Progress, runs_after: int = 0) -> SweepResult:
        header = self._header(job, period)
        store = WarehouseStore(job.warehouse, header) if job.warehouse else MemoryStore()
        Search(header, store, pool, progress, runs_after).run()
        return SweepResult(header, store, partial(_backtest, job, period=period), self.inputs)

    def _window(self, job: SweepJob, pool: Pool, splits: Sequence[Split], index: int) -> Window:
        def progress(done: int, runs: int, remark: str) -> None:
            self._progress(index * runs + done, len(splits) * runs, f"window {index + 1}, {remark}")

        before, after = split = splits[index]
        swept = self._sweep(job, pool, before, progress, (len(splits) - index - 1) * self.planned_runs)
        top = swept.top(self._settings.walk_forward.top)
        tasks = [Task(rank, trial.params, after, check=rank == 0) for rank, trial in enumerate(top)]
        candidates = [
            Candidate(one, other, Carryover(return_per_30_days([one], [before]), return_per_30_days([other], [after])))
            for one, other in zip(top, _run_all(pool, tasks), strict=True)
        ]
        equity = ledger_of(job.simulate(tasks[0]._replace(check=False))).equity if tasks else None
        return Window(split, swept.sweep_id, candidates, equity)

    def _header(self, job: SweepJob, period: Span) -> SweepHeader:
        config, settings = job.config, self._settings
        entries = [
            entry.model_copy(update={"strategy": program.reference or f"<{program.name}>"})
            for entry, program in zip(config.strategies, job.programs, strict=True)
        ]
        stored = config.model_copy(update={"strategies": entries, "sweep": None}).model_dump(exclude_none=True)
        stored = to_jsonable_python(stored, serialize_unknown=True)
        sources = sources_of(job.programs)
        search = [settings.search, self.planned_runs, settings.seed, settings.search == "optuna" and settings.metric]
        decisive = [stored, sources, period, search, [asdict(axis) for axis in self._axes], __version__]
        text = json.dumps([*decisive, job.warehouse and job.fingerprint])
        strategies = ", ".join(str(entry.name) for entry in entries)
        name = title_of(config.name or "", strategies, ", ".join(feed.instrument.symbol for feed in job.feeds))
        sweep_id = hashlib.sha256(text.encode()).hexdigest()[:12]
        return SweepHeader(
            sweep_id, name, period, self.planned_runs, __version__, stored, settings, self._axes, sources
        )


def load_sweep(
    warehouse: Warehouse, sweep: str = "last", *, metric: str = "", charts: Sequence[str] = ()
) -> SweepResult:
    """A stored sweep, finished or not, by its id. It can be ranked by another `metric`, and show other `charts`."""
    header = load_header(warehouse, sweep)
    view = {"metric": metric or header.settings.metric, "charts": tuple(as_list(charts)) or header.settings.charts}
    header = replace(header, settings=header.settings.model_copy(update=view))
    check_metrics(header.settings)

    def backtest(params: Mapping[str, Any]) -> BacktestResult:
        if any(entry["strategy"].startswith("<") for entry in header.config["strategies"]):
            raise InputError(
                f"Sweep {header.sweep_id} was not made from a strategy file: only its script can rerun it."
            )
        data = MarketData(warehouse, offline=True)
        variator = resolve(validated(RunConfig, header.config), data, header.sources)
        job = load_job(Variator(variator.variant(params)), [], data)
        return _backtest(job, {}, header.period)

    return SweepResult(header, WarehouseStore(warehouse, header), backtest, list(_stored_inputs(header)))


def _stored_inputs(header: SweepHeader) -> Iterator[Path]:
    """Found without loading the strategies, whose code may no longer run."""
    yield from map(Path, header.config["settings"].get("message_inputs", ()))
    for reference in (entry["strategy"] for entry in header.config["strategies"]):
        path = Path(reference)
        if path.suffix.lower() == ".sql":
            text = header.sources.get(reference) or header.sources.get(path.name, "")
            yield from parse_header(text, path.name).files(path.parent)


def _backtest(job: SweepJob, params: Mapping[str, Any], period: Span) -> BacktestResult:
    result = job.backtest(params, period)
    if job.warehouse:
        result.store(job.warehouse)
    return result


def _run_all(pool: Pool, tasks: Sequence[Task]) -> list[Trial]:
    """In order of number. Here a run that fails is an error: the result would mean nothing without it."""
    trials = sorted(pool.run(tasks, len(tasks)), key=lambda trial: trial.number)
    for trial in trials:
        if trial.error is not None:
            raise StrategyError(f"{trial.error}\nIt ran with {describe_params(trial.params) or 'nothing varied'}.")
    return trials
