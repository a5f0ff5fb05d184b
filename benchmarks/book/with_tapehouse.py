"""The quoting strategy in tapehouse, in plain Python."""

import numpy as np
import workload as w
from market import INSTRUMENT

from tapehouse import Strategy, __version__
from tapehouse.backtest.book.data import BookData
from tapehouse.backtest.config import RunConfig
from tapehouse.backtest.plan import make_plan
from tapehouse.backtest.simulation import new_simulation
from tapehouse.core.book import BOOK_EVENT
from tapehouse.core.ledger import ExitReason
from tapehouse.warehouse.spans import Span

SETTINGS = {"latency_us": w.LATENCY_NS // 1000, "maker_fee": w.FEE, "balance": 1e6}


class Quoter(Strategy):
    """At each interval, have one order at the best bid and one at the best ask."""

    interval_ms: int = 1000

    def on_start(self):
        self.quotes = {1: None, -1: None}
        self.set_timer("quote", self.interval_ms, repeats=True)

    def on_timer(self, name):
        position = self.position.quantity
        for side, price in ((1, self.book.best_bid), (-1, self.book.best_ask)):
            order = self.quotes[side]
            if order and order.is_open:
                if order.limit_price == price:
                    continue
                self.orders.cancel(order)
            if side * position < w.MAX_POSITION and price > 0:
                send = self.buy if side > 0 else self.sell
                self.quotes[side] = send(w.QUOTE_SIZE, limit_price=price, post_only=True)


def prepare(events, interval_ms):
    span = Span(w.START_MS, int(events["time_ns"][-1]) // 1_000_000 + 1).widened(60_000)
    data = BookData.from_events({INSTRUMENT: events.view(BOOK_EVENT)}, span)

    def job():
        config = RunConfig(settings=SETTINGS, strategies=[{"strategy": Quoter, "params": {"interval_ms": interval_ms}}])
        simulation = new_simulation(make_plan(config, data))
        simulation.run()
        fills = simulation.exchange.fills
        is_quote = fills["reason"] != ExitReason.END_OF_DATA
        return np.column_stack([fills["time_ms"], fills["side"], np.rint(fills["price"] / w.TICK).astype(int)])[
            is_quote
        ]

    return job


if __name__ == "__main__":
    w.measure("tapehouse", __version__, prepare)
