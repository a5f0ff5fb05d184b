import time

import pytest

from tapehouse.core.errors import DataError
from tests.warehouse.rows import DAY, HOUR, JAN_1, MINUTE, days_held, rows
from tests.warehouse.servers import CUT, Reply

CONTRACT = "api/v1/contract"


@pytest.mark.parametrize("page_size", [1000, 500])
def test_spot_klines_are_paged_to_the_end_of_each_day(warehouse, server, page_size):
    def page(query):
        times = range(max(JAN_1, int(query["startTime"])), int(query["endTime"]) + 1, MINUTE)[:page_size]
        return [[t, "10", "12", "9", "11", "2", t + MINUTE, "21"] for t in times]

    rules = {"symbol": "BTCUSDT", "quoteAsset": "USDT", "quotePrecision": 2, "baseAssetPrecision": 6}
    server.api |= {"api/v3/klines": page, "api/v3/exchangeInfo": lambda _: {"symbols": [rules]}}
    server.faults["api/v3/klines"] = [Reply(429), CUT]
    report = warehouse.ingest("mexc-spot", "BTCUSDT", "2023-12-31", "2024-01-02", base_url=server.url)
    assert report.unpublished == {"BTCUSDT": [JAN_1 - DAY]}
    assert rows(warehouse, "SELECT count(*), sum(volume), sum(quote_volume), max(buy_volume) FROM ohlcv_1m") == [
        (2880, 5760, 60_480, None)
    ]
    assert rows(warehouse, "SELECT tick_size, lot_size FROM instruments") == [(0.01, 0.000001)]


def test_a_pattern_matches_delisted_pairs_or_says_that_it_cannot(warehouse, server, caplog):
    rules = {"symbol": "BTCUSDT", "quoteAsset": "USDT", "quotePrecision": 2, "baseAssetPrecision": 6}
    server.api |= {
        "api/v3/klines": lambda _: [[JAN_1, "10", "12", "9", "11", "2", JAN_1 + MINUTE, "21"]],
        "api/v3/exchangeInfo": lambda _: {"symbols": [rules]},
        "api/v3/symbol/offline": lambda _: {"data": [{"symbol": "GONEUSDT", "state": 3}, {"symbol": "GONEBTC"}]},
    }
    warehouse.ingest("mexc-spot", "*USDT", "2024-01-01", "2024-01-01", base_url=server.url)
    assert rows(warehouse, "SELECT symbol FROM ohlcv_1m ORDER BY ALL") == [("BTCUSDT",), ("GONEUSDT",)]
    assert "survivors" not in caplog.text

    detail = {"symbol": "BTC_USDT", "contractSize": 0.0001, "priceUnit": 0.1, "volUnit": 1, "minVol": 3}
    server.api[f"{CONTRACT}/detail"] = lambda _: {"code": 0, "data": [detail]}
    warehouse.ingest("mexc-futures", "*_USDT", dataset="instruments", base_url=server.url)
    assert "a pattern finds only survivors" in caplog.text


def test_futures_count_contracts_and_seconds(warehouse, server):
    def page(query):
        times = list(range(int(query["start"]), int(query["end"]) + 1, 60))
        values = {"open": 10, "high": 12, "low": 9, "close": 11, "vol": 700, "amount": 0.75}
        return {"code": 0, "data": {"time": times, **{name: [value] * len(times) for name, value in values.items()}}}

    def ingest():
        warehouse.ingest("mexc-futures", "BTC_USDT", "2024-01-01", "2024-01-01", base_url=server.url)

    server.api[f"{CONTRACT}/kline/BTC_USDT"] = page
    with pytest.raises(DataError, match="size of a contract of mexc-futures BTC_USDT is not known"):
        ingest()
    detail = {"symbol": "BTC_USDT", "contractSize": 0.0001, "priceUnit": 0.1, "volUnit": 1, "minVol": 3}
    server.api[f"{CONTRACT}/detail"] = lambda _: {"code": 0, "data": [detail]}
    server.faults[f"{CONTRACT}/kline/BTC_USDT"] = [Reply(200, {"code": 510, "message": "Too frequent"})]
    ingest()
    assert rows(warehouse, "SELECT DISTINCT volume, contracts, quote_volume FROM ohlcv_1m") == [(0.07, 700, 0.75)]
    assert rows(warehouse, "SELECT lot_size, min_quantity FROM instruments") == [(0.0001, 0.0003)]
    assert days_held(warehouse, "klines") == ["2024-01-01"]


def test_funding_pages_run_back_only_as_far_as_needed_and_at_the_allowed_pace(warehouse, server):
    def page(query):
        times = range(JAN_1 + 9 * DAY, 0, -8 * HOUR)[(int(query["page_num"]) - 1) * 10 :][:10]
        return {
            "code": 0,
            "data": {"totalPage": 99, "resultList": [{"settleTime": t, "fundingRate": 0.001} for t in times]},
        }

    server.api[f"{CONTRACT}/funding_rate/history"] = page
    started = time.monotonic()
    warehouse.ingest("mexc-futures", "BTC_USDT", "2024-01-02", "2024-01-03", dataset="funding", base_url=server.url)
    assert rows(warehouse, "SELECT count(*), min(timestamp_ms) FROM funding_rates") == [(6, JAN_1 + DAY)]
    assert len(server.asked("history")) == 3
    # The first call is for the rules. From the start, as a request may be slow to arrive.
    assert server.requests[-1].at - started >= 3 / 8


def test_a_reply_of_another_shape_is_a_failure(warehouse, server):
    server.api["api/v3/klines"] = lambda _: Reply(200, b"<html>Sign in to the network</html>")
    with pytest.raises(DataError, match="did not answer as documented"):
        warehouse.ingest("mexc-spot", "BTCUSDT", "2024-01-01", "2024-01-01", base_url=server.url)
