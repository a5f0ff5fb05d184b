"""Python's hold on the compiled exchange: its memory, its data, and the buffers that it fills."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tapehouse.backtest.account import Terms
from tapehouse.backtest.exchange import state
from tapehouse.backtest.exchange.loop import run
from tapehouse.backtest.exchange.state import NEVER, TICKET, Action, Exchange, MarketFill, Stop, Ticket
from tapehouse.backtest.settings import Settings
from tapehouse.backtest.tape_reader import TapeReader
from tapehouse.core.errors import InputError
from tapehouse.core.ledger import EQUITY, FILL, TOTALS, TRADE, ExitReason, Ledger, PriceSource, Records
from tapehouse.core.market import Bars, column
from tapehouse.core.structs import Column, address_of, point, view_rows, zeroed
from tapehouse.core.times import HOUR_MS, MINUTE_MS, parse_timeframe
from tapehouse.warehouse.spans import Span

_FIRST_ROWS, _MOST_EQUITY_ROWS = 8, 50_000
_EQUITY_INTERVALS_MS = (MINUTE_MS, 5 * MINUTE_MS)
_NEEDS_TAPE, _BUFFER_FULL = Stop.NEEDS_TAPE.value, Stop.BUFFER_FULL.value


class LegTerms(NamedTuple):
    market: int
    owner: int
    share: float
    window: Span
    end_reason: ExitReason
    may_buy: bool
    may_sell: bool


class SimulatedExchange:
    """`state` is the kernel's own record, which Python may read at any time."""

    def __init__(
        self,
        markets: Sequence[Terms],
        legs: Sequence[LegTerms],
        settings: Settings,
        span: Span,
        balance: float,
        leverage: float,
    ) -> None:
        if len(markets) > state.MAX_MARKETS or len(legs) > state.MAX_LEGS:
            raise InputError(
                f"A run takes at most {state.MAX_MARKETS} instruments and {state.MAX_LEGS} pairs of strategy and "
                f"instrument; this one has {len(markets)} and {len(legs)}."
            )
        [x] = view_rows(Exchange, zeroed(Exchange))
        self.state = x
        self.address = address_of(x)
        self._arrays: dict[int, Records] = {}
        self.tickets: Sequence[Ticket] = ()
        self.has_ended: Sequence[int] = ()
        """That field of each ticket, which a market maker reads on every call."""
        x.balance = x.wallet = x.equity = balance
        x.now_ms = x.minute_ms = x.fill_ms = span.start_ms
        _set_rules(x.rules, settings, leverage, span)

        x.market_count, x.leg_count = len(markets), len(legs)
        self.readers: dict[int, TapeReader] = {}
        for index, terms in enumerate(markets):
            self._open_market(index, terms, settings, span)
        for leg, given in zip(x.legs, legs, strict=False):
            leg.market, leg.owner, leg.share, leg.end_reason = given.market, given.owner, given.share, given.end_reason
            leg.start_ms, leg.end_ms = given.window
            leg.may_buy, leg.may_sell = given.may_buy, given.may_sell

        self._hold(x.fills, np.zeros(_FIRST_ROWS, FILL))
        self._hold(x.trades, np.zeros(_FIRST_ROWS, TRADE))
        rows = min((span.end_ms - span.start_ms) // x.rules.equity_interval_ms, _MOST_EQUITY_ROWS)
        self._hold(x.rows, np.zeros(rows + _FIRST_ROWS, EQUITY))

    def _open_market(self, index: int, terms: Terms, settings: Settings, span: Span) -> None:
        market, instrument = self.state.markets[index], terms.instrument
        market.is_inverse = instrument.market == "inverse"
        unit = instrument.contract_size if market.is_inverse else 1.0
        market.tick_size, market.min_notional = instrument.tick_size, instrument.min_notional
        market.lot_size, market.min_size = instrument.lot_size * unit, instrument.min_quantity * unit
        market.contract_size, market.latency_ms = instrument.contract_size, settings.latency_ms
        market.wake_below, market.wake_above, market.wake_ms = -math.inf, math.inf, NEVER
        self.set_data(index, terms, settings, span)
        self._hold_column(market.series.tier_floor, [tier.floor for tier in instrument.margin_tiers])
        self._hold_column(market.series.tier_rate, [tier.rate for tier in instrument.margin_tiers])
        self._hold_column(market.series.tier_deduction, [tier.deduction for tier in instrument.margin_tiers])

    def set_data(self, index: int, terms: Terms, settings: Settings, span: Span) -> None:
        """Give a market its data from the run's start. A later call may add to the end of it."""
        market, tape = self.state.markets[index], terms.feed.tape if settings.intrabar == "tape" else None
        self.readers[index] = TapeReader(tape, terms.feed.tape_spans)
        market.tape.end_ms = NEVER if tape is None else 0
        self._set_minutes(index, terms.feed.minutes.between(*span), terms.feed.marks)
        self._hold_column(market.series.funding_ms, terms.funding.time_ms, np.int64)
        self._hold_column(market.series.funding_rate, terms.funding.value)
        self.state.due_ms = self.state.quiet_until_ms = 0

    def _set_minutes(self, market: int, minutes: Bars, marks: Bars | None) -> None:
        series = self.state.markets[market].series
        for name in ("time_ms", "open", "high", "low", "close", "volume"):
            self._hold(getattr(series, name), getattr(minutes, name))
        if marks is not None:
            rows = np.minimum(marks.time_ms.searchsorted(minutes.time_ms), len(marks) - 1)
            is_held = marks.time_ms[rows] == minutes.time_ms
            for name in ("open", "high", "low"):
                self._hold(getattr(series, f"mark_{name}"), np.where(is_held, getattr(marks, name)[rows], np.nan))

    def set_signals(self, requests: Records) -> None:
        """In order of time."""
        self._hold(self.state.signals, requests)
        self.state.next_signal = 0
        self._grow(self.state.trades, len(requests) + 64)
        self._grow(self.state.fills, 2 * len(requests) + 64)

    def _hold(self, target: Column, array: Records) -> None:
        self._arrays[address_of(target)] = array
        point(target, array)

    def _hold_column(self, target: Column, values: ArrayLike, dtype: DTypeLike = np.float64) -> None:
        self._hold(target, column(values, dtype))

    def _grow(self, target: Column, length: int) -> None:
        if length > target.length:
            old = self._arrays[address_of(target)]
            grown = np.zeros(length, old.dtype)
            grown.view(np.uint8)[: old.nbytes] = old.view(np.uint8)
            self._hold(target, grown)

    def make_tickets(self, count: int) -> None:
        if not self.tickets:
            self._hold(self.state.tickets, np.zeros(0, TICKET))
        self._grow(self.state.tickets, count)
        tickets = self._arrays[address_of(self.state.tickets)]
        self.tickets, self.has_ended = view_rows(Ticket, tickets), tickets["has_ended"].data

    def advance(self, until_ms: int) -> int:
        """Run until `until_ms`, or until there is news or the run has ended, and return which as a Stop."""
        while True:
            stop = run(self.address, until_ms)
            if stop == _NEEDS_TAPE:
                self._load_tape()
            elif stop == _BUFFER_FULL:
                self._make_room()
            else:
                return stop

    def _load_tape(self) -> None:
        x = self.state
        batch, reader = x.markets[x.subject].tape, self.readers[x.subject]
        batch.start_ms, batch.end_ms = reader.read(x.minute_ms)
        self._hold_column(batch.time_ms, reader.batch.time_ms, np.int64)
        self._hold_column(batch.price, reader.batch.price)
        self._hold_column(batch.quantity, reader.batch.quantity)
        self._hold_column(batch.is_buyer_maker, reader.batch.is_buyer_maker, bool)

    def _make_room(self) -> None:
        x = self.state
        spare = 4 * (x.order_pool.open + x.position_pool.open) + 64
        for buffer, count in ((x.fills, x.fill_count), (x.trades, x.trade_count)):
            if count + spare > buffer.length:
                self._grow(buffer, 2 * (count + spare))
        if x.row_count + 2 > x.rows.length:
            self._grow(x.rows, 2 * x.rows.length)

    @property
    def fills(self) -> Records:
        return self._arrays[address_of(self.state.fills)][: self.state.fill_count]

    @property
    def trades(self) -> Records:
        return self._arrays[address_of(self.state.trades)][: self.state.trade_count]

    def finish(self) -> None:
        """Close everything at the last prices."""
        x = self.state
        request = x.queue[x.queued]
        request.action, request.reason = Action.FINISH, ExitReason.END_OF_DATA
        x.queued, x.queue_ms = x.queued + 1, x.now_ms
        self.advance(x.now_ms)

    def ledger(self, buy_and_hold_return: float) -> Ledger:
        x, fills = self.state, self.fills
        for leg in range(x.leg_count):
            # A fill at a minute's close reads no tape, but where trades are held that close is the last of them.
            if (reader := self.readers[x.legs[leg].market]).is_useful:
                rows = np.flatnonzero((fills["source"] == PriceSource.BAR) & (fills["leg"] == leg))
                fills["source"][rows[reader.holds(fills["time_ms"][rows])]] = PriceSource.TAPE
        totals: Any = np.frombuffer(bytes(x.totals), TOTALS)[0]
        equity = self._arrays[address_of(x.rows)][: x.row_count]
        return Ledger(x.balance, self.trades, self.fills, equity, totals, buy_and_hold_return)


def _set_rules(rules: state.Rules, settings: Settings, leverage: float, span: Span) -> None:
    rules.taker_fee, rules.maker_fee, rules.slippage = settings.taker_fee, settings.maker_fee, settings.slippage
    rules.leverage, rules.risk_multiplier = leverage, settings.risk_multiplier
    rules.market_fill = MarketFill[settings.market_fill.upper()]
    rules.fills_on_touch = settings.limit_fill == "touch"
    rules.stops_at_trigger = settings.stop_fill == "trigger"
    rules.assumes_worst = settings.intrabar == "worst"
    rules.enters_zones_by_candle = settings.zone_entry == "candle"
    rules.caps_volume, rules.overlaps = settings.volume_cap, settings.overlap
    rules.liquidates = settings.liquidation and not settings.overlap
    rules.max_positions = settings.open_positions_limiter
    rules.drawdown_limit = settings.target_drawdown / 100
    rules.open_drawdown_limit = settings.target_drawdown_open / 100

    cut = settings.close_by_margin
    if cut.profit > 1 or cut.loss < 1:
        rules.cut_share, rules.cuts_each = cut.size, cut.each
        rules.cut_above = cut.profit if cut.profit > 1 else math.inf
        rules.cut_below = cut.loss if cut.loss < 1 else -math.inf

    fitting = (one for one in _EQUITY_INTERVALS_MS if span.end_ms - span.start_ms <= one * _MOST_EQUITY_ROWS)
    interval = settings.equity_interval
    rules.equity_interval_ms = parse_timeframe(interval) if interval else next(fitting, HOUR_MS)
