import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from tests.research.signals.markets import call, free_tester, random_calls, walk
from tests.strategies.candles import candles

UP, DOWN = (100, 101, 100, 101), (101, 101, 100, 100)
# At minute 4.5 the last three closed candles are 10 up, 60 down and 30 flat.
SQUEEZED = candles(DOWN, UP, DOWN, 100, DOWN, (100, 100, 97, 98), 98, volume=[900, 10, 60, 30, 900, 5, 5])
RULES = {"cascade_window_minutes": 3, "trailing_take": 2, "stale_minutes": 1}


@pytest.mark.parametrize(("direction", "pressure"), [("long", 0.6), ("short", 0.1)])
def test_pressure_is_the_share_of_closed_volume_against_the_signal(direction, pressure):
    [decision] = free_tester(SQUEEZED, **RULES).plan([call(4.5, direction)])
    assert decision.pressure == approx(pressure)


@pytest.mark.parametrize(
    ("settings", "action", "side", "trailing_take", "dropped"),
    [
        ({"squeeze_policy": "ignore"}, "enter", 1, 2, None),
        ({"squeeze_policy": "tighten"}, "tighten", 1, 1, None),
        ({"squeeze_policy": "invert"}, "invert", -1, 2, None),
        ({"squeeze_policy": "veto"}, "veto", 1, 2, "veto"),
        ({"squeeze_policy": "veto", "squeeze_threshold": 0.61}, "enter", 1, 2, None),
        ({"squeeze_policy": "invert", "allow": "enter,tighten"}, "invert", -1, 2, "not_allowed"),
        ({"min_risk_reward": 0}, "enter", 1, 2, "no_statistics"),
    ],
)
def test_policies(settings, action, side, trailing_take, dropped):
    tester = free_tester(SQUEEZED, **RULES | settings)
    [decision] = tester.plan([call(4.5)])
    assert (decision.action, decision.side, decision.dropped) == (action, side, dropped)
    assert decision.rules.trailing_take == trailing_take
    assert (tester.replay("X", "long", call(4.5)["ts"]) is None) == bool(dropped)


def test_an_inverted_signal_trades_the_other_side_and_keeps_its_real_reason():
    result = free_tester(SQUEEZED, **RULES, squeeze_policy="invert").replay("X", "long", call(4.5)["ts"]).to_json()
    assert (result["direction"], result["inverted_from"], result["reason"]) == ("short", "long", "life_cap")
    assert result["pnl"] == approx(0.02)


@pytest.mark.parametrize(("margin", "regime"), [(0.01, "anomalous"), (-0.01, "calm")])
def test_the_volume_regime_uses_the_sample_deviation_of_earlier_candles(margin, regime):
    earlier = [10, 20, 60]
    last = statistics.mean(earlier) + (2 + margin) * statistics.stdev(earlier)
    bars = candles(*[100] * 6, volume=[500, *earlier, last, 9999])
    assert free_tester(bars, vol_baseline_window=3).plan([call(5.9)])[0].vol_regime == regime


def test_without_candles_there_is_no_pressure_or_regime():
    [decision] = free_tester(SQUEEZED, squeeze_policy="veto").plan([call(3, symbol="OTHER")])
    assert (decision.action, decision.pressure, decision.vol_regime) == ("enter", None, None)


@given(st.integers(0, 10**6), st.sampled_from(["tighten", "veto", "invert"]))
def test_later_candles_never_change_a_decision_and_backtest_takes_the_same_one(seed, policy):
    bars, other = walk(300, seed), walk(300, seed + 1)
    calls = random_calls(bars, 1, seed)
    is_closed = bars["timestamp_ms"] + 60_000 <= calls[0]["ts"]
    changed = {name: np.where(is_closed, bars[name], other[name]) for name in bars}
    rules = {"squeeze_policy": policy, "squeeze_threshold": 0.5, "cascade_window_minutes": 5, "vol_z_threshold": 0}
    backtest = free_tester(changed, **rules).backtest(calls)
    assert [result.decision for result in backtest.results] + backtest.dropped == free_tester(bars, **rules).plan(calls)
