from collections import defaultdict
from decimal import Decimal
from itertools import count, pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tapehouse import Warehouse
from tapehouse.core.errors import DataError
from tapehouse.core.instrument import Instrument
from tapehouse.warehouse.batching import land_each
from tapehouse.warehouse.datasets import Parcel, Refused
from tapehouse.warehouse.landing import erase, land
from tapehouse.warehouse.reading import WarehouseTape, held_ranges, read_bars
from tapehouse.warehouse.spans import Span
from tests.warehouse.rows import DAY, HOUR, JAN_1, MINUTE, rows

COIN = Instrument("test", "COIN")
BAR = "open, high, low, close, volume, buy_volume, sell_volume, trade_count"
_numbers = count()


def trades(records, instrument=COIN, batch_rows=1000, with_ids=True, **options):
    """From (id, ms since 2024, price, size, is_buyer_maker)."""
    names = ("agg_trade_id", "timestamp_ms", "price", "size", "is_buyer_maker")
    values = [(number, JAN_1 + ms, float(price), float(size), side) for number, ms, price, size, side in records]
    table = pa.Table.from_pylist([dict(zip(names, row, strict=True)) for row in values])
    table = table if with_ids else table.drop_columns("agg_trade_id")
    batches = [table.slice(start, batch_rows) for start in range(0, len(table), batch_rows)]
    return Parcel(instrument, "trades", "trades.csv", lambda: batches, **options)


def candles(minutes, price=50.0, **options):
    times = JAN_1 + MINUTE * np.array(minutes)
    columns = {name: np.full(len(times), price) for name in ("open", "high", "low", "close", "volume")}
    return Parcel(COIN, "klines", "candles.csv", lambda: [{"timestamp_ms": times, **columns}], **options)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One open file for many examples, each of which takes an instrument of its own."""
    warehouse = Warehouse(tmp_path_factory.mktemp("landing") / "w.duckdb")
    with warehouse.connect(write=True):
        yield warehouse


@st.composite
def tapes(draw):
    gaps = draw(st.lists(st.sampled_from([0, 0, 1, 20_000, 59_999, 130_000]), min_size=1, max_size=25))
    cents = st.integers(1, 99_999).map(lambda n: Decimal(n) / 100)
    times = (DAY - 3 * MINUTE + np.cumsum(gaps)).tolist()
    return [(number, ms, draw(cents), draw(cents), draw(st.booleans())) for number, ms in enumerate(times)]


def assert_holds(warehouse, instrument, tape):
    by_minute = defaultdict(list)
    for _, ms, price, size, is_sell in tape:
        by_minute[ms // MINUTE].append((price, size, is_sell))
    expected = []
    for minute, prints in by_minute.items():
        prices = [price for price, _, _ in prints]
        bought, sold = (sum(size for _, size, is_sell in prints if is_sell == side) for side in (False, True))
        bar = (prices[0], max(prices), min(prices), prices[-1], bought + sold, bought, sold, len(prints))
        expected.append((JAN_1 + minute * MINUTE, *map(float, bar)))
    mine = f"WHERE symbol = '{instrument.symbol}'"
    assert rows(warehouse, f"SELECT bucket_ts, {BAR} FROM ohlcv_1m {mine} ORDER BY time") == expected
    assert rows(warehouse, f"SELECT sum(row_count) FROM coverage {mine}") == [(len(tape),)]
    read = WarehouseTape(warehouse, instrument).read(JAN_1 + MINUTE * np.array(list(by_minute)))
    assert read.price.tolist() == [float(price) for _, _, price, _, _ in tape]


@settings(max_examples=25)
@given(tapes(), st.randoms(), st.integers(1, 9), st.booleans())
def test_bars_are_decimal_sums_whatever_the_order_repeats_and_batches(shared, tape, random, batch_rows, is_shuffled):
    instrument = Instrument("test", f"S{next(_numbers)}")
    records = random.sample(tape + tape[::3], len(tape + tape[::3])) if is_shuffled else tape
    land(shared, trades(records, instrument, batch_rows))
    assert_holds(shared, instrument, tape)


@settings(max_examples=25)
@given(tapes(), st.data())
def test_parts_land_in_any_order_with_nothing_lost_or_doubled(shared, tape, data):
    instrument = Instrument("test", f"S{next(_numbers)}")
    cuts = sorted({0, len(tape), *data.draw(st.lists(st.integers(0, len(tape)), max_size=3))})
    parts = [tape[start:end] for start, end in pairwise(cuts)]
    repeated = data.draw(st.sampled_from(parts))
    for part in data.draw(st.permutations([*parts, repeated[: len(repeated) // 2 + 1]])):
        land(shared, trades(part, instrument))
    assert_holds(shared, instrument, tape)


def test_repeated_and_shuffled_rows_of_one_millisecond(warehouse):
    records = [(3, 99, 4, True), (1, 100, 1, False), (2, 102, 2, True), (2, 102, 2, True), (4, 101, 1, False)]
    land(warehouse, trades([(number, 5, *rest) for number, *rest in records]))
    assert rows(warehouse, f"SELECT {BAR} FROM ohlcv_1m") == [(100, 102, 99, 101, 8, 2, 6, 4)]
    land(warehouse, trades([(4, DAY, 90, 3, True)]))
    assert rows(warehouse, "SELECT price FROM agg_trades WHERE agg_trade_id = 4 ORDER BY time") == [(101,), (90,)]


def test_without_ids_equal_rows_are_separate_trades_and_newest_first_is_reversed(warehouse):
    newest_first = [(0, 9, 104, 1, True), (0, 5, 103, 1, True), (0, 5, 103, 1, True), (0, 5, 101, 1, True)]
    for _ in range(2):
        land(warehouse, trades(newest_first, with_ids=False))
    assert rows(warehouse, "SELECT list(price ORDER BY agg_trade_id) FROM agg_trades") == [([101, 103, 103, 104],)]
    assert rows(warehouse, "SELECT has_trade_ids FROM coverage") == [(False,)]


def test_raw_trades_take_the_place_of_aggregated_ones(warehouse):
    land(warehouse, trades([(1, 0, 100, 5, True), (2, 9, 101, 1, True)]))
    raw = [(70, 0, 100, 2, True), (71, 0, 100, 3, True), (72, 9, 101, 1, True)]
    land(warehouse, trades(raw))
    assert_holds(warehouse, COIN, raw)


def test_a_reissued_day_replaces_the_old_one(warehouse):
    land(warehouse, trades([(1, 0, 100, 1, True), (2, HOUR, 100, 1, True)], span=Span.day(JAN_1)))
    land(warehouse, trades([(1, MINUTE, 101, 2, True)], span=Span.day(JAN_1), sha256="abc"))
    assert rows(warehouse, "SELECT bucket_ts, volume FROM ohlcv_1m") == [(JAN_1 + MINUTE, 2)]
    assert rows(warehouse, "SELECT is_whole_day, row_count, sha256 FROM coverage") == [(True, 1, "abc")]


def test_an_excerpt_named_for_a_day_neither_claims_nor_erases_the_rest(warehouse):
    day = [(n, n // 2 * 20 * MINUTE, 100 + n, 1, True) for n in range(144)]
    excerpt = trades(day[:5], span=Span.day(JAN_1), may_be_excerpt=True)
    assert land(warehouse, excerpt).spans == [(JAN_1, JAN_1 + 40 * MINUTE + 1)]
    assert land(warehouse, trades(day, span=Span.day(JAN_1), may_be_excerpt=True)).spans == [Span.day(JAN_1)]
    land(warehouse, excerpt)
    assert_holds(warehouse, COIN, day)
    assert held_ranges(warehouse, COIN, "trades") == [Span.day(JAN_1)]


def test_candles_replace_only_their_own_minutes(warehouse):
    land(warehouse, candles(range(5)))
    land(warehouse, candles([3, 1, 200], price=60.0))
    assert read_bars(warehouse, COIN, 0, JAN_1 + DAY).close.tolist() == [50, 60, 50, 60, 50, 60]
    assert held_ranges(warehouse, COIN, "bars") == [
        (JAN_1, JAN_1 + 5 * MINUTE),
        (JAN_1 + 200 * MINUTE, JAN_1 + 201 * MINUTE),
    ]


@pytest.mark.parametrize("trades_first", [False, True])
def test_trades_hide_the_klines_of_the_minutes_that_they_hold_whole(warehouse, trades_first):
    parcels = [candles(range(4)), trades([(n, ms, 70, 1, True) for n, ms in enumerate([30_000, 70_000, 150_000])])]
    for parcel in parcels[::-1] if trades_first else parcels:
        land(warehouse, parcel)

    def closes():
        return read_bars(warehouse, COIN, 0, JAN_1 + DAY).close.tolist()

    assert closes() == [50, 70, 50, 50]
    assert rows(warehouse, "SELECT count(*) FROM klines") == [(4,)]
    assert erase(warehouse, COIN, "klines", Span(JAN_1, JAN_1 + MINUTE)) == 1
    assert closes() == [70, 70, 50, 50]
    assert erase(warehouse, COIN, "trades") == 3
    assert closes() == [50, 50, 50]


def test_contracts_are_kept_and_put_in_coin(warehouse):
    inverse = Instrument("test", "INV", "inverse", contract_size=100)
    land(warehouse, trades([(1, 0, 50_000, 5, True), (2, 1, 40_000, 2, False)], inverse, in_contracts=True))
    assert rows(warehouse, "SELECT quantity, contracts FROM agg_trades ORDER BY time") == [(0.01, 5), (0.005, 2)]
    assert rows(warehouse, "SELECT volume, quote_volume, contracts FROM ohlcv_1m") == [(0.015, 700, 7)]


def test_an_unknown_side_is_not_guessed(warehouse):
    [table] = trades([(1, 0, 10, 1, True), (2, MINUTE, 10, 1, True)]).read()
    land(warehouse, Parcel(COIN, "trades", "a", lambda: [table.append_column("is_side_known", [[True, False]])]))
    assert rows(warehouse, "SELECT is_buyer_maker FROM agg_trades ORDER BY time") == [(True,), (None,)]
    assert rows(warehouse, "SELECT volume, sell_volume FROM ohlcv_1m ORDER BY time") == [(1, 1), (1, None)]
    assert rows(warehouse, "SELECT volume, sell_volume FROM ohlcv('1h')") == [(2, None)]


def test_a_fault_late_in_a_parcel_lands_none_of_it(warehouse):
    land(warehouse, trades([(1, 0, 100, 1, True)]))
    with pytest.raises(DataError, match="csv: the row at 2024-01-01 00:02 has a price of zero or less"):
        land(
            warehouse,
            trades([(1, 0, 90, 1, True), (2, MINUTE, 90, 1, True), (3, 2 * MINUTE, 0, 1, True)], batch_rows=1),
        )
    assert_holds(warehouse, COIN, [(1, 0, 100, 1, True)])


def test_a_file_named_for_another_day_is_refused(warehouse):
    with pytest.raises(DataError, match="named for 2024-01-02, but most of its rows are of other days"):
        land(warehouse, trades([(1, 0, 100, 1, True)], span=Span.day(JAN_1 + DAY)))


def test_one_bad_parcel_among_many_is_refused_alone(warehouse):
    [first], [second] = candles([1440]).read(), candles([1440], price=51.0).read()
    conflict = Parcel(COIN, "klines", "bad.csv", lambda: [first, second])
    parcels = [candles([0]), candles([5000]), conflict, candles([2880]), candles([0], price=52.0)]
    results = land_each(warehouse, parcels)
    assert results.pop(2) == Refused("bad.csv", "bad.csv has two different rows for 2024-01-02 00:00.")
    assert [result.rows for result in results] == [1, 1, 1, 1]
    assert read_bars(warehouse, COIN, 0, JAN_1 + 9 * DAY).close.tolist() == [52, 50, 50]


@pytest.mark.parametrize(("trades_worth_a_scan", "most_scans"), [(10**6, 400), (0, 400), (0, 2)])
def test_the_tape_gives_only_the_minutes_asked_for(warehouse, monkeypatch, trades_worth_a_scan, most_scans):
    monkeypatch.setattr("tapehouse.warehouse.reading._TRADES_WORTH_A_SCAN", trades_worth_a_scan)
    monkeypatch.setattr("tapehouse.warehouse.reading._MOST_SCANS", most_scans)
    land(warehouse, trades([(n, n * 30_000, 100 + n, 1, False) for n in range(12)]))
    tape = WarehouseTape(warehouse, COIN)
    assert tape.read(JAN_1 + MINUTE * np.array([0, 2, 3, 9])).price.tolist() == [100, 101, 104, 105, 106, 107]
    assert len(tape.read(np.array([], np.int64))) == 0
