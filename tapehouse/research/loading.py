"""Loads, once, all that any combination of a sweep will need."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tapehouse.backtest.config import RunConfig
from tapehouse.backtest.data import Feed, MarketData
from tapehouse.backtest.plan import Plan, make_plan
from tapehouse.backtest.programs import load_program
from tapehouse.core.errors import DataError, InputError, TapehouseError
from tapehouse.core.market import Tape
from tapehouse.core.times import MINUTE_MS, parse_timeframe
from tapehouse.research.axes import is_of_symbols
from tapehouse.research.job import SweepJob
from tapehouse.research.paths import ALONE, Variator
from tapehouse.research.space import Axis
from tapehouse.research.tape_cache import MAX_TAPE_BYTES, read_if_small
from tapehouse.trading.gate_settings import ROLLING
from tapehouse.warehouse.spans import Span, intersect, subtract

_MOST_PROBES_AN_AXIS = 64

log = logging.getLogger(__name__)


def resolve(config: RunConfig, data: MarketData, stored: Mapping[str, str] | None = None) -> Variator:
    """With each strategy's code read and its patterns of symbols expanded, and a name of its own."""
    entries, names = [], list[str]()
    for entry in config.strategies:
        program = load_program(entry.strategy, stored)
        names.append(entry.name or program.name)
        name = names[-1] if names.count(names[-1]) == 1 else f"{names[-1]} {names.count(names[-1])}"
        symbols = [one.symbol for one in data.instruments(entry.symbols, entry.exchange)] if entry.symbols else []
        entries.append(entry.model_copy(update={"strategy": program, "name": name, "symbols": symbols}))
    return Variator(config.model_copy(update={"strategies": entries}))


def load_job(variator: Variator, axes: Sequence[Axis], data: MarketData, *, is_windowed: bool = False) -> SweepJob:
    """`is_windowed` says that runs will cover different parts of the period."""
    plans = _probe(variator, [axis for axis in axes if axis.path != ALONE], data)
    period = Span(min(plan.span.start_ms for plan in plans), max(plan.span.end_ms for plan in plans))
    feeds = list(plans[0].data.feeds.values())
    models = {name: data.model(name) for plan in plans if (name := plan.settings.model) and name != ROLLING}
    if any(plan.replays_book for plan in plans):
        if not all(plan.replays_book for plan in plans):
            raise InputError("Some of these runs replay the order book and some do not. Sweep each kind on its own.")
        return SweepJob(variator, feeds, period, data.warehouse, models, type(plans[0].data))
    varies_data = is_windowed or any(axis.path == ALONE or is_of_symbols(variator, axis) for axis in axes)
    if varies_data and variator.config.settings.intrabar == "tape" and _is_partly_taped(feeds, period):
        log.warning("Trades are held for only a part of this data. So that runs compare, all use intrabar = path.")
        variator = variator.with_settings(intrabar="path")
    if variator.config.settings.intrabar == "tape":
        feeds = [_with_tape_read(feed, MAX_TAPE_BYTES // len(feeds)) for feed in feeds]
    return SweepJob(variator, feeds, period, data.warehouse, models)


def _with_tape_read(feed: Feed, max_bytes: int) -> Feed:
    if feed.tape is None or isinstance(feed.tape, Tape):
        return feed
    return replace(feed, tape=read_if_small(feed.tape, feed.minutes.time_ms, max_bytes))


def _probe(variator: Variator, axes: Sequence[Axis], data: MarketData) -> list[Plan]:
    """Plans the values of each axis in turn, and goes on from that with the longest warm-up. Symbols come last."""
    plans, errors = list[Plan](), list[TapehouseError]()
    widest = {axis.path: _probed_values(variator, axis)[0] for axis in axes}
    widest_from_ms = None
    ordered = sorted(axes, key=lambda axis: is_of_symbols(variator, axis))
    for change in [{}, *({axis.path: value} for axis in ordered for value in _probed_values(variator, axis)[1:])]:
        try:
            plans.append(make_plan(variator.variant(widest | change), data))
        except TapehouseError as error:  # such a run fails by itself, and is recorded
            if isinstance(error, DataError) and plans:
                log.warning(str(error))
            errors.append(error)
            continue
        from_ms = min(history.from_ms for entry in plans[-1].entries for history in entry.histories.values())
        if widest_from_ms is None or from_ms < widest_from_ms:
            widest, widest_from_ms = widest | change, from_ms
    if not plans:
        raise errors[0]
    return plans


def _probed_values(variator: Variator, axis: Axis) -> Sequence[Any]:
    """The likeliest to need the longest warm-up comes first, so that data is seldom read twice."""
    if axis.is_numeric:
        return sorted({max(axis.choices), min(axis.choices)}, reverse=True)
    if variator.places(axis.path)[0].keys == ("timeframe",):
        return sorted(axis.choices, key=parse_timeframe, reverse=True)
    return axis.choices if is_of_symbols(variator, axis) else axis.choices[:_MOST_PROBES_AN_AXIS]


def _is_partly_taped(feeds: Sequence[Feed], span: Span) -> bool:
    times = ((feed, feed.minutes.between(*span).time_ms) for feed in feeds)
    traded = [(feed, Span(int(time_ms[0]), int(time_ms[-1]) + MINUTE_MS)) for feed, time_ms in times if len(time_ms)]
    has_some = any(intersect(feed.tape_spans, [bars]) for feed, bars in traded)
    return has_some and any(subtract(bars, feed.tape_spans) for feed, bars in traded)
