import math
from statistics import fmean, pstdev

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tapehouse.core.errors import DataError
from tapehouse.core.market import Bars, Flow, Readings, Tape
from tapehouse.trading.context import BookFeatures, Context
from tapehouse.trading.orderflow import compute_features
from tapehouse.trading.orderflow_engine import Minute, OrderflowEngine
from tapehouse.trading.orderflow_settings import FEATURE_NAMES, OrderflowSettings, Regime
from tests.trading.walks import START_MS, flat_bars, random_walk

MINUTE = 60_000
NAN = math.nan


def by_definition(bars, row):
    """The definitions, one row at a time in plain Python."""
    close, volume, delta = bars.close, bars.volume, 2 * bars.buy_volume - bars.volume

    def last(values, count, end=row, first=0):
        return list(values[max(end + 1 - count, first) : end + 1])

    def vwap(end):
        return sum(last(bars.quote_volume, 20, end)) / sum(last(volume, 20, end))

    volumes = last(volume, 20, row - 1)
    distances = [close[end] - vwap(end) for end in range(max(row - 20, 0), row)]
    changes, deltas = last(np.diff(close, prepend=NAN), 30, first=1), last(delta, 30, first=1)
    move, share = close[row] / close[row - 1] - 1, delta[row] / volume[row]
    return {
        "cvd_1m": delta[row],
        "cvd_5m": sum(last(delta, 5)) if row >= 4 else NAN,
        "cvd_15m": sum(last(delta, 15)) if row >= 14 else NAN,
        "delta_pct": share,
        "aggression_ratio": bars.buy_volume[row] / volume[row],
        "volume_zscore": (volume[row] - fmean(volumes)) / pstdev(volumes) if row >= 5 else NAN,
        "mean_volume": fmean(volumes) if row >= 5 else NAN,
        "vwap": vwap(row),
        "vwap_z": (close[row] - vwap(row)) / pstdev(distances) if row >= 3 else NAN,
        "atr": atr(bars, row) if row >= 14 else NAN,
        "kyle_lambda": np.polyfit(deltas, changes, 1)[0] if row >= 10 else NAN,
        "is_absorption": abs(move) < 0.001 and (share < -0.3 or (share > 0.3 and move < 0)) if row else NAN,
    }


def atr(bars, row):
    high, low, close = bars.high, bars.low, bars.close
    rows = range(row - 13, row + 1)
    return fmean(max(high[i] - low[i], abs(high[i] - close[i - 1]), abs(low[i] - close[i - 1])) for i in rows)


def regime_by_definition(bars, row, imbalance):
    close, high, low, volume = (values[: row + 1] for values in (bars.close, bars.high, bars.low, bars.volume))
    moves = list(zip(np.diff(high)[-14:], -np.diff(low)[-14:], strict=True))
    plus = sum(up for up, down in moves if up > max(down, 0))
    minus = sum(down for up, down in moves if down > max(up, 0))
    dx = 100 * abs(plus - minus) / (plus + minus)
    width = 100 * (max(high[-20:]) - min(low[-20:])) / close[-1]
    surge, contraction = fmean(volume[-5:]) > 1.5 * fmean(volume[-20:-5]), atr(bars, row) < 0.8 * atr(bars, row - 9)
    side = 1 if fmean(close[-8:]) > fmean(close[-21:]) else -1
    delta = 2 * bars.buy_volume[row] - volume[-1]
    trend = (4 if dx > 25 else 2 if dx > 15 else 0) + 3 * (side * (close[-1] - fmean(close[-21:])) > 0)
    scores = {
        "TREND_UP" if side > 0 else "TREND_DOWN": trend + 2 * (side * delta > 0) + surge,
        "RANGE": 4 * (dx < 20) + 3 * (width < 3) + 2 * (not surge) + (0.4 < imbalance < 0.6),
        "COMPRESSION": 5 * contraction + 3 * (width < 2) + 2 * (dx < 15),
        "EXPANSION": 4 * surge + 3 * (atr(bars, row) > 0.015 * close[-1]) + 3 * (dx > 20),
    }
    rules = [
        ("EXPANSION", 6, surge),
        ("COMPRESSION", 6, contraction),
        (next(iter(scores)), 5, True),
        ("RANGE", 5, True),
    ]
    for name, floor, holds in rules:
        if scores[name] > floor and holds:
            return name, scores[name] / 10
    top = max(scores, key=scores.get)
    return (top, 0.7 * scores[top] / 10) if scores[top] > 3 else ("UNKNOWN", NAN)


def test_features_follow_their_definitions_from_the_first_bar():
    bars = random_walk(90)
    features, expected = compute_features(bars), [by_definition(bars, row) for row in range(90)]
    for name in expected[0]:
        assert_allclose(features[name], [float(row[name]) for row in expected], 1e-8, err_msg=name)
    assert set(features["is_absorption"][1:]) == {0, 1}


def test_regimes_follow_their_definition_on_the_utc_clock():
    seen = set()
    for seed, volatility in enumerate([5e-4, 2e-3, 5e-3, 1e-2]):
        bars = random_walk(3000, seed, volatility, start_ms=START_MS + 7 * MINUTE)
        imbalance = np.random.default_rng(seed).random(3000)
        features = compute_features(bars, Context(book=BookFeatures(bars.time_ms, imbalance, 0 * imbalance)))
        # 00:44 is the first minute that ends a quarter of an hour with 30 bars held.
        assert set(features["regime"][:37]) == {Regime.UNKNOWN}
        for row in range(37, 2985, 15):
            name, confidence = regime_by_definition(bars, row, imbalance[row])
            assert set(features["regime"][row : row + 15]) == {Regime[name]}
            assert_allclose(features["regime_confidence"][row : row + 15], confidence)
            seen.add(name)
    assert seen == set(Regime.__members__)


LONG = random_walk(30_000, seed=5)
LONG_FEATURES = compute_features(LONG)


@given(st.integers(0, 29_000), st.integers(0, 14_000))
def test_values_depend_on_neither_the_start_nor_later_data(start, count):
    warm = OrderflowSettings().lookback_bars
    for name, values in compute_features(LONG[start : start + count]).items():
        assert_array_equal(values[warm:], LONG_FEATURES[name][start + warm : start + count], name)


def test_history_starts_again_after_a_gap():
    features, fresh = compute_features(LONG[np.r_[:100, 300:400]]), compute_features(LONG[300:400])
    for name, values in fresh.items():
        assert_array_equal(features[name][100:], values, name)


def test_features_without_their_data_are_unknown():
    bars = LONG[:100]
    features = compute_features(Bars(bars.time_ms, bars.open, bars.high, bars.low, bars.close, bars.volume))
    known = {name for name in FEATURE_NAMES if not np.isnan(features[name]).all()}
    assert known == {"volume_zscore", "mean_volume", "vwap", "vwap_z", "atr", "regime_confidence"}
    typical = (bars.high + bars.low + bars.close) / 3
    assert features["vwap"][-1] == pytest.approx(np.average(typical[-20:], weights=bars.volume[-20:]))


def test_rounding_on_a_flat_market_is_no_signal():
    features = compute_features(flat_bars(120))
    assert np.isnan([features[name] for name in ("volume_zscore", "vwap_z", "kyle_lambda")]).all()
    assert features["regime"][-1] == Regime.RANGE


def test_open_interest_counts_from_when_it_is_known_and_expires():
    readings = Readings(START_MS + MINUTE * np.array([0, 5, 10, 100]), np.array([200.0, 210, 189, 500]))
    change = compute_features(LONG[:110], Context(open_interest=readings))["oi_change_pct"]
    assert_allclose(change[[3, 4, 8, 9, 69, 70, 105]], [NAN, 5, 5, -10, -10, NAN, NAN])


def test_liquidations_expire_and_are_unknown_where_not_held():
    forced = Tape(START_MS + np.array([12 * MINUTE, 13 * MINUTE - 1, 15 * MINUTE]), np.ones(3), np.array([1.0, 2, 4]),
                  np.array([False, False, True]))  # fmt: skip
    context = Context(liquidations=forced, liquidation_ranges=[(START_MS, START_MS + 30 * MINUTE)])
    features = compute_features(LONG[:40], context)
    assert_array_equal(features["liq_buy_volume_10m"][[8, 9, 11, 12, 21, 22, 29, 30]], [NAN, 0, 0, 3, 3, 0, 0, NAN])
    assert_array_equal(features["liq_sell_volume_10m"][[14, 15, 24, 25]], [0, 4, 4, 0])


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_bars_fed_live_give_the_stored_values(seed):
    random, bars = np.random.default_rng(seed), random_walk(150, seed)
    interest = Readings(bars.time_ms[::5], random.uniform(90, 110, 30))
    forced = Tape(np.sort(random.choice(bars.time_ms, 40)) + 9, np.ones(40), random.random(40), random.random(40) < 0.5)
    book = BookFeatures(bars.time_ms, random.random(150), random.integers(0, 2, 150).astype(float))
    stored = compute_features(bars, Context(interest, forced, [(START_MS, 2**62)], book))

    engine = OrderflowEngine(liquidations_from_ms=START_MS)
    columns = (bars.time_ms, bars.open, bars.high, bars.low, bars.close, bars.volume, *bars.flow[:2])
    for row, minute in enumerate(map(Minute._make, zip(*columns, strict=True))):
        for time_ms, value in zip(*interest, strict=True):
            if minute.time_ms - MINUTE * (row == 0) < time_ms <= minute.time_ms + MINUTE:
                engine.on_open_interest(time_ms, value)
        for index in np.flatnonzero(forced.time_ms == minute.time_ms + 9):
            engine.on_liquidation(forced.time_ms[index], 1, forced.quantity[index], forced.is_buyer_maker[index])
        engine.on_book(minute.time_ms + 30_000, book.imbalance[row], book.is_liq_vacuum[row])
        engine.on_bar(minute)
        assert_array_equal(list(engine.features.values()), [stored[name][row] for name in FEATURE_NAMES])
        assert engine.regime == stored["regime"][row]


def test_live_trades_make_minutes_and_quiet_minutes_count():
    engine = OrderflowEngine()
    for seconds, price, quantity, is_buyer_maker in [(1, 100, 3, False), (2, 102, 1, True), (250, 99, 5, True)]:
        engine.on_trade(START_MS + 1000 * seconds, price, quantity, is_buyer_maker)
    assert engine.minute == (START_MS, 100, 102, 100, 102, 4, 3, 402)
    engine.advance(START_MS + 5 * MINUTE)
    assert (engine.features["cvd_1m"], engine.features["cvd_5m"]) == (-5, -3)
    with pytest.raises(DataError, match="after its minute had closed"):
        engine.on_trade(START_MS + 4 * MINUTE, 100, 1, True)


def test_no_bars_give_no_values():
    empty = Bars([], [], [], [], [], [], Flow([], [], []))
    assert {len(values) for values in compute_features(empty).values()} == {0}
