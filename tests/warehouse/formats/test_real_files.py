import csv
import gzip
import json

import numpy as np
import pytest

from tapehouse.core.book import ASK, BID, BookEventKind
from tapehouse.warehouse.books.reading import read_book_events
from tapehouse.warehouse.formats.source import Hints
from tapehouse.warehouse.importing import find_files, land_files
from tapehouse.warehouse.reading import find_instruments
from tapehouse.warehouse.warehouse import Warehouse

REFUSED = {
    "BTCUSDT-1h-2026-05-08.zip": "holds 1h candles",
    "BTCUSDT-1h-2026-05-09.zip": "holds 1h candles",
    "PEPEUSDT_30m.csv": "holds 30m candles",
    "BTCUSDT-trades-2019-04.zip": "damaged or cut short",
    "2022-10-04_aggregate_trade_updates.csv": "has no header that names",
    "BTC-USDT_binance_2020-01-01_2024-01-01_funding_history.csv": "may be local",
    "BTC-USDT_bybit_2021-01-01_2024-01-01_funding_history.csv": "may be local",
    "BTC-USDT_mexc_2021-01-01_2024-01-01_funding_history.csv": "may be local",
    "huobi-dm-swap_quotes_BTC-USD.csv": "may be coin or contracts",
    "binance-futures_book_snapshot_5_BTCUSDT.csv": "would replace a deeper book",
    "sample-events.txt": "no header says what instrument 1210 is",
    "parser-items.json": "holds no candles",
    **dict.fromkeys(
        ["config_tester.json", "config_tester_sweep.json", "mrs2_long.json", "mrs2_short.json", "model-weights.json"],
        "not a list of candles",
    ),
}


def test_every_real_file_lands_or_is_refused_for_a_true_reason(real_data, db):
    # The recorded streams have a test of their own.
    files = [path for path in find_files(real_data) if "binance-ws" not in path.parts]
    report = land_files(Warehouse(db), files, Hints())

    reasons = dict(report.refused)
    assert reasons.keys() == REFUSED.keys()
    assert [name for name, reason in REFUSED.items() if reason not in reasons[name]] == []
    assert {landed.source for landed in report.landed if landed.rows} == {path.name for path in files} - REFUSED.keys()


@pytest.mark.parametrize(("venue", "exchange"), [("binance", "binance-um"), ("bybit", "bybit-linear")])
def test_funding_saved_in_local_time_lands_with_its_zone(real_data, cli, select, venue, exchange):
    [path] = (real_data / "reference").glob(f"*_{venue}_*")
    cli("import", path, "--exchange", exchange, "--timezone", "+03:00")
    rates = {row["Date"]: float(row["Funding Rate"]) for row in csv.DictReader(path.read_text().splitlines())}
    assert select("SELECT DISTINCT hour(time) FROM funding_rates ORDER BY ALL") == [(0,), (8,), (16,)]
    assert select("SELECT rate FROM funding_rates ORDER BY time") == [(rates[date],) for date in sorted(rates)]


def test_cryptostructs_own_sample_gives_its_published_best_levels(real_data, cli, select):
    cli("import", real_data / "peers/cryptostruct/sample-events.txt", "--symbol", "XRPUSDT", "--contract-size", 0.01)
    best = "FROM book_at('custom', 'XRPUSDT', make_timestamp(1782345116000000)) WHERE level = 1"
    assert select(best) == [("bid", 1, 1.0715, 7300), ("ask", 1, 1.072, 31728)]


def quoted_after_each_update(paths):
    """By time of receipt: the exchange's own best levels as of each depth update's last id."""
    quotes, updates = [], {}
    for line in (line for path in paths for line in gzip.decompress(path.read_bytes()).splitlines()):
        received, text = line.split(None, 1)
        if b"@bookTicker" in text[:40]:
            data = json.loads(text)["data"]
            quotes.append((data["u"], *(float(data[key]) for key in "bBaA")))
        elif b"@depth" in text[:40]:
            updates[int(received.ljust(19, b"0"))] = json.loads(text)["data"]["u"]
    quotes.sort()
    ids = np.array([quote[0] for quote in quotes])
    return {
        time_ns: quotes[np.searchsorted(ids, last_id, "right") - 1][1:]
        for time_ns, last_id in updates.items()
        if ids[0] <= last_id <= ids[-1]
    }


@pytest.mark.parametrize(
    ("names", "exchange", "contract_size"),
    [
        (["spot/btcusdt_20240809.gz", "spot/btcusdt_20240808.gz"], "binance-spot", None),
        (["usdm/btcusdt_20230404.dat.gz"], "binance-um", None),
        (["usdm/btcusdt_20240808.gz"], "binance-um", None),
        (["cm/btcusd_perp_20240808.gz", "cm/btcusd_perp_20240809.gz"], "binance-cm", 100),
    ],
)
def test_the_rebuilt_book_agrees_with_the_exchanges_best_bid_and_ask(
    real_data, db, select, names, exchange, contract_size
):
    paths, warehouse = [real_data / "binance-ws" / name for name in names], Warehouse(db)
    for path in paths:
        warehouse.import_files(path)
    [instrument] = find_instruments(warehouse, "*", exchange)
    quoted = quoted_after_each_update(paths)

    events = np.concatenate(list(read_book_events(warehouse, instrument, 0, 2**42)))
    assert (events["kind"] == BookEventKind.BREAK).sum() == 2  # its two ends
    events = events[np.argmax(events["kind"] == BookEventKind.SNAPSHOT) :]
    levels = events[events["kind"] == BookEventKind.LEVEL]
    sides, best, rebuilt = {BID: {}, ASK: {}}, {BID: 0.0, ASK: 1e9}, {}
    for time_ns, side, price, quantity, is_last in levels[["time_ns", "side", "price", "quantity", "is_last"]].tolist():
        if quantity:
            sides[side][price] = quantity * price / contract_size if contract_size else quantity
            best[side] = price if price * side > best[side] * side else best[side]
        elif sides[side].pop(price, None) and price == best[side]:
            best[side] = (max if side == BID else min)(sides[side])
        if is_last and time_ns in quoted:
            rebuilt[time_ns] = best[BID], sides[BID][best[BID]], best[ASK], sides[ASK][best[ASK]]

    assert len(rebuilt) > 0.9 * len(quoted)
    actual, expected = np.array(list(rebuilt.values())), np.array([quoted[time_ns] for time_ns in rebuilt])
    agrees = np.isclose(actual, expected, rtol=1e-12, atol=0).all(axis=1)
    # Binance's snapshot is only so deep. Beyond it, a level is not known until it next changes.
    snapshot = levels["price"][: np.argmax(levels["is_last"])]
    is_within = (expected[:, 0] >= snapshot.min()) & (expected[:, 2] <= snapshot.max())
    assert agrees[is_within].all()
    assert agrees.mean() > 0.999
    for end_ns, bid, ask in select("SELECT (bucket_ts + 60000) * 1000000, best_bid, best_ask FROM book_1m"):
        assert (bid, ask) == quoted[max(time_ns for time_ns in quoted if time_ns < end_ns)][::2]
