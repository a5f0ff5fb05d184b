"""A run's legs: each strategy on each of its instruments, and when and how it may trade."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tapehouse.backtest.account import Terms
from tapehouse.backtest.exchange.driver import LegTerms
from tapehouse.backtest.exchange.state import NEVER
from tapehouse.backtest.plan import Entry, Plan
from tapehouse.core.instrument import Instrument
from tapehouse.core.ledger import ExitReason
from tapehouse.core.market import Bars
from tapehouse.core.times import DAY_MS, MINUTE_MS
from tapehouse.trading.history import History
from tapehouse.trading.resample import MAX_PADDED_MINUTES
from tapehouse.trading.strategy import Strategy
from tapehouse.warehouse.spans import Span


@dataclass
class RunLeg:
    """One strategy on one instrument. `strategy` is None for SQL, and for the desk of another symbol."""

    entry: Entry
    history: History
    strategy: Strategy | None
    is_own: bool
    rows: range
    """The bars at whose close it may decide."""
    window: Span

    @property
    def bars(self) -> Bars:
        return self.history.bars(self.entry.timeframe_ms)


def make_legs(plan: Plan) -> Iterator[RunLeg]:
    """Each own leg is followed by those of the strategy's other symbols."""
    for entry in plan.entries:
        strategies, window = entry.new_strategies(), entry.window.clipped(plan.span)
        for index, instrument in enumerate(entry.instruments):
            history, strategy = entry.histories[instrument], strategies[index] if strategies else None
            own = RunLeg(entry, history, strategy, True, decision_rows(plan, entry, history), window)
            yield own
            for other in entry.others.values():
                if other != instrument:
                    yield replace(own, history=entry.histories[other], strategy=None, is_own=False)


def decision_rows(plan: Plan, entry: Entry, history: History) -> range:
    window = entry.window.clipped(plan.span)
    time_ms, timeframe_ms = history.bars(entry.timeframe_ms).time_ms, entry.timeframe_ms
    warm_ms = int(history.minutes.time_ms[0]) + round(plan.settings.warmup_days * DAY_MS)
    first = int(time_ms.searchsorted(max(window.start_ms, warm_ms) - timeframe_ms, "right"))
    last_ms = int(history.minutes.time_ms[-1]) + MINUTE_MS
    end = int(time_ms.searchsorted(min(window.end_ms, last_ms) - timeframe_ms, "right"))
    return range(min(max(first, entry.warmup_bars), end), end)


def leg_terms(plan: Plan, legs: Sequence[RunLeg], markets: Mapping[Instrument, Terms]) -> Iterator[LegTerms]:
    settings, span = plan.settings, plan.span
    share = settings.size_pct / 100 / sum(leg.is_own for leg in legs)
    market_of = {instrument: index for index, instrument in enumerate(markets)}
    first_legs: dict[Instrument, int] = {}
    for index, leg in enumerate(legs):
        listed, sides, time_ms = leg.history.instrument, leg.entry.config.sides, leg.history.minutes.time_ms
        last_ms = int(time_ms[-1]) + MINUTE_MS if len(time_ms) else span.start_ms
        end_ms, reason = leg.window.end_ms, ExitReason.END_OF_WINDOW
        if last_ms < end_ms - MAX_PADDED_MINUTES * MINUTE_MS:
            end_ms, reason = last_ms, ExitReason.DELISTED
        yield LegTerms(
            market_of[listed],
            first_legs.setdefault(listed, index) if settings.netting == "account" else index,
            share * (leg.entry.program.python or Strategy).size_scale,
            Span(leg.window.start_ms, end_ms if end_ms < span.end_ms else NEVER),
            reason,
            may_buy=sides != "short",
            may_sell=sides != "long" and markets[listed].instrument.market != "spot",
        )
