"""The compiled level-2 book: one `BOOK` record, kept up by `apply_event`."""

from __future__ import annotations

import numpy as np

from tapehouse.core.book import ASK, BID, BookEventKind
from tapehouse.core.jit import subroutine
from tapehouse.core.ledger import Record, record_dtype

MAX_LEVELS = 1 << 16
"""On each side. Past it, the level farthest from the market is forgotten."""

# `rank` is price × side, ascending. That puts the best level last, where a change has the least to shift.
BOOK_SIDE = record_dtype(count=int, rank=(float, MAX_LEVELS), quantity=(float, MAX_LEVELS))

# All zeros is a book that is not yet known. An unknown book has no levels.
BOOK = record_dtype(is_known=bool, sides=(BOOK_SIDE, 2))


@subroutine
def _side(book: Record, side: int) -> Record:
    return book.sides[0 if side == BID else 1]


@subroutine
def level_count(book: Record, side: int) -> int:
    count: int = _side(book, side).count
    return count


@subroutine
def level_price(book: Record, side: int, depth: int) -> float:
    """The price `depth` levels behind the best, or NaN where the side is not that deep."""
    levels = _side(book, side)
    price: float = levels.rank[levels.count - 1 - depth] * side if depth < levels.count else np.nan
    return price


@subroutine
def level_quantity(book: Record, side: int, depth: int) -> float:
    levels = _side(book, side)
    quantity: float = levels.quantity[levels.count - 1 - depth] if depth < levels.count else 0.0
    return quantity


@subroutine
def _position(levels: Record, rank: float) -> int:
    """Where `rank` is or belongs. The search widens from the best level, near which most changes fall."""
    high: int = levels.count
    low, step = high - 1, 2
    while low >= 0 and levels.rank[low] >= rank:
        high, low, step = low, low - step, 2 * step
    low = max(low + 1, 0)
    while low < high:
        middle = (low + high) // 2
        if levels.rank[middle] < rank:
            low = middle + 1
        else:
            high = middle
    return low


@subroutine
def quantity_at(book: Record, side: int, price: float) -> float:
    levels = _side(book, side)
    at = _position(levels, price * side)
    quantity: float = levels.quantity[at] if at < levels.count and levels.rank[at] == price * side else 0.0
    return quantity


@subroutine
def _remove(levels: Record, at: int) -> None:
    levels.count -= 1
    for index in range(at, levels.count):
        levels.rank[index] = levels.rank[index + 1]
        levels.quantity[index] = levels.quantity[index + 1]


@subroutine
def set_level(book: Record, side: int, price: float, quantity: float) -> float:
    """Returns the quantity that the level had."""
    levels, rank = _side(book, side), price * side
    at = _position(levels, rank)
    if at < levels.count and levels.rank[at] == rank:
        before: float = levels.quantity[at]
        if quantity > 0:
            levels.quantity[at] = quantity
        else:
            _remove(levels, at)
        return before
    if quantity <= 0 or (levels.count == MAX_LEVELS and at == 0):
        return 0.0
    if levels.count == MAX_LEVELS:
        _remove(levels, 0)
        at -= 1
    for index in range(levels.count, at, -1):
        levels.rank[index] = levels.rank[index - 1]
        levels.quantity[index] = levels.quantity[index - 1]
    levels.rank[at], levels.quantity[at] = rank, quantity
    levels.count += 1
    return 0.0


@subroutine
def apply_event(book: Record, event: Record) -> float:
    """Returns the quantity that a LEVEL event's level had, and 0 for other events."""
    if event.kind == BookEventKind.LEVEL:
        if book.is_known:
            return set_level(book, event.side, event.price, event.quantity)
    elif event.kind != BookEventKind.TRADE:
        book.is_known = event.kind == BookEventKind.SNAPSHOT
        _side(book, BID).count = 0
        _side(book, ASK).count = 0
    return 0.0
