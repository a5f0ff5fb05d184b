"""A fitted classifier as plain numbers. It is stored as JSON, and predicts without the library that fitted it."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tapehouse.analytics.learning.inputs import Input, Row, read_inputs
from tapehouse.core.jit import kernel
from tapehouse.core.ledger import Records, record_dtype
from tapehouse.core.market import Floats, Ints, column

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
        _score(scale(values, self.scales), self.weights, self.nodes, self.roots, scores)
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

    def win_rate(self, trade: Row) -> float:
        return float(self.calibration(self.scorer(read_inputs(self.inputs, trade)[np.newaxis])[0]))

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


def scale(values: Floats, scales: Records) -> np.ndarray:
    """As float32, which is what scikit-learn's trees split."""
    scaled = np.empty(values.shape, np.float32)
    _scale(column(values), scales, scaled)
    return scaled


@kernel
def _scale(values: Floats, scales: Records, scaled: np.ndarray) -> None:
    for trade in range(len(values)):
        for index in range(len(scales)):
            value, rule = values[trade, index], scales[index]
            held = min(max(value, rule.low), rule.high) if math.isfinite(value) else rule.centre
            scaled[trade, index] = (held - rule.centre) / rule.spread


@kernel
def _score(scaled: np.ndarray, weights: Floats, nodes: Records, roots: Ints, scores: Floats) -> None:
    for trade in range(len(scores)):
        score = 0.0
        for index in range(len(weights)):
            score += weights[index] * scaled[trade, index]
        for root in roots:
            node = nodes[root]
            while node.input >= 0:
                node = nodes[node.left if scaled[trade, node.input] <= node.threshold else node.right]
            score += node.value
        scores[trade] = score
