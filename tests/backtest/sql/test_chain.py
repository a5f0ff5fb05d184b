"""The short cuts for a query whose steps run in order of time."""

from dataclasses import replace

import numpy as np
import pytest

from tapehouse.backtest.sql.check import LookAheadCheck
from tapehouse.backtest.sql.rows import SignalQuery
from tapehouse.backtest.sql.strategy import SqlStrategy
from tapehouse.core.errors import LookAheadError, StrategyError

BY_TIME = "WINDOW w AS (ORDER BY time)"
LATE_SHIFT = "time - to_minutes((time > '2024-03-10')::INT)"


@pytest.mark.parametrize(
    "rows",
    [
        f"SELECT time, lag(close) OVER w AS x FROM bars {BY_TIME}",
        f"SELECT time, lag(close, 2500, 7) OVER w + lag(close, -3) OVER w AS x FROM bars {BY_TIME}",
        f"SELECT time, lag(if(close > 100, close, NULL) IGNORE NULLS) OVER w AS x FROM bars {BY_TIME}",
        f"SELECT time, stddev(close) OVER (w ROWS BETWEEN 300 PRECEDING AND 2 PRECEDING) AS x FROM bars {BY_TIME}",
        f"SELECT time, sum(close) OVER w - median(close) OVER (w ROWS 9 PRECEDING) AS x FROM bars {BY_TIME}",
        f"""SELECT time, avg(y) OVER (w ROWS 40 PRECEDING) - lag(y) OVER w AS x FROM (
                SELECT *, avg(close) OVER (w RANGE INTERVAL 1 HOUR PRECEDING) AS y FROM bars WHERE volume > 2 {BY_TIME}
            ) {BY_TIME}""",
        f"""WITH first AS MATERIALIZED (SELECT *, first(close) OVER (w ROWS 5 PRECEDING) AS y FROM bars {BY_TIME})
            SELECT time, lag(y) OVER (PARTITION BY symbol ORDER BY bucket_ts) AS x FROM first""",
    ],
)
def test_leaving_out_the_sort_changes_no_byte(signals, history, walk, monkeypatch, rows):
    query, long = f"SELECT time, 'long' AS side, x AS feature_x FROM ({rows})", history(walk(130_000))
    used, run = [], SignalQuery.run
    monkeypatch.setattr(SignalQuery, "run", lambda self, quicker=None: used.append(quicker) or run(self, None, quicker))
    unsorted = signals(query, long, check=False)
    assert len(used) == 1 and used[0]
    monkeypatch.setattr(SqlStrategy, "_quicker", lambda *_: None)
    np.testing.assert_equal(vars(unsorted), vars(signals(query, long, check=False)))


@pytest.mark.parametrize(
    ("function", "exclusion", "expected"),
    [("rank()", "", [1, 2, 3, 4]), ("sum(close)", "TIES", [1, 3, 5, 7]), ("sum(close)", "GROUP", [np.nan, 1, 2, 3])],
)
def test_a_window_that_sees_ties_keeps_its_sort(signals, history, function, exclusion, expected):
    frame = f"ORDER BY time ROWS 1 PRECEDING {exclusion and 'EXCLUDE'} {exclusion}"
    query = f"SELECT time, 'long' AS side, {function} OVER ({frame}) AS quantity FROM bars"
    np.testing.assert_equal(signals(query, history([1, 2, 3, 4]), check=False).columns["quantity"], expected)


def test_rows_that_may_be_out_of_order_are_still_sorted(signals):
    query = f"SELECT time, 'long' AS side, lag(close) OVER w AS quantity FROM ({{}}) {BY_TIME}"
    for rows in ("FROM bars ORDER BY close DESC", "FROM bars WHERE close > 5 UNION ALL FROM bars WHERE close <= 5"):
        np.testing.assert_equal(signals(query.format(rows)).columns["quantity"], [np.nan, *range(1, 10)])


@pytest.mark.parametrize(
    "later",
    [
        "SELECT *, lead(close) OVER w AS x FROM bars",
        "SELECT *, lag(close, -1) OVER w AS x FROM bars",
        "SELECT *, lag(close, $shift) OVER w AS x FROM bars",
        "SELECT *, lag(close, 1 - 2) OVER w AS x FROM bars",
        "SELECT *, sum(close) OVER (w ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING) AS x FROM bars",
        "SELECT *, lag(close) OVER (ORDER BY time DESC) AS x FROM bars",
        "SELECT *, row_number(ORDER BY time DESC) OVER (w ROWS BETWEEN 9 PRECEDING AND 99 FOLLOWING) AS x FROM bars",
        "SELECT *, percent_rank() OVER w AS x FROM bars",
        "SELECT *, (SELECT count(*) FROM bars) AS x FROM bars",
        "SELECT bars.*, x FROM bars, (SELECT count(*) AS x FROM bars)",
        f"SELECT {LATE_SHIFT} AS time, close AS x FROM bars",
        f"SELECT * REPLACE ({LATE_SHIFT} AS time), close AS x FROM bars",
        f"SELECT {LATE_SHIFT} AS earlier, close AS x FROM bars",
    ],
)
def test_any_other_query_is_cut_late_too(signals, history, walk, later):
    """Its leak is only in the last week of 110,000 bars, on the second instrument."""
    renamed = "(time, x)" if "earlier" in later else ""
    query = f"""
        -- param shift = -1
        SELECT time, 'long' AS side, if(time > '2024-03-10', x, 0) AS feature_x FROM ({later} {BY_TIME}) AS t{renamed}
        WHERE minute(time) = 5
    """
    with pytest.raises(LookAheadError, match="BBB signal at 2024-03"):
        signals(query, history(walk(500)), history(walk(110_000), "BBB"))


@pytest.mark.parametrize(("side", "sign"), [("long", 1), ("short", -1)])
def test_a_filter_of_the_trades_that_will_lose_is_refused(signals, history, walk, side, sign):
    query = f"""
        SELECT time, '{side}' AS side FROM bars {BY_TIME}
        QUALIFY minute(time) = 5 AND coalesce({sign} * (lead(close, 10) OVER w / close - 1), 0) > -0.01
    """
    with pytest.raises(LookAheadError, match=r"signal at 2024-01-01 00:05 .* depending on the prices after its bar"):
        signals(query, history(walk(20_000)))


def test_a_chain_that_looks_only_back_is_cut_early_on_one_instrument(signals, history, walk, monkeypatch):
    cuts, enforce = [], LookAheadCheck.enforce
    monkeypatch.setattr(LookAheadCheck, "enforce", lambda self, **how: cuts.append(how) or enforce(self, **how))
    query = f"-- param n = 2\nSELECT time, 'long' AS side FROM bars {BY_TIME} QUALIFY close > lag(close, $n) OVER w"
    closes = [walk(300, seed) for seed in range(3)]
    tables = signals(query, *(history(own, f"S{number}") for number, own in enumerate(closes)))
    assert [table.bar.tolist() for table in tables] == [
        (np.flatnonzero(own[2:] > own[:-2]) + 2).tolist() for own in closes
    ]
    assert cuts == [{"cuts_late": False}]


def test_an_error_shows_the_query_as_it_was_written(signals):
    query = f"SELECT time, 'long' AS side,\nlag(('x' || close)::INT) OVER w AS quantity FROM bars {BY_TIME}"
    with pytest.raises(StrategyError, match=r"LINE 2: lag\(\('x' \|\| close\)::INT"):
        signals(query)


@pytest.mark.parametrize(
    ("partition", "expected"), [("PARTITION BY symbol", [[1, 3], [10, 30]]), ("", [[11, 33], [11, 33]])]
)
def test_a_window_sees_other_symbols_unless_it_is_partitioned(signals, history, partition, expected):
    query = f"SELECT symbol, time, 'long' AS side, sum(close) OVER ({partition} ORDER BY time) AS quantity FROM bars"
    tables = signals(query, history([1, 2], "A"), history([10, 20], "B"))
    assert [table.columns["quantity"].tolist() for table in tables] == expected


def test_rows_that_were_grouped_are_sorted_again(signals, history):
    grouped = "SELECT time, max(close) AS top FROM bars GROUP BY time"
    query = f"SELECT time, 'long' AS side, lag(top) OVER w AS quantity FROM ({grouped}) {BY_TIME}"
    table = signals(query, history(range(1, 130_001)), check=False)
    np.testing.assert_equal(table.columns["quantity"][1:], np.arange(1, 130_000))


def test_a_partition_by_symbol_spans_its_exchanges(signals, history):
    here, there = history([1, 2]), history([10, 20])
    there = replace(there, instrument=replace(there.instrument, exchange="okx"))
    total = "sum(close) OVER (PARTITION BY symbol ORDER BY time)"
    tables = signals(f"SELECT exchange, symbol, time, 'long' AS side, {total} AS quantity FROM bars", here, there)
    assert [table.columns["quantity"].tolist() for table in tables] == [[11, 33], [11, 33]]
