"""Asks SQL and vectorised strategies for all of their decisions, ahead of the run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tapehouse.backtest.legs import RunLeg
from tapehouse.backtest.lookahead import check_signals
from tapehouse.backtest.plan import Plan
from tapehouse.core.errors import StrategyError
from tapehouse.core.market import Bars, Ints
from tapehouse.trading.signals import Signals
from tapehouse.trading.strategy import Strategy


class Decided(NamedTuple):
    """A leg's signals on the bars at which it may decide, and the time of each."""

    leg: int
    signals: Signals
    times_ms: Ints


def decide_ahead(plan: Plan, legs: Sequence[RunLeg], *, check: bool) -> Iterator[Decided]:
    for entry in plan.entries:
        own = {index: leg for index, leg in enumerate(legs) if leg.entry is entry and leg.is_own}
        tables: Sequence[Signals | None]
        if sql := entry.program.sql:
            histories = [leg.history for leg in own.values()]
            tables = sql.signals(entry.params, histories, entry.timeframe_ms, plan.data.warehouse, check=check)
        else:
            tables = [_vectorised(leg, check) for leg in own.values()]
        for (index, leg), signals in zip(own.items(), tables, strict=True):
            if signals is not None:
                allowed = signals[slice(*signals.bar.searchsorted([leg.rows.start, leg.rows.stop]))]
                yield Decided(index, allowed, leg.bars.time_ms[allowed.bar] + entry.timeframe_ms)


def _vectorised(leg: RunLeg, check: bool) -> Signals | None:
    if leg.strategy is None or not leg.strategy.overrides("signals"):
        return None
    decide = partial(_sound_signals, leg.strategy, leg.entry.name)
    signals = decide(leg.bars)
    if (np.abs(signals.side) > 1).any():
        raise StrategyError(f"{leg.entry.name}.signals must give each side as 1 (long), -1 (short) or 0 (flat).")
    if check:
        check_signals(decide, leg.bars, signals)
    return signals


def _sound_signals(strategy: Strategy, name: str, bars: Bars) -> Signals:
    signals = strategy.signals(bars)
    if not isinstance(signals, Signals):
        raise StrategyError(f"{name}.signals must return Signals, such as Signals.where(long=…).")
    rows = signals.bar
    if len(rows) and (rows[0] < 0 or rows[-1] >= len(bars) or (rows[1:] < rows[:-1]).any()):
        raise StrategyError(f"{name}.signals must give ascending bars, from 0 to {len(bars) - 1}.")
    return signals
