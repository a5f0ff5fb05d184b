"""Chooses a set of rules for all signals and for each group of them, and tests the choice forward in time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tapehouse.core.market import Floats, Ints
from tapehouse.core.times import DAY_MS, MINUTE_MS
from tapehouse.research.signals.calls import Call, direction_of
from tapehouse.research.signals.decisions import regime_of, rows_by
from tapehouse.research.signals.fitted import GroupKey, WalkForward
from tapehouse.research.signals.replay import reach_ms
from tapehouse.research.signals.returns import Returns

PRIOR_TRADES = 5
"""A score is shrunk as if it held this many more trades: of nothing, or of the wider group."""
GROUP_SIGNALS = 10
"""A group with fewer has no rules of its own."""
_CONFIDENCE = 0.95


class GroupChoice(NamedTuple):
    number: int
    signals: int


@dataclass
class Choice:
    """What was chosen on some blocks of time."""

    blocks: slice
    overall: int = 0
    score: float = 0.0
    vol_z_threshold: float = 0.0
    groups: dict[GroupKey, GroupChoice] = field(default_factory=dict)
    gain: float = 0.0
    """What its groups score over the rules of their wider ones, weighted by their signals."""


def block_scores(sums: Floats, counts: Floats) -> Floats:
    """The mean return × n / (n + 5)."""
    return sums / (counts + PRIOR_TRADES)


def pick(scores: Floats, boldness: Ints) -> int:
    """The most careful set within a standard error of the best. `scores` has a row a block and a column a set."""
    means = scores.mean(axis=0)
    best = means.argmax()
    error = scores[:, best].std(ddof=1) / math.sqrt(len(scores)) if len(scores) > 1 else 0.0
    near = np.flatnonzero(means >= means[best] - error)
    careful = near[boldness[near] == boldness[near].min()]
    return int(careful[means[careful].argmax()])


class Selection:
    """`final` is chosen on all blocks but the first. The walk forward chooses again before each of them."""

    def __init__(self, calls: Sequence[Call], returns: Returns, folds: int) -> None:
        self._calls, self._returns, self._boldness = calls, returns, returns.grid.boldness()
        self._time_ms = np.array([call.time_ms for call in calls])
        self._block = np.empty(len(calls), np.int64)
        self._clear_minutes = np.full(len(calls), np.inf)
        self._blocks = np.array_split(np.argsort(self._time_ms, kind="stable"), folds + 1)
        for number, signals in enumerate(self._blocks):
            self._block[signals] = number
            if number > 1:
                last_ms = self._time_ms[self._blocks[number - 1]].max()
                self._clear_minutes[signals] = (self._time_ms[signals] - last_ms) / MINUTE_MS
        self.final = Choice(slice(1, folds + 1))
        self._earlier = [Choice(slice(0, tested)) for tested in range(1, folds + 1)]
        self._choose([self.final, *self._earlier])

    def _scores(self, signals: Ints) -> tuple[Floats, Floats]:
        """By block and set: the score, and the count of trades."""
        blocks = self._block[signals]
        totals = (self._returns.totals(signals[blocks == one], self._clear_minutes) for one in range(len(self._blocks)))
        sums, counts = map(np.array, zip(*totals, strict=True))
        return block_scores(sums, counts), counts

    def _choose(self, choices: list[Choice]) -> None:
        scores, _ = self._scores(np.arange(len(self._calls)))
        overall = [scores[choice.blocks] for choice in choices]
        for choice, own in zip(choices, overall, strict=True):
            choice.overall = pick(own, self._boldness)
            choice.score = float(own[:, choice.overall].mean())

        thresholds = self._returns.grid.vol_z_thresholds
        by_regime = {threshold: [Choice(choice.blocks) for choice in choices] for threshold in thresholds}
        for key, rows in rows_by(self._key(row, None) for row in range(len(self._calls))).items():
            wider = self._choose_group(key, rows, overall, choices)
            for threshold, trials in by_regime.items():
                for narrow_key, some in rows_by(self._key(row, threshold) for row in rows).items():
                    if narrow_key.vol_regime:
                        self._choose_group(narrow_key, [rows[at] for at in some], wider, trials)
        # The threshold only sorts signals into groups, so take the one whose groups gain most from their own rules.
        for at, choice in enumerate(choices):
            choice.vol_z_threshold = max(thresholds, key=lambda threshold: by_regime[threshold][at].gain)
            choice.groups |= by_regime[choice.vol_z_threshold][at].groups

    def _choose_group(
        self, key: GroupKey, rows: list[int], parents: list[Floats], choices: list[Choice]
    ) -> list[Floats]:
        """Gives, for each choice, the scores that its narrower groups lean on."""
        if len(rows) < GROUP_SIGNALS:
            return parents
        signals = np.array(rows)
        scores, counts = self._scores(signals)
        sizes = np.bincount(self._block[signals], minlength=len(self._blocks))
        blended = list(parents)
        for at, (choice, parent) in enumerate(zip(choices, parents, strict=True)):
            if (size := int(sizes[choice.blocks].sum())) >= GROUP_SIGNALS:
                trades = counts[choice.blocks].sum(axis=0)
                own = blended[at] = (trades * scores[choice.blocks] + PRIOR_TRADES * parent) / (trades + PRIOR_TRADES)
                number = pick(own, self._boldness)
                choice.groups[key] = GroupChoice(number, size)
                choice.gain += size * float((own[:, number] - own[:, pick(parent, self._boldness)]).mean())
        return blended

    def _key(self, row: int, vol_z_threshold: float | None) -> GroupKey:
        """With a threshold, the narrowest group that the signal is known to be in."""
        call = self._calls[row]
        regime = None if vol_z_threshold is None else regime_of(self._returns.volume_zscore[row], vol_z_threshold)
        return GroupKey(call.symbol, direction_of(call.side), call.channel if regime else None, regime)

    def walk_forward(self) -> WalkForward:
        """A signal is not tested until every trade that its rules were chosen on must have ended."""
        life = self._returns.grid.longest_life
        known_ms = np.array([reach_ms(call, life) for call in self._calls])
        net_pnl, scores = np.full(len(self._calls), np.nan), []
        for choice, block in zip(self._earlier, self._blocks[1:], strict=True):
            tested = block[self._time_ms[block] >= known_ms[self._block < choice.blocks.stop].max()]
            for number, rows in rows_by(self._set_of(row, choice) for row in tested).items():
                net_pnl[tested[rows]] = self._returns.of_set(number, tested[rows])
            scores.append(block_scores(np.nansum(net_pnl[tested]), np.isfinite(net_pnl[tested]).sum()))
        traded = np.isfinite(net_pnl)
        mean, low, high = _mean_with_interval(
            net_pnl[traded], self._time_ms[traded] // max(DAY_MS, 2 * life * MINUTE_MS)
        )
        return WalkForward(score=float(np.mean(scores)), trades=int(traded.sum()), mean=mean, low=low, high=high)

    def _set_of(self, row: int, choice: Choice) -> int:
        group = choice.groups.get(self._key(row, choice.vol_z_threshold)) or choice.groups.get(self._key(row, None))
        return group.number if group else choice.overall


def _mean_with_interval(values: Floats, periods: Ints) -> tuple[float | None, float | None, float | None]:
    """Trades of one period ride the same market, so the error counts periods, not trades."""
    from scipy.special import stdtrit

    if not len(values):
        return None, None, None
    mean = float(values.mean())
    residuals = np.bincount(np.unique(periods, return_inverse=True)[1], values - mean)
    if (count := len(residuals)) < 2:
        return mean, None, None
    error = math.sqrt((residuals**2).sum() * count / (count - 1)) / len(values)
    margin = float(stdtrit(count - 1, (1 + _CONFIDENCE) / 2)) * error
    return mean, mean - margin, mean + margin
