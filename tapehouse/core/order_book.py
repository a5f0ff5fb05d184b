"""The compiled level-2 book: one `BOOK` record, kept up by `apply_event`."""

from __future__ import annotations

import numpy as np

from tapehouse.core.book import ASK, BID, BookEventKind
from tapehouse.core.jit import subroutine
from tapehouse.core.ledger import Record, record_dtype

MAX_LEVELS = 1 << 16
"""On each side. Past it, the level farthest from the market is forgotten."""

# Indexes are unsigned in the hot paths, as numba checks a signed one for counting from the end.
_BLOCK = 64

# `rank` is price × side, ascending. That puts the best level last, where a change has the least to shift.
# A deleted level mostly comes back, so it keeps its slot with a quantity of 0. The last slot is never `vacant`.
BOOK_SIDE = record_dtype(count=int, vacant=int, rank=(float, MAX_LEVELS), quantity=(float, MAX_LEVELS))

# All zeros is a book that is not yet known. An unknown book has no levels.
BOOK = record_dtype(is_known=bool, sides=(BOOK_SIDE, 2))


@subroutine
def _side(book: Record, side: int) -> Record:
    return book.sides[np.uint64(side != BID)]


@subroutine
def level_count(book: Record, side: int) -> int:
    count: int = _side(book, side).count - _side(book, side).vacant
    return count


@subroutine
def _slot(levels: Record, depth: int) -> int:
    """Negative where the side is not that deep."""
    at: int = levels.count - 1
    while depth and levels.vacant and at >= 0:
        at -= 1
        depth -= levels.quantity[at] > 0
    return at - depth


@subroutine
def level_price(book: Record, side: int, depth: int) -> float:
    """The price `depth` levels behind the best, or NaN where the side is not that deep."""
    at = _slot(_side(book, side), depth)
    price: float = _side(book, side).rank[at] * side if at >= 0 else np.nan
    return price


@subroutine
def level_quantity(book: Record, side: int, depth: int) -> float:
    at = _slot(_side(book, side), depth)
    quantity: float = _side(book, side).quantity[at] if at >= 0 else 0.0
    return quantity


@subroutine
def _position(levels: Record, rank: float) -> int:
    """Where `rank` is or belongs. The search starts from the best level, near which most changes fall."""
    low: int = max(levels.count - _BLOCK, 0)
    while low > 16 * _BLOCK and levels.rank[low - 16 * _BLOCK] > rank:
        low -= 16 * _BLOCK
    while low and levels.rank[np.uint64(low)] > rank:
        low = max(low - _BLOCK, 0)
    block, below = levels.rank[low:], 0
    if levels.count >= _BLOCK:
        for index in range(_BLOCK):  # of a fixed length and without a branch, so that it is a few vector instructions
            below += block[index] < rank
    else:
        for index in range(levels.count):
            below += block[index] < rank
    return low + below


@subroutine
def quantity_at(book: Record, side: int, price: float) -> float:
    levels = _side(book, side)
    at = _position(levels, price * side)
    quantity: float = levels.quantity[at] if at < levels.count and levels.rank[at] == price * side else 0.0
    return quantity


@subroutine
def set_level(book: Record, side: int, price: float, quantity: float) -> float:
    """Returns the quantity that the level had."""
    levels, rank = _side(book, side), price * side
    at = np.uint64(_position(levels, rank))
    if at == levels.count or levels.rank[at] != rank:
        if quantity > 0:
            _insert(levels, rank, quantity)
        return 0.0
    before: float = levels.quantity[at]
    levels.quantity[at] = quantity
    levels.vacant += int(quantity <= 0) - int(before <= 0)
    while levels.count and levels.quantity[levels.count - 1] <= 0:
        levels.count -= 1
        levels.vacant -= 1
    return before


@subroutine
def _insert(levels: Record, rank: float, quantity: float) -> None:
    if levels.count == MAX_LEVELS or 2 * levels.vacant > levels.count + _BLOCK:
        if not levels.vacant:
            if rank < levels.rank[0]:
                return
            levels.quantity[0] = 0.0
        _close_up(levels)
    at = _position(levels, rank)
    ranks, quantities = levels.rank[at:], levels.quantity[at:]
    one, moved = np.uint64(1), np.uint64(levels.count - at)
    while moved:
        ranks[moved], quantities[moved] = ranks[moved - one], quantities[moved - one]
        moved -= one
    ranks[0], quantities[0] = rank, quantity
    levels.count += 1


@subroutine
def _close_up(levels: Record) -> None:
    kept = 0
    for at in range(levels.count):
        levels.rank[kept], levels.quantity[kept] = levels.rank[at], levels.quantity[at]
        kept += levels.quantity[at] > 0
    levels.count, levels.vacant = kept, 0


@subroutine
def apply_event(book: Record, event: Record) -> float:
    """Returns the quantity that a LEVEL event's level had, and 0 for other events."""
    if event.kind == BookEventKind.LEVEL:
        if book.is_known:
            return set_level(book, event.side, event.price, event.quantity)
    elif event.kind != BookEventKind.TRADE:
        book.is_known = event.kind == BookEventKind.SNAPSHOT
        for side in (BID, ASK):
            _side(book, side).count = _side(book, side).vacant = 0
    return 0.0
