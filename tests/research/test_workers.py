import os
import subprocess
import sys
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import pytest

from tapehouse import BacktestEngine, Strategy, Warehouse
from tapehouse.analytics.learning.journal import JournalFilter
from tapehouse.analytics.learning.training import train
from tapehouse.core.errors import InputError
from tapehouse.research import pool, shipping
from tapehouse.research.api import sweep
from tapehouse.research.trials import Task, Trial
from tapehouse.warehouse.spans import Span
from tests.analytics.learning.markets import land_bars, market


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
        trials = list(workers.run([Task(number, {}, Span(0, 1), False) for number in range(6)], 6))
    assert sorted(trial.number for trial in trials if not trial.error) == list(range(6))
    assert max(at_once) == most_at_once


# A worker on which opening any warehouse fails, as on another machine.
BLIND_WORKER = """
from tapehouse.warehouse import gate
del gate.Gate.connect
from distributed.cli.dask_worker import main
main()
"""
TOSS = """
SELECT time, if(hash(time) % 2 = 0, 'long', 'short') AS side, 0.6 AS stop_pct, 0.6 AS target_pct, 29 AS max_minutes
FROM bars WHERE minute(time) % 30 = 0
"""
HOURLY = """
-- param minute = 1
SELECT bars.time, if(hours.close > hours.open, 'long', 'short') AS side, 0.1 AS stop_pct, 0.1 AS target_pct
FROM bars ASOF JOIN ohlcv('1h') AS hours ON hours.symbol = bars.symbol AND hours.time + INTERVAL 1 HOUR <= bars.time
WHERE minute(bars.time) = $minute
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler's `address`, and its two `workers`, which are processes."""
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as scheduler,
        distributed.Client(scheduler, set_as_default=False) as client,
        ExitStack() as stopping,
    ):
        command = [sys.executable, "-c", BLIND_WORKER, scheduler.scheduler_address, "--nthreads", "1", "--no-nanny"]
        command += ["--host", "127.0.0.1", "--no-dashboard", "--local-directory", tmp_path_factory.mktemp("dask")]
        workers = [stopping.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)) for _ in range(2)]
        for worker in workers:
            stopping.callback(worker.kill)
        client.wait_for_workers(2, timeout=300)
        assert set(client.run(os.getpid).values()) == {worker.pid for worker in workers}
        yield SimpleNamespace(address=scheduler.scheduler_address, workers=workers)


def test_a_cluster_replays_the_order_book(book_warehouse, cluster, monkeypatch):
    monkeypatch.setattr(shipping, "_BOOK_PAGE_MS", 60_000)
    run = partial(
        sweep, BacktestEngine(book_warehouse), "market_maker", "COIN", vary={"half_spread_bps": [20, 30, 500]}
    )
    local = list(run())
    assert local[0].metrics["book_fills"] > 10
    assert list(run(scheduler=cluster.address)) == local


def test_a_cluster_is_sent_a_stored_model(db, cluster):
    land_bars(warehouse := Warehouse(db), market(18, seed=0, edge=0.15))
    trained_on = BacktestEngine(warehouse).run(TOSS, "COIN", end="2024-01-16")
    train(warehouse, JournalFilter([trained_on.run_id]), "toss", kinds=["logistic"])
    engine = BacktestEngine(warehouse, model="toss", risk_engine=False)
    run = partial(sweep, engine, TOSS, "COIN", "2024-01-17", vary={"model_threshold": [0, 0.5]})
    every, likely = local = list(run())
    assert every.metrics["total_trades"] > likely.metrics["total_trades"] > 0
    assert list(run(scheduler=cluster.address)) == local


def test_a_cluster_that_loses_a_worker_gives_the_local_results(warehouse, cluster, monkeypatch):
    run = partial(sweep, BacktestEngine(warehouse), HOURLY, "AAAUSDT", end="2024-01-02", vary={"minute": "0:19:1"})
    local = list(run())
    assert all(trial.metrics["tape_fills"] > 0 for trial in local)
    assert list(run(scheduler=cluster.address, vary={"minute": [0]})) == local[:1]

    def kill_one_midway(done, total, remark):
        if done == 8:
            cluster.workers[0].kill()
            cluster.workers[0].wait()

    monkeypatch.setattr(shipping, "_MAX_SHIPPED_TAPE_BYTES", 0)
    assert list(run(scheduler=cluster.address, progress=kill_one_midway)) == local
    assert [worker.poll() is None for worker in cluster.workers] == [False, True]


def test_a_wrong_scheduler_address_is_named(make_bars):
    pytest.importorskip("distributed")
    with pytest.raises(InputError, match="No Dask scheduler answers at nonsense://"):
        sweep(BacktestEngine(bars=make_bars(1)), "sma_cross", vary={"fast": [5]}, scheduler="nonsense://127.0.0.1:1")
