import math

import numpy as np
import pytest
import talib
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tapehouse.core.errors import InputError
from tapehouse.core.market import Bars
from tapehouse.trading import indicators
from tapehouse.trading.indicators import MOVING_AVERAGES, crossings, moving_average, sma
from tests.trading.walks import flat_bars, random_walk

BARS = random_walk(400, seed=3, volatility=0.01)
OPEN, HIGH, LOW, CLOSE, VOLUME = (
    np.array(values) for values in (BARS.open, BARS.high, BARS.low, BARS.close, BARS.volume)
)


def windowed(function, length, *columns):
    rows = range(length, len(CLOSE) + 1)
    return [math.nan] * (length - 1) + [function(*(c[end - length : end] for c in columns)) for end in rows]


def wma(values, length):
    return talib.WMA(values, length) if length > 1 else values


def ema(values, length):
    return talib.EMA(values, length) if length > 1 else values


def rma(length):
    line = [math.nan] * (length - 1) + [CLOSE[:length].mean()]
    for price in CLOSE[length:]:
        line.append((line[-1] * (length - 1) + price) / length)
    return line


def atr_line(length):
    line = []
    for price, base in zip(CLOSE, LOW - talib.ATR(HIGH, LOW, CLOSE, length), strict=True):
        level = base if not line or math.isnan(line[-1]) else max(line[-1], base)
        line.append(base if price <= level else level)
    return line


def zlema(length):
    lag = math.floor((length - 1) / 2 + 0.5)
    return talib.EMA(np.concatenate([[np.nan] * lag, 2 * CLOSE[lag:] - CLOSE[:-lag]]), length)


def thma(length):
    m = length // 2
    return wma(3 * wma(CLOSE, max(m // 3, 1)) - wma(CLOSE, max(m // 2, 1)) - wma(CLOSE, m), m)


ORACLES = {
    "SMA": lambda n: talib.SMA(CLOSE, n),
    "WMA": lambda n: talib.WMA(CLOSE, n),
    "EMA": lambda n: talib.EMA(CLOSE, n),
    "DEMA": lambda n: talib.DEMA(CLOSE, n),
    "TEMA": lambda n: talib.TEMA(CLOSE, n),
    "H": lambda n: talib.MAX(HIGH, n),
    "L": lambda n: talib.MIN(LOW, n),
    "DMA": lambda n: talib.MIDPRICE(HIGH, LOW, n),
    "VWMA": lambda n: windowed(lambda price, volume: np.average(price, weights=volume), n, CLOSE, VOLUME),
    "GMA": lambda n: windowed(lambda price: math.prod(price) ** (1 / n), n, CLOSE),
    "HARMONIC": lambda n: windowed(lambda price: n / sum(1 / price), n, CLOSE),
    "HMA": lambda n: wma(2 * wma(CLOSE, n // 2) - wma(CLOSE, n), round(n**0.5)),
    "EHMA": lambda n: ema(2 * ema(CLOSE, n // 2) - ema(CLOSE, n), round(n**0.5)),
    "RMA": rma,
    "ZLEMA": zlema,
    "THMA": thma,
    "ATR": atr_line,
}


def kalman(line):
    ranges = talib.TRANGE(HIGH, LOW, CLOSE)
    first = int(np.isnan(line).sum())
    smoothed, v, r = list(line[: first + 1]), 0, 0
    for row in range(first + 1, len(line)):
        v, r = 0.2 * (line[row] - line[row - 1]) + 0.8 * v, 0.1 * ranges[row] + 0.8 * r
        q = abs(v / r)
        a = (math.sqrt(q**4 + 16 * q**2) - q**2) / 8
        smoothed.append(a * line[row] + (1 - a) * smoothed[-1])
    return smoothed


@pytest.mark.parametrize("kind", MOVING_AVERAGES)
@pytest.mark.parametrize("length", [2, 9, 30])
def test_moving_averages_match_ta_lib_or_their_formula(kind, length):
    expected = ORACLES[kind.removesuffix("_KALMAN")](length)
    assert_allclose(moving_average(BARS, kind, length), kalman(expected) if "KALMAN" in kind else expected, 1e-10)


@pytest.mark.parametrize("length", [2, 14, 50])
def test_oscillators_and_bands_match_ta_lib(length):
    assert_allclose(indicators.atr(BARS, length), talib.ATR(HIGH, LOW, CLOSE, length), 1e-10)
    assert_allclose(indicators.rsi(CLOSE, length), talib.RSI(CLOSE, length), 1e-10)
    assert_allclose(indicators.adx(BARS, length), talib.ADX(HIGH, LOW, CLOSE, length), 1e-10)
    assert_allclose(indicators.bollinger(CLOSE, length, 2.5)[::-1], talib.BBANDS(CLOSE, length, 2.5, 2.5), 1e-8)


def test_the_nine_sources():
    bar = Bars([0], [10], [19], [4], [13], [1])
    expected = {"open": 10, "high": 19, "low": 4, "close": 13, "hl2": 11.5, "hlc3": 12, "ohlc4": 11.5}
    expected |= {"hlcc4": 12.25, "oc2": 11.5}
    assert {source: moving_average(bar, "sma", 1, source.upper())[0] for source in indicators.SOURCES} == expected


@given(st.sampled_from(MOVING_AVERAGES), st.integers(1, 60), st.integers(0, 400))
def test_no_value_changes_when_later_bars_come(kind, length, cut):
    assert_array_equal(moving_average(BARS[:cut], kind, length), moving_average(BARS, kind, length)[:cut])


@pytest.mark.parametrize("kind", ["SMA", "WMA", "EMA", "RMA", "DEMA", "TEMA", "ZLEMA", "HMA", "THMA", "SMA_KALMAN"])
def test_a_flat_market_averages_to_exactly_its_price(kind):
    assert set(moving_average(flat_bars(200), kind, 21)[100:]) == {0.1}


@given(st.lists(st.sampled_from([0.1, 0.3, 7e15, math.nan]), max_size=40), st.integers(1, 8))
def test_sma_forgets_a_huge_or_unknown_value_once_it_has_left_the_window(values, length):
    rows = range(1, len(values) + 1)
    expected = [math.fsum(values[end - length : end]) / length if end >= length else math.nan for end in rows]
    assert_allclose(sma(values, length), expected, 1e-14)


def test_crossings_ignore_rounding_and_warm_up():
    up, down = crossings([np.nan, 4, 0.3, 0.1 + 0.2, 1, 1, 0], 0.3)
    assert (np.flatnonzero(up).tolist(), np.flatnonzero(down).tolist()) == ([4], [2, 6])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("EMMA", 5), "Did you mean 'EMA'"),
        (("EMA", 0), "1 or more"),
        (("EMA", 2.5), "whole"),
        (("EMA", 5, "hl3"), "hlc3"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        moving_average(BARS, *arguments)
