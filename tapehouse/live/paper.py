"""Paper trading: a backtest that follows the recorder, a finished minute at a time.

It reads what it trades on back from the warehouse, so a later backtest of the recording sees exactly the same.
"""

from __future__ import annotations

import logging
import math
import os
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

import numpy as np

from tapehouse.analytics.result import BacktestResult
from tapehouse.backtest.book.settings import latency_us_of
from tapehouse.backtest.config import RunConfig
from tapehouse.backtest.data import MarketData
from tapehouse.backtest.engine import BacktestEngine
from tapehouse.backtest.growing import GrowingBookSimulation, GrowingSimulation
from tapehouse.backtest.outcome import record_of
from tapehouse.backtest.outputs import Outputs
from tapehouse.backtest.plan import load_entries, make_plan
from tapehouse.core.book import NS_PER_MS, BookEventKind
from tapehouse.core.errors import DataError, InputError
from tapehouse.core.instrument import Instrument
from tapehouse.core.times import MINUTE_MS, SECOND_MS, bucket_start, format_time
from tapehouse.live.feed import BinanceFeed
from tapehouse.live.recorder import Recorder
from tapehouse.warehouse.access import WarehouseBusyError
from tapehouse.warehouse.books.recording import Batch
from tapehouse.warehouse.spans import Span
from tapehouse.warehouse.warehouse import Warehouse

_POLL_SECONDS = 0.1
# A trade belongs to the minute in which it was made, and may be received this much later.
_LATE_TRADE_MS = 2 * SECOND_MS

log = logging.getLogger(__name__)


class _HeldData(MarketData):
    """No exchange has published today's archive, so nothing is downloaded."""

    def load(self, wanted: dict[Instrument, Span], fetched: dict[Instrument, Span]) -> None:
        super().load(wanted, {})


class PaperTrader:
    """Give `add` each poll of a feed of its `instruments`, and call `finish` at the end."""

    def __init__(self, warehouse: Warehouse, config: RunConfig, outputs: Outputs | None = None) -> None:
        if any(window.start or window.end for window in (config, *config.strategies)):
            raise InputError("A paper run starts now and ends when it is stopped. Leave out its start and end.")
        if config.settings.message_inputs:
            raise InputError("message_inputs are replayed on recorded time, so a paper run cannot have them.")
        entries = list(load_entries(config, MarketData(warehouse)))
        self.instruments = list(dict.fromkeys(one for entry in entries for one in entry.all_instruments))
        # With the code and the symbols as they are now, whatever happens to the files and the warehouse meanwhile.
        strategies = [
            entry.config.model_copy(
                update={"strategy": entry.program, "symbols": [one.symbol for one in entry.instruments]}
            )
            for entry in entries
        ]
        self._config = config.model_copy(update={"strategies": strategies, "name": config.name or "paper"})
        self._replays_book = config.settings.replays_book(entry.program.python for entry in entries)
        latency_us = max(latency_us_of(config.settings, own) for own in (None, *config.settings.instruments.values()))
        self._wait_ms = _LATE_TRADE_MS + latency_us // 1000 if self._replays_book else 0
        self._warehouse, self._outputs, self._files = warehouse, outputs or Outputs(), ExitStack()
        self._recorder = Recorder(warehouse, self.instruments)
        self._heard: dict[Instrument, Span] = {}
        self._simulation: GrowingSimulation | None = None
        self._played_ms = self._fills_told = 0

    @property
    def has_ended(self) -> bool:
        """By liquidation or a drawdown target."""
        return self._simulation is not None and self._simulation.exchange.state.has_ended

    def add(self, batches: Sequence[Batch]) -> None:
        self._recorder.add(batches)
        for instrument, batch in zip(self.instruments, batches, strict=True):
            self._note_times(instrument, batch)
        if len(self._heard) < len(self.instruments):
            return
        finished_ms = bucket_start(min(heard.end_ms for heard in self._heard.values()) - self._wait_ms, MINUTE_MS)
        if finished_ms > max(self._played_ms, *(heard.start_ms for heard in self._heard.values())):
            with suppress(WarehouseBusyError):  # the next call catches up
                self._recorder.land(wait_seconds=1)
                self._play_until(finished_ms)

    def _note_times(self, instrument: Instrument, batch: Batch) -> None:
        """From the first to the latest event that makes minutes: a book's as received, or a trade as made."""
        events = batch.events
        if self._replays_book:
            is_known = (np.cumsum(events["kind"] == BookEventKind.SNAPSHOT) > 0) | (instrument in self._heard)
            times_ns = events["time_ns"][is_known & (events["kind"] == BookEventKind.LEVEL)]
        else:
            times_ns = events["exchange_time_ns"][events["kind"] == BookEventKind.TRADE]
        if len(times_ns):
            new = Span(int(times_ns[0]) // NS_PER_MS, int(times_ns[-1]) // NS_PER_MS)
            self._heard[instrument] = Span(self._heard.get(instrument, new).start_ms, new.end_ms)

    def _play_until(self, end_ms: int) -> None:
        data = _HeldData(self._warehouse)
        if self._simulation is None:
            start_ms = bucket_start(min(heard.start_ms for heard in self._heard.values()), MINUTE_MS)
            config = self._config.model_copy(update={"start": format_time(start_ms), "end": format_time(end_ms)})
            kind = GrowingBookSimulation if self._replays_book else GrowingSimulation
            self._simulation = simulation = kind(make_plan(config, data))
            self._files.enter_context(self._outputs.written_from(simulation))
            simulation.start()
            self._played_ms = simulation.plan.span.start_ms
        else:
            self._simulation.extend(data, end_ms)
        self._simulation.play(self._played_ms, end_ms)
        self._played_ms = end_ms
        self._tell_progress(self._simulation)

    def _tell_progress(self, simulation: GrowingSimulation) -> None:
        fills = simulation.exchange.fills[self._fills_told :][["leg", "time_ms", "side", "quantity", "price"]]
        for leg, time_ms, side, quantity, price in fills.tolist():
            verb, symbol = "bought" if side > 0 else "sold", simulation.link.managers[leg].instrument.symbol
            name = simulation.legs[leg].entry.name
            log.info(f"{format_time(time_ms)} {name} {verb} {quantity:.8g} {symbol} at {price:.8g}")
        self._fills_told += len(fills)
        log.info(f"{format_time(self._played_ms)} equity {simulation.link.managers[0].equity:.8g}")

    def finish(self) -> BacktestResult:
        """Play the unfinished minute, close what is open, and store the run."""
        self._recorder.land()
        if self._heard and not self.has_ended:
            self._play_until(bucket_start(max(heard.end_ms for heard in self._heard.values()), MINUTE_MS) + MINUTE_MS)
        if (simulation := self._simulation) is None:
            raise DataError("Nothing to trade on came from the stream, so there is no run to store.")
        simulation.stop()
        simulation.notes.append("This is a paper run on live data. No order was sent.")
        plan = simulation.plan
        plan.config = plan.config.model_copy(update={"end": format_time(plan.span.end_ms)})
        result = BacktestResult(record_of(simulation))
        result.store(self._warehouse)
        return result

    def close(self) -> None:
        """Keep what was received and logged, however the run has ended."""
        with self._files:
            self._recorder.land()


def trade_on_paper(
    warehouse: Warehouse,
    config: RunConfig | Mapping[str, Any] | str | os.PathLike[str],
    *,
    seconds: float | None = None,
    stop: threading.Event | None = None,
    stream_url: str | None = None,
    base_url: str | None = None,
    outputs: Outputs | None = None,
) -> BacktestResult:
    """Trade a config, as `run_config` takes it, for `seconds` or until `stop` is set. It sends no orders."""
    config = BacktestEngine(warehouse).complete(config)
    with warehouse.connect(write=True):  # a file that cannot be written should say so now, not a minute later
        trader = PaperTrader(warehouse, config, outputs)
    feed = BinanceFeed(trader.instruments, stream_url=stream_url, base_url=base_url)
    stop, end = stop or threading.Event(), time.monotonic() + (math.inf if seconds is None else seconds)
    log.info(f"Trading {', '.join(map(str, trader.instruments))} on paper. Stop with Ctrl-C.")
    with closing(trader):
        with feed:
            while not stop.wait(_POLL_SECONDS) and time.monotonic() < end and not trader.has_ended:
                trader.add(feed.poll(0))
        trader.add(feed.poll(0))
        return trader.finish()
