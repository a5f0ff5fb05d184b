"""An order's place in the queue at its price.

A trade also shows as a decrease of its level, and feeds send the two in either order. Each trade counts once.
"""

from __future__ import annotations

from tapehouse.backtest.book.state import Place, QueueModel
from tapehouse.core.jit import subroutine
from tapehouse.core.ledger import Record

_LATEST_TRADE_NS = 1_000_000_000
"""How long after a decrease its trade may still come."""
_DUST = 1e-9


@subroutine
def join(place: Place, level: float, stamp: int) -> None:
    place.ahead = place.level = level
    place.removed = place.removed_ahead = 0.0
    place.joined_stamp = place.updated_stamp = stamp
    place.traded_stamp = 0


@subroutine
def follow_level(place: Place, model: int, quantity: float, event: Record) -> None:
    """The level now shows `quantity`. Growth joins behind."""
    if 0 < event.exchange_time_ns < place.traded_stamp:
        return  # from before a trade that has been counted
    decrease, ahead = place.level - quantity, place.ahead
    if decrease > 0:
        if model == QueueModel.REMOVE_SUPERIOR:
            place.ahead = max(ahead - decrease, 0.0)
        elif model == QueueModel.REMOVE_EVENLY:
            place.ahead = ahead * quantity / place.level
        else:
            place.ahead = min(ahead, quantity)
        if event.time_ns - place.removed_since_ns > _LATEST_TRADE_NS:
            place.removed, place.removed_ahead, place.removed_since_ns = 0.0, 0.0, event.time_ns
        place.removed += decrease
        place.removed_ahead += ahead - place.ahead
    place.level, place.updated_stamp = quantity, event.exchange_time_ns


@subroutine
def follow_trade(place: Place, trade: Record) -> float:
    """Returns how much of the trade is left once the queue ahead has had its fill."""
    if 0 < trade.exchange_time_ns <= place.updated_stamp and place.removed > 0:
        # The level already shows this trade, and that was taken for cancels: put them back.
        share = min(trade.quantity / place.removed, 1.0)
        place.level += share * place.removed
        place.ahead += share * place.removed_ahead
        place.removed *= 1 - share
        place.removed_ahead *= 1 - share
    left: float = trade.quantity - place.ahead
    place.ahead, place.level = max(-left, 0.0), max(place.level - trade.quantity, 0.0)
    place.traded_stamp = trade.exchange_time_ns
    return left if left > _DUST * trade.quantity else 0.0
