"""Opens a warehouse file. Any open connection locks other processes out, so a held file is waited for."""

from __future__ import annotations

import logging
import os
import re
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

import duckdb

from tapehouse.core import ctrl_c
from tapehouse.core.errors import DataError, InputError
from tapehouse.warehouse import schema

Connection: TypeAlias = duckdb.DuckDBPyConnection

LOCK_POLL_SECONDS = 0.02
_QUIET_WAIT_SECONDS = 2
_DEFAULT_LOCK_WAIT_SECONDS = 600
_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "storage_compatibility_version": "v1.4.0",  # so that DuckDB 1.4 can open the file too
    "autoinstall_known_extensions": False,
    "partitioned_write_flush_threshold": 65_536,  # rows; with the default, an export takes three times the memory
}
_LOCKED = re.compile(r"Could not set lock|being used by another process|File is already open")

log = logging.getLogger(__name__)


class WarehouseBusyError(DataError):
    """Another process kept the file for longer than the wait allows: try again later."""


class WarehouseWriteError(DataError):
    """The file cannot be written, as on a full disk: make room."""


def quote(text: object) -> str:
    """`text` as a SQL string, for statements that take no parameters."""
    return "'" + str(text).replace("'", "''") + "'"


def quote_name(name: str) -> str:
    """`name` as a SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


@contextmanager
def interruptible() -> Iterator[None]:
    """DuckDB turns Ctrl-C into a RuntimeError. This turns it back."""
    try:
        yield
    except RuntimeError as error:
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise


@contextmanager
def stopped_by_ctrl_c(connection: Connection) -> Iterator[None]:
    """For users' SQL. DuckDB looks for Ctrl-C only between its tasks, and one of a careless join can take hours."""
    if not ctrl_c.raises_here():
        yield
        return
    # Python's handler cannot run during the query, but the signal's number is written to this socket at once.
    listener, speaker = socket.socketpair()
    speaker.setblocking(False)

    def watch() -> None:
        with listener:
            while numbers := listener.recv(64):
                if signal.SIGINT in numbers:
                    with suppress(duckdb.Error):  # it has been closed since
                        connection.interrupt()

    threading.Thread(target=watch, daemon=True).start()
    with speaker, interruptible():
        previous = signal.set_wakeup_fd(speaker.fileno())
        try:
            yield
        finally:
            signal.set_wakeup_fd(previous)


@contextmanager
def transaction(connection: Connection) -> Iterator[None]:
    connection.begin()
    try:
        yield
    except BaseException:
        with suppress(duckdb.Error, RuntimeError):  # a failed write may have ended the transaction already
            connection.rollback()
        raise
    connection.commit()


def log_of(path: Path) -> Path:
    """Where DuckDB keeps the writes that are not in the file itself yet."""
    return path.with_name(f"{path.name}.wal")


def open_to_read(path: Path, wait_seconds: float) -> Connection:
    if not path.exists():
        return _open_empty(path)
    connection = _open(path, wait_seconds, read_only=True)
    with _closed_on_error(connection):
        if not schema.pending_steps(connection, path):
            return connection
    connection.close()
    open_to_write(path, wait_seconds).close()
    return _open(path, wait_seconds, read_only=True)


def open_to_write(path: Path, wait_seconds: float) -> Connection:
    if not path.exists():
        _create(path)
    elif log_of(path).exists():
        # Opening to write would fold the log into a file that may be a newer version's.
        with _open(path, wait_seconds, read_only=True) as reader:
            schema.pending_steps(reader, path)
    connection = _open(path, wait_seconds, read_only=False)
    with _closed_on_error(connection):
        schema.migrate(connection, path)
    return connection


def _create(path: Path) -> None:
    """Made under another name, so that neither a kill nor a rival process can leave half a header."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.new")
    try:
        _open(draft, 0, read_only=False).close()
        try:
            path.hardlink_to(draft)
        except OSError:  # the rival came first, or this file system has no links
            if not path.exists():
                draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)


def _open_empty(path: Path) -> Connection:
    """Reading a warehouse that is not there yet leaves no file behind."""
    connection = duckdb.connect(config=_CONFIG)
    connection.execute("SET GLOBAL TimeZone = 'UTC'")
    schema.migrate(connection, path)
    return connection


def open_sandbox(path: Path) -> Connection:
    connection = duckdb.connect(config=_CONFIG)
    if path.exists():
        connection.execute(f"ATTACH {quote(path)} AS warehouse (READ_ONLY); USE warehouse")
    else:
        connection.execute("ATTACH ':memory:' AS warehouse; USE warehouse")
        schema.migrate(connection, path)
    connection.execute(
        """
        SET GLOBAL TimeZone = 'UTC';
        SET GLOBAL python_enable_replacements = false;
        SET autoload_known_extensions = false;
        SET temp_directory = '';
        SET enable_external_access = false;
        SET disabled_filesystems = 'LocalFileSystem';  -- the setting above exempts attached files
        SET lock_configuration = true;
        """
    )
    return connection


def _open(path: Path, wait_seconds: float, *, read_only: bool) -> Connection:
    started = time.monotonic()
    has_said = False
    while True:
        try:
            connection = duckdb.connect(path, read_only=read_only, config=_CONFIG)
        except duckdb.ConnectionException as error:
            raise InputError(f"{path} is open in this program through duckdb.connect(). Close it first.") from error
        except duckdb.Error as error:
            if not _LOCKED.search(str(error)):
                raise InputError(f"{path} cannot be opened as a warehouse: {error}") from error
            waited = time.monotonic() - started
            if waited >= wait_seconds:
                raise WarehouseBusyError(
                    f"{path} is still held by {_holder(str(error))} after {wait_seconds:g} s. Close that program, "
                    "or set TAPEHOUSE_LOCK_WAIT to a longer wait in seconds."
                ) from None
            if waited > _QUIET_WAIT_SECONDS and not has_said:
                log.warning(f"Waiting for {path}, which is held by {_holder(str(error))}.")
                has_said = True
            time.sleep(LOCK_POLL_SECONDS)
        else:
            connection.execute("SET GLOBAL TimeZone = 'UTC'")
            return connection


def lock_wait_seconds() -> float:
    text = os.environ.get("TAPEHOUSE_LOCK_WAIT") or _DEFAULT_LOCK_WAIT_SECONDS
    try:
        return float(text)
    except ValueError:
        raise InputError(f"TAPEHOUSE_LOCK_WAIT is {text!r}. Set it to a number of seconds.") from None


def _holder(message: str) -> str:
    import psutil

    if not (match := re.search(r"PID (\d+)", message)):
        return "another process"
    try:
        command = " ".join(psutil.Process(int(match[1])).cmdline()).partition("\n")[0]
    except psutil.Error:
        return f"process {match[1]}"
    return f"process {match[1]} ({command[:160]})"


@contextmanager
def _closed_on_error(connection: Connection) -> Iterator[None]:
    try:
        yield
    except BaseException:
        connection.close()
        raise
