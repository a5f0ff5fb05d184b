"""Runs on a Dask cluster. Its workers see no warehouse: they ask this process for the trades that they need."""

from __future__ import annotations

import secrets
import threading
import warnings
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np

from tapehouse import __version__
from tapehouse.core.errors import DataError, InputError, TapehouseError, import_extra
from tapehouse.core.market import Ints, Tape, TapeSource, column
from tapehouse.research.job import SweepJob
from tapehouse.research.pool import Batch, run_batch
from tapehouse.research.tape_cache import pack, unpack
from tapehouse.research.trials import Task

_CONNECT_SECONDS = 10
_FIRST_WORKER_SECONDS = 120
_REPLY_SECONDS = 600


class _RemoteTape:
    """A worker's end of the queue that `Cluster._serve_tape` answers."""

    def __init__(self, requests: str, source: int) -> None:
        self._requests, self._source = requests, source

    def read(self, minutes_ms: Ints) -> Tape:
        distributed = import_extra("distributed", "cluster")
        client = distributed.get_client()
        reply = distributed.Queue(client=client)
        distributed.Queue(self._requests, client).put([reply.name, self._source, minutes_ms.tobytes()])
        answer = reply.get(timeout=_REPLY_SECONDS)
        reply.close()
        if isinstance(answer, str):
            raise DataError(answer)
        return unpack(answer)


class Cluster:
    def __init__(self, job: SweepJob, address: str) -> None:
        self._distributed = import_extra("distributed", "cluster")
        self._tapes: list[TapeSource] = []
        self._requests = f"tapehouse-tape-{secrets.token_hex(8)}"
        pickled = cloudpickle.dumps(job.for_another_machine(self._remote_tape))
        self._client = self._connect(address)
        self._queue = self._distributed.Queue(self._requests, self._client)
        with warnings.catch_warnings():
            # As a task, unlike scattered data, the job stays with the scheduler and outlives any worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            self._job = self._client.submit(cloudpickle.loads, pickled, pure=False)
        self._server = threading.Thread(target=self._serve_tape, daemon=True)
        self._server.start()
        self.count = sum(self._client.nthreads().values())

    def submit(self, tasks: Sequence[Task]) -> Future[Batch]:
        outcome: Future[Batch] = Future()

        def settle(remote: Any) -> None:
            try:
                outcome.set_result(remote.result())
            except self._distributed.KilledWorker:
                outcome.set_exception(BrokenExecutor())
            except (TapehouseError, MemoryError) as error:
                outcome.set_exception(error)
            except BaseException as error:
                outcome.set_exception(DataError(f"The cluster failed: {error!r}. Run the sweep again to resume it."))

        # Pickled here, as Dask would look inside the tasks for its own keys.
        self._client.submit(_run_pickled, self._job, cloudpickle.dumps(tasks), pure=False).add_done_callback(settle)
        return outcome

    def close(self) -> None:
        if self._client.status == "running":
            self._queue.put(None)
            self._server.join()
            self._queue.close()
        self._client.close()

    def _connect(self, address: str) -> Any:
        try:
            client = self._distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {address}: {error}") from None
        try:
            client.wait_for_workers(1, _FIRST_WORKER_SECONDS)
            if others := set(client.run(_installed_version).values()) - {__version__}:
                raise ImportError(f"one has {others.pop()}")
        except (ImportError, TimeoutError) as error:
            client.close()
            raise InputError(f"{address} needs workers that have tapehouse {__version__}: {error}") from None
        return client

    def _remote_tape(self, source: TapeSource) -> TapeSource:
        self._tapes.append(source)
        return _RemoteTape(self._requests, len(self._tapes) - 1)

    def _serve_tape(self) -> None:
        with suppress(OSError, CancelledError):  # the scheduler is gone, which the runs' own futures report
            while request := self._queue.get():
                name, source, minutes = request
                answer: bytes | str
                try:
                    answer = pack(self._tapes[source].read(column(np.frombuffer(minutes, np.int64), np.int64)))
                except TapehouseError as error:
                    answer = str(error)
                reply = self._distributed.Queue(name, self._client)
                reply.put(answer)
                reply.close()


def _run_pickled(job: SweepJob, tasks: bytes) -> Batch:
    return run_batch(job, cloudpickle.loads(tasks))


def _installed_version() -> str:
    return __version__
