"""Has the threads of one process take turns at a warehouse file."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from tapehouse.core.errors import InputError
from tapehouse.warehouse.access import (
    LOCK_POLL_SECONDS,
    Connection,
    WarehouseWriteError,
    interruptible,
    lock_wait_seconds,
    open_to_read,
    open_to_write,
)

# Opening the file costs as much as ten small queries. This bounds the lock, and the memory of what DuckDB has read.
_LINGER_SECONDS = 0.5


class Gate:
    """This process's use of one file: any number of reading threads, or one writing thread."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._changed = threading.Condition()
        self._users = 0
        self._is_writing = False
        self._waiting_writers = 0
        self._root: Connection | None = None
        self._attachments: dict[Callable[[Path], Connection], Connection] = {}
        self._thread = threading.local()
        self._lingerers = 0
        self._timer: threading.Timer | None = None
        self._is_overdue = False

    @contextmanager
    def connect(self, write: bool, wait_seconds: float | None = None) -> Iterator[Connection]:
        if held := getattr(self._thread, "connection", None):
            if write and not self._is_writing:
                raise RuntimeError("A write cannot start inside a read: open the outer connection with write=True.")
            yield held
            return
        with interruptible():
            root = self._enter(write, lock_wait_seconds() if wait_seconds is None else wait_seconds)
        try:
            with interruptible(), root.cursor() as self._thread.connection:
                yield self._thread.connection
        except (duckdb.IOException, duckdb.FatalException, duckdb.TransactionException) as error:
            if not write:
                raise
            raise WarehouseWriteError(
                f"{self._path} could not be written, and keeps what it held before: {error}"
            ) from error
        finally:
            self._thread.connection = None
            self._leave()

    @contextmanager
    def attached(self, attach: Callable[[Path], Connection]) -> Iterator[Connection]:
        with self.connect(write=False):
            if self._is_writing:
                raise InputError("A sandbox or a SQL strategy cannot read the warehouse inside `connect(write=True)`.")
            with self._changed:
                # Kept until the last reader leaves: closing any handle on a file drops the process's lock on it.
                if attach not in self._attachments:
                    self._attachments[attach] = attach(self._path)
                cursor = self._attachments[attach].cursor()
            with cursor:
                yield cursor

    @contextmanager
    def lingering(self) -> Iterator[None]:
        with self._changed:
            self._lingerers += 1
        try:
            yield
        finally:
            with self._changed:
                self._lingerers -= 1
                self._close_if_done()

    def _enter(self, write: bool, wait_seconds: float) -> Connection:
        with self._changed:
            self._waiting_writers += write
            try:
                self._changed.wait_for(
                    lambda: not (self._users if write else self._is_writing or self._waiting_writers)
                )
                if write:
                    self._close()
                self._root = self._root or (open_to_write if write else open_to_read)(self._path, wait_seconds)
            finally:
                self._waiting_writers -= write
                self._changed.notify_all()
            self._users += 1
            self._is_writing = write
            return self._root

    def _leave(self) -> None:
        with self._changed:
            self._users -= 1
            self._changed.notify_all()
            self._close_if_done()

    def _close_if_done(self) -> None:
        if self._users or not self._root:
            return
        if self._is_writing or not self._lingerers:
            self._close()
        elif self._is_overdue:
            self._close()
            time.sleep(1.5 * LOCK_POLL_SECONDS)  # so that a process that is waiting finds it free
        elif not self._timer:
            self._timer = threading.Timer(_LINGER_SECONDS, self._stop_lingering)
            self._timer.start()

    def _stop_lingering(self) -> None:
        with self._changed:
            if self._timer is threading.current_thread():
                self._is_overdue = True
                self._close_if_done()

    def _close(self) -> None:
        opened = filter(None, (*self._attachments.values(), self._root))
        if self._timer:
            self._timer.cancel()
        self._root, self._timer, self._attachments = None, None, {}
        self._is_writing = self._is_overdue = False
        for connection in opened:
            connection.close()


_gates: dict[Path, Gate] = {}


def gate_of(path: Path) -> Gate:
    return _gates.setdefault(path, Gate(path))
