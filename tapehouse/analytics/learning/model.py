"""A fitted classifier as plain numbers. It is stored as JSON, and predicts without the library that fitted it."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tapehouse.analytics.learning.inputs import Input
from tapehouse.core.jit import kernel, subroutine
from tapehouse.core.ledger import Record, Records, record_dtype
from tapehouse.core.market import Floats, Ints

# An input at or below `threshold` goes left. A leaf has an `input` of -1.
NODE = record_dtype(input=int, threshold=float, left=int, right=int, value=float)
# An input is held within [low, high], then counted in `spread`s from `centre`. An unknown one is at the centre.
SCALE = record_dtype(low=float, high=float, centre=float, spread=float)


@dataclass(frozen=True)
class Scorer:
    """A trade's score is a weighted sum of its scaled inputs, plus a leaf's value from each tree. Higher wins more."""

    scales: Records
    weights: Floats
    nodes: Records
    roots: Ints

    def __call__(self, values: Floats) -> Floats:
        """`values` has one row a trade."""
        scores = np.empty(len(values))
        _score(np.ascontiguousarray(values, float), self.scales, self.weights, self.nodes, self.roots, scores)
        return scores


class Calibration(NamedTuple):
    """The log-odds of a win are `slope` × score + `intercept`."""

    slope: float
    intercept: float

    def __call__(self, scores: Any) -> Any:
        return 0.5 + 0.5 * np.tanh((self.slope * scores + self.intercept) / 2)


@dataclass(frozen=True)
class Model:
    inputs: Sequence[Input]
    scorer: Scorer
    calibration: Calibration

    @property
    def features(self) -> list[str]:
        return list(dict.fromkeys(one.feature for one in self.inputs))

    def win_rate_of(self, values: Floats) -> float:
        """Of one trade's inputs, as `read_inputs` gives them."""
        return float(self.calibration(self.scorer(values[np.newaxis]).item()))

    def to_json(self) -> str:
        arrays = {name: values.tolist() for name, values in vars(self.scorer).items()}
        return json.dumps({"inputs": self.inputs, "calibration": self.calibration, **arrays}, allow_nan=False)

    @classmethod
    def from_json(cls, text: str) -> Model:
        """Raises ValueError unless every index is in range and every path down a tree ends."""
        parts = json.loads(text)
        inputs = [Input(*one) for one in parts["inputs"]]
        scales = np.array(list(map(tuple, parts["scales"])), SCALE)
        nodes = np.array(list(map(tuple, parts["nodes"])), NODE)
        scorer = Scorer(scales, np.array(parts["weights"], float), nodes, np.array(parts["roots"], np.int64))
        forks = np.flatnonzero(nodes["input"] >= 0)
        children = np.array([nodes["left"][forks], nodes["right"][forks]])
        if not (
            len(inputs) == len(scales) == len(scorer.weights)
            and (nodes["input"] < len(inputs)).all()
            and ((children > forks) & (children < len(nodes))).all()
            and ((scorer.roots >= 0) & (scorer.roots < len(nodes))).all()
        ):
            raise ValueError("its arrays do not fit together")
        return cls(inputs, scorer, Calibration(*parts["calibration"]))


def scale(values: Floats, scales: Records) -> Floats:
    scaled = np.empty(values.shape)
    _scale(np.ascontiguousarray(values, float), scales, scaled)
    return scaled


@subroutine
def _scaled(value: float, rule: Record) -> Any:
    """Rounded to float32, which is what scikit-learn's trees split."""
    held = min(max(value, rule.low), rule.high) if math.isfinite(value) else rule.centre
    return np.float32((held - rule.centre) / rule.spread)


@kernel
def _scale(values: Floats, scales: Records, scaled: Floats) -> None:
    for trade in range(len(values)):
        for index in range(len(scales)):
            scaled[trade, index] = _scaled(values[trade, index], scales[index])


@kernel
def _score(values: Floats, scales: Records, weights: Floats, nodes: Records, roots: Ints, scores: Floats) -> None:
    scaled = np.empty(len(scales))
    for trade in range(len(scores)):
        score = 0.0
        for index in range(len(weights)):
            scaled[index] = _scaled(values[trade, index], scales[index])
            score += weights[index] * scaled[index]
        for root in roots:
            node = nodes[root]
            while node.input >= 0:
                node = nodes[node.left if scaled[node.input] <= node.threshold else node.right]
            score += node.value
        scores[trade] = score
