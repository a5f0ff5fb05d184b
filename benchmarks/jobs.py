"""The peers' workloads through tapehouse's public API, in the form that the peers' stopwatch calls."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet
import workloads as w

import tapehouse
from tapehouse import Signals, Strategy, indicators

ACCOUNT = {"balance": w.CASH, "taker_fee": w.FEE, "maker_fee": w.FEE, "slippage": 0}
BRACKET = {"stop_pct": 100 * w.STOP, "target_pct": 100 * w.TARGET}
# The peers fill a resting order whole, and on a touch.
PEERS_FILLS = {"limit_fill": "touch", "volume_cap": False}


class VectorisedCross(Strategy):
    fast: int = w.FAST
    slow: int = w.SLOW

    def signals(self, bars):
        fast, slow = indicators.sma(bars.close, self.fast), indicators.sma(bars.close, self.slow)
        up, down = indicators.crossings(fast, slow)
        return Signals.where(long=up, short=down, quantity=w.SIZE, **BRACKET)


class CalledCross(Strategy):
    warmup_bars = w.SLOW - 1

    def on_start(self):
        self.is_above = self.indicator(
            lambda bars: indicators.sma(bars.close, w.FAST) > indicators.sma(bars.close, w.SLOW)
        )
        self.was_above = None

    def on_bar(self, bar):
        is_above = self.is_above[-1]
        if is_above != self.was_above:
            if self.was_above is not None:
                (self.go_long if is_above else self.go_short)(w.SIZE, **BRACKET)
            self.was_above = is_above


class Requote(Strategy):
    offset: float = w.REQUOTE_OFFSET

    def on_bar(self, bar):
        self.orders.cancel_all()
        bid, ask = w.quotes(bar.close, self.offset)
        self.buy(w.SIZE, limit_price=bid)
        self.sell(w.SIZE, limit_price=ask)


def load_bars(count):
    """The harness's own loader imports pandas, which the peers need and a run on arrays does not."""
    table = pyarrow.parquet.ParquetFile(w.BARS_FILE).read().slice(0, count)
    return {
        name: np.concatenate([np.from_dlpack(chunk) for chunk in table[name].chunks]) for name in table.column_names
    }


def _cross(strategy, count):
    bars = load_bars(count)

    def job():
        trades = tapehouse.BacktestEngine(**ACCOUNT).run(strategy, bars=bars).record.ledger.trades
        return w.Result(len(trades), float(trades["pnl"].sum()), map(_trade_row, trades))

    return job


def _trade_row(trade):
    entry_bar, exit_bar = ((trade[time] - w.BARS_START_MS) // w.MINUTE_MS for time in ("entry_ms", "exit_ms"))
    return entry_bar, exit_bar, trade["side"], trade["entry_price"], trade["exit_price"], trade["pnl"]


def _quote(strategy, **frames):
    def job():
        ledger = tapehouse.BacktestEngine(**ACCOUNT, **PEERS_FILLS).run(strategy, **frames).record.ledger
        # The peers mark the open position at the last price, where a run closes it and pays the fee.
        is_closing = ledger.fills["time_ms"] == ledger.equity["time_ms"][-1] - 1
        is_closing &= ~ledger.fills["is_maker"]
        pnl = ledger.trades["pnl"].sum() + ledger.fills["fee"][is_closing].sum()
        return w.Result(int(np.count_nonzero(~is_closing)), float(pnl))

    return job


def signals(count):
    return _cross(VectorisedCross, count)


def callback(count):
    return _cross(CalledCross, count)


def sweep(count):
    bars = load_bars(count)

    def job():
        engine = tapehouse.BacktestEngine(bars=bars, **ACCOUNT)
        trials = list(tapehouse.sweep(engine, VectorisedCross, vary={"fast": w.SWEEP_FAST, "slow": w.SWEEP_SLOW}))
        return w.Result(*(sum(trial.metrics[name] for trial in trials) for name in ("total_trades", "net_pnl")))

    return job


def requote(count):
    return _quote(Requote, bars=load_bars(count))


def ticks(count):
    return _quote(Requote(offset=w.TICKS_OFFSET), trades=w.load_trades(count))


def ingest(_):
    def job():
        with tempfile.TemporaryDirectory(dir=w.HOME) as folder:
            warehouse = tapehouse.Warehouse(Path(folder) / "ticks.duckdb")
            report = warehouse.import_files(w.TRADES_FILE, exchange="binance-um")
            return w.ingested(sum(landed.rows for landed in report.landed), warehouse.path)

    return job
