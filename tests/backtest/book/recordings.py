"""Books written out message by message. Times are milliseconds from the start."""

import numpy as np

from tapehouse import Strategy
from tapehouse.analytics.result import BacktestResult
from tapehouse.backtest.book.data import BookData
from tapehouse.backtest.config import RunConfig, nested, validated
from tapehouse.backtest.outcome import record_of
from tapehouse.backtest.plan import make_plan
from tapehouse.backtest.simulation import new_simulation
from tapehouse.core.book import BOOK_EVENT, BookEventKind
from tapehouse.core.instrument import Instrument
from tapehouse.core.ledger import ExitReason
from tapehouse.warehouse.spans import Span

START_MS = 1_704_070_800_000  # 2024-01-01 01:00
BID, ASK = 1, -1
COIN = Instrument("test", "COIN", tick_size=0.5)
FREE = {"taker_fee": 0, "maker_fee": 0, "slippage": 0, "balance": 1e6}


def ns(ms):
    return START_MS * 1_000_000 + round(ms * 1_000_000)


def _message(ms, rows, stamp=None):
    stamp = 0 if stamp is None else ns(stamp)
    return [
        (ns(ms), stamp, price, size, kind, side, at == len(rows))
        for at, (kind, side, price, size) in enumerate(rows, 1)
    ]


def snapshot(ms, bids, asks, stamp=None):
    levels = [
        (BookEventKind.LEVEL, side, *level) for side, given in ((BID, bids), (ASK, asks)) for level in given.items()
    ]
    return _message(ms, [(BookEventKind.SNAPSHOT, 0, 0, 0), *levels], stamp)


def update(ms, side, price, size, stamp=None):
    return _message(ms, [(BookEventKind.LEVEL, side, price, size)], stamp)


def sold(ms, price, size, stamp=None):
    return _message(ms, [(BookEventKind.TRADE, -1, price, size)], stamp)


def bought(ms, price, size, stamp=None):
    return _message(ms, [(BookEventKind.TRADE, 1, price, size)], stamp)


def lost(ms):
    return _message(ms, [(BookEventKind.BREAK, 0, 0, 0)])


def events(messages):
    return np.array([row for message in messages for row in message], BOOK_EVENT)


class Acting(Strategy):
    """Does each of `actions` at its time, and notes what it hears."""

    def __init__(self, actions=None):
        self._actions, self.heard, self.placed = actions or {}, [], []

    @property
    def elapsed(self):
        return (self.now_ns - ns(0)) / 1e6

    def on_start(self):
        for ms in self._actions:
            self.set_timer(str(ms), ms)

    def on_timer(self, name):
        if order := self._actions[int(name)](self):
            self.placed.append(order)

    def on_fill(self, fill):
        self.heard.append((self.elapsed, "fill", fill.quantity))

    def on_order(self, order):
        self.heard.append((self.elapsed, order.status, order.reason))


def replay(strategy, messages, instrument=COIN, others=None, minutes=1, **settings):
    books = {one: events(given) for one, given in {instrument: messages, **(others or {})}.items()}
    data = BookData.from_events(books, Span(START_MS, START_MS + minutes * 60_000))
    entry = {"strategy": strategy, "symbol": instrument.symbol}
    config = validated(RunConfig, {"settings": nested(FREE | {"book": True} | settings), "strategies": [entry]})
    simulation = new_simulation(make_plan(config, data))
    simulation.run()
    return BacktestResult(record_of(simulation))


def fills(result):
    """(ms, signed quantity, price, is_maker), without those that end the run."""
    rows = result.record.ledger.fills
    rows = rows[rows["reason"] != ExitReason.END_OF_DATA]
    columns = rows["time_ms"] - START_MS, rows["side"] * rows["quantity"], rows["price"], rows["is_maker"]
    return list(zip(*(column.tolist() for column in columns), strict=True))
