import json
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from tapehouse import BacktestEngine, Warehouse
from tapehouse.live import feed, paper
from tapehouse.warehouse.exchanges.client import Client
from tests.live.loopback import WAIT_SECONDS, LoopbackBinance, read_recording

NOON_MS = 1_710_936_000_000
FOLLOWING = """
SELECT time, if(close > open, 'long', 'short') AS side, 0.02 AS stop_pct, 0.02 AS target_pct, volume AS feature_volume
FROM bars
"""
MIXED = """
from tapehouse import Strategy
from tapehouse.trading.indicators import sma

class Mixed(Strategy):
    def on_start(self):
        self.average = self.indicator(lambda bars: sma(bars.close, 2))

    def on_bar(self, bar):
        (self.go_long if bar.close > self.average[-1] else self.go_short)(1, stop_pct=0.3)

    def on_minute(self, minute):
        self.orders.cancel_all()
        self.buy(0.1, limit_price=minute.low)

    def on_trade(self, trade):
        if trade.quantity == 3:
            self.sell(0.05)
"""


def wandering(minutes, start_ms=NOON_MS + 20_000):
    """Synthetic: a trade and a new book every five seconds."""
    random, bid = np.random.default_rng(3), 1000
    messages = [{"lastUpdateId": 0, "bids": [["1000", "5"]], "asks": [["1001", "5"]]}]
    for step in range(1, 12 * minutes):
        old, bid = bid, bid + int(random.integers(-2, 3))
        common = {"E": start_ms + 5000 * step, "T": start_ms + 5000 * step, "s": "BTCUSDT"}
        trade = {"e": "trade", "t": step, "p": str(bid + (bid > old)), "q": str(random.integers(1, 9)), "m": bid <= old}
        sides = {"b": [[str(old), "0"], [str(bid), "5"]], "a": [[str(old + 1), "0"], [str(bid + 1), "5"]]}
        messages += [
            {"stream": "btcusdt@trade", "data": common | trade},
            {"stream": "btcusdt@depth", "data": common | {"e": "depthUpdate", "U": step, "u": step} | sides},
        ]
    return messages


@pytest.fixture
def streaming(monkeypatch):
    """Makes the feed give a minute of the stream a poll, as a live one would, and stop when the server is through."""
    stop, poll, polled = threading.Event(), feed.BinanceFeed.poll, []

    def follow(server):
        deadline, heard = time.monotonic() + WAIT_SECONDS, []

        def is_caught_up():
            assert time.monotonic() < deadline
            return heard.count("message") == len(server.sent)

        def paced(self, timeout):
            start_ns = self.time_ns
            while not self._arrivals.empty() and self.time_ns < (start_ns or self.time_ns) + 60 * 10**9:
                self._handle(arrival := self._arrivals.get())
                heard.append(arrival.kind)
                start_ns = start_ns or self.time_ns
            self._ask_for_snapshots()
            [(symbol, subscription)] = self._subscriptions.items()
            was_played = server.played.is_set()
            if is_caught_up() and was_played and not subscription.stream.needs_snapshot:
                stop.set()
                return poll(self, timeout)
            return [self._take(symbol, subscription.stream)]

        def answer_in_turn(*given, **query):
            book = ask(*given, **query)
            while not is_caught_up():  # or the book could overtake messages that were sent before it
                time.sleep(0.005)
            return book

        def fetch_and_tell(*given):
            fetch_snapshot(*given)
            server.book_has_arrived.release()

        server.book_has_arrived = threading.Semaphore(0)
        play_until, fetch_snapshot = paper.PaperTrader._play_until, feed.BinanceFeed._fetch_snapshot
        ask = Client.json
        monkeypatch.setattr(Client, "json", answer_in_turn)
        monkeypatch.setattr(feed.BinanceFeed, "_fetch_snapshot", fetch_and_tell)
        monkeypatch.setattr(feed.BinanceFeed, "poll", paced)
        monkeypatch.setattr(paper, "_POLL_SECONDS", 0.005)
        monkeypatch.setattr(paper.PaperTrader, "_play_until", lambda *given: (polled.append(given), play_until(*given)))
        return stop, polled

    return follow


def on_paper_and_again(db, streaming, server, strategy, exchange="binance-spot", settings=None, **entry):
    entry |= {"strategy": strategy, "symbol": "BTCUSDT", "exchange": exchange}
    config = {"settings": {"market": "linear"} | (settings or {}), "strategies": [entry]}
    stop, steps = streaming(server)
    with server:
        live = paper.trade_on_paper(Warehouse(db), config, stop=stop, stream_url=server.stream_url)
    again = BacktestEngine(db, offline=True).run_config(config)
    assert len(steps) > 1
    assert len(live.fills) > 2
    assert live.trades.equals(again.trades)
    assert live.digest == again.digest
    return live


@pytest.mark.parametrize(
    ("strategy", "options"),
    [
        (FOLLOWING, {}),
        (FOLLOWING, {"settings": {"book": True, "instruments": {"BTCUSDT": {"latency_us": 300_000}}}}),
        (FOLLOWING, {"settings": {"scoring": True, "score": {"minimum": 0}}}),
        ("mixed.py", {"timeframe": "2m"}),
        ("sma_cross", {"timeframe": "15s", "params": {"fast": 2, "slow": 4}}),
        ("market_maker", {}),
    ],
    ids=["sql", "sql on the book", "sql through the gate", "python", "seconds", "market maker"],
)
def test_a_paper_run_equals_a_backtest_of_what_it_recorded(db, streaming, tmp_path, monkeypatch, strategy, options):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mixed.py").write_text(MIXED, encoding="utf-8")
    on_paper_and_again(db, streaming, LoopbackBinance(wandering(6), drops={70: 10}), strategy, **options)


@pytest.mark.parametrize(("book_lag", "first_minute"), [(8, 0), (20, 1), (45, 2)])
def test_both_start_in_the_minute_that_a_slow_first_book_arrives(db, streaming, book_lag, first_minute):
    server = LoopbackBinance(wandering(6), drops={70: 10}, book_lag=book_lag)
    live = on_paper_and_again(db, streaming, server, "market_maker")
    assert live.record.ledger.equity["time_ms"][0] == NOON_MS + 60_000 * first_minute


@pytest.mark.parametrize(("strategy", "params"), [(FOLLOWING, {}), ("market_maker", {"half_spread_bps": 1})])
def test_so_it_does_on_a_real_recording_whose_connection_drops(db, streaming, real_data, strategy, params):
    messages = read_recording(real_data / "binance-ws" / "usdm" / "btcusdt_20240808.gz")
    messages = messages[: len(messages) // 2]
    server = LoopbackBinance(messages, drops={len(messages) // 2: 200})
    on_paper_and_again(db, streaming, server, strategy, "binance-um", params=params)
    assert sum(path.startswith("/stream") for path in server.paths) == 2


def test_the_command_warms_up_from_the_warehouse_and_stores_a_journal_that_rerun_repeats(
    cli, db, tmp_path, monkeypatch
):
    def play_and_let_time_pass(trader, end_ms):
        play_until(trader, end_ms)
        clock.skipped = WAIT_SECONDS * (end_ms >= NOON_MS + 120_000)

    # The duration is over once the minute of the trade has been played, however long that takes.
    clock = SimpleNamespace(skipped=0, monotonic=lambda: time.monotonic() + clock.skipped)
    play_until = paper.PaperTrader._play_until
    monkeypatch.setattr(paper, "time", clock)
    monkeypatch.setattr(paper.PaperTrader, "_play_until", play_and_let_time_pass)
    candles = "".join(f"{NOON_MS - 60_000 * age},990,990,990,990,1\n" for age in range(30, 0, -1))
    (tmp_path / "bars.csv").write_text("time,open,high,low,close,volume\n" + candles, encoding="utf-8")
    cli("import", tmp_path / "bars.csv", "--exchange", "binance-spot", "--symbol", "BTCUSDT")
    query = "-- warmup = 20\nSELECT time, 'long' AS side FROM bars QUALIFY close > lag(close, 20) OVER (ORDER BY time)"
    (tmp_path / "up.sql").write_text(query, encoding="utf-8")
    with LoopbackBinance(wandering(2)) as server:
        options = "--symbol", "BTCUSDT", "--stream-url", server.stream_url, "--duration", WAIT_SECONDS, "--json"
        result = cli("paper", tmp_path / "up.sql", *options)
    assert "2024-03-20 12:01 up bought" in result.stderr
    stored = Warehouse(db).query("SELECT run_id, timestamp_ms FROM trade_snapshots")
    assert stored.to_numpy().tolist() == [[json.loads(result.stdout)["run_id"], NOON_MS + 60_000]]
    assert "is identical" in cli("rerun", "last").stdout


def test_a_paper_run_has_no_dates(cli, tmp_path):
    config = 'start = 2024-01-01\n[[strategies]]\nstrategy = "sma_cross"\nsymbol = "BTCUSDT"\nexchange = "binance-um"'
    (tmp_path / "run.toml").write_text(config, encoding="utf-8")
    result = cli("paper", "--config", tmp_path / "run.toml", "--base-url", "http://127.0.0.1:1", status=2)
    assert "Leave out its start and end" in result.stderr
