"""Spreads runs over the cores: in threads while that is enough, and then in processes."""

from __future__ import annotations

import mmap
import pickle
import signal
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import psutil

from tapehouse.research.trials import Task, Trial

_BATCH_SECONDS = 0.2
_MAX_BATCH = 256
_PROCESS_START_SECONDS = 1.5
_SECONDS_TO_JUDGE = 0.3
_BUFFER_ALIGNMENT = 64


class Job(Protocol):
    @property
    def calls_python(self) -> bool:
        """Whether a strategy's own code runs on every bar. Threads cannot share such work."""

    def trial(self, task: Task) -> Trial: ...


class Batch(NamedTuple):
    trials: list[Trial]
    seconds: float


class Workers(Protocol):
    @property
    def count(self) -> int: ...

    def submit(self, tasks: Sequence[Task]) -> Future[Batch]:
        """The future raises BrokenExecutor if its worker dies."""

    def close(self) -> None: ...


def run_batch(job: Job, tasks: Sequence[Task]) -> Batch:
    started = time.perf_counter()
    return Batch([job.trial(task) for task in tasks], time.perf_counter() - started)


class Threads:
    def __init__(self, job: Job, count: int) -> None:
        self._job, self.count = job, count
        self._executor = ThreadPoolExecutor(count)

    def submit(self, tasks: Sequence[Task]) -> Future[Batch]:
        return self._executor.submit(run_batch, self._job, tasks)

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)


class Processes:
    """The job's arrays are written to one file, which every process maps: they are in memory once."""

    def __init__(self, job: Job, count: int) -> None:
        import cloudpickle
        from loky.backend import resource_tracker

        self.count = count
        self._folder = tempfile.TemporaryDirectory(prefix="tapehouse-", ignore_cleanup_errors=True)
        resource_tracker.register(self._folder.name, "folder")  # so that it goes even if this process is killed
        buffers: list[pickle.PickleBuffer] = []
        pickled, spans = cloudpickle.dumps(job, 5, buffers.append), []
        path = Path(self._folder.name) / "job"
        with path.open("wb") as file:
            for buffer in (pickled, *buffers):
                start = file.seek(-file.tell() % _BUFFER_ALIGNMENT, 1)
                spans.append(slice(start, start + file.write(buffer)))
        self._job_file = path, spans
        self._start()

    def _start(self) -> None:
        import loky

        # The timeout ends the workers of a sweep that was killed.
        options = {"initializer": _load_job, "initargs": self._job_file, "timeout": 20}
        self._executor = loky.ProcessPoolExecutor(self.count, **options)

    def submit(self, tasks: Sequence[Task]) -> Future[Batch]:
        try:
            future: Future[Batch] = self._executor.submit(_run_loaded, tasks)
        except BrokenExecutor:
            self._start()
            future = self._executor.submit(_run_loaded, tasks)
        return future

    def close(self) -> None:
        from loky.backend import resource_tracker

        self._executor.shutdown(kill_workers=True)
        self._folder.cleanup()
        resource_tracker.unregister(self._folder.name, "folder")


_loaded_job: Job


def _load_job(path: Path, spans: Sequence[slice]) -> None:
    global _loaded_job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to answer
    sys.stdout = sys.stderr  # what a strategy prints is no part of the result
    with path.open("rb") as file:
        memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    pickled, *buffers = (memory[span] for span in spans)
    _loaded_job = pickle.loads(pickled, buffers=buffers)


def _run_loaded(tasks: Sequence[Task]) -> Batch:
    return run_batch(_loaded_job, tasks)


def usable_cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1


class _Reading(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    runs: int


class Pool:
    """`workers`, if given, stand in for this machine's cores."""

    def __init__(self, job: Job, cores: int | None, max_memory_pct: float, workers: Workers | None = None) -> None:
        self._job, self._cores, self._max_memory_pct = job, cores or usable_cores(), max_memory_pct
        self._workers = workers or Threads(job, 1 if job.calls_python else self._cores)
        self._may_move = workers is None and self._cores > 1
        self._closing = ExitStack()
        self._closing.callback(self._workers.close)
        self._run_seconds: float | None = None
        self._first_memory_pct = psutil.virtual_memory().percent
        self._worker_memory_pct = 0.0
        self._runs_done = 0
        self._first: _Reading | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._closing.close()

    def run(self, tasks: Iterable[Task], count: int, runs_after: int = 0) -> Iterator[Trial]:
        """The `count` trials, in order of finishing. `runs_after` more will be asked for later."""
        waiting = iter(tasks)
        running: dict[Future[Batch], list[Task]] = {}
        casualties: list[Task] = []
        while True:
            while not running or (len(running) < 2 * self._workers.count and self._has_memory()):
                if not (batch := list(islice(waiting, self._batch_size(count)))):
                    break
                running[self._workers.submit(batch)] = batch
                count -= len(batch)
            if not running:
                break
            finished, _ = wait(running, return_when=FIRST_COMPLETED)
            for future in [future for future in running if future in finished]:
                batch = running.pop(future)
                try:
                    trials, seconds = future.result()
                except (BrokenExecutor, MemoryError):
                    casualties += batch
                else:
                    self._run_seconds = seconds / len(trials)
                    self._runs_done += len(trials)
                    yield from trials
            self._move_if_worthwhile(count + runs_after)
        yield from map(self._run_alone, casualties)

    def _run_alone(self, task: Task) -> Trial:
        try:
            return self._workers.submit([task]).result().trials[0]
        except (BrokenExecutor, MemoryError):
            return Trial(task.number, task.params, {}, error="It ran out of memory or ended its worker, even alone.")

    def _batch_size(self, tasks_left: int) -> int:
        """Long enough to hide the cost of handing over, and shorter near the end, so that no core waits."""
        by_time = int(_BATCH_SECONDS / self._run_seconds) if self._run_seconds else 1
        return max(1, min(by_time, _MAX_BATCH, tasks_left // (4 * self._workers.count)))

    def _has_memory(self) -> bool:
        """For one more run that takes as much as the others have."""
        if not self._max_memory_pct:
            return True
        used_pct = psutil.virtual_memory().percent
        self._worker_memory_pct = max(self._worker_memory_pct, (used_pct - self._first_memory_pct) / self._cores)
        return used_pct + self._worker_memory_pct < self._max_memory_pct

    def _move_if_worthwhile(self, runs_ahead: int) -> None:
        """To processes, where the threads wait for each other and enough is left to pay for the start."""
        if not self._may_move:
            return
        now = _Reading(time.perf_counter(), time.process_time(), self._runs_done)
        self._first = self._first or now  # from the first result on: the first run loads the compiled code
        wall_seconds, cpu_seconds, runs = (later - earlier for later, earlier in zip(now, self._first, strict=True))
        if wall_seconds <= _SECONDS_TO_JUDGE or not runs:
            return
        work_seconds, busy_cores = runs_ahead * cpu_seconds / runs, max(cpu_seconds / wall_seconds, 1)
        if work_seconds / busy_cores > work_seconds / self._cores + _PROCESS_START_SECONDS:
            self._may_move = False
            self._workers = Processes(self._job, self._cores)
            self._closing.callback(self._workers.close)
