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


class Fold(NamedTuple):
    """`base_rate` is the share of wins in training, which is the forecast of someone without a model."""

    rows: slice
    scorer: Scorer
    scores: Floats
    win_rates: Floats
    base_rate: float


class Block(NamedTuple):
    """The trades of `rows`, as scored by a model of the trades of `train`."""

    train: Ints
    rows: slice
    scorer: Scorer
    scores: Floats


def forward_splits(
    decision_ms: Ints, exit_ms: Ints, embargo_ms: int, edges: Sequence[float] = _BLOCK_EDGES
) -> Iterator[tuple[Ints, slice]]:
    """The rows to train on, and those to test, for each block."""
    for start, end in pairwise(round(edge * len(decision_ms)) for edge in edges):
        yield np.flatnonzero(exit_ms[:start] + embargo_ms < decision_ms[start]), slice(start, end)


def score_forward(
    sample: Sample, kind: ModelKind, embargo_ms: int, edges: Sequence[float] = _BLOCK_EDGES
) -> list[Block]:
    """`edges` bound the blocks, as shares of the trades."""
    blocks = []
    for train, test in forward_splits(sample.decision_ms, sample.exit_ms, embargo_ms, edges):
        scorer = fit_scorer(kind, sample.values[train], sample.wins[train])
        blocks.append(Block(train, test, scorer, scorer(sample.values[test])))
    return blocks


def calibrated_folds(sample: Sample, blocks: Sequence[Block]) -> list[Fold]:
    """Each block but the first, with win rates calibrated on its own training trades."""
    return [
        Fold(test, scorer, scores, _calibrate(sample, blocks, train)(scores), _base_rate(sample.wins[train]))
        for train, test, scorer, scores in blocks[1:]
    ]


def final_model(sample: Sample, kind: ModelKind, blocks: Sequence[Block]) -> Model:
    calibration = _calibrate(sample, blocks, np.arange(len(sample.wins)))
    return Model(sample.inputs, fit_scorer(kind, sample.values, sample.wins), calibration)


def _calibrate(sample: Sample, blocks: Sequence[Block], rows: Ints) -> Calibration:
    """On those of `rows` that have an out-of-sample score."""
    first = blocks[0].rows.start
    scores, scored = np.concatenate([block.scores for block in blocks]), rows[rows >= first]
    return fit_calibration(scores[scored - first], sample.wins[scored], _base_rate(sample.wins[rows]))


def _base_rate(wins: Bools) -> float:
    """By Laplace's rule, so that it is never 0 or 1."""
    return (int(wins.sum()) + 1) / (len(wins) + 2)
