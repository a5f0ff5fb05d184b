"""Simulations whose data grows while they run, as a live feed's does."""

from __future__ import annotations

from dataclasses import replace

from tapehouse.backtest.account import terms_of
from tapehouse.backtest.book.simulation import BookSimulation
from tapehouse.backtest.data import MarketData
from tapehouse.backtest.legs import decision_rows
from tapehouse.backtest.programs import blaming_strategy
from tapehouse.backtest.simulation import Simulation
from tapehouse.core.book import NS_PER_MS
from tapehouse.warehouse.spans import Span


class GrowingSimulation(Simulation):
    """Its strategies and its account carry on, and end as they would have in one run over all of the data."""

    def extend(self, data: MarketData, end_ms: int) -> None:
        """Make ready to `play` from the plan's end to `end_ms`, on `data` that has loaded nothing yet."""
        plan, played_ms = self.plan, self.plan.span.end_ms
        plan.data, plan.span = data, Span(plan.span.start_ms, end_ms)
        data.load({listed: Span(feed.span.start_ms, end_ms) for listed, feed in plan.feeds.items()}, {})
        for market, listed in enumerate(self.markets):
            # An ingest meanwhile may have brought its rules, and so changed its key.
            [current] = data.instruments([listed.symbol], listed.exchange)
            plan.feeds[listed] = replace(data.feeds[current], instrument=listed)
            terms = terms_of(plan.feeds[listed], plan.settings, plan.span)
            self.markets[listed] = replace(terms, instrument=self.markets[listed].instrument)
            self.exchange.set_data(market, self.markets[listed], plan.settings, plan.span)
        for entry in plan.entries:
            entry.window = Span(entry.window.start_ms, end_ms)
            for listed, history in entry.histories.items():
                entry.histories[listed] = plan.feeds[listed].history(Span(history.from_ms, end_ms), history.orderflow)
        for leg in self.legs:
            leg.history, leg.window = leg.entry.histories[leg.history.instrument], leg.entry.window.clipped(plan.span)
        if self.gate is not None:
            self.gate.legs = [
                old._replace(history=leg.history) for old, leg in zip(self.gate.legs, self.legs, strict=True)
            ]
        with blaming_strategy(self.clock):
            self._decide_after(played_ms)

    def _decide_after(self, played_ms: int) -> None:
        self.schedules.clear()
        self._trade_calls.clear()
        all_rows = [decision_rows(self.plan, leg.entry, leg.history) for leg in self.legs]
        for index, (leg, rows) in enumerate(zip(self.legs, all_rows, strict=True)):
            first_new = int(leg.bars.time_ms.searchsorted(played_ms - leg.entry.timeframe_ms, "right"))
            leg.rows = range(min(max(rows.start, first_new), rows.stop), rows.stop)
            if leg.strategy is not None:
                for desk in leg.strategy._desks.values():
                    desk._seat.extend(leg.entry.histories[desk._seat.history.instrument])
                self._schedule(index, leg, leg.strategy)
        self._send_signals()
        for leg, rows in zip(self.legs, all_rows, strict=True):
            leg.rows = rows


class GrowingBookSimulation(GrowingSimulation, BookSimulation):
    def extend(self, data: MarketData, end_ms: int) -> None:
        super().extend(data.with_books, end_ms)
        self.exchange.replay.end_ms = end_ms

    def _horizon_ms(self, until_ms: int) -> int:
        """A minute closes once the slowest market has been heard, and the others have moved on by then."""
        return until_ms + self.exchange.replay.lag_ns // NS_PER_MS + 1
