"""The look-ahead check of a SQL strategy."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import duckdb
import numpy as np

from tapehouse.backtest.lookahead import changed_bars, choose_cuts, describe_change, refusal, up_to
from tapehouse.backtest.sql.rows import SignalQuery, Timeline
from tapehouse.backtest.sql.sandbox import Sandbox
from tapehouse.core.errors import StrategyError
from tapehouse.core.market import Ints
from tapehouse.core.times import format_time
from tapehouse.trading.signals import Signals

# In opposite pairs: of a pair, one falls on each side of a tie.
_NUDGES = (1, -1, 3, -3, 5, -5, 7, -7)


def check_query(
    sandbox: Sandbox, query: SignalQuery, timelines: Sequence[Timeline], timeframe_ms: int, full: Sequence[Signals]
) -> None:
    """Raise LookAheadError unless the query, which gave `full`, gives the same with every table cut short."""
    final_ms = max(int(line.time_ms[-1]) for line in timelines)

    @cache
    def run(last_ms: int, nudge: int) -> list[Signals]:
        sandbox.cut(last_ms + timeframe_ms)
        sandbox.nudge(nudge)
        return query.run(last_ms)

    def not_from_ties(changed: Ints, leg: int, found: Signals, last_ms: int) -> Ints:
        """DuckDB orders a sum by the size of its input, so a comparison of equal sums may fall either way.

        Such a row, unlike one that needs the future, also changes when its inputs move in their eleventh digit.
        """
        for nudge in _NUDGES:
            for signals, end_ms in (found, last_ms), (full[leg], final_ms):
                if np.isin(changed, signals.bar).any():
                    changed = np.setdiff1d(changed, changed_bars(signals, run(end_ms, nudge)[leg]))
        return changed

    for last_ms in _cuts_ms(timelines, timeframe_ms, full, final_ms):
        expected = [
            up_to(signals, int(line.time_ms.searchsorted(last_ms, "right")) - 1)
            for signals, line in zip(full, timelines, strict=True)
        ]
        try:
            cut = run(last_ms, 0)
        except (duckdb.Error, StrategyError) as error:
            if not any(expected):
                continue  # nothing had been decided by then
            raise refusal("the result", "known", f"an error ({error})", last_ms) from None
        leaks = []
        for leg, (line, before, found) in enumerate(zip(timelines, expected, cut, strict=True)):
            if len(changed := changed_bars(before, found)):
                _require_repeatable(sandbox, query, final_ms + timeframe_ms, full)
                leaks += [(line.time_ms[bar], leg, bar) for bar in not_from_ties(changed, leg, found, last_ms)[:1]]
        if leaks:
            time_ms, leg, bar = min(leaks)
            subject = f"the {timelines[leg].instrument.symbol} signal at {format_time(time_ms)}"
            raise refusal(subject, *describe_change(expected[leg], cut[leg], bar), last_ms)


def _cuts_ms(timelines: Sequence[Timeline], timeframe_ms: int, full: Sequence[Signals], final_ms: int) -> list[int]:
    """The opening time of each cut's last bar, on one clock for all the instruments."""
    first_ms = min(int(line.time_ms[0]) for line in timelines)
    times_ms = np.concatenate([line.time_ms[signals.bar] for line, signals in zip(timelines, full, strict=True)])
    order = times_ms.argsort(stable=True)
    sides = np.concatenate([signals.side for signals in full])[order]
    cuts = choose_cuts((final_ms - first_ms) // timeframe_ms + 1, (times_ms[order] - first_ms) // timeframe_ms, sides)
    return [first_ms + cut * timeframe_ms for cut in cuts]


def _require_repeatable(sandbox: Sandbox, query: SignalQuery, end_ms: int, full: Sequence[Signals]) -> None:
    sandbox.cut(end_ms)
    sandbox.nudge(0)
    if any(len(changed_bars(first, again)) for first, again in zip(full, query.run(), strict=True)):
        raise StrategyError(
            "The query gives other signals each time that it runs, so it cannot be checked for look-ahead or "
            "repeated. In place of random(), use a hash such as hash(time) % 100."
        )
