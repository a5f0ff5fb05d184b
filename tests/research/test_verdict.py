import pytest

from tapehouse import BacktestEngine, Signals, Strategy
from tapehouse.research.api import sweep
from tapehouse.trading.indicators import crossings, sma

GRID = {"fast": "1:25:1", "slow": "26:104:2"}


class Cross(Strategy):
    fast: int = 2
    slow: int = 20

    def signals(self, bars):
        up, down = crossings(sma(bars.close, self.fast), sma(bars.close, self.slow))
        return Signals.where(long=up, short=down)


@pytest.mark.parametrize("seed", range(2))
def test_the_best_of_1000_is_overfitted_on_a_random_walk_but_not_on_a_planted_edge(make_bars, seed):
    """The random walk is free of costs, so that its winner gains. benchmarks/scale/overfitting.py has ten seeds."""
    free = BacktestEngine(bars=make_bars(40, seed), taker_fee=0, slippage=0)
    luck = sweep(free, Cross, timeframe="5m", vary=GRID, workers=1)
    assert len(luck) == 1000
    assert luck.overfitted
    assert luck.deflated_sharpe < 0.95

    skill = sweep(BacktestEngine(bars=make_bars(40, seed, edge=0.25)), Cross, timeframe="5m", vary=GRID, workers=1)
    assert not skill.overfitted
    assert skill.judgement.verdict.headline.startswith("Not overfitted")


def test_an_isolated_peak_is_fragile(make_bars):
    sizes = {1: 1, 2: 10, 3: 2, 4: 8, 5: 7}

    class Sized(Strategy):
        step: int = 1

        def signals(self, bars):
            return Signals.where(long=bars.time_ms == bars.time_ms[0], quantity=sizes[self.step])

    result = sweep(BacktestEngine(bars=make_bars(1)), Sized, vary={"step": "1:5:1"}, metric="volume")
    unit = result.row(0).metrics["volume"]
    found = [(peak.trial.params["step"], peak.mean / unit, peak.worst / unit) for peak in result.judgement.plateaus[:3]]
    assert found == [pytest.approx(row) for row in [(2, 1.5, 1), (4, 4.5, 2), (5, 8, 8)]]
    assert [peak.is_fragile for peak in result.judgement.plateaus[:3]] == [True, False, False]
