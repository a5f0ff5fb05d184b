"""Runs on a Dask cluster. Its workers see no warehouse: they ask this process for trades and book events."""

from __future__ import annotations

import secrets
import threading
import warnings
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future
from contextlib import suppress
from functools import partial
from typing import Any

import cloudpickle

from tapehouse import __version__
from tapehouse.core.errors import DataError, InputError, TapehouseError, import_extra
from tapehouse.research.job import SweepJob
from tapehouse.research.pool import Batch, run_batch
from tapehouse.research.shipping import Service, for_another_machine
from tapehouse.research.trials import Task

_CONNECT_SECONDS = 10
_FIRST_WORKER_SECONDS = 120
_REPLY_SECONDS = 600


def _ask(requests: str, service: int, *arguments: object) -> bytes:
    """A worker's end of the queue that `Cluster._serve` answers."""
    distributed = import_extra("distributed", "cluster")
    client = distributed.get_client()
    reply = distributed.Queue(client=client)
    distributed.Queue(requests, client).put([reply.name, service, *arguments])
    answer: bytes | str = reply.get(timeout=_REPLY_SECONDS)
    reply.close()
    if isinstance(answer, str):
        raise DataError(answer)
    return answer


class Cluster:
    def __init__(self, job: SweepJob, address: str) -> None:
        self._distributed = import_extra("distributed", "cluster")
        self._services: list[Service] = []
        self._requests = f"tapehouse-{secrets.token_hex(8)}"
        pickled = cloudpickle.dumps(for_another_machine(job, self._offer))
        self._client = self._connect(address)
        self._queue = self._distributed.Queue(self._requests, self._client)
        with warnings.catch_warnings():
            # As a task, unlike scattered data, the job stays with the scheduler and outlives any worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            self._job = self._client.submit(cloudpickle.loads, pickled, pure=False)
        self._server = threading.Thread(target=self._serve, daemon=True)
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

    def _offer(self, service: Service) -> Service:
        self._services.append(service)
        return partial(_ask, self._requests, len(self._services) - 1)

    def _serve(self) -> None:
        with suppress(OSError, CancelledError):  # the scheduler is gone, which the runs' own futures report
            while request := self._queue.get():
                name, service, *arguments = request
                answer: bytes | str
                try:
                    answer = self._services[service](*arguments)
                except Exception as error:  # unanswered, the worker would wait
                    answer = str(error)
                reply = self._distributed.Queue(name, self._client)
                reply.put(answer)
                reply.close()


def _run_pickled(job: SweepJob, tasks: bytes) -> Batch:
    return run_batch(job, cloudpickle.loads(tasks))


def _installed_version() -> str:
    return __version__
