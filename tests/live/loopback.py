"""A stand-in for Binance on loopback, which plays recorded messages and drops the connection where it is told to."""

import gzip
import json
import socket
import threading
from contextlib import suppress

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

WAIT_SECONDS = 240  # only a broken client takes it up, but a sound one may be compiling


def read_recording(path, limit=None):
    """The messages of a gzipped `<time> <json>` file, without the best bid and ask, which a feed does not ask for."""
    texts = (line.split(None, 1)[1] for line in gzip.decompress(path.read_bytes()).splitlines())
    return [json.loads(text) for text in texts if b"@bookTicker" not in text[:40]][:limit]


class LoopbackBinance:
    """`messages` are `{"stream": …, "data": …}` and one snapshot, of one symbol.

    `drops` maps the index of a message to the number of messages that are lost as the connection drops there.
    On each connection the stream waits, after its first depth update, until the book has been asked for.
    The answer is held back for `book_lag` more messages, and the stream then waits for `book_has_arrived`, if given.
    `sent` holds what reached the client, and `played` is set once it has taken it all.
    """

    def __init__(self, messages, drops=None, book_lag=0):
        [snapshot] = (message for message in messages if "lastUpdateId" in message)
        self._messages = [message for message in messages if "stream" in message]
        self._drops = dict(drops or {})
        self._position = 0
        self._last_update_id = snapshot["lastUpdateId"]
        self._sides = {"b": dict(snapshot["bids"]), "a": dict(snapshot["asks"])}
        self._book_lag, self.book_has_arrived = book_lag, None
        self._book_was_asked, self._may_answer = threading.Event(), threading.Event()
        self.sent, self.paths = [], []
        self.played = threading.Event()
        self._server = serve(self._play, "127.0.0.1", 0, process_request=self._answer, compression=None)
        self.base_url = f"http://127.0.0.1:{self._server.socket.getsockname()[1]}"
        self.stream_url = self.base_url.replace("http", "ws")

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()

    def levels(self, side):
        """The server's own book, `b` or `a`, as prices and sizes, best first."""
        return sorted(((float(price), float(size)) for price, size in self._sides[side].items()), reverse=side == "b")

    def _answer(self, connection, request):
        self.paths.append(request.path)
        if request.path.startswith("/stream"):
            return None
        if "/depth?" not in request.path:
            return connection.respond(404, "")
        book = {"lastUpdateId": self._last_update_id, "bids": self.levels("b"), "asks": self.levels("a")}
        self._book_was_asked.set()
        self._may_answer.wait(WAIT_SECONDS)
        return connection.respond(200, json.dumps(book))

    def _advance(self):
        message = self._messages[self._position]
        self._position += 1
        update = message["data"]
        if update.get("e") == "depthUpdate" and update["u"] > self._last_update_id:
            self._last_update_id = update["u"]
            for side, levels in self._sides.items():
                levels.update(update[side])
                for price in {price for price, _ in update[side] if not float(levels[price])}:
                    del levels[price]
        return message

    def _play(self, connection):
        self._book_was_asked.clear()
        self._may_answer.clear()
        asked_at = None
        with suppress(ConnectionClosed):
            while self._position < len(self._messages) and self._position not in self._drops:
                self.sent.append(message := self._advance())
                connection.send(json.dumps(message))
                if asked_at is None and message["data"].get("e") == "depthUpdate":
                    self._book_was_asked.wait(WAIT_SECONDS)
                    asked_at = self._position
                if asked_at == self._position - self._book_lag:
                    self._release_book(connection)
            connection.ping().wait(WAIT_SECONDS)  # the answer shows that all before it has been received
            if self._position in self._drops:
                for _ in range(self._drops.pop(self._position)):
                    self._advance()
                connection.socket.shutdown(socket.SHUT_RDWR)
            else:
                self.played.set()
                connection.recv()

    def _release_book(self, connection):
        connection.ping().wait(WAIT_SECONDS)
        self._may_answer.set()
        if self.book_has_arrived:
            self.book_has_arrived.acquire(timeout=WAIT_SECONDS)
