"""One instrument's market data as read-only NumPy columns, oldest first. NaN means unknown."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tapehouse.core.times import MINUTE_MS

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]


def column(values: ArrayLike, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """A contiguous read-only view. Kernels are compiled for this one kind of array, and strategies cannot alter it."""
    array = np.ascontiguousarray(values, dtype)
    if array.flags.writeable:
        array = array.view()
        array.setflags(write=False)
    return array


class Flow(NamedTuple):
    """The columns of a bar that most runs never read."""

    buy_volume: Floats
    quote_volume: Floats
    trade_count: Floats


class Bars:
    """Bars by opening time. `flow` may be a function, which is called when a flow column is first read."""

    def __init__(
        self,
        time_ms: ArrayLike,
        open: ArrayLike,
        high: ArrayLike,
        low: ArrayLike,
        close: ArrayLike,
        volume: ArrayLike,
        flow: Flow | Callable[[], Flow] | None = None,
    ) -> None:
        self.time_ms: Ints = column(time_ms, np.int64)
        self.open: Floats = column(open)
        self.high: Floats = column(high)
        self.low: Floats = column(low)
        self.close: Floats = column(close)
        self.volume: Floats = column(volume)
        self._flow = flow

    @cached_property
    def flow(self) -> Flow:
        self._flow = self.read_flow()
        return self._flow

    def read_flow(self) -> Flow:
        """The flow columns, without keeping them if they have to be read or worked out."""
        if self._flow is None:
            unknown = column(np.full(len(self), np.nan))
            return Flow(unknown, unknown, unknown)
        return Flow(*map(column, self._flow() if callable(self._flow) else self._flow))

    @property
    def buy_volume(self) -> Floats:
        return self.flow.buy_volume

    @cached_property
    def sell_volume(self) -> Floats:
        return column(self.volume - self.buy_volume)

    @property
    def quote_volume(self) -> Floats:
        return self.flow.quote_volume

    @property
    def trade_count(self) -> Floats:
        return self.flow.trade_count

    @property
    def _prices(self) -> tuple[Ints, Floats, Floats, Floats, Floats, Floats]:
        return self.time_ms, self.open, self.high, self.low, self.close, self.volume

    def __len__(self) -> int:
        return len(self.time_ms)

    def __getitem__(self, rows: slice | Ints | Bools) -> Bars:
        time_ms, open, high, low, close, volume = (values[rows] for values in self._prices)

        def flow() -> Flow:
            # Small parts come in numbers, and each would read the whole again.
            whole = self.flow if 2 * len(time_ms) < len(self) else self.read_flow()
            return Flow(*(values[rows] for values in whole))

        return Bars(time_ms, open, high, low, close, volume, flow)

    def between(self, start_ms: int, end_ms: int) -> Bars:
        return self[slice(*self.time_ms.searchsorted([start_ms, end_ms]))]

    def __reduce__(self) -> tuple[type[Bars], tuple[object, ...]]:
        return Bars, (*self._prices, self.flow)


@dataclass(frozen=True)
class Tape:
    """Trades in the order that they printed. `quantity` is base coin."""

    time_ms: Ints
    price: Floats
    quantity: Floats
    is_buyer_maker: Bools

    def __len__(self) -> int:
        return len(self.time_ms)

    def __getitem__(self, rows: slice | Ints | Bools) -> Tape:
        return Tape(self.time_ms[rows], self.price[rows], self.quantity[rows], self.is_buyer_maker[rows])

    def read(self, minutes_ms: Ints) -> Tape:
        """A tape in memory is its own TapeSource."""
        starts, ends = self.time_ms.searchsorted(minutes_ms), self.time_ms.searchsorted(minutes_ms + MINUTE_MS)
        if len(starts) and (starts[1:] == ends[:-1]).all():
            return self[starts[0] : ends[-1]]
        counts = ends - starts
        return self[np.repeat(ends - counts.cumsum(), counts) + np.arange(counts.sum())]


class TapeSource(Protocol):
    """Where one instrument's trades come from, so that a worker without the warehouse can be given them."""

    def read(self, minutes_ms: Ints) -> Tape:
        """Every trade of the minutes that open at these ascending times."""


class Readings(NamedTuple):
    """Values by the time at which each became known: funding rates, open interest."""

    time_ms: Ints
    value: Floats
