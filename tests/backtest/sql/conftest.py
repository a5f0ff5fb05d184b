import numpy as np
import pytest

from tapehouse.backtest.sql.strategy import SqlStrategy
from tapehouse.core.instrument import Instrument
from tapehouse.core.market import Bars, Flow
from tapehouse.trading.history import History

START_MS = 1_704_067_200_000  # 2024-01-01


def _history(closes, symbol="AAA"):
    close = np.asarray(closes, float)
    volume = 1.0 + np.arange(len(close)) % 7
    flow = Flow(volume * 0.75, volume * close, volume)
    bars = Bars(START_MS + 60_000 * np.arange(len(close)), close, close, close, close, volume, flow)
    return History(Instrument("custom", symbol), bars)


@pytest.fixture
def history():
    """Makes a History of 1m closes from 2024-01-01."""
    return _history


@pytest.fixture
def walk():
    return lambda count, seed=0: np.round(100 * np.exp(np.random.default_rng(seed).normal(0, 0.001, count).cumsum()), 2)


@pytest.fixture
def signals(tmp_path):
    """Runs a query, by default on the closes 1 to 10. One history gives one table, and several a list."""

    def run(text, *histories, warehouse=None, timeframe_ms=60_000, check=True, **params):
        strategy = SqlStrategy(text, "test.sql", tmp_path)
        histories = histories or [_history(range(1, 11))]
        tables = strategy.signals({**strategy.parameters, **params}, histories, timeframe_ms, warehouse, check=check)
        return tables if len(tables) > 1 else tables[0]

    return run
