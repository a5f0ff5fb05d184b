"""Hands out the slots of the order and position arrays."""

from __future__ import annotations

from tapehouse.backtest.exchange.state import Pool
from tapehouse.core.jit import subroutine


@subroutine
def take_slot(pool: Pool, second_free: int) -> int:
    """The first slot that was given back, or else a new one. `second_free` follows that first in their list."""
    slot = pool.first_free
    if slot:
        pool.first_free = second_free
    else:
        pool.used += 1
        slot = pool.used
    pool.open += 1
    return slot
