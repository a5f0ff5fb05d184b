"""Numbers and times as people write them. Each function reads a column, and names the first cell that it cannot."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Literal, NamedTuple, TypeAlias, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from tapehouse.core.errors import InputError
from tapehouse.core.market import Floats, Ints
from tapehouse.core.times import ticks_a_second

DateOrder: TypeAlias = Literal["dmy", "mdy"]

_SECOND_US = 1_000_000
_EARLIEST_S, _LATEST_S = 946_684_800, 4_102_444_800  # 2000 and 2100
_SPREADSHEET_EPOCH_DAY = 25_569

_BLANK = r"(?i)^(|-|n/?a|#n/a|nan|null|none)$"
_PADDING = r"[\s\x{a0}\x{202f}\x{2009}'’$€%]"
# A mark is surely the decimal one where it cannot be grouping thousands, or where the other mark is doing so.
_SURELY_DECIMAL = r"^[+-]?((0?|\d{{4,}}|\d+({1}\d{{3}})+){0}\d+|\d+{0}(\d\d?|\d{{4,}})|\d+({1}\d{{3}}){{2,}})([eE].*)?$"
_NUMBER = r"^[+-]?((\d+|[1-9]\d{{0,2}}({1}\d{{3}})+)({0}\d*)?|{0}\d+)([eE][+-]?\d+)?$"
_MARKS = {".": (r"\.", ","), ",": (",", r"\.")}
_TIME = (
    r"(?i)^(?P<day>.+?)(?:(?:[ T_,D]+|\s+at\s+)(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r"\s*(?P<half>[ap]m)?\s*(?P<zone>z|(?:utc|gmt)?(?:[+-]\d\d?(?::?\d\d)?)?))?$"
)
_OFFSET = re.compile(r"(?:utc|gmt)?\s*([+-])(\d\d?)(?::?([0-5]\d))?", re.IGNORECASE)
_YEAR_LAST = re.compile(r"(\d\d?)([./ -])(\d\d?)\2(?:\d\d){1,2}")


class CellError(Exception):
    """`problem` completes a sentence that begins with the cell's value."""

    def __init__(self, row: int, problem: str) -> None:
        self.row, self.problem = row, problem


class Times(NamedTuple):
    time_us: Ints
    is_zone_assumed: bool
    """Nothing gave a zone, so UTC was taken."""


def refuse_first(is_bad: ArrayLike, problem: str) -> None:
    if (rows := np.flatnonzero(is_bad)).size:
        raise CellError(int(rows[0]), problem)


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, pattern).fill_null(False)


def _bare(cells: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.replace_substring(cells, "−", "-"), _PADDING, "")


def find_decimal_mark(columns: Iterable[pa.Array]) -> str | None:
    """The mark that more cells prove, if any does."""
    columns = [_bare(cells) for cells in columns]
    proof = {
        mark: sum(_matches(cells, _SURELY_DECIMAL.format(*patterns)).true_count for cells in columns)
        for mark, patterns in _MARKS.items()
    }
    return max(proof, key=proof.__getitem__) if any(proof.values()) else None


def parse_numbers(cells: pa.Array, decimal_mark: str | None) -> Floats:
    """NaN where a cell is empty. A percent sign is passed over: what it means is the caller's to say."""
    if decimal_mark != "," or not pa.types.is_string(cells.type):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return _finite(pc.cast(cells, pa.float64(), safe=False))
    bare = _bare(pc.cast(cells, pa.string()))
    bare = pc.if_else(_matches(bare, _BLANK), None, bare)
    mark = decimal_mark or "."
    is_number = _matches(bare, _NUMBER.format(*_MARKS[mark]))
    refuse_first(pc.and_not(bare.is_valid(), is_number), f"is not a number with {mark!r} as its decimal mark.")
    if decimal_mark is None:
        refuse_first(_matches(bare, ","), "may hold a decimal or a thousands comma. Write numbers as 1234.5.")
    bare = pc.replace_substring(bare, "," if mark == "." else ".", "")
    return _finite(pc.cast(pc.replace_substring(bare, ",", "."), pa.float64()))


def _finite(numbers: pa.Array) -> Floats:
    values: Floats = numbers.to_numpy(zero_copy_only=False)
    refuse_first(np.isinf(values), "is not a finite number.")
    return values


def parse_times(cells: pa.Array, decimal_mark: str | None, zone: str | None, date_order: DateOrder | None) -> Times:
    """Epoch numbers in any unit, spreadsheet day numbers, or dates. `zone` is that of dates which name none."""
    refuse_first(cells.is_null(), "is not a time.")
    if pa.types.is_temporal(cells.type):
        time_us = pc.cast(cells, pa.timestamp("us"), safe=False).cast(pa.int64()).to_numpy()
        return Times(time_us, False) if getattr(cells.type, "tz", None) else _from_local(time_us, zone)
    if pa.types.is_string(cells.type):
        if not _matches(_bare(cells[:1]), r"^\d+([.,]\d{3})*([.,]\d+)?([eE]\+?\d+)?$").true_count:
            return _parse_dates(cells, zone, date_order)
        if _matches(cells[:1], r"^20\d\d[01]\d[0-3]\d$").true_count:
            return _parse_dates(cells, zone, date_order)
        refuse_first(
            _matches(cells, r"[.,]\d{0,8}[eE]") if pc.any(pc.match_substring(cells, "+")).as_py() else [],
            "has lost its last digits, as long numbers do in a spreadsheet. Use the original file.",
        )
    return _parse_epochs(cells, decimal_mark, zone)


def _parse_epochs(cells: pa.Array, decimal_mark: str | None, zone: str | None) -> Times:
    numbers = parse_numbers(cells, decimal_mark)
    days = numbers - _SPREADSHEET_EPOCH_DAY
    if ((days >= _EARLIEST_S / 86_400) & (days < _LATEST_S / 86_400)).all():
        # Spreadsheets print five decimals of a day, which is good to the second and no finer.
        return _from_local(np.rint(days * 86_400).astype(np.int64) * _SECOND_US, zone)
    per_second = ticks_a_second(cast(Ints, numbers))
    seconds = numbers / per_second
    refuse_first(~((seconds >= _EARLIEST_S) & (seconds < _LATEST_S)), "is not an epoch time in s, ms, µs or ns.")
    if (per_second > _SECOND_US).all():
        with suppress(pa.ArrowInvalid):  # a float cannot hold nanoseconds
            return Times(pc.cast(cells, pa.int64()).to_numpy() // 1000, False)
    return Times(np.rint(numbers * (_SECOND_US / per_second)).astype(np.int64), False)


def _parse_dates(cells: pa.Array, zone: str | None, date_order: DateOrder | None) -> Times:
    for iso_type in pa.timestamp("ns"), pa.timestamp("ns", "UTC"):
        with suppress(pa.ArrowInvalid):
            pc.cast(cells[:1], iso_type)  # a cast that fails on every row is slow
            return parse_times(pc.cast(cells, iso_type), None, zone, None)
    parts = pc.extract_regex(pc.replace_substring_regex(cells, r"[\s\x{a0}\x{202f}]+", " "), _TIME)
    hour, minute, second = (
        np.nan_to_num(parse_numbers(pc.replace_substring(parts.field(name), ",", "."), "."))
        for name in ("hour", "minute", "second")
    )
    is_am, is_pm = (np.asarray(_matches(parts.field("half"), f"(?i){half}")) for half in ("am", "pm"))
    refuse_first(hour > np.where(is_am | is_pm, 12, 23), "has no such hour.")
    hour = np.where(is_am | is_pm, hour % 12 + 12 * is_pm, hour)
    clock_us = np.rint(((hour * 60 + minute) * 60 + second) * _SECOND_US).astype(np.int64)
    time_us = _parse_days(parts.field("day"), date_order) + clock_us
    zones = parts.field("zone").dictionary_encode()
    is_assumed = False
    for code, name in enumerate(zones.dictionary.to_pylist()):
        rows = np.flatnonzero(zones.indices.to_numpy() == code)
        try:
            time_us[rows], is_zone_assumed = _from_local(time_us[rows], name or zone)
        except CellError as error:
            raise CellError(int(rows[error.row]), error.problem) from None
        is_assumed |= is_zone_assumed
    return Times(time_us, is_assumed)


def _parse_days(cells: pa.Array, date_order: DateOrder | None) -> Ints:
    from dateutil import parser

    encoded = cells.dictionary_encode()
    texts, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    year_last = {code: match for code, text in enumerate(texts) if (match := _YEAR_LAST.fullmatch(text))}
    date_order = date_order or _find_date_order(year_last, codes)
    days = []
    for code, text in enumerate(texts):
        try:
            if match := year_last.get(code):
                order = ("%m", "%d") if date_order == "mdy" else ("%d", "%m")
                year = "%Y" if text[-4:].isdigit() else "%y"
                day = other = datetime.strptime(text, match[2].join((*order, year)))
            else:
                # Two defaults show whether the text gave the whole date, and nothing but the date.
                day, other = (parser.parse(text, default=datetime(n, n, n), ignoretz=True) for n in (1, 3))
            if day != other or ":" in text:
                raise ValueError(text)
        except (ValueError, OverflowError):
            problem = "is not a time. Write it as 2024-03-05 14:30:00, with Z or an offset such as +03:00 if any."
            raise CellError(int(np.argmax(codes == code)), problem) from None
        days.append(day)
    days_us: Ints = np.array(days, "datetime64[us]").astype(np.int64)[codes]
    return days_us


def _find_date_order(dates: dict[int, re.Match[str]], codes: Ints) -> DateOrder:
    for match in dates.values():
        if int(match[3]) > 12:
            return "mdy"
        if int(match[1]) > 12:
            return "dmy"
    for code, match in dates.items():
        # Those who write dates with dots put the day first.
        if match[2] != "." and int(match[1]) != int(match[3]):
            problem = "may be day/month or month/day. Write dates as 2024-03-05, or give --date-order dmy or mdy."
            raise CellError(int(np.argmax(codes == code)), problem)
    return "dmy"


def _from_local(local_us: Ints, zone: str | None) -> Times:
    if zone is None or zone.lower() in ("z", "utc", "gmt"):
        return Times(local_us, zone is None)
    if match := _OFFSET.fullmatch(zone):
        sign, hours, minutes = match.groups("0")
        return Times(local_us - int(sign + "60") * (int(hours) * 60 + int(minutes)) * _SECOND_US, False)
    local = pa.array(local_us, pa.timestamp("us"))
    try:
        earliest, latest = (
            pc.assume_timezone(local, zone, ambiguous=choice, nonexistent=choice).cast(pa.int64()).to_numpy()
            for choice in ("earliest", "latest")
        )
    except pa.ArrowInvalid:
        raise InputError(f"{zone!r} is not a time zone. Write UTC, +03:00 or a name such as Europe/Berlin.") from None
    refuse_first(earliest != latest, f"falls in an hour that the clocks of {zone} skip or repeat. Give its offset.")
    return Times(earliest, False)
