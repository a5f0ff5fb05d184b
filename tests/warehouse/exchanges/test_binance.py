import re

import pandas as pd
import pytest

from tapehouse.core.errors import DataError
from tapehouse.core.times import parse_moment
from tapehouse.warehouse.reading import (
    find_instruments,
    read_funding,
    read_liquidations,
    read_marks,
    read_open_interest,
)
from tests.warehouse.rows import AGG_HEADER, DAY, HOUR, JAN_1, MINUTE, agg_trades, days_held, klines, rows
from tests.warehouse.servers import write_packed

TOTALS = "SELECT count(*), sum(coalesce(contracts, volume)), sum(trade_count) FROM ohlcv_1m"
BOUGHT = "SELECT count(*), sum(coalesce(contracts, quantity)) FILTER (NOT is_buyer_maker) FROM agg_trades"


@pytest.mark.parametrize(
    ("exchange", "symbol", "start", "end", "totals", "bought"),
    [
        (
            "binance-spot",
            "PEPEUSDT",
            "2024-10-27",
            "2024-10-27",
            (1440, 11_316_407_147_221, 392_176),
            (57_229, 5_685_318_573_656),
        ),
        ("binance-um", "APEUSDT", "2024-10-18", "2024-10-18", (1440, 41_674_860, 180_907), (45_342, 19_501_808)),
        ("binance-cm", "BTCUSD_PERP", "2026-05-08", "2026-05-08", (1437, 4_919_071, 240_198), (105_280, 2_589_631)),
        ("binance-cm", "BTCUSD_260327", "2025-09-01", "2025-09-30", (4378, 1_805_318, 62_641), (32_959, 765_758)),
    ],
)
def test_real_days_land_with_their_known_totals(
    warehouse, binance_mirror, exchange, symbol, start, end, totals, bought
):
    warehouse.ingest(exchange, symbol, start, end, base_url=binance_mirror.url)
    assert rows(warehouse, TOTALS) == [totals]
    assert rows(warehouse, BOUGHT) == [bought]


def test_rebuilt_candles_equal_the_exchanges_own(warehouse, real_data):
    warehouse.import_files(real_data / "binance/data/spot/daily/aggTrades/PEPEUSDT")
    ours = warehouse.query("SELECT time, open, high, low, close, volume FROM ohlcv('30m') ORDER BY time")
    theirs = pd.read_csv(real_data / "reference/PEPEUSDT_30m.csv").rename(columns=str.lower)
    theirs = theirs[theirs.iloc[:, 0].astype(str).str.startswith("2024-10-27")]
    assert len(ours) == 48
    assert ours.iloc[:, 1:].to_numpy().tolist() == theirs[list(ours.columns[1:])].to_numpy().tolist()


def test_six_real_months_land_across_the_switch_to_microseconds(warehouse, binance_mirror):
    warehouse.ingest("binance-spot", "BTCUSDT", "2024-10-01", "2025-03-31", bars_only=True, base_url=binance_mirror.url)
    assert rows(warehouse, "SELECT count(DISTINCT time), min(bucket_ts), max(bucket_ts) FROM ohlcv_1m") == [
        (182 * 1440, parse_moment("2024-10-01"), parse_moment("2025-03-31T23:59"))
    ]


def test_real_raw_trades_are_put_in_coin_by_their_price(warehouse, binance_mirror):
    warehouse.ingest("binance-cm", "BTCUSD_260327", "2025-10-24", "2025-10-24", base_url=binance_mirror.url)
    raw = pd.read_csv(next(binance_mirror.folder.rglob("BTCUSD_260327-trades-*.zip")))
    [(count, coin)] = rows(warehouse, "SELECT sum(trade_count), sum(volume) FROM ohlcv_1m")
    assert (count, coin) == (10_956, pytest.approx((raw["qty"] * 100 / raw["price"]).sum(), rel=1e-12))


def test_real_funding_lands_on_the_hour(warehouse, binance_mirror):
    warehouse.ingest(
        "binance-um", "BTCUSDT", "2026-04-01", "2026-04-30", dataset="fundingRate", base_url=binance_mirror.url
    )
    funding = read_funding(warehouse, *find_instruments(warehouse, "BTCUSDT"), 0, 2**50)
    assert funding.time_ms.tolist() == [parse_moment("2026-04-01") + n * 8 * HOUR for n in range(90)]
    assert funding.value[0] == -0.00003449


def test_real_outages_land_and_a_cut_archive_is_refused(warehouse, real_data):
    warehouse.import_files(real_data / "binance-rough-days")
    counts = dict(rows(warehouse, "SELECT day::VARCHAR, sum(row_count) FROM coverage GROUP BY day"))
    assert [counts[day] for day in ("2017-12-04", "2018-02-08", "2018-02-09", "2023-03-24")] == [1392, 29, 840, 1360]
    with pytest.raises(DataError, match=r"BTCUSDT-trades-2019-04\.zip is damaged"):
        warehouse.import_files(real_data / "damaged")


def test_a_real_excerpt_keeps_its_microseconds_and_is_no_whole_day(warehouse, real_data):
    warehouse.import_files(real_data / "binance-excerpts/BTCUSDT-aggTrades-2026-01-01.csv")
    assert rows(warehouse, "SELECT any_value(exchange), count(*), min(timestamp_ns) FROM agg_trades") == [
        ("binance-spot", 5000, 1767225600039409000)
    ]
    assert days_held(warehouse) == []


@pytest.mark.parametrize(
    ("exchange", "recording", "path", "symbol", "rules"),
    [
        ("binance-um", "BINANCE_FUTURES.0", "fapi/v1", "BTCUSDT", ("USDT", 0.01, 0.001, 0.001, 5, 1)),
        ("binance-cm", "BINANCE_DELIVERY.0", "dapi/v1", "BTCUSD_PERP", ("BTC", 0.1, 1, 1, 0, 100)),
        ("binance-spot", "BINANCE.0", "api/v3", "ETHBTC", ("BTC", 0.000001, 0.0001, 0.0001, 0.0001, 1)),
    ],
)
def test_real_rules_land(warehouse, server, recorded, exchange, recording, path, symbol, rules):
    server.api[f"{path}/exchangeInfo"] = lambda _: recorded(f"binance-api/{recording}")[0]
    warehouse.ingest(exchange, symbol, dataset="instruments", base_url=server.url)
    columns = "settlement, tick_size, lot_size, min_quantity, min_notional, contract_size"
    assert rows(warehouse, f"SELECT {columns} FROM instruments") == [rules]


@pytest.mark.parametrize("suffix", ["zip", "csv"])
@pytest.mark.parametrize("header", ["", AGG_HEADER])
@pytest.mark.parametrize("zeros", ["", "000"])
def test_header_unit_and_packing_change_nothing(warehouse, tmp_path, suffix, header, zeros):
    text = (
        header
        + re.sub(r"(\d{13}),", rf"\g<1>{zeros},", agg_trades(JAN_1))
        + f"5,0,0,-1,-1,{JAN_1 + DAY - 1}{zeros},true"
    )
    warehouse.import_files(write_packed(tmp_path / f"BTCUSDT-aggTrades-2024-01-01.{suffix}", text), "binance-um")
    assert rows(
        warehouse, "SELECT time::VARCHAR, open, high, low, close, buy_volume, trade_count FROM ohlcv('1d')"
    ) == [("2024-01-01 00:00:00", 100, 104, 100, 103, 24, 72)]
    assert days_held(warehouse) == ["2024-01-01"]


@pytest.mark.parametrize(
    ("name", "text", "exchange", "message"),
    [
        ("BTCUSDT-1m-2024-01-01.csv", klines(JAN_1, 2), None, "may be from binance-spot or binance-um"),
        ("BTCUSDT-1h-2024-01-01.csv", klines(JAN_1, 1), "binance-um", "only 1m candles are kept"),
        ("BTCUSDT-1m-2024-01-01.csv", klines(JAN_1, 2).replace(",5,", ",0,"), "binance-um", "mark, index or premium"),
        ("BTCUSD_PERP-aggTrades-2024-01-01.csv", agg_trades(JAN_1), "binance-um", "is not from binance-um"),
        ("BTCUSDT-aggTrades-2024-01-01.csv", agg_trades(JAN_1), "okx", "an archive of binance-um, not of okx"),
        ("renamed.csv", agg_trades(JAN_1), "binance-um", "Name it with --symbol"),
    ],
    ids=range(6),
)
def test_a_file_that_could_be_misread_is_refused(warehouse, tmp_path, name, text, exchange, message):
    with pytest.raises(DataError, match=message):
        warehouse.import_files(write_packed(tmp_path / name, text), exchange)


def test_symbol_renames_one_archive_but_never_pours_two_into_one(warehouse, tmp_path):
    files = [write_packed(tmp_path / f"{name}-aggTrades-2024-01-01.zip", agg_trades(JAN_1)) for name in ("A", "B")]
    with pytest.raises(DataError, match="both cannot land as X"):
        warehouse.import_files(files, "binance-um", "X")
    assert rows(warehouse, "SELECT symbol, source FROM coverage") == [("X", files[0].name)]


def test_coin_margined_datasets_come_out_in_coin(warehouse, server):
    def land(dataset, kind, text, day="2024-01-01"):
        name = f"1m/ETHUSD_PERP-1m-{day}" if kind.lower().endswith("klines") else f"ETHUSD_PERP-{kind}-{day}"
        server.put(f"data/futures/cm/daily/{kind}/ETHUSD_PERP/{name}.zip", text, checksum=True)
        warehouse.ingest("binance-cm", "ETHUSD_PERP", day, day, dataset=dataset, base_url=server.url)

    land("klines", "klines", f"{JAN_1},2000,2000,2000,2000,400,{JAN_1 + 59_999},2,9,100,0.5,0\n")
    assert rows(warehouse, "SELECT volume, buy_volume, sell_volume, quote_volume, contracts FROM ohlcv_1m") == [
        (2, 0.5, 1.5, 4000, 400)
    ]
    [instrument] = find_instruments(warehouse, "ETHUSD_PERP")
    land("marks", "markPriceKlines", f"{JAN_1},2001,2003,2000,2002,0,{JAN_1 + 59_999},0,60,0,0,0\n")
    assert read_marks(warehouse, instrument, JAN_1, JAN_1 + DAY).close.tolist() == [2002]

    land("liquidations", "liquidationSnapshot", f"{JAN_1 + 7},SELL,LIMIT,IOC,600,1990,2000,FILLED,100,600\n" * 2)
    forced = read_liquidations(warehouse, instrument, JAN_1, JAN_1 + DAY)
    assert (forced.quantity.tolist(), forced.is_buyer_maker.tolist()) == ([3], [True])

    land("book_depth", "bookDepth", "timestamp,percentage,depth,notional\n2024-01-01 00:00:07,-1,800,4\n")
    assert rows(warehouse, "SELECT timestamp_ms, distance_pct, quantity, notional FROM book_depth") == [
        (JAN_1 + 7000, -1, 4, 8000)
    ]

    for day in ("2024-01-01", "2026-06-25"):
        land("open_interest", "metrics", f'{day} 00:05:00,ETHUSD_PERP,1000,5,"",,1,1\n' * 2, day)
    readings = read_open_interest(warehouse, instrument, 0, 2**50)
    assert readings.time_ms.tolist() == [JAN_1 + 5 * MINUTE, parse_moment("2026-06-25T00:10")]
    assert readings.value.tolist() == [5, 5]


def test_klines_that_open_off_the_minute_join_their_minute(warehouse, tmp_path):
    text = klines(JAN_1, 1, price=100) + klines(JAN_1 + 20_799, 2, price=200)
    warehouse.import_files(write_packed(tmp_path / "BTCUSDT-1m-2024-01-01.zip", text), "binance-spot")
    assert rows(warehouse, "SELECT bucket_ts, open, high, close, volume, trade_count FROM ohlcv_1m ORDER BY ALL") == [
        (JAN_1, 100, 202, 201, 10, 14),
        (JAN_1 + MINUTE, 200, 202, 201, 5, 7),
    ]


def test_the_last_open_interest_of_a_day_bears_the_next_days_date(warehouse, server):
    text = "2026-06-24 23:55:00,BTCUSDT,7,700\n2026-06-25 00:00:00,BTCUSDT,8,800\n"
    server.put("data/futures/um/daily/metrics/BTCUSDT/BTCUSDT-metrics-2026-06-24.zip", text, checksum=True)
    warehouse.ingest("binance-um", "BTCUSDT", "2026-06-24", "2026-06-24", dataset="metrics", base_url=server.url)
    assert rows(warehouse, "SELECT time::VARCHAR, open_interest FROM open_interest ORDER BY ALL") == [
        ("2026-06-24 23:55:00", 7),
        ("2026-06-25 00:00:00", 8),
    ]


def test_funding_without_an_archive_is_paged_from_the_api(warehouse, server, monkeypatch):
    monkeypatch.setattr("tapehouse.warehouse.exchanges.binance._FUNDING_PAGE", 5)

    def history(query):
        times = [
            t
            for t in range(JAN_1 + 2, JAN_1 + 9 * DAY, 8 * HOUR)
            if int(query["startTime"]) <= t <= int(query["endTime"])
        ]
        return [{"fundingTime": t, "fundingRate": "0.0001", "markPrice": ""} for t in times[: int(query["limit"])]]

    server.api["fapi/v1/fundingRate"] = history
    warehouse.ingest("binance-um", "BTCUSDT", "2024-01-01", "2024-01-02", dataset="funding", base_url=server.url)
    assert rows(warehouse, "SELECT timestamp_ms, rate, mark_price FROM funding_rates ORDER BY ALL") == [
        (JAN_1 + n * 8 * HOUR, 0.0001, None) for n in range(6)
    ]
