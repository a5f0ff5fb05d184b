"""What a strategy sees of the market: only what has closed by the clock."""

from __future__ import annotations

import math
from bisect import bisect_right
from datetime import datetime
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tapehouse.core.book import NS_PER_MS
from tapehouse.core.errors import did_you_mean
from tapehouse.core.market import Bars, Floats, Ints
from tapehouse.core.times import format_time, to_datetime
from tapehouse.trading.history import Features
from tapehouse.trading.orderflow_settings import BOOLEAN_FEATURES, FEATURE_NAMES, Regime


class Clock:
    """Simulated or live time, in epoch milliseconds."""

    __slots__ = ("now_ms",)

    def __init__(self, now_ms: int = 0) -> None:
        self.now_ms = now_ms

    @property
    def now_ns(self) -> int:
        return self.now_ms * NS_PER_MS


class Trade(NamedTuple):
    """A print of the tape."""

    time_ms: int
    price: float
    quantity: float
    is_buyer_maker: bool


class Columns:
    """Bars as memoryviews, whose items are Python floats at a third of the cost of NumPy's."""

    __slots__ = ("bars", "close", "high", "low", "open", "time_ms", "volume")

    def __init__(self, bars: Bars) -> None:
        self.bars = bars
        views: list[Any] = [values.data for values in (bars.time_ms, bars.open, bars.high, bars.low, bars.close)]
        self.time_ms, self.open, self.high, self.low, self.close = views
        self.volume: Any = bars.volume.data


_field: Any = property


def _flow_field(name: str) -> Any:
    return property(lambda bar: float(getattr(bar._columns.bars, name)[bar._row]))


class Bar:
    """One bar. `time` is when it opened. A side volume that the source lacks is NaN."""

    __slots__ = ("_columns", "_row")

    time_ms: int = _field(lambda bar: bar._columns.time_ms[bar._row])
    open: float = _field(lambda bar: bar._columns.open[bar._row])
    high: float = _field(lambda bar: bar._columns.high[bar._row])
    low: float = _field(lambda bar: bar._columns.low[bar._row])
    close: float = _field(lambda bar: bar._columns.close[bar._row])
    volume: float = _field(lambda bar: bar._columns.volume[bar._row])
    buy_volume: float = _flow_field("buy_volume")
    sell_volume: float = _flow_field("sell_volume")
    quote_volume: float = _flow_field("quote_volume")
    trade_count: float = _flow_field("trade_count")

    def __init__(self, columns: Columns, row: int) -> None:
        self._columns = columns
        self._row = row

    @property
    def time(self) -> datetime:
        return to_datetime(self.time_ms)

    def __repr__(self) -> str:
        return f"<Bar {format_time(self.time_ms)} {self.open}/{self.high}/{self.low}/{self.close} volume {self.volume}>"


class Cursor:
    """How many of a timeframe's bars have closed. The loop that calls `on_bar` sets `count` itself, which is faster."""

    __slots__ = ("clock", "columns", "count", "timeframe_ms")

    def __init__(self, bars: Bars, timeframe_ms: int, clock: Clock) -> None:
        self.columns, self.timeframe_ms, self.clock = Columns(bars), timeframe_ms, clock
        self.count = 0

    def follow_clock(self) -> None:
        time_ms, count, last_open_ms = self.columns.time_ms, self.count, self.clock.now_ms - self.timeframe_ms
        if count < len(time_ms) and time_ms[count] <= last_open_ms:
            is_next = time_ms[count] == last_open_ms
            self.count = count + 1 if is_next else bisect_right(time_ms, last_open_ms, count)


def _closed_column(name: str) -> Any:
    return property(lambda closed: getattr(closed._cursor.columns.bars, name)[: closed._cursor.count])


class ClosedBars:
    """The bars that have closed, oldest first: `close[-1]` is the latest close, and `[-1]` the latest Bar."""

    __slots__ = ("_cursor",)

    time_ms: Ints = _closed_column("time_ms")
    open: Floats = _closed_column("open")
    high: Floats = _closed_column("high")
    low: Floats = _closed_column("low")
    close: Floats = _closed_column("close")
    volume: Floats = _closed_column("volume")
    buy_volume: Floats = _closed_column("buy_volume")
    sell_volume: Floats = _closed_column("sell_volume")
    quote_volume: Floats = _closed_column("quote_volume")
    trade_count: Floats = _closed_column("trade_count")

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor

    def __len__(self) -> int:
        return self._cursor.count

    def __getitem__(self, index: int) -> Bar:
        count = self._cursor.count
        if not -count <= index < count:
            raise IndexError(f"there is no bar [{index}]: {count} have closed")
        return Bar(self._cursor.columns, index % count)


class Indicator:
    """An indicator's values on the bars that have closed: `[-1]` is the latest, and NaN stands before the first."""

    __slots__ = ("_cursor", "_items", "_values")

    def __init__(self, values: NDArray[Any], cursor: Cursor) -> None:
        self._cursor = cursor
        self.set_values(values)

    def set_values(self, values: NDArray[Any]) -> None:
        self._values = values
        self._items: Any = values.data if values.ndim == 1 and values.dtype.kind in "biuf" else values.T

    def __len__(self) -> int:
        return self._cursor.count

    def __getitem__(self, index: Any) -> Any:
        if index.__class__ is int and index < 0:
            row = self._cursor.count + index
            return self._items[row] if row >= 0 else math.nan
        return self._values.T[: self._cursor.count][index]


class Orderflow:
    """The order-flow features by name, as at the last closed minute. One whose data is not held is NaN."""

    __slots__ = ("_minutes", "_values")

    def __init__(self, features: Features, minutes: Cursor) -> None:
        self._values: dict[str, Any] = {name: values.data for name, values in features.items()}
        self._minutes = minutes

    @property
    def regime(self) -> Regime:
        count = self._minutes.count
        return _REGIMES[self._values["regime"][count - 1]] if count else Regime.UNKNOWN

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"there is no feature {name!r}. {did_you_mean(name, FEATURE_NAMES)}")


def _feature(name: str) -> property:
    def number(flow: Orderflow) -> Any:
        count = flow._minutes.count
        return flow._values[name][count - 1] if count else math.nan

    def flag(flow: Orderflow) -> bool | None:
        value = number(flow)
        return bool(value) if value == value else None  # NaN would be truthy

    return property(flag if name in BOOLEAN_FEATURES else number)


_REGIMES = {regime.value: regime for regime in Regime}
for _name in FEATURE_NAMES:
    setattr(Orderflow, _name, _feature(_name))
