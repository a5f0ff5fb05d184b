"""Loads the candles around signals, and fetches no day that they do not need."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from tapehouse.backtest.data import Feed, MarketData
from tapehouse.core.errors import DataError, TapehouseError
from tapehouse.core.instrument import Instrument
from tapehouse.core.times import DAY_MS, format_time
from tapehouse.research.signals.calls import Call, plain_symbol
from tapehouse.trading.context import with_margins
from tapehouse.trading.resample import concatenate
from tapehouse.warehouse.fetching import fetch_missing
from tapehouse.warehouse.reading import find_instruments, held_ranges
from tapehouse.warehouse.spans import ALL_TIME, Span, merge, subtract_all
from tapehouse.warehouse.warehouse import Warehouse

Given: TypeAlias = Mapping[str, Any] | Callable[[str, int, int], Any]
"""Data frames of 1m candles by symbol, or a function of a symbol, `start_ms` and `end_ms` that gives one."""

_MOST_FAILED_FETCHES = 3


@dataclass
class Candles:
    """What could be had of one symbol, over the spans that are `needed`."""

    needed: list[Span]
    feed: Feed | None = None
    failures: list[tuple[Span, str]] = field(default_factory=list)

    @property
    def span(self) -> Span:
        return Span(self.needed[0].start_ms, self.needed[-1].end_ms)

    def cause(self, call: Call) -> str:
        """Why there is no candle at a call's time."""
        causes = (cause for span, cause in self.failures if span.start_ms <= call.start_ms < span.end_ms)
        return next(causes, f"{call.symbol} has no candle at {format_time(call.start_ms)}.")

    @contextmanager
    def noting_failure(self, span: Span = ALL_TIME) -> Iterator[None]:
        try:
            yield
        except TapehouseError as error:
            self.failures.append((span, str(error)))

    def keep(self, data: MarketData) -> None:
        """With enough before each span for the journal's features, and after it for an entry that a pause delays."""
        [feed] = data.feeds.values()
        kept = merge(with_margins(*span) for span in self.needed)
        self.feed = replace(feed, minutes=concatenate(feed.minutes.between(*span) for span in kept))


@dataclass(frozen=True)
class CandleSource:
    warehouse: Warehouse | None
    given: Given | None = None
    exchange: str | None = None
    offline: bool = False
    base_url: str | None = None

    def load(self, calls: Sequence[Call], needs: Callable[[Call], Span]) -> dict[str, Candles]:
        """`needs` gives the minutes that a call reads. A symbol that fails does not stop the others."""
        spans = defaultdict(list)
        for call in calls:
            spans[call.symbol].append(needs(call))
        loaded = {symbol: Candles(merge(needed)) for symbol, needed in spans.items()}
        if self.given is None and self.warehouse:
            self._read(self.warehouse, loaded)
            return loaded
        for symbol, candles in loaded.items():
            with candles.noting_failure():
                frames = {symbol: _given_frame(self.given or {}, symbol, candles.span)}
                candles.keep(MarketData.from_frames(frames, None, None, [symbol], self.exchange))
        return loaded

    def _read(self, warehouse: Warehouse, loaded: dict[str, Candles]) -> None:
        found: list[tuple[Candles, Instrument, list[Span]]] = []
        with warehouse.connect():
            find_instruments(warehouse, [], self.exchange)  # an unknown exchange is no one symbol's fault
            for symbol, candles in loaded.items():
                with candles.noting_failure():
                    [instrument] = find_instruments(warehouse, [symbol], self.exchange)
                    found.append((candles, instrument, self._lacking_days(warehouse, instrument, candles.needed)))
        for candles, instrument, lacking in found:
            for days in lacking:
                with candles.noting_failure(days):
                    if len(candles.failures) >= _MOST_FAILED_FETCHES and not self.offline:
                        raise DataError(f"More of {instrument} was not fetched, because fetches keep failing.")
                    fetch_missing(
                        warehouse, instrument, *days, warmup_from_ms=None, offline=self.offline, base_url=self.base_url
                    )
        with warehouse.connect():
            for candles, instrument, _ in found:
                with candles.noting_failure():
                    data = MarketData(warehouse)
                    data.load({instrument: candles.span}, {})
                    candles.keep(data)

    def _lacking_days(self, warehouse: Warehouse, instrument: Instrument, needed: list[Span]) -> list[Span]:
        kinds = ["bars", "funding"] if instrument.is_perpetual and not self.offline else ["bars"]
        held = [held_ranges(warehouse, instrument, kind) for kind in kinds]
        return merge(part.widened(DAY_MS) for ranges in held for part in subtract_all(needed, ranges))


def _given_frame(given: Given, symbol: str, span: Span) -> Any:
    if isinstance(given, Mapping):
        frame = next((frame for name, frame in given.items() if plain_symbol(name) == symbol), None)
    else:
        try:
            frame = given(symbol, *span)
        except Exception as error:
            raise DataError(f"The candles of {symbol} failed to load: {type(error).__name__}: {error}") from error
    if frame is None:
        raise DataError(f"No candles were given for {symbol}.")
    return frame
