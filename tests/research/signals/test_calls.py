import json

import pandas as pd
import pytest

from tapehouse.core.errors import InputError
from tapehouse.research.signals.calls import Call, merge_calls, read_calls

NOON_MS = 1_705_320_000_000  # 2024-01-15 12:00 UTC
CALLS = [
    Call(NOON_MS, "BTCUSDT", 1, "alpha", ("a",), 42000.5, 42100.25),
    Call(NOON_MS + 90_000, "ETHUSDT", -1, "beta", ("b",)),
]
ITEMS = [
    {
        "id": "b",
        "channel": "beta",
        "symbol": "ETHUSDT",
        "direction": "short",
        "ts": NOON_MS + 90_000,
        "raw": {"a": [1]},
    },
    {"id": "a", "channel": "alpha", "symbol": "BTCUSDT", "direction": "long", "ts": NOON_MS}
    | {"entryFromPrice": 42100.25, "entryToPrice": 42000.5, "raw": 3},
]
SAVED = {
    "items.json": json.dumps(ITEMS),
    "plain.csv": "id,channel,time,symbol,side,zone_low,zone_high\n"
    "a,alpha,2024-01-15 12:00,BTCUSDT,long,42000.5,42100.25\nb,beta,2024-01-15T12:01:30Z,ETHUSDT,short,,\n",
    "sheet.csv": "\ufeffMy calls\r\n\r\nID;Channel;Date;Time;Pair;Direction;Entry from;Entry to\r\n"
    "a;alpha;15.01.2024;12:00;#btc/usdt;BUY;42000,5;42100,25\r\n;;;;;;;\r\n"
    "b;beta;15.01.2024;12:01:30; ethusdt ;Sell;;\r\n",
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(tmp_path, name):
    (path := tmp_path / name).write_bytes(SAVED[name].encode())
    assert read_calls(path) == CALLS


def test_lists_and_frames():
    frame = pd.DataFrame(ITEMS)
    indexed = frame.set_index(pd.to_datetime(frame.pop("ts"), unit="ms", utc=True).dt.tz_convert("Asia/Tokyo"))
    assert read_calls(ITEMS) == read_calls(pd.DataFrame(ITEMS)) == read_calls(indexed) == CALLS


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "time,symbol,side\n2024-01-01,X,long\n\n2024-01-02,X,up\n", "line 4: side 'up'"),
        ("a.csv", "time,symbol,side\n2024-01-01,,long\n", "line 2: an empty symbol"),
        ("a.csv", "time,symbol,side\n2024-01-01,*USDT,long\n", "line 2: symbol"),
        ("a.csv", "time,symbol,side\n01/02/2024 10:00,X,long\n", "--date-order"),
        ("a.csv", "time,symbol,side,zone_low\n2024-01-01,X,long,-4\n", "line 2: zone_low '-4'"),
        ("a.csv", "time,symbol\n2024-01-01,X\n", "no side column"),
        ("a.json", json.dumps([ITEMS[0], ITEMS[1] | {"ts": "soon"}]), "row 2: ts 'soon'"),
        ("a.json", json.dumps([ITEMS[0], {"symbol": "X", "direction": "long"}]), "row 2: an empty ts"),
        ("a.json", json.dumps([ITEMS[0], 7]), "row 2"),
        ("a.json", "{}", "array"),
        ("a.json", "[]", "0 signals"),
        ("a.json", "[{", "not valid JSON"),
    ],
    ids=range(12),
)
def test_a_bad_row_is_named(tmp_path, name, text, message):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_calls(path)


def test_posts_within_an_hour_of_the_first_are_one_signal_with_its_zone():
    posts = [(0, 1, 5.0), (30, -1, 6.0), (60, 1, 7.0), (61, 1, 8.0)]
    calls = [Call(minute * 60_000, "X", side, "", (str(minute),), zone, zone) for minute, side, zone in posts]
    merged = [(call.ids, call.zone_low) for call in merge_calls(calls, 60)]
    assert merged == [(("0", "60"), 5), (("30",), 6), (("61",), 8)]
