"""What the `tapehouse` command itself says and does when its user slips."""

import signal
import socket
import subprocess
import sys

import pytest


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
