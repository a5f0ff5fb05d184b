import json
from datetime import datetime

import duckdb
import numpy as np
import pyarrow.parquet
import pytest

from tapehouse import Warehouse
from tapehouse.core.errors import DataError, InputError
from tapehouse.core.instrument import Instrument
from tapehouse.warehouse.datasets import Parcel
from tapehouse.warehouse.landing import land
from tapehouse.warehouse.reading import find_instruments
from tests.warehouse.rows import DAY, JAN_1, rows


def land_daily_closes(warehouse, exchange="test", symbol="COIN"):
    closes = np.arange(1.0, 15)
    columns = dict.fromkeys(("open", "high", "low", "close"), closes) | {"volume": np.full(14, 0.1)}
    columns["timestamp_ms"] = JAN_1 + DAY * np.arange(14)
    land(warehouse, Parcel(Instrument(exchange, symbol), "klines", "closes", lambda: [columns]))


def test_weeks_start_on_monday(warehouse):
    land_daily_closes(warehouse)
    assert rows(warehouse, "SELECT time, open, close, volume FROM ohlcv('1w') ORDER BY time") == [
        (datetime(2024, 1, 1), 1, 7, 0.7),
        (datetime(2024, 1, 8), 8, 14, 0.7),
    ]


@pytest.mark.parametrize("timeframe", ["1M", "0m", "15s", "hour", ""])
def test_a_wrong_timeframe_is_named(warehouse, timeframe):
    land_daily_closes(warehouse)
    with pytest.raises(InputError, match=f"'{timeframe}' is not a timeframe"):
        warehouse.query(f"FROM ohlcv('{timeframe}')")


def test_python_gets_frames_and_tables_and_plain_duckdb_opens_the_file(warehouse):
    land_daily_closes(warehouse)
    assert warehouse.query("SELECT close FROM ohlcv_1m WHERE close > ?", [13])["close"].tolist() == [14]
    assert warehouse.arrow("SELECT max(high) AS high FROM ohlcv($tf)", {"tf": "3d"}).to_pylist() == [{"high": 14}]
    with duckdb.connect(warehouse.path, read_only=True) as plain:
        assert plain.execute("SELECT count(*) FROM ohlcv('48h')").fetchall() == [(8,)]


def test_instruments_are_found_by_name_or_pattern(warehouse):
    for exchange, symbol in [("a", "BTCUSDT"), ("a", "ETHUSDT"), ("b", "ETHUSDT")]:
        land_daily_closes(warehouse, exchange, symbol)
    assert [str(found) for found in find_instruments(warehouse, ["btcusdt"])] == ["a BTCUSDT"]
    assert [found.symbol for found in find_instruments(warehouse, ["*USDT"], "a")] == ["BTCUSDT", "ETHUSDT"]
    assert find_instruments(warehouse, ["ETHUSD_PERP"], "binance-cm")[0].contract_size == 10
    with pytest.raises(InputError, match="held for a and b"):
        find_instruments(warehouse, ["ETHUSDT"])
    with pytest.raises(DataError, match="Did you mean 'BTCUSDT'"):
        find_instruments(warehouse, ["BTCUSD"])
    with pytest.raises(InputError, match="Did you mean 'binance-um'"):
        find_instruments(warehouse, ["BTCUSDT"], "binance-u")


def test_json_is_strict(cli):
    query = "SELECT 1.5 AS a, 'nan'::DOUBLE AS b, TIMESTAMPTZ '2024-01-01 09:00+09' AS c, [0.5] AS d, 2::HUGEINT AS e"
    expected = [{"a": 1.5, "b": None, "c": "2024-01-01T00:00:00", "d": [0.5], "e": 2}]
    assert json.loads(cli("sql", query, "--format", "json").stdout) == expected
    assert json.loads(cli("sql", "FROM agg_trades", "--json").stdout) == []


def test_text_stays_text_in_csv(cli):
    assert cli("sql", "SELECT '=1+1' AS a, '-1' AS b, -2 AS c", "--format", "csv").stdout == "a,b,c\n'=1+1,-1,-2\n"


def test_a_query_comes_from_a_file_and_goes_to_one(cli, tmp_path):
    (tmp_path / "q.sql").write_text("\ufeff-- é\nSELECT 42 AS answer;\n", encoding="utf-8")
    cli("sql", "-f", tmp_path / "q.sql", "-o", tmp_path / "out.parquet")
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist() == [{"answer": 42}]
    assert "42" in cli("sql", "-f", tmp_path / "q.sql").stdout


def test_a_failed_query_leaves_the_output_as_it_was(cli, db, tmp_path):
    (tmp_path / "out.csv").write_text("kept", encoding="utf-8")
    assert "boom" in cli("sql", "SELECT error('boom')", "-o", tmp_path / "out.csv", status=2).stderr
    assert (tmp_path / "out.csv").read_text(encoding="utf-8") == "kept"
    reading = f"FROM '{tmp_path / 'out.csv'}'"
    assert "cannot take the place" in cli("sql", reading, "-o", tmp_path / "out.csv", status=2).stderr
    assert "cannot take the place" in cli("sql", "SELECT 1", "-o", db, status=2).stderr


@pytest.mark.parametrize(
    "query",
    [
        "FROM 'out.csv'",
        "FROM 'o*.csv'",
        "FROM read_csv('./ou' || 't.csv')",
        "FROM saved",
        "FROM read_text('out.csv')",
        "CREATE TEMP TABLE copied AS FROM 'out.csv'; FROM copied",
    ],
)
def test_no_result_replaces_a_file_that_its_query_reads(cli, tmp_path, monkeypatch, query):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out.csv").write_text("n\n1\n", encoding="utf-8")
    cli("sql", "CREATE VIEW saved AS FROM 'out.csv'")
    assert "is read by the query" in cli("sql", f"{query} WHERE random() < 0", "-o", "out.csv", status=2).stderr
    assert (tmp_path / "out.csv").read_text(encoding="utf-8") == "n\n1\n"


def test_no_result_replaces_its_query_or_the_warehouses_log(cli, db, tmp_path):
    (query := tmp_path / "query.txt").write_text("SELECT 1", encoding="utf-8")
    assert "is the query" in cli("sql", "-f", query, "-o", query, status=2).stderr
    assert query.read_text(encoding="utf-8") == "SELECT 1"
    assert "is the warehouse" in cli("sql", "SELECT 1", "-o", f"{db}.wal", status=2).stderr


def test_an_earlier_result_is_replaced_even_if_its_name_is_part_of_an_inputs(cli, tmp_path):
    for name in "a.csv", "data.csv":
        (tmp_path / name).write_text("n\n1\n", encoding="utf-8")
    cli("sql", f"SELECT n + 1 AS n FROM '{tmp_path / 'data.csv'}'", "-o", tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text(encoding="utf-8") == "n\n2\n"


def test_reading_makes_no_file_and_writing_does(cli, db):
    assert "does not exist yet" in cli("sql", "FROM coverage").stderr
    assert not db.exists()
    cli("sql", "CREATE TABLE notes AS SELECT 'mine' AS note")
    assert rows(Warehouse(db), "FROM notes") == [("mine",)]


@pytest.mark.parametrize(
    ("arguments", "message"), [(["SELEC 1"], "syntax error"), ([], "Give one query"), ([" "], "empty")]
)
def test_mistakes_get_a_message(cli, arguments, message):
    assert message in cli("sql", *arguments, status=2).stderr


def test_bars_come_as_columns_of_one_instrument(warehouse, tmp_path):
    rows = "".join(f"2024-01-01 12:0{n},{n},{n},{n},{n},1\n" for n in (1, 2, 3))
    (tmp_path / "bars.csv").write_text("time,open,high,low,close,volume\n" + rows, encoding="utf-8")
    for symbol in ("A", "B"):
        warehouse.import_files(tmp_path / "bars.csv", symbol=symbol)
    assert warehouse.bars("a").close.tolist() == [1, 2, 3]
    assert warehouse.bars("A", "2024-01-01 12:02", "2024-01-01 12:03").close.tolist() == [2]
    with pytest.raises(InputError, match="names 2 instruments"):
        warehouse.bars("*")
