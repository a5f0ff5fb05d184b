"""One instrument as a strategy sees and trades it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, TypeAlias, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tapehouse.core.book import NS_PER_MS
from tapehouse.core.errors import InputError
from tapehouse.core.instrument import Instrument
from tapehouse.core.market import Bars
from tapehouse.core.times import MINUTE_MS, bucket_start, parse_timeframe, to_datetime
from tapehouse.trading.book_view import Book
from tapehouse.trading.history import History
from tapehouse.trading.orderflow_settings import Regime
from tapehouse.trading.orders import EntryOptions, Order, OrderManager, OrderOptions, Position, checked_terms
from tapehouse.trading.resample import resample
from tapehouse.trading.views import Bar, Clock, ClosedBars, Columns, Cursor, Indicator, Orderflow

IndicatorCheck: TypeAlias = Callable[[Callable[[Bars], NDArray[Any]], Bars, NDArray[Any], str], None]


@dataclass
class Seat:
    """What an engine gives a desk."""

    history: History
    timeframe_ms: int
    clock: Clock
    check_indicator: IndicatorCheck | None
    overlaps: bool
    cursors: list[Cursor]
    """All of the strategy's, across its desks: the engine brings them up to the clock before each call."""
    indicators: list[tuple[Indicator, Callable[[Bars], ArrayLike], Cursor]] = field(default_factory=list)
    _by_timeframe: dict[int, Cursor] = field(default_factory=dict)

    def cursor(self, timeframe_ms: int) -> Cursor:
        if timeframe_ms not in self._by_timeframe:
            cursor = self._by_timeframe[timeframe_ms] = Cursor(
                self.history.bars(timeframe_ms), timeframe_ms, self.clock
            )
            cursor.follow_clock()
            self.cursors.append(cursor)
        return self._by_timeframe[timeframe_ms]

    @cached_property
    def orderflow(self) -> Orderflow:
        return Orderflow(self.history.features(MINUTE_MS), self.cursor(MINUTE_MS))

    def extend(self, history: History) -> None:
        """Take the same history with later minutes added, as a live feed brings them."""
        self.history = history
        vars(self).pop("orderflow", None)
        for timeframe_ms, cursor in self._by_timeframe.items():
            cursor.columns = Columns(history.bars(timeframe_ms))
        for indicator, compute, cursor in self.indicators:
            indicator.set_values(np.asarray(compute(cursor.columns.bars)))


class Desk:
    """A Strategy is the desk of its own symbol, and reaches the desks of others through `desk`."""

    instrument: Instrument
    orders: OrderManager
    bars: ClosedBars
    """Of the strategy's own timeframe."""

    def _sit(self, seat: Seat, orders: OrderManager, instrument: Instrument) -> None:
        self._seat, self.instrument = seat, instrument
        self.orders = self._orders = orders  # a strategy may well keep a list of its own in `orders`
        self.bars = ClosedBars(seat.cursor(seat.timeframe_ms))

    @property
    def now_ms(self) -> int:
        return self._seat.clock.now_ns // NS_PER_MS

    @property
    def now_ns(self) -> int:
        return self._seat.clock.now_ns

    @cached_property
    def book(self) -> Book:
        """A replay sets it."""
        raise InputError("The order book is there only in a replay: override on_book, or set book=true.")

    @property
    def now(self) -> datetime:
        """The simulated time. In `on_bar` it is the bar's close."""
        return to_datetime(self.now_ms)

    @property
    def position(self) -> Position:
        return self._orders.position

    @property
    def may_open(self) -> bool:
        """Whether an entry would start a trade of its own: the position is flat, or the run has `overlap` on."""
        return self._seat.overlaps or self.position.is_flat

    @property
    def equity(self) -> float:
        return self._orders.equity

    @property
    def orderflow(self) -> Orderflow:
        return self._seat.orderflow

    @property
    def regime(self) -> Regime:
        return self._seat.orderflow.regime

    def bars_of(self, timeframe: str) -> ClosedBars:
        return ClosedBars(self._seat.cursor(parse_timeframe(timeframe)))

    def forming(self, timeframe: str | None = None) -> Bar | None:
        """The candle that has not closed yet, from the minutes that have. None until its first minute closes."""
        timeframe_ms = parse_timeframe(timeframe) if timeframe else self._seat.timeframe_ms
        now_ms = self._seat.clock.now_ms
        minutes = self._seat.history.minutes.between(bucket_start(now_ms, timeframe_ms), now_ms - MINUTE_MS + 1)
        return Bar(Columns(resample(minutes, timeframe_ms)), 0) if len(minutes) else None

    def indicator(self, compute: Callable[[Bars], ArrayLike], timeframe: str | None = None) -> Indicator:
        """Compute one value a bar over the whole run at once, and read it bar by bar. Look-ahead is refused."""
        seat = self._seat
        cursor = seat.cursor(parse_timeframe(timeframe) if timeframe else seat.timeframe_ms)
        bars, name = cursor.columns.bars, f"the indicator {getattr(compute, '__name__', '')}".replace(" <lambda>", "")
        values = np.asarray(compute(bars))
        if values.shape[-1:] != (len(bars),):
            raise InputError(f"An indicator must give one value for each of the {len(bars)} bars, not {values.shape}.")
        if seat.check_indicator:
            seat.check_indicator(lambda cut: np.asarray(compute(cut)), bars, values, name)
        indicator = Indicator(values, cursor)
        seat.indicators.append((indicator, compute, cursor))
        return indicator

    def buy(self, quantity: float | None = None, **options: Unpack[OrderOptions]) -> Order:
        """Buy `quantity` of base coin. Without one, close any short and buy the run's `size_pct` of equity."""
        return self._orders.place(1, checked_terms(quantity, options))

    def sell(self, quantity: float | None = None, **options: Unpack[OrderOptions]) -> Order:
        return self._orders.place(-1, checked_terms(quantity, options))

    def go_long(self, quantity: float | None = None, **options: Unpack[EntryOptions]) -> Order:
        """Hold a long of `quantity`, as a `long` row of a SQL strategy does."""
        return self._orders.place(1, checked_terms(quantity, options), is_signal=True)

    def go_short(self, quantity: float | None = None, **options: Unpack[EntryOptions]) -> Order:
        return self._orders.place(-1, checked_terms(quantity, options), is_signal=True)

    def close_position(self, *, limit_price: float | None = None) -> Order:
        """Cancel unfilled entries and close all that is held, as a `flat` row does."""
        terms = {} if limit_price is None else checked_terms(None, {"limit_price": limit_price})
        return self._orders.place(0, terms, is_signal=True)
