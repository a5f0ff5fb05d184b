"""The order-flow features of a live feed, by the same code that computes them over stored bars."""

from __future__ import annotations

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from tapehouse.core.errors import DataError
from tapehouse.core.market import Bars, Flow, Readings, Tape
from tapehouse.core.times import MINUTE_MS, bucket_start, format_time
from tapehouse.trading.context import LIQUIDATION_MINUTES, BookFeatures, Context
from tapehouse.trading.orderflow import compute_features
from tapehouse.trading.orderflow_settings import FEATURE_NAMES, OrderflowSettings, Regime
from tapehouse.trading.resample import bars_from_tape, pad
from tapehouse.trading.views import Trade


class Minute(NamedTuple):
    time_ms: int
    open: float
    high: float
    low: float
    close: float
    volume: float
    buy_volume: float = math.nan
    quote_volume: float = math.nan


class OrderflowEngine:
    """Feed it trades or 1m bars, in order of time, and read `features` and `regime` as at the last closed minute.

    Give `liquidations_from_ms` where the feed reports every liquidation from that time on.
    """

    def __init__(self, settings: OrderflowSettings | None = None, *, liquidations_from_ms: int | None = None) -> None:
        self._settings = settings or OrderflowSettings()
        self._liquidations_from_ms = liquidations_from_ms
        self._minutes: deque[Minute] = deque(maxlen=self._settings.lookback_bars + 1)
        self._forming: list[Trade] = []
        self._liquidations: list[Trade] = []
        self._open_interest: dict[int, float] = {}
        self._book: dict[int, tuple[float, bool]] = {}
        self.features = dict.fromkeys(FEATURE_NAMES, math.nan)
        self.regime = Regime.UNKNOWN

    @property
    def minute(self) -> Minute | None:
        """The last closed minute."""
        return self._minutes[-1] if self._minutes else None

    def on_trade(self, time_ms: int, price: float, quantity: float, is_buyer_maker: bool) -> None:
        self.advance(time_ms)
        self._check_order(time_ms)
        self._forming.append(Trade(time_ms, price, quantity, is_buyer_maker))

    def advance(self, time_ms: int) -> None:
        """Close the forming minute, if it has ended by `time_ms`."""
        if self._forming and time_ms >= bucket_start(self._forming[0].time_ms, MINUTE_MS) + MINUTE_MS:
            bars = bars_from_tape(_as_tape(self._forming), MINUTE_MS)
            self._forming = []
            self.on_bar(Minute(*(getattr(bars, name).item() for name in Minute._fields)))

    def on_bar(self, minute: Minute) -> None:
        self._check_order(minute.time_ms)
        self._minutes.append(minute)
        values = compute_features(pad(self._bars()), self._context(minute.time_ms + MINUTE_MS), self._settings)
        self.features = {name: float(values[name][-1]) for name in FEATURE_NAMES}
        self.regime = Regime(values["regime"][-1])

    def on_open_interest(self, time_ms: int, open_interest: float) -> None:
        self._open_interest[time_ms] = open_interest

    def on_liquidation(self, time_ms: int, price: float, quantity: float, is_forced_sell: bool) -> None:
        self._liquidations.append(Trade(time_ms, price, quantity, is_forced_sell))

    def on_book(self, time_ms: int, imbalance: float, is_liq_vacuum: bool) -> None:
        """The last call in a minute stands for its close."""
        self._book[bucket_start(time_ms, MINUTE_MS)] = imbalance, is_liq_vacuum

    def _check_order(self, time_ms: int) -> None:
        closed_ms = self.minute.time_ms + MINUTE_MS if self.minute else 0
        if self._forming:
            closed_ms = bucket_start(self._forming[0].time_ms, MINUTE_MS)
        if time_ms < closed_ms:
            raise DataError(
                f"Data of {format_time(time_ms)} came after its minute had closed. Feed it in order of time."
            )

    def _bars(self) -> Bars:
        time_ms, open, high, low, close, volume, buy_volume, quote_volume = np.array(self._minutes).T
        return Bars(
            time_ms, open, high, low, close, volume, Flow(buy_volume, quote_volume, np.full_like(close, np.nan))
        )

    def _context(self, close_ms: int) -> Context:
        """Forgets what no later value can depend on."""
        oldest_ms = close_ms - 2 * self._settings.open_interest_max_age_minutes * MINUTE_MS
        self._open_interest = {time: value for time, value in self._open_interest.items() if time >= oldest_ms}
        self._book = {time: value for time, value in self._book.items() if time >= self._minutes[0].time_ms}
        forced_from_ms = close_ms - LIQUIDATION_MINUTES * MINUTE_MS
        self._liquidations = [trade for trade in self._liquidations if trade.time_ms >= forced_from_ms]

        imbalance, is_liq_vacuum = np.array(list(self._book.values())).reshape(-1, 2).T
        return Context(
            Readings(np.array(list(self._open_interest), np.int64), np.array(list(self._open_interest.values()))),
            _as_tape(self._liquidations),
            [] if self._liquidations_from_ms is None else [(self._liquidations_from_ms, close_ms)],
            BookFeatures(np.array(list(self._book), np.int64), imbalance, is_liq_vacuum),
        )


def _as_tape(trades: list[Trade]) -> Tape:
    time_ms, price, quantity, is_buyer_maker = np.array(trades, float).reshape(-1, len(Trade._fields)).T
    return Tape(time_ms.astype(np.int64), price, quantity, is_buyer_maker.astype(bool))
