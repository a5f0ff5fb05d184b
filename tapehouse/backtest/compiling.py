"""Compiles every kernel at the first backtest after an install, so that no later command stops to compile one."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np

from tapehouse.analytics.learning.model import NODE, SCALE, Scorer, scale
from tapehouse.analytics.montecarlo import bootstrap_days
from tapehouse.backtest import frames
from tapehouse.backtest.book.loop import play, post
from tapehouse.backtest.exchange.loop import run
from tapehouse.core.book import BOOK_EVENT
from tapehouse.core.times import MINUTE_MS
from tapehouse.trading import indicators
from tapehouse.trading.orderflow import compute_features
from tapehouse.trading.resample import bars_from_tape
from tapehouse.warehouse.books.rebuilding import RebuiltBook
from tapehouse.warehouse.text.table import Field, TextTable


def compile_kernels() -> None:
    """The small ones on another core. Should that fail, each is compiled when it is first used."""
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        # The exchange comes last, as it is the one that a later run looks for.
        for kernel, arguments in ((post, 1), (play, 2), (run, 2)):
            cast(Any, kernel).compile((numba.int64,) * arguments)


def use_small_kernels() -> None:
    ones = np.ones(3)
    trades = {"time_ms": MINUTE_MS * np.arange(3), "price": ones, "quantity": ones, "is_buyer_maker": ones}
    bars = frames.to_bars(bars_from_tape(frames.to_tape(trades), MINUTE_MS))
    indicators.crossings(bars.close, indicators.moving_average(bars, "ATR_KALMAN", 2))
    compute_features(bars)
    bootstrap_days(ones, 1.0)

    scorer = Scorer(np.ones(0, SCALE), np.ones(0), np.ones(0, NODE), np.ones(0, np.int64))
    scorer(scale(np.ones((0, 0)), scorer.scales))

    RebuiltBook().play(np.zeros(0, BOOK_EVENT))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "table.csv").write_text("a,b,c\n1,2,3\n", encoding="utf-8")
        list(TextTable(path).read({"a": Field("a", "INTEGER")}))


if __name__ == "__main__":
    use_small_kernels()
