"""The exits that are judged at a minute's close: trailing take, peak staleness and the life cap."""

from __future__ import annotations

from tapehouse.core.jit import subroutine
from tapehouse.core.ledger import ExitReason
from tapehouse.core.structs import Struct

STAY = -1
# A move of exactly a threshold reaches it, however the floats round.
_NOISE_PCT = 1e-10


class Exits(Struct):
    """How a trade is to end. A rule of 0 is off, and percents count from the entry price."""

    stop_loss: float
    take_profit: float
    stop_pct: float
    target_pct: float
    trailing_pct: float
    """A resting stop, this far behind the best price."""
    max_minutes: float
    hard_stop_pct: float
    """From here on they are the exit plan's, and count from the entry before slippage."""
    trailing_take_pct: float
    stale_profit_pct: float
    stale_minutes: float
    life_minutes: float


@subroutine
def is_timed(exits: Exits) -> bool:
    return exits.max_minutes + exits.trailing_take_pct + exits.stale_minutes + exits.life_minutes > 0


@subroutine
def exit_at_close(exits: Exits, peak_pct: float, return_pct: float, minutes_held: int, minutes_since_peak: int) -> int:
    """The ExitReason that applies, or STAY. The entry's own minute is minute 0."""
    if 0 < exits.trailing_take_pct <= peak_pct - return_pct + _NOISE_PCT and return_pct >= -_NOISE_PCT:
        return ExitReason.TRAILING_TAKE.value
    if 0 < exits.stale_minutes <= minutes_since_peak and peak_pct + _NOISE_PCT >= exits.stale_profit_pct:
        return ExitReason.PEAK_STALENESS.value
    if 0 < exits.life_minutes <= minutes_held:
        return ExitReason.LIFE_CAP.value
    return ExitReason.TIME.value if 0 < exits.max_minutes <= minutes_held + 1 else STAY
