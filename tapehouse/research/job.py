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
from tapehouse.core.errors import DataError, LookAheadError, StrategyError, TapehouseError
from tapehouse.core.market import Tape
from tapehouse.core.times import DAY_MS, format_time
from tapehouse.research.overfitting import block_sums
from tapehouse.research.paths import Variator
from tapehouse.research.tape_cache import MAX_TAPE_BYTES, CachedTape
from tapehouse.research.trials import Task, Trial, describe_params
from tapehouse.trading.reuse import ArrayCache, reusing
from tapehouse.warehouse.spans import Span

if TYPE_CHECKING:
    from tapehouse.analytics.learning.storage import StoredModel
    from tapehouse.warehouse.warehouse import Warehouse

_CACHED_INDICATORS = 64
_LEAST_CACHE_BYTES = 48 * 2**20
_MOST_CACHE_BYTES = 256 * 2**20  # loky restarts a worker that has grown by 300 MB


class SweepJob:
    """`period` is all that it can run on. It downloads nothing, and reads no more bars."""

    def __init__(
        self,
        variator: Variator,
        feeds: Sequence[Feed],
        period: Span,
        warehouse: Warehouse | None,
        models: Mapping[str, StoredModel],
        new_data: Callable[[Warehouse | None, Sequence[Feed]], MarketData] = MarketData,
    ) -> None:
        """`new_data` is another class where the runs replay the order book."""
        self.variator, self.period, self.warehouse, self.new_data = variator, period, warehouse, new_data
        self._hourly = variator.with_settings(equity_interval="1h")  # which gives the same metrics as finer rows
        self.feeds = [_with_cached_tape(feed, MAX_TAPE_BYTES // len(feeds)) for feed in feeds]
        self.data = new_data(warehouse, self.feeds)
        self.data.models |= models
        wanted_bytes = _CACHED_INDICATORS * sum(feed.minutes.close.nbytes for feed in feeds)
        self._indicators: ArrayCache | None = ArrayCache(min(max(wanted_bytes, _LEAST_CACHE_BYTES), _MOST_CACHE_BYTES))

    def __reduce__(self) -> tuple[Any, ...]:
        feeds = list(map(_bare, self.feeds))
        return SweepJob, (self.variator, feeds, self.period, self.warehouse, self.data.models, self.new_data)

    @property
    def config(self) -> RunConfig:
        return self.variator.config

    @property
    def programs(self) -> list[Program]:
        return [entry.strategy for entry in self.config.strategies]

    @property
    def calls_python(self) -> bool:
        is_called = any(program.is_called for program in self.programs)
        return is_called or self.new_data is not MarketData or self.config.settings.has_gate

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
        daily = daily_returns(ledger)
        sums, squares = block_sums(daily, first_day, len(task.period.days()))
        return Trial(
            task.number,
            task.params,
            compute_metrics(ledger, [str(leg.history.instrument) for leg in simulation.legs], daily),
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

    def backtest(self, params: Mapping[str, Any], period: Span) -> BacktestResult:
        simulation = new_simulation(self._plan(self.variator, params, period))
        simulation.run()
        return BacktestResult(record_of(simulation))

    def _plan(self, variator: Variator, params: Mapping[str, Any], period: Span) -> Plan:
        plan = make_plan(variator.variant(params, **_dates_of(period)), self.data)
        for entry in plan.entries:
            is_short = any(held.from_ms < plan.feeds[one].span.start_ms for one, held in entry.histories.items())
            if is_short and (self.config.start or entry.config.start):
                raise DataError("Its warm-up is longer than at the ends of the ranges. Set warmup_days to cover it.")
        return plan

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        digests = {f"model {name}": model.digest for name, model in self.data.models.items()}
        for feed in self.feeds:
            digests |= feed.fingerprint(feed.span)
        for program in self.programs:
            digests |= program.sql.fingerprint(self.period.end_ms, self.warehouse) if program.sql else {}
        return digests


@lru_cache
def _dates_of(period: Span) -> Mapping[str, str]:
    return {"start": format_time(period.start_ms), "end": format_time(period.end_ms)}


def _with_cached_tape(feed: Feed, max_bytes: int) -> Feed:
    if feed.tape is None or isinstance(feed.tape, Tape):
        return feed
    return replace(feed, tape=CachedTape(feed.tape, max_bytes))


def _bare(feed: Feed) -> Feed:
    """Without what was worked out or read since it was loaded."""
    return replace(feed, tape=feed.tape.source if isinstance(feed.tape, CachedTape) else feed.tape)
