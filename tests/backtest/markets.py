"""Small hand-written markets, and strategies that follow a script."""

import numpy as np
import pandas as pd

from tapehouse import BacktestEngine, Strategy

START_MS = 1_704_067_200_000  # 2024-01-01, a Monday
MINUTE = 60_000
NO_COSTS = {"taker_fee": 0, "maker_fee": 0, "slippage": 0}


def candles(*rows, start_ms=START_MS, volume=1e9):
    """A row is open/high/low/close as text, or one price for a flat bar."""
    prices = np.array(
        [[float(x) for x in row.split("/")] if isinstance(row, str) else [row] * 4 for row in rows], float
    )
    frame = pd.DataFrame(prices, columns=["open", "high", "low", "close"])
    return frame.assign(timestamp_ms=start_ms + MINUTE * np.arange(len(rows)), volume=float(volume))


def mirrored(bars, around=100):
    flipped = 2 * around - bars[["open", "low", "high", "close"]].to_numpy()
    return bars.assign(**dict(zip(["open", "high", "low", "close"], flipped.T, strict=True)))


def tape(*rows):
    """A row is (seconds from the start, price, quantity), and then True where a seller was the taker."""
    return pd.DataFrame(
        [(START_MS + round(row[0] * 1000), float(row[1]), float(row[2]), row[3:] == (True,)) for row in rows],
        columns=["timestamp_ms", "price", "quantity", "is_buyer_maker"],
    )


class Scripted(Strategy):
    """Calls `steps[n]` at the close of bar n, and keeps what it is told."""

    def __init__(self, steps):
        self._steps, self.results, self.positions = steps, [], []

    def on_bar(self, bar):
        self.positions.append(self.position.quantity)
        if step := self._steps.get(len(self.bars) - 1):
            self.results.append(step(self))


def play(steps, bars=None, trades=None, funding=None, timeframe="1m", sides="both", **settings):
    strategy = steps if isinstance(steps, Strategy) else Scripted(steps)
    engine = BacktestEngine(**NO_COSTS | settings)
    return engine.run(strategy, bars=bars, trades=trades, funding=funding, timeframe=timeframe, sides=sides)


def signal(way, rows, bars=None, **options):
    """The same signals as a SQL strategy or from Python. `rows` maps a bar to its side and columns."""
    if way == "python":
        methods = {"long": "go_long", "short": "go_short", "flat": "close_position"}
        steps = {
            bar: lambda self, side=side, columns=columns: getattr(self, methods[side])(**columns)
            for bar, (side, columns) in rows.items()
        }
        return play(steps, bars, **options)
    names = sorted({name for _, columns in rows.values() for name in columns})
    selects = []
    for bar, (side, columns) in rows.items():
        values = "".join(f", {columns.get(name, 'NULL')}::DOUBLE AS {name}" for name in names)
        selects.append(f"SELECT time, '{side}' AS side{values} FROM bars WHERE bucket_ts = {START_MS + bar * MINUTE}")
    frames = {name: options.pop(name, None) for name in ("trades", "funding")}
    return BacktestEngine(**NO_COSTS | options).run(" UNION ALL ".join(selects), bars=bars, **frames)


def rows_of(frame, *names):
    return [
        tuple(round(cell, 8) if isinstance(cell, float) else cell for cell in row)
        for row in frame[list(names)].to_numpy(object)
    ]


def not_traded(result):
    return result.record.notes.not_traded
