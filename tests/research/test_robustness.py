import json
import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapehouse import BacktestEngine, Signals, Strategy
from tapehouse.backtest.sweep_settings import WalkForwardSettings
from tapehouse.core.errors import DataError
from tapehouse.core.times import DAY_MS, format_time
from tapehouse.research.api import stress, walk_forward
from tapehouse.research.walk_forward import Carryover, split_period
from tapehouse.warehouse.spans import Span


class Hold(Strategy):
    side: int = 1

    def signals(self, bars):
        always = bars.close > 0
        return Signals.where(long=always & (self.side > 0), short=always & (self.side < 0), quantity=10)


def in_days(splits):
    return [[time_ms / DAY_MS for period in split for time_ms in period] for split in splits]


def test_windows_roll_or_stay_anchored():
    period, settings = Span(0, 100 * DAY_MS), {"held_out_pct": 25, "windows": 2}
    assert in_days(split_period(period, WalkForwardSettings())) == [[0, 70, 70, 100]]
    assert in_days(split_period(period, WalkForwardSettings(**settings))) == [[0, 60, 60, 80], [20, 80, 80, 100]]
    assert in_days(split_period(period, WalkForwardSettings(**settings, anchored=True)))[1] == [0, 80, 80, 100]


@given(st.integers(2, 2000), st.floats(5, 95), st.integers(1, 30), st.booleans())
def test_held_out_parts_follow_each_other_and_never_meet_their_own_sample(days, pct, windows, anchored):
    period = Span(60_000, days * DAY_MS)
    splits = split_period(period, WalkForwardSettings(held_out_pct=pct, windows=windows, anchored=anchored))
    assert all(period.start_ms <= a < b == c < d for (a, b), (c, d) in splits)
    assert all(one.held_out.end_ms == other.held_out.start_ms for one, other in pairwise(splits))
    assert (len(splits), splits[-1].held_out.end_ms) == (windows, period.end_ms)


@pytest.mark.parametrize(
    ("rates", "efficiency", "grade"),
    [((4, 2), 0.5, "holds"), ((4, 1), 0.25, "weak"), ((4, 0), 0, "fails"), ((-1, -2), None, "no edge")],
)
def test_efficiency_is_graded(rates, efficiency, grade):
    assert (Carryover(*rates).efficiency, Carryover(*rates).grade) == (efficiency, grade)


def test_each_window_is_chosen_in_sample_closed_with_costs_and_stitched(make_bars):
    bars = make_bars(20, seed=3)
    engine = BacktestEngine(bars=bars, taker_fee=0.001, slippage=0)
    result = walk_forward(engine, Hold, vary={"side": "-1,1"}, windows=3, held_out_pct=50, top=2)
    growth = 1
    for window, first_day in zip(result.windows, [0, 5, 10], strict=True):
        start, cut, end = (1440 * (first_day + days) for days in (0, 5, 10))
        side = 1 if bars["close"][cut - 1] > bars["open"][start + 1] else -1
        entry, leaving = bars["open"][cut + 1], bars["close"][end - 1]
        pnl = 10 * (side * (leaving - entry) - 0.001 * (entry + leaving))
        best, second = window.candidates
        assert (best.in_sample.params, second.held_out.params) == ({"side": side}, {"side": -side})
        assert best.held_out.metrics["net_pnl"] == pytest.approx(pnl)
        assert best.carryover.held_out == pytest.approx(100 * ((1 + pnl / 10_000) ** 6 - 1))
        growth *= 1 + pnl / 10_000
    assert result.curve.growth[-1] == pytest.approx(growth)
    assert result.carryover.held_out == pytest.approx(100 * (growth**2 - 1))
    assert [format_time(result.curve.time_ms[at]) for at in (0, -1)] == ["2024-01-06 00:00", "2024-01-21 00:00"]


def test_stress_scales_each_cost_and_finds_where_the_edge_ends(make_bars):
    bars = make_bars(2, seed=1)
    side = int(math.copysign(1, bars["close"][-1] - bars["open"][1]))
    engine = BacktestEngine(bars=bars, taker_fee=0.0002, slippage=0, funding_rate=side * 1e-5)
    result = stress(engine, Hold, vary={"side": "-1,1"})
    baseline, cases = result.baseline.metrics, {case.title: case for case in result.cases}
    notional = 10 * (bars["open"][1] + bars["close"][-1])
    assert result.baseline.params == {"side": side}
    assert cases["Fees × 2"].loss == pytest.approx(0.0002 * notional)
    assert cases["Funding × 3"].loss == pytest.approx(2 * baseline["funding_paid"]) != 0
    assert cases["Delayed market orders"].loss == pytest.approx(
        10 * side * (bars["open"][2] - bars["open"][1]), abs=1e-3
    )
    idle = [title for title, case in cases.items() if "changes nothing" in case.remark]
    assert idle == ["Slippage × 3", "Worst stop fills", "Strict limit fills"]
    assert cases["All together"].loss == pytest.approx(sum(case.loss for case in result.cases[:-1]), abs=1e-3)
    assert result.break_even == pytest.approx((2, 1e4 * baseline["net_pnl"] / notional), abs=0.01)
    assert "the sweep that chose it is overfitted" in result.verdict.headline
    assert stress(engine, Hold, params={"side": side}).verdict.headline.startswith("Robust")


def test_a_window_without_bars_is_named_before_anything_runs(make_bars):
    bars = {name: np.delete(values, slice(1440 * 9, 1440 * 16)) for name, values in make_bars(20).items()}
    with pytest.raises(DataError, match="No bars are held for 2024-01-11 to 2024-01-15"):
        walk_forward(BacktestEngine(bars=bars), Hold, vary={"side": [1]}, windows=3, held_out_pct=50)


def test_stress_undoes_optimistic_fills(make_bars):
    optimistic = {"market_fill": "close", "stop_fill": "trigger", "limit_fill": "touch", "volume_cap": False}
    result = stress(BacktestEngine(bars=make_bars(2), **optimistic), "sma_cross")
    harsh = BacktestEngine(bars=make_bars(2), intrabar="worst", taker_fee=0.001, maker_fee=0.0006, slippage=0.0015)
    assert result.cases[-1].metrics == harsh.run("sma_cross").metrics


def test_the_commands_print_json_and_take_a_config(cli, warehouse, tmp_path):
    config = tmp_path / "run.toml"
    config.write_text(
        '[[strategies]]\nstrategy = "sma_cross"\nsymbol = "AAAUSDT"\n'
        '[sweep.vary]\nfast = "10:30:10"\n[sweep.walk_forward]\nwindows = 2\ntop = 1\n',
        "utf-8",
    )
    walked = json.loads(cli("walk-forward", "--config", config, "--top", "3", "--json").stdout)
    assert [len(window["top"]) for window in walked["windows"]] == [3, 3]
    assert walked["verdict"]["headline"] in cli("walk-forward", "--config", config).stdout
    stressed = json.loads(cli("stress", "sma_cross", "--symbol", "AAAUSDT", "--json").stdout)
    assert [case["loss"] > 0 for case in stressed["scenarios"][:2]] == [True, True]
    assert "changes nothing" in cli("stress", "sma_cross", "--symbol", "AAAUSDT").stdout
    assert "twice" in cli("sweep", "--config", config, "--vary", "fast=1", "--vary", "fast=2", status=2).stderr
