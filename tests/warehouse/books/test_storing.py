import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tapehouse.core.book import BOOK_EVENT, BookEventKind
from tapehouse.core.errors import DataError
from tapehouse.core.instrument import Instrument
from tapehouse.warehouse.books import rows
from tapehouse.warehouse.books.reading import read_book_events, read_book_minutes
from tapehouse.warehouse.books.recording import EventBuffer, Links, Recording
from tapehouse.warehouse.books.storing import erase_book, land_book
from tapehouse.warehouse.datasets import Parcel
from tapehouse.warehouse.landing import land
from tapehouse.warehouse.reading import held_ranges
from tapehouse.warehouse.spans import Span
from tapehouse.warehouse.warehouse import Warehouse

COIN = Instrument("test", "COIN")
DAY_MS = 1_704_067_200_000  # 2024-01-01


def ms(seconds):
    return DAY_MS + round(seconds * 1000)


def ns(seconds):
    return ms(seconds) * 1_000_000


def recording(*messages, instrument=COIN, **options):
    """Each message is (seconds, "snapshot" or "update", bids, asks), (seconds, "trade", side, level) or "break"."""
    buffer = EventBuffer()
    for message in messages:
        if message == "break":
            buffer.mark_break()
        else:
            seconds, kind, *content = message
            getattr(buffer, kind)(ns(seconds), ns(seconds - 0.1), *content)
    return Recording(instrument, "synthetic", [buffer.take()], **options)


def book_at(warehouse, seconds):
    query = "SELECT side, price, quantity FROM book_at('test', 'COIN', epoch_ms(?))"
    with warehouse.connect() as connection:
        return connection.execute(query, [ms(seconds)]).fetchall()


def events(warehouse, start=0, end=86_400):
    return np.concatenate([np.empty(0, BOOK_EVENT), *read_book_events(warehouse, COIN, ms(start), ms(end))])


@pytest.fixture
def warehouse(db):
    warehouse = Warehouse(db)
    with warehouse.connect(write=True):
        yield warehouse


OPENING = (10, "snapshot", [(99, 3)], [(101, 1)])


def test_minutes_are_measured_at_their_close(warehouse):
    even = [(100 + level, 1) for level in range(1, 26)]
    # Nineteen gaps of mean 24 / 19, the widest 6: 4.75 times the mean. One level deeper, 7 is 5.32 times 25 / 19.
    bids = [(99 - level, 3) for level in range(19)]
    messages = [
        (10, "snapshot", [*bids, (75, 3)], even),
        (70, "update", [(75, 0), (74, 43)], []),
        (190, "update", [], [(101, 0)]),
    ]
    land_book(warehouse, recording(*messages))

    minutes = read_book_minutes(warehouse, COIN, ms(0), ms(600))
    assert minutes.time_ms.tolist() == [ms(0), ms(60), ms(120)]
    assert minutes.imbalance.tolist() == [60 / 80, 100 / 120, 100 / 120]
    assert minutes.is_liq_vacuum.tolist() == [0, 1, 1]
    assert (minutes.spread.tolist(), minutes.ask_depth.tolist()) == ([2, 2, 2], [20, 20, 20])
    assert held_ranges(warehouse, COIN, "book") == [(ms(0), ms(240))]


def test_after_a_break_the_book_is_unknown_until_a_snapshot(warehouse):
    later = (200, "snapshot", [(98, 2)], []), (300, "update", [], [(102, 5)])
    land_book(
        warehouse, recording(OPENING, (20, "update", [(99, 4)], []), "break", (100, "update", [(99, 5)], []), *later)
    )

    assert [book_at(warehouse, seconds) for seconds in (9, 20, 21, 150, 200, 301)] == [
        [], [("bid", 99, 4), ("ask", 101, 1)], [], [], [("bid", 98, 2)], [],
    ]  # fmt: skip
    assert read_book_minutes(warehouse, COIN, ms(0), ms(600)).time_ms.tolist() == [ms(180), ms(240)]
    assert held_ranges(warehouse, COIN, "book") == [(ms(0), ms(60)), (ms(180), ms(360))]


def test_reading_from_the_middle_opens_with_the_book_as_it_stood(warehouse, monkeypatch):
    monkeypatch.setattr(rows, "BATCH_EVENTS", 2)
    updates = [(1000 * step, "update", [(90 + step, step)], [(101, step)]) for step in range(1, 9)]
    land_book(warehouse, recording((10, "snapshot", [(50, 7)], []), *updates))

    batches = list(read_book_events(warehouse, COIN, ms(3700), ms(6000)))
    assert [batch[["kind", "side", "price", "quantity", "is_last"]].tolist() for batch in batches] == [
        [(2, 0, 0, 0, False), (0, -1, 101, 3, False), (0, 1, 50, 7, False),
         (0, 1, 91, 1, False), (0, 1, 92, 2, False), (0, 1, 93, 3, True)],
        [(0, 1, 94, 4, False), (0, -1, 101, 4, True)],
        [(0, 1, 95, 5, False), (0, -1, 101, 5, True)],
    ]  # fmt: skip
    assert set(batches[0]["time_ns"]) == {ns(3700)}


@pytest.mark.parametrize("order", [(0, 1), (1, 0), (0, 1, 0), (0, 1, 1)])
@pytest.mark.parametrize(("link", "expected"), [("7", [("bid", 99, 3), ("ask", 101, 2)]), ("8", [])])
def test_recordings_join_by_their_sequence_ids_in_any_order(warehouse, order, link, expected):
    first = [OPENING, (3590, "trade", 1, (101, 1), (1, 1))]
    second = [(3610, "update", [], [(101, 2)]), (3700, "trade", -1, (99, 2), (2, 1))]
    for index in order:
        land_book(warehouse, recording(*(first, second)[index], links=(Links(None, "7"), Links(link, "9"))[index]))

    assert book_at(warehouse, 3650) == expected
    assert len(read_book_minutes(warehouse, COIN, ms(3540), ms(4000)).time_ms) == len(expected)
    assert len(held_ranges(warehouse, COIN, "trades")) == (1 if expected else 2)
    assert warehouse.arrow("SELECT sum(volume) AS volume FROM ohlcv_1m")["volume"].to_pylist() == [3]


def test_joined_recordings_may_share_a_millisecond_of_trades(warehouse):
    for trade_id in 1, 2, 3:
        buffer = EventBuffer()
        buffer.trade(ns(10 + trade_id), ns(5), 1, (100, trade_id), (trade_id, 1))
        land_book(warehouse, Recording(COIN, "synthetic", [buffer.take()], links=Links("x", "x")))
    assert warehouse.arrow("SELECT quantity FROM agg_trades ORDER BY agg_trade_id")["quantity"].to_pylist() == [1, 2, 3]


@settings(max_examples=8)
@given(st.lists(st.tuples(st.booleans(), st.integers(1, 13), st.integers(1, 4)), min_size=1, max_size=3))
def test_replacing_or_deleting_a_range_leaves_the_rest_as_it_was(tmp_path_factory, changes):
    warehouse = Warehouse(tmp_path_factory.mktemp("books") / "test.duckdb")
    updates = [(600 * step, "update", [(step, step)], []) for step in range(1, 18)]
    expected = {step: [("bid", price, price) for price in range(step, 0, -1)] for step in range(1, 17)}
    with warehouse.connect(write=True):
        land_book(warehouse, recording((1, "snapshot", [], []), *updates))
        for is_deletion, first, length in changes:
            start, end = 600 * first + 100, 600 * (first + length) + 100
            if is_deletion:
                erase_book(warehouse, COIN, Span(ms(start), ms(end)))
            else:
                land_book(
                    warehouse, recording((start, "snapshot", [(500, first)], []), (end - 1, "update", [], [(600, 1)]))
                )
            expected |= dict.fromkeys(range(first, first + length), [] if is_deletion else [("bid", 500, first)])

        assert {step: book_at(warehouse, 600 * step + 300) for step in expected} == expected
        minutes = read_book_minutes(warehouse, COIN, ms(0), ms(86_400))
        depths = dict(zip(minutes.time_ms.tolist(), minutes.bid_depth.tolist(), strict=True))
        assert {step: depths.get(ms(600 * step + 300), 0) for step in expected} == {
            step: sum(quantity for _, _, quantity in levels) for step, levels in expected.items()
        }


def test_deleting_everything_leaves_nothing(warehouse):
    land_book(warehouse, recording(OPENING, (3500, "update", [(98, 1)], []), (4000, "update", [(97, 1)], [])))
    assert erase_book(warehouse, COIN, Span(0, 2**62)) == 5
    for table in "stored_book_events", "stored_book_minutes", "stored_coverage":
        assert warehouse.arrow(f"FROM {table}").num_rows == 0


def test_archived_trades_join_a_book_that_came_without_any(warehouse):
    land_book(warehouse, recording(OPENING, (20, "update", [], [(101, 0)]), (30, "update", [(99, 1)], [])))
    trades = {
        "timestamp_ms": [ms(19.9), ms(25)],
        "price": [101.0, 99.0],
        "size": [1.0, 2.0],
        "is_buyer_maker": [False, True],
    }
    land(
        warehouse,
        Parcel(COIN, "trades", "synthetic", lambda: [{name: np.array(values) for name, values in trades.items()}]),
    )

    assert events(warehouse)[4:-1][["time_ns", "kind", "side", "quantity"]].tolist() == [
        (ns(20), BookEventKind.TRADE, 1, 1),
        (ns(20), BookEventKind.LEVEL, -1, 0),
        (ns(25.1), BookEventKind.TRADE, -1, 2),
        (ns(30), BookEventKind.LEVEL, 1, 1),
    ]


def test_recorded_trades_are_not_read_twice(warehouse):
    land_book(warehouse, recording(OPENING, (60.05, "trade", 1, (101, 1)), (200, "update", [(99, 1)], [])))
    assert (events(warehouse)["kind"] == BookEventKind.TRADE).sum() == 1


def test_contracts_read_as_base_coin(warehouse):
    inverse = Instrument("test", "COIN", "inverse", contract_size=100)
    land_book(warehouse, recording((10, "snapshot", [(50, 3)], []), instrument=inverse, in_contracts=True))
    assert events(warehouse)["quantity"].tolist() == [0, 0, 3 * 100 / 50, 0]


def test_a_clock_that_steps_back_keeps_the_order_of_the_source(warehouse):
    land_book(warehouse, recording(OPENING, (20, "update", [(99, 4)], []), (19, "update", [(99, 5)], [])))
    assert events(warehouse)[4:6][["time_ns", "quantity"]].tolist() == [(ns(20), 4), (ns(20), 5)]


def test_an_hour_of_silence_is_a_break(warehouse):
    land_book(warehouse, recording(OPENING, (5000, "update", [(99, 4)], [])))
    assert book_at(warehouse, 11) == book_at(warehouse, 5000) == []


@pytest.mark.parametrize(
    ("message", "fault"),
    [((20, "update", [(99, -1)], []), "size of -1 at 99"), ((-900, "update", [(99, 1)], []), "out of order")],
)
def test_a_faulty_recording_lands_nothing(warehouse, message, fault):
    with pytest.raises(DataError, match=fault):
        land_book(warehouse, recording(OPENING, message))
    assert not len(events(warehouse))
