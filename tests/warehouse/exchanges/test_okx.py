import pandas as pd
import pytest

from tapehouse.core.errors import DataError
from tests.warehouse.rows import DAY, HOUR, JAN_1, days_held, rows
from tests.warehouse.servers import write_packed

HEADER = "instrument_name,trade_id,side,price,size,created_time\n"


def publish(server, symbol, day):
    """A trade of 3 each hour, from 16:00 UTC of the day before."""
    hours = range(24 * (day - 1) - 8, 24 * day - 8)
    text = HEADER + "".join(f"{symbol},{100 + hour},SELL,50,3,{JAN_1 + hour * HOUR}\n" for hour in hours)
    server.put(f"cdn/okex/traderecords/trades/daily/202401{day:02}/{symbol}-trades-2024-01-{day:02}.zip", text)


def test_a_utc_day_needs_two_files(warehouse, server):
    def ingest():
        return warehouse.ingest("okx", "BTC-USDT", "2024-01-01", "2024-01-01", base_url=server.url)

    publish(server, "BTC-USDT", 1)
    assert ingest().unpublished == {"BTC-USDT": [JAN_1]}
    assert days_held(warehouse) == []
    publish(server, "BTC-USDT", 2)
    ingest()
    assert rows(warehouse, "SELECT start_ms, end_ms, row_count FROM coverage") == [(JAN_1, JAN_1 + DAY, 24)]
    assert rows(warehouse, "SELECT sell_volume FROM ohlcv('1d')") == [(72,)]


def test_swaps_need_their_contract_size(warehouse, server):
    def ingest():
        warehouse.ingest("okx", "DOGE-USDT-SWAP", "2024-01-01", "2024-01-01", base_url=server.url)

    publish(server, "DOGE-USDT-SWAP", 1)
    with pytest.raises(DataError, match="tapehouse ingest okx DOGE-USDT-SWAP --dataset instruments"):
        ingest()
    listed = {
        "instId": "DOGE-USDT-SWAP",
        "ctType": "linear",
        "ctVal": "1000",
        "tickSz": "0.00001",
        "lotSz": "0.01",
        "minSz": "0.01",
    }
    server.api["api/v5/public/instruments"] = lambda query: {
        "code": "0",
        "data": [listed] * (query["instType"] == "SWAP"),
    }
    ingest()
    assert rows(warehouse, "SELECT DISTINCT quantity, contracts FROM agg_trades") == [(3000, 3)]
    assert rows(warehouse, "SELECT lot_size FROM instruments") == [(10,)]


def test_a_real_excerpt_has_size_before_price(warehouse, real_data):
    file = real_data / "okx/BTC-USDT-aggtrades-2023-11-18.csv"
    warehouse.import_files(file)
    raw = pd.read_csv(file, skiprows=1, names=["id", "side", "size", "price", "time"], encoding="latin-1")
    assert rows(warehouse, "SELECT exchange, symbol, time::DATE::VARCHAR, high, volume FROM ohlcv('1d')") == [
        ("okx", "BTC-USDT", "2023-11-17", raw["price"].max(), pytest.approx(raw["size"].sum()))
    ]


def test_trades_listed_once_for_each_side_are_refused(warehouse, tmp_path):
    text = HEADER + "".join(f"BTC-USDT-SWAP,1,{side},50,3,1633017600564\n" for side in ("SELL", "BUY"))
    with pytest.raises(DataError, match="lists each trade twice"):
        warehouse.import_files(write_packed(tmp_path / "BTC-USDT-SWAP-trades-2021-10-01.zip", text))


def test_doubled_candles_and_funding_of_many_swaps_import(warehouse, tmp_path):
    header = "instrument_name,open,high,low,close,vol,vol_ccy,vol_quote,open_time,confirm\n"
    write_packed(
        tmp_path / "in/BTC-USDT-SWAP-candlesticks-2024-01-01.zip",
        header + f"BTC-USDT-SWAP,5,6,4,5,700,None,None,{JAN_1},1\n" * 2,
    )
    funding = f"instrument_name,funding_rate,funding_time\nA-USDT-SWAP,1.25E-7,{JAN_1}\nB-USD-SWAP,-0.001,{JAN_1}\n"
    write_packed(tmp_path / "in/allswap-fundingrates-2024-01-01.zip", funding)
    warehouse.import_files(tmp_path / "in")
    assert rows(warehouse, "SELECT volume, quote_volume, contracts FROM ohlcv_1m") == [(7, None, 700)]
    assert rows(warehouse, "SELECT symbol, rate FROM funding_rates ORDER BY ALL") == [
        ("A-USDT-SWAP", 1.25e-7),
        ("B-USD-SWAP", -0.001),
    ]


def test_recent_funding_is_paged_from_the_api(warehouse, server):
    def history(query):
        times = [t for t in range(JAN_1 + 9 * DAY, JAN_1 - DAY, -HOUR) if t < int(query["after"])][:100]
        return {"code": "0", "data": [{"fundingTime": str(t), "realizedRate": "0.0001"} for t in times]}

    server.api["api/v5/public/funding-rate-history"] = history
    warehouse.ingest("okx", "BTC-USDT-SWAP", "2024-01-01", "2024-01-05", dataset="funding", base_url=server.url)
    assert rows(warehouse, "SELECT count(*) FROM funding_rates") == [(120,)]
