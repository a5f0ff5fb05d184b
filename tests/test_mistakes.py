"""What tapehouse says and does when its user slips."""

import signal
import socket
import subprocess
import sys

import pytest

import tapehouse


def test_a_mistyped_command_names_the_nearest(cli):
    assert "Did you mean 'backtest'?" in cli("bakctest", status=2).stderr


def test_db_after_the_command_is_shown_its_place(cli):
    assert "tapehouse --db PATH status" in cli("status", "--db", "other.duckdb", status=2).stderr
    assert "No such option" in cli("status", "--other", status=2).stderr


@pytest.mark.skipif(sys.platform == "win32", reason="there, Ctrl-C cannot be sent to one process")
def test_ctrl_c_does_not_wait_for_a_stalled_download(db):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        ingest = f"ingest binance-spot BTCUSDT --from 2024-01-01 --to 2024-01-01 --base-url {url}".split()
        with subprocess.Popen(
            [sys.executable, "-m", "tapehouse", "--db", db, *ingest],
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        ) as process:
            while True:
                with server.accept()[0] as connection:
                    if b".zip" not in connection.recv(4096):
                        connection.sendall(b"HTTP/1.0 404 Not Found\r\n\r\n")
                        continue
                    process.send_signal(signal.SIGINT)
                    assert process.communicate(timeout=20)[1].endswith("Interrupted.\n")
                    break
    assert process.returncode == 130


@pytest.mark.parametrize(
    "call", ["Warehouse().query(query)", "BacktestEngine(bars=bars).run(query)", "main(['sql', query])"]
)
def test_ctrl_c_stops_a_query_that_would_take_hours(tmp_path, call):
    program = f"""
import _thread, signal, threading
from tapehouse import BacktestEngine, Warehouse
from tapehouse.cli import main

signal.signal(signal.SIGINT, signal.default_int_handler)
bars = dict(timestamp_ms=[1_704_067_200_000, 1_704_067_260_000], open=[1, 1], high=[1, 1], low=[1, 1], close=[1, 1])
for rows in 1, 1_000_000:
    pairs = f"WITH t AS MATERIALIZED (FROM range({{rows}}) r(i)) SELECT sum(sin(a.i * b.i)) FROM t a, t b"
    query = f"SELECT TIMESTAMP '2024-01-01' AS time, 'long' AS side, ({{pairs}}) AS feature_sum"
    try:
        if rows > 1:
            threading.Timer(0.5, _thread.interrupt_main).start()
        {call}
    except KeyboardInterrupt:
        print("stopped")
    except SystemExit as ending:
        print("stopped" if ending.code == 130 else "")
"""
    ended = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert ended.stdout.endswith("stopped\n"), ended.stderr


def test_a_querys_file_given_as_the_query_is_shown_its_option(cli):
    assert "sql -f question.sql" in cli("sql", "question.sql", status=2).stderr


def test_a_flat_position_is_false(demo_db):
    class BuysOnce(tapehouse.Strategy):
        def on_bar(self, bar):
            if not self.position:
                self.buy(1)

    result = tapehouse.BacktestEngine(demo_db).run(BuysOnce, "DEMOAUSDT", end="2024-01-01", store=False)
    assert result.trades["quantity"].tolist() == [1]


def test_one_name_stands_for_a_list_of_one(demo_db, tmp_path):
    warehouse = tapehouse.Warehouse(demo_db)
    result = tapehouse.BacktestEngine(warehouse).run("sma_cross", "DEMOAUSDT", end="2024-01-02", name="mine")
    selection = tapehouse.JournalFilter(runs=result.run_id, strategies="sma_cross", symbols="DEMOAUSDT")
    assert len(tapehouse.export_journal(warehouse, tmp_path / "j.csv", selection).trades) == len(result.trades) > 0
    assert [run["run_id"] for run in tapehouse.list_runs(warehouse, where="name=mine").runs] == [result.run_id]
    study = tapehouse.run_study(warehouse, "close / open", "DEMOAUSDT", end="2024-01-02", horizons="15m")
    assert list(study.groups[0].by_horizon) == ["15m"]
    with pytest.raises(tapehouse.TapehouseError, match="runs, not 1"):
        tapehouse.compare_runs(warehouse, "last")
    with pytest.raises(tapehouse.TapehouseError, match=r"result\.run_id"):
        tapehouse.compare_runs(warehouse, [result, result])
    with pytest.raises(tapehouse.TapehouseError, match=r"BacktestEngine\(warehouse\)"):
        tapehouse.sweep(warehouse, "sma_cross", "DEMOAUSDT", vary={"fast": [5, 10]})


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("idea.toml", "", "with --config"),
        ("idea.py", "import tapehouse\0", "idea.py holds a NUL"),
        ("idea.sql", "-- table s = s.csv by time\nSELECT time, 'long' AS side FROM s WHERE score > 0", "and no rows"),
    ],
)
def test_a_spoilt_strategy_file_is_named(cli, demo_db, tmp_path, name, text, cause):
    (tmp_path / "s.csv").write_text("time,score\n")
    (tmp_path / name).write_text(text)
    assert cause in cli("backtest", tmp_path / name, "--symbol", "DEMOAUSDT", status=2).stderr
