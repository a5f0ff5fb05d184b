"""A config with its strategies and data loaded, on which any variant can be run, here or in a worker."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from tapehouse.analytics.metrics import compute_metrics, daily_returns
from tapehouse.analytics.result import BacktestResult
from tapehouse.backtest.config import RunConfig
from tapehouse.backtest.data import Feed, MarketData
from tapehouse.backtest.outcome import ledger_of, record_of
from tapehouse.backtest.plan import Plan, make_plan
from tapehouse.backtest.programs import Program
from tapehouse.backtest.simulation import Simulation, new_simulation
from tapehouse.core.errors import DataError, InputError, LookAheadError, StrategyError, TapehouseError
from tapehouse.core.market import Tape, TapeSource
from tapehouse.core.times import DAY_MS, format_time
from tapehouse.research.overfitting import block_sums
from tapehouse.research.paths import Variator
from tapehouse.research.tape_cache import MAX_TAPE_BYTES, CachedTape, tape_bytes
from tapehouse.research.trials import Period, Task, Trial, describe_params
from tapehouse.trading.gate_settings import ROLLING
from tapehouse.trading.reuse import ArrayCache, reusing

if TYPE_CHECKING:
    from tapehouse.warehouse.warehouse import Warehouse

_MAX_SHIPPED_TAPE_BYTES = 32 * 2**20
_MAX_SHIPPED_ROWS = 20_000_000
_CACHED_INDICATORS = 64
_LEAST_CACHE_BYTES = 48 * 2**20
_MOST_CACHE_BYTES = 256 * 2**20  # loky restarts a worker that has grown by 300 MB


class SweepJob:
    """`period` is all that it can run on. It downloads nothing, and reads no more bars."""

    def __init__(
        self,
        variator: Variator,
        feeds: Sequence[Feed],
        period: Period,
        warehouse: Warehouse | None,
        replays_book: bool = False,
    ) -> None:
        self.variator, self.period, self.warehouse = variator, period, warehouse
        self._hourly = variator.with_settings(equity_interval="1h")  # which gives the same metrics as finer rows
        self.feeds = [_with_cached_tape(feed, MAX_TAPE_BYTES // len(feeds)) for feed in feeds]
        self._data, self._replays_book = MarketData(warehouse, self.feeds), replays_book
        if replays_book:
            from tapehouse.backtest.book.data import BookData

            self._data = BookData(warehouse, self.feeds)
        wanted_bytes = _CACHED_INDICATORS * sum(feed.minutes.close.nbytes for feed in feeds)
        self._indicators: ArrayCache | None = ArrayCache(min(max(wanted_bytes, _LEAST_CACHE_BYTES), _MOST_CACHE_BYTES))

    def __reduce__(self) -> tuple[Any, ...]:
        feeds = list(map(_bare, self.feeds))
        return SweepJob, (self.variator, feeds, self.period, self.warehouse, self._replays_book)

    @property
    def config(self) -> RunConfig:
        return self.variator.config

    @property
    def programs(self) -> list[Program]:
        return [entry.strategy for entry in self.config.strategies]

    @property
    def calls_python(self) -> bool:
        is_called = any(program.is_called for program in self.programs)
        return is_called or self._replays_book or self.config.settings.has_gate

    def trial(self, task: Task) -> Trial:
        try:
            simulation = self.simulate(task)
        except LookAheadError as error:
            ran_with = f"\nIt ran with {describe_params(task.params)}." if task.params else ""
            raise LookAheadError(f"{error}{ran_with}") from None
        except MemoryError:
            raise
        except Exception as error:
            if isinstance(error.__cause__, MemoryError):
                raise MemoryError from None
            message = str(error) if isinstance(error, TapehouseError) else repr(error)
            return Trial(task.number, task.params, {}, error=message)
        ledger, plan = ledger_of(simulation), simulation.plan
        simulation.release()
        first_day = plan.span.start_ms // DAY_MS - task.period.start_ms // DAY_MS
        sums, squares = block_sums(daily_returns(ledger), first_day, task.period.days)
        return Trial(
            task.number,
            task.params,
            compute_metrics(ledger, [str(leg.history.instrument) for leg in simulation.legs]),
            [instrument.symbol for instrument in plan.feeds],
            sorted({name for entry in plan.entries for name in (entry.name, entry.program.name)}),
            sums.tolist(),
            squares.tolist(),
        )

    def simulate(self, task: Task) -> Simulation:
        """With hourly equity rows."""

        def run(indicators: ArrayCache | None) -> Simulation:
            simulation = new_simulation(self._plan(self._hourly, task.params, task.period), check=task.check)
            with reusing(indicators):
                simulation.run()
            return simulation

        if self._indicators is None:
            return run(None)
        with suppress(StrategyError):
            return run(self._indicators)
        simulation = run(None)
        self._indicators = None  # the strategy writes into an indicator's array, which a shared one forbids
        return simulation

    def backtest(self, params: Mapping[str, Any], period: Period) -> BacktestResult:
        simulation = new_simulation(self._plan(self.variator, params, period))
        simulation.run()
        return BacktestResult(record_of(simulation))

    def _plan(self, variator: Variator, params: Mapping[str, Any], period: Period) -> Plan:
        plan = make_plan(variator.variant(params, **_dates_of(period)), self._data)
        for entry in plan.entries:
            is_short = any(held.from_ms < plan.feeds[one].span.start_ms for one, held in entry.histories.items())
            if is_short and (self.config.start or entry.config.start):
                raise DataError("Its warm-up is longer than at the ends of the ranges. Set warmup_days to cover it.")
        return plan

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        digests: dict[str, str] = {}
        for feed in self.feeds:
            digests |= feed.fingerprint(feed.span)
        for program in self.programs:
            digests |= program.sql.fingerprint(self.period.end_ms, self.warehouse) if program.sql else {}
        return digests

    def for_another_machine(self, remote: Callable[[TapeSource], TapeSource]) -> SweepJob:
        """A twin that opens no file. `remote` gives the stand-in for trades that are too many to send."""
        if self._replays_book or self.config.settings.model not in (None, ROLLING):
            needed = "order book" if self._replays_book else "model"
            raise InputError(f"The {needed} is in the warehouse, which a cluster cannot see. Leave out --scheduler.")
        entries = []
        for entry in self.config.strategies:
            if sql := entry.strategy.sql:
                if not (carrying := sql.carrying_its_tables(self.warehouse, self.period.end_ms, _MAX_SHIPPED_ROWS)):
                    raise InputError(
                        f"{sql.name} reads over {_MAX_SHIPPED_ROWS:,} rows of the warehouse, too many to send to a "
                        "cluster. Read `bars` alone, or leave out --scheduler."
                    )
                entry = entry.model_copy(update={"strategy": replace(entry.strategy, code=carrying)})
            entries.append(entry)
        is_small = (
            tape_bytes([feed.tape for feed in self.feeds if isinstance(feed.tape, Tape)]) <= _MAX_SHIPPED_TAPE_BYTES
        )
        feeds = [
            feed
            if feed.tape is None or (is_small and isinstance(feed.tape, Tape))
            else replace(feed, tape=remote(feed.tape))
            for feed in self.feeds
        ]
        return SweepJob(Variator(self.config.model_copy(update={"strategies": entries})), feeds, self.period, None)


@lru_cache
def _dates_of(period: Period) -> Mapping[str, str]:
    return {"start": format_time(period.start_ms), "end": format_time(period.end_ms)}


def _with_cached_tape(feed: Feed, max_bytes: int) -> Feed:
    if feed.tape is None or isinstance(feed.tape, Tape):
        return feed
    return replace(feed, tape=CachedTape(feed.tape, max_bytes))


def _bare(feed: Feed) -> Feed:
    """Without what was worked out or read since it was loaded."""
    return replace(feed, tape=feed.tape.source if isinstance(feed.tape, CachedTape) else feed.tape)
