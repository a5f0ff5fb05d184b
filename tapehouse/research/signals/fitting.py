"""Fits exit plans to signals, and says whether they show an edge."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tapehouse.core.errors import DataError, InputError
from tapehouse.core.terminal import Progress
from tapehouse.research.signals.calls import Call
from tapehouse.research.signals.candles import Candles
from tapehouse.research.signals.decisions import Rulebook, decide, rows_by
from tapehouse.research.signals.fitted import RELIABLE_TRADES, FittedPlan, Group, WalkForward
from tapehouse.research.signals.grid import Grid
from tapehouse.research.signals.replay import Course, reach_ms
from tapehouse.research.signals.results import statistics_of, trade
from tapehouse.research.signals.returns import Returns
from tapehouse.research.signals.selection import Selection
from tapehouse.research.signals.settings import Policy, Rules, SignalSettings

_ACCOUNT_LIMITS = ("target_drawdown", "target_drawdown_open", "open_positions_limiter", "close_by_margin")


def check_fit_settings(settings: SignalSettings) -> None:
    plain = SignalSettings()
    for name in _ACCOUNT_LIMITS:
        if getattr(settings, name) != getattr(plain, name):
            raise InputError(
                f"A fit judges each signal by itself, and {name} ties them together. Set it in a backtest."
            )


def fit_plan(
    name: str,
    calls: Sequence[Call],
    candles: Mapping[str, Candles],
    grid: Grid,
    settings: SignalSettings,
    progress: Progress,
) -> FittedPlan:
    courses = _courses(calls, candles)
    usable = [call for course in courses for call in course.calls]
    if len(usable) <= settings.folds:
        usable_calls = set(usable)
        causes = (f"\n{candles[call.symbol].cause(call)}" for call in calls if call not in usable_calls)
        raise DataError(
            f"A fit with {settings.folds} folds needs {settings.folds + 1} signals with candles, and {len(usable)} of "
            f"the {len(calls)} have them.{next(causes, '')}"
        )
    run_settings = settings.of_the_run.model_copy(update={"equity_interval": "1h"})
    selection = Selection(usable, Returns(courses, grid, run_settings, progress), settings.folds)
    choice, forward = selection.final, selection.walk_forward()
    rules = grid.rules(choice.overall, choice.vol_z_threshold)
    by_group = {key: grid.rules(group.number, choice.vol_z_threshold) for key, group in choice.groups.items()}

    decisions = decide(calls, candles, Rulebook(rules, "global", by_group, [Policy(allow=settings.allow)]))
    results, _ = trade([one for one in decisions if not one.dropped], candles, run_settings)
    statistics, traded = statistics_of(results), iter(results)
    is_reliable = statistics.overall.pnl.n >= RELIABLE_TRADES
    has_edge = is_reliable and forward.low is not None and forward.low > 0
    return FittedPlan(
        name=name,
        verdict=_verdict(has_edge, statistics.overall.pnl.n, forward),
        has_edge=has_edge,
        reliable=is_reliable,
        start_ms=min(call.time_ms for call in usable),
        end_ms=max(reach_ms(call, grid.longest_life) for call in usable),
        sets_tried=grid.size,
        score=choice.score,
        walk_forward=forward,
        rules=rules,
        groups=[Group(**key._asdict(), signals=choice.groups[key].signals, rules=own) for key, own in by_group.items()],
        policy=settings.policy,
        statistics=statistics,
        settings=settings.model_dump(
            mode="json", exclude_unset=True, exclude={*Rules.model_fields, *Policy.model_fields}
        ),
        history=[(one if one.dropped else next(traded)).to_json() for one in decisions],
    )


def _courses(calls: Sequence[Call], candles: Mapping[str, Candles]) -> list[Course]:
    """Of the calls that have candles."""
    courses = []
    for symbol, rows in rows_by(call.symbol for call in calls).items():
        if feed := candles[symbol].feed:
            course = Course(feed, [calls[row] for row in rows])
            if usable := [call for call, has_data in zip(course.calls, course.has_data, strict=True) if has_data]:
                courses.append(Course(feed, usable))
    return courses


def _verdict(has_edge: bool, trades: int, forward: WalkForward) -> str:
    verdict = "The calls show an edge." if has_edge else "The calls show no edge."
    if forward.mean is None:
        verdict += " No trade could be tested on later data."
    else:
        interval = "" if forward.low is None else f" (95% interval {forward.low:+.3%} to {forward.high:+.3%})"
        verdict += (
            f" With exits chosen on earlier calls alone, {forward.trades:,} trades made {forward.mean:+.3%} each after "
            f"costs{interval}."
        )
    if trades < RELIABLE_TRADES:
        verdict += f" The plan is unreliable: it rests on {trades} trades, and needs {RELIABLE_TRADES}."
    return verdict
