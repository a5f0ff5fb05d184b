import statistics

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from tapehouse.backtest.data import MarketData
from tapehouse.core.errors import DataError, InputError
from tapehouse.core.ledger import PriceSource
from tapehouse.core.terminal import no_progress
from tapehouse.research.signals.calls import read_calls
from tapehouse.research.signals.candles import Candles, CandleSource
from tapehouse.research.signals.decisions import Rulebook, decide
from tapehouse.research.signals.grid import Grid
from tapehouse.research.signals.replay import Course
from tapehouse.research.signals.results import trade
from tapehouse.research.signals.returns import Returns
from tapehouse.research.signals.selection import pick
from tapehouse.research.signals.settings import SignalSettings
from tapehouse.research.signals.tester import SignalTester
from tapehouse.warehouse.spans import Span
from tests.research.signals.markets import call, random_calls, walk
from tests.strategies.candles import START_MS

COSTS = {"funding_rate": 0.001, "funding_interval_hours": 1, "merge_minutes": 0}
SMALL = {
    "hard_stop": [0.4, 1.5],
    "trailing_take": [0.3, "off"],
    "staleness_since_profit": [0.2],
    "staleness_since_minutes": [8, 30],
    "stale_minutes": [15, 60],
    "squeeze_threshold": [0.55],
    "cascade_window_minutes": [10],
}


def test_the_default_grid():
    assert Grid(SignalSettings(), {}).size == 11_664
    assert Grid(SignalSettings(hard_stop=1), {"trailing_take": "1:5:1"}).size == 11_664 // 9 * 5


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from(["first", "candle"]))
def test_the_grids_returns_are_those_of_a_backtest_of_each_set(seed, zone_entry):
    bars, given_settings = walk(1500, seed), COSTS | {"zone_entry": zone_entry}
    items, run_settings = random_calls(bars, 60, seed, zoned=0.5), SignalSettings(**given_settings)
    calls, grid = read_calls(items), Grid(run_settings, SMALL)
    feed = CandleSource(None, {"X": bars}).load(calls, lambda _: Span(0, 2**61))["X"].feed
    returns = Returns([Course(feed, calls)], grid, run_settings.of_the_run, no_progress)
    sums, counts = returns.totals(np.arange(60), np.full(60, np.inf))
    for number in range(seed % 5, len(sums), 5):
        tester = SignalTester(candles={"X": bars}, **given_settings, **grid.rules(number, 2).model_dump())
        expected = np.full(60, np.nan)
        for result in tester.backtest(items).results:
            if result.entered and not result.truncated:
                expected[calls.index(result.decision.call)] = result.net_pnl
        assert returns.of_set(number, np.arange(60)) == approx(expected, abs=1e-9, nan_ok=True)
        assert (sums[number], counts[number]) == approx((np.nansum(expected), np.isfinite(expected).sum()), abs=1e-8)


def test_they_are_on_the_tape_too():
    rng = np.random.default_rng(0)
    time_ms = START_MS + np.sort(rng.integers(0, 900 * 60_000, 20_000))
    trades = {"timestamp_ms": time_ms, "price": 100 * np.exp(rng.normal(0, 0.0004, 20_000).cumsum())}
    trades |= {"quantity": np.ones(20_000), "is_buyer_maker": rng.random(20_000) < 0.5}
    [feed] = MarketData.from_frames(None, trades, None, ["X"], None).feeds.values()
    calls, run_settings = read_calls(random_calls(vars(feed.minutes), 40, 0, zoned=0.5)), SignalSettings(latency_ms=900)
    grid, candles = Grid(run_settings, SMALL), {"X": Candles([], feed)}
    returns = Returns([Course(feed, calls)], grid, run_settings.of_the_run, no_progress)
    for number in range(0, len(grid.exits) * len(grid.squeezes), 3):
        decisions = decide(calls, candles, Rulebook(grid.rules(number, 2), "global"))
        results, [simulation] = trade(decisions, candles, run_settings.of_the_run)
        expected = [
            one.net_pnl if one.entered and not one.truncated and not one.decision.dropped else np.nan for one in results
        ]
        assert returns.of_set(number, np.arange(40)) == approx(expected, abs=1e-9, nan_ok=True)
        assert (simulation.exchange.fills["source"] == PriceSource.TAPE).any()


def test_the_most_careful_set_within_a_standard_error_wins():
    scores = np.array(
        [[1, 2.4, 2.3, 2.2], [5, 2.4, 2.3, 2.2], [3, 2.4, 2.3, 1.0]]
    )  # the best: 3, with an error of 1.155
    assert pick(scores, np.array([9, 5, 5, 0])) == 1
    assert pick(scores, np.array([9, 5, 4, 0])) == 2


def test_the_score_is_that_of_the_purged_blocks_after_the_first():
    bars = walk(3000, 5)
    items = random_calls(bars, 100, 5)
    rules = {"hard_stop": 1, "trailing_take": 0.5, "staleness_since_profit": 1, "staleness_since_minutes": 30}
    tester = SignalTester(candles={"X": bars}, **COSTS, **rules, stale_minutes=90, squeeze_policy="none")
    results, scores = tester.backtest(items).results, []
    for first in (20, 40, 60, 80):
        clear_ms = items[first - 1]["ts"] + 90 * 60_000 if first > 20 else 0
        block = [one for one in results[first : first + 20] if one.decision.call.time_ms > clear_ms]
        pnl = [one.net_pnl for one in block if not one.truncated]
        scores.append(statistics.mean(pnl) * len(pnl) / (len(pnl) + 5))
    assert tester.fit(items).score == approx(statistics.mean(scores), abs=1e-9)


def planted(seed, drift, symbol="X", minutes=30, **others):
    """A call every four hours for 25 days, after which the price drifts its way for `minutes`."""
    starts, sides = np.arange(100, 36_000 - 300, 240), np.random.default_rng(seed).choice([1, -1], 149)
    drifts = np.zeros(36_000)
    for start, side in zip(starts, sides, strict=True):
        drifts[start : start + minutes] = side * drift
    calls = [
        call(start, str(side), symbol=symbol, **others) for start, side in zip(starts.tolist(), sides, strict=True)
    ]
    return walk(36_000, seed, 0.001, drifts), calls


@pytest.mark.parametrize(("drift", "has_edge"), [(0, False), (0.0004, True)])
def test_an_edge_is_found_only_where_one_was_planted(drift, has_edge):
    for seed in range(10):
        bars, calls = planted(seed, drift)
        plan = SignalTester(candles={"X": bars}).fit(calls, SMALL)
        assert (plan.has_edge, plan.reliable) == (has_edge, True)
        assert ("no edge" in plan.verdict) != has_edge


@pytest.fixture(scope="module")
def fitted():
    """GOOD pays for an hour, BAD costs for an hour, and RARE has three calls."""
    good, good_calls = planted(1, 0.0004, "GOOD", 60, channel="a")
    bad, bad_calls = planted(2, -0.0004, "BAD", 60, channel="b")
    candles = {"GOOD": good, "BAD": bad, "RARE": walk(36_000, 3), "NEW": walk(36_000, 4)}
    calls = good_calls + bad_calls + [call(minute, symbol="RARE") for minute in (9000, 19_000, 29_000)]
    return (
        candles,
        calls,
        SignalTester(candles=candles, taker_fee=0.0002).fit(calls, SMALL | {"squeeze_policy": ["none"]}),
    )


def test_groups_get_their_own_exits_and_small_ones_fall_back(fitted):
    candles, _, plan = fitted
    calls = [call(500, symbol="GOOD", channel="a"), call(600, symbol="GOOD", channel="other")]
    calls += [call(700, symbol="BAD", channel="b"), call(800, symbol="RARE")]
    good, other, bad, rare = SignalTester(candles=candles, plan=plan).plan(calls)
    assert [one.exit_source for one in (good, other, bad, rare)] == ["channel", "symbol", "channel", "global"]
    assert (good.rules.stale_minutes, other.rules.stale_minutes) == (60, 60)
    assert (bad.rules.hard_stop, rare.rules) == (0.4, plan.rules)


def test_fit_backtest_the_single_replay_and_the_dump_agree(fitted):
    candles, calls, plan = fitted
    tester = SignalTester(candles=candles, plan=plan)
    backtest = tester.backtest(calls)
    assert [result.to_json() for result in backtest.results] == plan.history
    assert (backtest.statistics, backtest.in_sample) == (plan.statistics, len(calls))
    for row in plan.history[::40]:
        single = tester.replay(row["symbol"], row["direction"], row["ts"], row["channel"])
        assert single.to_json() | {"ids": row["ids"]} == row


def test_statistics_are_of_net_returns(fitted):
    *_, plan = fitted
    rows = [row for row in plan.history if row["symbol"] == "GOOD"]
    pnl, figures = [row["net_pnl"] for row in rows], plan.statistics.by_symbol["GOOD"]
    cuts = statistics.quantiles(pnl, n=100, method="inclusive")
    expected = {
        "n": 149,
        "mean": statistics.mean(pnl),
        "median": cuts[49],
        "p5": cuts[4],
        "p95": cuts[94],
        "p99": cuts[98],
    }
    assert figures.pnl.model_dump() == approx(expected)
    assert figures.risk_reward.mean == approx(
        statistics.mean(row["net_pnl"] / row["exit"]["hard_stop"] * 100 for row in rows)
    )


def test_a_call_can_tighten_the_plans_policy_but_not_loosen_it(fitted):
    candles, _, plan = fitted
    calls = [call(500 + at, symbol=symbol) for at, symbol in enumerate(["GOOD", "BAD", "NEW"])]
    strict = plan.model_copy(update={"policy": plan.policy.model_copy(update={"min_risk_reward": 0.1})})
    for tester in (
        SignalTester(candles=candles, plan=plan, min_risk_reward=0.1),
        SignalTester(candles=candles, plan=strict, min_risk_reward=-9),
    ):
        assert [one.dropped for one in tester.plan(calls)] == [None, "low_risk_reward", "no_statistics"]


def test_the_walk_forward_is_not_fooled_by_a_wide_search():
    """Without costs, on random walks, the chosen set looks good in-sample and earns nothing later."""
    plans = []
    for seed in range(8):
        bars, calls = planted(seed, 0)
        plans.append(SignalTester(candles={"X": bars}, taker_fee=0, slippage=0).fit(calls[:60]))
    assert np.mean([plan.score for plan in plans]) > 0.0005
    assert np.mean([plan.walk_forward.score for plan in plans]) < np.mean([plan.score for plan in plans]) / 2


def test_few_trades_are_unreliable_and_too_few_are_refused():
    bars, calls = planted(0, 0.0004)
    tester = SignalTester(candles={"X": bars})
    plan = tester.fit(calls[:39], SMALL | {"squeeze_policy": ["none"]})
    assert not plan.reliable and not plan.has_edge and "unreliable" in plan.verdict
    with pytest.raises(DataError, match="needs 5 signals"):
        tester.fit(calls[:4])


@pytest.mark.parametrize(
    ("given_settings", "vary", "message"),
    [
        ({}, {"hard_stp": [1]}, "Did you mean 'hard_stop'"),
        ({}, {"hard_stop": [-1]}, "hard_stop cannot be -1"),
        ({}, {"hard_stop": "1:9000:1"}, "limit"),
        ({"open_positions_limiter": 1}, {}, "ties them together"),
    ],
)
def test_a_wrong_search_is_refused(given_settings, vary, message):
    with pytest.raises(InputError, match=message):
        SignalTester(**given_settings).fit([call(0)], vary)
