import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tapehouse.core.book import ASK, BID, BOOK_EVENT, BookEventKind
from tapehouse.core.jit import kernel
from tapehouse.core.order_book import (
    BOOK,
    MAX_LEVELS,
    apply_event,
    level_count,
    level_price,
    level_quantity,
    quantity_at,
)


@kernel
def rebuild(books, events, side):
    book = books[0]
    before = [apply_event(book, event) for event in events]
    prices = [level_price(book, side, depth) for depth in range(level_count(book, side))]
    quantities = [level_quantity(book, side, depth) for depth in range(len(prices) + 1)]
    return before, prices, quantities, [quantity_at(book, side, price) for price in range(1, 31)]


def events_of(rows):
    events = np.zeros(len(rows), BOOK_EVENT)
    events["kind"], events["side"], events["price"], events["quantity"] = zip(*rows, strict=True)
    return events


KINDS = st.sampled_from([BookEventKind.LEVEL] * 30 + list(BookEventKind))
ROWS = st.tuples(KINDS, st.sampled_from([BID, ASK]), st.integers(1, 30), st.integers(0, 3))


@given(st.lists(ROWS, min_size=20, max_size=150), st.sampled_from([BID, ASK]))
def test_the_book_equals_a_dictionary(rows, side):
    rows = [(BookEventKind.SNAPSHOT, 0, 0, 0), *rows]
    levels, is_known, before = {}, False, []
    for kind, row_side, price, quantity in rows:
        before.append(levels.get((row_side, price), 0) if kind == BookEventKind.LEVEL else 0)
        if kind in (BookEventKind.SNAPSHOT, BookEventKind.BREAK):
            levels, is_known = {}, kind == BookEventKind.SNAPSHOT
        elif kind == BookEventKind.LEVEL and is_known:
            levels[row_side, price] = quantity
    prices = sorted((price for (at, price), size in levels.items() if at == side and size), reverse=side == BID)

    assert rebuild(np.zeros(1, BOOK), events_of(rows), side) == (
        before,
        prices,
        [levels[side, price] for price in prices] + [0],
        [levels.get((side, price), 0) for price in range(1, 31)],
    )


@given(st.integers(0, 2**32), st.sampled_from([100, 3000]), st.sampled_from([0.2, 0.9]))
def test_so_does_a_deep_book_with_many_deletions(seed, prices, deleted_share):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 9, 4000) * (random.random(4000) > np.repeat([0, deleted_share], [1500, 2500]))
    changes = list(zip(random.integers(1, prices, 4000).tolist(), sizes.tolist(), strict=True))
    rows = [(BookEventKind.SNAPSHOT, 0, 0, 0), *((BookEventKind.LEVEL, ASK, *change) for change in changes)]
    _, found, quantities, _ = rebuild(np.zeros(1, BOOK), events_of(rows), ASK)
    assert list(zip(found, quantities, strict=False)) == sorted(level for level in dict(changes).items() if level[1])


def test_a_full_side_forgets_its_farthest_level():
    bids = [*range(2, MAX_LEVELS + 3), 1]
    rows = [(BookEventKind.SNAPSHOT, 0, 0, 0), *((BookEventKind.LEVEL, BID, price, 1) for price in bids)]
    _, prices, _, _ = rebuild(np.zeros(1, BOOK), events_of(rows), BID)
    assert prices == list(range(MAX_LEVELS + 2, 2, -1))
