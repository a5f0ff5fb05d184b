"""Fits each kind of classifier with scikit-learn or LightGBM, and keeps only its numbers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from tapehouse.analytics.learning.model import NODE, SCALE, Calibration, Scorer, scale
from tapehouse.core.errors import import_extra
from tapehouse.core.ledger import Records
from tapehouse.core.market import Bools, Floats
from tapehouse.trading.gate_settings import ModelKind

# Journals are small and noisy, so the trees are shallow and their leaves large.
_FOREST_TREES = 50
_BOOSTED_TREES = 100
_MIN_LEAF_TRADES = 10
_MIN_LEAF_SHARE = 0.02
_MAX_TREE_TRADES = 5000
_OUTLIER_SHARE = 0.01
_LEAF = -1
_SOLVER = "newton-cholesky"  # the fastest, with many more trades than features


def fit_scorer(kind: ModelKind, values: Floats, wins: Bools) -> Scorer:
    scales = np.array([_fit_scale(one_input) for one_input in values.T], SCALE)
    weights, trees = np.zeros(len(scales)), []
    if len(scales) and wins.any() and not wins.all():
        scaled = scale(values, scales)
        estimator = _fit(new_estimator(kind, len(wins)), scaled.astype(float), wins)
        if kind == "logistic":
            weights = estimator.coef_[0]
        else:
            trees = _TREES_OF[kind](estimator)
    roots = np.cumsum([0, *map(len, trees)])[:-1]
    for tree, root in zip(trees, roots, strict=True):
        tree["left"] += root
        tree["right"] += root
    return Scorer(scales, weights, np.concatenate([np.zeros(0, NODE), *trees], dtype=NODE), roots)


def new_estimator(kind: ModelKind, trades: int) -> Any:
    """Seeded, so that the same trades give the same model."""
    leaf_trades = max(_MIN_LEAF_TRADES, int(_MIN_LEAF_SHARE * min(trades, _MAX_TREE_TRADES)))
    if kind == "logistic":
        return import_extra("sklearn.linear_model", "ml").LogisticRegression(C=0.1, solver=_SOLVER)
    if kind == "forest":
        return import_extra("sklearn.ensemble", "ml").RandomForestClassifier(
            _FOREST_TREES,
            max_depth=6,
            min_samples_leaf=leaf_trades,
            max_samples=min(trades, _MAX_TREE_TRADES),
            random_state=0,
        )
    return import_extra("lightgbm", "ml").LGBMClassifier(
        n_estimators=_BOOSTED_TREES,
        learning_rate=0.03,
        num_leaves=7,
        min_child_samples=leaf_trades,
        colsample_bytree=0.7,
        reg_lambda=5,
        random_state=0,
        n_jobs=1,
        verbosity=-1,
    )


def fit_calibration(scores: Floats, wins: Bools, base_rate: float) -> Calibration:
    """Platt's sigmoid, for scores of unseen trades. Scores that rank no better than chance get the base rate."""
    if wins.any() and not wins.all() and (spread := float(scores.std())):
        estimator = import_extra("sklearn.linear_model", "ml").LogisticRegression(C=0.5, solver=_SOLVER)
        _fit(estimator, scores[:, np.newaxis] / spread, wins)
        if (slope := float(estimator.coef_[0, 0])) > 0:
            return Calibration(slope / spread, float(estimator.intercept_[0]))
    return Calibration(0.0, float(np.log(base_rate / (1 - base_rate))))


def _fit(estimator: Any, values: Floats, wins: Bools) -> Any:
    """On one thread: the last digits of a threaded sum depend on the number of cores."""
    with _thread_pools().limit(limits=1):
        return estimator.fit(values, wins)


@cache
def _thread_pools() -> Any:
    import_extra("sklearn.linear_model", "ml")  # only the pools of libraries that are loaded are found
    return import_extra("threadpoolctl", "ml").ThreadpoolController()


def _fit_scale(values: Floats) -> tuple[float, float, float, float]:
    known = values[np.isfinite(values)]
    if not len(known):
        return 0.0, 0.0, 0.0, 1.0
    low, high = np.quantile(known, [_OUTLIER_SHARE, 1 - _OUTLIER_SHARE])
    held = known.clip(low, high)
    return low, high, held.mean(), held.std() if low < high else 1.0


def _forest_trees(forest: Any) -> list[Records]:
    """A leaf's value is its share of wins less the tree's own, so that scores centre on 0 whatever the base rate."""
    trees = []
    for tree in (estimator.tree_ for estimator in forest.estimators_):
        nodes = np.zeros(tree.node_count, NODE)
        nodes["input"] = np.where(tree.children_left < 0, _LEAF, tree.feature)
        nodes["threshold"], nodes["left"], nodes["right"] = tree.threshold, tree.children_left, tree.children_right
        win_shares = tree.value[:, 0, -1]
        nodes["value"] = (win_shares - win_shares[0]) / len(forest.estimators_)
        trees.append(nodes)
    return trees


def _boosted_trees(boosted: Any) -> list[Records]:
    def add(nodes: list[Any], node: Mapping[str, Any], offset: float) -> int:
        index = len(nodes)
        nodes.append((_LEAF, 0.0, 0, 0, node.get("leaf_value", 0.0) - offset))
        if "split_feature" in node:
            left, right = add(nodes, node["left_child"], offset), add(nodes, node["right_child"], offset)
            nodes[index] = node["split_feature"], node["threshold"], left, right, 0.0
        return index

    trees = []
    for tree in boosted.booster_.dump_model()["tree_info"]:
        root = tree["tree_structure"]
        nodes: list[Any] = []
        add(nodes, root, root.get("internal_value", root.get("leaf_value")))
        trees.append(np.array(nodes, NODE))
    return trees


_TREES_OF: dict[ModelKind, Callable[[Any], list[Records]]] = {"forest": _forest_trees, "boosting": _boosted_trees}
