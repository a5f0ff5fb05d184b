"""What the scale benchmarks share: timing, peak memory, and one JSON line a figure."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import NamedTuple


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


def run_python(*arguments: object) -> Usage:
    """Wall time and peak resident memory of `python ARGUMENTS…` as a whole process."""
    command = [sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""})
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Usage(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def run_tapehouse(*arguments: object) -> Usage:
    return run_python("-m", "tapehouse", *arguments)
