"""Each command that works on held bars, as a whole process. Arguments: names of markets, and starts of commands."""

import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from figures import report_usage, run_tapehouse
from markets import SYNTHETIC, Market, markets
from strategies import FILES

TARGETS = {
    "--help": "under 0.15",
    "sql, small": "under 0.4",
    "backtest, Python": "under 1.5",
    "backtest, SQL": "under 1.5",
}


def commands(market: Market) -> dict[str, tuple[str, ...]]:
    """`{}` keeps a repeat from resuming the first, or finding its folder taken."""
    symbols = ",".join(market.symbols)
    run = ("--symbol", symbols, "--set", "market=linear", "--set", "size_pct=5")
    grid = ("--vary", "fast=20:100:20", "--vary", "slow=240,480")
    calls = ("--set", "market=linear", "--query", calls_query(market.symbols[0]))
    return {
        "--help": ("--help",),
        "sql, small": ("sql", "SELECT count(*) FROM ohlcv_1m"),
        "sql, all hourly bars to CSV": ("sql", "FROM ohlcv('1h')", "-o", "hours.csv"),
        "status": ("status",),
        "check": ("check",),
        "export": ("export", "ohlcv_1m", "-o", f"{market.name}{{}}"),
        "backtest, busy SQL": ("backtest", "busy.sql", *run, "--set", "size_pct=0.1"),
        "backtest, busy Python": ("backtest", "busy.py", *run, "--set", "size_pct=0.1"),
        "backtest, every feature in SQL": ("backtest", "reader.sql", *run),
        "backtest, every feature in Python": ("backtest", "reader.py", *run),
        "backtest, Python": ("backtest", "sma_cross", *run),
        "backtest, SQL": ("backtest", "sma_cross.sql", *run),
        "rerun": ("rerun", "last"),
        "runs": ("runs",),
        "report": ("report", "last", "-o", "report.html"),
        "compare": ("compare", "last", "last", "-o", "compare.html"),
        "bundle": ("bundle", "last", "-o", "bundle.zip"),
        "journal export": ("journal", "export", "--run", "last", "-o", "journal.parquet"),
        "train": ("train", "--run", "last"),
        "features": ("features", "--symbol", symbols),
        "study": ("study", "vwap_z", "--symbol", symbols),
        "sweep, 10 runs": ("sweep", "sma_cross.sql", *run, *grid, "--set", "balance=1000{}"),
        "walk-forward, 10 runs": ("walk-forward", "sma_cross.sql", *run, *grid, "--set", "balance=2000{}"),
        "stress": ("stress", "sma_cross.sql", *run, "--set", "balance=3000{}"),
        "signals plan": ("signals", "plan", *calls),
        "signals backtest": ("signals", "backtest", *calls),
        "signals fit": ("signals", "fit", *calls, "--name", "plan{}"),
        "delete runs": ("delete", "runs", "last", "--yes"),
        "compact": ("compact",),
    }


def calls_query(symbol: str) -> str:
    """A call every 1,000 minutes."""
    side = "if(close > open, 'long', 'short') AS direction"
    return f"SELECT symbol, {side}, time FROM ohlcv_1m WHERE symbol = '{symbol}' AND bucket_ts % 60000000 = 0"


def main(arguments: list[str]) -> None:
    names = [word for word in arguments if word in (*SYNTHETIC, "real")]
    starts = tuple(word for word in arguments if word not in names) or ""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name, text in FILES.items():
            Path(name).write_text(text, encoding="utf-8")
        for market in markets(Path(folder), names):
            for name, words in commands(market).items():
                if name.startswith(starts):
                    usages = [
                        run_tapehouse("--db", market.db, *(word.replace("{}", str(repeat)) for word in words))
                        for repeat in range(2 if len(market.symbols) == 1 else 1)
                    ]
                    target = TARGETS.get(name) if market.name == "usual" else None
                    report_usage(f"{name} ({market.name})", min(usages), target)


if __name__ == "__main__":
    main(sys.argv[1:])
