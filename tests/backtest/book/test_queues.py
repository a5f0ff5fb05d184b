from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapehouse.core.instrument import Instrument
from tests.backtest.book.recordings import ASK, BID, Acting, bought, fills, lost, replay, snapshot, sold, update

MODELS = ["REMOVE_SUPERIOR", "REMOVE_EVENLY", "REMOVE_INFERIOR"]


def bid_behind(ahead, *later, size=5, then=None, **settings):
    """The fills of a bid at 100 that joins `ahead` at 30 ms."""
    strategy = Acting({20: lambda s: s.buy(size, limit_price=100)} | (then or {}))
    return fills(replay(strategy, [snapshot(0, {100: ahead, 99: 50}, {101: 50}, stamp=0), *later], **settings))


@pytest.mark.parametrize(("model", "filled"), list(zip(MODELS, [5, 3, 0], strict=True)))
def test_sixty_ahead_and_forty_behind_then_a_drop_of_fifty_and_a_sale_of_33(model, filled):
    later = update(100, BID, 100, 100), update(200, BID, 100, 50), sold(300, 100, 33)
    assert bid_behind(60, *later, queue_model=model) == ([(300, filled, 100, True)] if filled else [])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("trade_comes_first", [True, False])
def test_a_trade_and_its_decrease_count_once(model, trade_comes_first):
    trade_ms, update_ms = (200, 210) if trade_comes_first else (210, 200)
    pair = sorted([sold(trade_ms, 100, 30, stamp=195), update(update_ms, BID, 100, 70, stamp=195)])
    found = bid_behind(
        60, update(100, BID, 100, 100, stamp=95), *pair, sold(300, 100, 32, stamp=295), queue_model=model
    )
    assert found == [(300, pytest.approx(2), 100, True)]


def test_an_update_from_before_a_counted_trade_is_not_growth():
    later = sold(200, 100, 30, stamp=195), update(210, BID, 100, 60, stamp=190), update(220, BID, 100, 30, stamp=215)
    assert bid_behind(60, *later, sold(300, 100, 31, stamp=295), queue_model="REMOVE_SUPERIOR") == [(300, 1, 100, True)]


def test_a_trade_from_before_the_order_joined_fills_nothing():
    assert bid_behind(1, sold(40, 99, 10, stamp=-5)) == []


def test_an_unknown_tick_is_read_from_the_book_so_that_no_order_slips_between_levels():
    book = snapshot(0, {100 - level / 4: 9 for level in range(5)}, {100.5 + level / 4: 9 for level in range(5)})
    strategy = Acting({20: lambda s: s.buy(5, limit_price=100.01)})
    result = replay(strategy, [book, sold(100, 100, 10)], Instrument("test", "COIN"))
    assert fills(result) == [(100, 1, 100, True)]
    assert "Its tick, 0.25, was read from its book." in " ".join(result.record.notes.assumptions)


def test_buyers_do_not_move_a_bids_queue():
    assert bid_behind(1, bought(100, 100, 10)) == []


@pytest.mark.parametrize("through", [sold(100, 99.5, 1), update(100, ASK, 99.5, 1)])
def test_a_trade_or_a_quote_through_the_price_fills_it(through):
    assert bid_behind(60, through) == [(100, 5, 100, True)]


def test_a_quote_at_the_price_fills_its_own_size_once():
    later = update(100, BID, 100, 0), update(110, ASK, 100, 2), update(120, BID, 99, 7)
    assert bid_behind(60, *later) == [(110, 2, 100, True)]


@pytest.mark.parametrize(("change", "filled"), [({"quantity": 4}, 2), ({"quantity": 6}, 0), ({"limit_price": 100}, 2)])
def test_only_a_larger_size_or_a_new_price_loses_the_place(change, filled):
    then = {150: lambda s: s.orders.modify(s.placed[0], **change)}
    found = bid_behind(10, update(100, BID, 100, 50), sold(300, 100, 12), then=then)
    assert sum(quantity for _, quantity, _, _ in found) == filled


def test_a_new_price_joins_the_back_of_its_queue():
    then = {150: lambda s: s.orders.modify(s.placed[0], limit_price=99)}
    assert bid_behind(10, sold(300, 99, 51), then=then) == [(300, 1, 99, True)]


def test_own_orders_share_a_trade_in_their_turn():
    then = {150: lambda s: s.buy(5, limit_price=100)}
    found = bid_behind(10, update(100, BID, 100, 30), sold(300, 100, 37), then=then)
    assert found == [(300, 5, 100, True), (300, 2, 100, True)]


def test_an_unknown_book_fills_nothing_until_the_next_snapshot():
    later = lost(100), sold(200, 99, 100), snapshot(300, {100: 4}, {101: 1}), sold(400, 100, 6)
    assert bid_behind(60, *later) == [(400, 2, 100, True)]


@given(
    st.sampled_from(MODELS),
    st.integers(1, 40),
    st.lists(st.tuples(st.sampled_from(["add", "cancel", "sell"]), st.integers(1, 30)), max_size=25),
)
def test_fills_equal_those_of_a_queue_kept_in_fractions(model, first, steps):
    ahead, behind, left, messages, expected = Fraction(first), Fraction(0), Fraction(20), [], []
    for index, (step, size) in enumerate(steps):
        ms, shown = 100 + 10 * index, ahead + behind
        if step == "add":
            behind += size
        elif step == "cancel" and (size := min(size, shown)):
            share = {"REMOVE_SUPERIOR": min(size, ahead), "REMOVE_INFERIOR": max(size - behind, 0)}
            from_ahead = share.get(model, size * ahead / shown)
            ahead, behind = ahead - from_ahead, behind - (size - from_ahead)
        elif step == "sell":
            messages.append(sold(ms, 100, size))
            past = max(size - ahead, 0)
            ahead, behind = max(ahead - size, 0), max(behind - past, 0)
            if filled := min(past, left):
                expected.append((ms, pytest.approx(float(filled)), 100, True))
                left -= filled
        messages.append(update(ms + 1, BID, 100, float(ahead + behind)))
    assert bid_behind(first, *messages, size=20, queue_model=model) == expected
