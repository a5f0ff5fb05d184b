"""The order book as a strategy sees it."""

from __future__ import annotations

import math
from typing import NamedTuple

from tapehouse.core.ledger import Record


class Level(NamedTuple):
    price: float
    quantity: float


class _Side:
    """Memoryviews give an item in half the time that ctypes takes."""

    __slots__ = ("quantities", "ranks", "record")

    def __init__(self, record: Record) -> None:
        self.record = record
        self.ranks, self.quantities = (memoryview(one).cast("B").cast("d") for one in (record.rank, record.quantity))

    def best_levels(self, depth: int) -> list[Level]:
        levels: list[Level] = []
        at = self.record.count
        while at and len(levels) < depth:
            at -= 1
            if (quantity := self.quantities[at]) > 0:
                levels.append(Level(abs(self.ranks[at]), quantity))
        return levels


class Book:
    """Always as last heard. It leaves out the strategy's own orders. An empty side's price is NaN."""

    __slots__ = ("_asks", "_bids", "_record", "symbol")

    def __init__(self, symbol: str, record: Record) -> None:
        self.symbol, self._record = symbol, record
        self._bids, self._asks = map(_Side, record.sides)

    @property
    def is_known(self) -> bool:
        """False before the first snapshot, and from a break in the data until the next. It is empty meanwhile."""
        return bool(self._record.is_known)

    @property
    def best_bid(self) -> float:
        count = self._bids.record.count
        return self._bids.ranks[count - 1] if count else math.nan

    @property
    def best_ask(self) -> float:
        count = self._asks.record.count
        return -self._asks.ranks[count - 1] if count else math.nan

    @property
    def mid(self) -> float:
        return (self.best_bid + self.best_ask) / 2

    @property
    def spread(self) -> float:
        return self.best_ask - self.best_bid

    def bids(self, depth: int = 10) -> list[Level]:
        """Best first."""
        return self._bids.best_levels(depth)

    def asks(self, depth: int = 10) -> list[Level]:
        return self._asks.best_levels(depth)

    def __repr__(self) -> str:
        return f"<Book {self.symbol} {self.best_bid} / {self.best_ask}>"
