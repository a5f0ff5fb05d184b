"""What the scale benchmarks share: timing, peak memory, and one JSON line a figure."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

INTERRUPTED = 130


class Usage(NamedTuple):
    seconds: float
    peak_mib: float


def report(name: str, value: float, unit: str, target: str | None = None) -> None:
    print(json.dumps({"name": name, "value": round(value, 3), "unit": unit, "target": target}), flush=True)


def best_seconds(job: Callable[[], object], repeats: int = 3) -> float:
    """The fastest of `repeats` warm calls."""
    job()
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def report_usage(name: str, usage: Usage, target: str | None = None) -> None:
    report(name, usage.seconds, "s", target)
    report(name, usage.peak_mib, "MiB")


def peak_mib(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def run_python(*arguments: object, until: Callable[[subprocess.Popen], object] | None = None) -> Usage:
    """Wall time and peak resident memory of `python ARGUMENTS…` as a whole process.

    One that would go on for ever is told to end when `until` returns, which may read its output.
    """
    command, output = [sys.executable, *map(str, arguments)], subprocess.PIPE if until else subprocess.DEVNULL
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=output, env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""}) as process:
        if until:
            try:
                until(process)
            finally:
                process.send_signal(signal.SIGINT)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, INTERRUPTED if until else 0):
        raise subprocess.CalledProcessError(process.returncode, command)
    return Usage(time.perf_counter() - start, peak_mib(usage))


def run_tapehouse(*arguments: object, **options: Callable) -> Usage:
    return run_python("-m", "tapehouse", *arguments, **options)
