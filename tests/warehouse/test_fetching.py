import logging

import pytest

from tapehouse.core.errors import DataError, InputError
from tapehouse.warehouse.exchanges.registry import load_exchange
from tapehouse.warehouse.fetching import fetch_missing
from tapehouse.warehouse.reading import find_instruments
from tests.warehouse.rows import DAY, HOUR, JAN_1, day_name, days_held, klines, publish_klines, publish_trades
from tests.warehouse.servers import Reply

FUNDING = "data/futures/um/monthly/fundingRate/BTCUSDT/BTCUSDT-fundingRate-2024-01.zip"


@pytest.fixture
def fetch(warehouse, server):
    def run(first_day, end_day, warmup_days=0, offline=False):
        start_ms, instrument = JAN_1 + first_day * DAY, load_exchange("binance-um").instrument("BTCUSDT")
        options = {"warmup_from_ms": start_ms - warmup_days * DAY, "offline": offline, "base_url": server.url}
        return fetch_missing(warehouse, instrument, start_ms, JAN_1 + end_day * DAY, **options)

    return run


def publish_days(server, *days):
    return [publish_klines(server, day_name(JAN_1 + day * DAY), klines(JAN_1 + day * DAY, 5)) for day in days]


def test_a_run_gets_bars_warm_up_and_funding_once(fetch, server, warehouse, caplog):
    caplog.set_level(logging.INFO, "tapehouse")
    publish_days(server, 0, 1, 3)
    server.put(FUNDING, "".join(f"{JAN_1 + n * 8 * HOUR + 3},8,0.0001\n" for n in range(30)), checksum=True)
    assert fetch(1, 4, warmup_days=2) == ["2024-01-03"]
    assert caplog.messages[0] == "Fetching 5 days of klines for binance-um BTCUSDT: 2023-12-31 to 2024-01-04."
    assert days_held(warehouse, "klines") == ["2024-01-01", "2024-01-02", "2024-01-04"]
    assert days_held(warehouse, "funding") == ["2024-01-02", "2024-01-03", "2024-01-04"]
    server.requests.clear()
    caplog.clear()
    assert fetch(1, 4, warmup_days=2) == fetch(1, 4, offline=True) == ["2024-01-03"]
    assert not server.requests
    assert not caplog.messages


def test_it_gets_the_kind_of_data_that_is_held(fetch, server, warehouse):
    publish_trades(server, JAN_1), publish_trades(server, JAN_1 + DAY), publish_days(server, 1)
    warehouse.ingest("binance-um", "BTCUSDT", "2024-01-01", "2024-01-01", base_url=server.url)
    assert fetch(0, 2) == []
    assert (days_held(warehouse), days_held(warehouse, "klines")) == (["2024-01-01", "2024-01-02"], [])


def test_offline_a_hole_stops_the_run_with_the_command(fetch, server):
    with pytest.raises(DataError) as raised:
        fetch(1, 3, offline=True)
    assert str(raised.value).startswith(
        "binance-um BTCUSDT has no data for 2024-01-02 to 2024-01-03, and --offline is set.\n"
        "Get it with: tapehouse ingest binance-um BTCUSDT --from 2024-01-02 --to 2024-01-03 --bars-only"
    )
    assert not server.requests


def test_a_failed_day_stops_the_run_but_a_failed_warm_up_does_not(fetch, server, caplog):
    server.faults[publish_days(server, 0, 1)[0]] = [Reply(403)] * 2
    assert fetch(1, 2, warmup_days=1) == []
    assert "goes on without some of the warm-up" in caplog.text
    with pytest.raises(DataError, match=r"no data for 2024-01-01, and the fetch failed: .* answered 403"):
        fetch(0, 2)


def test_a_symbol_needs_no_exchange_until_two_have_prices_of_it(server, warehouse, tmp_path):
    (tmp_path / "own.csv").write_text(f"time,open,high,low,close,volume\n{JAN_1},1,1,1,1,1\n", encoding="utf-8")
    warehouse.import_files(tmp_path / "own.csv", symbol="BTCUSDT")
    server.put(FUNDING, f"{JAN_1},8,0.0001\n", checksum=True)
    day = {"start": "2024-01-01", "end": "2024-01-01", "base_url": server.url}
    warehouse.ingest("binance-um", "BTCUSDT", dataset="funding", **day)
    assert [one.exchange for one in find_instruments(warehouse, "BTCUSDT")] == ["custom"]
    publish_days(server, 0)
    warehouse.ingest("binance-um", "BTCUSDT", bars_only=True, **day)
    with pytest.raises(InputError, match="held for binance-um and custom"):
        find_instruments(warehouse, "BTCUSDT")
