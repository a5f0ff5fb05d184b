"""From a config to a plan: code loaded, symbols resolved, data held, and each strategy's range of bars fixed."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from tapehouse.backtest.config import RunConfig, StrategyConfig
from tapehouse.backtest.data import Feed, MarketData
from tapehouse.backtest.instances import check_callbacks, new_strategy, set_params
from tapehouse.backtest.programs import Program, blaming_strategy, load_program
from tapehouse.backtest.settings import Settings
from tapehouse.core.arguments import as_list
from tapehouse.core.errors import DataError, InputError
from tapehouse.core.instrument import Instrument
from tapehouse.core.times import DAY_MS, MINUTE_MS, bucket_start, format_time, parse_range, parse_timeframe
from tapehouse.trading.history import History
from tapehouse.trading.strategy import Strategy
from tapehouse.warehouse.spans import ALL_TIME, Span

_Spans = dict[Instrument, Span]


@dataclass
class Entry:
    """One strategy of the config. It has a leg for each of its instruments."""

    config: StrategyConfig
    program: Program
    name: str
    params: dict[str, Any]
    timeframe_ms: int
    warmup_bars: int
    instruments: list[Instrument]
    others: dict[str, Instrument]
    """The strategy's `other_symbols`."""
    window: Span = ALL_TIME
    """When it trades."""
    histories: dict[Instrument, History] = field(default_factory=dict)

    @property
    def all_instruments(self) -> list[Instrument]:
        return [*self.instruments, *self.others.values()]

    def new_strategies(self) -> list[Strategy]:
        """One for each instrument. An instance that the user gave serves the first, so that they can look into it."""
        code, python = self.program.code, self.program.python
        if python is None:
            return []
        with blaming_strategy(None):
            if not isinstance(code, Strategy):
                return [new_strategy(python, self.params) for _ in self.instruments]
            if len(self.instruments) > 1 and hasattr(code, "_seat"):
                raise InputError(f"This {self.name} has run before, so it cannot be copied. Give a new one.")
            set_params(code, self.params)
            return [code, *(copy.deepcopy(code) for _ in self.instruments[1:])]


@dataclass
class Plan:
    config: RunConfig
    data: MarketData
    entries: list[Entry]
    span: Span
    feeds: dict[Instrument, Feed]
    assumptions: list[str]
    replays_book: bool = False

    @property
    def settings(self) -> Settings:
        return self.config.settings


def make_plan(config: RunConfig, data: MarketData) -> Plan:
    """It loads what `data` does not hold yet. A strategy may be given as a Program, which is then not read again."""
    entries = list(load_entries(config, data))
    start_ms, end_ms = parse_range(config.start, config.end)
    if replays_book := config.settings.replays_book(entry.program.python for entry in entries):
        data = data.with_books
        if start_ms is None:  # bars from before the book are only a warm-up
            start_ms = data.first_book_ms(one for entry in entries for one in entry.instruments)
    for entry in entries:
        own_start_ms, own_end_ms = parse_range(entry.config.start, entry.config.end)
        starts, ends = _given(start_ms, own_start_ms), _given(end_ms, own_end_ms)
        entry.window = Span(max(starts, default=0), min(ends, default=ALL_TIME.end_ms)).widened(MINUTE_MS)
    with data.lingering():
        data.load(*_spans_to_load(entries, config.settings, data))
    if any(one not in data.feeds for entry in entries for one in entry.all_instruments):
        return make_plan(config, data)  # the download brought an instrument's rules

    assumptions, first_instrument = [], entries[0].instruments[0]
    for entry in entries:
        _give_histories(entry, config.settings, data)
        empty = [one for one in entry.instruments if not _traded_span(entry, one)]
        entry.instruments = [one for one in entry.instruments if one not in empty]
        assumptions += [f"{entry.name} was not run on {one}, which has no bars in its dates." for one in empty]
    spans = [traded for entry in entries for one in entry.instruments if (traded := _traded_span(entry, one))]
    if not spans:
        raise _no_bars(first_instrument, entries[0].window, data)
    entries = [entry for entry in entries if entry.instruments]
    feeds = {one: data.feeds[one] for entry in entries for one in entry.all_instruments}
    return Plan(config, data, entries, _hull(*spans), feeds, assumptions, replays_book)


def _spans_to_load(entries: list[Entry], settings: Settings, data: MarketData) -> tuple[_Spans, _Spans]:
    """What to read of each instrument, warm-up included, and what to download where it is missing."""
    wanted, fetched = _Spans(), _Spans()
    for entry in entries:
        window = entry.window
        has_start, has_end = window.start_ms > 0, window.end_ms < ALL_TIME.end_ms
        for instrument in entry.all_instruments:
            held = window if has_start and has_end else data.held_span(instrument)
            if held is None:
                raise DataError(f"No bars are held for {instrument}. Give --from and --to, and they are fetched.")
            span = Span((window if has_start else held).start_ms, (window if has_end else held).end_ms)
            if has_start or has_end:
                fetched[instrument] = _hull(span, fetched.get(instrument, span))
            span = Span(_warmup_from(entry, settings) if has_start else span.start_ms, span.end_ms)
            wanted[instrument] = _hull(span, wanted.get(instrument, span))
    return wanted, {instrument: span for instrument, span in fetched.items() if span.start_ms < span.end_ms}


def _give_histories(entry: Entry, settings: Settings, data: MarketData) -> None:
    span = Span(_warmup_from(entry, settings), entry.window.end_ms)
    for instrument in entry.all_instruments:
        if (bar_ms := data.feeds[instrument].bar_ms) > MINUTE_MS and entry.timeframe_ms % bar_ms:
            raise InputError(
                f"The candles of {instrument.symbol} are {bar_ms // MINUTE_MS} minutes apart, so the timeframe "
                f"must be a multiple of that, not {entry.config.timeframe}."
            )
        entry.histories[instrument] = data.feeds[instrument].history(span, settings.orderflow)


def load_entries(config: RunConfig, data: MarketData) -> Iterator[Entry]:
    taken: Counter[tuple[str, Instrument]] = Counter()
    for strategy_config in config.strategies:
        program = load_program(strategy_config.strategy)
        params = program.typed_params(strategy_config.params)
        instruments = data.instruments(strategy_config.symbols, strategy_config.exchange)
        name = strategy_config.name or program.name
        taken.update((name, instrument) for instrument in instruments)
        if (repeats := max(taken[name, instrument] for instrument in instruments)) > 1:
            name = f"{name} {repeats}"
        timeframe_ms = parse_timeframe(strategy_config.timeframe)
        entry = Entry(strategy_config, program, name, params, timeframe_ms, 0, instruments, {})
        if program.sql:
            entry.warmup_bars = program.sql.warmup_bars(params)
        else:
            [strategy] = replace(entry, instruments=instruments[:1]).new_strategies()
            check_callbacks(strategy)
            with blaming_strategy(None):
                entry.warmup_bars, other_symbols = strategy.warmup_bars, strategy.other_symbols
            if not isinstance(entry.warmup_bars, int) or entry.warmup_bars < 0:
                raise InputError(f"{name}'s warmup_bars must be a whole number, 0 or more, not {entry.warmup_bars!r}.")
            for symbol in as_list(other_symbols):
                entry.others[symbol] = data.instruments([symbol], instruments[0].exchange)[0]
        yield entry


def _given(*times_ms: int | None) -> list[int]:
    return [time_ms for time_ms in times_ms if time_ms is not None]


def _hull(*spans: Span) -> Span:
    return Span(min(span.start_ms for span in spans), max(span.end_ms for span in spans))


def _warmup_from(entry: Entry, settings: Settings) -> int:
    warmup_ms = max(entry.warmup_bars * entry.timeframe_ms, round(settings.warmup_days * DAY_MS))
    first_ms = bucket_start(entry.window.start_ms - warmup_ms, entry.timeframe_ms)
    return max(bucket_start(first_ms, MINUTE_MS), 0)


def _traded_span(entry: Entry, instrument: Instrument) -> Span | None:
    time_ms = entry.histories[instrument].minutes.time_ms
    first = int(time_ms.searchsorted(entry.window.start_ms))
    return Span(int(time_ms[first]), int(time_ms[-1]) + MINUTE_MS) if first < len(time_ms) else None


def _no_bars(instrument: Instrument, window: Span, data: MarketData) -> DataError:
    asked = "".join(
        f" {word} {format_time(time_ms)}"
        for word, time_ms in (("from", window.start_ms), ("before", window.end_ms))
        if 0 < time_ms < ALL_TIME.end_ms
    )
    held = data.held_span(instrument)
    hint = f"What is held runs from {held.describe_days()}." if held else "Nothing is held for it."
    return DataError(f"{instrument} has no bars{asked}. {hint}")
