"""The order book as a strategy sees it."""

from __future__ import annotations

import math
from itertools import islice
from typing import NamedTuple

from tapehouse.core.ledger import Record


class Level(NamedTuple):
    price: float
    quantity: float


class Book:
    """Always as last heard. It leaves out the strategy's own orders. An empty side's price is NaN."""

    __slots__ = ("_ask_ranks", "_asks", "_bid_ranks", "_bids", "_record", "symbol")

    def __init__(self, symbol: str, record: Record) -> None:
        self.symbol, self._record = symbol, record
        self._bids, self._asks = record.sides
        self._bid_ranks, self._ask_ranks = _floats(self._bids.rank), _floats(self._asks.rank)

    @property
    def is_known(self) -> bool:
        """False before the first snapshot, and from a break in the data until the next. It is empty meanwhile."""
        return bool(self._record.is_known)

    @property
    def best_bid(self) -> float:
        count = self._bids.count
        return self._bid_ranks[count - 1] if count else math.nan

    @property
    def best_ask(self) -> float:
        count = self._asks.count
        return -self._ask_ranks[count - 1] if count else math.nan

    @property
    def mid(self) -> float:
        return (self.best_bid + self.best_ask) / 2

    @property
    def spread(self) -> float:
        return self.best_ask - self.best_bid

    def bids(self, depth: int = 10) -> list[Level]:
        """Best first."""
        return _best_levels(self._bids, depth)

    def asks(self, depth: int = 10) -> list[Level]:
        return _best_levels(self._asks, depth)

    def __repr__(self) -> str:
        return f"<Book {self.symbol} {self.best_bid} / {self.best_ask}>"


def _floats(array: Record) -> memoryview[float]:
    """A memoryview gives an item in half the time that ctypes takes."""
    return memoryview(array).cast("B").cast("d")


def _best_levels(side: Record, depth: int) -> list[Level]:
    ranks, quantities = side.rank, side.quantity
    levels = (Level(abs(ranks[at]), quantities[at]) for at in reversed(range(side.count)) if quantities[at] > 0)
    return list(islice(levels, depth))
