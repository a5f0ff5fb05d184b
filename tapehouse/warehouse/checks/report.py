"""Runs every check, and says how to mend what they find."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from tapehouse.core.instrument import Instrument
from tapehouse.core.terminal import Progress, no_progress
from tapehouse.core.times import DAY_MS, MINUTE_MS, Moment, format_day, parse_range
from tapehouse.warehouse.books.layout import BOOK_DATASET
from tapehouse.warehouse.checks import candles
from tapehouse.warehouse.checks.faults import Fault, Kind
from tapehouse.warehouse.checks.holes import find_book_breaks, find_holes
from tapehouse.warehouse.checks.trade_ids import find_id_faults
from tapehouse.warehouse.exchanges.registry import EXCHANGE_NAMES, load_exchange
from tapehouse.warehouse.reading import read_bars
from tapehouse.warehouse.spans import ALL_TIME, Span, intersect, merge, today_ms
from tapehouse.warehouse.status import Series, held_series
from tapehouse.warehouse.warehouse import Warehouse

_BAR_DATASETS = ("trades", "klines")


class Finding(NamedTuple):
    """`arguments` follow `tapehouse` in the command that mends it."""

    exchange: str
    symbol: str
    dataset: str
    kind: Kind
    start_ms: int
    end_ms: int
    detail: str
    arguments: str


def check(
    warehouse: Warehouse,
    symbols: Iterable[str] = (),
    exchange: str | None = None,
    start: Moment | None = None,
    end: Moment | None = None,
    progress: Progress = no_progress,
) -> list[Finding]:
    """By instrument and time. Without `start` or `end`, each dataset is checked from its first day to its last."""
    start_ms, end_ms = parse_range(start, end)
    everything = held_series(warehouse, symbols, exchange)
    groups = [list(group) for _, group in groupby(everything, key=lambda series: series.instrument_id)]
    findings = []
    with warehouse.lingering():
        for done, group in enumerate(groups):
            instrument = group[0].instrument
            progress(done, len(groups), str(instrument))
            faults = _find_faults(warehouse, {series.dataset: series for series in group}, start_ms, end_ms)
            for dataset, fault in sorted(faults, key=lambda found: found[1].span):
                mend = _mend(instrument, dataset, fault)
                findings.append(
                    Finding(
                        instrument.exchange, instrument.symbol, dataset, fault.kind, *fault.span, fault.detail, mend
                    )
                )
    return findings


def _find_faults(
    warehouse: Warehouse, datasets: dict[str, Series], start_ms: int | None, end_ms: int | None
) -> list[tuple[str, Fault]]:
    asked = Span(start_ms or ALL_TIME.start_ms, end_ms or ALL_TIME.end_ms)
    trade_spans = datasets["trades"].spans if "trades" in datasets else []
    faults: list[tuple[str, Fault]] = []
    with warehouse.connect() as connection:
        for name, series in datasets.items():
            extent = series.extent
            if name in _BAR_DATASETS and _can_fetch(series.instrument, name):
                extent = extent.widened(DAY_MS)  # exchanges publish whole days, so a part of one was cut short
            latest_ms = max(today_ms(), series.extent.end_ms)
            span = Span(start_ms or extent.start_ms, min(end_ms or extent.end_ms, latest_ms))
            held = series.spans + (trade_spans if name == "klines" else [])
            found = list(find_holes(span, held, series.unpublished_days))
            if name == "trades":
                found += find_id_faults(connection, series, asked.clipped(extent))
            if name == "trades" and "klines" in datasets:
                found += candles.find_kline_mismatches(connection, series, asked)
            if name == BOOK_DATASET:
                found += find_book_breaks(connection, series.instrument_id, asked.clipped(extent))
            faults += ((name, fault) for fault in found)
    for fault in _find_bar_faults(warehouse, [datasets[name] for name in _BAR_DATASETS if name in datasets], asked):
        faults.append(("trades" if intersect([fault.span], trade_spans) else "klines", fault))
    return faults


def _find_bar_faults(warehouse: Warehouse, sources: list[Series], asked: Span) -> Iterator[Fault]:
    if sources:
        bars = read_bars(warehouse, sources[0].instrument, *asked, lazy_flow=True)
        held = merge(span.widened(MINUTE_MS) for series in sources for span in series.spans)
        yield from candles.find_repeated_minutes(bars)
        yield from candles.find_outages(bars, intersect(held, [asked]))
        yield from candles.find_spikes(bars)


def _can_fetch(instrument: Instrument, dataset: str) -> bool:
    return instrument.exchange in EXCHANGE_NAMES and dataset in ("klines", *load_exchange(instrument.exchange).routes)


def _mend(instrument: Instrument, dataset: str, fault: Fault) -> str:
    exchange, symbol = instrument.exchange, instrument.symbol
    if not _can_fetch(instrument, dataset):
        return shlex.join(["import", "FILE", "--exchange", exchange, "--symbol", symbol])
    days = "--from", format_day(fault.span.start_ms), "--to", format_day(fault.span.end_ms - 1)
    refresh = [] if fault.kind in ("missing_days", "partial_day") else ["--refresh"]
    return shlex.join(["ingest", exchange, symbol, *days, "--dataset", dataset, *refresh])
