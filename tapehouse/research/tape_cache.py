"""Trades that one run of a sweep has read, kept for the next."""

from __future__ import annotations

import numpy as np

from tapehouse.core.market import Ints, Tape, TapeSource, column
from tapehouse.core.times import MINUTE_MS

_TRADE = np.dtype([("time_ms", np.int64), ("price", float), ("quantity", float), ("is_buyer_maker", bool)])


def pack(tape: Tape) -> bytes:
    return np.rec.fromarrays([getattr(tape, name) for name in _TRADE.names or ()], _TRADE).tobytes()


def unpack(packed: bytes) -> Tape:
    trades = np.frombuffer(packed, _TRADE)
    return Tape(**{name: column(trades[name], _TRADE[name]) for name in _TRADE.names or ()})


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
