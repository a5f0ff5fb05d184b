"""How good a classifier's out-of-sample forecasts were."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tapehouse.analytics.learning.overlap import half_width
from tapehouse.analytics.learning.validation import Block, Fold, Sample
from tapehouse.core import ratios
from tapehouse.core.market import Bools, Floats

# Wider than the usual 95%, because the best of three models is the one that is judged.
CONFIDENCE = 0.99
_OVERLAP_QUANTILE = 0.95
_CALIBRATION_BINS = 8
_SHUFFLES = 5
_SKIPPED_SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


@dataclass(frozen=True)
class Auc:
    """`auc` is the chance that a win outranks a loss of the same fold."""

    auc: float | None
    auc_low: float | None
    auc_high: float | None

    @property
    def ranks_better_than_chance(self) -> bool:
        return self.auc_low is not None and self.auc_low > 0.5


@dataclass(frozen=True)
class Skill(Auc):
    brier: float
    base_brier: float

    @property
    def better_than_chance(self) -> bool:
        return self.ranks_better_than_chance and self.brier < self.base_brier


class CalibrationBin(NamedTuple):
    predicted: float
    observed: float
    trades: int


class ThresholdResult(NamedTuple):
    """Of the trades whose predicted win rate reached `threshold`."""

    threshold: float
    trades: int
    win_rate: float
    pnl_usd: float
    mean_return_pct: float
    mean_r: float | None


def tested_rows(folds: Sequence[Fold] | Sequence[Block]) -> slice:
    return slice(folds[0].rows.start, folds[-1].rows.stop)


def predicted_win_rates(folds: Sequence[Fold]) -> Floats:
    return np.concatenate([fold.win_rates for fold in folds])


def measure_auc(sample: Sample, blocks: Sequence[Fold] | Sequence[Block]) -> Auc:
    rows = tested_rows(blocks)
    auc, influence = _auc([(block.scores, sample.wins[block.rows]) for block in blocks])
    overlap_ms = float(np.quantile(sample.exit_ms[rows] - sample.decision_ms[rows], _OVERLAP_QUANTILE))
    margin = half_width(influence, sample.decision_ms[rows], overlap_ms, CONFIDENCE)
    if auc is None or margin is None:
        return Auc(auc, None, None)
    return Auc(auc, max(auc - margin, 0), min(auc + margin, 1))


def measure_skill(sample: Sample, folds: Sequence[Fold]) -> Skill:
    wins = sample.wins[tested_rows(folds)]
    base_rates = np.concatenate([np.full(len(fold.scores), fold.base_rate) for fold in folds])
    brier, base_brier = (float(np.square(rates - wins).mean()) for rates in (predicted_win_rates(folds), base_rates))
    return Skill(**vars(measure_auc(sample, folds)), brier=brier, base_brier=base_brier)


def calibration_bins(win_rates: Floats, wins: Bools) -> list[CalibrationBin]:
    groups = np.array_split(np.argsort(win_rates, kind="stable"), _CALIBRATION_BINS)
    return [CalibrationBin(float(win_rates[rows].mean()), float(wins[rows].mean()), len(rows)) for rows in groups]


def permutation_importance(sample: Sample, folds: Sequence[Fold]) -> dict[str, float]:
    """The AUC that is lost when a feature is shuffled among the test trades, largest first."""
    random = np.random.default_rng(0)

    def auc_shuffling(columns: list[int]) -> float:
        scored = []
        for fold in folds:
            values = sample.values[fold.rows].copy()
            values[:, columns] = random.permutation(values[:, columns])
            scored.append((fold.scorer(values), sample.wins[fold.rows]))
        return _auc(scored)[0] or 0.0

    whole, losses = auc_shuffling([]), {}
    for feature in dict.fromkeys(one.feature for one in sample.inputs):
        columns = [index for index, one in enumerate(sample.inputs) if one.feature == feature]
        losses[feature] = whole - sum(auc_shuffling(columns) for _ in range(_SHUFFLES)) / _SHUFFLES
    return dict(sorted(losses.items(), key=lambda item: -item[1]))


def results_by_threshold(win_rates: Floats, pnl_usd: Floats, returns: Floats, r_net: Floats) -> list[ThresholdResult]:
    """Thresholds are whole percents, each leaving out about a tenth more of the trades than the one before."""
    results: list[ThresholdResult] = []
    for threshold in (0.0, *(np.floor(100 * np.quantile(win_rates, _SKIPPED_SHARES)) / 100).tolist()):
        is_kept = win_rates >= threshold
        if (trades := int(is_kept.sum())) and not (results and results[-1].trades == trades):
            pnl, mean_r = pnl_usd[is_kept], ratios.mean(r_net[is_kept & ~np.isnan(r_net)])
            win_rate, mean_return_pct = float((pnl > 0).mean()), 100 * float(returns[is_kept].mean())
            results.append(ThresholdResult(threshold, trades, win_rate, float(pnl.sum()), mean_return_pct, mean_r))
    return results


def _auc(folds: Sequence[tuple[Floats, Bools]]) -> tuple[float | None, Floats]:
    """With each trade's part in its error (DeLong). Pairs stay within a fold, since folds' scores are not alike."""
    concordant, pairs = [], []
    for scores, wins in folds:
        of_wins, of_losses = np.sort(scores[wins]), np.sort(scores[~wins])
        concordant.append(np.where(wins, _count_below(of_losses, scores), len(of_wins) - _count_below(of_wins, scores)))
        pairs.append(np.where(wins, len(of_losses), len(of_wins)))
    all_concordant, all_pairs = np.concatenate(concordant), np.concatenate(pairs)
    if (auc := ratios.ratio(all_concordant.sum(), all_pairs.sum())) is None:
        return None, np.zeros(len(all_pairs))
    return auc, (all_concordant - auc * all_pairs) / (all_pairs.sum() / 2)


def _count_below(ascending: Floats, scores: Floats) -> Floats:
    """A tie counts as half."""
    return (ascending.searchsorted(scores, "left") + ascending.searchsorted(scores, "right")) / 2
