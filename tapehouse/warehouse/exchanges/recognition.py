"""Tells which exchange a local file is from, and reads it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from tapehouse.core.errors import DataError, InputError
from tapehouse.warehouse import catalog
from tapehouse.warehouse.datasets import Parcel
from tapehouse.warehouse.exchanges.base import Archive, Exchange
from tapehouse.warehouse.exchanges.registry import EXCHANGE_NAMES, load_exchange
from tapehouse.warehouse.text.table import TextTable
from tapehouse.warehouse.warehouse import Warehouse

CHECKSUM_SUFFIX = ".CHECKSUM"
_SUFFIXES = (".zip", ".gz", ".csv", ".json")


def archive_parcels(
    warehouse: Warehouse,
    path: Path,
    exchange: str | None = None,
    symbol: str | None = None,
    *,
    symbol_for: Callable[[str, str | None], str] | None = None,
) -> list[Parcel] | None:
    """The parcels of an exchange's archive, or None if the file is not one.

    An `exchange` that is not a known one is the name under which they land. `symbol_for` chooses the symbol,
    from the file's name and the symbol that it names.
    """
    if path.suffix.lower() not in _SUFFIXES:
        return None
    symbols = [symbol.upper()] if symbol else []
    archive = Archive(TextTable(path), symbols, partial(catalog.as_held, warehouse), symbol_for)
    if (source := _source(archive, exchange)) is None:
        return None
    checksum = path.with_name(path.name + CHECKSUM_SUFFIX)
    sha256 = verify(path, checksum.read_bytes()) if checksum.is_file() else None
    parcels = [replace(parcel, sha256=sha256, may_be_excerpt=sha256 is None) for parcel in source.read(archive)]
    if exchange is None or exchange == source.name:
        return parcels
    return [
        replace(parcel, instrument=replace(parcel.instrument, exchange=exchange, is_perpetual=False))
        for parcel in parcels
    ]


def verify(path: Path, checksum: bytes) -> str:
    """The file's SHA-256, which must be the one that `checksum` starts with."""
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    if checksum.strip()[: len(sha256)].lower() != sha256.encode():
        raise DataError(f"{path.name} is damaged: it does not match its checksum.")
    return sha256


def _source(archive: Archive, exchange: str | None) -> Exchange | None:
    if exchange in EXCHANGE_NAMES and load_exchange(exchange).recognises(archive):
        return load_exchange(exchange)
    sources = [
        source
        for source in map(load_exchange, EXCHANGE_NAMES)
        if source.recognises(archive) and source.is_plausible(archive)
    ]
    if not sources:
        return None
    names = " or ".join(source.name for source in sources)
    if exchange in EXCHANGE_NAMES:
        raise InputError(f"{archive.name} is an archive of {names}, not of {exchange}. Correct --exchange.")
    if len(sources) > 1 and exchange is None:
        raise InputError(f"{archive.name} may be from {names}, whose files look alike. Choose one with --exchange.")
    return sources[-1]
