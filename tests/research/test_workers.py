import os
import subprocess
import sys
import time
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from tapehouse import BacktestEngine, Strategy
from tapehouse.core.errors import InputError
from tapehouse.research import job, pool
from tapehouse.research.api import sweep
from tapehouse.research.trials import Period, Task, Trial


def test_processes_give_the_same_and_outlive_a_run_that_ends_its_worker(warehouse, monkeypatch):
    parent = os.getpid()

    class Clock(Strategy):
        minute: int = 1
        is_deadly: bool = False

        def on_bar(self, bar):
            if self.is_deadly and self.minute == 8 and os.getpid() != parent:
                os._exit(1)
            if bar.time_ms // 60_000 % 60 == self.minute:
                self.go_long(stop_pct=0.1, target_pct=0.1)

    def run(**options):
        return list(
            sweep(BacktestEngine(warehouse), Clock, "AAAUSDT", end="2024-01-01", vary={"minute": "1:10:1"}, **options)
        )

    alone = run(workers=1)
    monkeypatch.setattr(pool, "_PROCESS_START_SECONDS", -1e9)
    monkeypatch.setattr(pool, "_SECONDS_TO_JUDGE", 0)
    spread = run(workers=2, params={"is_deadly": True})
    assert "ended its worker" in spread.pop(7).error
    assert spread == alone[:7] + alone[8:]


@pytest.mark.parametrize(("used_pct", "most_at_once"), [(50, 4), (98, 1)])
def test_runs_are_held_back_when_memory_is_short_and_retried_when_it_ran_out(monkeypatch, used_pct, most_at_once):
    monkeypatch.setattr(pool.psutil, "virtual_memory", lambda: SimpleNamespace(percent=used_pct))
    submitted = []

    def submit(tasks):
        future = Future()
        if submitted:
            future.set_result(pool.Batch([Trial(task.number, {}, {}) for task in tasks], 1))
        else:
            future.set_exception(MemoryError())
        submitted.append(tasks)
        return future

    at_once, wait = [], pool.wait
    monkeypatch.setattr(pool, "wait", lambda running, **how: at_once.append(len(running)) or wait(running, **how))
    with pool.Pool(None, 2, 97, SimpleNamespace(count=2, submit=submit, close=list)) as workers:
        trials = list(workers.run([Task(number, {}, Period(0, 1), False) for number in range(6)], 6))
    assert sorted(trial.number for trial in trials if not trial.error) == list(range(6))
    assert max(at_once) == most_at_once


# A worker on which opening any warehouse fails, as on another machine.
BLIND_WORKER = """
from tapehouse.warehouse import access
access.Gate.connect = None
from distributed.cli.dask_worker import main
main()
"""
HOURLY = """
-- param minute = 1
SELECT bars.time, if(hours.close > hours.open, 'long', 'short') AS side, 0.1 AS stop_pct, 0.1 AS target_pct
FROM bars ASOF JOIN ohlcv('1h') AS hours ON hours.symbol = bars.symbol AND hours.time + INTERVAL 1 HOUR <= bars.time
WHERE minute(bars.time) = $minute
"""


def test_a_cluster_that_loses_a_worker_gives_the_local_results(warehouse, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    options = {"symbol": "AAAUSDT", "end": "2024-01-02", "vary": {"minute": "0:19:1"}}
    local = list(sweep(BacktestEngine(warehouse), HOURLY, **options))
    assert all(trial.metrics["tape_fills"] > 0 for trial in local)

    with distributed.LocalCluster(0, host="127.0.0.1", dashboard_address=None, processes=True) as cluster:
        command = [sys.executable, "-c", BLIND_WORKER, cluster.scheduler_address, "--nthreads", "1", "--no-nanny"]
        command += ["--host", "127.0.0.1", "--no-dashboard", "--local-directory", str(tmp_path)]
        workers = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(2)]

        def kill_one_midway(done, total, remark):
            if done == 8:
                workers[0].kill()

        try:
            deadline = time.monotonic() + 120
            while len(cluster.scheduler.workers) < 2 and time.monotonic() < deadline:
                time.sleep(0.05)
            engine, address = BacktestEngine(warehouse), cluster.scheduler_address
            with_its_tape = list(sweep(engine, HOURLY, scheduler=address, **options | {"vary": {"minute": [0]}}))
            monkeypatch.setattr(job, "_MAX_SHIPPED_TAPE_BYTES", 0)
            remote = list(sweep(engine, HOURLY, scheduler=address, progress=kill_one_midway, **options))
            assert [worker.poll() is None for worker in workers] == [False, True]
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert remote == local
    assert with_its_tape == local[:1]


def test_a_wrong_scheduler_address_is_named(make_bars):
    pytest.importorskip("distributed")
    with pytest.raises(InputError, match="No Dask scheduler answers at nonsense://"):
        sweep(BacktestEngine(bars=make_bars(1)), "sma_cross", vary={"fast": [5]}, scheduler="nonsense://127.0.0.1:1")
