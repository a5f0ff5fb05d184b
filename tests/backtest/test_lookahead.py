import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from tapehouse.backtest.lookahead import check_indicator, check_signals, choose_cuts
from tapehouse.core.errors import LookAheadError
from tapehouse.core.market import Bars
from tapehouse.trading.signals import Signals


def walk(count, seed=0):
    close = 100 * np.exp(np.cumsum(np.random.default_rng(seed).normal(0, 0.001, count)))
    return Bars(np.arange(count) * 60_000, close, close, close, close, np.ones(count))


def trailing_mean(values, length):
    return np.r_[np.full(length - 1, np.nan), sliding_window_view(values, length).mean(axis=1)]


def honest(bars):
    mean = trailing_mean(bars.close, 50)
    return Signals.where(long=bars.close > mean, short=bars.close < mean, stop_loss=mean)


def day_low(bars):
    day = bars.time_ms // 86_400_000
    return np.minimum.reduceat(bars.close, np.flatnonzero(np.diff(day, prepend=-1)))[day]


LEAKS = {
    "next close": lambda bars: Signals.where(long=np.roll(bars.close, -1) > bars.close),
    "rare jump": lambda bars: Signals.where(long=np.r_[np.diff(np.log(bars.close)), 0] > 0.0035),
    "whole mean": lambda bars: Signals.where(long=bars.close < bars.close.mean()),
    "low of the day": lambda bars: Signals.where(long=bars.close == day_low(bars)),
    "in the stop": lambda bars: Signals.where(long=bars.close > 0, stop_loss=day_low(bars)),
    "in a feature": lambda bars: Signals.where(long=bars.close > 0, feature_next=np.roll(bars.close, -1)),
    "in the last week alone": lambda bars: Signals.where(
        long=(bars.time_ms % 3_600_000 == 0) & ((bars.time_ms < 2e9) | (np.r_[np.diff(bars.close), 0] > 0))
    ),
    "in the exit alone": lambda bars: Signals.where(
        long=bars.time_ms < 6e8, flat=(bars.time_ms > 9e8) & (np.r_[np.diff(bars.close), 0] < 0)
    ),
}


@pytest.mark.parametrize("name", LEAKS)
@pytest.mark.parametrize("seed", range(5))
def test_leaks_are_refused(name, seed):
    bars = walk(40_000 + seed, seed)
    with pytest.raises(LookAheadError, match="look-ahead"):
        check_signals(LEAKS[name], bars, LEAKS[name](bars))


def ahead(values, count):
    return np.r_[values, np.full(count, np.nan)][count:]


def hourly(bars):
    return bars.time_ms % 3_600_000 == 0


def later(bars, values):
    """Unknown for the first three weeks, as a long average is."""
    return np.where(bars.time_ms > 21 * 86_400_000, values, np.nan)


@pytest.mark.parametrize(
    "leak",
    [
        lambda bars: Signals.where(long=hourly(bars) & ~(ahead(bars.close, 10) < 0.99 * bars.close)),
        lambda bars: Signals.where(short=hourly(bars) & ~(ahead(bars.close, 10) > 1.01 * bars.close)),
        lambda bars: Signals.where(long=hourly(bars), stop_loss=later(bars, np.roll(bars.low, -1))),
    ],
)
def test_a_filter_of_losers_or_a_late_column_is_refused_in_a_long_history(leak):
    bars = walk(120_000)
    with pytest.raises(LookAheadError, match="look-ahead"):
        check_signals(leak, bars, leak(bars))


@pytest.mark.parametrize(
    "leak",
    [
        lambda bars: later(bars, ahead(bars.close, 1)) > bars.close,
        lambda bars: ahead(bars.close, 1) > 1.0035 * bars.close,
        lambda bars: hourly(bars) & ~(ahead(bars.close, 10) < 0.99 * bars.close),
    ],
)
def test_an_indicator_of_true_and_false_is_refused_in_a_long_history(leak):
    bars = walk(120_000)
    with pytest.raises(LookAheadError, match="look-ahead: entry"):
        check_indicator(leak, bars, leak(bars), "entry")


def test_an_indicator_of_true_and_false_may_fail_on_too_few_bars():
    def is_above(bars):
        return bars.close > trailing_mean(bars.close, 50)

    bars = walk(5000)
    check_indicator(is_above, bars, is_above(bars), "trend")


def test_the_refusal_names_the_first_signal_that_changes():
    def decide(bars):
        return Signals.where(long=(bars.time_ms == 180_000) & (len(bars) > 4))

    bars = walk(10)
    with pytest.raises(LookAheadError, match="signal at 1970-01-01 00:03 is long with all of history, but absent"):
        check_signals(decide, bars, decide(bars))


@given(st.integers(50, 3000), st.integers(0, 99))
def test_an_honest_strategy_passes_though_it_fails_on_too_few_bars(count, seed):
    bars, lengths = walk(count, seed), []
    check_signals(lambda cut: lengths.append(len(cut)) or honest(cut), bars, honest(bars))
    assert lengths and min(lengths) < count


def test_sixteen_or_more_cuts_cost_under_half_of_one_call():
    signal_bars = np.arange(240, 525_600, 190)
    cuts = choose_cuts(525_600, signal_bars, np.resize([1, -1], len(signal_bars)))
    assert len(cuts) >= 16
    assert sum(cuts) < 525_600 / 2
    assert set(cuts) & set(signal_bars) and set(cuts) - set(signal_bars)


@pytest.mark.parametrize(
    "leak",
    [
        lambda bars: np.convolve(bars.close, np.ones(5) / 5, "same"),
        lambda bars: bars.close / bars.close.mean(),
        lambda bars: np.stack([bars.close, np.r_[bars.close[1:], np.nan]]),
    ],
)
def test_a_leaking_indicator_is_refused_by_name(leak):
    bars = walk(5000)
    with pytest.raises(LookAheadError, match="look-ahead: smooth at 1970"):
        check_indicator(leak, bars, leak(bars), "smooth")


def test_rounding_noise_in_an_indicator_is_no_leak():
    def by_fourier(bars):
        size = len(bars) + 20
        mean = np.fft.irfft(np.fft.rfft(bars.close, size) * np.fft.rfft(np.ones(20) / 20, size), size)
        return mean[: len(bars)] - bars.close

    bars = walk(5000)
    assert not np.array_equal(by_fourier(bars)[:999], by_fourier(bars[:999]))
    check_indicator(by_fourier, bars, by_fourier(bars), "gap")
