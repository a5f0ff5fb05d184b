from pytest import approx

from tests.strategies.candles import candles, fills, run

GRID = {"levels": 2, "step_pct": 10, "target_pct": 10, "equity_pct": 16.2}  # 810 a level


def test_each_level_has_its_own_target_and_is_bought_again():
    bars = candles(100, (100, 100, 80, 80), (80, 89.5, 80, 85), (85, 85, 80, 80), (80, 99.5, 80, 99.5), 99.5)
    result = run("grid", bars, **GRID)
    assert fills(result) == [(1, 9, 90), (1, 10, 81), (2, -10, 89.1), (3, 10, 81), (4, -10, 89.1), (4, -9, 99)]
    assert result.metrics["net_pnl"] == approx(3 * 81)


def test_it_follows_the_price_only_while_flat():
    bars = candles(50, 100, (100, 100, 89, 89), (89, 98, 89, 98), 98)
    assert fills(run("grid", bars, **GRID)) == [(2, 9, 90), (4, -9, 98)]


def test_the_stop_closes_all_levels_and_the_grid_starts_again():
    bars = candles(100, (100, 100, 40, 40), (40, 40, 35, 35), 35)
    result = run("grid", bars, **GRID, stop_pct=50)
    loss = 9 * (90 - 40.5) + 10 * (81 - 40.5)
    again = round((10_000 - loss) * 0.081 / 36, 6)
    assert fills(result)[:5] == [(1, 9, 90), (1, 10, 81), (1, -9, 40.5), (1, -10, 40.5), (2, again, 36)]


def test_a_short_grid():
    bars = candles(100, (100, 111, 100, 111), (111, 111, 98, 98), 98)
    assert fills(run("grid", bars, **GRID | {"direction": "short", "equity_pct": 11})) == [(1, -5, 110), (2, 5, 99)]
