"""The net return of every signal under every set of a grid.

An exit plan's rules do not affect each other: its trade is that of whichever rule leaves first. So the exchange replays
each rule alone, and a grid costs the sum of its axes, not their product.
"""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np

from tapehouse.backtest.settings import Settings
from tapehouse.core.market import Bools, Floats, Ints
from tapehouse.core.terminal import Progress
from tapehouse.research.pool import usable_cores
from tapehouse.research.signals.grid import Grid
from tapehouse.research.signals.pressure import pressure_before, volume_zscore
from tapehouse.research.signals.replay import Course, Orders, replay
from tapehouse.research.signals.settings import Action, Rules
from tapehouse.research.tape_cache import CachedTape
from tapehouse.trading.exit_plan import ExitRules

_Terms: TypeAlias = tuple[tuple[str, float], ...]

_RULES = (("hard_stop",), ("trailing_take",), ("staleness_since_profit", "staleness_since_minutes"))
_TRADED: tuple[Action, ...] = ("enter", "tighten", "invert")
_CHUNK_VALUES = 100_000
_RULE_BITS = 20
_TAPE_BYTES = 2**29
# Returns are held in these steps, so that their sums are exact in any order, on any number of threads.
_STEP = 2.0**-34


class _Replays(NamedTuple):
    """A row for each single rule, and a column for each signal."""

    exit_ms: Ints
    net_pnl: Floats
    is_whole: Bools
    """It was entered, and not truncated."""


class Returns:
    """Signals are numbered through the courses, in their order."""

    def __init__(self, courses: Sequence[Course], grid: Grid, settings: Settings, progress: Progress) -> None:
        self.grid = grid
        self._lives = np.array([rules.stale_minutes for rules in grid.exits])
        self.volume_zscore = np.concatenate(
            [volume_zscore(course.feed.minutes, course.time_ms, grid.vol_baseline_window) for course in courses]
        )
        pressures = {
            window: np.concatenate(
                [pressure_before(one.feed.minutes, one.time_ms, one.side, window) for one in courses]
            )
            for window in {rules.cascade_window_minutes for rules in grid.squeezes}
        }
        is_squeezed = np.column_stack(
            [pressures[one.cascade_window_minutes] >= one.squeeze_threshold for one in grid.squeezes]
        )
        if_squeezed = np.array([rules.action(True) for rules in grid.squeezes])
        takes = {action: np.where(is_squeezed, if_squeezed == action, action == "enter") for action in _TRADED}
        self._takes = {action: mask for action, mask in takes.items() if action == "enter" or mask.any()}

        parts = {
            action: [self._parts(rules.tightened() if action == "tighten" else rules) for rules in grid.exits]
            for action in self._takes
        }
        singles = [part for own in parts.values() for by_rule in zip(*own, strict=True) for part in by_rule]
        # Stops come first, to win a tie. The other rules all leave at a close, where a tie pays the same.
        stops = [stop for stop, *_ in parts["enter"]]
        numbers = {terms: number for number, terms in enumerate(dict.fromkeys(stops + singles))}
        self._plans = {
            action: np.array([[numbers[part] for part in one] for one in own]) for action, own in parts.items()
        }
        self._replays = _replay_all(courses, list(numbers), "invert" in self._takes, settings, progress)

    def _parts(self, rules: Rules) -> list[_Terms]:
        """Each of a plan's rules alone, under the longest life, and last its own life alone."""
        life = self.grid.longest_life
        alone = [ExitRules(stale_minutes=life, **{name: getattr(rules, name) for name in names}) for names in _RULES]
        return [tuple(one.exit_terms().items()) for one in (*alone, ExitRules(stale_minutes=rules.stale_minutes))]

    def _trades(self, action: Action, exits: slice, signals: Ints) -> tuple[Floats, Bools]:
        """By exit plan and signal: the net return, and whether there was a whole trade."""
        replays = self._replays[-1 if action == "invert" else 1]
        *others, life = self._plans[action][exits].T
        # Each exit's time, with its rule's number in the low bits.
        order = (replays.exit_ms[:, signals] << _RULE_BITS) + np.arange(len(replays.exit_ms))[:, None]
        first = order[life]
        for rule in others:
            np.minimum(first, order[rule], out=first)
        net_pnl = np.take_along_axis(replays.net_pnl[:, signals], first & (2**_RULE_BITS - 1), axis=0)
        return net_pnl, replays.is_whole[:, signals][life]

    def totals(self, signals: Ints, clear_minutes: Floats) -> tuple[Floats, Floats]:
        """Each set's sum of returns and count of trades. A signal counts only for lives under its `clear_minutes`."""
        sums, counts = np.zeros((2, len(self.grid.exits), len(self.grid.squeezes)))
        chunk = _CHUNK_VALUES // len(self.grid.exits)
        for action, takes in self._takes.items():
            taken = signals[takes[signals].any(axis=1)]
            for first in range(0, len(taken), chunk):
                some = taken[first : first + chunk]
                net_pnl, is_whole = self._trades(action, slice(None), some)
                counted = (is_whole & (self._lives[:, None] < clear_minutes[some])).astype(float)
                weights = takes[some].astype(float)
                sums += (net_pnl * counted) @ weights
                counts += counted @ weights
        return sums.ravel(), counts.ravel()

    def of_set(self, number: int, signals: Ints) -> Floats:
        """NaN where the set makes no whole trade of the signal."""
        exits, squeeze = divmod(number, len(self.grid.squeezes))
        returns = np.full(len(signals), np.nan)
        for action, takes in self._takes.items():
            [net_pnl], [is_whole] = self._trades(action, slice(exits, exits + 1), signals)
            np.copyto(returns, net_pnl, where=takes[signals, squeeze] & is_whole)
        return returns


def _replay_all(
    courses: Sequence[Course], singles: list[_Terms], inverts: bool, settings: Settings, progress: Progress
) -> dict[int, _Replays]:
    """By the sign that the signals' sides are multiplied by."""
    ends = np.cumsum([len(course.calls) for course in courses])
    shape = (len(singles), ends[-1])
    replays = {
        sign: _Replays(np.zeros(shape, np.int64), np.zeros(shape), np.zeros(shape, bool))
        for sign in ((1, -1) if inverts else (1,))
    }

    def run(course: Course, end: int, sign: int, single: int) -> None:
        columns = {name: np.full(len(course.calls), float(value)) for name, value in singles[single]}
        orders = Orders(course, sign * course.side, columns)
        replay([orders], settings)
        outcomes, place = orders.outcomes, (single, slice(end - len(course.calls), end))
        replays[sign].exit_ms[place] = outcomes["exit_ms"]
        replays[sign].net_pnl[place] = np.rint(outcomes["net_pnl"] / _STEP) * _STEP
        replays[sign].is_whole[place] = outcomes["entered"] & ~outcomes["truncated"]

    with ThreadPoolExecutor(usable_cores()) as pool:
        for done, (course, end) in enumerate(zip(courses, ends, strict=True)):
            progress(done, len(courses), course.feed.instrument.symbol)
            if course.feed.tape:
                course = Course(replace(course.feed, tape=CachedTape(course.feed.tape, _TAPE_BYTES)), course.calls)
            list(pool.map(partial(run, course, end), *zip(*product(replays, range(len(singles))), strict=True)))
    return replays
