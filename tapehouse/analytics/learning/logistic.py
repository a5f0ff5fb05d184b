"""Ridge logistic regression, by Newton's method.

It gives scikit-learn's weights. A rolling model cannot use that library: importing it takes as long as a backtest.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tapehouse.core.market import Bools, Floats

_MOST_STEPS = 50
_SETTLED = 1e-5
_LONGEST_STEP = 2.0


def sigmoid(log_odds: Any) -> Any:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def fit_logistic(values: Floats, wins: Bools, penalty: float) -> tuple[Floats, float]:
    """The weights and intercept that minimise the log loss plus `penalty` / 2 × the squared weights."""
    inputs = np.ascontiguousarray(np.vstack([values.T, np.ones(len(values))]))
    penalties = np.append(np.full(len(inputs) - 1, penalty), 0.0)
    weights = np.zeros(len(inputs))
    for _ in range(_MOST_STEPS):
        # einsum, as the last digits of a BLAS product depend on the number of threads.
        chances = sigmoid(np.einsum("i,it->t", weights, inputs))
        gradient = np.einsum("it,t->i", inputs, chances - wins) + penalties * weights
        curvature = np.einsum("it,jt->ij", inputs * (chances * (1 - chances)), inputs) + np.diag(penalties)
        step = np.linalg.solve(curvature, gradient)
        # Far from the minimum a whole step can overshoot it.
        weights -= step / max(1.0, (length := np.abs(step).max()) / _LONGEST_STEP)
        if length < _SETTLED:
            break
    return weights[:-1], float(weights[-1])
