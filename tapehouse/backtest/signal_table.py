"""From a strategy's Signals to the requests that the kernel reads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tapehouse.backtest.exchange.state import REQUEST, Action
from tapehouse.backtest.order_manager import Link, MockOrderManager
from tapehouse.core.errors import StrategyError
from tapehouse.core.ledger import Records
from tapehouse.core.market import Bools, Ints
from tapehouse.core.times import format_time
from tapehouse.trading.orders import EXIT_NAMES
from tapehouse.trading.signals import FEATURE_PREFIX, ORDER_COLUMNS, Signals, check_column

_MAY_BE_ZERO = ("weight", "stale_profit_pct")
_REQUEST_BYTES = f"V{REQUEST.itemsize}"  # NumPy copies these whole, but records field by field


def to_requests(signals: Signals, decision_ms: Ints, leg: int, link: Link) -> Records:
    """`decision_ms` has one time a signal."""
    requests = np.zeros(len(signals), REQUEST)
    requests["action"], requests["leg"] = Action.SIGNAL, leg
    requests["time_ms"], requests["side"] = decision_ms, signals.side
    for name, value in link.exit_plan.items():
        requests["exits"][name] = value

    def refuse(is_bad: Bools, problem: str) -> None:
        if is_bad.any():
            raise StrategyError(f"The signal decided at {format_time(decision_ms[is_bad.argmax()])} {problem}.")

    for name, values in signals.columns.items():
        check_column(name)
        if name.startswith(FEATURE_PREFIX):
            continue
        is_set = (values == values) & ((signals.side != 0) | (name in ("weight", "limit_price")))
        is_valid = np.isfinite(values) & ((values > 0) | (name in _MAY_BE_ZERO))
        refuse(is_set & ~is_valid, f"has a {name} that is not a number above 0")
        np.copyto(_field(requests, name), values, where=is_set)
        if name == "weight":
            requests["action"][is_set] = Action.REBALANCE
    if "weight" in signals.columns:
        is_weighted = requests["action"] == Action.REBALANCE
        refuse(is_weighted & link.state.rules.overlaps, "has a weight, which needs one position: turn overlap off")
        is_priced = (requests["limit_price"] > 0) | (requests["zone_high"] > 0)
        refuse(is_priced & (requests["weight"] != 0), "has a weight, which trades at market, and a limit or zone")
    refuse((requests["zone_low"] > 0) != (requests["zone_high"] > 0), "has only one of zone_low and zone_high")
    refuse(requests["zone_low"] > requests["zone_high"], "has a zone_low above its zone_high")

    if features := {name: values for name, values in signals.columns.items() if name.startswith(FEATURE_PREFIX)}:
        requests["tag"] = link.own_features.add_table(features, len(signals)) + np.arange(len(signals))
    return requests


def in_order_of_time(times_ms: Sequence[Ints], tables: Iterable[Records]) -> Records:
    """Merge tables, given the times of each. They are taken one at a time, so only one need be in memory."""
    if len(times_ms) == 1:
        return next(iter(tables))
    order = np.argsort(np.concatenate(times_ms), kind="stable")
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    merged = np.empty(len(order), _REQUEST_BYTES)
    for rows, table in zip(np.split(places, np.cumsum([*map(len, times_ms)])[:-1]), tables, strict=True):
        merged[rows] = table.view(_REQUEST_BYTES)
    return merged.view(REQUEST)


def place_signal(request: Any, manager: MockOrderManager, link: Link) -> None:
    """Send a row of the table as a Python strategy would."""
    terms: dict[str, Any] = {name: float(_field(request, name)) for name in ORDER_COLUMNS if _field(request, name)}
    if features := link.own_features.row(int(request["tag"])):
        terms["features"] = features
    manager.place(int(request["side"]), terms, is_signal=True)


def _field(requests: Any, name: str) -> Any:
    return requests["exits"][name] if name in EXIT_NAMES else requests[name]
