"""The market data of a replay: book events, and minutes that exist wherever the book does."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from tapehouse.backtest.data import Feed, MarketData
from tapehouse.core.book import NS_PER_MS, BookEventKind
from tapehouse.core.errors import DataError
from tapehouse.core.instrument import Instrument
from tapehouse.core.ledger import Records
from tapehouse.core.market import Bars, Floats, Flow, Ints, Tape, column
from tapehouse.core.times import MINUTE_MS
from tapehouse.trading.resample import bars_from_tape, concatenate, pad
from tapehouse.warehouse.books.layout import MINUTE_NS
from tapehouse.warehouse.spans import ALL_TIME, Span, intersect, merge
from tapehouse.warehouse.warehouse import Warehouse

_FEWEST_TICK_PRICES, _TICK_PRICES = 10, 100


class BookData(MarketData):
    """Books cannot be downloaded, so it reads only what is held."""

    def __init__(self, warehouse: Warehouse | None, feeds: Sequence[Feed] = ()) -> None:
        super().__init__(warehouse, feeds, offline=True)
        self._events: Mapping[Instrument, Records] = {}

    @classmethod
    def from_events(cls, events: Mapping[Instrument, Records], span: Span) -> BookData:
        """From `BOOK_EVENT`s in memory, all within a span of whole minutes."""
        data = cls(None, [Feed(one, ALL_TIME, _minutes_of(events[one], span)) for one in events])
        data._events = events
        return data

    @property
    def with_books(self) -> BookData:
        return self

    def events(self, instrument: Instrument, span: Span, carries_on: bool) -> Iterator[Records]:
        if self.warehouse is None:
            return iter([] if carries_on else [self._events[instrument]])
        from tapehouse.warehouse.books.reading import read_book_events

        return read_book_events(self.warehouse, instrument, *span, carries_on=carries_on)

    def tick_size(self, instrument: Instrument, span: Span) -> float:
        """The step of the prices in the span's first snapshot, or 0 where they are too few to tell."""
        first_ms = max(
            span.start_ms, next((one.start_ms for one in self.book_spans(instrument) if one.overlaps(span)), 0)
        )
        for events in self.events(instrument, Span(first_ms, first_ms + MINUTE_MS), carries_on=False):
            if (is_snapshot := events["kind"] == BookEventKind.SNAPSHOT).any():
                snapshot = events[is_snapshot.argmax() :]
                return _common_step(snapshot["price"][1 : snapshot["is_last"].argmax() + 1][-_TICK_PRICES:].tolist())
        return 0.0

    def book_spans(self, instrument: Instrument) -> list[Span]:
        """The minutes in which the book is known at some time."""
        if self.warehouse is None:
            return [ALL_TIME]
        from tapehouse.warehouse.reading import held_ranges

        if spans := held_ranges(self.warehouse, instrument, "book"):
            return spans
        raise DataError(
            f"The run replays the order book, and none is held for {instrument}.\n"
            "Land one with `tapehouse import` or `tapehouse record`."
        )

    def first_book_ms(self, instruments: Iterable[Instrument]) -> int:
        return min(self.book_spans(instrument)[0].start_ms for instrument in instruments)

    def held_span(self, instrument: Instrument) -> Span | None:
        if self.warehouse is None:
            return super().held_span(instrument)
        spans = self.book_spans(instrument)
        return Span(spans[0].start_ms, spans[-1].end_ms)

    def load(self, wanted: dict[Instrument, Span], fetched: dict[Instrument, Span]) -> None:
        before = dict(self.feeds)
        super().load(wanted, {})
        for instrument, feed in list(self.feeds.items()):
            if self.warehouse is not None and feed is not before.get(instrument):
                self.feeds[instrument] = replace(feed, minutes=self._fitted_to_book(self.warehouse, feed))

    def _fitted_to_book(self, warehouse: Warehouse, feed: Feed) -> Bars:
        """The bars before the book are kept, as a warm-up."""
        from tapehouse.warehouse.books.reading import read_book_minutes

        if not (spans := intersect(self.book_spans(feed.instrument), [feed.span])):
            held = self.held_span(feed.instrument) or feed.span
            raise DataError(f"The book of {feed.instrument} is held for {held.describe_days()}, not for these dates.")
        book = read_book_minutes(warehouse, feed.instrument, *feed.span)
        return _with_quiet_minutes(
            feed.minutes.between(0, spans[-1].end_ms), spans, book.time_ms, book.best_bid + book.spread / 2
        )


def _common_step(prices: list[float]) -> float:
    exact = [Fraction(f"{price:.12g}") for price in prices]
    if len(exact) < _FEWEST_TICK_PRICES:
        return 0.0
    return math.gcd(*(price.numerator for price in exact)) / math.lcm(*(price.denominator for price in exact))


def _tape_of(events: Records) -> Tape:
    trades = events[events["kind"] == BookEventKind.TRADE]
    time_ms = column(trades["time_ns"] // NS_PER_MS, np.int64)
    return Tape(time_ms, column(trades["price"]), column(trades["quantity"]), column(trades["side"] < 0, bool))


def _minutes_of(events: Records, span: Span) -> Bars:
    from tapehouse.warehouse.books.rebuilding import RebuiltBook, blank_minutes

    book = blank_minutes(range(span.start_ms * NS_PER_MS + MINUTE_NS, span.end_ms * NS_PER_MS + 1, MINUTE_NS))
    RebuiltBook().play(events, book)
    mid = (np.fmin(book["best_bid"], book["best_ask"]) + np.fmax(book["best_bid"], book["best_ask"])) / 2
    if np.isnan(mid).all():
        mid[:] = 1.0  # a book that never had a price still needs minutes for its timers and messages
    return _with_quiet_minutes(bars_from_tape(_tape_of(events), MINUTE_MS), [span], np.arange(*span, MINUTE_MS), mid)


def _with_quiet_minutes(minutes: Bars, spans: Sequence[Span], mid_ms: Ints, mid: Floats) -> Bars:
    """A minute of `spans` that has no bar gets a flat one: at its closing mid, or else at the last price before it."""
    time_ms = np.concatenate([np.arange(*span, MINUTE_MS) for span in merge(spans)])
    time_ms = time_ms[~np.isin(time_ms, minutes.time_ms)]
    known_ms = np.concatenate([minutes.time_ms, mid_ms[mid > 0]])
    prices = np.concatenate([minutes.close, mid[mid > 0]])
    if not len(time_ms) or not len(prices):
        return minutes
    order = np.argsort(known_ms, kind="stable")
    price = prices[order][np.maximum(known_ms[order].searchsorted(time_ms, "right") - 1, 0)]
    nothing = np.zeros(len(time_ms))
    together = concatenate(
        [minutes, Bars(time_ms, price, price, price, price, nothing, Flow(nothing, nothing, nothing))]
    )
    return pad(together[np.argsort(together.time_ms)])
