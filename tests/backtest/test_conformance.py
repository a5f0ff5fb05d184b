"""MockOrderManager against the suite that users' own brokers have to pass."""

import numpy as np
import pytest

from tapehouse import Strategy
from tapehouse.backtest.book.data import BookData
from tapehouse.backtest.config import RunConfig
from tapehouse.backtest.data import MarketData
from tapehouse.backtest.plan import make_plan
from tapehouse.backtest.simulation import new_simulation
from tapehouse.trading.conformance import OrderManagerConformance
from tapehouse.warehouse.spans import Span
from tests.backtest.book.recordings import COIN, START_MS, events, snapshot

MINUTES = 20


class Waiting(Strategy):
    def on_bar(self, bar):
        pass


class SimulatedBroker:
    price, quantity = 100.0, 2.0

    def __init__(self, has_book):
        if has_book:
            book = events([snapshot(0, {99.5: 1000}, {100.5: 1000})])
            data = BookData.from_events({COIN: book}, Span(START_MS, START_MS + MINUTES * 60_000))
        else:
            bars = dict.fromkeys(("open", "high", "low", "close", "volume"), np.full(MINUTES, self.price))
            data = MarketData.from_frames(
                bars | {"time_ms": START_MS + 60_000 * np.arange(MINUTES)}, None, None, [], None
            )
        strategy, self._now_ms = Waiting(), START_MS
        config = RunConfig(settings={"book": has_book}, strategies=[{"strategy": strategy}])
        self._simulation = new_simulation(make_plan(config, data))
        self._simulation.start()
        self.orders = strategy.orders
        self.settle()

    def settle(self):
        self._now_ms += 60_000
        self._simulation.play(self._now_ms - 60_000, self._now_ms)


class TestMockOrderManager(OrderManagerConformance):
    @pytest.fixture(params=["bars", "book"])
    def broker(self, request):
        return SimulatedBroker(request.param == "book")


def test_the_suite_catches_a_broker_that_ignores_cancels():
    broker = SimulatedBroker(has_book=False)
    broker.orders.cancel = lambda order: None
    with pytest.raises(AssertionError):
        OrderManagerConformance().test_cancel_ends_one_order(broker)
