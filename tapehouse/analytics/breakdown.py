"""Where a run's result came from: its trades, in groups."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tapehouse.analytics.metrics import Metrics, outcome_metrics, r_metrics
from tapehouse.core.market import Bars, Ints
from tapehouse.warehouse.run_types import Columns


def by_label(trades: Columns, labels: NDArray[Any]) -> dict[str, Metrics]:
    """The metrics of each label's trades, the most profitable first."""
    texts = labels.tolist()
    code_of = {label: code for code, label in enumerate(dict.fromkeys(texts))}
    codes = np.fromiter(map(code_of.get, texts), np.int32, len(texts))
    groups = {label or "unknown": _metrics(trades, np.flatnonzero(codes == code)) for label, code in code_of.items()}
    return {label: groups[label] for label in sorted(groups, key=lambda label: -(groups[label]["net_pnl"] or 0))}


def day_kinds(instrument: NDArray[Any], time_ms: Ints, daily_bars: Mapping[str, Bars]) -> NDArray[Any]:
    """The kind of day that each row's instrument had at that time, such as `up, volatile`."""
    kinds = np.full(len(time_ms), None)
    for name, days in daily_bars.items():
        move, width = days.close - days.open, days.high - days.low
        trend = np.select([move > width / 2, -move > width / 2], ["up", "down"], "range").astype(object)
        is_volatile = width / days.close > np.median(width / days.close)
        own = instrument == name
        day = days.time_ms.searchsorted(time_ms[own], "right") - 1
        kinds[own] = (trend + np.where(is_volatile, ", volatile", ", calm"))[day]
    return kinds


def _metrics(trades: Columns, rows: NDArray[np.intp]) -> Metrics:
    pnl = trades["pnl"][rows]
    return {
        "net_pnl": float(pnl.sum()),
        "fees": float(trades["fees"][rows].sum()),
        **outcome_metrics(pnl),
        **r_metrics(trades["r_net"][rows]),
    }
