import json
import socket
import time

import pytest

from tapehouse.core.errors import DataError
from tapehouse.warehouse.exchanges import client
from tests.warehouse.rows import (
    AGG_HEADER,
    DAY,
    JAN_1,
    agg_trades,
    days_held,
    klines,
    publish_klines,
    publish_trades,
    rows,
)
from tests.warehouse.servers import CUT, STALL, Reply


@pytest.fixture
def ingest(cli, server):
    def run(start, end, *options, symbol="BTCUSDT", status=0):
        days = [*(["--from", f"2024-{start}"] if start else []), *(["--to", f"2024-{end}"] if end else [])]
        return cli("ingest", "binance-um", symbol, *days, "--base-url", server.url, *options, status=status)

    return run


def test_only_missing_days_are_downloaded(ingest, server, warehouse):
    paths = [publish_trades(server, JAN_1 + n * DAY) for n in range(3)]
    ingest("01-02", "01-02")
    report = json.loads(ingest("01-01", "01-04", "--json").stdout)
    assert report["symbols"] == [
        {"symbol": "BTCUSDT", "days": ["2024-01-01", "2024-01-03"], "rows": 48, "unpublished": ["2024-01-04"]}
    ]
    assert [len(server.asked(path)) for path in paths] == [1, 1, 1]
    assert rows(warehouse, "SELECT sum(volume), sum(buy_volume), sum(trade_count) FROM ohlcv_1m") == [(144, 72, 216)]
    server.requests.clear()
    assert "already held" in ingest("01-01", "01-03").stdout
    assert not server.requests


def test_refresh_replaces_a_reissued_day(ingest, server, warehouse):
    publish_trades(server, JAN_1)
    ingest("01-01", "01-01")
    publish_trades(server, JAN_1, text=AGG_HEADER + agg_trades(JAN_1, count=5, price=200))
    ingest("01-01", "01-01", "--refresh")
    assert rows(warehouse, "SELECT count(*), min(price) FROM agg_trades") == [(5, 200)]


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="the zone cannot be changed here")
@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo", "America/New_York"])
def test_the_machines_time_zone_changes_nothing(ingest, server, warehouse, zone):
    for time_ms in (1704153599999, 1704153600000):
        publish_trades(server, time_ms // DAY * DAY, text=f"{time_ms},100,1,1,1,{time_ms},true\n")
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", zone)
            time.tzset()
            ingest("01-01", "01-01")
            assert rows(warehouse, "SELECT time::VARCHAR FROM agg_trades") == [("2024-01-01 23:59:59.999",)]
    finally:
        time.tzset()


@pytest.mark.parametrize("damage", ["checksum", "cut", "row"])
def test_a_damaged_archive_is_named_and_the_other_days_land(ingest, server, warehouse, damage):
    paths = [publish_trades(server, JAN_1 + n * DAY) for n in range(3)]
    file = server.folder / paths[1]
    if damage == "row":
        publish_trades(server, JAN_1 + DAY, text=agg_trades(JAN_1 + DAY) + "7,oops\n")
    elif damage == "checksum":
        server.put(paths[1], agg_trades(JAN_1 + DAY, price=5))
    else:
        file.write_bytes(file.read_bytes()[:100])
        file.with_name(f"{file.name}.CHECKSUM").unlink()
    result = ingest("01-01", "01-03", "--json", status=2)
    assert f"Error: {file.name}" in result.stderr
    assert json.loads(result.stdout)["symbols"][0]["unpublished"] == []
    assert days_held(warehouse) == ["2024-01-01", "2024-01-03"]
    assert rows(warehouse, "SELECT count(*) FROM agg_trades") == [(48,)]


def test_cuts_stalls_and_server_errors_are_retried(ingest, server, warehouse, monkeypatch):
    monkeypatch.setattr(client, "STALL_SECONDS", 0.5)
    monkeypatch.setattr(client, "ATTEMPTS", 20)  # a busy machine may stall by itself
    path = publish_trades(server, JAN_1)
    server.faults[path] = [CUT, STALL, Reply(503), Reply(200, b"not the archive")]
    ingest("01-01", "01-01")
    assert days_held(warehouse) == ["2024-01-01"]


def test_retry_after_is_honoured(ingest, server):
    path = publish_trades(server, JAN_1)
    server.faults[path] = [Reply(429, headers=(("Retry-After", 1),))]
    ingest("01-01", "01-01")
    first, second = (request.at for request in server.requests if request.path == path)
    assert second - first >= 1


def test_a_ban_stops_the_requests(ingest, server):
    server.faults["fapi/v1/exchangeInfo"] = [Reply(418, headers=(("Retry-After", 7200),))]
    assert "asks for a pause of 7200 s" in ingest("01-01", "01-09", status=2).stderr
    assert len(server.requests) == 1


def test_a_failure_is_not_taken_for_an_unpublished_day(ingest, server, warehouse):
    publish_trades(server, JAN_1)
    server.faults[publish_trades(server, JAN_1 + DAY)] = [Reply(500)] * client.ATTEMPTS
    assert "2024-01-02.zip answered 500" in ingest("01-01", "01-02", status=2).stderr
    assert rows(warehouse, "FROM stored_unpublished") == []


def test_a_server_that_is_not_there_is_named_once(warehouse):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(DataError, match="cannot be reached") as raised:
            warehouse.ingest("binance-um", "BTCUSDT", "2024-01-01", "2024-03-01", base_url=url)
    assert str(raised.value).count(url) == 1


def test_a_mirror_cannot_send_the_client_elsewhere(ingest, server):
    elsewhere = server.url.replace("127.0.0.1", "localhost")
    server.faults[publish_trades(server, JAN_1)] = [Reply(302, headers=(("Location", f"{elsewhere}/moved"),))]
    assert "redirects to localhost" in ingest("01-01", "01-01", status=2).stderr
    assert not server.asked("moved")


def test_a_monthly_archive_saves_requests_and_daily_ones_fill_its_holes(ingest, server, warehouse):
    publish_klines(server, "2024-01", klines(JAN_1, 9 * 1440) + klines(JAN_1 + 10 * DAY, 21 * 1440))
    publish_klines(server, "2024-01-10", klines(JAN_1 + 9 * DAY))
    ingest("01-03", "01-31", "--bars-only")
    assert [path.rpartition("-1m-")[2] for path in server.asked(".zip")] == ["2024-01.zip", "2024-01-10.zip"]
    assert days_held(warehouse, "klines") == [f"2024-01-{day:02}" for day in range(3, 32)]
    assert rows(warehouse, "SELECT count(*), sum(sell_volume) FROM ohlcv_1m") == [(29 * 1440, 29 * 1440 * 2)]


def test_a_few_days_come_from_the_monthly_archive_if_that_is_all_there_is(ingest, server, warehouse):
    publish_klines(server, "2024-01", klines(JAN_1, 4 * 1440))
    ingest("01-02", "01-03", "--bars-only")
    assert days_held(warehouse, "klines") == ["2024-01-02", "2024-01-03"]


def test_a_damaged_month_is_mended_by_its_days(ingest, server, warehouse):
    (server.folder / publish_klines(server, "2024-01", "")).write_bytes(b"junk")
    for day in range(20):
        publish_klines(server, f"2024-01-{day + 1:02}", klines(JAN_1 + day * DAY, 3))
    assert "Its days came from other files" in ingest("01-01", "01-20", "--bars-only").stderr
    assert len(days_held(warehouse, "klines")) == 20


def test_without_from_it_goes_on_and_never_takes_today(ingest, server, warehouse, monkeypatch):
    monkeypatch.setattr("tapehouse.warehouse.spans.now_ms", lambda: JAN_1 + 4 * DAY + 5000)
    for n in range(5):
        publish_trades(server, JAN_1 + n * DAY)
    assert "say where to start with --from" in ingest(None, None, status=2).stderr
    ingest("01-02", "01-02")
    ingest(None, None)
    assert "not over" in ingest(None, "01-05").stderr
    assert days_held(warehouse) == ["2024-01-02", "2024-01-03", "2024-01-04"]


@pytest.mark.parametrize("has_listing", [True, False])
def test_patterns_match_every_folder_of_the_archive(ingest, server, warehouse, has_listing):
    symbols = ["AAAUSDT", "BBBUSDC", "GONEUSDT", "币安USDT"]
    for symbol in symbols:
        publish_trades(server, JAN_1 + DAY * (symbol == "AAAUSDT"), symbol)

    def listing(query):
        rest = [
            f"{query['prefix']}{symbol}/"
            for symbol in symbols
            if f"{query['prefix']}{symbol}/" > query.get("marker", "")
        ]
        page = "".join(f"<CommonPrefixes><Prefix>{prefix}</Prefix></CommonPrefixes>" for prefix in rest[:2])
        more = f"<IsTruncated>true</IsTruncated><NextMarker>{rest[1]}</NextMarker>" if rest[2:] else ""
        xmlns = 'xmlns="http://s3.amazonaws.com/doc/2006-03-01/"'
        return Reply(200, f"<ListBucketResult {xmlns}>{more}{page}</ListBucketResult>".encode())

    if has_listing:
        server.api[""] = listing
    ingest("01-01", "01-01", symbol="*usdt")
    assert rows(warehouse, "SELECT symbol FROM coverage ORDER BY ALL") == [("GONEUSDT",), ("币安USDT",)]
    assert bool(server.asked("aggTrades/")) != has_listing


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["binanse-um", "BTCUSDT"], "Did you mean 'binance-um'"),
        (["binance-um", "BTC/USDT"], "is not a symbol"),
        (["binance-um", "BTCUSDX"], "has not published trades of BTCUSDX for 2024-01-01"),
        (["binance-um", "*USDT"], "no list of symbols"),
        (["binance-spot", "BTCUSDT", "--dataset", "funding"], "binance-spot has no dataset 'funding'"),
        (["binance-um", "BTCUSDT", "--dataset", "funding", "--bars-only"], "does not go with"),
        (["binance-um", "BTCUSDT", "--base-url", "mirror"], "is not an address"),
        (["binance-um", "BTCUSDT", "--from", "2024-02-01"], "Swap --from and --to"),
    ],
)
def test_mistakes_get_a_message(cli, server, arguments, message):
    options = ["--from", "2024-01-01", "--to", "2024-01-01", "--base-url", server.url]
    assert message in cli("ingest", *options, *arguments, status=2).stderr
