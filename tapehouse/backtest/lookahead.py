"""Refuses look-ahead: decide again on history cut short or changed, and see whether any earlier decision changes."""

from __future__ import annotations

import random
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tapehouse.core.errors import LookAheadError
from tapehouse.core.market import Bars, Bools, Ints
from tapehouse.core.times import format_time
from tapehouse.trading.signals import SIDES, Signals

ADVICE = (
    "A decision may use only what is known at its bar's close. Look for a lead or negative shift, a centred or "
    "whole-history statistic, a longer bar joined by its opening time, or a ranking whose ties nothing breaks."
)
FUTURE_BARS = 2000  # that follow a signal, where the future is changed
# A cut costs as much as the history before it, so in a long one most fall just after the first decision.
_SHORT_HISTORY_ROWS = 100_000
_CUTS_ACROSS_A_SHORT_HISTORY = 4  # on signals, and as many off them
_EARLY_BARS = 2000
_EARLY_SHARE = 1 / 200
_LATE_SHARE = 1 / 5
_CUTS_ON_SIGNALS = 8
_CUTS_BEFORE_SIGNALS = 3
_CUTS_ANYWHERE = 8
_CUTS_ON_A_LATE_SIDE = 4
_CRASH, _RALLY = 0.8, 1.25
_TOLERANCE = 1e-9
_SIDE_NAMES = {side: name for name, side in SIDES.items()}


def check_signals(decide: Callable[[Bars], Signals], bars: Bars, full: Signals) -> None:
    """Raise LookAheadError unless `decide`, which gave `full` on all of `bars`, gives the same on less of them."""

    def compare(found: Signals | None, last: int, factor: float | None = None) -> None:
        if found is not None and len(changed := changed_bars(expected := up_to(full, last), up_to(found, last))):
            subject = f"the signal at {format_time(bars.time_ms[changed[0]])}"
            raise refusal(subject, *describe_change(expected, found, changed[0]), bars.time_ms[last], factor)

    # A column that warms up late is a branch of its own, as a side is.
    warm_columns = sum(np.logical_or.accumulate(values == values) for values in full.columns.values())
    for last in choose_cuts(len(bars), full.bar, full.side + len(SIDES) * warm_columns):
        compare(_on_cut(decide, bars, last, is_warm=len(full) > 0 and last >= full.bar[0]), last)
    # A filter that drops the trades which will lose leaves no signal to cut on, but gives itself away on this one.
    for side, factor in ((SIDES["long"], _CRASH), (SIDES["short"], _RALLY)):
        for last in full.bar[full.side == side][:1].tolist():
            compare(_on_other_future(decide, bars, last, factor), last, factor)


def check_indicator(compute: Callable[[Bars], NDArray[Any]], bars: Bars, full: NDArray[Any], name: str) -> None:
    """The same for an indicator, whose values run along the last axis, one a bar."""

    def compare(found: NDArray[Any] | None, last: int, factor: float | None = None) -> None:
        if found is None or found.shape[:-1] != full.shape[:-1] or found.shape[-1:] != (_length(bars, last, factor),):
            return  # its window is longer than this history
        expected, found = full[..., : last + 1], found[..., : last + 1]
        if (is_changed := differs(expected, found)).any():
            bar = is_changed.reshape(-1, last + 1).any(axis=0).argmax()
            subject = f"{name} at {format_time(bars.time_ms[bar])}"
            raise refusal(subject, str(expected[..., bar]), str(found[..., bar]), bars.time_ms[last], factor)

    # Its signals are the bars on which it changes: one of True and False never shows where it has warmed up.
    changes = _changes(full)
    for last in choose_cuts(len(bars), changes, np.zeros(len(changes), np.int8), late_share=1):
        compare(_on_cut(compute, bars, last, is_warm=len(changes) > 0 and last >= changes[0]), last)
    for last, factor in product(changes[:2].tolist(), (_CRASH, _RALLY)):
        compare(_on_other_future(compute, bars, last, factor), last, factor)


def choose_cuts(
    bar_count: int, signal_bars: Ints, sides: Ints, *, width: int = 1, late_share: float = _LATE_SHARE
) -> list[int]:
    """The last bar of each cut history, ascending and seeded.

    A cut on a signal shows one that needs the future. A cut elsewhere shows one that the future takes back.
    Each bar has `width` rows. One cut is on the last signal within `late_share` of the history.
    """
    chance = random.Random(bar_count)
    first = int(signal_bars[0]) if len(signal_bars) else 0
    early_end = min(bar_count, first + max(_EARLY_BARS, int(bar_count * _EARLY_SHARE)))
    early_count = max(int(signal_bars.searchsorted(early_end)), _CUTS_ON_SIGNALS)
    early_signals = signal_bars[:early_count].tolist()

    def some(bars: range | list[int], count: int) -> list[int]:
        return chance.sample(bars, min(count, len(bars)))

    cuts = some(early_signals, _CUTS_ON_SIGNALS)
    cuts += [bar - 1 for bar in some(early_signals, _CUTS_BEFORE_SIGNALS)]
    cuts += some(range(first, early_end), _CUTS_ANYWHERE + max(0, _CUTS_ON_SIGNALS - len(early_signals)))
    cuts += some(range(first), 2)
    # Each side may come from a branch of its own.
    for first_row in np.unique(sides, return_index=True)[1]:
        is_late = signal_bars[first_row] >= early_end
        cuts += signal_bars[sides == sides[first_row]][: _CUTS_ON_A_LATE_SIDE if is_late else 1].tolist()
    if bar_count * width <= _SHORT_HISTORY_ROWS:
        cuts += signal_bars[some(range(len(signal_bars)), _CUTS_ACROSS_A_SHORT_HISTORY)].tolist()
        cuts += some(range(bar_count), _CUTS_ACROSS_A_SHORT_HISTORY)
        late_share = 1
    late = int((bar_count - 2) * late_share)
    cuts += signal_bars[: signal_bars.searchsorted(late, "right")][-1:].tolist() or [late]
    return sorted({cut for cut in cuts if 0 <= cut < bar_count - 1})


def up_to(signals: Signals, last_bar: int) -> Signals:
    return signals[: signals.bar.searchsorted(last_bar, "right")]


def changed_bars(first: Signals, second: Signals) -> Ints:
    """The bars on which two signal tables differ by more than rounding."""
    lone = first.bar[:0]
    if _as_bytes(first) == _as_bytes(second):
        return lone
    if not np.array_equal(first.bar, second.bar):
        lone = np.setxor1d(first.bar, second.bar)
        first, second = first[~np.isin(first.bar, lone)], second[~np.isin(second.bar, lone)]
    is_changed = first.side != second.side
    for name in first.columns.keys() | second.columns.keys():
        is_changed |= differs(_column(first, name), _column(second, name))
    return np.union1d(lone, first.bar[is_changed]) if is_changed.any() else lone


def _as_bytes(signals: Signals) -> list[object]:
    """Equal for the usual case of tables that are the same to the bit, at a tenth of the cost of comparing them."""
    arrays = (signals.bar, signals.side, *signals.columns.values())
    return [*signals.columns, *(values.tobytes() for values in arrays)]


def describe_change(first: Signals, second: Signals, bar: int) -> tuple[str, str]:
    """What each table holds for one of their `changed_bars`."""
    one, other = first[first.bar == bar], second[second.bar == bar]
    if len(one) and len(other):
        for name in (*one.columns, *other.columns):
            if one.side[0] == other.side[0] and differs(_column(one, name), _column(other, name)).any():
                return f"{name} {_column(one, name)[0]}", f"{name} {_column(other, name)[0]}"
    before, after = (_SIDE_NAMES[row.side[0]] if len(row) else "absent" for row in (one, other))
    return before, after


def refusal(
    subject: str, with_all: str, with_cut: str, last_bar_ms: int, factor: float | None = None
) -> LookAheadError:
    change = f"prices move by {factor - 1:+.0%} after" if factor else "history ends with"
    return LookAheadError(
        f"Refused for look-ahead: {subject} is {with_all} with all of history, but {with_cut} when {change} "
        f"the bar of {format_time(last_bar_ms)}.\n{ADVICE}"
    )


def _on_cut(function: Callable[[Bars], Any], bars: Bars, last: int, *, is_warm: bool) -> Any:
    try:
        return function(bars[: last + 1])
    except Exception as error:
        if not is_warm:
            return None  # such as a window longer than the history: nothing had been decided by then
        raise refusal("the result", "known", f"an error ({error})", bars.time_ms[last]) from error


def _on_other_future(function: Callable[[Bars], Any], bars: Bars, last: int, factor: float) -> Any:
    """With the prices after `last` multiplied by `factor`."""
    part = bars[: _length(bars, last, factor)]
    factors = np.ones(len(part))
    factors[last + 1 :] = factor
    open, high, low, close = (prices * factors for prices in (part.open, part.high, part.low, part.close))
    other = Bars(part.time_ms, open, high, low, close, part.volume, part.read_flow)
    return _on_cut(function, other, len(other) - 1, is_warm=False)  # it may rightly reject such prices


def _length(bars: Bars, last: int, factor: float | None) -> int:
    """Of a history that is cut after `last` or, with a `factor`, changed after it."""
    return min(len(bars), last + (FUTURE_BARS if factor else 1))


def _changes(values: NDArray[Any]) -> Ints:
    earlier, later = values[..., :-1], values[..., 1:]
    is_other = (earlier != later) & ((earlier == earlier) | (later == later))
    return np.flatnonzero(is_other.any(axis=tuple(range(values.ndim - 1)))) + 1


def _column(signals: Signals, name: str) -> NDArray[Any]:
    return signals.columns[name] if name in signals.columns else np.full(len(signals), np.nan)


def differs(first: NDArray[Any], second: NDArray[Any]) -> Bools:
    """Where two columns differ by more than rounding. NaN equals NaN."""
    is_other: Bools = first != second
    if is_other.any():
        is_other &= (first == first) | (second == second)
        if first.dtype.kind == second.dtype.kind == "f" and is_other.any():
            # A difference of large numbers is noisy against the column's usual size, not against its own.
            sizes = np.abs(first[np.isfinite(first)])
            usual = np.median(sizes) if len(sizes) else 0.0
            is_other &= ~np.isclose(first, second, rtol=_TOLERANCE, atol=_TOLERANCE * max(usual, 1e-3))
    return is_other
