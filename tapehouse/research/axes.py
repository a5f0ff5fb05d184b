"""From a `[sweep]` table to the axes of a grid. Every path and value is checked here, before anything runs."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import Any

from tapehouse.backtest.data import MarketData
from tapehouse.backtest.sweep_settings import SweepSettings
from tapehouse.core.errors import InputError
from tapehouse.research.paths import ALONE, SYMBOLS, Variator
from tapehouse.research.space import Axis, parse_values


def make_axes(variator: Variator, settings: SweepSettings, data: MarketData) -> list[Axis]:
    _refuse_overlaps(variator, list(settings.vary))
    axes = [_axis(variator, path, parse_values(path, given), data) for path, given in settings.vary.items()]
    if settings.unique_symbols:
        dealt = [axis for axis in axes if is_of_symbols(variator, axis) and len(variator.places(axis.path)) > 1]
        if not dealt or settings.each_strategy:
            raise InputError("unique_symbols needs several strategies that run together, and --vary symbol=A,B,C.")
        [axis], count = dealt, len(variator.config.strategies)
        if count > axis.size:
            raise InputError(f"{count} strategies need as many different symbols, and {axis.path} has {axis.size}.")
        axes[axes.index(axis)] = Axis(axis.path, axis.choices, pick=count)
    if settings.each_strategy:
        axes.insert(0, Axis(ALONE, [entry.name for entry in variator.config.strategies]))
    return axes


def is_of_symbols(variator: Variator, axis: Axis) -> bool:
    return axis.path != ALONE and variator.places(axis.path)[0].keys == SYMBOLS


def _axis(variator: Variator, path: str, values: Sequence[Any], data: MarketData) -> Axis:
    strategy, keys = variator.places(path)[0]
    if keys == SYMBOLS and strategy is not None:
        found = data.instruments(list(map(str, values)), variator.config.strategies[strategy].exchange)
        typed = [instrument.symbol for instrument in found]
    else:
        typed = [variator.typed(path, value) for value in values]
    return Axis(path, list({repr(value): value for value in typed}.values()))


def _refuse_overlaps(variator: Variator, paths: Sequence[str]) -> None:
    places = [(path, (place.strategy, *place.keys)) for path in paths for place in variator.places(path)]
    for (path, place), (other_path, other) in combinations(places, 2):
        if place[: len(other)] == other[: len(place)]:
            raise InputError(f"{path} and {other_path} vary the same setting. Keep one of them.")
