"""Lets the runs of a sweep share indicators. Outside `reusing`, nothing is kept."""

from __future__ import annotations

import random
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

import numpy as np

from tapehouse.core.market import Bars

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_LEAST_BYTES_AN_ENTRY = 2**16  # which bounds their number


class _Entry(NamedTuple):
    result: Any
    size: int
    inputs: object
    """Kept alive with the result, so that the addresses in its key stay theirs."""


class ArrayCache:
    """Keeps results, read-only, within a bound. Threads may share it."""

    def __init__(self, max_bytes: int) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        self._free_bytes = max_bytes
        self._lock = threading.Lock()
        self._chance = random.Random(0)

    def get(self, key: Hashable, compute: Callable[[], _Result], inputs: object = None) -> _Result:
        if entry := self._entries.get(key):
            return cast("_Result", entry.result)
        result = compute()
        arrays = [one for one in (result if isinstance(result, tuple) else [result]) if isinstance(one, np.ndarray)]
        for array in arrays:
            array.flags.writeable = False
        self._keep(key, _Entry(result, max(sum(array.nbytes for array in arrays), _LEAST_BYTES_AN_ENTRY), inputs))
        return result

    def _keep(self, key: Hashable, entry: _Entry) -> None:
        with self._lock:
            if self._entries.setdefault(key, entry) is entry:
                self._free_bytes -= entry.size
            while self._free_bytes < 0:
                # At random: a grid walks its last axis in a cycle, so the oldest entry is the next one wanted.
                self._free_bytes += self._entries.pop(self._chance.choice(list(self._entries))).size


_cache: ContextVar[ArrayCache | None] = ContextVar("cache", default=None)


def shared_cache() -> ArrayCache | None:
    return _cache.get()


@contextmanager
def reusing(cache: ArrayCache | None) -> Iterator[None]:
    token = _cache.set(cache)
    try:
        yield
    finally:
        _cache.reset(token)


def reused(indicator: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """For a pure function of bars, read-only arrays, numbers and text."""

    @wraps(indicator)
    def reusing_indicator(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        if (cache := _cache.get()) is None:
            return indicator(*arguments, **options)

        def compute() -> _Result:
            with reusing(None):  # the indicators that it calls must give it arrays of its own
                return indicator(*arguments, **options)

        inputs = (*arguments, *options.values())
        identities = tuple(map(_identity, inputs))
        return compute() if None in identities else cache.get((indicator, identities, *options), compute, inputs)

    return reusing_indicator


def _identity(value: object) -> Hashable:
    """None for what may change."""
    if isinstance(value, Bars):
        return tuple(map(_identity, (value.open, value.high, value.low, value.close, value.volume)))
    if isinstance(value, np.ndarray):
        return None if value.flags.writeable else (value.ctypes.data, value.shape, value.strides, value.dtype)
    return repr(value) if isinstance(value, int | float | str) else None
