"""Chooses which combinations to run, runs those that are not stored yet, and keeps them."""

from __future__ import annotations

import logging
import random
from collections.abc import Iterable, Iterator, Sequence

from tapehouse.analytics.glossary import METRICS, format_metric
from tapehouse.backtest.sweep_settings import SweepSettings
from tapehouse.core.errors import InputError, LookAheadError, StrategyError, import_extra
from tapehouse.core.terminal import Progress
from tapehouse.research.pool import Pool
from tapehouse.research.space import MAX_RUNS, Space
from tapehouse.research.store import SweepHeader, TrialStore
from tapehouse.research.trials import Task, Trial, describe_params, score

# Optuna is asked in rounds of a fixed size, so that its path does not depend on the number of workers.
_OPTUNA_ROUND = 8
_OPTUNA_ASKS_A_RUN = 3
_DEFAULT_SAMPLES = 100

log = logging.getLogger(__name__)


def planned_runs(space: Space, settings: SweepSettings) -> int:
    if settings.search == "grid" and settings.samples:
        raise InputError("A grid search runs every combination. Leave out samples, or search at random.")
    is_grid = settings.search == "grid" or not (settings.search or settings.samples)
    count = space.size if is_grid else min(space.size, settings.samples or _DEFAULT_SAMPLES)
    if count > MAX_RUNS:
        raise InputError(f"That is {count:,} runs, and the limit is {MAX_RUNS:,}. Take a sample: --samples 1000")
    return count


class Search:
    def __init__(self, header: SweepHeader, store: TrialStore, pool: Pool, progress: Progress, runs_after: int = 0):
        """`runs_after` more will follow on the same pool."""
        self._header, self._store, self._pool, self._progress = header, store, pool, progress
        self._runs_after = runs_after
        self._space, self._metric = header.space, header.settings.metric
        self._scores: dict[int, float | None] = {}
        self._done = self._failed = 0
        self._failure: Trial | None = None
        self._best: tuple[float, int] | None = None
        self._remark = ""
        # Look-ahead lies in the code, or in an extreme of a parameter such as a shift.
        self._unchecked = [
            {axis.choices.index(extreme(axis.choices)) for extreme in (min, max)}
            if axis.is_numeric
            else set(range(min(axis.size, len(axis.choices))))
            for axis in self._space.axes
        ]
        self._checked: set[int] = set()

    def run(self) -> None:
        try:
            self._search()
            if self._best and (winner := -self._best[1]) not in self._checked:
                list(self._pool.run([Task(winner, self._space.values(winner), self._header.period, check=True)], 1))
        except LookAheadError:
            self._store.discard()
            raise
        except BaseException:
            self._store.save()
            raise
        if self._failed == self._done and self._failure:
            self._store.discard()
            params, error = describe_params(self._failure.params), self._failure.error
            raise StrategyError(f"Every run failed. With {params}: {error}")
        self._store.save()

    def _search(self) -> None:
        planned, settings = self._header.planned_runs, self._header.settings
        self._discard_unless_resumable()
        for trial in self._store.read({self._metric, "total_trades", "initial_equity"}):
            self._scores[trial.number] = self._count(trial)
        if self._scores:
            log.info(f"Resuming sweep {self._header.sweep_id}: {self._done:,} of {planned:,} runs are stored.")
        if planned == self._space.size:
            self._run_all(range(planned))
        elif settings.search == "optuna":
            self._follow_optuna()
        else:
            self._run_all(self._space.sample(planned, settings.seed))

    def _discard_unless_resumable(self) -> None:
        """The id cannot see into the modules that a strategy imports. So a finished sweep is run afresh, and an
        unfinished one goes on only if some of its runs still give the same."""
        if not (stored := self._store.numbers()):
            return
        if len(stored) < self._header.planned_runs:
            before = list(self._store.read(numbers={stored[0], stored[len(stored) // 2], stored[-1]}))
            tasks = [Task(trial.number, trial.params, self._header.period, check=False) for trial in before]
            again = {trial.number: trial.metrics for trial in self._pool.run(tasks, len(tasks))}
            if all(trial.metrics == again[trial.number] for trial in before):
                return
            log.warning("The runs that this sweep had stored no longer give the same figures, so it starts again.")
        self._store.discard()

    def _run_all(self, numbers: Iterable[int]) -> None:
        for trial in self._run_new(self._tasks(numbers), self._header.planned_runs - self._done):
            self._count(trial)

    def _tasks(self, numbers: Iterable[int]) -> Iterator[Task]:
        for number in numbers:
            if number in self._scores:
                continue
            if any(self._unchecked):
                for unchecked, position in zip(self._unchecked, self._space.positions(number), strict=True):
                    if position in unchecked or not self._checked:
                        unchecked.discard(position)
                        self._checked.add(number)
            yield Task(number, self._space.values(number), self._header.period, number in self._checked)

    def _run_new(self, tasks: Iterable[Task], count: int) -> Iterator[Trial]:
        runs_after = self._header.planned_runs - self._done - count + self._runs_after
        for trial in self._pool.run(tasks, count, runs_after):
            self._store.add(trial)
            yield trial

    def _count(self, trial: Trial) -> float | None:
        self._done += 1
        if trial.error is not None:
            self._failed += 1
            self._failure = min(self._failure or trial, trial, key=lambda failure: failure.number)
        value = score(trial, self._metric)
        if value is not None and (self._best is None or (value, -trial.number) > self._best):
            self._best = value, -trial.number
            figure = f"{METRICS[self._metric].label} {format_metric(self._metric, trial.metrics)}"
            self._remark = f"best so far: {figure} at {describe_params(trial.params)}"
        self._progress(self._done, self._header.planned_runs, self._remark)
        return value

    def _follow_optuna(self) -> None:
        """A resumed sweep asks the same questions, and answers them from what is stored."""
        optuna = import_extra("optuna", "search")
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        planned, seed = self._header.planned_runs, self._header.settings.seed
        study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
        distributions = {
            axis.path: optuna.distributions.IntDistribution(0, axis.size - 1)
            if axis.is_numeric or axis.pick
            else optuna.distributions.CategoricalDistribution(range(axis.size))
            for axis in self._space.axes
        }
        tried: set[int] = set()
        asks_left = _OPTUNA_ASKS_A_RUN * planned
        while len(tried) < planned and asks_left > 0:
            asked = [study.ask(distributions) for _ in range(min(_OPTUNA_ROUND, planned - len(tried)))]
            numbers = [self._space.number([question.params[path] for path in distributions]) for question in asked]
            self._run_round(numbers)
            for question, number in zip(asked, numbers, strict=True):
                if (value := self._scores[number]) is None:
                    study.tell(question, state=optuna.trial.TrialState.PRUNED)
                else:
                    study.tell(question, value)
            tried.update(numbers)
            asks_left -= len(asked)
        # Once it has settled, it only repeats itself. The rest are drawn at random.
        untried = [number for number in self._space.sample(2 * planned, seed) if number not in tried]
        self._run_round(random.Random(seed).sample(untried, planned - len(tried)))

    def _run_round(self, numbers: Sequence[int]) -> None:
        tasks = list(self._tasks(sorted(set(numbers))))
        for trial in self._run_new(tasks, len(tasks)):
            self._scores[trial.number] = self._count(trial)
