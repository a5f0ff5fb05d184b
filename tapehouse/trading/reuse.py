"""Lets the runs of a sweep share indicators. Outside `reusing`, nothing is kept."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from tapehouse.core.market import Bars

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_MAX_BYTES = 256 * 2**20  # loky restarts a worker that has grown by 300 MB
_BYTES_AN_ENTRY = 1000


class ArrayCache:
    """Keeps the most recently used results, read-only, within a bound. Threads may share it; a pickled one is empty."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[Any, int, object]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayCache, ()

    def get(self, key: Hashable, compute: Callable[[], _Result], inputs: object = None) -> _Result:
        """`inputs` are kept alive with the result, so that the addresses in `key` stay theirs."""
        with self._lock:
            if entry := self._entries.get(key):
                self._entries.move_to_end(key)
        result: _Result
        if entry:
            result, *_ = entry
            return result
        result, size = compute(), _BYTES_AN_ENTRY
        for array in result if isinstance(result, tuple) else (result,):
            if isinstance(array, np.ndarray):
                array.flags.writeable = False
                size += array.nbytes
        with self._lock:
            self._bytes += 0 if key in self._entries else size
            self._entries[key] = result, size, inputs
            while self._bytes > _MAX_BYTES:
                _, (_, freed, _) = self._entries.popitem(last=False)
                self._bytes -= freed
        return result


_cache: ContextVar[ArrayCache | None] = ContextVar("cache", default=None)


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
