"""The commands that need no held bars, as whole processes, on a synthetic input and on one ten times its size."""

import json
import os
import sys
import tempfile
import threading
from contextlib import chdir
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from figures import report_usage, run_python, run_tapehouse

# The tests' stand-in for Binance's streams.
sys.path.append(str(Path(__file__).resolve().parents[2]))
from tests.live.loopback import LoopbackBinance

NOON_MS = 1_710_936_000_000
WRITE_DAYS = """
import pathlib, sys
from tapehouse.warehouse.synthetic import write_archives
write_archives(pathlib.Path(sys.argv[1]), "SYNTHUSDT", "2024-01-01", int(sys.argv[2]), 1, trades_a_day=1_000_000)
"""
SCRIPT = """
[masterdata]
{"instruments": [{"id": 1, "code": "X", "ticksize": "0.5"}], "accounts": [{"accountId": 3}]}
[strategies]
{"strategyName": "JoinBid", "parameters": {"market": {"id": 1, "accountId": 3}}}
[script]
"""


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def first_starts() -> None:
    """All that follows uses the code that is compiled here."""
    os.environ["NUMBA_CACHE_DIR"] = str(Path("kernels").resolve())
    Path("bars.csv").write_text("time,open,high,low,close,volume\n2024-01-01 00:00,1,1,1,1,1\n", encoding="utf-8")
    run_tapehouse("import", "bars.csv", "--symbol", "X")
    report_usage("the first backtest", run_tapehouse("backtest", "sma_cross", "--symbol", "X"), "under 30")
    report_usage("demo", run_tapehouse("demo"), "under 60")
    report_usage("init", run_tapehouse("init", "starter"))
    report_usage("serve, until its address", run_tapehouse("serve", "--port", 0, until=lambda it: it.stdout.readline()))


def landing(days: int) -> None:
    mirror = f"mirror{days}"
    run_python("-c", WRITE_DAYS, mirror, days)
    usage = run_tapehouse("--db", f"imported{days}.duckdb", "import", mirror, "--exchange", "binance-um")
    report_usage(f"import, {days} M trades", usage)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=mirror)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = "--from", "2024-01-01", "--to", f"2024-01-{days:02}"
        options += "--base-url", f"http://127.0.0.1:{server.server_port}"
        usage = run_tapehouse("--db", f"ingested{days}.duckdb", "ingest", "binance-um", "SYNTHUSDT", *options)
        server.shutdown()
    report_usage(f"ingest, {days} M trades", usage)
    usage = run_tapehouse(
        "--db", f"ingested{days}.duckdb", "backtest", "sma_cross", "--symbol", "SYNTHUSDT", "--offline"
    )
    report_usage(f"backtest on the tape, {days} M trades", usage)


def converting(count: int) -> None:
    folder = Path(f"bot{count}")
    (folder / "settings_strategy").mkdir(parents=True)
    level = {"type": "EMA", "source": "hl2", "len": 7, "multiplier": 0.98, "lot_x": 0.5}
    for number in range(count):
        basic = {"strategy": "mrs2", "symbol": f"S{number}USDT", "time_frame": "45m"}
        levels = dict.fromkeys(("ma_long", "ma_short", "ma_close_long", "ma_close_short"), level)
        strategy = {"name": f"s{number}", "exchange": {"name": "Bybit"}, "basic": basic, "mrs2": levels}
        (folder / "settings_strategy" / f"{number}.json").write_text(json.dumps(strategy), encoding="utf-8")
    report_usage(f"convert, {count} strategies", run_tapehouse("convert", folder))


def scripting(steps: int) -> None:
    lines = (f"+50 update X BID {step % 7 + 1} {2500 + step % 3}\n" for step in range(steps))
    Path("steps.script").write_text(SCRIPT + "".join(lines), encoding="utf-8")
    report_usage(f"script, {steps:,} steps", run_tapehouse("script", "steps.script"))


def streaming(minutes: int) -> None:
    """Ten trades and ten updates of the book a second, played as fast as they are taken."""
    messages = [{"lastUpdateId": 0, "bids": [["99", "7"]], "asks": [["101", "7"]]}]
    for step in range(1, 600 * minutes):
        common = {"E": NOON_MS + 100 * step, "T": NOON_MS + 100 * step, "s": "BTCUSDT"}
        trade = {"e": "trade", "t": step, "p": str(99 + step % 3), "q": "1", "m": step % 3 == 0}
        update = {"e": "depthUpdate", "U": step, "u": step, "b": [["99", str(step % 9 + 1)]], "a": []}
        messages += [{"stream": "btcusdt", "data": common | data} for data in (trade, update)]
    paper = "paper", "market_maker", "--exchange", "binance-spot", "--symbol", "BTCUSDT"
    for command, *words in (("record", "binance-spot", "BTCUSDT"), paper):
        with LoopbackBinance(messages) as server:
            options = "--db", f"{command}{minutes}.duckdb", command, *words, "--stream-url", server.stream_url
            usage = run_tapehouse(*options, until=lambda _, server=server: server.played.wait())
        report_usage(f"{command}, {minutes} minutes", usage)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        first_starts()
        for job, usual in ((landing, 3), (converting, 10), (scripting, 100), (streaming, 10)):
            job(usual)
            job(10 * usual)
