"""Where a run's result came from: its trades, in groups."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tapehouse.analytics.metrics import Metrics, outcome_metrics, r_metrics
from tapehouse.warehouse.run_types import Columns


def by_label(trades: Columns, labels: NDArray[Any], order: Sequence[str] | None = None) -> dict[str, Metrics]:
    """The metrics of each label's trades, in `order`, or else the most profitable first."""
    rows_of: dict[str, list[int]] = {}
    for row, label in enumerate(labels.tolist()):
        rows_of.setdefault(label or "unknown", []).append(row)
    groups = {label: _metrics(trades, np.array(rows)) for label, rows in rows_of.items()}
    rank: Callable[[str], float] = order.index if order else lambda label: -(groups[label]["net_pnl"] or 0)
    return {label: groups[label] for label in sorted(groups, key=rank)}


def _metrics(trades: Columns, rows: NDArray[np.intp]) -> Metrics:
    pnl = trades["pnl"][rows]
    return {
        "net_pnl": float(pnl.sum()),
        "fees": float(trades["fees"][rows].sum()),
        **outcome_metrics(pnl),
        **r_metrics(trades["r_net"][rows]),
    }
