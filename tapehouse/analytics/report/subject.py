"""What a report's sections are written from."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tapehouse.analytics.assessment import Assessment
from tapehouse.analytics.candles import page_timeframe
from tapehouse.analytics.glossary import MONEY, format_value
from tapehouse.analytics.metric_parts import metric_cell, metric_figure
from tapehouse.analytics.page import Cell, Figure
from tapehouse.analytics.privacy import public_header
from tapehouse.core.market import Bars
from tapehouse.trading.resample import resample
from tapehouse.warehouse.run_types import Columns

MinuteReader: TypeAlias = Callable[[str, str], Bars]
"""A run's 1m bars, by exchange and symbol."""


class Subject:
    def __init__(self, assessment: Assessment, read_minutes: MinuteReader, without: Collection[str]) -> None:
        self.without = without
        self.header = public_header(assessment.run.header)
        self.trades, self.fills, self.equity = assessment.run.trades, assessment.run.fills, assessment.run.equity
        self.bootstraps = assessment.bootstraps
        self.balance = float(self.equity["equity"][0])
        self.instruments = list(dict.fromkeys((leg["exchange"], leg["symbol"]) for leg in self.header.legs))
        self.candle_ms = page_timeframe(self.header.end_ms - self.header.start_ms, len(self.instruments))
        self._read_minutes = read_minutes

    @cached_property
    def candles(self) -> dict[str, Bars]:
        """Of each instrument whose bars are still held."""
        candles = {}
        for exchange, symbol in self.instruments:
            minutes = self._read_minutes(exchange, symbol)
            first, end = minutes.time_ms.searchsorted((self.header.start_ms, self.header.end_ms))
            if end > first:
                candles[self._name(exchange, symbol)] = resample(minutes[first:end], self.candle_ms)
        return candles

    def instrument_of(self, rows: Columns) -> NDArray[Any]:
        return np.asarray(self._name(rows["exchange"], rows["symbol"]))

    def money(self, amount: float | None) -> str:
        return format_value(amount, MONEY, self.balance)

    def figure(self, name: str) -> Figure:
        return metric_figure(name, self.header.metrics)

    def cell(self, name: str, metrics: Mapping[str, float | None]) -> Cell:
        return metric_cell(name, {**metrics, "initial_equity": self.balance})

    def _name(self, exchange: Any, symbol: Any) -> Any:
        """For text or columns of it. The exchange is named only where the run has several."""
        return exchange + " " + symbol if len({exchange for exchange, _ in self.instruments}) > 1 else symbol
