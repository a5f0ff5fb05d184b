"""The compiled scanner: whole lines of delimited text in, columns of numbers out."""

from __future__ import annotations

from enum import IntEnum
from typing import TypeAlias

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from tapehouse.core.jit import inlined, kernel, subroutine
from tapehouse.core.market import Floats, Ints

Text: TypeAlias = NDArray[np.uint8]
Shorts: TypeAlias = NDArray[np.int16]


class Kind(IntEnum):
    SKIP = 0
    INTEGER = 1
    NUMBER = 2  # NaN where the cell is empty or None
    IS_SELL = 3  # sell or true, against buy or false
    TIME = 4  # epoch s, ms, µs or ns, told apart by size, or an ISO date and time
    LABEL = 5  # a hash of the text, above LABEL_START_BITS of where it starts


LABEL_START_BITS = 24
NO_FAULT = -1

_NEWLINE, _RETURN, _SPACE, _QUOTE, _ZERO, _POINT, _COMMA, _MINUS, _PLUS = b'\n\r "0.,-+'
_B, _E, _F, _N, _S, _T, _Z = b"befnstz"
_LOWER_CASE = 0x20
_EACH_BYTE = 0x0101_0101_0101_0101
_MOST_DIGITS = 18  # that always fit in 64 bits
_TENS = np.array([10**power for power in range(_MOST_DIGITS + 1)])
_FLOAT_TENS = np.array([float(10**power) for power in range(309)])


@subroutine
def _at(text: Text, position: int) -> int:
    return np.int64(text[np.uintp(position)])  # type: ignore[return-value]  # unsigned: no check for a negative index


@subroutine
def _digits(text: Text, position: int, value: int) -> tuple[int, int]:
    """`value` with the digits from `position` appended, and where they end."""
    while True:
        digit = _at(text, position) - _ZERO
        if digit < 0 or digit > 9:
            return value, position
        value, position = value * 10 + digit, position + 1


@subroutine
def _word(text: Text, position: int) -> int:
    """Eight bytes, the first of them lowest. The compiler makes one load of it."""
    word = 0
    for index in range(8):
        word |= _at(text, position + index) << 8 * index
    return word


@subroutine
def _many_digits(text: Text, position: int) -> tuple[int, int]:
    """`_digits` for ids and times, whose first eight are joined in pairs, then in fours, then whole."""
    if position + 8 > len(text):
        return _digits(text, position, 0)
    word = _word(text, position) ^ _ZERO * _EACH_BYTE
    if (word | word + 6 * _EACH_BYTE) & ~(15 * _EACH_BYTE):
        return _digits(text, position, 0)
    word = (word * 10 + (word >> 8)) & 0x00FF_00FF_00FF_00FF
    word = (word * 100 + (word >> 16)) & 0x0000_FFFF_0000_FFFF
    return _digits(text, position + 8, (word * 10_000 + (word >> 32)) & 0xFFFF_FFFF)


@subroutine
def _marks_of(word: int, byte: int) -> int:
    """The lowest bit set is the top one of the first place where `word` holds `byte`."""
    differences = word ^ byte * _EACH_BYTE
    return (differences - _EACH_BYTE) & ~differences & _EACH_BYTE << 7


@subroutine
def _cell_end(text: Text, position: int, delimiter: int) -> int:
    """Eight bytes at a time: a loop over each would mispredict where `buy` and `sell` end."""
    while position + 8 <= len(text):
        word = _word(text, position)
        ends = _marks_of(word, delimiter) | _marks_of(word, _NEWLINE)
        if ends:
            return position + int(trailing_zeros(ends) >> 3)
        position += 8
    while _at(text, position) != delimiter and _at(text, position) != _NEWLINE:
        position += 1
    return position


@subroutine
def _after_padding(text: Text, position: int) -> int:
    while _at(text, position) == _SPACE or _at(text, position) == _QUOTE or _at(text, position) == _RETURN:
        position += 1
    return position


@subroutine
def _is_point(byte: int, delimiter: int) -> bool:
    return byte == _POINT or (byte == _COMMA and delimiter != _COMMA)


@inlined
def _number(text: Text, start: int, delimiter: int) -> tuple[float, int]:
    """The usual case, a plain decimal of up to 15 digits, takes one exact division."""
    digits, point = _digits(text, start, 0)
    end, decimals = point, 0
    if _is_point(_at(text, point), delimiter):
        digits, end = _digits(text, point + 1, digits)
        decimals = end - point - 1
    if point == start or end - start > _MOST_DIGITS or digits > 2**53 or _at(text, end) | _LOWER_CASE == _E:
        return _any_number(text, start, delimiter)
    return digits / _FLOAT_TENS[decimals], end


@subroutine
def _any_number(text: Text, start: int, delimiter: int) -> tuple[float, int]:
    """Exact to 15 significant digits, and within the last bit or two beyond."""
    if _at(text, start) | _LOWER_CASE == _N:
        return np.nan, _cell_end(text, start, delimiter)
    sign = -1.0 if _at(text, start) == _MINUS else 1.0
    position = start + (_at(text, start) == _MINUS or _at(text, start) == _PLUS)
    digits = exponent = count = 0
    is_fraction = False
    while True:
        byte = _at(text, position)
        if not 0 <= byte - _ZERO <= 9:
            if is_fraction or not _is_point(byte, delimiter):
                break
            is_fraction = True
        elif digits < _TENS[_MOST_DIGITS - 1]:
            digits, exponent, count = digits * 10 + byte - _ZERO, exponent - is_fraction, count + 1
        else:
            exponent += not is_fraction
        position += 1
    if not count:
        return np.nan, start
    if _at(text, position) | _LOWER_CASE == _E:
        is_negative = _at(text, position + 1) == _MINUS
        power, position = _digits(text, position + 1 + (is_negative or _at(text, position + 1) == _PLUS), 0)
        exponent += -power if is_negative else power
    while digits and digits % 10 == 0:
        digits, exponent = digits // 10, exponent + 1
    if not -len(_FLOAT_TENS) < exponent < len(_FLOAT_TENS):
        return np.nan, start
    return sign * (digits / _FLOAT_TENS[-exponent] if exponent < 0 else digits * _FLOAT_TENS[exponent]), position


@subroutine
def _fraction_ns(text: Text, position: int, delimiter: int) -> tuple[int, int]:
    """Billionths, from the decimals that may follow."""
    if not _is_point(_at(text, position), delimiter):
        return 0, position
    digits, end = _digits(text, position + 1, 0)
    count = end - position - 1
    if count > _MOST_DIGITS:
        return 0, position
    return (digits * _TENS[9 - count] if count <= 9 else digits // _TENS[count - 9]), end


@subroutine
def _calendar_seconds(text: Text, year: int, position: int) -> tuple[int, int]:
    """Epoch seconds of `-MM-DD HH:MM:SS` after a year, with any separators; or -1."""
    seconds = month = day = 0
    for part in range(5):
        if _at(text, position) == _NEWLINE:
            return -1, position
        value, end = _digits(text, position + 1, 0)
        if end != position + 3 or value >= 60:
            return -1, position
        position = end
        if part == 0:
            month = value
        elif part == 1:
            day = value
        else:
            seconds = seconds * 60 + value
    if not (1 <= month <= 12 and 1 <= day <= 31):
        return -1, position
    # Counted from March, so that the leap day comes last.
    year, month = year - (month <= 2), (month + 9) % 12
    days = 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day - 719_469
    return days * 86_400 + seconds, position


@inlined
def _time(text: Text, start: int, delimiter: int) -> tuple[int, int, int]:
    """Epoch milliseconds, the nanoseconds past them, and where the time ends: at `start` if it is none."""
    value, end = _many_digits(text, start)
    count = end - start
    if count == 4:
        value, end = _calendar_seconds(text, value, end)
    elif not 9 <= count <= 19:
        value = -1
    if value < 0:
        return 0, 0, start
    if count > 17:
        return value // 1_000_000, value % 1_000_000, end
    if count > 14:
        return value // 1000, value % 1000 * 1000, end
    billionths, end = _fraction_ns(text, end, delimiter)
    if count > 11:
        return value, billionths // 1000, end
    return value * 1000 + billionths // 1_000_000, billionths % 1_000_000, end + (_at(text, end) | _LOWER_CASE == _Z)


@subroutine
def _blank_end(text: Text, position: int, delimiter: int) -> int:
    """Where a row of empty cells ends, or -1 if it has content."""
    position = _after_padding(text, position)
    while _at(text, position) == delimiter:
        position = _after_padding(text, position + 1)
    return position if _at(text, position) == _NEWLINE else -1


@kernel
def scan(
    text: Text,
    position: int,
    stop: int,
    delimiter: int,
    kinds: Ints,
    integers: Ints,
    numbers: Floats,
    microseconds: Shorts,
    nanoseconds: Shorts,
    row: int,
) -> tuple[int, int, int, int]:
    """Read lines from `position` until `stop`, which follows a newline, or until the columns are full.

    `integers` and `numbers` are two views of one array, with a column for each kind that is not SKIP.
    Gives the next position and row, the lines passed, and the cell of the next line that is at fault, or NO_FAULT.
    """
    lines = 0
    while position < stop and row < len(microseconds):
        if _at(text, position) < _ZERO or _at(text, position) == delimiter:
            blank_end = _blank_end(text, position, delimiter)
            if blank_end >= 0:
                position, lines = blank_end + 1, lines + 1
                continue
        line_start, slot, place = position, np.uintp(0), np.uintp(row)
        for cell in range(len(kinds)):
            kind = kinds[cell]
            start = _after_padding(text, position) if _at(text, position) <= _QUOTE else position
            is_read, is_quoted = True, start > position and _at(text, start - 1) == _QUOTE
            if kind == Kind.INTEGER:
                is_negative = _at(text, start) == _MINUS
                value, position = _many_digits(text, start + is_negative)
                integers[slot, place] = -value if is_negative else value
                is_read = 0 < position - start - is_negative <= _MOST_DIGITS
            elif kind == Kind.NUMBER:
                numbers[slot, place], position = _number(text, start, delimiter)
            elif kind == Kind.TIME:
                integers[slot, place], rest_ns, position = _time(text, start, delimiter)
                microseconds[place], nanoseconds[place] = rest_ns // 1000, rest_ns % 1000
                is_read = position > start
            elif kind == Kind.IS_SELL:
                letter = _at(text, start) | _LOWER_CASE
                is_sell = (letter == _T) | (letter == _S) | (letter == _ZERO + 1)
                integers[slot, place] = is_sell
                is_read = is_sell | (letter == _F) | (letter == _B) | (letter == _ZERO)
                position = _cell_end(text, start, delimiter)
            elif kind == Kind.LABEL:
                position, digest = _cell_end(text, start, delimiter), 0
                for index in range(start, position):
                    digest = digest * 131 + _at(text, index)
                integers[slot, place] = digest << LABEL_START_BITS | start
            else:
                position = _cell_end(text, start, delimiter)
            slot += np.uintp(kind != Kind.SKIP)
            if _at(text, position) != delimiter:
                position = _after_padding(text, position)
            if is_quoted and _at(text, position - 1) > _QUOTE:  # a delimiter within quotes would shift the columns
                is_read = False
            if not is_read or not (_at(text, position) == delimiter or _at(text, position) == _NEWLINE):
                return line_start, row, lines, cell
            if _at(text, position) == delimiter:
                position += 1
            elif cell < len(kinds) - 1:
                return line_start, row, lines, cell + 1
        if _at(text, position) != _NEWLINE:
            position = _cell_end(text, position, _NEWLINE)
        position, row, lines = position + 1, row + 1, lines + 1
    return position, row, lines, NO_FAULT
