"""Keeps a sweep's trades in memory: all of them if they fit, and otherwise the minutes that its runs ask for."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tapehouse.core.market import Ints, Tape, TapeSource, column
from tapehouse.core.times import DAY_MS, MINUTE_MS

_TRADE = np.dtype([("time_ms", np.int64), ("price", float), ("quantity", float), ("is_buyer_maker", bool)])

_FIELDS = _TRADE.names or ()

MAX_TAPE_BYTES = 2**30
"""For all of a sweep's instruments."""


def tape_bytes(tapes: Sequence[Tape]) -> int:
    return sum(map(len, tapes)) * _TRADE.itemsize


def read_if_small(source: TapeSource, minutes_ms: Ints, max_bytes: int) -> TapeSource:
    """The trades of these minutes as one Tape, or `source` itself as soon as they promise to be too many."""
    days = np.split(minutes_ms, np.flatnonzero(np.diff(minutes_ms // DAY_MS)) + 1)
    parts: list[Tape] = []
    while (done := 2 ** len(parts) - 1) < len(days):
        if parts and tape_bytes(parts) / done * len(days) > max_bytes:
            return source
        parts.append(source.read(np.concatenate(days[done : 2 * done + 1])))
    return Tape(
        **{name: column(np.concatenate([vars(part)[name] for part in parts]), _TRADE[name]) for name in _FIELDS}
    )


def pack(tape: Tape) -> bytes:
    return np.rec.fromarrays([getattr(tape, name) for name in _FIELDS], _TRADE).tobytes()


def unpack(packed: bytes) -> Tape:
    trades = np.frombuffer(packed, _TRADE)
    return Tape(**{name: column(trades[name], _TRADE[name]) for name in _FIELDS})


class CachedTape:
    """Keeps minutes until it is full. Runs read in order of time, so to drop the oldest would never give a hit."""

    def __init__(self, source: TapeSource, max_bytes: int) -> None:
        self.source, self._max_bytes = source, max_bytes
        self._minutes: dict[int, bytes] = {}
        self._bytes = 0

    def read(self, minutes_ms: Ints) -> Tape:
        found = {minute: self._minutes.get(minute) for minute in minutes_ms.tolist()}
        if missing := [minute for minute, packed in found.items() if packed is None]:
            tape = self.source.read(column(missing, np.int64))
            packed, ends = pack(tape), tape.time_ms.searchsorted(np.add(missing, MINUTE_MS)) * _TRADE.itemsize
            read = {minute: packed[start:end] for minute, start, end in zip(missing, [0, *ends], ends, strict=False)}
            found |= read
            if self._bytes + len(packed) <= self._max_bytes:
                self._minutes |= read
                self._bytes += len(packed)
        return unpack(b"".join(filter(None, found.values())))
