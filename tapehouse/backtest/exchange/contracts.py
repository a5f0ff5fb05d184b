"""The arithmetic of one instrument: what a size is worth, and how prices and sizes are rounded."""

from __future__ import annotations

import numpy as np

from tapehouse.backtest.exchange.state import Market
from tapehouse.core.jit import subroutine
from tapehouse.core.structs import floats

NOISE = 1e-12
"""Relative differences below this are rounding."""


@subroutine
def unit_value(market: Market, price: float) -> float:
    """PnL is size × the change in this, and notional is size × its magnitude. It is its own inverse function."""
    return -1 / price if market.is_inverse else price


@subroutine
def to_size(market: Market, quantity: float, price: float) -> float:
    return quantity * price if market.is_inverse else quantity


@subroutine
def to_quantity(market: Market, size: float, price: float) -> float:
    return size / price if market.is_inverse else size


@subroutine
def unrealised(market: Market, price: float) -> float:
    return (market.long_size - market.short_size) * unit_value(market, price) - market.cost


@subroutine
def notional(market: Market, price: float) -> float:
    return (market.long_size + market.short_size) * abs(unit_value(market, price))


@subroutine
def maintenance(market: Market, price: float) -> float:
    value, floors = notional(market, price), floats(market.series.tier_floor)
    tier = len(floors) - 1
    while tier > 0 and value < floors[tier]:
        tier -= 1
    margin: float = value * floats(market.series.tier_rate)[tier] - floats(market.series.tier_deduction)[tier]
    return margin


@subroutine
def to_step(value: float, step: float, direction: int) -> float:
    """Round down (-1), up (+1) or to the nearest (0). In floats 0.3 / 0.1 is under 3, and 3 × 0.1 is over 0.3."""
    if step == 0 or value == np.inf:
        return value
    steps = value / step
    whole: float = np.rint(steps)
    if direction * (steps - whole) > NOISE * abs(steps):
        whole += direction
    per_unit: float = np.rint(1 / step)
    return whole / per_unit if abs(per_unit * step - 1) < NOISE else whole * step


@subroutine
def add_sizes(market: Market, size: float, change: float) -> float:
    """A sum with no dust: 0.1 + 0.2 − 0.3 is 0."""
    total = size + change
    return 0.0 if abs(total) <= 1e3 * NOISE * abs(change) else to_step(total, market.lot_size, 0)


@subroutine
def is_below_minimum(market: Market, size: float, price: float) -> bool:
    quote = size if market.is_inverse else size * price
    return size <= 0 or size * (1 + NOISE) < market.min_size or quote * (1 + NOISE) < market.min_notional
