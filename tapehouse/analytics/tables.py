"""A ledger's records as the columns of `trade_snapshots`, `fills` and `equity`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tapehouse.analytics.metrics import excursion_pct, net_r
from tapehouse.analytics.record import Leg
from tapehouse.core.ledger import ExitReason, PriceSource, Records
from tapehouse.core.market import Floats
from tapehouse.core.times import MINUTE_MS
from tapehouse.trading.orderflow_settings import Regime
from tapehouse.warehouse.run_types import Columns


def trade_columns(trades: Records, legs: Sequence[Leg], features: Mapping[str, NDArray[Any]]) -> Columns:
    is_inverse = np.array([leg.instrument.market == "inverse" for leg in legs])[trades["leg"]]
    stop_distance = np.abs(trades["entry_price"] - trades["sl_price"])

    def move_to(price_field: str) -> Floats:
        move: Floats = trades["side"] * (trades[price_field] - trades["entry_price"])
        return move

    def pnl_at(price_field: str) -> Floats:
        pnl: Floats = move_to(price_field) * trades["quantity"] / np.where(is_inverse, trades[price_field], 1)
        return pnl

    return {
        "trade_id": np.arange(1, len(trades) + 1),
        **_leg_columns(trades, legs),
        "direction": _labels(("short", "long"), trades["side"] > 0),
        "decision_ms": trades["decision_ms"],
        "timestamp_ms": trades["entry_ms"],
        **_same(trades, "entry_price", "sl_price", "tp_price", "quantity"),
        **{name: _feature(name, np.asarray(values)) for name, values in features.items()},
        **_same(trades, "exit_ms", "exit_price"),
        "exit_reason": _labels((reason.name.lower() for reason in ExitReason), trades["exit_reason"]),
        "duration_minutes": (trades["exit_ms"] - trades["entry_ms"]) / MINUTE_MS,
        "pnl": trades["pnl"],
        "pnl_usd": trades["pnl"] * np.where(is_inverse, trades["exit_price"], 1),
        "win": trades["pnl"] > 0,
        "r_multiple": move_to("exit_price") / np.where(stop_distance > 0, stop_distance, np.nan),
        "r_net": net_r(trades),
        **_same(trades, "fees", "funding", "slippage"),
        "mfe_pct": excursion_pct(trades, "best_price"),
        "mae_pct": excursion_pct(trades, "worst_price"),
        "best_pnl": pnl_at("best_price"),
        "worst_pnl": pnl_at("worst_price"),
    }


def fill_columns(fills: Records, legs: Sequence[Leg]) -> Columns:
    return {
        "fill_id": np.arange(1, len(fills) + 1),
        "order_id": fills["order_id"],
        "timestamp_ms": fills["time_ms"],
        **_leg_columns(fills, legs),
        "side": _labels(("sell", "buy"), fills["side"] > 0),
        "reason": _labels(("entry", *(reason.name.lower() for reason in ExitReason)), fills["reason"] + 1),
        "source": _labels((source.name.lower() for source in PriceSource), fills["source"]),
        **_same(fills, "is_maker", "price", "quantity", "notional", "fee", "slippage", "realised_pnl"),
        **_same(fills, "position", "wallet"),
    }


def equity_columns(equity: Records) -> Columns:
    return {
        "timestamp_ms": equity["time_ms"],
        **_same(equity, "equity", "wallet", "equity_low", "equity_high", "drawdown_pct"),
        **_same(equity, "long_notional", "short_notional", "maintenance_margin"),
    }


def _leg_columns(records: Records, legs: Sequence[Leg]) -> Columns:
    return {
        "strategy": _labels((leg.strategy for leg in legs), records["leg"]),
        "exchange": _labels((leg.instrument.exchange for leg in legs), records["leg"]),
        "symbol": _labels((leg.instrument.symbol for leg in legs), records["leg"]),
    }


def _feature(name: str, values: NDArray[Any]) -> NDArray[Any]:
    """As floats, or else as text."""
    if values.dtype.kind in "biuf":
        return _labels((regime.name for regime in Regime), values) if name == "regime" else values.astype(float)
    cells = values.tolist()
    if all(isinstance(cell, int | float | np.number | np.bool_ | None) for cell in cells):
        return np.array(cells, float)
    return np.array([None if cell is None or cell != cell else str(cell) for cell in cells], object)


def _labels(names: Iterable[str], codes: NDArray[Any]) -> NDArray[Any]:
    return np.array(list(names), object)[codes.astype(np.intp)]


def _same(records: Records, *fields: str) -> Columns:
    return {field: records[field] for field in fields}
