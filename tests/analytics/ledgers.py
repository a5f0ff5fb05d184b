"""Run records written out by hand, so that what is made of them can be checked without an engine."""

import numpy as np

from tapehouse.analytics.record import Leg, RunNotes, RunRecord
from tapehouse.analytics.result import BacktestResult
from tapehouse.core.instrument import Instrument
from tapehouse.core.ledger import EQUITY, FILL, TOTALS, TRADE, Ledger
from tapehouse.core.market import Bars
from tapehouse.core.times import DAY_MS, HOUR_MS, MINUTE_MS

START_MS = 1_704_067_200_000  # 2024-01-01, a Monday


def make_trades(pnl, *, risk=10.0, **fields):
    """Longs of 1 coin from 100, half an hour each, an hour apart."""
    trades = np.zeros(len(pnl), TRADE)
    trades["side"], trades["quantity"], trades["entry_price"], trades["tp_price"] = 1, 1, 100, np.nan
    trades["pnl"], trades["risk"], trades["sl_price"] = pnl, risk, 100 - np.asarray(risk)
    trades["exit_price"] = 100 + trades["pnl"]
    trades["best_price"], trades["worst_price"] = np.fmax(trades["exit_price"], 100), np.fmin(trades["exit_price"], 100)
    trades["decision_ms"] = trades["entry_ms"] = START_MS + HOUR_MS * np.arange(len(pnl))
    trades["exit_ms"] = trades["entry_ms"] + 30 * MINUTE_MS
    for name, values in fields.items():
        trades[name] = values
    return trades


def make_ledger(trades=None, equity=None, step_ms=DAY_MS, start_ms=START_MS):
    """Without `equity`, the account starts at 1,000 and books each trade in its own hour."""
    trades = make_trades([]) if trades is None else trades
    if equity is None:
        equity, step_ms = 1000 + np.cumsum([0, *trades["pnl"], 0]), HOUR_MS
    rows = np.zeros(len(equity), EQUITY)
    rows["time_ms"] = start_ms + step_ms * np.arange(len(equity))
    rows["equity"] = rows["wallet"] = rows["equity_low"] = rows["equity_high"] = equity
    peak = np.maximum.accumulate(rows["equity"])
    rows["drawdown_pct"] = 100 * (peak - rows["equity"]) / peak

    fills = np.zeros(2 * len(trades), FILL)
    for leg, side, time, price in (
        (fills[0::2], 1, "entry_ms", "entry_price"),
        (fills[1::2], -1, "exit_ms", "exit_price"),
    ):
        leg["leg"], leg["side"], leg["time_ms"], leg["price"] = trades["leg"], side, trades[time], trades[price]
        leg["quantity"], leg["notional"], leg["fee"] = 1, trades[price], trades["fees"] / 2
        leg["position"], leg["reason"] = side > 0, -(side > 0)

    totals = np.zeros(1, TOTALS)[0]
    totals["minutes"], totals["exposed_minutes"] = (len(equity) - 1) * step_ms // MINUTE_MS, 30 * len(trades)
    totals["min_equity"], totals["max_equity"] = min(equity), max(equity)
    totals["max_drawdown"], totals["max_drawdown_pct"] = (peak - rows["equity"]).max(), rows["drawdown_pct"].max()
    return Ledger(float(equity[0]), trades, fills, rows, totals, 0.1)


def make_result(ledger, *, legs=None, features=None, notes=None, sources=None, currency="USDT", **config):
    def minutes(instrument):
        time_ms = np.arange(ledger.equity["time_ms"][0], ledger.equity["time_ms"][-1], 10 * MINUTE_MS)
        price = 100 + np.sin(np.arange(len(time_ms)) / 9)
        return Bars(time_ms, price, price + 1, price - 1, price + 0.5, np.ones(len(price)))

    record = RunRecord(
        ledger=ledger,
        legs=legs or [make_leg()],
        currency=currency,
        config={"settings": {"balance": ledger.balance}, **config},
        sources=sources or {"idea.sql": "SELECT 1"},
        notes=notes or RunNotes(),
        fingerprint=lambda: {"bars": "abc"},
        features=lambda: {"regime": np.arange(len(ledger.trades)) % 2, **(features or {})},
        minutes=minutes,
    )
    return BacktestResult(record)


def make_leg(strategy="idea", symbol="AAAUSDT", market="linear"):
    return Leg(strategy, Instrument("custom", symbol, market), "1m")


def result_of(pnl, **more):
    return make_result(make_ledger(make_trades(pnl)), **more)
