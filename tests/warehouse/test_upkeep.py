import json

import duckdb
import pyarrow.parquet as pq
import pytest

from tapehouse.core.errors import InputError
from tapehouse.warehouse.exporting import export
from tapehouse.warehouse.synthetic import write_archives
from tapehouse.warehouse.warehouse import Warehouse

TRADES_A_DAY = 3000


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archives")
    _, _, missing, _ = write_archives(folder, "AUSDT", "2024-01-30", 4, seed=1, trades_a_day=TRADES_A_DAY)
    missing.unlink()
    write_archives(folder, "BUSDT", "2024-01-30", 1, seed=2, trades_a_day=TRADES_A_DAY)
    return folder


@pytest.fixture
def warehouse(db, archives):
    Warehouse(db).import_files(archives, exchange="synthetic")
    return Warehouse(db)


def rows(warehouse, query):
    with warehouse.connect() as connection:
        return connection.execute(query).fetchall()


def test_status_shows_a_calendar_and_the_size(cli, db, warehouse):
    output = cli("status", "AUSDT").stdout
    assert f"2024-01  {' ' * 29}##\n2024-02  .#\n" in output
    assert f"{db.stat().st_size / 2**20:.1f} MiB on disk" in output
    assert "BUSDT" not in output

    status = json.loads(cli("status", "--json").stdout)
    assert status["size_bytes"] == db.stat().st_size
    assert [(each["symbol"], each["whole_days"], each["missing_days"]) for each in status["series"]] == [
        ("AUSDT", 3, 1), ("BUSDT", 1, 0),
    ]  # fmt: skip
    assert [(sum(each["rows"] for each in status["series"]),)] == rows(warehouse, "SELECT count(*) FROM agg_trades")
    assert "Did you mean 'BUSDT'" in cli("status", "BUSD", status=2).stderr


def test_status_makes_no_file(cli, db):
    assert "does not exist yet" in cli("status").stdout
    assert not db.exists()


def test_a_table_is_exported_by_instrument(cli, warehouse, tmp_path):
    cli("export", "agg_trades", "-o", tmp_path / "out[1]")
    exported = pq.read_table(tmp_path / "out[1]" / "exchange=synthetic" / "symbol=BUSDT").sort_by("agg_trade_id")
    held = warehouse.arrow("SELECT * EXCLUDE (exchange, symbol) FROM agg_trades WHERE symbol = 'BUSDT' ORDER BY 1")
    assert exported.to_pydict() == held.to_pydict()


def test_a_query_is_exported_by_period_or_as_one_file(cli, warehouse, tmp_path):
    result = cli("export", "ohlcv('1d')", "-o", tmp_path / "out", "--partition-by", "month", "--json")
    assert json.loads(result.stdout)["rows"] == 4
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["month=2024-01", "month=2024-02"]

    cli("export", "SELECT DISTINCT exchange, symbol FROM coverage ORDER BY ALL;", "-o", tmp_path / "one.parquet")
    assert pq.read_table(tmp_path / "one.parquet")["symbol"].to_pylist() == ["AUSDT", "BUSDT"]
    cli("export", "funding_rates", "-o", tmp_path / "empty")
    assert "rate" in pq.read_table(tmp_path / "empty").column_names


def test_an_export_replaces_only_an_export_and_only_when_told(cli, warehouse, tmp_path):
    output = tmp_path / "out"
    cli("export", "SELECT 1 AS n", "-o", output)
    assert "--overwrite" in cli("export", "SELECT 2 AS n", "-o", output, status=2).stderr
    cli("export", "SELECT error('fails') AS n", "-o", output, "--overwrite", status=2)
    assert pq.read_table(output).to_pylist() == [{"n": 1}]
    cli("export", "SELECT 3 AS n", "-o", output, "--overwrite")
    assert pq.read_table(output).to_pylist() == [{"n": 3}]

    assert "is no Parquet file" in cli("export", "coverage", "-o", tmp_path, "--overwrite", status=2).stderr
    assert "not a table or one query" in cli("export", "DELETE FROM instruments", "-o", tmp_path / "x", status=2).stderr
    assert (
        "Did you mean 'symbol'"
        in cli("export", "coverage", "-o", tmp_path / "x", "--partition-by", "symbl", status=2).stderr
    )


@pytest.mark.parametrize(("name", "pattern"), [("out", "out/**/*.parquet"), ("one.parquet", "on?.parquet")])
def test_an_export_never_replaces_what_it_reads(cli, warehouse, tmp_path, name, pattern):
    cli("export", "coverage", "-o", tmp_path / name)
    query = f"FROM '{tmp_path / pattern}' WHERE symbol = 'BUSDT'"
    assert "is read by the query" in cli("export", query, "-o", tmp_path / name, "--overwrite", status=2).stderr
    assert len(pq.read_table(tmp_path / name)) == 4


def test_an_export_never_replaces_the_warehouse(tmp_path):
    warehouse = Warehouse(tmp_path / "store" / "odd.parquet")
    warehouse.query("CREATE TABLE notes AS SELECT 1")
    for output in warehouse.path, warehouse.path.parent:
        with pytest.raises(InputError, match="is the warehouse"):
            export(warehouse, "notes", output, overwrite=True)
    assert rows(warehouse, "FROM notes") == [(1,)]


def test_deleting_needs_consent_and_takes_only_what_is_named(cli, warehouse):
    days = "SELECT symbol, day(time) FROM ohlcv('1d') ORDER BY ALL"
    assert "add --yes" in cli("delete", "data", "AUSDT", status=2).stderr
    assert len(rows(warehouse, days)) == 4

    cli("delete", "data", "AUSDT", "--from", "2024-01-31", "--to", "2024-01-31", "--yes")
    assert rows(warehouse, days) == [("AUSDT", 2), ("AUSDT", 30), ("BUSDT", 30)]
    cli("delete", "data", "b*", "--yes")
    assert rows(warehouse, "SELECT DISTINCT symbol FROM agg_trades") == [("AUSDT",)]
    assert rows(warehouse, "SELECT symbol FROM instruments") == [("AUSDT",)]
    assert "No funding of AUSDT" in cli("delete", "data", "AUSDT", "--dataset", "funding", "--yes", status=2).stderr


def test_a_run_is_deleted_with_its_rows(cli, warehouse, tmp_path):
    strategy = tmp_path / "hold.sql"
    strategy.write_text("SELECT time, 'long' AS side FROM bars")
    kept, _ = (
        json.loads(cli("backtest", strategy, "--symbol", "BUSDT", "--offline", "--json").stdout) for _ in range(2)
    )
    cli("delete", "runs", "last", "--yes")
    assert rows(warehouse, "SELECT run_id FROM runs UNION SELECT run_id FROM fills") == [(kept["run_id"],)]


@pytest.mark.parametrize("is_snapshot", ["true", "false"])
def test_a_book_is_deleted_whether_or_not_it_was_ever_known(cli, db, tmp_path, is_snapshot):
    path, header = tmp_path / "book.csv", "exchange,symbol,timestamp,local_timestamp,is_snapshot,side,price,amount"
    path.write_text(f"{header}\nkraken,X,1710936000,1710936000,{is_snapshot},bid,9,1")
    cli("import", path)
    assert "Deleted kraken X book, 2024-03-20" in cli("delete", "data", "X", "--yes").stdout
    assert rows(Warehouse(db), "FROM stored_book_events") == rows(Warehouse(db), "FROM instruments") == []


def test_a_symbol_of_two_exchanges_is_not_deleted_from_both(cli, warehouse, archives):
    warehouse.import_files(archives, exchange="other")
    assert "Choose one with --exchange" in cli("delete", "data", "AUSDT", "--yes", status=2).stderr


def test_compacting_shrinks_the_file_and_changes_nothing_else(cli, db, warehouse):
    with warehouse.connect(write=True) as connection:
        connection.execute("CREATE TABLE ballast AS SELECT random() FROM range(500000); CHECKPOINT")
        connection.execute("CREATE TABLE mine AS SELECT random() FROM range(100000); CHECKPOINT; DROP TABLE ballast")
    db.chmod(0o640)
    queries = (
        "FROM agg_trades",
        "FROM ohlcv('1h') ORDER BY ALL",
        "SELECT count(*) FROM mine",
        "SELECT sql FROM duckdb_tables() ORDER BY ALL",
        "SELECT tags FROM duckdb_databases() WHERE NOT internal",
        "SELECT DISTINCT compression FROM pragma_storage_info('stored_trades') WHERE column_name = 'fine_time'",
    )
    before, size = [rows(warehouse, query) for query in queries], db.stat().st_size

    sizes = json.loads(cli("compact", "--json").stdout)
    assert sizes == {"bytes_before": size, "bytes_after": db.stat().st_size}
    assert sizes["bytes_after"] < size - 2_000_000
    assert [rows(warehouse, query) for query in queries] == before
    assert (db.stat().st_mode & 0o777, [path.name for path in db.parent.iterdir()]) == (0o640, [db.name])
    with duckdb.connect(db) as plain:
        assert plain.sql("FROM cvd('1d')").fetchall()
