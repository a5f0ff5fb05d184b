"""Minutes written out by hand, and runs on them without costs."""

import numpy as np

from tapehouse import BacktestEngine

START_MS = 1_704_067_200_000
FREE = {"taker_fee": 0, "maker_fee": 0, "slippage": 0}


def candles(*rows, volume=1e6):
    """A row is open, high, low, close, or one price for a flat minute."""
    open, high, low, close = np.array([row if isinstance(row, tuple) else (row,) * 4 for row in rows], float).T
    time_ms = START_MS + 60_000 * np.arange(len(rows))
    volume = np.broadcast_to(volume, len(rows)).astype(float)
    return {"timestamp_ms": time_ms, "open": open, "high": high, "low": low, "close": close, "volume": volume}


def run(strategy, bars, timeframe="1m", settings=(), **params):
    return BacktestEngine(bars=bars, **FREE | dict(settings)).run(strategy, params=params, timeframe=timeframe)


def fills(result):
    """Each fill's minute, signed quantity and price."""
    return [
        ((fill["time_ms"] - START_MS) // 60_000, round(fill["side"] * fill["quantity"], 6), round(fill["price"], 6))
        for fill in result.record.ledger.fills
    ]
