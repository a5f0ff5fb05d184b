"""What a Python strategy sees, and when."""

import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tapehouse import BacktestEngine, Bars, Regime, Signals, Strategy
from tapehouse.backtest.frames import to_bars
from tapehouse.core.errors import InputError, LookAheadError, StrategyError
from tapehouse.trading.indicators import crossings, sma
from tests.backtest.markets import MINUTE, NO_COSTS, START_MS, Scripted, candles, play, rows_of


class Watching(Strategy):
    def on_start(self):
        self.seen = []


def walk(count=3000, seed=1):
    close = np.round(100 * np.exp(np.random.default_rng(seed).normal(0, 0.002, count).cumsum()), 2)
    bars = candles(*close).assign(open=np.append(close[0], close[:-1]), volume=10.0, buy_volume=6.0)
    return bars.assign(high=bars[["open", "close"]].max(axis=1) + 0.05, low=bars[["open", "close"]].min(axis=1) - 0.05)


def test_a_longer_bar_is_seen_only_once_it_has_closed():
    class Fives(Watching):
        def on_bar(self, bar):
            fives = self.bars_of("5m")
            self.seen.append(fives.close[-1] if len(fives) else None)

    strategy = Fives()
    play(strategy, candles(*range(1, 11)))
    assert strategy.seen == [None] * 4 + [5] * 5 + [10]


def test_each_minute_sees_the_forming_candle():
    class Forming(Watching):
        def on_minute(self, minute):
            candle = self.forming()
            self.seen.append((minute.close, len(self.bars), candle and (candle.open, candle.high, candle.close)))

    strategy = Forming()
    play(strategy, candles(1, 5, 3, 4), timeframe="3m")
    assert strategy.seen == [(1, 0, (1, 1, 1)), (5, 0, (1, 5, 5)), (3, 1, None), (4, 1, (4, 4, 4))]


@pytest.mark.parametrize("unused", [1, 200])
def test_the_warm_up_comes_from_before_the_run(unused):
    class Warm(Watching):
        warmup_bars = 2

        def on_start(self):
            self.seen, self.average = [], self.indicator(lambda bars: sma(bars.close, 3))
            self.indicator(lambda bars: sma(bars.close, unused))

        def on_bar(self, bar):
            self.seen.append(self.average[-1])
            self.go_long(1)

    strategy = Warm()
    result = BacktestEngine(**NO_COSTS).run(strategy, start="2024-01-01T00:03", bars=candles(10, 20, 60, 40, 50))
    assert strategy.seen == [40, 50]
    assert result.equity.timestamp_ms[0] == START_MS + 3 * MINUTE
    assert rows_of(result.trades, "timestamp_ms", "entry_price") == [(START_MS + 4 * MINUTE, 50)]


def test_a_warm_up_that_is_not_held_delays_trading_and_says_so():
    strategy = Scripted({})
    result = play(strategy, candles(*[100] * 1500), warmup_days=1)
    assert len(strategy.positions) == 60
    assert any("starts at 2024-01-02 00:00" in note for note in result.record.notes.assumptions)


def test_scans_follow_the_utc_clock():
    class Scanning(Watching):
        def scan(self):
            self.seen.append(self.now.strftime("%H:%M"))

    strategy = Scanning()
    play(strategy, candles(*[100] * 13, start_ms=START_MS + 3 * MINUTE))
    assert strategy.seen == ["00:05", "00:10", "00:15"]


def test_a_callback_cannot_reach_a_later_bar():
    class Peeking(Watching):
        def on_start(self):
            self.seen, self.closes = [], self.indicator(lambda bars: bars.close)

        def on_bar(self, bar):
            self.seen.append((self.bars.close[:99].tolist(), self.closes[:].tolist(), self.bars[-1].close))
            for later in (self.bars, self.bars.close, self.closes):
                with pytest.raises(IndexError):
                    later[len(self.bars)]
            with pytest.raises(ValueError, match="read-only"):
                self.bars.close[-1] = 0
            assert math.isnan(self.closes[-len(self.bars) - 1])

    strategy = Peeking()
    play(strategy, candles(1, 2))
    assert strategy.seen == [([1], [1], 1), ([1, 2], [1, 2], 2)]


@pytest.mark.parametrize("peek", [lambda close: np.roll(close, -1), lambda close: close - close.mean()])
def test_vectorised_code_that_looks_ahead_is_refused(peek):
    class ByIndicator(Strategy):
        def on_start(self):
            self.indicator(lambda bars: peek(bars.close))

    class BySignals(Strategy):
        def signals(self, bars):
            rising = peek(bars.close) > np.median(peek(bars.close)[:1])
            return Signals.where(long=rising, short=~rising, feature_peek=peek(bars.close))

    for strategy in (ByIndicator, BySignals):
        with pytest.raises(LookAheadError, match="look-ahead"):
            BacktestEngine().run(strategy, bars=walk())


def test_the_sma_cross_is_the_same_in_all_three_forms():
    class Vectorised(Strategy):
        warmup_bars = 40

        def signals(self, bars):
            up, down = crossings(sma(bars.close, 10), sma(bars.close, 40))
            return Signals.where(long=up, short=down, stop_pct=0.5, target_pct=1)

    engine, params = BacktestEngine(bars=walk()), {"fast": 10, "slow": 40}
    results = [
        engine.run("sma_cross", params=params),
        engine.run("sma_cross.sql", params=params),
        engine.run(Vectorised),
    ]
    assert len(results[0].trades) > 50
    for other in results[1:]:
        pd.testing.assert_frame_equal(
            *(one.trades.drop(columns="strategy") for one in (results[0], other)), check_exact=True
        )


def test_the_journal_holds_the_features_as_they_stood_at_the_decision():
    class Reading(Watching):
        def on_bar(self, bar):
            if len(self.bars) % 500 == 0 and len(self.bars) < 3000:
                self.seen.append((round(self.orderflow.vwap_z, 8), self.regime.name, len(self.bars), "x"))
                self.buy(1, max_minutes=30, features={"bars": len(self.bars), "tag": "x"})
                assert self.orderflow.cvd_5m == 5 * (6 - 4)
                assert self.orderflow.is_liq_vacuum is None

    strategy = Reading()
    trades = play(strategy, walk()).trades
    assert rows_of(trades, "vwap_z", "regime", "feature_bars", "feature_tag") == strategy.seen
    assert set(trades.regime) != {Regime.UNKNOWN.name}


def test_one_strategy_reads_and_trades_two_symbols():
    class Pair(Watching):
        other_symbols = ("B",)

        def on_bar(self, bar):
            other = self.desk("B")
            self.seen.append(other.bars.close[-1])
            if len(self.bars) == 1:
                self.buy(1), other.sell(2)

    strategy = Pair()
    result = BacktestEngine(**NO_COSTS).run(strategy, "A", bars={"A": candles(10, 11, 12), "B": candles(20, 21, 19)})
    assert strategy.seen == [20, 21, 19]
    assert rows_of(result.trades, "symbol", "pnl") == [("A", 1), ("B", 4)]


def test_equity_is_current_on_bars_that_the_kernel_skipped():
    class Counting(Watching):
        def on_bar(self, bar):
            if len(self.bars) == 1:
                self.buy(2)
            if len(self.bars) % 40 == 0:
                self.seen.append((self.equity, self.orders.wallet))

    strategy = Counting()
    play(strategy, candles(*np.arange(1000, 1100)))
    assert strategy.seen == [(10_000 + 2 * 38, 10_000), (10_000 + 2 * 78, 10_000)]


def test_an_exception_is_shown_at_the_users_line_with_the_simulated_time(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(
        "from tapehouse import Strategy\nclass Mine(Strategy):\n"
        "    def on_bar(self, bar):\n        1 / (bar.close - 2)\n"
    )
    with pytest.raises(StrategyError) as error:
        BacktestEngine().run(file, bars=candles(1, 2, 3))
    assert "at 2024-01-01 00:02" in str(error.value)
    assert "mine.py, line 4, in on_bar:\n    1 / (bar.close - 2)\nZeroDivisionError" in str(error.value)


def test_parameters_take_their_declared_types():
    class Typed(Strategy):
        length: int = 1
        plain = 2
        levels: tuple[float, ...] = ()
        is_on: bool = False

    strategy, engine = Typed(), BacktestEngine(bars=candles(1))
    engine.run(strategy, params={"length": "7", "plain": "2.5", "levels": "[1, 2]", "is_on": "true"})
    assert (strategy.length, strategy.plain, strategy.levels, strategy.is_on) == (7, 2.5, (1.0, 2.0), True)
    with pytest.raises(InputError, match="length cannot be"):
        engine.run(Typed, params={"length": "7.5"})
    with pytest.raises(InputError, match="Did you mean 'length'"):
        engine.run(Typed, params={"lenght": 1})


SHAPES = {
    "datetime index": lambda bars: bars.set_index(pd.to_datetime(bars.pop("timestamp_ms"), unit="ms")),
    "zoned times": lambda bars: bars.assign(
        time=pd.to_datetime(bars.pop("timestamp_ms"), unit="ms", utc=True).dt.tz_convert("Asia/Tokyo")
    ),
    "seconds": lambda bars: bars.assign(timestamp=bars.pop("timestamp_ms") // 1000),
    "nanoseconds": lambda bars: bars.assign(timestamp=bars.pop("timestamp_ms") * 10**6),
    "capitals": lambda bars: bars.rename(columns=str.title),
    "newest first": lambda bars: bars[::-1],
    "arrow": pa.Table.from_pandas,
    "arrays": lambda bars: {name: column.to_numpy() for name, column in bars.items()},
    "with a symbol": lambda bars: bars.assign(symbol="DATA"),
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_frames_of_any_usual_shape_give_the_same_run(shape):
    engine = BacktestEngine()
    assert engine.run("sma_cross", bars=shape(walk())).digest == engine.run("sma_cross", bars=walk()).digest


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda bars: bars.drop(columns="low"), "no column 'low'"),
        (lambda bars: bars.assign(high=[1, 1.5, 3]), "00:01 has a low or high"),
        (lambda bars: bars.assign(close=[1, np.nan, 3]), "00:01 has a price that is missing"),
        (lambda bars: pd.concat([bars, bars[2:]]), "00:02 is there twice"),
        (lambda bars: bars.assign(timestamp_ms=bars.timestamp_ms + 5), "whole minute"),
    ],
)
def test_a_bad_frame_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        BacktestEngine().run("sma_cross", bars=change(candles(1, 2, 3)))


def test_hourly_candles_need_an_hourly_timeframe():
    hourly = walk(500).assign(timestamp_ms=START_MS + 60 * MINUTE * np.arange(500))
    with pytest.raises(InputError, match="60 minutes apart"):
        BacktestEngine().run("sma_cross", bars=hourly)
    params = {"fast": 5, "slow": 20}
    by_hour = BacktestEngine().run("sma_cross", bars=hourly, timeframe="1h", params=params)
    by_minute = BacktestEngine().run("sma_cross", bars=walk(500), params=params)
    assert by_hour.trades.pnl.tolist() == by_minute.trades.pnl.tolist()


class SecondBar(Strategy):
    size: int = 1
    closes: list = []  # noqa: RUF012

    def __init__(self):
        self.lots = 2 * self.size

    def on_bar(self, bar):
        self.closes.append(bar.close)
        if len(self.closes) == 2:
            self.buy(self.lots)


def test_each_instance_is_made_with_its_own_parameters():
    bars = {"A": candles(1, 2, 3), "B": candles(4, 5, 6)}
    result = BacktestEngine(**NO_COSTS).run(SecondBar, bars=bars, params={"size": 3})
    assert rows_of(result.trades, "entry_price", "quantity") == [(3, 6), (6, 6)]
    assert SecondBar.closes == []


async def _awaited(self, bar):
    self.buy(1)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"on_bar": lambda self: None}, r"on_bar\(self, bar\)"),
        ({"scan": lambda self, bar: None}, r"scan\(self\)"),
        ({"on_bar": _awaited}, "cannot be async"),
        ({"__init__": lambda self, length: None}, "class attributes"),
        ({"signals": lambda self, bars: Signals([0], [1])}, "NumPy arrays"),
        ({"signals": lambda self, bars: Signals(np.zeros(1), np.ones(1))}, "whole numbers"),
        ({"signals": lambda self, bars: Signals(np.array([0]), np.array([2]))}, "each side as 1"),
    ],
)
def test_a_strategy_that_cannot_be_called_is_explained(methods, message):
    with pytest.raises(StrategyError, match=message):
        BacktestEngine().run(type("Mistaken", (Strategy,), methods), bars=candles(1, 2))


def test_a_run_says_that_a_strategy_was_never_called():
    result = BacktestEngine().run(type("Mistaken", (Strategy,), {"next": lambda self: None}), bars=candles(1))
    assert any("no method that a run calls" in sentence for sentence in result.record.notes.assumptions)


def test_an_instance_that_has_run_is_not_copied():
    play(strategy := Scripted({}), candles(1))
    with pytest.raises(InputError, match="has run before"):
        play(strategy, {"A": candles(1), "B": candles(1)})


@pytest.mark.parametrize(("time", "message"), [("noon", "write the time 'noon'"), (np.nan, "without a time")])
def test_a_frames_bad_time_is_named(time, message):
    with pytest.raises(InputError, match=message):
        play({}, candles(1).assign(timestamp_ms=time))


def test_a_frame_in_the_place_of_the_symbol_is_explained():
    with pytest.raises(InputError, match="Give a frame as bars="):
        BacktestEngine().run("sma_cross", candles(1))


def test_columns_that_are_read_late_are_read_once_for_all_small_parts():
    reads, whole = [], to_bars(walk())

    def flow():
        reads.append(1)
        return whole.flow

    bars = Bars(whole.time_ms, whole.open, whole.high, whole.low, whole.close, whole.volume, flow)
    assert [bars[start : start + 100].buy_volume.sum() for start in range(0, 3000, 100)] == [600] * 30
    assert len(reads) == 1


def test_look_ahead_in_the_side_alone_is_refused():
    class Oracle(Strategy):
        def signals(self, bars):
            will_rise = np.append(np.diff(bars.close) > 0, False)
            return Signals.where(long=will_rise, short=~will_rise)

    with pytest.raises(LookAheadError, match="is long with all of history, but short"):
        BacktestEngine().run(Oracle, bars=walk())
