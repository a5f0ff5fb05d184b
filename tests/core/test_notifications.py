import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tapehouse.core.errors import DataError
from tapehouse.core.notifications import notifying, send_file

TOKEN = "1234567:top-secret"


class Inbox(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received.append((self.path, self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def inbox(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Inbox) as server:
        server.received, server.status = [], 200
        address = f"http://127.0.0.1:{server.server_port}"
        settings = {"TELEGRAM_API": address, "TELEGRAM_TOKEN": TOKEN, "TELEGRAM_CHAT": "7", "NOTIFY_AFTER": "0"}
        for name, value in (settings | {"WEBHOOK_URL": f"{address}/top-secret"}).items():
            monkeypatch.setenv(f"TAPEHOUSE_{name}", value)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def sweep():
    with notifying("sweep") as outcome:
        outcome.runs, outcome.best = 1200, "Best: <fast> = 5."


def test_a_finished_job_is_posted_to_both_channels(inbox):
    sweep()
    (telegram_path, telegram), (_, webhook) = inbox.received
    text = "sweep finished 1,200 run(s) in 0:00:00. Best: <fast> = 5."
    assert (telegram_path, json.loads(telegram)) == (f"/bot{TOKEN}/sendMessage", {"chat_id": "7", "text": text})
    assert json.loads(webhook).items() >= {"text": text, "job": "sweep", "runs": 1200}.items()


@pytest.mark.parametrize("unset", [["NOTIFY_AFTER"], ["TELEGRAM_TOKEN", "WEBHOOK_URL"]])
def test_nothing_is_sent_for_a_short_job_or_without_a_channel(inbox, monkeypatch, unset):
    for name in unset:
        monkeypatch.delenv(f"TAPEHOUSE_{name}")
    sweep()
    assert inbox.received == []


def test_a_failed_message_is_a_warning_that_holds_no_secret(inbox, monkeypatch, caplog):
    inbox.status = 401
    monkeypatch.setenv("TAPEHOUSE_WEBHOOK_URL", "top-secret")
    with caplog.at_level(logging.DEBUG):
        sweep()
    assert "Telegram answered 401" in caplog.text
    assert "webhook could not be reached" in caplog.text
    assert "top-secret" not in caplog.text


def test_a_file_is_sent_or_the_failure_is_raised(inbox):
    send_file("run.zip", b"CONTENT", "A run.")
    assert [(path, b"CONTENT" in body) for path, body in inbox.received] == [
        (f"/bot{TOKEN}/sendDocument", True),
        ("/top-secret", True),
    ]
    inbox.status = 413
    with pytest.raises(DataError, match="answered 413"):
        send_file("run.zip", b"CONTENT", "A run.")
