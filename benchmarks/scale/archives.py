"""Seeded synthetic trades, and each exchange's archive of them."""

import gzip
import zipfile
from collections.abc import Iterator
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv

DAY_MS = 86_400_000
FIRST_DAY_MS = 1_709_596_800_000  # 2024-03-05
_PART_ROWS = 1_000_000

_UUID = "md5(id::VARCHAR)::UUID"
_SIDE = "if(is_sell, 'Sell', 'Buy')"
# Exchange -> the file's name, whether it has a header, and its columns.
FORMATS = {
    "binance-um": (
        "BTCUSDT-aggTrades-2024-03-05.zip",
        True,
        """id AS agg_trade_id, price, quantity, last_id - fills + 1 AS first_trade_id, last_id AS last_trade_id,
        time_ms AS transact_time, is_sell AS is_buyer_maker""",
    ),
    "binance-spot": (
        "BTCUSDT-aggTrades-2024-03-05.zip",
        False,
        """id, printf('%.8f', price), printf('%.8f', quantity), last_id - fills + 1, last_id,
        time_ms * 1000 + (hash(time_ms) % 1000)::BIGINT, if(is_sell, 'True', 'False'), 'True'""",
    ),
    "bybit-linear": (
        "BTCUSDT2024-03-05.csv.gz",
        True,
        f"""printf('%.3f', time_ms / 1000) AS timestamp, 'BTCUSDT' AS symbol, {_SIDE} AS side, quantity AS size, price,
        'ZeroPlusTick' AS tickDirection, {_UUID}::VARCHAR AS trdMatchID, round(price * quantity * 1e8) AS grossValue,
        quantity AS homeNotional, price * quantity AS foreignNotional""",
    ),
    "bybit-spot": (
        "BTCUSDT_2024-03-05.csv.gz",
        True,
        f"id, time_ms AS timestamp, price, quantity AS volume, lower({_SIDE}) AS side",
    ),
    "bitmex": (
        "20240305.csv.gz",
        True,
        f"""strftime(epoch_ms(time_ms), '%Y-%m-%dD%H:%M:%S.%f000') AS timestamp, 'XBTUSD' AS symbol, {_SIDE} AS side,
        fills * 100 AS size, price, 'ZeroPlusTick' AS tickDirection, {_UUID}::VARCHAR AS trdMatchID,
        (fills * 1e10 / price)::BIGINT AS grossValue, round(fills * 100 / price, 8) AS homeNotional,
        fills * 100 AS foreignNotional""",
    ),
    "okx": (
        "BTC-USDT-trades-2024-03-05.zip",
        True,
        f"""'BTC-USDT' AS instrument_name, id AS trade_id, lower({_SIDE}) AS side, price, quantity AS size,
        time_ms - 8 * 3600000 AS created_time""",
    ),
}


def trades(rows: int, seed: int = 1) -> Iterator[pa.Table]:
    """One day, in parts: bursts that share a millisecond and a side, and push the price that way."""
    random, parts = np.random.default_rng(seed), -(-rows // _PART_ROWS)
    ticks, last_id = 680_000, 4_700_000_000
    for part in range(parts):
        count = min(_PART_ROWS, rows - part * _PART_ROWS)
        burst = np.cumsum(random.random(count) < 0.4)
        clock = np.cumsum(random.lognormal(0, 1.5, burst[-1] + 1))
        time_ms = FIRST_DAY_MS + ((part + clock / clock[-1]) / parts * (DAY_MS - 1)).astype(np.int64)[burst]
        is_sell = (random.random(burst[-1] + 1) < 0.5)[burst]
        steps = np.rint(random.lognormal(0.5, 1.4, count)) * (random.random(count) < 0.6)
        prices, fills = ticks + np.cumsum(np.where(is_sell, -steps, steps)), random.geometric(0.4, count)
        yield pa.table(
            {
                "id": 2_050_000_000 + part * _PART_ROWS + np.arange(count),
                "time_ms": time_ms,
                "price": prices / 10,
                "quantity": np.ceil(random.lognormal(3, 2, count)) / 1000,
                "fills": fills,
                "last_id": last_id + np.cumsum(fills),
                "is_sell": is_sell,
            }
        )
        ticks, last_id = prices[-1], last_id + fills.sum()


def write_archive(folder: Path, exchange: str, rows: int) -> Path:
    name, has_header, columns = FORMATS[exchange]
    path = folder / exchange / name
    path.parent.mkdir(exist_ok=True)

    def write(sink):
        for number, part in enumerate(trades(rows)):
            table = duckdb.from_arrow(part).project(columns).to_arrow_table()
            if has_header and not number:
                sink.write(",".join(table.column_names).encode() + b"\n")
            pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(include_header=False, quoting_style="none"))

    if path.suffix == ".gz":
        with gzip.open(path, "wb", compresslevel=4) as sink:
            write(sink)
    else:
        with (
            zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=4) as archive,
            archive.open(f"{path.stem}.csv", "w", force_zip64=True) as sink,
        ):
            write(sink)
    return path
