"""Makes the instances of a Python strategy, and checks that a run can call them."""

from __future__ import annotations

import copy
import inspect
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakSet

from tapehouse.backtest.programs import CALLBACKS
from tapehouse.core.errors import StrategyError
from tapehouse.trading.strategy import Strategy

_METHODS = (*CALLBACKS, "signals", "on_start", "on_stop")
_CHECKED: WeakSet[type[Strategy]] = WeakSet()


def new_strategy(python: type[Strategy], params: Mapping[str, Any]) -> Strategy:
    """Its `__init__` already sees the parameters, and no two instances share a list."""
    own = {
        name: copy.deepcopy(value) if isinstance(value, list | dict | set | deque) else value
        for name, value in params.items()
    }
    strategy = python.__new__(python)
    set_params(strategy, own)
    if python.__init__ is not Strategy.__init__:
        if not _takes(initialise := getattr(strategy, "__init__"), 0):  # noqa: B009
            raise StrategyError(f"{python.__name__}.__init__ gets no arguments. Make them class attributes.")
        initialise()
        set_params(strategy, own)
    return strategy


def set_params(strategy: Strategy, params: Mapping[str, Any]) -> None:
    for name, value in params.items():
        setattr(strategy, name, value)  # to touch its __dict__ would slow every later use of its attributes


def check_callbacks(strategy: Strategy) -> None:
    if type(strategy) in _CHECKED:
        return
    name = type(strategy).__name__
    for method in filter(strategy.overrides, _METHODS):
        own, expected = getattr(strategy, method), inspect.signature(getattr(Strategy, method)).parameters
        if not _takes(own, len(expected) - 1):
            raise StrategyError(f"{name}.{method} must be written as {method}({', '.join(expected)}).")
        if inspect.iscoroutinefunction(own) or inspect.isgeneratorfunction(own):
            raise StrategyError(f"{name}.{method} would never run: it cannot be async, or yield.")
    _CHECKED.add(type(strategy))


def _takes(function: Callable[..., Any], argument_count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(argument_count))
    except TypeError:
        return False
    return True
