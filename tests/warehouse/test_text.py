import gzip
import zipfile
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapehouse.core.errors import DataError
from tapehouse.warehouse.columns import join
from tapehouse.warehouse.text import inflating, table
from tapehouse.warehouse.text.table import Field, TextTable
from tests.warehouse.servers import write_packed

FIELDS = {
    "timestamp_ms": Field("time", "TIME"),
    "size": Field("size", "NUMBER"),
    "id": Field("id", "INTEGER"),
    "is_sell": Field("side", "IS_SELL"),
}
CLEAN = "time,note,size,id,side\n1704067200000,a,1.5,7,Sell\n1704067200001,b,2e-3,8,Buy\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")

    def read_text(text, name="a.csv"):
        columns = join(*TextTable(write_packed(folder / name, text)).read(FIELDS))
        return {key: values.tolist() for key, values in columns.items()}

    return read_text


decimals = st.builds(
    lambda digits, power, form, zeros: form(digits, power, zeros),
    st.integers(-(10**15) + 1, 10**15 - 1),
    st.integers(0, 14),
    st.sampled_from(
        [
            lambda digits, power, zeros: f"{digits}e-{power}",
            lambda digits, power, zeros: f"{abs(digits) // 10**power}.{abs(digits) % 10**power:0{power}}{'0' * zeros}",
        ]
    ),
    st.integers(0, 12),
)


@given(st.lists(decimals, min_size=1, max_size=40))
def test_numbers_of_up_to_15_digits_are_those_that_python_reads(read, numbers):
    text = "time,size,id,side\n" + "".join(f"1704067200000,{number},1,buy\n" for number in numbers)
    assert read(text)["size"] == [float(number) for number in numbers]


@given(st.lists(st.integers(1, 18).flatmap(lambda digits: st.integers(1 - 10**digits, 10**digits - 1)), min_size=1))
def test_whole_numbers_of_any_length_are_exact(read, numbers):
    assert (
        read("time,size,side,id\n" + "".join(f"1704067200000,1,buy,{number}\n" for number in numbers))["id"] == numbers
    )


@given(st.lists(st.text(st.characters(exclude_characters=',"\n', codec="utf-8"), max_size=20), min_size=1))
def test_cells_that_are_passed_over_may_hold_any_text(read, notes):
    rows = "".join(f"1704067200000,{note},1,{id},sell,{note}\n" for id, note in enumerate(notes))
    assert read("time,note,size,id,side,last\n" + rows)["id"] == list(range(len(notes)))


@pytest.mark.parametrize("place", range(1, 10))
@pytest.mark.parametrize("stray", "/:?xÿ")
def test_a_stray_character_anywhere_in_a_long_number_is_refused(read, place, stray):
    with pytest.raises(DataError, match="not a whole number"):
        read(f"time,size,id,side\n1704067200000,1,{'1' * place}{stray}{'1' * 9},buy\n")


@given(st.floats(1e-30, 1e30))
def test_longer_numbers_are_right_to_their_last_bits(read, number):
    assert read(f"time,size,id,side\n1704067200000,{number!r},1,buy")["size"] == [
        pytest.approx(number, rel=5e-16, abs=0)
    ]


@given(st.datetimes(datetime(2010, 1, 1), datetime(2100, 1, 1), timezones=st.just(UTC)))
def test_every_spelling_of_a_time_gives_the_same_instant(read, moment):
    us = (moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)
    spellings = [
        us,
        us * 1000,
        f"{us // 10**6}.{us % 10**6:06}",
        f"{us // 1000}.{us % 1000:03}",
        f"{moment:%Y-%m-%dD%H:%M:%S.%f}000",
        f"{moment:%Y-%m-%dT%H:%M:%S.%f}Z",
    ]
    columns = read("time,size,id,side\n" + "".join(f"{time},1,1,buy\n" for time in spellings))
    assert columns["timestamp_ms"] == [us // 1000] * 6
    assert columns["microseconds"] == [us % 1000] * 6


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "My trades,,,,\n\n" + CLEAN.upper().replace("\n", "\n,,,,\n\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    ],
)
def test_a_file_saved_again_reads_the_same(read, text):
    columns = read(text)
    assert columns["timestamp_ms"] == [1704067200000, 1704067200001]
    assert (columns["size"], columns["id"], columns["is_sell"]) == ([1.5, 0.002], [7, 8], [True, False])


@given(st.integers(5, 70), st.integers(1, 7), st.sampled_from(["a.csv", "a.csv.gz", "a.zip"]))
def test_the_sizes_of_chunks_and_batches_change_nothing(read, chunk_bytes, batch_rows, name):
    text = "time,size,id,side\n" + "".join(f"{1704067200000 + n},{n}.25,{n},buy\n" for n in range(30))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "BATCH_ROWS", batch_rows)
        patch.setattr(table, "read_chunks", lambda path, size=chunk_bytes: inflating.read_chunks(path, size))
        assert read(text, name)["size"] == [n + 0.25 for n in range(30)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1704067200002,c,1.2.3,9,Buy", "line 4: size is '1.2.3', not a number"),
        ("1.70407E+12,c,1,9,Buy", "line 4: time is '1.70407E\\+12', not a time"),
        ("2024-13-01 00:00:00,c,1,9,Buy", "not a time"),
        ("1704067200002,c,1,,Buy", "id is '', not a whole number"),
        ("1704067200002,c,1,9,unknown", "side is 'unknown', not a side"),
        ('1704067200002,c,"1,009",1,Buy', "line 4: a cell holds the separator"),
        ("1704067200002,c,1", "line 4: the row ends early"),
    ],
)
def test_a_bad_row_is_named_by_its_line(read, row, message):
    with pytest.raises(DataError, match=message):
        read(CLEAN + row)


@given(st.binary(max_size=60) | st.text('0123456789,.-+eE"\r\n :TZbs', max_size=60).map(str.encode))
def test_any_bytes_are_read_or_refused(read, tail):
    try:
        assert read(CLEAN.encode() + tail)["id"][:2] == [7, 8]
    except DataError as error:
        assert "a.csv, line" in str(error)


def test_a_file_of_many_symbols_is_split_in_order(tmp_path):
    text = "time,name,size\n" + "".join(f"{1704067200000 + n},{['AB', 'BA', 'C'][n % 3]},{n}\n" for n in range(9))
    split = partial(TextTable(write_packed(tmp_path / "a.csv", text)).read_by_symbol, {"size": FIELDS["size"]}, "name")
    sizes = {symbol: columns["size"].tolist() for symbol, columns in split(()).items()}
    assert sizes == {"AB": [0, 3, 6], "BA": [1, 4, 7], "C": [2, 5, 8]}
    assert list(split(["C"])) == ["C"]


@pytest.mark.parametrize("name", ["a.zip", "a.csv.gz"])
@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_damage_is_found(tmp_path, name, damage):
    file = write_packed(tmp_path / name, np.random.default_rng(1).integers(48, 58, 50_000, np.uint8).tobytes())
    data = bytearray(file.read_bytes())
    data[9000] ^= 1
    file.write_bytes(data if damage == "flipped" else file.read_bytes()[:9000])
    with pytest.raises(DataError, match=f"{name} is damaged"):
        list(inflating.read_chunks(file))


def test_a_bomb_is_refused_before_it_is_inflated(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(bytes(2**22)) * 250)
    inflated = 0
    with pytest.raises(DataError, match="inflates past the limit"):
        for chunk in inflating.read_chunks(tmp_path / "a.gz"):
            inflated += len(chunk)
    assert inflated < 2**27
    with pytest.raises(DataError, match="inflates past the limit"):
        next(inflating.read_chunks(write_packed(tmp_path / "a.zip", bytes(2**26 + 1))))


def test_a_member_held_twice_is_read_once(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("some/long/path/a.csv", CLEAN)
        archive.writestr("a.csv", CLEAN)
    assert b"".join(inflating.read_chunks(tmp_path / "a.zip")) == CLEAN.encode()
