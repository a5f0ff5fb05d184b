"""Loads the candles around signals, and fetches no day that they do not need."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from tapehouse.backtest.data import Feed, MarketData
from tapehouse.core.errors import DataError, TapehouseError
from tapehouse.core.instrument import Instrument
from tapehouse.core.times import DAY_MS, MINUTE_MS, format_time
from tapehouse.research.signals.calls import Call, plain_symbol
from tapehouse.trading.orderflow_settings import WARMUP_MINUTES
from tapehouse.trading.resample import MAX_PADDED_MINUTES, concatenate
from tapehouse.warehouse.fetching import fetch_missing
from tapehouse.warehouse.reading import find_instruments, held_ranges
from tapehouse.warehouse.spans import Span, merge, subtract
from tapehouse.warehouse.warehouse import Warehouse

Given: TypeAlias = Mapping[str, Any] | Callable[[str, int, int], Any]
"""Data frames of 1m candles by symbol, or a function of a symbol, `start_ms` and `end_ms` that gives one."""

_MOST_FAILED_FETCHES = 3


@dataclass
class Candles:
    """What could be had of one symbol."""

    feed: Feed | None = None
    failures: list[tuple[Span, str]] = field(default_factory=list)

    def cause(self, call: Call) -> str:
        """Why there is no candle at a call's time."""
        causes = (cause for span, cause in self.failures if span.start_ms <= call.start_ms <= span.end_ms)
        return next(causes, f"{call.symbol} has no candle at {format_time(call.start_ms)}.")


@dataclass(frozen=True)
class CandleSource:
    warehouse: Warehouse | None
    given: Given | None = None
    exchange: str | None = None
    offline: bool = False
    base_url: str | None = None

    def load(self, calls: Sequence[Call], needs: Callable[[Call], Span]) -> dict[str, Candles]:
        """`needs` gives the minutes that a call reads. A symbol that fails does not stop the others."""
        if self.given is None and self.warehouse:
            find_instruments(self.warehouse, [], self.exchange)  # an unknown exchange is no one symbol's fault
        spans = defaultdict(list)
        for call in calls:
            spans[call.symbol].append(needs(call))
        loaded = {symbol: Candles() for symbol in spans}
        for symbol, candles in loaded.items():
            needed = merge(spans[symbol])
            try:
                candles.feed = _trimmed(self._feed(symbol, needed, candles.failures), needed)
            except (TapehouseError, OSError) as error:
                candles.failures = [(_hull(needed), str(error))]
        return loaded

    def _feed(self, symbol: str, needed: list[Span], failures: list[tuple[Span, str]]) -> Feed:
        if self.given is not None:
            [feed] = MarketData.from_frames(
                {symbol: _given_frame(self.given, symbol, _hull(needed))}, None, None, [symbol], self.exchange
            ).feeds.values()
            return feed
        if self.warehouse is None:
            raise DataError("No warehouse and no candles were given.")
        [instrument] = find_instruments(self.warehouse, [symbol], self.exchange)
        self._fetch(self.warehouse, instrument, needed, failures)
        data = MarketData(self.warehouse)
        data.load({instrument: _hull(needed)}, {})
        [feed] = data.feeds.values()
        return feed

    def _fetch(
        self, warehouse: Warehouse, instrument: Instrument, needed: list[Span], failures: list[tuple[Span, str]]
    ) -> None:
        kinds = ["bars", "funding"] if instrument.is_perpetual and not self.offline else ["bars"]
        held = [held_ranges(warehouse, instrument, kind) for kind in kinds]
        lacking = [part for span in needed for ranges in held for part in subtract(span, ranges)]
        for days in merge(part.widened(DAY_MS) for part in lacking):
            if len(failures) >= _MOST_FAILED_FETCHES and not self.offline:
                failures.append((days, f"{instrument} was not fetched, because the fetches before it failed."))
                continue
            try:
                fetch_missing(
                    warehouse, instrument, *days, warmup_from_ms=None, offline=self.offline, base_url=self.base_url
                )
            except DataError as error:
                failures.append((days, str(error)))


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


def _hull(spans: list[Span]) -> Span:
    return Span(spans[0].start_ms, spans[-1].end_ms)


def _trimmed(feed: Feed, needed: list[Span]) -> Feed:
    """It keeps enough before each span for the journal's features, and after it for an entry that a pause delays."""
    before_ms, after_ms = WARMUP_MINUTES * MINUTE_MS, (MAX_PADDED_MINUTES + 1) * MINUTE_MS
    kept = merge((span.start_ms - before_ms, span.end_ms + after_ms) for span in needed)
    return replace(feed, minutes=concatenate(feed.minutes.between(*span) for span in kept))
