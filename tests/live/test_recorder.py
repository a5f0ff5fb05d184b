import json
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest

from tapehouse.core.errors import DataError, InputError
from tapehouse.live import feed, recorder
from tapehouse.warehouse.warehouse import Warehouse
from tests.live.loopback import WAIT_SECONDS, LoopbackBinance, read_recording

NOON_MS = 1_710_936_000_000


def synthetic_messages(steps, start_ms=NOON_MS, step_ms=1000):
    """At each step a trade, and then an update that sets the only bid's size to the step's number."""
    messages = [{"lastUpdateId": 0, "bids": [["99", "7"]], "asks": [["101", "7"]]}]
    for step in range(1, steps + 1):
        common = {"E": start_ms + step * step_ms, "T": start_ms + step * step_ms, "s": "BTCUSDT"}
        trade = {"e": "trade", "t": step, "p": "101", "q": "1", "m": False}
        update = {"e": "depthUpdate", "U": step, "u": step, "b": [["99", str(step)]], "a": []}
        messages += [
            {"stream": "btcusdt@trade", "data": common | trade},
            {"stream": "btcusdt@depth", "data": common | update},
        ]
    return messages


def rows(db, query):
    with Warehouse(db).connect() as connection:
        return connection.execute(query).fetchall()


def record_all(db, server, exchange="binance-spot", symbol="btcusdt"):
    """Stops once the last message that was sent has been taken from the feed, and the book is known."""
    stop, poll, deadline = threading.Event(), feed.BinanceFeed.poll, time.monotonic() + WAIT_SECONDS

    def poll_until_played(self, timeout):
        batches = poll(self, timeout)
        [subscription] = self._subscriptions.values()
        is_caught_up = self.time_ns >= server.sent[-1]["data"]["E"] * 10**6 if server.played.is_set() else False
        assert time.monotonic() < deadline
        if is_caught_up and not subscription.stream.needs_snapshot:
            stop.set()
        return batches

    with pytest.MonkeyPatch.context() as patch, server:
        patch.setattr(feed.BinanceFeed, "poll", poll_until_played)
        [recorded] = recorder.record(Warehouse(db), exchange, symbol, stop=stop, stream_url=server.stream_url)
    return recorded


def last_book(db, exchange, symbol, side):
    [(time_ns,)] = rows(db, "SELECT max(timestamp_ns) FROM book_events WHERE kind = 'level'")
    book = f"book_at('{exchange}', '{symbol}', make_timestamp_ns({time_ns}))"
    return rows(
        db,
        f"SELECT price, quantity FROM {book} WHERE side = '{side}'",
    )


@pytest.mark.parametrize("landing_seconds", [0, 30])
def test_a_dropped_connection_is_made_again_and_its_gap_is_marked(db, monkeypatch, landing_seconds):
    monkeypatch.setattr(recorder, "LANDING_SECONDS", landing_seconds)
    server = LoopbackBinance(synthetic_messages(400), drops={2 * 100: 2 * 150})
    recorded = record_all(db, server)

    assert (recorded.trades, recorded.gaps) == (250, 1)
    assert server.paths[0] == "/stream?streams=btcusdt@trade/btcusdt@depth@100ms"
    assert rows(db, "SELECT agg_trade_id FROM agg_trades ORDER BY ALL") == [
        (n,) for n in (*range(1, 101), *range(251, 401))
    ]
    assert rows(db, "SELECT start_ms, end_ms FROM coverage WHERE dataset = 'trades' ORDER BY ALL") == [
        (NOON_MS + 1000, NOON_MS + 100_001), (NOON_MS + 251_000, NOON_MS + 400_001),
    ]  # fmt: skip
    assert rows(db, "FROM book_at('binance-spot', 'BTCUSDT', '2024-03-20 12:03')") == []
    assert last_book(db, "binance-spot", "BTCUSDT", "bid") == [(99, 400)]


@pytest.mark.parametrize(
    ("name", "exchange", "symbol"),
    [
        ("spot/btcusdt_20240808.gz", "binance-spot", "BTCUSDT"),
        ("cm/btcusd_perp_20240808.gz", "binance-cm", "BTCUSD_PERP"),
    ],
)
def test_the_real_recording_lands_as_it_was_played(real_data, db, monkeypatch, name, exchange, symbol):
    monkeypatch.setattr(recorder, "LANDING_SECONDS", 0.3)
    server = LoopbackBinance(read_recording(real_data / "binance-ws" / name, limit=3000), drops={1500: 200})
    record_all(db, server, exchange, symbol)

    trades = [message["data"] for message in server.sent if message["data"]["e"] == "trade"]
    columns = "agg_trade_id, timestamp_ms, price, coalesce(contracts, quantity), is_buyer_maker"
    assert rows(
        db,
        f"SELECT {columns} FROM agg_trades ORDER BY ALL",
    ) == [(trade["t"], trade["T"], float(trade["p"]), float(trade["q"]), trade["m"]) for trade in trades]
    assert last_book(db, exchange, symbol, "ask") == [
        (price, size * 100 / price if exchange == "binance-cm" else size) for price, size in server.levels("a")
    ]


def test_an_unreadable_message_is_a_gap_and_no_crash(db):
    messages = synthetic_messages(20)
    del messages[20]["data"]["b"]
    messages[20]["data"]["e"] = "trade"
    recorded = record_all(db, LoopbackBinance(messages))
    assert recorded.trades == 20
    assert recorded.gaps >= 1
    assert last_book(db, "binance-spot", "BTCUSDT", "bid") == [(99, 20)]


def test_the_command_stamps_by_this_machines_clock_and_lands_when_it_is_told_to_end(db):
    class Lagging(LoopbackBinance):
        def _advance(self):
            message, sent_ms = super()._advance(), time.time_ns() // 10**6 - 5000
            message["data"].update(E=sent_ms, T=sent_ms)
            return message

    # The client connects again only when it has taken in every message from before the drop.
    with Lagging(synthetic_messages(5), drops={10: 0}) as server:
        arguments = "--db", db, "record", "binance-spot", "BTCUSDT", "--base-url", server.base_url, "--json"
        with subprocess.Popen(
            [sys.executable, "-m", "tapehouse", *map(str, arguments)], stdout=subprocess.PIPE
        ) as process:
            server.played.wait(WAIT_SECONDS)
            process.send_signal(signal.SIGTERM)
            output, _ = process.communicate(timeout=WAIT_SECONDS)
    assert process.returncode == 0
    assert json.loads(output)["recorded"][0]["trades"] == 5
    [(first_ns,)] = rows(db, "SELECT min(timestamp_ns) FROM book_events")
    assert first_ns // 10**6 >= server.sent[0]["data"]["E"] + 5000


def test_mistakes_are_named(db, monkeypatch):
    monkeypatch.setattr(feed, "FIRST_PAUSE_SECONDS", 0.01)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"ws://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(DataError, match="cannot be reached"):
            recorder.record(Warehouse(db), "binance-um", "BTCUSDT", stream_url=address)
        with pytest.raises(InputError, match="not okx"):
            recorder.record(Warehouse(db), "okx", "BTC-USDT", stream_url=address)
