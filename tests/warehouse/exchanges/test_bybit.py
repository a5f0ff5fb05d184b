import pandas as pd
import pytest

from tapehouse.core.errors import DataError
from tapehouse.warehouse.reading import find_instruments
from tests.warehouse.rows import DAY, HOUR, JAN_1, days_held, rows
from tests.warehouse.servers import Reply

HEADER = "timestamp,symbol,side,size,price,tickDirection,trdMatchID,grossValue,homeNotional,foreignNotional\n"


def trades(symbol, *records):
    return HEADER + "".join(
        f"{time},{symbol},{side},{size},{price},PlusTick,id,4.5e+08,1,1\n" for time, side, size, price in records
    )


def ok(items, cursor=""):
    return {"retCode": 0, "retMsg": "OK", "result": {"list": items, "nextPageCursor": cursor}}


def test_a_real_excerpt_lands(warehouse, real_data):
    file = real_data / "bybit/FXSUSDT-ticks-2023-10-10.csv"
    warehouse.import_files(file)
    raw = pd.read_csv(file)
    assert rows(warehouse, "SELECT any_value(exchange), count(*), min(timestamp_ns) FROM agg_trades") == [
        ("bybit-linear", len(raw), 1696982287_492200000)
    ]
    bought = raw.loc[raw["side"] == "Buy", "size"].sum()
    assert rows(warehouse, "SELECT buy_volume FROM ohlcv('1d')") == [(pytest.approx(bought),)]


def test_an_old_inverse_file_runs_newest_first_in_dollars(warehouse, server):
    path = "trading/BTCUSD/BTCUSD2024-01-01.csv.gz"
    newest_first = [
        ("1704067201.5", "Buy", 400, 40_000),
        (1704067200, "Sell", 500, 50_000),
        (1704067200, "Sell", 250, 25_000),
    ]
    server.put(path, trades("BTCUSD", *newest_first))
    server.faults[path] = [Reply(403)]
    warehouse.ingest("bybit-inverse", "BTCUSD", "2024-01-01", "2024-01-01", base_url=server.url)
    assert rows(warehouse, "SELECT open, close, volume, sell_volume, quote_volume, contracts FROM ohlcv_1m") == [
        (25_000, 40_000, 0.03, 0.02, 1150, 1150)
    ]


def test_bars_only_keeps_no_trades_and_an_empty_file_is_no_day(warehouse, server):
    server.put("trading/BTCUSDT/BTCUSDT2024-01-01.csv.gz", trades("BTCUSDT", (1704067200.25, "Buy", 0.5, 100)))
    server.put("trading/BTCUSDT/BTCUSDT2024-01-02.csv.gz", "")
    server.put("trading/BTCUSD/BTCUSD2024-01-01.csv.gz", "")
    report = warehouse.ingest("bybit-linear", "BTC*", "2024-01-01", "2024-01-02", bars_only=True, base_url=server.url)
    assert report.unpublished == {"BTCUSDT": [JAN_1 + DAY]}
    assert rows(warehouse, "SELECT buy_volume, (SELECT count(*) FROM agg_trades) FROM ohlcv_1m") == [(0.5, 0)]
    assert days_held(warehouse, "klines") == ["2024-01-01"]


def test_a_spot_month_may_widen_in_the_middle(warehouse, server):
    text = f"id,timestamp,price,volume,side\n1,{JAN_1},100,1,buy\n2,{JAN_1 + 30 * DAY},101,2,sell,0\n"
    server.put("spot/BTCUSDT/BTCUSDT-2024-01.csv.gz", text)
    warehouse.ingest("bybit-spot", "BTCUSDT", "2024-01-01", "2024-01-31", base_url=server.url)
    assert rows(warehouse, "SELECT quantity, is_buyer_maker FROM agg_trades ORDER BY time") == [(1, False), (2, True)]


def test_funding_is_paged_backwards_and_errors_come_as_200(warehouse, server):
    def history(query):
        times = [
            t for t in range(JAN_1, JAN_1 + 40 * DAY, HOUR) if int(query["startTime"]) <= t <= int(query["endTime"])
        ]
        return ok([{"fundingRate": "-0.0002", "fundingRateTimestamp": str(t)} for t in times[::-1][:200]])

    path = "v5/market/funding/history"
    server.api[path] = history
    server.faults[path] = [Reply(200, {"retCode": 10006, "retMsg": "Too many visits"})]
    warehouse.ingest("bybit-linear", "BTCUSDT", "2024-01-01", "2024-01-20", dataset="funding", base_url=server.url)
    assert rows(warehouse, "SELECT count(*), count(DISTINCT time), max(rate) FROM funding_rates") == [
        (480, 480, -0.0002)
    ]
    server.faults[path] = [Reply(200, {"retCode": 10016, "retMsg": "Server error"})]
    with pytest.raises(DataError, match="Bybit answered 10016: Server error"):
        warehouse.ingest("bybit-linear", "BTCUSDT", None, "2024-01-21", dataset="funding", base_url=server.url)


@pytest.mark.parametrize("scale", [1, 100])
def test_rules_and_margin_tiers_land(warehouse, server, scale):
    def listed(symbol):
        lots = {"qtyStep": "0.001", "minOrderQty": "0.002", "minNotionalValue": "5"}
        return {"symbol": symbol, "settleCoin": "USDT", "priceFilter": {"tickSize": "0.10"}, "lotSizeFilter": lots}

    def limit(value, rate, leverage):
        margins = {"maintenanceMargin": str(rate * scale), "initialMargin": str(scale / leverage)}
        return {"riskLimitValue": str(value), "maxLeverage": str(leverage), **margins}

    server.api["v5/market/instruments-info"] = lambda query: (
        ok([listed("BTCUSDT")]) if "cursor" in query else ok([listed("AAAUSDT")], "next")
    )
    server.api["v5/market/risk-limit"] = lambda _: ok([limit(4_000_000, 0.01, 50), limit(2_000_000, 0.005, 100)])
    warehouse.ingest("bybit-linear", "BTCUSDT", dataset="instruments", base_url=server.url)
    [found] = find_instruments(warehouse, "*")
    assert (found.tick_size, found.lot_size, found.min_quantity, found.min_notional) == (0.1, 0.001, 0.002, 5)
    assert found.margin_tiers == ((0, 0.005, 0), (2_000_000, 0.01, 10_000))
