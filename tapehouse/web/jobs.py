"""The queue. A job is a `tapehouse` command in a process of its own, with a folder for what it prints and writes."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import psutil

from tapehouse.core.errors import InputError
from tapehouse.warehouse.run_types import new_run_id
from tapehouse.web.project import Project

State: TypeAlias = Literal["queued", "running", "done", "failed", "cancelled"]

_SHOWN_BYTES = 20_000


class Command(NamedTuple):
    title: str
    arguments: list[str]
    is_data: bool = False
    """Data has a queue of its own, so that a download does not wait for a sweep."""
    has_report: bool = False
    """Whether it takes `-o` for an HTML report."""
    done_statuses: tuple[int, ...] = (0,)


@dataclass
class Job:
    job_id: str
    title: str
    command: str
    created_at: float
    state: State = "queued"
    started_at: float | None = None
    ended_at: float | None = None
    exit_status: int | None = None

    @property
    def is_active(self) -> bool:
        return self.state in ("queued", "running")


class Jobs:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._environment = {**os.environ, "PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1"}
        self._queues = {is_data: ThreadPoolExecutor(1) for is_data in (False, True)}
        self._lock = threading.Lock()
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._jobs = {job.job_id: job for job in self._earlier_jobs()}

    def submit(self, command: Command, text: str) -> Job:
        job = Job(new_run_id(datetime.now(UTC)), command.title, text, time.time())
        with self._lock:
            self._save(job)
            self._jobs[job.job_id] = job
        self._queues[command.is_data].submit(self._run, job, command)
        return job

    def newest_first(self) -> list[Job]:
        with self._lock:
            return list(reversed(self._jobs.values()))

    def find(self, job_id: str) -> Job:
        if job_id not in self._jobs:
            raise InputError(f"There is no job {job_id!r}.")
        return self._jobs[job_id]

    def require_idle(self) -> None:
        if any(job.is_active for job in self.newest_first()):
            raise InputError("A job is under way, and may be reading this. Delete it when the job has ended.")

    def cancel(self, job: Job) -> None:
        with self._lock:
            if job.is_active:
                self._end(job, "cancelled")
                if process := self._processes.get(job.job_id):
                    _end_with_workers(process.pid)

    def close(self) -> None:
        for job in self.newest_first():
            self.cancel(job)
        for queue in self._queues.values():
            queue.shutdown()

    def report(self, job: Job) -> Path:
        return self._folder(job) / "report.html"

    def progress(self, job: Job) -> dict[str, Any]:
        """`done`, `total` and `remark`, once the command has told any."""
        with suppress(OSError, ValueError):
            return dict(json.loads((self._folder(job) / "progress.json").read_text(encoding="utf-8")))
        return {}

    def output(self, job: Job) -> str:
        return _ending(self._folder(job) / "stdout")

    def notices(self, job: Job) -> str:
        """What the command said beside its result, which for a failure is the cause."""
        said = _ending(self._folder(job) / "stderr")
        is_silent_failure = job.state == "failed" and not said and not self.output(job)
        return f"It ended with status {job.exit_status}, and gave no cause." if is_silent_failure else said

    def stored_run(self, job: Job) -> str | None:
        announced = re.search(r"^Run (\d{8}-\d{6}-\w+)\.", self.output(job), re.MULTILINE)
        return announced and announced[1]

    def _run(self, job: Job, command: Command) -> None:
        try:
            process = self._start(job, command)
        except OSError as error:
            with self._lock:
                (self._folder(job) / "stderr").write_text(f"It could not be started: {error}", encoding="utf-8")
                self._end(job, "failed")
            return
        if process:
            job.exit_status = process.wait()
            with self._lock:
                del self._processes[job.job_id]
                if job.is_active:
                    self._end(job, "done" if job.exit_status in command.done_statuses else "failed")

    def _start(self, job: Job, command: Command) -> subprocess.Popen[bytes] | None:
        folder = self._folder(job)
        report = ["-o", self._project.name_of(self.report(job))] if command.has_report else []
        with self._lock, (folder / "stdout").open("wb") as stdout, (folder / "stderr").open("wb") as stderr:
            if not job.is_active:
                return None
            process = self._processes[job.job_id] = subprocess.Popen(
                # -P keeps the project's own files from standing in for libraries.
                [sys.executable, "-P", "-m", "tapehouse", *command.arguments, *report],
                cwd=self._project.folder,
                env={**self._environment, "TAPEHOUSE_PROGRESS_FILE": str(folder / "progress.json")},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
            job.state, job.started_at = "running", time.time()
            self._save(job)
            return process

    def _end(self, job: Job, state: State) -> None:
        job.state, job.ended_at = state, time.time()
        self._save(job)

    def _save(self, job: Job) -> None:
        self._project.write(self._folder(job) / "job.json", json.dumps(asdict(job)))

    def _folder(self, job: Job) -> Path:
        return self._project.state / "jobs" / job.job_id

    def _earlier_jobs(self) -> list[Job]:
        """One that a killed server left unfinished is shown as cancelled."""
        jobs = []
        for path in self._project.state.glob("jobs/*/job.json"):
            with suppress(ValueError, TypeError):
                jobs.append(Job(**json.loads(path.read_text(encoding="utf-8"))))
        for job in jobs:
            job.state = "cancelled" if job.is_active else job.state
        return sorted(jobs, key=lambda job: job.created_at)


def _end_with_workers(pid: int) -> None:
    """The warehouse takes whole transactions only, so a command may be ended at any moment."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _ending(path: Path) -> str:
    if not path.exists():
        return ""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _SHOWN_BYTES))
        return file.read().decode(errors="replace").strip("\n")
