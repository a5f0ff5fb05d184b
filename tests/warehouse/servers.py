"""A loopback exchange. Import the fixtures that you need: `from tests.warehouse.servers import server`."""

import gzip
import hashlib
import io
import json
import threading
import time
import zipfile
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest


class Request(NamedTuple):
    path: str
    query: dict
    at: float


class Reply(NamedTuple):
    status: int
    body: object = b""
    headers: tuple = ()


CUT, STALL = "cut", "stall"


class Server:
    """Serves `folder` as a plain file server does, and `api[path](query)` as JSON.

    `faults[path]` lists what the next requests get in place of their answer: a Reply, CUT or STALL.
    """

    def __init__(self, folder):
        self.folder = Path(folder)
        self.api, self.faults, self.requests = {}, defaultdict(list), []
        self.url = ""

    def asked(self, ending):
        return [request.path for request in self.requests if request.path.endswith(ending)]

    def put(self, path, text, checksum=False):
        """Publish text, packed as the name says."""
        return write_packed(self.folder / path, text, checksum)


def write_packed(file, text, checksum=False):
    file.parent.mkdir(parents=True, exist_ok=True)
    data = text.encode() if isinstance(text, str) else text
    if file.suffix == ".zip":
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(f"{file.stem}.csv", data)
        data = buffer.getvalue()
    file.write_bytes(gzip.compress(data, 1) if file.suffix == ".gz" else data)
    if checksum:
        Path(f"{file}.CHECKSUM").write_text(f"{hashlib.sha256(data).hexdigest()}  {file.name}", encoding="utf-8")
    return file


@contextmanager
def serving(folder):
    state, stopping = Server(folder), threading.Event()

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            with suppress(ConnectionError):
                super().__init__(*arguments, directory=str(folder))

        def log_message(self, *_):
            pass

        def do_GET(self):
            address = urlsplit(self.path)
            path, query = unquote(address.path).lstrip("/"), dict(parse_qsl(address.query))
            state.requests.append(Request(path, query, time.monotonic()))
            fault = state.faults[path].pop(0) if state.faults[path] else None
            if fault in (CUT, STALL):
                self.send_response(200)
                self.send_header("Content-Length", "1000")
                self.end_headers()
                self.wfile.write(b"PK")
                stopping.wait(30 if fault == STALL else 0)
            elif fault or path in state.api:
                self.answer(fault or state.api[path](query))
            else:
                super().do_GET()

        def answer(self, reply):
            status, body, headers = reply if isinstance(reply, Reply) else Reply(200, reply)
            self.send_response(status)
            if not isinstance(body, bytes):
                body = json.dumps(body).encode()
                self.send_header("Content-Type", "application/json")
            for name, value in (*headers, ("Content-Length", len(body))):
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

    class Listener(ThreadingHTTPServer):
        request_queue_size = 64

    with Listener(("127.0.0.1", 0), Handler) as listener:
        state.url = f"http://127.0.0.1:{listener.server_port}"
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield state
        finally:
            stopping.set()
            listener.shutdown()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Empty at first. `synthetic.write_archives(server.folder, …)` makes it a mirror of binance-um."""
    monkeypatch.setattr("tapehouse.warehouse.exchanges.client.BACKOFF_SECONDS", 0.001)
    (tmp_path / "mirror").mkdir()
    with serving(tmp_path / "mirror") as state:
        yield state


@pytest.fixture
def binance_mirror(real_data):
    """The real archives, as `python -m http.server` would serve them."""
    with serving(real_data / "binance") as state:
        yield state
