"""The bytes of a plain, .gz, .zst or .zip file, in chunks."""

from __future__ import annotations

import gzip
import struct
import zipfile
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path, PurePosixPath
from typing import BinaryIO, cast

from isal import igzip, igzip_lib, isal_zlib

from tapehouse.core.errors import DataError

# Exchanges' archives inflate 3 to 20 times.
MAX_RATIO = 100
_ALWAYS_ALLOWED_BYTES = 64 * 2**20
_CHUNK_BYTES = 2**20
_DAMAGE: tuple[type[Exception], ...] = (
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    cast(type[Exception], isal_zlib.error),
    zlib.error,
    struct.error,
    EOFError,
)
_LOCAL_HEADER = struct.Struct("<26xHH")


def read_chunks(path: Path, chunk_bytes: int = _CHUNK_BYTES) -> Generator[bytes]:
    """Raises `DataError` for a file that is damaged, which may show only after its last chunk."""
    limit = max(_ALWAYS_ALLOWED_BYTES, MAX_RATIO * path.stat().st_size)
    try:
        with path.open("rb") as file:
            suffix = path.suffix.lower()
            if suffix == ".zip":
                chunks = _unzip(path, file, limit, chunk_bytes)
            elif suffix == ".zst":
                chunks = _unzstd(file, chunk_bytes)
            else:
                stream = igzip.IGzipFile(fileobj=file) if suffix == ".gz" else file  # type: ignore[no-untyped-call]
                chunks = iter(lambda: stream.read(chunk_bytes), b"")
            total = 0
            for chunk in chunks:
                total += len(chunk)
                _check_size(path, total, limit)
                yield chunk
    except _DAMAGE as error:
        raise DataError(f"{path.name} is damaged or cut short ({error}). Download it again.") from error


def _check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise DataError(f"{path.name} inflates past the limit of {MAX_RATIO} times its size, as no real archive does.")


def _unzstd(file: BinaryIO, chunk_bytes: int) -> Iterator[bytes]:
    import pyarrow as pa

    stream = pa.CompressedInputStream(file, "zstd")
    try:
        yield from iter(lambda: stream.read(chunk_bytes), b"")
    except OSError as error:
        raise EOFError(error) from error


def _unzip(path: Path, file: BinaryIO, limit: int, chunk_bytes: int) -> Iterator[bytes]:
    with zipfile.ZipFile(file) as archive:
        member = _only_member(path, archive)
        _check_size(path, member.file_size, limit)
        if member.compress_type != zipfile.ZIP_DEFLATED or member.flag_bits & 1:
            try:
                stream = archive.open(member)
            except RuntimeError as error:  # a password, or an unknown method
                raise DataError(f"{path.name} cannot be unzipped: {error}") from error
            yield from iter(lambda: stream.read(chunk_bytes), b"")
            return
    # zipfile inflates with zlib, at a third of this speed.
    file.seek(member.header_offset)
    file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), 1)
    inflater, crc = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE), 0
    while not inflater.eof:
        packed = file.read(chunk_bytes) if inflater.needs_input else b""
        chunk = inflater.decompress(packed, chunk_bytes)
        if not packed and not chunk and inflater.needs_input and not file.peek(1):  # type: ignore[attr-defined]
            raise EOFError("the data ends early")
        crc = isal_zlib.crc32(chunk, crc)
        yield chunk
    if crc != member.CRC:
        raise zipfile.BadZipFile("wrong CRC")


def _only_member(path: Path, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    """Some of Binance's archives hold their file twice, once under a long path."""
    files = [member for member in archive.infolist() if not member.is_dir() and "__MACOSX" not in member.filename]
    names = {PurePosixPath(member.filename).name for member in files}
    if len(names) != 1:
        raise DataError(f"{path.name} holds {len(names)} files, not one. Unzip it and import the folder.")
    return min(files, key=lambda member: len(member.filename))
