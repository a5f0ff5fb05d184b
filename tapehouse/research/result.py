"""What a sweep returns."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tapehouse.analytics.glossary import METRICS, format_metric, format_value
from tapehouse.analytics.summary import print_verdict
from tapehouse.core.errors import InputError
from tapehouse.core.outputs import prepare_output, spare_inputs
from tapehouse.core.spreadsheet import write_csv
from tapehouse.core.terminal import print_table
from tapehouse.research.judgement import Judgement, Scoreboard
from tapehouse.research.reported import Reported
from tapehouse.research.store import SweepHeader, TrialStore
from tapehouse.research.trials import Trial, describe_value

if TYPE_CHECKING:
    import pandas as pd

    from tapehouse.analytics.result import BacktestResult

TOP_RUNS = 10

log = logging.getLogger(__name__)


class SweepResult(Reported):
    """A sweep's runs, and the judgement of its winner. Each is worked out when it is first read."""

    def __init__(
        self,
        header: SweepHeader,
        store: TrialStore,
        backtest: Callable[[Mapping[str, Any]], BacktestResult],
        inputs: Sequence[Path],
    ) -> None:
        self.header, self.sweep_id = header, header.sweep_id
        self._store, self._backtest, self._inputs = store, backtest, inputs

    def __iter__(self) -> Iterator[Trial]:
        return self._store.read()

    def __len__(self) -> int:
        return len(self.scoreboard.numbers) + self.scoreboard.failed

    def __repr__(self) -> str:
        return f"<SweepResult {self.sweep_id}: {len(self):,} runs. {self.judgement.verdict.headline}>"

    @cached_property
    def scoreboard(self) -> Scoreboard:
        return Scoreboard.read(self._store, self.header.settings.metric, self.header.settings.charts)

    def top(self, count: int = TOP_RUNS) -> list[Trial]:
        """The best runs that traded, best first."""
        numbers = self.scoreboard.best_numbers(count)
        trials = {trial.number: trial for trial in self._store.read(numbers=numbers)}
        return [trials[number] for number in numbers]

    @property
    def best(self) -> Trial | None:
        return next(iter(self.top(1)), None)

    def row(self, number: int | None = None) -> Trial:
        """By default the best."""
        trial = self.best if number is None else next(self._store.read(numbers=[number]), None)
        if trial is None:
            raise InputError(f"Sweep {self.sweep_id} has no {'winner' if number is None else f'run {number}'}.")
        return trial

    def backtest(self, number: int | None = None) -> BacktestResult:
        """Rerun one run, by default the best, in full. It is stored, where there is a warehouse."""
        trial = self.row(number)
        result = self._backtest(trial.params)
        if result.metrics != trial.metrics:
            log.warning("These figures differ from the sweep's: the data or the code has changed since it ran.")
        return result

    @cached_property
    def judgement(self) -> Judgement:
        return Judgement(self.header, self.scoreboard, self.top(), self._store.other_sharpes())

    @property
    def deflated_sharpe(self) -> float | None:
        return self.judgement.deflated_sharpe

    @property
    def overfitted(self) -> bool:
        return self.judgement.is_overfitted

    @cached_property
    def runs(self) -> pd.DataFrame:
        """One row a run, by its number: the varied settings, every metric, and `error`."""
        import pandas as pd

        frame = pd.DataFrame(self._rows(), columns=self._columns)
        return frame.astype(dict.fromkeys(METRICS, float)).set_index("number")

    def to_csv(self, path: str | Path) -> None:
        spare_inputs(Path(path), self._inputs)
        write_csv(prepare_output(Path(path), ".csv"), self._columns, self._rows())

    def to_json(self) -> dict[str, Any]:
        judgement = self.judgement
        top = [
            {
                "number": plateau.trial.number,
                "params": plateau.trial.params,
                "metrics": plateau.trial.metrics,
                "neighbours": {"count": plateau.neighbours, "mean": plateau.mean, "worst": plateau.worst},
                "fragile": plateau.is_fragile,
            }
            for plateau in judgement.plateaus
        ]
        return {
            "sweep_id": self.sweep_id,
            "runs": len(self),
            "failed": self.scoreboard.failed,
            "metric": self.header.settings.metric,
            "best": next(iter(top), None),
            "trials_counted": judgement.trials,
            "deflated_sharpe": judgement.deflated_sharpe,
            "probability_of_overfitting": judgement.cross_validation and judgement.cross_validation.overfitting,
            "overfitted": judgement.is_overfitted,
            "verdict": judgement.verdict._asdict(),
            "top": top,
        }

    @property
    def shown_metrics(self) -> list[str]:
        return list(
            dict.fromkeys((self.header.settings.metric, "net_pnl", "sharpe", "max_drawdown_pct", "total_trades"))
        )

    def print_summary(self) -> None:
        unit = METRICS[self.header.settings.metric].unit
        rows = [
            [
                trial.number,
                *map(describe_value, trial.params.values()),
                *(format_metric(name, trial.metrics) for name in self.shown_metrics),
                *(format_value(value, unit, trial.metrics["initial_equity"] or 1) for value in (mean, worst)),
                "fragile" if is_fragile else "",
            ]
            for trial, _, mean, worst, is_fragile in self.judgement.plateaus
        ]
        paths, labels = (axis.path for axis in self.header.axes), (METRICS[name].label for name in self.shown_metrics)
        title = f"Sweep {self.sweep_id}: {self.header.name}, {len(self):,} of {self.header.planned_runs:,} runs"
        print_table(["Run", *paths, *labels, "Neighbours' mean", "Worst", ""], rows, title)
        print_verdict(self.judgement.verdict)

    def _page(self) -> str:
        from tapehouse.research.sweep_report import render_sweep

        return render_sweep(self)

    @property
    def _columns(self) -> list[str]:
        # A setting may share its name with a metric, as slippage does.
        paths = (f"{axis.path} (varied)" if axis.path in METRICS else axis.path for axis in self.header.axes)
        return ["number", *paths, *METRICS, "error"]

    def _rows(self) -> Iterator[list[object]]:
        for trial in self:
            values = (describe_value(value) if isinstance(value, list) else value for value in trial.params.values())
            yield [trial.number, *values, *map(trial.metrics.get, METRICS), trial.error]
