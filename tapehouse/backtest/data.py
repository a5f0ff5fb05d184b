"""The market data of runs: loaded once from the warehouse or from frames, and shared by as many runs as need it."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tapehouse.backtest import frames
from tapehouse.core.errors import DataError, InputError, did_you_mean
from tapehouse.core.instrument import CUSTOM_EXCHANGE, Instrument
from tapehouse.core.market import Bars, Readings, TapeSource
from tapehouse.core.memory import keep_freed_memory
from tapehouse.core.times import MINUTE_MS
from tapehouse.trading.context import Context, read_context, with_margins
from tapehouse.trading.history import History
from tapehouse.trading.orderflow_settings import WARMUP_MINUTES, OrderflowSettings
from tapehouse.trading.resample import bars_from_tape, pad
from tapehouse.warehouse.spans import ALL_TIME, Span, intersect

if TYPE_CHECKING:
    from tapehouse.analytics.learning.storage import StoredModel
    from tapehouse.backtest.book.data import BookData
    from tapehouse.warehouse.warehouse import Warehouse

UNNAMED_SYMBOL = "DATA"
# Past this many minutes in all, the columns that most strategies never read stay in the warehouse until one does.
_EAGER_MINUTES = 10_000_000
_KEPT_HISTORIES = 8


@dataclass(eq=False)
class Feed:
    """All that is held of one instrument over `span`. `minutes` are padded."""

    instrument: Instrument
    span: Span
    minutes: Bars
    marks: Bars | None = None
    funding: Readings | None = None
    funding_spans: Sequence[Span] = ()
    tape: TapeSource | None = None
    tape_spans: Sequence[Span] = ()
    context: Callable[[], Context] = Context
    unpublished_days: Sequence[str] = ()
    bar_ms: int = MINUTE_MS
    """Longer where a frame holds longer candles. Each then stands as its own first minute."""
    _histories: dict[tuple[OrderflowSettings, Span], History] = field(default_factory=dict, init=False, repr=False)
    _wholes: dict[OrderflowSettings, History] = field(default_factory=dict, init=False, repr=False)

    def history(self, span: Span, orderflow: OrderflowSettings) -> History:
        """The same object for the same span, so that runs share its bars and features."""
        if (history := self._histories.get((orderflow, span))) is None:
            whole = History(self.instrument, self.minutes, self.context, orderflow, self.tape)
            history = self._wholes.setdefault(orderflow, whole).between(*span)
            recent = list(self._histories.items())[-_KEPT_HISTORIES:]
            self._histories = dict([*recent, ((orderflow, span), history)])
        return history

    def fingerprint(self, span: Span) -> dict[str, str]:
        """A digest of each kind of data that a run over `span` reads."""
        read = Span(span.start_ms - WARMUP_MINUTES * MINUTE_MS, span.end_ms)
        bars, context = self.minutes.between(*read), self.context()
        parts: dict[str, Sequence[Any]] = {
            "bars": (bars.time_ms, bars.open, bars.high, bars.low, bars.close, bars.volume, *bars.read_flow()),
            "rules": (np.frombuffer(repr(self.instrument).encode(), np.uint8),),
            "days with trades": (np.array(intersect(self.tape_spans, [span]), np.int64),),
        }
        if self.marks is not None:
            marks = self.marks.between(*span)
            parts["mark prices"] = (marks.time_ms, marks.open, marks.high, marks.low)
        others = {"funding": self.funding, "open interest": context.open_interest, "book": context.book}
        if context.liquidations is not None:
            others["liquidations"] = Readings(context.liquidations.time_ms, context.liquidations.quantity)
        for name, readings in others.items():
            if readings is not None:
                rows = slice(*readings.time_ms.searchsorted(span))
                parts[name] = [values[rows] for values in readings]
        digests = {}
        for name, arrays in parts.items():
            if any(values.size for values in arrays):
                digest = hashlib.sha256()
                for values in arrays:
                    digest.update(np.ascontiguousarray(values).data)
                digests[f"{self.instrument} {name}"] = digest.hexdigest()
        return digests


class MarketData:
    """Safe to share among threads. Without a warehouse it holds `feeds` alone, and can be pickled.

    With `allows_missing_days` it reads what is held, as for a run without dates, and fetches nothing.
    """

    def __init__(
        self,
        warehouse: Warehouse | None = None,
        feeds: Sequence[Feed] = (),
        *,
        offline: bool = False,
        base_url: str | None = None,
        allows_missing_days: bool = False,
    ) -> None:
        self.warehouse, self._offline, self._base_url = warehouse, offline, base_url
        self._allows_missing_days = allows_missing_days
        keep_freed_memory()
        self.feeds = {feed.instrument: feed for feed in feeds}
        self.models: dict[str, StoredModel] = {}
        self._is_given = bool(feeds)
        self._found: dict[tuple[tuple[str, ...], str | None], list[Instrument]] = {}
        self._held: dict[Instrument, Span | None] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return MarketData, (None, [replace(feed) for feed in self.feeds.values()])

    def lingering(self) -> AbstractContextManager[None]:
        return self.warehouse.lingering() if self.warehouse else nullcontext()

    @cached_property
    def with_books(self) -> BookData:
        from tapehouse.backtest.book.data import BookData

        if self._is_given or self.warehouse is None:
            raise InputError("The run replays the order book, which has to be read from a warehouse.")
        return BookData(self.warehouse)

    @classmethod
    def from_frames(
        cls, bars: Any, trades: Any, funding: Any, symbols: Sequence[str], exchange: str | None
    ) -> MarketData:
        """A frame that does not name its symbol is the first of `symbols`."""
        kinds = {"bars": bars, "trades": trades, "funding": funding}
        named = {kind: frames.by_symbol(given, kind) for kind, given in kinds.items()}
        unnamed = next(iter([*symbols, *filter(None, [*named["bars"], *named["trades"]]), UNNAMED_SYMBOL]))
        bars, trades, funding = ({key or unnamed: frame for key, frame in named[kind].items()} for kind in kinds)
        for symbol in funding.keys() - {*bars, *trades}:
            raise InputError(f"funding= has rates for {symbol}, but the prices are of {', '.join({**bars, **trades})}.")
        feeds = []
        for symbol in {**bars, **trades}:
            tape = frames.to_tape(trades[symbol]) if symbol in trades else None
            minutes = frames.to_bars(bars[symbol]) if symbol in bars else None
            if minutes is None and tape is not None:
                minutes = bars_from_tape(tape, MINUTE_MS)
            if minutes is None or not len(minutes):
                raise DataError(f"The frame of {symbol} has no rows.")
            feed = Feed(Instrument(exchange or CUSTOM_EXCHANGE, symbol), ALL_TIME, pad(minutes), tape=tape)
            feed.bar_ms = frames.bar_length_ms(minutes) if symbol in bars else MINUTE_MS
            if tape and feed.bar_ms > MINUTE_MS:
                raise InputError(f"Beside trades=, the candles of {symbol} must be of one minute. Or leave bars= out.")
            feed.tape_spans = [Span(int(tape.time_ms[0]), int(tape.time_ms[-1]) + 1).widened(MINUTE_MS)] if tape else []
            if symbol in funding:
                feed.funding, feed.funding_spans = frames.to_funding(funding[symbol]), [ALL_TIME]
            feeds.append(feed)
        return cls(feeds=feeds)

    def model(self, name: str) -> StoredModel:
        """Read once, so that all the runs on this data use one version."""
        if name not in self.models:
            if self.warehouse is None:
                raise InputError(f"The model {name!r} is kept in a warehouse, and this run was given none.")
            from tapehouse.analytics.learning.storage import load_model

            self.models[name] = load_model(self.warehouse, name)
        return self.models[name]

    def instruments(self, symbols: Sequence[str], exchange: str | None) -> list[Instrument]:
        with self._lock:
            if (key := (tuple(symbols), exchange)) not in self._found:
                self._found[key] = self._find_instruments(symbols, exchange)
            return self._found[key]

    def _find_instruments(self, symbols: Sequence[str], exchange: str | None) -> list[Instrument]:
        if self._is_given or self.warehouse is None:
            return self._given_instruments(symbols, exchange)
        if not symbols:
            raise InputError("Say what to trade, with --symbol. `tapehouse status` lists what is held.")
        from tapehouse.warehouse.reading import find_instruments

        return find_instruments(self.warehouse, symbols, exchange)

    def _given_instruments(self, symbols: Sequence[str], exchange: str | None) -> list[Instrument]:
        if not self.feeds:
            raise InputError("There is no data: give the engine a Warehouse, or bars= or trades=.")
        held = [instrument for instrument in self.feeds if exchange in (None, instrument.exchange)]
        found: list[Instrument] = []
        for symbol in symbols or ["*"]:
            matches = [instrument for instrument in held if fnmatchcase(instrument.symbol.upper(), symbol.upper())]
            if not matches:
                raise DataError(f"There is no data for {symbol}. {did_you_mean(symbol, [one.symbol for one in held])}")
            found += matches
        return list(dict.fromkeys(found))

    def held_span(self, instrument: Instrument) -> Span | None:
        """From the first day or minute that is held to the last."""
        if self._is_given or self.warehouse is None:
            time_ms = self.feeds[instrument].minutes.time_ms
            return Span(int(time_ms[0]), int(time_ms[-1]) + MINUTE_MS) if len(time_ms) else None
        from tapehouse.warehouse.reading import held_ranges

        with self._lock:
            if instrument not in self._held:
                held = held_ranges(self.warehouse, instrument, "bars")
                self._held[instrument] = Span(held[0].start_ms, held[-1].end_ms) if held else None
            return self._held[instrument]

    def load(self, wanted: dict[Instrument, Span], fetched: dict[Instrument, Span]) -> None:
        """Hold each instrument over its span of `wanted`, after downloading what is missing of `fetched`.

        A download may bring an instrument's rules with it. Its feed is then held under the new Instrument.
        """
        if self._is_given or self.warehouse is None:
            return
        with self._lock:
            lacking = {}
            for instrument, span in wanted.items():
                held = self.feeds[instrument].span if instrument in self.feeds else span
                if instrument not in self.feeds or span.clipped(held) != span:
                    lacking[instrument] = Span(min(span.start_ms, held.start_ms), max(span.end_ms, held.end_ms))
            if lacking:
                self._read(self.warehouse, lacking, {} if self._allows_missing_days else fetched)

    def _read(self, warehouse: Warehouse, spans: dict[Instrument, Span], fetched: dict[Instrument, Span]) -> None:
        from tapehouse.warehouse.fetching import fetch_missing

        unpublished = {
            instrument: fetch_missing(
                warehouse,
                instrument,
                *fetched[instrument],
                warmup_from_ms=span.start_ms,
                offline=self._offline,
                base_url=self._base_url,
            )
            for instrument, span in spans.items()
            if instrument in fetched
        }
        is_large = sum(span.end_ms - span.start_ms for span in spans.values()) > _EAGER_MINUTES * MINUTE_MS
        self._found.clear()
        with warehouse.lingering():
            for instrument, span in spans.items():
                with warehouse.connect():
                    [current] = self.instruments([instrument.symbol], instrument.exchange)
                    feed = self.feeds[current] = _read_feed(warehouse, current, span, is_large)
                feed.unpublished_days = unpublished.get(instrument, ())


def _read_feed(warehouse: Warehouse, instrument: Instrument, span: Span, is_large: bool) -> Feed:
    from tapehouse.warehouse import reading

    read = Span(*with_margins(*span))
    tape_spans = intersect(reading.held_ranges(warehouse, instrument, "trades"), [read])
    marks = reading.read_marks(warehouse, instrument, *read)
    context = read_context(warehouse, instrument, *read)
    return Feed(
        instrument,
        span,
        pad(reading.read_bars(warehouse, instrument, *read, lazy_flow=is_large)),
        marks if len(marks) else None,
        reading.read_funding(warehouse, instrument, *read),
        reading.held_ranges(warehouse, instrument, "funding"),
        reading.WarehouseTape(warehouse, instrument) if tape_spans else None,
        tape_spans,
        partial(replace, context),
    )
