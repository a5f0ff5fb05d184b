import numpy as np
import pytest

from tapehouse.backtest.sql import reuse
from tapehouse.backtest.sql.strategy import SqlStrategy
from tapehouse.trading.reuse import ArrayCache, reusing

MEAN = "avg(close) OVER (ORDER BY time ROWS $n - 1 PRECEDING)"


def strategy(select, folder):
    return SqlStrategy(f"-- param n = 5\n-- param k = 1.0\nSELECT time, 'long' AS side, {select}", "test.sql", folder)


@pytest.mark.parametrize(
    ("select", "is_shared"),
    [
        (f"{MEAN} * $k AS feature_x FROM bars", True),
        ("stddev(close * $k) OVER w AS feature_x FROM bars AS b WINDOW w AS (ORDER BY time ROWS $n PRECEDING)", True),
        (
            "bars.close AS feature_x FROM bars QUALIFY lag(close, $n) OVER (PARTITION BY symbol ORDER BY time) > 100",
            True,
        ),
        (f"close * 2 AS feature_y, {MEAN} + max(feature_y) OVER (ORDER BY time) AS feature_x FROM bars", True),
        (f"{MEAN} AS feature_x FROM bars WHERE close > 100", False),
        (f"{MEAN} AS feature_x FROM (FROM bars WHERE close > 100) AS bars", False),
        ("sum(trade_count) OVER (ORDER BY time ROWS $n PRECEDING) // 2 AS feature_x FROM bars", False),
        ("(max(close * 0 / 0) OVER (ORDER BY time)) IS NULL AS feature_x FROM bars", False),
    ],
)
def test_sharing_windows_changes_no_byte(history, walk, tmp_path, monkeypatch, select, is_shared):
    whole, swept = history(walk(3000)), strategy(select, tmp_path)
    cache, uses, quicker = ArrayCache(2**30), [], SqlStrategy._quicker
    monkeypatch.setattr(SqlStrategy, "_quicker", lambda *_: None)
    monkeypatch.setattr(swept, "_quicker", lambda *all: uses.append(quicker(swept, *all)) or uses[-1])
    times = whole.minutes.time_ms
    for part, n, k in [
        (whole, 5, 1.0),
        (whole, 5, 2.0),
        (whole, 70, 2.0),
        (whole.between(times[9], times[-1]), 5, 1.0),
    ]:
        with reusing(cache):
            [shared] = swept.signals({"n": n, "k": k}, [part], 60_000, None, check=False)
        [plain] = strategy(select, tmp_path).signals({"n": n, "k": k}, [part], 60_000, None)
        assert len(plain) > 0
        np.testing.assert_equal(vars(shared), vars(plain))
    assert [bool(use and reuse.BARS_WITH_WINDOWS in use.sql) for use in uses] == [is_shared] * 4


def test_a_window_is_computed_once_for_each_value_of_its_own_parameters(history, walk, tmp_path, monkeypatch):
    computed, compute = [], reuse._compute
    monkeypatch.setattr(reuse, "_compute", lambda *all: computed.append(all[-1]) or compute(*all))
    one, swept = history(walk(100)), strategy(f"{MEAN} * $k AS feature_x FROM bars", tmp_path)
    with reusing(ArrayCache(2**30)):
        for n, k in [(5, 1.0), (6, 1.0), (5, 2.0), (6, 2.0)]:
            swept.signals({"n": n, "k": k}, [one], 60_000, None)
    assert computed == [{"n": 5}, {"n": 6}]


def test_two_spans_of_one_length_share_no_window(history, tmp_path):
    whole, swept = history(range(1, 8)), strategy(f"{MEAN} AS feature_x FROM bars", tmp_path)
    times = whole.minutes.time_ms
    with reusing(ArrayCache(2**30)):
        tables = swept.signals({"n": 2}, [whole.between(times[0], times[3]), whole.between(*times[3::3])], 60_000, None)
    assert [table.columns["feature_x"].tolist() for table in tables] == [[1, 1.5, 2.5], [4, 4.5, 5.5]]
