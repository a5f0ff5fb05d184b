"""Real processes: killed, short of disk, and all at once."""

import json
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pandas as pd
import pytest

from tapehouse import Warehouse
from tapehouse.warehouse.synthetic import write_archives
from tests.warehouse.rows import rows
from tests.warehouse.servers import STALL, serving

DAYS, TRADES_A_DAY = 8, 20_000
BY_DAY = """
    SELECT day, coverage.row_count, trades.row_count, trades.fills = bars.fills
    FROM coverage
    FULL JOIN (SELECT time::DATE AS day, count(*) AS row_count, sum(trade_count) AS fills FROM agg_trades GROUP BY day)
        AS trades USING (day)
    FULL JOIN (SELECT time::DATE AS day, sum(trade_count) AS fills FROM ohlcv_1m GROUP BY day) AS bars USING (day)
"""
# Writes past this size fail, as they do on a full disk. Run it with -B, or Python may keep half a .pyc file.
LIMITED = """
import resource, runpy, sys
limit = int(sys.argv.pop(1))
resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
runpy.run_module("tapehouse", run_name="__main__")
"""

# A background job ignores Ctrl-C, and so do its children.
INTERRUPTIBLE = """
import runpy, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
runpy.run_module("tapehouse", run_name="__main__")
"""

# As DuckDB does when Ctrl-C falls while it reads from Python.
DISGUISING = """
import contextlib, duckdb, signal
from tapehouse.warehouse import landing

def insert_batches(*_):
    with contextlib.suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    raise duckdb.InvalidInputException("reading the schema failed")

landing.insert_batches = insert_batches
"""


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mirror")
    write_archives(folder, "DEMOUSDT", "2024-01-01", DAYS, 7, trades_a_day=TRADES_A_DAY)
    with serving(folder) as server:
        # Compiles the scanner here, so that the processes below only load it.
        Warehouse(folder / "warm.duckdb").ingest(
            "binance-um", "DEMOUSDT", "2024-01-01", "2024-01-01", base_url=server.url
        )
        yield server


def ingest(mirror, first=1, last=DAYS):
    return [
        "ingest",
        "binance-um",
        "DEMOUSDT",
        "--from",
        f"2024-01-0{first}",
        "--to",
        f"2024-01-0{last}",
        "--base-url",
        mirror.url,
    ]


def start(db, arguments, launcher=("-m", "tapehouse")):
    command = [sys.executable, *launcher, "--db", db, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, encoding="utf-8")


def whole_days(warehouse):
    days = rows(warehouse, BY_DAY)
    assert [counts for _, *counts in days] == [[TRADES_A_DAY, TRADES_A_DAY, True]] * len(days)
    return len(days)


@contextmanager
def landing(mirror, db):
    """An ingest that has begun to write, and cannot end: its last day never arrives."""

    def has_written():
        with suppress(FileNotFoundError):
            return db.with_name(f"{db.name}.wal").stat().st_size > 200_000
        return db.stat().st_mtime_ns != changed_ns  # the log is gone between two turns at the file

    Warehouse(db).query("CHECKPOINT")
    changed_ns = db.stat().st_mtime_ns
    last_day = max(mirror.folder.rglob("*.zip")).relative_to(mirror.folder).as_posix()
    mirror.faults[last_day] = [STALL] * 5
    with start(db, [*ingest(mirror), "--refresh"], ("-c", INTERRUPTIBLE)) as process:
        try:
            while process.poll() is None and not has_written():
                time.sleep(0.002)
            yield process
        finally:
            process.kill()
            mirror.faults.clear()


def test_kills_at_random_moments_leave_whole_days(mirror, db, warehouse, cli):
    moments = random.Random(4)
    for _ in range(4):
        with landing(mirror, db) as process:
            time.sleep(moments.uniform(0, 0.08))
            assert process.poll() is None
        assert whole_days(warehouse) < DAYS
    cli(*ingest(mirror))
    assert whole_days(warehouse) == DAYS


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_ends_without_a_traceback(mirror, db, warehouse):
    with landing(mirror, db) as process:
        process.send_signal(signal.SIGINT)
        errors = process.communicate()[1]
    assert errors.endswith("Interrupted.\n") and "Traceback" not in errors, errors
    assert process.returncode == 130
    whole_days(warehouse)


def test_so_does_one_that_a_library_turns_into_its_own_error(mirror, db, warehouse):
    with start(db, ingest(mirror), ("-c", DISGUISING + INTERRUPTIBLE)) as process:
        errors = process.communicate()[1]
    assert (process.returncode, errors.splitlines()[-1]) == (130, "Interrupted.")
    assert whole_days(warehouse) == 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
@pytest.mark.parametrize("limit_bytes", [100_000, 1_500_000])
def test_a_full_disk_is_reported_and_loses_nothing(mirror, db, warehouse, cli, limit_bytes):
    cli(*ingest(mirror, last=1))
    with start(db, ingest(mirror), ("-B", "-c", LIMITED, str(limit_bytes))) as process:
        errors = process.communicate()[1]
    assert process.returncode == 2
    assert "File too large" in errors and "Traceback" not in errors
    assert 1 <= whole_days(warehouse) < DAYS
    cli(*ingest(mirror))
    assert whole_days(warehouse) == DAYS


def test_two_ingests_a_backtest_and_a_query_at_once(mirror, db, warehouse, cli):
    cli(*ingest(mirror, last=1))
    day = ["--from", "2024-01-01", "--to", "2024-01-01"]
    commands = [
        ingest(mirror, last=6),
        ingest(mirror, first=4),
        ["backtest", "sma_cross", "--symbol", "DEMOUSDT", *day, "--offline"],
        ["sql", "SELECT count(*) AS trades FROM agg_trades", "--json"],
    ]
    processes = [start(db, arguments) for arguments in commands]
    outputs = [process.communicate() for process in processes]
    assert [process.returncode for process in processes] == [0] * 4, outputs
    assert json.loads(outputs[-1][0])[0]["trades"] % TRADES_A_DAY == 0
    assert whole_days(warehouse) == DAYS
    assert json.loads(cli("sql", "SELECT count(*) AS runs FROM runs", "--json").stdout) == [{"runs": 1}]
    volume = sum(pd.read_csv(path)["quantity"].sum() for path in mirror.folder.rglob("*.zip"))
    assert rows(warehouse, "SELECT sum(volume) FROM ohlcv_1m") == [(pytest.approx(volume, rel=1e-12),)]
