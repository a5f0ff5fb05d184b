"""Tells a file's format from its first bytes. A reader is imported only when a file needs it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from tapehouse.warehouse.datasets import Parcel
from tapehouse.warehouse.formats.source import Source

if TYPE_CHECKING:
    from tapehouse.warehouse.books.recording import Recording

_TARDIS = rb"(?is)(?=.*exchange)(?=.*local[ _]?timestamp)"
# What a file begins with -> the module and function that read it.
_BOOK_READERS = {
    rb"\d{10,19}(\.\d+)?\s+\{": "streams:read_binance_stream",
    rb'\{.*"orderbook\.\d+\.': "streams:read_bybit_book",
    rb'\{.*"(instrument": ?\{|underlyings")|\[\d\d?, ?\d+, ?("|\d{19},)': "cryptostruct:read_cryptostruct",
    _TARDIS + rb"(?=.*(is[ _]?snapshot|ask[ _]?price|asks\[0\]))": "tardis:read_tardis_book",
}


def book_reader(source: Source) -> str | None:
    return next((reader for pattern, reader in _BOOK_READERS.items() if _begins_with(source, pattern)), None)


def read_file(source: Source) -> Iterator[Recording | Parcel]:
    """Each must be landed before the next is asked for. Only a file with a `book_reader` gives recordings."""
    reader = book_reader(source) or (
        "tardis:read_tardis" if _begins_with(source, _TARDIS) else "tables:read_user_table"
    )
    yield from resolve_name(f"{__package__}.{reader}")(source)


def _begins_with(source: Source, pattern: bytes) -> bool:
    # Without its zero bytes, a header in UTF-16 reads as any other.
    return bool(re.match(pattern, source.head.replace(b"\0", b"")))
