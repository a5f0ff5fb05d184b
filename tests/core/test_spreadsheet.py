import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapehouse.core.spreadsheet import write_csv


def read_back(header, rows):
    text = io.StringIO()
    write_csv(text, header, rows)
    return list(csv.reader(io.StringIO(text.getvalue(), newline="")))


@pytest.mark.parametrize("formula", ["=1+1", "+A1", "-1+1", "@SUM(A1)", "\t=1", " =1"])
def test_a_formula_becomes_text(formula):
    assert read_back([formula], [[formula]]) == [[f"'{formula}"]] * 2


def test_numbers_and_plain_text_are_left_alone():
    assert read_back(["a"], [[-1.5, "-2", "a=b", None, float("nan")]])[1] == ["-1.5", "-2", "a=b", "", ""]


@given(st.lists(st.text('=+-@1a,"\r\n\t ', min_size=1), min_size=1, max_size=4))
def test_no_text_breaks_out_of_its_cell(cells):
    _, row = read_back(["a"], [cells])
    assert len(row) == len(cells)
    assert not any(cell.lstrip().startswith(("=", "@")) for cell in row)
