import json

import pyarrow as pa
import pytest

from tapehouse.warehouse.text import inflating

MIDNIGHT_S = 1_710_892_800  # 2024-03-20


def us(seconds):
    return MIDNIGHT_S * 10**6 + round(seconds * 10**6)


def ns(seconds):
    return us(seconds) * 1000


@pytest.fixture
def book(select):
    """The only instrument's levels, some seconds after midnight."""

    def levels(seconds):
        [(exchange, symbol)] = select("SELECT exchange, symbol FROM instruments")
        return select(
            f"SELECT side, price, quantity FROM book_at('{exchange}', '{symbol}', make_timestamp({us(seconds)}))"
        )

    return levels


def tardis(venue, symbol, columns, *rows):
    lines = (f"{venue},{symbol},{us(seconds - 0.1)},{us(seconds)},{rest}\n" for seconds, rest in rows)
    return f"exchange,symbol,timestamp,local_timestamp,{columns}\n" + "".join(lines)


INCREMENTS = [
    (1, "false,bid,1,1"),
    (2, "true,bid,99,3"), (2, "true,ask,101,1"),
    (3, "false,ask,101,0"), (3, "false,ask,102,4"),
    (9, "true,bid,98,2"), (9.5, "true,ask,103,2"),
    (10, "false,bid,98,5"),
]  # fmt: skip


@pytest.mark.parametrize("part_size", [130, 10**6])
def test_tardis_increments(cli, save, select, book, monkeypatch, part_size):
    monkeypatch.setattr("tapehouse.warehouse.saved_csv.PART_CHARACTERS", part_size)
    monkeypatch.setattr(inflating.read_chunks, "__defaults__", (part_size,))
    cli("import", save("book.csv", tardis("binance-futures", "BTCUSDT", "is_snapshot,side,price,amount", *INCREMENTS)))

    assert [book(seconds) for seconds in (1, 2, 3, 5, 10)] == [
        [],
        [("bid", 99, 3), ("ask", 101, 1)],
        [("bid", 99, 3), ("ask", 102, 4)],
        [],  # Tardis connected again, so what happened before its new snapshot is not known
        [("bid", 98, 5), ("ask", 103, 2)],
    ]
    assert select(f"SELECT is_last FROM book_events WHERE timestamp_ns = {ns(3)} ORDER BY position") == [
        (False,),
        (True,),
    ]


def test_a_tardis_day_runs_to_midnight(cli, save, select):
    cli("import", save("a.csv", tardis("kraken", "X", "is_snapshot,side,price,amount", (86_390, "true,bid,99,3"))))
    assert select("SELECT time::VARCHAR, best_bid FROM book_1m") == [("2024-03-20 23:59:00", 99)]


def test_quotes_do_not_replace_a_deeper_book(cli, save, book):
    columns = ",".join(
        f"{side}[{depth}].{name}" for depth in (0, 1) for side in ("asks", "bids") for name in ("price", "amount")
    )
    cli("import", save("a.csv", tardis("kraken", "X", columns, (1, "101,1,99,2,102,3,,"), (5, "101,1,99,2,,,,"))))
    quotes = save("b.csv", tardis("kraken", "X", "ask_amount,ask_price,bid_price,bid_amount", (2, "7,101,99,8")))
    assert "would replace a deeper book" in cli("import", quotes, status=2).stderr
    assert book(2) == [("bid", 99, 2), ("ask", 101, 1), ("ask", 102, 3)]


@pytest.mark.parametrize(
    ("venue", "symbol", "options", "expected"),
    [
        ("binance-futures", "BTCUSDT", [], ("binance-um", 200, None)),
        ("binance-delivery", "BTCUSD_PERP", [], ("binance-cm", 200 * 100 / 50, 200)),
        ("deribit", "BTC-PERPETUAL", [], ("deribit", 200 / 50, 20)),
        ("bybit", "BTCUSD", [], ("bybit-inverse", 200 / 50, 200)),
        ("okex-swap", "BTC-USDT-SWAP", [], ("okx", 2, 200)),
        ("huobi-dm-swap", "BTC-USD", ["--market", "inverse", "--contract-size", 100], ("huobi-dm-swap", 400, 200)),
    ],
)
def test_tardis_amounts_are_in_each_venues_unit(cli, save, select, venue, symbol, options, expected):
    cli("import", save("t.csv", tardis(venue, symbol, "id,side,price,amount", (5, ",sell,50,200"))), *options)
    assert select("SELECT exchange, quantity, contracts FROM agg_trades WHERE is_buyer_maker") == [expected]


def test_an_unknown_unit_is_not_guessed(cli, save):
    path = save("t.csv", tardis("huobi-dm-swap", "BTC-USD", "id,side,price,amount", (5, ",sell,50,200")))
    assert "may be coin or contracts" in cli("import", path, status=2).stderr


def test_a_tardis_day_keeps_trades_stamped_the_day_before(cli, save, select):
    rows = [(0.05, "1,buy,50,1"), *((1800 * step, f"{step + 1},unknown,50,1") for step in range(1, 48))]
    cli("import", save("t.csv", tardis("binance", "BTCUSDT", "id,side,price,amount", *rows)))
    assert select("SELECT count(*), count(is_buyer_maker) FROM agg_trades") == [(48, 1)]
    assert select("SELECT day::VARCHAR FROM coverage WHERE is_whole_day") == [("2024-03-20",)]


def test_tardis_liquidations_are_no_trades(cli, save, select):
    cli(
        "import",
        save("x_liquidations_BTCUSDT.csv", tardis("bybit", "BTCUSDT", "id,side,price,amount", (5, ",sell,50,2"))),
    )
    assert select("SELECT side, quantity, (SELECT count(*) FROM agg_trades) FROM liquidations") == [("sell", 2, 0)]


def test_a_tardis_ticker_gives_funding_marks_and_open_interest(cli, save, select):
    columns = "funding_timestamp,funding_rate,predicted_funding_rate,open_interest,last_price,index_price,mark_price"
    due, later = us(120), us(28_920)
    rows = (10, f"{due},0.001,,5,,,50"), (50, f"{due},0.002,,6,,,52"), (130, f"{later},0.003,,,,,51")
    cli("import", save("t.csv", tardis("binance-futures", "BTCUSDT", columns, *rows)))
    assert select("SELECT timestamp_ms, rate FROM funding_rates") == [(due // 1000, 0.002)]
    assert select("SELECT open, close FROM mark_prices ORDER BY time") == [(50, 52), (51, 51)]
    assert select("SELECT timestamp_ms, open_interest FROM open_interest") == [(us(300) // 1000, 6)]


def depth(seconds, first, last, bids, **futures):
    data = {"e": "depthUpdate", "E": us(seconds) // 1000, "s": "BTCUSDT", "U": first, "u": last, "b": bids, "a": []}
    return f"{ns(seconds)} {json.dumps({'stream': 'btcusdt@depth', 'data': data | futures})}\n"


def snapshot(seconds, last, bids):
    return f"{ns(seconds)} {json.dumps({'lastUpdateId': last, 'bids': bids, 'asks': []})}\n"


@pytest.mark.parametrize("is_futures", [False, True])
def test_a_binance_stream_is_synchronised_and_its_gaps_are_found(cli, save, select, book, is_futures):
    def update(seconds, previous, last, bids):
        return depth(seconds, last, last, bids, pu=previous) if is_futures else depth(seconds, previous + 1, last, bids)

    lines = [
        update(1, 0, 10, [["97", "9"]]),  # older than the snapshot
        update(2, 10, 20, [["98", "2"]]),  # newer, though it came first
        snapshot(3, 15, [["99", "1"], ["98", "1"]]),
        update(4, 20, 30, [["99", "0"]]),
        update(6, 40, 50, [["96", "1"]]),
        snapshot(7, 35, [["95", "1"]]),  # too old to bridge the gap
        snapshot(8, 60, [["94", "1"]]),
        update(9, 50, 60, [["93", "1"]]),
        update(10, 60, 70, [["92", "1"]]),
    ]
    cli("import", save("stream.txt", "".join(lines)))
    assert select("SELECT exchange FROM instruments") == [("binance-um" if is_futures else "binance-spot",)]
    assert [[price for _, price, _ in book(seconds)] for seconds in (2, 3, 4, 5, 6, 7.5, 10)] == [
        [], [99, 98], [98], [], [], [], [94, 92],
    ]  # fmt: skip
    assert book(3)[1] == ("bid", 98, 2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (depth(2, 11, 20, [["98", "2"]])[:-9], "line 3: the message cannot be read"),
        (depth(2, 11, 20, [["98", "2"]], s="ETHUSDT"), "line 3: the message cannot be read: it is of ETHUSDT"),
        (depth(2, 11, 20, [["98", "two"]]), "lines 1 to 4: a level is not two numbers"),
    ],
)
def test_a_damaged_stream_is_refused_by_line(cli, save, select, line, message):
    path = save("stream.txt", snapshot(0, 5, []) + depth(1, 1, 10, []) + line)
    assert message in cli("import", path, status=2).stderr
    assert select("FROM book_events") == []


def test_a_gap_in_bybits_updates_is_a_break(cli, save, book):
    def message(seconds, kind, update, bids):
        data = {"s": "XRPUSDT", "b": bids, "a": [], "u": update}
        return json.dumps({"topic": "orderbook.500.XRPUSDT", "type": kind, "ts": us(seconds) // 1000, "data": data})

    lines = (
        message(1, "snapshot", 7, [["2", "1"]]),
        message(2, "delta", 8, [["2", "3"]]),
        message(3, "delta", 10, [["2", "4"]]),
    )
    cli("import", save("ob500.data", "\n".join(lines)))
    assert (book(2), book(3)) == ([("bid", 2, 3)], [])


INSTRUMENT = {
    "id": 12, "code": "XRPUSDT", "exchange_code": "bitmex", "type": "perpetual", "ticksize": "1.0E-4",
    "lot_size": "100", "min_order": "100", "multiplier": "0.01", "contract_value": "1", "is_inverse": False,
    "is_quanto": False, "base_underlying_id": 1, "counter_underlying_id": 2,
}  # fmt: skip
UNDERLYINGS = [{"id": 1, "code": "XRP"}, {"id": 2, "code": "USDT"}]
EVENTS = [
    [0, 12, "0", "a", ns(-400), 0, [[1, "1.1", "300", 1], [0, "0.9", "100", 1]], False],
    [1, 12, "a", "b", ns(-300), 0, [[0, "1.0", "200", 1]]],
    [2, 12, "0", "t", ns(-200), 0, [[0, "1.1", "900", "x", ns(-200)]]],
    [6, 12, "0", "q", ns(5), 0, [[0, "1.05", "1", 1]]],
    [2, 12, "t", "u", ns(10), 0, [[1, "1.0", "100", "y", ns(9)]]],
    [7, 12, "0", "m", ns(11), 0, "1.02", None],
    [9, 12, "0", "f", ns(12), 0, ["0.0001", ns(60)]],
    [99, 12, "from a later version"],
    [1, 12, "b", "c", ns(20), 0, [[0, "1.0", "0", 1]]],
    [1, 12, "missed", "e", ns(30), 0, [[0, "0.8", "100", 1]]],
    [0, 12, "0", "g", ns(40), 0, [[0, "0.7", "100", 1]]],
    [5, 12, ns(50), "ERROR", "lost the venue"],
    [1, 12, "g", "h", ns(55), 0, [[0, "0.6", "100", 1]]],
    [0, 12, "0", "i", ns(86_300), 0, [[0, "0.5", "100", 1]]],
    [1, 12, "i", "j", ns(86_410), 0, [[0, "0.4", "100", 1]]],
]


def test_a_cryptostruct_day(cli, save, select, book):
    lines = map(json.dumps, [{"instrument": INSTRUMENT, "underlyings": UNDERLYINGS}, *EVENTS])
    cli("import", save("12_2024-03-20.txt.zst", pa.compress("\n".join(lines).encode(), "zstd", asbytes=True)))

    assert select("SELECT exchange, symbol, market, settlement, tick_size, lot_size FROM instruments") == [
        ("bitmex", "XRPUSDT", "linear", "USDT", 0.0001, 1)
    ]
    assert book(6) == book(0) == [("bid", 1, 2), ("ask", 1.1, 3), ("bid", 0.9, 1)]
    assert [len(book(seconds)) for seconds in (-1, 20, 25, 40, 55, 86_399.9, 86_410)] == [0, 2, 0, 1, 0, 1, 0]
    assert select("SELECT timestamp_ns, quantity, is_buyer_maker FROM agg_trades") == [(ns(9), 1, True)]
    assert select("SELECT rate, (SELECT close FROM mark_prices) FROM funding_rates") == [(0.0001, 1.02)]
    assert select("SELECT time::VARCHAR FROM book_1m ORDER BY time DESC LIMIT 1") == [("2024-03-20 23:59:00",)]


def test_cryptostruct_events_without_a_header_need_master_data(cli, save, book):
    path = save("events.txt", "\n".join(map(json.dumps, EVENTS[:2])))
    assert "no header says what instrument 12 is" in cli("import", path, status=2).stderr
    master = save("master.json", json.dumps({"instruments": [INSTRUMENT], "underlyings": UNDERLYINGS}))
    cli("import", path, "--master-data", master)
    assert book(-300)[0] == ("bid", 1, 2)
