from hypothesis import given
from hypothesis import strategies as st

from tapehouse.warehouse.spans import Span, describe_days, intersect, merge, subtract_all
from tests.warehouse.rows import DAY, JAN_1

spans = st.lists(st.builds(Span, st.integers(0, 30), st.integers(0, 30)), max_size=6)


def points(some):
    return {point for span in some for point in range(*span)}


@given(spans, spans)
def test_span_arithmetic_is_set_arithmetic(left, right):
    assert points(merge(left)) == points(left)
    assert len(merge(left)) == len({point for point in points(left) if point - 1 not in points(left)})
    assert points(subtract_all(merge(left), right)) == points(left) - points(right)
    assert points(intersect(left, right)) == points(left) & points(right)


def test_days_are_described_as_ranges():
    days = [JAN_1 + n * DAY for n in (0, 1, 2, 8, 10, 12)]
    assert describe_days(days, most=2) == "2024-01-01 to 2024-01-03, 2024-01-09 and 2 more ranges"
