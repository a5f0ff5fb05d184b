import json

import pytest

from tests.warehouse.rows import DAY, HOUR, JAN_1, days_held, rows
from tests.warehouse.servers import Reply

PUBLIC = "api/v2/public"


def test_trades_are_paged_by_sequence_through_overlaps_and_disorder(warehouse, server):
    # Seven to a millisecond, from just before the day to just after it.
    tape = [
        {
            "trade_seq": n,
            "timestamp": JAN_1 + (n // 7 - 1) * 240_000,
            "price": 50_000.0,
            "amount": 20.0,
            "direction": "sell",
        }
        for n in range(362 * 7)
    ]

    def by_time(query):
        found = [t for t in tape if int(query["start_timestamp"]) <= t["timestamp"] <= int(query["end_timestamp"])]
        return {"result": {"trades": found[:: 1 if query["sorting"] == "asc" else -1][: int(query["count"])]}}

    def by_sequence(query):
        found = tape[int(query["start_seq"]) - 1 : int(query["end_seq"]) + 1][:700]
        return {"result": {"trades": found[::2] + found[1::2], "has_more": False}}

    path = f"{PUBLIC}/get_last_trades_by_instrument"
    server.api |= {path: by_sequence, f"{path}_and_time": by_time}
    server.faults[path] = [Reply(200, {"error": {"code": 10028, "message": "too_many_requests"}})]
    warehouse.ingest("deribit", "BTC-PERPETUAL", "2024-01-01", "2024-01-01", base_url=server.url)
    assert rows(warehouse, "SELECT list(agg_trade_id ORDER BY agg_trade_id) FROM agg_trades") == [
        (list(range(7, 361 * 7)),)
    ]
    assert rows(warehouse, "SELECT sell_volume, quote_volume, contracts FROM ohlcv('1d')") == [
        (pytest.approx(2520 * 20 / 50_000), 2520 * 20, 2520 * 2)
    ]


def test_funding_is_the_hourly_figure(warehouse, server):
    def history(query):
        times = [
            t
            for t in range(JAN_1 - DAY, JAN_1 + 9 * DAY, HOUR)
            if int(query["start_timestamp"]) < t <= int(query["end_timestamp"])
        ]
        return {"result": [{"timestamp": t, "interest_1h": 1e-6, "interest_8h": 8e-6} for t in times]}

    server.api[f"{PUBLIC}/get_funding_rate_history"] = history
    warehouse.ingest("deribit", "BTC-PERPETUAL", "2024-01-01", "2024-01-02", dataset="funding", base_url=server.url)
    assert rows(warehouse, "SELECT count(*), max(rate), max(interval_hours) FROM funding_rates") == [(48, 1e-6, 1)]
    assert days_held(warehouse, "funding") == ["2024-01-01", "2024-01-02"]


def test_real_saved_replies_import(warehouse, real_data):
    trades_file, funding_file = (
        real_data / "deribit" / name for name in ("http_get_last_trades.json", "deribit_btc_funding_hourly.json")
    )
    warehouse.import_files([trades_file, funding_file])
    trades = json.loads(trades_file.read_bytes())["result"]["trades"]
    assert rows(warehouse, "SELECT any_value(symbol), count(*), sum(quantity) FROM agg_trades") == [
        ("ETH-PERPETUAL", len(trades), pytest.approx(sum(trade["amount"] / trade["price"] for trade in trades)))
    ]
    assert rows(warehouse, "SELECT any_value(symbol), count(*), avg(rate) FROM funding_rates") == [
        ("BTC-PERPETUAL", 8533, pytest.approx(json.loads(funding_file.read_bytes())["stats"]["mean_interest_1h"]))
    ]


def test_real_rules_land(warehouse, server, recorded):
    by_currency = dict(zip(("BTC", "ETH", "SOL", "USDC"), recorded("deribit/DERIBIT.0"), strict=True))
    server.api[f"{PUBLIC}/get_instruments"] = lambda query: by_currency.get(query["currency"], {"result": []})
    warehouse.ingest("deribit", "BTC-PERPETUAL", dataset="instruments", base_url=server.url)
    assert rows(warehouse, "SELECT market, settlement, tick_size, min_quantity, contract_size FROM instruments") == [
        ("inverse", "BTC", 0.5, 1, 10)
    ]
