"""Lands files and folders, whatever their format. The files themselves are only read."""

from __future__ import annotations

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from tapehouse.core.errors import DataError, InputError, TapehouseError, did_you_mean
from tapehouse.core.terminal import Progress, no_progress
from tapehouse.core.times import MINUTE_MS
from tapehouse.warehouse.batching import land_each
from tapehouse.warehouse.datasets import Landed, Parcel, Refused
from tapehouse.warehouse.exchanges.recognition import CHECKSUM_SUFFIX, archive_parcels
from tapehouse.warehouse.formats.detection import book_reader, read_file
from tapehouse.warehouse.formats.source import Hints, Source
from tapehouse.warehouse.spans import Span
from tapehouse.warehouse.warehouse import Warehouse

if TYPE_CHECKING:
    from tapehouse.warehouse.books.recording import Recording

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

DATA_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".parquet", ".feather", ".dat", ".data", ".zip", ".gz", ".zst")
_SMALL_FILE_BYTES = 2**20
_REFUSALS_SHOWN = 20

log = logging.getLogger(__name__)


@dataclass
class ImportReport:
    landed: list[Landed] = field(default_factory=list)
    refused: list[Refused] = field(default_factory=list)

    def raise_for_failures(self) -> None:
        if not self.refused:
            return
        reasons = [refused.reason for refused in self.refused[:_REFUSALS_SHOWN]]
        if len(self.refused) > _REFUSALS_SHOWN:
            reasons.append(f"… and {len(self.refused) - _REFUSALS_SHOWN} more, which --json lists.")
        if len(self.refused) > 1 or self.landed:
            files = "1 file was" if len(self.refused) == 1 else f"{len(self.refused)} files were"
            reasons.insert(0, f"{files} refused{', and the rest landed' if self.landed else ''}.")
        raise DataError("\n".join(reasons))


def import_files(warehouse: Warehouse, paths: Paths, **hints: Any) -> ImportReport:
    """Land all that can be, then raise `DataError` if a file was refused. `hints` are the fields of `Hints`."""
    known = [name for name in Hints.__dataclass_fields__ if not name.startswith("_")]
    if unknown := [name for name in hints if name not in known]:
        raise InputError(f"Unknown option {unknown[0]!r}. {did_you_mean(unknown[0], known)}")
    report = land_files(warehouse, paths, Hints(**hints))
    report.raise_for_failures()
    return report


def land_files(warehouse: Warehouse, paths: Paths, hints: Hints, progress: Progress = no_progress) -> ImportReport:
    """As `import_files`, but refused files are only listed in the report."""
    sources = [Source(path, hints, warehouse) for path in find_files(paths)]
    report = ImportReport()
    slow_sources: list[Source] = []

    def quick_parcels() -> Iterator[Parcel]:
        """These are read while the warehouse is held, which spares a connection for each of many small files."""
        for number, source in enumerate(sources):
            progress(number - len(slow_sources), len(sources), source.name)
            try:
                parcels = archive_parcels(
                    warehouse, source.path, hints.exchange, hints.symbol, symbol_for=hints.symbol_for
                )
                if parcels is None and (source.path.stat().st_size > _SMALL_FILE_BYTES or book_reader(source)):
                    slow_sources.append(source)
                elif parcels is None:
                    yield from [part for part in read_file(source) if isinstance(part, Parcel)]
                else:
                    yield from parcels
            except (TapehouseError, OSError) as error:
                report.refused.append(Refused(source.name, str(error)))

    _record(report, land_each(warehouse, quick_parcels()))
    for number, source in enumerate(slow_sources, len(sources) - len(slow_sources)):
        progress(number, len(sources), source.name)
        try:
            for part in read_file(source):
                _record(
                    report, land_each(warehouse, [part]) if isinstance(part, Parcel) else _land_book(warehouse, part)
                )
        except (TapehouseError, OSError) as error:
            report.refused.append(Refused(source.name, str(error)))
    progress(len(sources), len(sources), "")
    _warn_of_overlaps(report.landed)
    return report


def find_files(paths: Paths) -> list[Path]:
    """Files as they are named, and the data files at any depth of each folder, in order of name."""
    files: list[Path] = []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if not (path := path.expanduser()).exists():
            raise InputError(f"{path} does not exist.")
        found = sorted(filter(_is_data_file, _visible_files(path))) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path} holds no file that ends in {', '.join(DATA_SUFFIXES)}.")
        files += (file for file in found if file.suffix != CHECKSUM_SUFFIX)
    return list(dict.fromkeys(files))


def _visible_files(folder: Path) -> Iterator[Path]:
    for path in folder.rglob("*"):
        if not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts):
            yield path


def _is_data_file(path: Path) -> bool:
    return path.suffix.lower() in DATA_SUFFIXES and path.is_file()


def _record(report: ImportReport, results: Iterable[Landed | Refused]) -> None:
    for result in results:
        if isinstance(result, Refused):
            report.refused.append(result)
        elif result.rows or result.spans:
            report.landed.append(result)
        else:
            report.refused.append(Refused(result.source, f"{result.source} holds no rows."))


def _warn_of_overlaps(landed: list[Landed]) -> None:
    """Two files that say different things, such as two exchanges' rates, may have landed under one name."""
    series: dict[str, list[tuple[Span, str]]] = defaultdict(list)
    for each in landed:
        series[f"{each.exchange} {each.symbol} {each.dataset}"] += ((span, each.source) for span in each.spans)
    for name, ranges in series.items():
        for (span, source), (later, other) in pairwise(sorted(ranges)):
            shared = span.clipped(later)
            if shared.length_ms > MINUTE_MS:  # recordings that follow each other share one
                log.warning(
                    f"{source} and {other} both hold {name} of {shared.describe_days()}: one replaced the other."
                )
                break


def _land_book(warehouse: Warehouse, recording: Recording) -> list[Landed]:
    from tapehouse.warehouse.books.storing import land_book

    book, *trades = land_book(warehouse, recording)
    if not book.spans:
        log.warning(f"{recording.source} has no snapshot: its book is unknown until the file before it is imported.")
    return [book, *trades]
