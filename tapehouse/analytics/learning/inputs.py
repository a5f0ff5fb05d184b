"""A trade's features as a classifier's inputs: signed by the trade's side, and free of any one symbol's units.

Stored models name these inputs, so a definition here must never change its meaning.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from tapehouse.core.market import Floats
from tapehouse.trading.orderflow_settings import Regime
from tapehouse.trading.signals import FEATURE_PREFIX

Row: TypeAlias = Mapping[str, Any]
"""`side` (+1 or -1), `strategy`, `regime` (a code) and the features: of one trade, or as arrays of many."""

_MAX_CATEGORIES = 12
REGIME_CODES = {regime.name: regime.value for regime in Regime}


class Input(NamedTuple):
    """One number made from `feature`. `label` is the text that it must equal, or the name of a built-in form."""

    feature: str
    form: Literal["built_in", "plain", "signed", "equals"]
    label: str = ""

    def read(self, row: Row) -> Any:
        if self.form == "built_in":
            return _BUILT_IN[self.feature][self.label](row)
        if self.form == "equals":
            return row.get(self.feature) == self.label
        value = row.get(self.feature)
        return math.nan if value is None else value * row["side"] if self.form == "signed" else value


def _forced_balance(row: Row) -> Any:
    return row["side"] * (row["liq_buy_volume_10m"] - row["liq_sell_volume_10m"]) / row["mean_volume"]


def _trend(row: Row) -> Any:
    is_up, is_down = row["regime"] == REGIME_CODES["TREND_UP"], row["regime"] == REGIME_CODES["TREND_DOWN"]
    return row["side"] * is_up - row["side"] * is_down


_BUILT_IN: dict[str, dict[str, Callable[[Row], Any]]] = {
    "cvd_1m": {"in_volumes": lambda row: row["side"] * row["cvd_1m"] / row["mean_volume"]},
    "cvd_5m": {"in_volumes": lambda row: row["side"] * row["cvd_5m"] / row["mean_volume"]},
    "cvd_15m": {"in_volumes": lambda row: row["side"] * row["cvd_15m"] / row["mean_volume"]},
    # delta_pct is this same number, and would split its importance.
    "aggression_ratio": {"signed": lambda row: row["side"] * (row["aggression_ratio"] - 0.5)},
    "volume_zscore": {"plain": lambda row: row["volume_zscore"]},
    "vwap_z": {"signed": lambda row: row["side"] * row["vwap_z"]},
    "atr": {"of_price": lambda row: row["atr"] / row["vwap"]},
    "kyle_lambda": {"in_atrs": lambda row: row["kyle_lambda"] * row["mean_volume"] / row["atr"]},
    "is_absorption": {"plain": lambda row: row["is_absorption"]},
    "book_imbalance": {"signed": lambda row: row["side"] * (row["book_imbalance"] - 0.5)},
    "is_liq_vacuum": {"plain": lambda row: row["is_liq_vacuum"]},
    "oi_change_pct": {"plain": lambda row: row["oi_change_pct"]},
    "liq_buy_volume_10m": {"balance": _forced_balance},
    "liq_sell_volume_10m": {
        "total": lambda row: (row["liq_buy_volume_10m"] + row["liq_sell_volume_10m"]) / row["mean_volume"]
    },
    "regime": {
        "trend": _trend,
        "range": lambda row: row["regime"] == REGIME_CODES["RANGE"],
        "expansion": lambda row: row["regime"] == REGIME_CODES["EXPANSION"],
        "compression": lambda row: row["regime"] == REGIME_CODES["COMPRESSION"],
    },
    "regime_confidence": {"plain": lambda row: row["regime_confidence"]},
}


def choose_inputs(trades: Row) -> tuple[list[Input], list[str]]:
    """The inputs that vary among these trades, and the features that are left out for being empty or constant."""
    candidates = [Input(feature, "built_in", label) for feature, forms in _BUILT_IN.items() for label in forms]
    for feature in sorted(trades):
        if feature.startswith(FEATURE_PREFIX) or feature == "strategy":
            candidates += _own_inputs(feature, trades[feature])
    columns = read_inputs(candidates, trades).T
    inputs = [one for one, values in zip(candidates, columns, strict=True) if _varies(values)]
    unused = {one.feature for one in candidates} - {one.feature for one in inputs} - {"strategy"}
    return inputs, sorted(unused)


@np.errstate(divide="ignore", invalid="ignore")
def read_inputs(inputs: Sequence[Input], row: Row) -> Floats:
    """One value an input, along the last axis. One that is not finite is unknown."""
    values = np.array([one.read(row) for one in inputs], float)
    return values.reshape(len(inputs), *np.shape(row["side"])).T


def as_columns(rows: Sequence[Row]) -> Row:
    """Many trades' rows as one of arrays: floats, or objects where there is text."""
    columns = {}
    for name in sorted(set().union(*rows)):
        values = [row.get(name) for row in rows]
        is_text = any(issubclass(kind, str) for kind in set(map(type, values)))
        columns[name] = np.array(values, object if is_text else float)
    return columns


def join_columns(first: Row, second: Row) -> Row:
    """Two results of `as_columns` as one. A feature that either lacks is unknown there."""
    return {
        name: np.concatenate([part.get(name, np.full(len(part["side"]), np.nan)) for part in (first, second)])
        for name in sorted({*first, *second})
    }


def _own_inputs(feature: str, values: np.ndarray) -> list[Input]:
    if values.dtype == object:
        common = Counter(value for value in values if isinstance(value, str)).most_common(_MAX_CATEGORIES)
        return [Input(feature, "equals", label) for label, _ in common] or [Input(feature, "equals")]
    # Only its author knows whether it has a direction, so the model is given both readings.
    return [Input(feature, "plain"), Input(feature, "signed")][: 2 if _varies(values) else 1]


def _varies(values: Floats) -> bool:
    known = values[np.isfinite(values)]
    return len(known) > 0 and bool(known.min() < known.max())
