"""UTC instants as epoch milliseconds, and timeframes. Ranges are [start, end)."""

from __future__ import annotations

import re
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from tapehouse.core.errors import InputError

if TYPE_CHECKING:
    from tapehouse.core.market import Ints

SECOND_MS = 1000
MINUTE_MS = 60 * SECOND_MS
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS
WEEK_MS = 7 * DAY_MS

Moment: TypeAlias = str | date | datetime
_Times = TypeVar("_Times", int, "Ints")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIRST_MONDAY_MS = 4 * DAY_MS
_UNIT_MS = {"s": SECOND_MS, "m": MINUTE_MS, "h": HOUR_MS, "d": DAY_MS, "w": WEEK_MS}


def parse_moment(moment: Moment, *, is_end: bool = False) -> int:
    """Epoch milliseconds. No zone means UTC, and a bare date that ends a range includes its day."""
    if isinstance(moment, str):
        text = moment.strip()
        try:
            moment = (date if len(text) <= len("YYYY-MM-DD") else datetime).fromisoformat(text)
        except ValueError:
            raise InputError(f"{text!r} is not a date. Write it as 2024-03-05 or 2024-03-05T14:30.") from None
    if not isinstance(moment, datetime):
        return (moment - _EPOCH.date()).days * DAY_MS + DAY_MS * is_end
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1)


@lru_cache
def parse_range(start: Moment | None, end: Moment | None) -> tuple[int | None, int | None]:
    """The [start, end) that a user's `--from` and `--to` mean."""
    start_ms = None if start is None else parse_moment(start)
    end_ms = None if end is None else parse_moment(end, is_end=True)
    if start_ms is not None and end_ms is not None and start_ms >= end_ms:
        raise InputError(f"The start, {start}, is not before the end, {end}. Swap --from and --to.")
    return start_ms, end_ms


def ticks_a_second(epoch: _Times) -> _Times:
    """Whether epoch times count s (1), ms (1,000), µs or ns: from 1973 to 5138, their size tells."""
    ticks: _Times = 1000 ** (1 * (epoch >= 10**11) + (epoch >= 10**14) + (epoch >= 10**17))
    return ticks


def to_datetime(time_ms: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=int(time_ms))


def format_day(time_ms: int) -> str:
    return to_datetime(time_ms).date().isoformat()


def format_time(time_ms: int) -> str:
    """`2024-03-05 14:30`, with seconds or milliseconds only where there are some."""
    precision = "milliseconds" if time_ms % SECOND_MS else "seconds" if time_ms % MINUTE_MS else "minutes"
    return to_datetime(time_ms).replace(tzinfo=None).isoformat(" ", precision)


def format_ns(time_ns: int) -> str:
    """ISO 8601, to the microsecond."""
    return (_EPOCH + timedelta(microseconds=time_ns // 1000)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


@lru_cache
def parse_timeframe(timeframe: str) -> int:
    """The length of `15s`, `5m`, `4h`, `1d` or `1w` in milliseconds. `1M` is refused: it may mean a month."""
    match = re.fullmatch(r"([1-9]\d{0,5})([smhdwSHDW])", timeframe.strip())
    if not match:
        raise InputError(f"{timeframe!r} is not a timeframe. Write a number and s, m, h, d or w, such as 15m or 4h.")
    return int(match[1]) * _UNIT_MS[match[2].lower()]


def bucket_start(time_ms: _Times, timeframe_ms: int) -> _Times:
    """The opening time of the bar that holds `time_ms`. Weeks start on Monday."""
    origin = 0 if timeframe_ms % WEEK_MS else _FIRST_MONDAY_MS
    return (time_ms - origin) // timeframe_ms * timeframe_ms + origin
