import pytest

from tapehouse.core.errors import InputError
from tests.strategies.candles import candles, fills, run


def level(multiplier, **others):
    """A multiple of the last close."""
    return {"source": "close", "length": 1, "multiplier": multiplier} | others


LONG = {
    "long_entries": [level(0.9, post_only=True)],
    "long_close": level(1.1),
    "short_entries": [],
    "short_close": level(0.9),
    "size_from": "fixed",
    "fixed_balance": 900,
    "long_size_pct": 100,
}


def test_an_entry_is_repriced_each_bar_and_so_is_its_close_even_at_a_loss():
    bars = candles(100, (100, 200, 100, 200), (200, 200, 150, 150), (150, 150, 100, 100), (100, 111, 100, 111), 111)
    result = run("mrs2", bars, settings={"maker_fee": 0.001}, **LONG)
    assert fills(result) == [(2, 5, 180), (4, -5, 110)]
    assert result.metrics["net_pnl"] == pytest.approx(5 * (110 - 180) - 0.001 * 5 * (180 + 110))
    assert result.record.notes.not_traded.keys() <= {"unfilled_at_end"}


def test_a_short_mirrors_it():
    params = LONG | {"long_entries": [], "short_entries": [level(1.2)], "short_size_pct": 40}
    bars = candles(100, (100, 121, 100, 110), (110, 110, 98, 100), 100)
    assert fills(run("mrs2", bars, **params)) == [(1, -3, 120), (2, 3, 99)]


def test_the_close_rests_from_the_minute_after_the_entry_and_not_from_the_next_bar():
    bars = candles(*[100] * 5, (100, 100, 89, 95), (95, 111, 95, 100), (100, 100, 89, 95), 95, 95)
    assert fills(run("mrs2", bars, "5m", **LONG)) == [(5, 10, 90), (6, -10, 110), (7, 10, 90), (9, -10, 95)]


def test_each_of_several_levels_fills_once_and_one_order_closes_all():
    params = LONG | {"long_entries": [level(0.9), level(0.75, lot=2)]}
    bars = candles(100, (100, 100, 80, 80), (80, 80, 59, 70), (70, 70, 40, 50), (50, 56, 50, 50), 50)
    assert fills(run("mrs2", bars, **params)) == [(1, 10, 90), (2, 30, 60), (4, -40, 55)]


def test_the_stop_counts_from_the_mean_entry():
    params = LONG | {"long_entries": [level(0.9), level(0.8, lot=8 / 9)], "long_stop_pct": 20}
    bars = candles(100, (100, 100, 79, 80), (80, 80, 70, 75), (75, 75, 67, 67), 67)
    assert fills(run("mrs2", bars, **params)) == [(1, 10, 90), (1, 10, 80), (3, -10 - 10, 0.8 * 85)]


def test_the_target_works_within_the_minute_of_the_entry():
    bars = candles(100, (100, 100, 89, 100), 100)
    assert fills(run("mrs2", bars, **LONG, long_target_pct=5)) == [(1, 10, 90), (1, -10, 94.5)]


def test_holding_one_side_withdraws_the_other():
    params = LONG | {"short_entries": [level(1.05)], "long_close": level(1.3)}
    bars = candles(100, (100, 100, 89, 90), (90, 110, 90, 110), 110)
    assert fills(run("mrs2", bars, **params)) == [(1, 10, 90), (3, -10, 110)]


def test_a_part_fill_keeps_its_rest_at_the_new_price():
    bars = candles(100, (100, 100, 89, 90), (90, 90, 80, 80), 80, volume=[9, 4, 99, 99])
    assert fills(run("mrs2", bars, **LONG)) == [(1, 4, 90), (2, 6, 81), (3, -10, 80)]


@pytest.mark.parametrize(("distance_pct", "count"), [(22, 2), (23, 0)])
def test_levels_too_close_together_do_not_enter(distance_pct, count):
    bars = candles(100, (100, 100, 89, 90), 90)  # 110 is 22.2% over 90
    assert len(fills(run("mrs2", bars, **LONG, min_distance_pct=distance_pct))) == count


def test_a_post_only_entry_never_takes():
    params = LONG | {"long_entries": [level(1.01, post_only=True)]}
    result = run("mrs2", candles(100, 100, 100), **params)
    assert not fills(result)
    assert result.record.notes.not_traded["post_only_would_take"] > 0


@pytest.mark.parametrize(
    ("params", "settings", "notional"),
    [
        ({"size_from": "wallet", "long_size_pct": 30, "long_risk": 1.5}, {}, 10_000 * 0.3 * 1.5),
        ({"size_from": "equity", "max_balance": 1800}, {}, 1800),
        ({}, {"risk_multiplier": 3}, 2700),
        ({"size_from": "wallet", "long_size_pct": 9}, {"market": "inverse"}, 900),
    ],
)
def test_size(params, settings, notional):
    result = run("mrs2", candles(100, (100, 100, 89, 90), 90), settings=settings, **LONG | params)
    assert fills(result)[0] == (1, pytest.approx(notional / 90), 90)


def test_a_mistyped_field_of_a_level_is_refused():
    with pytest.raises(InputError, match="long_close cannot be"):
        run("mrs2", candles(100, 100), long_close={"len": 3})
