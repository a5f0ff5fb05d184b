"""A day of trades in each exchange's format, landed by tapehouse and by a plain DuckDB script. Argument: rows."""

import sys
import tempfile
import zipfile
from functools import partial
from pathlib import Path

import duckdb
from archives import FORMATS, write_archive
from figures import best_seconds, report

from tapehouse import Warehouse

# What the script keeps of each format: time, price, quantity, is_sell, and the ids that tapehouse keeps.
KEPT = {
    "binance-um": """agg_trade_id, price, quantity, last_trade_id - first_trade_id + 1,
        epoch_ms(transact_time) AS time, is_buyer_maker AS is_sell""",
    "binance-spot": """column0 AS id, column1 AS price, column2 AS quantity, column4 - column3 + 1,
        make_timestamp(column5) AS time, column6 AS is_sell""",
    "bybit-linear": """make_timestamp((timestamp * 1e6)::BIGINT) AS time, price, size AS quantity,
        side = 'Sell' AS is_sell""",
    "bybit-spot": "id, epoch_ms(timestamp) AS time, price, volume AS quantity, side = 'sell' AS is_sell",
    "bitmex": """replace(timestamp, 'D', ' ')::TIMESTAMP_NS AS time, symbol, price, size, homeNotional AS quantity,
        side = 'Sell' AS is_sell""",
    "okx": "trade_id AS id, epoch_ms(created_time) AS time, price, size AS quantity, side = 'sell' AS is_sell",
}
BARS = """
CREATE TABLE bars AS
SELECT date_trunc('minute', time) AS minute, arg_min(price, rowid), max(price), min(price), arg_max(price, rowid),
    sum(quantity), sum(if(is_sell, 0, quantity)), sum(if(is_sell, quantity, 0))
FROM ticks GROUP BY minute ORDER BY minute
"""


def with_tapehouse(path: Path, exchange: str, database: Path) -> None:
    database.unlink(missing_ok=True)
    Warehouse(database).import_files([path], exchange=exchange)


def with_duckdb(path: Path, exchange: str, database: Path) -> None:
    database.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(dir=database.parent) as folder, duckdb.connect(database) as connection:
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                path = Path(archive.extract(archive.namelist()[0], folder))
        connection.execute(f"CREATE TABLE ticks AS SELECT {KEPT[exchange]} FROM read_csv(?)", [str(path)])
        connection.execute(BARS)


def main(rows: int = 3_000_000) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for exchange in FORMATS:
            path = write_archive(folder, exchange, rows)
            ours = best_seconds(partial(with_tapehouse, path, exchange, folder / "ours.duckdb"))
            theirs = best_seconds(partial(with_duckdb, path, exchange, folder / "theirs.duckdb"), repeats=2)
            report(f"ingest {exchange}", rows / ours / 1e6, "M rows/s")
            report(f"ingest {exchange} against DuckDB", theirs / ours, "times as fast", "at least 2")
            report(f"ingest {exchange} on disk", (folder / "ours.duckdb").stat().st_size / rows, "bytes a trade")
            path.unlink()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
