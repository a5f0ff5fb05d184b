"""A signal table: a strategy's decisions for one instrument, made ahead of the run."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tapehouse.core.errors import StrategyError, did_you_mean
from tapehouse.core.market import Ints

SIDES = {"long": 1, "short": -1, "flat": 0}
ORDER_COLUMNS = (
    "quantity",
    "weight",
    "stop_loss",
    "take_profit",
    "limit_price",
    "stop_pct",
    "target_pct",
    "trailing_pct",
    "max_minutes",
    "hard_stop_pct",
    "trailing_take_pct",
    "stale_profit_pct",
    "stale_minutes",
    "life_minutes",
    "zone_low",
    "zone_high",
    "expire_minutes",
)
FEATURE_PREFIX = "feature_"


@dataclass(frozen=True)
class Signals:
    """At most one row a bar, in order of time. Each is decided at its bar's close.

    `bar` indexes the bars that the strategy was given. `columns` holds any of ORDER_COLUMNS as floats, NaN where a
    row has none, and any `feature_*` columns. A row with a `weight` has that weight's sign as its side.
    """

    bar: Ints
    side: Ints
    columns: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for values in (self.bar, self.side, *self.columns.values()):
            if not isinstance(values, np.ndarray) or values.shape != self.bar.shape:
                raise StrategyError("The bar, side and columns of Signals must be NumPy arrays of one length.")
        if self.bar.dtype.kind not in "iu":
            raise StrategyError("The bar of Signals must be whole numbers: each is the index of a bar.")

    @classmethod
    def where(
        cls, *, long: ArrayLike = False, short: ArrayLike = False, flat: ArrayLike = False, **columns: ArrayLike
    ) -> Signals:
        """From masks with one value a bar. Each column is one value, or one a bar."""
        for name in columns:
            check_column(name)
        masks = [np.asarray(mask) for mask in (long, short, flat)]
        if any(mask.dtype != bool for mask in masks):
            raise StrategyError("long, short and flat must be arrays of True and False, such as close > average.")
        sides = [(mask, side) for mask, side in zip(masks, SIDES.values(), strict=True) if mask.ndim]
        if len({mask.shape for mask, _ in sides}) != 1 or any(mask for mask in masks if not mask.ndim):
            raise StrategyError("Give at least one of long, short and flat, each with one value a bar.")
        bar = reduce(operator.or_, (mask for mask, _ in sides)).nonzero()[0]
        side, counts = np.zeros((2, len(bar)), np.int64)
        for mask, sign in sides:
            is_set = mask[bar]
            side[is_set] = sign
            counts += is_set
        if len(bar) and counts.max() > 1:
            raise StrategyError(f"Bar {bar[counts.argmax()]} has more than one of long, short and flat.")
        picked = {}
        for name, values in columns.items():
            array = np.asarray(values, float if name in ORDER_COLUMNS else None)
            picked[name] = array[bar] if array.ndim else np.full(len(bar), array)
        return cls(bar, side, picked)

    def __len__(self) -> int:
        return len(self.bar)

    def __getitem__(self, rows: Any) -> Signals:
        return Signals(self.bar[rows], self.side[rows], {name: values[rows] for name, values in self.columns.items()})


def check_column(name: str) -> None:
    if name not in ORDER_COLUMNS and not name.startswith(FEATURE_PREFIX):
        raise StrategyError(
            f"A signal has no column {name!r}. {did_you_mean(name, ORDER_COLUMNS)} "
            f"For the journal, name it {FEATURE_PREFIX}{name}."
        )
