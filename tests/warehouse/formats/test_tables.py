import gzip
import json
import zipfile
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from tapehouse.core.errors import DataError, InputError
from tapehouse.warehouse.warehouse import Warehouse

NOON = 1_710_936_000_000  # 2024-03-20 12:00 UTC
HEADER = "timestamp,open,high,low,close,volume\n"
ROWS = [(NOON, 10, 12.5, 9, 11, 100), (NOON + 60_000, 11, 13, 10, 12, 0.5)]
CANDLES = "SELECT bucket_ts, open, high, low, close, volume FROM ohlcv_1m ORDER BY bucket_ts"


def text(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def minutes(*offsets, price=10):
    return HEADER + text((NOON + 60_000 * offset, price, price, price, price, 1) for offset in offsets)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("BTCUSDT.csv", HEADER + text(ROWS)),
        ("btc-usdt.csv", text(ROWS)),
        ("BTCUSDT_repeats.csv", HEADER + text([*ROWS, ROWS[0], (NOON + 120_000, "", "", "", "", 0)])),
        ("BTCUSDT.csv.gz", gzip.compress((HEADER + text(ROWS)).encode())),
        ("BTCUSDT/2024-03-20_1m.csv", "Время,О,В,Н,З,Объём\n" + text(ROWS)),  # noqa: RUF001
        (
            "Binance_BTCUSDT_minute.csv",
            "unix,open,high,low,close,Volume USDT,Volume BTC\n" + text((*row[:5], 999, row[5]) for row in ROWS),
        ),
        ("BTCUSDT-1m-2024-03-20.csv", HEADER + text(ROWS)),
        ("BTC_USDT-1m.json", json.dumps(ROWS)),
        ("BTCUSDT.json", json.dumps([dict(zip("tohlcv", map(str, row), strict=True)) for row in ROWS])),
        (
            "export.CSV",
            "Bitcoin\n\nVOLUME;Close;Low;High;Open;Date;Pair\n0,5;12;10;13;11;20.03.2024 12:01;btcusdt\n"
            ";;;;;;\n100;11;9;12,5;10;20.03.2024 12:00;btcusdt\n",
        ),
    ],
)
def test_candles_however_they_are_saved(cli, save, select, name, content):
    path = save(name, content)
    before = path.read_bytes()
    cli("import", path)
    assert select(CANDLES) == ROWS
    assert select("SELECT exchange, symbol FROM instruments") == [("custom", "BTCUSDT")]
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + text([ROWS[0], (NOON + 60_000, 11, 9, 10, 10, 1)]), "line 3: high '9' is below the low"),
        (HEADER + text([(NOON, 11, 12, 10, 13, 1)]), "line 2: close '13' is not between low and high"),
        (HEADER + text([(NOON, 11, 12, 10, "", 1)]), "line 2: an empty close is not a price"),
        (HEADER + text([(NOON, 11, 12, 10, 11, -1)]), "line 2: volume '-1' is negative"),
        (HEADER + text([(NOON + 59_999, 1, 1, 1, 1, 1)]), "line 2: timestamp '1710936059999' is not on a minute"),
        (
            HEADER + text([*ROWS, (NOON, 10, 12.5, 9, 11, 101)]),
            "line 4: a second, different row for 2024-03-20 12:00. The first is line 2",
        ),
        (HEADER + "01/02/2024 10:00,1,1,1,1,1\n", "line 2: timestamp '01/02/2024 10:00' may be day/month"),
        (minutes(0, 5, 15), "holds 5m candles"),
        ("timestamp,open,high,low,close\n1710936000,1,1,1,1\n", "has no volume column"),
        (minutes(0).replace("volume", "Volume (USDT)"), "'Volume (USDT)' is not in the base coin"),
        ("symbol," + HEADER + text([("BTCUSDT.", *ROWS[0])]), "line 2: symbol 'BTCUSDT.' is not a symbol"),
        (HEADER, "has a header and no rows"),
    ],
)
def test_faulty_candles_are_named_and_nothing_lands(cli, save, select, content, message):
    output = cli("import", save("BTCUSDT.csv", content), status=2).stderr
    assert "BTCUSDT.csv" in output
    assert message in output
    assert select(CANDLES) == []


def test_part_of_a_day_replaces_only_its_own_minutes(cli, save, select):
    cli("import", save("BTCUSDT.csv", minutes(0, 1, 2, 3, 4)))
    cli("import", save("BTCUSDT-1m.csv", minutes(1, 3, price=20)))
    assert select("SELECT close FROM ohlcv_1m ORDER BY time") == [(10,), (20,), (10,), (20,), (10,)]


def test_files_that_replace_each_other_are_pointed_out(cli, save):
    save("BTCUSDT_a.csv", minutes(0, 1, 2))
    folder = save("BTCUSDT_b.csv", minutes(1, 2, 3)).parent
    assert "BTCUSDT_a.csv and BTCUSDT_b.csv both hold custom BTCUSDT klines" in cli("import", folder).stderr


def test_a_refused_file_does_not_stop_the_others(cli, db, save, select):
    save("ETHUSDT.csv", minutes(0, 1))
    save("notes.md", "Not data.")
    save(".hidden/SOLUSDT.csv", "Not data.")
    folder = save("BTCUSDT.csv.gz", gzip.compress(minutes(0, 1).encode())[:-9]).parent

    result = cli("import", folder, "--json", status=2)
    report = json.loads(result.stdout)
    assert [(row["symbol"], row["rows"]) for row in report["landed"]] == [("ETHUSDT", 2)]
    assert [row["source"] for row in report["failed"]] == ["BTCUSDT.csv.gz"]
    assert "1 file was refused, and the rest landed" in result.stderr
    with pytest.raises(DataError, match=r"BTCUSDT\.csv\.gz is damaged"):
        Warehouse(db).import_files(folder)
    assert select("SELECT count(*) FROM ohlcv_1m") == [(2,)]


def test_a_symbol_never_pours_two_instruments_into_one(cli, save, select):
    save("BTCUSDT.csv", minutes(0, 1))
    folder = save("ETHUSDT.csv", minutes(0, 1, price=20)).parent
    assert "both cannot land as MINE" in cli("import", folder, "--symbol", "MINE", status=2).stderr
    assert select("SELECT DISTINCT symbol, close FROM ohlcv_1m") == [("MINE", 10)]


def test_a_file_of_several_symbols_lands_each_or_the_one_named(cli, save, select):
    path = save("all.csv", "symbol," + HEADER + text([("A", *ROWS[0]), ("B", *ROWS[1])]))
    cli("import", path, "--exchange", "one", "--symbol", "B")
    cli("import", path, "--exchange", "both")
    assert select("SELECT exchange, symbol, close FROM ohlcv_1m ORDER BY ALL") == [
        ("both", "A", 11), ("both", "B", 12), ("one", "B", 12),
    ]  # fmt: skip


def test_an_archive_without_rows_does_not_pass_for_landed(cli, save):
    path = save("BTCUSDT-aggTrades-2024-03-20.csv", "")
    assert path.name in cli("import", path, "--exchange", "binance-um", status=2).stderr


def test_mistakes_in_the_call_are_named(cli, db, save):
    path = save("prices.csv", minutes(0, 1))
    assert "Name it with --symbol" in cli("import", path, status=2).stderr
    assert "does not exist" in cli("import", path.with_name("nothing.csv"), status=2).stderr
    with pytest.raises(InputError, match="Did you mean 'timezone'"):
        Warehouse(db).import_files(path, time_zone="UTC")


def test_hamster_bot_days_keep_their_sides_and_zeros_mean_unknown(cli, save, select):
    path = save("mexc/COIN/2024-03-20_1m.parquet", b"")
    names = [*HEADER.strip().split(","), "buy_volume", "sell_volume", "trades"]
    rows = [(*ROWS[0], 70, 30, 9), (*ROWS[1], 0, 0, 0)]
    pyarrow.parquet.write_table(pa.Table.from_pylist([dict(zip(names, row, strict=True)) for row in rows]), path)
    cli("import", path.parents[1])
    assert select("SELECT symbol, buy_volume, sell_volume, trade_count FROM ohlcv_1m ORDER BY time") == [
        ("COIN", 70, 30, 9), ("COIN", None, None, 0),
    ]  # fmt: skip


def test_a_freqtrade_folder_lands_by_market_and_kind(cli, save, select):
    def candles(name, price):
        date = [datetime(2024, 3, 20, 16, minute, tzinfo=UTC) for minute in (0, 1)]
        columns = {"date": date, **dict.fromkeys(("open", "high", "low", "close", "volume"), (price, price))}
        pyarrow.feather.write_feather(pa.table(columns)[: 1 if "funding" in name else 2], save(name, b""))

    candles("binance/ETH_USDT-1m.feather", 10.0)
    candles("binance/futures/ETH_USDT_USDT-1m-futures.feather", 11.0)
    candles("binance/futures/ETH_USDT_USDT-1m-mark.feather", 12.0)
    candles("binance/futures/ETH_USDT_USDT-8h-funding_rate.feather", 0.0002)
    trades = [[NOON, "7", None, "sell", 10.5, 2, 21], [NOON + 5, "8", None, "buy", 10.6, 1, 10.6]]
    folder = save("binance/ETH_USDT-trades.json.gz", gzip.compress(json.dumps(trades).encode())).parent

    cli("import", folder)
    assert select("SELECT DISTINCT exchange, symbol, close FROM klines ORDER BY close") == [
        ("binance-spot", "ETHUSDT", 10), ("binance-um", "ETHUSDT", 11),
    ]  # fmt: skip
    assert select("SELECT DISTINCT exchange, close FROM mark_prices") == [("binance-um", 12)]
    assert select("SELECT exchange, rate FROM funding_rates") == [("binance-um", 0.0002)]
    assert select("SELECT agg_trade_id, quantity, is_buyer_maker FROM agg_trades ORDER BY time") == [
        (7, 2, True), (8, 1, False),
    ]  # fmt: skip


def test_trades_newest_first_keep_their_order_within_an_instant(cli, save, select):
    path = save("trades.zip", b"")
    with zipfile.ZipFile(path, "w") as archive:
        lines = [
            "Side,Qty,Price,Time,ID",
            "SELL,1,13,1710936001.000250,c",
            "Buy,2,12,1710936000,b",
            "buy,2,11,1710936000,a",
        ]
        archive.writestr("trades.csv", "\n".join(lines))
    cli("import", path, "--symbol", "COIN")
    assert select("SELECT open, close, buy_volume, sell_volume, trade_count FROM ohlcv_1m") == [(11, 13, 4, 1, 3)]
    assert select("SELECT max(timestamp_ns) FROM agg_trades") == [(1_710_936_001_000_250_000,)]


def test_trades_without_a_side_have_none(cli, save, select):
    cli("import", save("BTCUSDT.csv", f"time,price,volume,id\n{NOON},10,2,7.0\n"))
    assert select("SELECT volume, buy_volume FROM ohlcv_1m") == [(2, None)]
    assert select("SELECT agg_trade_id, is_buyer_maker FROM agg_trades") == [(7, None)]


def test_aggregated_trades_count_the_raw_ones(cli, save, select):
    cli(
        "import",
        save("BTCUSDT.csv", f"Time,Price,Qty,First Trade Id,Last Trade Id,Is Buyer Maker\n{NOON},10,2,5,7,True\n"),
    )
    assert select("SELECT sell_volume, trade_count FROM ohlcv_1m") == [(2, 3)]


def test_trades_in_contracts(cli, save, select):
    path = save("BTCUSD.csv", f"time,price,size,side\n{NOON},50,3,buy\n")
    cli("import", path, "--market", "inverse", "--contract-size", 100)
    assert select("SELECT quantity, contracts FROM agg_trades") == [(6, 3)]


def test_funding_in_local_time_needs_its_zone(cli, save, select):
    path = save(
        "rates.csv", "Symbol,Date,Funding Rate\nBTC-USDT,2024-03-20 03:00,0.01%\nBTC-USDT,2024-03-20 11:00,-0.002%\n"
    )
    assert "may be local" in cli("import", path, "--exchange", "binance-um", status=2).stderr
    cli("import", path, "--exchange", "binance-um", "--timezone", "+03:00")
    assert select("SELECT symbol, hour(time), rate FROM funding_rates ORDER BY time") == [
        ("BTCUSDT", 0, 0.0001), ("BTCUSDT", 8, -0.00002),
    ]  # fmt: skip
