"""Validation forward in time: each trade is scored by a model of trades that had closed well before it began."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tapehouse.analytics.learning.fitting import fit_calibration, fit_scorer
from tapehouse.analytics.learning.inputs import Input
from tapehouse.analytics.learning.model import Calibration, Model, Scorer
from tapehouse.core.market import Bools, Floats, Ints
from tapehouse.trading.gate_settings import ModelKind

MIN_TRADES = 200
EMBARGO_MINUTES = 60

# The first fifth only trains. The next block's scores only calibrate, and the five after it are the test.
_BLOCK_EDGES = (0.2, 0.35, 0.48, 0.61, 0.74, 0.87, 1.0)


@dataclass(frozen=True)
class Sample:
    """Closed trades in order of decision. `values` has one row a trade, and one column an input."""

    inputs: Sequence[Input]
    values: Floats
    wins: Bools
    decision_ms: Ints
    exit_ms: Ints


class Split(NamedTuple):
    train: Ints
    test: slice


class Fold(NamedTuple):
    """`base_rate` is the share of wins in training, which is the forecast of someone without a model."""

    rows: slice
    scorer: Scorer
    scores: Floats
    win_rates: Floats
    base_rate: float


class Validated(NamedTuple):
    """`calibration` is fitted to every out-of-sample score, for the model of all the trades."""

    folds: Sequence[Fold]
    calibration: Calibration


def forward_splits(decision_ms: Ints, exit_ms: Ints, embargo_ms: int) -> Iterator[Split]:
    for start, end in pairwise(round(edge * len(decision_ms)) for edge in _BLOCK_EDGES):
        yield Split(np.flatnonzero(exit_ms[:start] + embargo_ms < decision_ms[start]), slice(start, end))


def validate(sample: Sample, kind: ModelKind, embargo_ms: int) -> Validated:
    scores = np.full(len(sample.wins), np.nan)
    folds = []
    for train, test in forward_splits(sample.decision_ms, sample.exit_ms, embargo_ms):
        scorer = fit_scorer(kind, sample.values[train], sample.wins[train])
        calibration = _calibrate(sample, scores, train)
        scores[test] = scorer(sample.values[test])
        folds.append(Fold(test, scorer, scores[test], calibration(scores[test]), _base_rate(sample.wins[train])))
    return Validated(folds[1:], _calibrate(sample, scores, np.arange(len(scores))))


def final_model(sample: Sample, kind: ModelKind, validated: Validated) -> Model:
    return Model(sample.inputs, fit_scorer(kind, sample.values, sample.wins), validated.calibration)


def _calibrate(sample: Sample, scores: Floats, rows: Ints) -> Calibration:
    scored = rows[~np.isnan(scores[rows])]
    return fit_calibration(scores[scored], sample.wins[scored], _base_rate(sample.wins[rows]))


def _base_rate(wins: Bools) -> float:
    """By Laplace's rule, so that it is never 0 or 1."""
    return (int(wins.sum()) + 1) / (len(wins) + 2)
