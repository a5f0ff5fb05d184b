"""The look-ahead check of a SQL strategy."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import product

import duckdb
import numpy as np

from tapehouse.backtest.lookahead import ADVICE, FUTURE_BARS, changed_bars, choose_cuts, describe_change, refusal, up_to
from tapehouse.backtest.sql.rows import SignalQuery, Timeline
from tapehouse.backtest.sql.sandbox import Distortion, Sandbox
from tapehouse.core.errors import LookAheadError, StrategyError
from tapehouse.core.market import Ints
from tapehouse.core.times import format_time
from tapehouse.trading.signals import SIDES, Signals

# In opposite pairs: of a pair, one falls on each side of a tie.
_NUDGES = tuple(Distortion(size, seed) for seed in (1, 3, 5, 7) for size in (1e-11, -1e-11))
_OTHER_FUTURES = (0.5, -0.5)


class LookAheadCheck:
    """Runs a query, which gave `full`, again with every table cut short."""

    def __init__(
        self, sandbox: Sandbox, query: SignalQuery, lines: Sequence[Timeline], timeframe_ms: int, full: list[Signals]
    ) -> None:
        self._sandbox, self._query, self._lines = sandbox, query, lines
        self._timeframe_ms, self._full = timeframe_ms, full
        self._first_ms = min(int(line.time_ms[0]) for line in lines if len(line.time_ms))
        self._final_ms = max(int(line.time_ms[-1]) for line in lines if len(line.time_ms))
        self._distortion: Distortion | None = None
        self._run = cache(self._run_afresh)

    def enforce(self, *, cuts_late: bool) -> None:
        """In a long history, a late cut costs as much as all the others."""
        for last_ms in self._cuts_ms(cuts_late):
            expected = [self._up_to(signals, leg, last_ms) for leg, signals in enumerate(self._full)]
            try:
                cut = self._run(last_ms, None)
            except (duckdb.Error, StrategyError) as error:
                if not any(expected):
                    continue  # nothing had been decided by then
                raise refusal("the result", "known", f"an error ({error})", last_ms) from None
            leaks = [
                (line.time_ms[bar], leg, bar)
                for leg, line in enumerate(self._lines)
                for bar in self._without_noise(changed_bars(expected[leg], cut[leg]), leg, last_ms)[:1]
            ]
            if leaks:
                time_ms, leg, bar = min(leaks)
                subject = f"the {self._lines[leg].instrument.symbol} signal at {format_time(time_ms)}"
                raise refusal(subject, *describe_change(expected[leg], cut[leg], bar), last_ms)
        if cuts_late:
            for side in (SIDES["long"], SIDES["short"]):
                self._try_other_futures(side)

    def _try_other_futures(self, side: int) -> None:
        """A filter that drops the trades which will lose leaves no row to cut on, but gives itself away on this one."""
        firsts = [
            (int(line.time_ms[bar]), leg, bar)
            for leg, (line, signals) in enumerate(zip(self._lines, self._full, strict=True))
            for bar in signals.bar[signals.side == side][:1]
        ]
        if not firsts:
            return
        time_ms, leg, bar = min(firsts)
        end_ms = min(time_ms + FUTURE_BARS * self._timeframe_ms, self._final_ms)
        futures = (Distortion(size, after_ms=time_ms + self._timeframe_ms) for size in _OTHER_FUTURES)
        try:
            one, other = (self._run(end_ms, future, time_ms)[leg] for future in futures)
        except (duckdb.Error, StrategyError):
            return  # a query may rightly reject such prices
        if bar in changed_bars(one, other):
            first, second = describe_change(one, other, bar)
            raise LookAheadError(
                f"Refused for look-ahead: the {self._lines[leg].instrument.symbol} signal at {format_time(time_ms)} is "
                f"{first} or {second}, depending on the prices after its bar.\n{ADVICE}"
            )

    def _without_noise(self, changed: Ints, leg: int, last_ms: int) -> Ints:
        """DuckDB orders a sum by the size of its input, so a comparison of equal sums may fall either way.

        Such a row, unlike one that needs the future, changes when its inputs move in their eleventh digit, and
        stays when later rows keep their number but not their values.
        """
        if not len(changed):
            return changed
        if any(map(len, map(changed_bars, self._full, self._run(self._final_ms, None)))):
            raise StrategyError(
                "The query gives other signals each time that it runs, so it cannot be checked for look-ahead or "
                "repeated. In place of random(), use a hash such as hash(time) % 100."
            )
        for size in _OTHER_FUTURES:
            with suppress(duckdb.Error, StrategyError):  # a query may rightly reject such prices
                other = self._run(self._final_ms, Distortion(size, after_ms=last_ms + self._timeframe_ms), last_ms)
                if np.isin(changed, changed_bars(self._full[leg], other[leg])).any():
                    return changed
        for nudge, end_ms in product(_NUDGES, (last_ms, self._final_ms)):
            plain = self._run(end_ms, None)[leg]
            if np.isin(changed, plain.bar).any():
                changed = np.setdiff1d(changed, changed_bars(plain, self._run(end_ms, nudge)[leg]))
        return changed

    def _run_afresh(self, last_ms: int, distortion: Distortion | None, rows_to_ms: int | None = None) -> list[Signals]:
        self._sandbox.cut(last_ms + self._timeframe_ms)
        if distortion != self._distortion:
            self._sandbox.distort(distortion)
            self._distortion = distortion
        return self._query.run(last_ms if rows_to_ms is None else rows_to_ms)

    def _up_to(self, signals: Signals, leg: int, last_ms: int) -> Signals:
        return up_to(signals, int(self._lines[leg].time_ms.searchsorted(last_ms, "right")) - 1)

    def _cuts_ms(self, cuts_late: bool) -> list[int]:
        """The opening time of each cut's last bar, on one clock for all the instruments."""
        times_ms = [line.time_ms[signals.bar] for line, signals in zip(self._lines, self._full, strict=True)]
        ticks = (np.concatenate(times_ms) - self._first_ms) // self._timeframe_ms
        sides, order = np.concatenate([signals.side for signals in self._full]), ticks.argsort(stable=True)
        count = (self._final_ms - self._first_ms) // self._timeframe_ms + 1
        cuts = choose_cuts(count, ticks[order], sides[order], width=len(self._lines), late_share=cuts_late)
        return [self._first_ms + cut * self._timeframe_ms for cut in cuts]
