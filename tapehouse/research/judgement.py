"""Reads a sweep's runs once, and says whether its winner can be believed."""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tapehouse.analytics.glossary import CHANCE, METRICS, format_metric, format_value
from tapehouse.analytics.verdict import Verdict
from tapehouse.core.market import Floats, Ints
from tapehouse.core.ratios import DAYS_A_YEAR
from tapehouse.research.overfitting import BLOCKS, CrossValidation, cross_validate, deflated_sharpe, luckiest_sharpe
from tapehouse.research.store import SweepHeader, TrialStore
from tapehouse.research.trials import FEWEST_TRADES, Trial, describe_params, direction, score

CONFIDENCE = 0.95
_FEWEST_DAYS = 7


@dataclass(frozen=True)
class Scoreboard:
    """A few figures of each run that did not fail, in order of number. NaN stands for undefined."""

    numbers: Ints
    scores: Floats
    metrics: dict[str, Floats]
    block_sums: Floats
    block_squares: Floats
    failed: int
    first_failure: Trial | None

    @classmethod
    def read(cls, store: TrialStore, metric: str, others: Sequence[str]) -> Scoreboard:
        metrics = {name: array("d") for name in (metric, "sharpe", "total_trades", *others)}
        numbers, scores, sums, squares = array("q"), array("d"), array("d"), array("d")
        failed, first_failure = 0, None
        for trial in store.read(metrics):
            if trial.error is not None:
                failed, first_failure = failed + 1, first_failure or trial
                continue
            numbers.append(trial.number)
            scores.append(_or_nan(score(trial, metric)))
            sums.extend(trial.block_sums)
            squares.extend(trial.block_squares)
            for name, values in metrics.items():
                values.append(_or_nan(trial.metrics[name]))
        columns = {name: np.asarray(values) for name, values in metrics.items()}
        by_block, squares_by_block = (np.asarray(values).reshape(-1, BLOCKS) for values in (sums, squares))
        return cls(
            np.asarray(numbers, np.int64),
            np.asarray(scores),
            columns,
            by_block,
            squares_by_block,
            failed,
            first_failure,
        )

    def best_numbers(self, count: int) -> list[int]:
        """Of equal scores, the lower number comes first."""
        order = np.argsort(-self.scores, stable=True)[:count]
        return list(map(int, self.numbers[order[~np.isnan(self.scores[order])]]))


class Plateau(NamedTuple):
    """A run beside those that are one step away on one axis, by the sweep's metric."""

    trial: Trial
    neighbours: int
    mean: float | None
    worst: float | None
    is_fragile: bool


class Judgement:
    def __init__(self, header: SweepHeader, board: Scoreboard, top: Sequence[Trial], other_sharpes: Sequence[float]):
        self._header, self._board, self._top = header, board, top
        self._days = len(header.period.days())
        self._sharpes = np.concatenate([board.metrics["sharpe"], other_sharpes])
        self.trials = len(self._sharpes)
        """Every stored trial of these strategies on overlapping data."""

    @cached_property
    def _daily_variance(self) -> float:
        """Of the trials' daily Sharpe ratios, but no more than chance explains: costs and skill spread them too."""
        known = self._sharpes[~np.isnan(self._sharpes)]
        by_chance = 1 / max(self._days - 1, 1)
        return min(float(known.var(ddof=1)) / DAYS_A_YEAR, by_chance) if len(known) > 1 else by_chance

    @property
    def luckiest_sharpe(self) -> float:
        """Annualised."""
        return luckiest_sharpe(self.trials, self._daily_variance) * math.sqrt(DAYS_A_YEAR)

    @cached_property
    def deflated_sharpe(self) -> float | None:
        if not self._top:
            return None
        metrics = self._top[0].metrics
        sharpe, skew, kurtosis = metrics["sharpe"], metrics["daily_skew"], metrics["daily_kurtosis"]
        if sharpe is None or skew is None or kurtosis is None:
            return None
        daily, days = sharpe / math.sqrt(DAYS_A_YEAR), math.ceil(metrics["days"] or 0)
        return deflated_sharpe(daily, days, skew, kurtosis, self.trials, self._daily_variance)

    @cached_property
    def cross_validation(self) -> CrossValidation | None:
        traded = self._board.metrics["total_trades"] > 0
        return cross_validate(self._board.block_sums[traded], self._board.block_squares[traded], self._days)

    @property
    def is_overfitted(self) -> bool:
        """Unless the winner is shown to be more than luck.

        The probability of overfitting does not decide: it is near one half where every combination has the same edge.
        """
        loses_elsewhere = self.cross_validation is not None and self.cross_validation.loss > 0.5
        return (self.deflated_sharpe or 0) < CONFIDENCE or loses_elsewhere or self._days < _FEWEST_DAYS

    @cached_property
    def plateaus(self) -> list[Plateau]:
        return [self._plateau(trial) for trial in self._top]

    def _plateau(self, trial: Trial) -> Plateau:
        metric = self._header.settings.metric
        is_neighbour = np.isin(self._board.numbers, list(self._header.space.neighbours(trial.number)))
        values = self._board.metrics[metric][is_neighbour & ~np.isnan(self._board.metrics[metric])]
        if not len(values):
            return Plateau(trial, 0, None, None, is_fragile=False)
        own, mean = trial.metrics[metric] or 0.0, float(values.mean())
        if direction(metric) > 0:
            return Plateau(trial, len(values), mean, float(values.min()), is_fragile=own > 0 and mean < own / 2)
        return Plateau(trial, len(values), mean, float(values.max()), is_fragile=own > 0 and mean > 2 * own)

    @cached_property
    def verdict(self) -> Verdict:
        if not self._top:
            label = METRICS[self._header.settings.metric].label
            return Verdict("plain", "There is no winner.", [f"No run has both a trade and a value for: {label}."])
        best, reasons = self._top[0], list(self._reasons())
        if (best.metrics["net_pnl"] or 0) <= 0:
            return Verdict("bad", "No edge: the best combination loses money.", reasons)
        if self.is_overfitted:
            return Verdict("bad", "Overfitted: luck alone could have given this winner.", reasons)
        if self.plateaus[0].is_fragile:
            return Verdict("warn", "The winner is more than luck, but it is an isolated peak.", reasons)
        return Verdict("good", "Not overfitted: the winner is more than the luck of many tries.", reasons)

    def _reasons(self) -> Iterator[str]:
        best, board = self._top[0], self._board
        pnl, sharpe, trades = (format_metric(name, best.metrics) for name in ("net_pnl", "sharpe", "total_trades"))
        yield f"The best is {describe_params(best.params)}: net PnL {pnl} in {trades} trades, Sharpe {sharpe}."
        earlier = self.trials - len(board.numbers)
        counted = f"{self.trials:,} trials" + (f", {earlier:,} of them from other sweeps and runs," if earlier else "")
        yield (
            f"The luckiest of {counted} would reach a Sharpe of {self.luckiest_sharpe:.2f} without skill. "
            "The deflated Sharpe ratio, the chance that the winner's is truly higher, is "
            f"{format_value(self.deflated_sharpe, CHANCE)}; {CONFIDENCE:.0%} is needed."
        )
        if self.cross_validation:
            yield (
                f"The probability of backtest overfitting is {self.cross_validation.overfitting:.0%}: "
                "that often, the best on half of the days is below the median on the other half. "
                "It loses money there in "
                f"{self.cross_validation.loss:.0%} of the splits."
            )
        if self._days < _FEWEST_DAYS:
            yield f"Under {_FEWEST_DAYS} days cannot tell skill from luck. Sweep a longer period."
        if (best.metrics["total_trades"] or 0) < FEWEST_TRADES:
            yield f"With under {FEWEST_TRADES} trades, the winner's figures are noise."
        if self.plateaus[0].is_fragile:
            yield "It is fragile: its neighbours in the grid do less than half as well."
        if failure := board.first_failure:
            yield f"{board.failed:,} run(s) failed. The first, {describe_params(failure.params)}: {failure.error}"


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value
