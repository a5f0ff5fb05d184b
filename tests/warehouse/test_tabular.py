from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapehouse.core.errors import InputError
from tapehouse.warehouse.tabular import TIME_NAMES, parse_parts, parse_table, read_table

COLUMNS = {"time": TIME_NAMES, "price": ("px",), "note": ()}
NOON_US = 1_710_936_000_000_000  # 2024-03-20 12:00 UTC


def table(text, **options):
    return parse_table(text if isinstance(text, bytes) else text.encode(), "a.csv", COLUMNS, **options)


def test_an_accent_reads_the_same_as_one_character_or_two():
    read = table("time,price,note,Re\u0301gion\n1710936000,1,caf\u00e9,a\n1710936060,1,cafe\u0301,b\n")
    assert read.text("note").to_pylist() == ["caf\u00e9", "caf\u00e9"]
    assert read.headings[-1] == "R\u00e9gion"


@pytest.mark.parametrize(
    "text",
    [
        "time,price\n1710936000,1234.5\n1710936060,7\n",
        "My prices\n\nPX (USD);Time\r\n1.234,5;1710936000\r\n;\r\n  \r\n7;1710936060",
        'time, price\n1710936000, "1,234.50"\n# a remark, with, commas\n1710936060, 7,\nTotal,1241.5\n',
        "\ufeffsep=|\nTIMESTAMP|Price|other\n1710936000|1 234,5\nTIMESTAMP|Price|other\n1710936060|7|x\n",
        "time\tprice\r1710936000\t$1234.5\r1710936060\t7\r".encode("utf-16"),
        "Préço\ntime,price,unread\n1710936000,1234.5,é\n1710936060,7,\n".encode("latin-1"),
        "Date,Time,Price\n2024.03.20,12:00,1234.5\n2024.03.20,12:01,7\n",
        "1710936000,1234.5\n1710936060,7\n",
    ],
)
def test_a_table_as_people_save_it(text):
    rows = table(text, headerless=[("time", "price")])
    assert rows.times_us("time").tolist() == [NOON_US, NOON_US + 60_000_000]
    assert rows.numbers("price").tolist() == [1234.5, 7]


@pytest.mark.parametrize(
    "cell",
    [
        *("1710936000", "1710936000000", "1710936000000000", "1710936000000000999", "1710936000000.0", "45371.5"),
        *("2024-03-20 12:00", "2024-03-20T12:00:00.000Z", "2024-03-20 17:30:00+0530", "2024-03-20 07:00 UTC-5"),
        *("20/03/2024 12:00", "3/20/24 12:00:00 PM", "20.03.2024 12:00", "20 Mar 2024 12:00", "Mar 20, 2024, 12:00"),
        *("2024/03/20 12:00:00", "2024-03-20D12:00:00.000000000", "Wed, 20 Mar 2024 12:00:00 GMT"),
    ],
)
def test_spellings_of_one_instant(cell):
    assert table(f"time;price\n{cell};1\n").times_us("time").tolist() == [NOON_US]


@given(
    st.lists(st.datetimes(datetime(2010, 1, 1), datetime(2060, 1, 1)), min_size=1, max_size=5),
    st.sampled_from([("%d/%m/%Y %H:%M:%S.%f", "dmy"), ("%m-%d-%y %I:%M:%S,%f %p", "mdy"), ("%d %B %Y %X.%f", None)]),
)
def test_dates_read_back_as_written(moments, spelling):
    pattern, order = spelling
    rows = table("time;price\n" + "".join(f"{moment.strftime(pattern)};1\n" for moment in moments))
    expected = [(moment - datetime(1970, 1, 1)) // timedelta(microseconds=1) for moment in moments]
    assert rows.times_us("time", date_order=order).tolist() == expected


@given(st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_read_back_as_written(cents, marks):
    written = (f"{cent / 100:,.2f}".translate(str.maketrans(",.", marks)) for cent in cents)
    rows = table("time;price\n" + "".join(f"1;{number}\n" for number in written))
    assert rows.numbers("price").tolist() == [cent / 100 for cent in cents]


def test_zones_come_from_the_cell_then_the_caller_then_the_heading():
    rows = table("Time (UTC+8),price\n2024-03-20 20:00,1\n2024-03-20 12:00Z,1\n")
    assert rows.times_us("time").tolist() == [NOON_US, NOON_US]
    assert rows.times_us("time", "Europe/Berlin").tolist() == [NOON_US + 7 * 3_600_000_000, NOON_US]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title\n\ntime,price\n\n01/02/2024,1\n", "line 5: time '01/02/2024' may be day/month or month/day"),
        ("time,price\n13/02/2024,1\n02/13/2024,1\n", "line 3: time '02/13/2024' is not a time"),
        ("time,price\n2024-03-20 12:00 EST,1\n", "line 2: time '2024-03-20 12:00 EST' is not a time"),
        ("time,price\nMarch 2024,1\n", "line 2: time 'March 2024' is not a time"),
        ("time,price\n1.71094E+12,1\n", "line 2: time '1.71094E\\+12' has lost its last digits"),
        ("time,price\n17,1\n", "line 2: time '17' is not an epoch time"),
        ("Local time,price\n2024-03-20 12:00,1\n", "'Local time' is not in UTC"),
        ("time;price\n1710936000;1,234\n", "line 2: price '1,234' may hold a decimal or a thousands comma"),
        ('time,price,note\n1710936000,1,"two\nlines"\n1710936000,x\n', "line 4: price 'x' is not a number"),
        ('time,price,note\n1710936000,1,"open\n1710936060,1,x\n', "line 2: a quote is opened and never closed"),
        ("time,price\n1710936000,1\n1710936000\n", "line 3: an empty price is not a number"),
        ("time,price\n1710936000,inf\n", "line 2: price 'inf' is not a finite number"),
        ("time,price\n1710936000,1,5\n", "line 2: there are more values than the 2 columns"),
        ("time,price,Price\n1710936000,1,2\n", "'price' and 'Price' go by one name"),
        ("a,b\n1,2\n", "has no header"),
        ("\n", "is empty"),
        (b"PAR1 cut short", "is damaged"),
    ],
)
def test_what_is_unclear_is_named(text, message):
    with pytest.raises(InputError, match=f"a.csv.*{message}"):
        rows = table(text)
        rows.times_us("time"), rows.numbers("price")


def test_an_hour_that_happens_twice_is_refused():
    with pytest.raises(InputError, match=r"line 2.*skip or repeat"):
        table("time,price\n2024-10-27 02:30,1\n").times_us("time", "Europe/Berlin")


def test_text_in_another_encoding_is_refused_where_it_is_read():
    with pytest.raises(InputError, match=r"line 2.*not UTF-8"):
        table("time,note\n1,café\n".encode("latin-1")).text("note")


@given(st.integers(1, 40))
def test_long_text_is_read_in_parts_with_the_same_rows_and_lines(chunk_size):
    data = ("title\ntime,price,note\n" + "".join(f'1,{row},"é\n{row}"\n' for row in range(30))).encode()
    chunks = [data[at : at + chunk_size] for at in range(0, len(data), chunk_size)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tapehouse.warehouse.saved_csv.PART_CHARACTERS", 60)
        parts = list(parse_parts(chunks, "a.csv", COLUMNS))
    rows = [(part.place(row), note) for part in parts for row, note in enumerate(part.text("note").to_pylist())]
    assert len(parts) > 1
    assert rows == [(f"line {3 + 2 * row}", f"é\n{row}") for row in range(30)]


def test_parquet_keeps_its_types(tmp_path):
    columns = {"Date": [datetime(2024, 3, 20, 12, tzinfo=UTC)], "px": pa.array([0.1], pa.float32())}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    rows = read_table(tmp_path / "a.parquet", COLUMNS)
    assert (rows.times_us("time").tolist(), rows.numbers("price").tolist()) == ([NOON_US], [0.1])
