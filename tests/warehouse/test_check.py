import json
import shlex
import zipfile

import numpy as np
import pytest

from tapehouse.core.instrument import Instrument
from tapehouse.core.times import DAY_MS, MINUTE_MS
from tapehouse.warehouse.checks.report import check
from tapehouse.warehouse.datasets import Parcel
from tapehouse.warehouse.landing import land
from tapehouse.warehouse.spans import Span
from tapehouse.warehouse.warehouse import Warehouse

FIRST_MS = 1_709_251_200_000  # 2024-03-01
SPOT = Instrument("binance-spot", "BTCUSDT", "spot")
FUTURE = Instrument("binance-um", "BTCUSDT")


def trades(day):
    """One a minute, with consecutive ids, at 100 and 100.1 in turn."""
    numbers = 1440 * day + np.arange(1440)
    return {
        "timestamp_ms": FIRST_MS + numbers * MINUTE_MS,
        "agg_trade_id": numbers,
        "price": 100 + 0.1 * (numbers % 2),
        "size": np.ones(1440),
        "is_buyer_maker": numbers % 3 == 0,
    }


def klines(day):
    rows = trades(day)
    prices = {name: rows["price"].copy() for name in ("open", "high", "low", "close")}
    return {"timestamp_ms": rows["timestamp_ms"], **prices, "volume": rows["size"]}


def without(rows, which):
    return {name: np.delete(values, which) for name, values in rows.items()}


def put(db, rows, instrument=SPOT, source="aggTrades"):
    span = Span.day(int(rows["timestamp_ms"][0]) // DAY_MS * DAY_MS)
    land(Warehouse(db), Parcel(instrument, "trades" if "size" in rows else "klines", source, lambda: [rows], span))


def found(db, **options):
    return [
        (each.kind, (each.start_ms - FIRST_MS) // MINUTE_MS, each.detail) for each in check(Warehouse(db), **options)
    ]


def test_sound_data_passes(cli, db):
    for day in 0, 1:
        put(db, trades(day))
        put(db, klines(day))
    assert cli("check").stdout == "No problems found.\n"


def test_missing_days_come_with_the_command_that_gets_them(cli, db):
    for day in 0, 3:
        put(db, klines(day))
    [problem] = json.loads(cli("check", "--json", status=1).stdout)["problems"]
    assert (problem["kind"], problem["when"]) == ("missing_days", "2024-03-02 to 2024-03-03")
    assert shlex.split(problem["command"]) == [
        "tapehouse", "--db", str(db), "ingest", "binance-spot", "BTCUSDT",
        "--from", "2024-03-02", "--to", "2024-03-03", "--dataset", "klines",
    ]  # fmt: skip
    assert found(db, start="2024-03-04", end="2024-03-06") == [("missing_days", 4 * 1440, "2 days not held")]


def test_trades_fill_a_hole_in_the_klines(db):
    for rows in klines(0), trades(1), klines(2):
        put(db, rows)
    assert found(db) == []


def test_a_file_cut_short_leaves_a_partial_day(db):
    rows = without(trades(0), np.s_[1000:])
    land(Warehouse(db), Parcel(SPOT, "trades", "cut", lambda: [rows]))
    assert found(db) == [("partial_day", 999, "440 minutes not held")]


def test_a_gap_and_a_duplicate_do_not_hide_each_other(db):
    rows = trades(0)
    rows["agg_trade_id"][[100, 900]] = 99, 899
    put(db, rows)
    assert sorted(found(db)) == [
        ("duplicates", 99, "2 trades with another's id, the first 99"),
        ("trade_id_gap", 100, "2 ids missing in 2 gaps, after 99"),
    ]


def test_ids_missing_between_two_days(db):
    put(db, without(trades(0), [1438, 1439]))
    put(db, trades(1))
    assert found(db) == [("trade_id_gap", 1439, "2 ids missing around midnight, after 1437")]


@pytest.mark.parametrize(("source", "kinds"), [("BTCUSDT-aggTrades.zip", ["trade_id_gap"]), ("BTCUSDT-trades.zip", [])])
def test_only_raw_futures_trades_may_skip_an_id(db, source, kinds):
    put(db, without(trades(0), [7]), FUTURE, source)
    assert [kind for kind, _, _ in found(db)] == kinds


def test_an_outage_is_missing_rows_or_rows_without_volume(db):
    rows = klines(0)
    rows["volume"][[*range(100, 110), 500, 501]] = 0
    put(db, without(rows, np.s_[110:130]))
    assert found(db) == [("outage", 100, "nothing traded for 30 minutes")]


def test_a_quiet_instrument_has_no_outages(db):
    put(db, without(klines(0), np.flatnonzero(np.random.default_rng(1).random(1440) > 0.1)))
    assert found(db) == []


def test_a_spike_comes_back_and_a_move_does_not(db):
    rows = klines(0)
    rows["high"][200] = 150.15
    for name in "open", "high", "low", "close":
        rows[name][300] = 10.01
        rows[name][800:] *= 2
    put(db, rows, Instrument("mine", "COIN"))
    assert found(db) == [
        ("price_spike", 200, "a high of 150.15, 50.0% above the minutes on both sides"),
        ("price_spike", 300, "a low of 10.01, 90.0% below the minutes on both sides"),
    ]
    assert check(Warehouse(db))[0].arguments == "import FILE --exchange mine --symbol COIN"


@pytest.mark.parametrize(("instrument", "minutes"), [(SPOT, "5 minutes"), (FUTURE, "3 minutes")])
def test_candles_that_disagree_with_the_klines(db, instrument, minutes):
    published = klines(0)
    published["high"][10] = 101
    published["volume"][[20, 40, 41]] = 3, 0.5, 1.5  # the last two only trade places, as on futures they may
    rows = without(trades(0), [60])
    put(db, rows | {"agg_trade_id": np.arange(1439)}, instrument)
    put(db, published, instrument)
    assert found(db) == [
        ("kline_mismatch", 10, f"the trades disagree with the klines in {minutes}, from 2024-03-01 00:10")
    ]


def test_a_break_in_a_book_is_found(cli, db, tmp_path):
    rows = ((1, "true"), (2, "false"), (9, "true"))
    lines = [f"binance,BTCUSDT,{FIRST_MS + at},{FIRST_MS + at},{is_snapshot},bid,9,1" for at, is_snapshot in rows]
    path = tmp_path / "book.csv"
    path.write_text("\n".join(["exchange,symbol,timestamp,local_timestamp,is_snapshot,side,price,amount", *lines]))
    cli("import", path)
    assert [kind for kind, _, _ in found(db)] == ["book_break"]


def test_real_outages_are_found_and_real_crashes_are_not_faults(real_data, db):
    warehouse = Warehouse(db)
    warehouse.import_files(real_data / "binance-rough-days")
    faults = [each for each in check(warehouse) if each.kind != "missing_days"]
    assert {each.kind for each in faults} <= {"outage", "partial_day"}

    traded, days = set(), set()
    for path in (real_data / "binance-rough-days").rglob("*.zip"):
        rows = [line.split(",") for line in zipfile.Path(path, f"{path.stem}.csv").read_text().split()]
        traded |= {int(row[0][:13]) // MINUTE_MS for row in rows if float(row[5])}
        days.add(int(rows[0][0][:13]) // DAY_MS)
    silent = {minute for day in days for minute in range(1440 * day, 1440 * (day + 1))} - traded
    in_long_silences = {
        first + step for first in silent if all(first + step in silent for step in range(5)) for step in range(5)
    }
    assert {
        minute // MINUTE_MS for each in faults for minute in range(each.start_ms, each.end_ms, MINUTE_MS)
    } == in_long_silences


def test_real_trades_are_sound(real_data, db):
    warehouse = Warehouse(db)
    warehouse.import_files(path for path in (real_data / "binance").rglob("*-aggTrades-*.zip") if "daily" in path.parts)
    assert len(warehouse.arrow("FROM coverage")) == 3
    assert check(warehouse) == []
