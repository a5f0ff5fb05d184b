import gzip
import json

import numpy as np
import pyarrow as pa
import pytest

from tapehouse import BacktestEngine, Strategy, Warehouse
from tapehouse.warehouse.books.recording import Batch, Recording
from tapehouse.warehouse.books.storing import land_book
from tests.backtest.book.recordings import BID, COIN, START_MS, events, snapshot, sold, update

ECHO = """
from tapehouse import Strategy

class Echo(Strategy):
    def on_start(self):
        self.open_channel("in")

    def on_message(self, message):
        self.log.debug("quietly")
        self.log.info("heard %s", message.origin)
        self.publish("out", {"body": message.body, "bid": self.book.best_bid})
"""
MESSAGES = [
    {"time": "2024-01-01T03:00:02+02:00", "origin": "b", "channel": "in", "body": {"size": 1}},
    {"time": "2024-01-01T01:00:01.000250Z", "origin": "a", "channel": "in", "body": "text"},
    {"time": "2024-01-01T01:00:03Z", "origin": "c", "channel": "unopened", "body": ""},
]


@pytest.fixture
def held(db):
    messages = [snapshot(0, {100: 8}, {101: 1}), sold(500, 100, 9, stamp=500), update(1500, BID, 100.5, 3)]
    messages.append(update(9000, BID, 99, 1))
    land_book(Warehouse(db), Recording(COIN, "synthetic", [Batch(events(messages))]))


def lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def test_a_replay_is_logged_stored_reported_and_repeated(cli, held, tmp_path):
    result = json.loads(
        cli("backtest", "join_bid", "--symbol", "COIN", "--event-log", tmp_path / "log", "--json").stdout
    )
    assert result["metrics"]["total_trades"] == 1
    logged = [(line["time"][17:], line["event"], line["price"], line["quantity"]) for line in lines(tmp_path / "log")]
    assert logged[:3] == [
        ("00.020000Z", "place", 100, 2),
        ("00.500000Z", "fill", 100, 1),
        ("01.520000Z", "modify", 100.5, 2),
    ]
    fill = lines(tmp_path / "log")[1]
    assert (fill["instrument"], fill["account"], fill["liquidity"]) == ("COIN", "join_bid", "maker")
    assert fill["fee"] == pytest.approx(0.03)
    assert "is identical" in cli("rerun", "last").stdout
    cli("report", "last", "-o", tmp_path / "report.html")
    assert "does not react" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "pack"),
    [("in.txt", bytes), ("in.gz", gzip.compress), ("in.zst", lambda text: pa.compress(text, "zstd", asbytes=True))],
)
def test_messages_arrive_on_simulated_time_and_are_published_to_a_folder(cli, held, tmp_path, name, pack):
    (tmp_path / name).write_bytes(pack("\n\n".join(map(json.dumps, MESSAGES)).encode()))
    (tmp_path / "echo.py").write_text(ECHO, encoding="utf-8")
    options = "--set", f"message_inputs={tmp_path / name}", "--message-channel-directory", tmp_path / "out"
    result = cli("backtest", tmp_path / "echo.py", "--symbol", "COIN", *options)
    assert [(line["time"][11:], json.loads(line["body"])) for line in lines(tmp_path / "out" / "out.txt")] == [
        ("01:00:01.000250Z", {"body": "text", "bid": 100}),
        ("01:00:02.000000Z", {"body": '{"size": 1}', "bid": 100.5}),
    ]
    assert "opened the channel 'unopened': 1." in result.stdout
    assert "2024-01-01 01:00:01 COIN: heard a" in result.stderr
    assert "quietly" not in result.stderr


@pytest.mark.parametrize(("level", "count"), [("DEBUG", 2), ("warning", 0)])
def test_the_log_level_is_the_strategys(cli, held, tmp_path, level, count):
    (tmp_path / "in.txt").write_text(json.dumps(MESSAGES[0]), encoding="utf-8")
    (tmp_path / "echo.py").write_text(ECHO, encoding="utf-8")
    options = "--set", f"message_inputs={tmp_path / 'in.txt'}", "--log-level", level
    assert cli("backtest", tmp_path / "echo.py", "--symbol", "COIN", *options).stderr.count(" COIN: ") == count


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"time": "2024-01-02", "channel": "in", "body": 1}', "line 1: 2024-01-02 is outside the run"),
        ('{"channel": "in", "body": 1}', "line 1: it has no 'time'"),
        ("hello", "line 1: Expecting value"),
    ],
)
def test_a_bad_message_is_named_by_its_line(cli, held, tmp_path, line, message):
    (tmp_path / "in.txt").write_text(line, encoding="utf-8")
    setting = f"message_inputs={tmp_path / 'in.txt'}"
    assert message in cli("backtest", "join_bid", "--symbol", "COIN", "--set", setting, status=2).stderr


def test_a_replay_needs_a_book_for_its_dates(cli, held):
    arguments = "backtest", "market_maker", "--symbol"
    assert (
        "held for 2024-01-01" in cli(*arguments, "COIN", "--from", "2024-02-01", "--to", "2024-02-02", status=2).stderr
    )
    assert "none is held" in cli(*arguments, "BTCUSDT", "--exchange", "binance-um", status=2).stderr


def test_a_book_without_trades_is_replayed(db):
    messages = [snapshot(0, {100: 8}, {101: 5}), update(70_000, BID, 100, 7)]
    land_book(Warehouse(db), Recording(COIN, "synthetic", [Batch(events(messages))]))

    class Lifting(Strategy):
        def on_book(self, book):
            if self.position.is_flat:
                self.buy(2)

    assert BacktestEngine(db).run(Lifting, "COIN").trades.entry_price.tolist() == [101]


@pytest.mark.parametrize("strategy", ["sma_cross", "sma_cross.sql"])
def test_an_event_log_changes_nothing_in_a_run_on_bars(tmp_path, strategy):
    close = 100 + np.random.default_rng(1).normal(size=500).cumsum() / 5
    bars = {"time_ms": START_MS + 60_000 * np.arange(500), "high": close + 0.1, "low": close - 0.1}
    bars |= dict.fromkeys(("open", "close", "volume"), close)
    plain, logged = (
        BacktestEngine(bars=bars, event_log=path).run(strategy, params={"fast": 3, "slow": 9})
        for path in (None, tmp_path / "log")
    )
    assert plain.digest == logged.digest
    found = lines(tmp_path / "log")
    assert [line["price"] for line in found if line["event"] == "fill"] == plain.fills.price.tolist()
    assert found[0]["event"] in ("place", "signal")


@pytest.fixture
def recording(cli, real_data):
    path = real_data / "binance-ws" / "usdm" / "btcusdt_20230404.dat.gz"
    cli("import", path, "--exchange", "binance-um")
    return path


def test_the_replayed_book_agrees_with_the_exchanges_own_best_bid_and_ask(db, recording):
    tickers, expected = [], {}
    for line in gzip.decompress(recording.read_bytes()).splitlines():
        data = json.loads(line.split(None, 1)[1]).get("data", {})
        if data.get("e") == "bookTicker":
            tickers.append((data["u"], float(data["b"]), float(data["a"])))
        elif data.get("e") == "depthUpdate":
            expected[int(line.split()[0])] = data["u"]
    ids, seen = [ticker[0] for ticker in tickers], {}

    class Watching(Strategy):
        def on_book(self, book):
            seen[self.now_ns] = book.best_bid, book.best_ask

    BacktestEngine(db, latency_us=0).run(Watching, "BTCUSDT", store=False)
    compared = [
        seen[time * 1000] == tickers[np.searchsorted(ids, update_id, "right") - 1][1:]
        for time, update_id in expected.items()
        if time * 1000 in seen and ids[0] <= update_id <= ids[-1]
    ]
    assert len(compared) > 1000
    assert all(compared)


def test_the_market_maker_only_makes_and_keeps_to_its_inventory_on_a_real_book(db, recording):
    params = {"half_spread_bps": 0, "skew_bps": 0, "requote_bps": 0, "max_inventory_quotes": 2}
    result = BacktestEngine(db).run("market_maker", "BTCUSDT", params=params, store=False)
    fills = result.record.ledger.fills[:-1]
    assert len(fills) > 3
    assert fills["is_maker"].all()
    assert (abs(fills["position"]) * fills["price"]).max() <= 2 * 500 * 1.001
