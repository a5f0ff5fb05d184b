import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.warehouse.rows import HOUR, JAN_1, rows
from tests.warehouse.servers import write_packed

COLUMNS = "timestamp,symbol,side,size,price,tickDirection,trdMatchID,grossValue,homeNotional,foreignNotional"
DAY_FILE = f"""{COLUMNS},trdType
2024-01-01D00:00:02.364320007,XBTUSD,Sell,200,40000,MinusTick,a,500000,0.005,200,Regular
2024-01-01D00:00:03.000000000,XBTUSD,Buy,100,50000,PlusTick,b,200000,0.002,100,Regular
2024-01-01D00:00:01.000000000,XBTUSDT,Buy,3000,40000,PlusTick,c,120000000,0.003,120,Regular
2024-01-01D00:00:01.000000000,XRPH24,Buy,7,9.54e-06,PlusTick,d,6678,7,6.678e-05,Regular
"""


def test_one_download_serves_every_symbol_asked_for(warehouse, server):
    server.put("data/trade/20240101.csv.gz", DAY_FILE)
    report = warehouse.ingest("bitmex", ["XBTUSD", "XBTUSDT"], "2024-01-01", "2024-01-01", base_url=server.url)
    assert (len(server.asked(".gz")), report.unpublished) == (1, {})
    assert rows(
        warehouse, "SELECT symbol, volume, sell_volume, quote_volume, contracts FROM ohlcv_1m ORDER BY ALL"
    ) == [
        ("XBTUSD", 0.007, 0.005, 300, 300),
        ("XBTUSDT", 0.003, 0, 120, 3000),
    ]
    assert rows(warehouse, "SELECT min(timestamp_ns) FROM agg_trades WHERE is_buyer_maker") == [
        (JAN_1 * 10**6 + 2_364_320_007,)
    ]


def test_a_local_file_is_told_from_bybits_and_lands_every_symbol(warehouse, tmp_path):
    warehouse.import_files(write_packed(tmp_path / "20240101.csv.gz", DAY_FILE))
    assert rows(warehouse, "SELECT exchange, symbol, market, is_perpetual FROM instruments ORDER BY ALL") == [
        ("bitmex", "XBTUSD", "inverse", True),
        ("bitmex", "XBTUSDT", "linear", True),
        ("bitmex", "XRPH24", "linear", False),
    ]


def test_real_trades_come_out_at_the_exchanges_own_amounts_of_coin(warehouse, real_data, tmp_path):
    lines = (real_data / "bitmex/BITMEX.ws.1.0").read_text(encoding="utf-8").splitlines()
    trades = [row for line in lines if '"table":"trade"' in line for row in json.loads(line.split(": ", 1)[1])["data"]]
    text = "\n".join([COLUMNS, *(",".join(str(row[name]) for name in COLUMNS.split(",")) for row in trades)])
    warehouse.import_files(write_packed(tmp_path / "recorded.csv", text))
    volumes = dict(rows(warehouse, "SELECT symbol, sum(volume) FROM ohlcv_1m GROUP BY symbol"))
    assert volumes.keys() == {row["symbol"] for row in trades}
    for symbol, volume in volumes.items():
        assert volume == pytest.approx(sum(row["homeNotional"] for row in trades if row["symbol"] == symbol), rel=1e-4)


def test_funding_is_paged_to_its_end(warehouse, server):
    first = datetime(2023, 12, 31, 4, tzinfo=UTC)
    settlements = [(first + timedelta(hours=8 * n), n / 1e6) for n in range(700)]

    def page(query):
        start, end = (datetime.fromisoformat(query[name]) for name in ("startTime", "endTime"))
        records = [
            {"timestamp": f"{time:%Y-%m-%dT%H:%M}:00.000Z", "fundingRate": rate, "fundingRateDaily": 3 * rate}
            for time, rate in settlements
            if start <= time <= end and query["symbol"] == "XBTUSD"
        ]
        return records[int(query["start"]) :][: min(int(query["count"]), 500)]

    server.api["api/v1/funding"] = page
    warehouse.ingest("bitmex", "XBTUSD", "2024-01-01", "2024-06-30", dataset="funding", base_url=server.url)
    assert rows(warehouse, "SELECT timestamp_ms, rate FROM funding_rates ORDER BY ALL") == [
        (JAN_1 + (4 + 8 * n) * HOUR, (n + 3) / 1e6) for n in range(182 * 3)
    ]


def test_real_rules_land(warehouse, server, recorded):
    server.api["api/v1/instrument"] = lambda _: recorded("bitmex/BITMEX.0")[0]
    warehouse.ingest("bitmex", ["XBTUSD", "XRPU21"], dataset="instruments", base_url=server.url)
    assert rows(
        warehouse, "SELECT market, settlement, tick_size, lot_size, contract_size FROM instruments ORDER BY symbol"
    ) == [
        ("inverse", "XBT", 0.5, 100, 1),
        ("linear", "XBT", 1e-8, 1, 1),
    ]
