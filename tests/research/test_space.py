from fractions import Fraction
from itertools import combinations, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapehouse.core.errors import InputError
from tapehouse.research.space import Axis, Space, parse_values


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0.1:0.3:0.1", "0.1 0.2 0.3"),
        ("30:10:10", "30 20 10"),
        ("30 : 10 : -10", "30 20 10"),
        ("1:10:4", "1 5 9"),
        ("-1e-4:1e-4:1e-4", "-0.0001 0 0.0001"),
        ("5:5:1", "5"),
        ("1m, 5m,1h,", "1m 5m 1h"),
    ],
)
def test_ranges_include_their_end_and_may_descend(text, values):
    assert parse_values("x", text) == values.split()


@given(st.integers(-999, 999), st.integers(1, 999), st.integers(0, 300))
def test_a_range_never_drifts(start, step, count):
    text = f"{start / 1000}:{(start + step * count) / 1000}:{step / 1000}"
    assert list(map(Fraction, parse_values("x", text))) == [Fraction(start + step * n, 1000) for n in range(count + 1)]


@pytest.mark.parametrize("text", ["1:5", "1:5:0", "a:b:c", "1:5:-1", "1:inf:1", "1:2:nan", "0:1e9:1", "", "0:1:1e-99"])
def test_a_bad_range_is_refused(text):
    with pytest.raises(InputError, match="fast"):
        parse_values("fast", text)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4))
def test_numbers_follow_the_product(sizes):
    space = Space([Axis(f"a{at}", list(range(size))) for at, size in enumerate(sizes)])
    expected = list(product(*map(range, sizes)))
    assert [tuple(space.values(number).values()) for number in range(space.size)] == expected
    assert [space.number(positions) for positions in expected] == list(range(space.size))


def test_three_strategies_and_ten_symbols_make_120_combinations():
    axis = Axis("symbol", list("ABCDEFGHIJ"), pick=3)
    assert axis.size == 120
    assert [tuple(axis.value(position)) for position in range(120)] == list(combinations("ABCDEFGHIJ", 3))


def test_a_vast_grid_is_sampled_without_listing_it():
    space = Space([Axis(name, range(10_000)) for name in "abcd"])
    sample = space.sample(500, seed=1)
    assert len(set(sample)) == 500
    assert sample == space.sample(500, seed=1) != space.sample(500, seed=2)
    assert max(sample) > 10**15


def test_neighbours_are_one_step_away_in_value_on_a_numeric_axis():
    space = Space([Axis("a", [30, 10, 20, 40]), Axis("symbol", ["X", "Y"]), Axis("b", [1, 2])])
    found = [tuple(space.values(number).values()) for number in space.neighbours(0)]
    assert found == [(20, "X", 1), (40, "X", 1), (30, "X", 2)]
