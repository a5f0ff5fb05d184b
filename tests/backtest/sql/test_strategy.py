import pickle
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tapehouse.backtest.sql.strategy import SqlStrategy
from tapehouse.core.errors import InputError, LookAheadError, StrategyError
from tapehouse.trading.orderflow_settings import Regime


def built_in(name):
    return (files("tapehouse.strategies") / name).read_text(encoding="utf-8")


def test_the_header_declares_typed_parameters_and_a_warm_up(tmp_path):
    text = """\ufeff-- A table of contents = prose, and so is R = reward.\r
        -- param fast = 60   -- bars
        --PARAM share=0.5
        -- param kind = 'two words'
        -- param is_on = true
        -- warm-up = 2 * $fast + 1
        SELECT time, 'long' AS side FROM bars; -- é;"""
    strategy = SqlStrategy(text, "test.sql", tmp_path)
    assert strategy.parameters == {"fast": 60, "share": 0.5, "kind": "two words", "is_on": True}
    assert strategy.warmup_bars({"fast": 10}) == 21
    assert SqlStrategy(built_in("sma_cross.sql"), "sma", tmp_path).warmup_bars({"fast": 9, "slow": 5}) == 9


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("-- warmpu = 5", "line 1: cannot read.*-- warmup = 240"),
        ("-- warmup 5", "cannot read"),
        ("-- params fast = 5", "cannot read.*-- param fast"),
        ("-- table scores = scores.csv", "cannot read.*by time"),
        ("-- param slow = 1\n-- warmup = slwo", "Did you mean 'slow'"),
        ("-- param a = 1\n-- param A = 2", "line 2.*repeats"),
        ("-- table bars = bars.csv by time", "Rename it"),
        ("-- table scores = absent.csv by time", "there is no file"),
    ],
)
def test_a_wrong_header_is_named(signals, header, message):
    with pytest.raises(StrategyError, match=message):
        signals(f"{header}\nSELECT time, 'long' AS side FROM bars")


def test_rows_come_in_any_order_and_repeats_count_once(signals):
    table = signals(
        """
        -- param stop = 2
        SELECT time AS "Time", CASE close WHEN 7 THEN 'SHORT' WHEN 3 THEN 'long' WHEN 9 THEN 'flat' END AS side,
               if(close = 3, $stop, NULL) AS stop_pct, close > 5 AS feature_late, nullif(side, 'flat') AS feature_tag
        FROM bars, range(2) ORDER BY time DESC; -- done;
        """,
        stop=1.5,
    )
    assert table.bar.tolist() == [2, 6, 8]
    assert table.side.tolist() == [1, -1, 0]
    np.testing.assert_equal(table.columns["stop_pct"], [1.5, np.nan, np.nan])
    assert table.columns["feature_late"].tolist() == [0, 1, 1]
    assert table.columns["feature_tag"].tolist() == ["long", "SHORT", None]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("time, if(close = 4, 'buy', 'long') AS side", r"row at 2024-01-01 00:03 \(side 'buy'\) has an unknown side"),
        ("time, unnest(['long', 'short']) AS side", "row at 2024-01-01 00:00.*differ in side"),
        ("time, 'long' AS side, unnest([1, 2]) AS quantity", "row at 2024-01-01 00:00.*differ in quantity"),
        ("time + INTERVAL 30 SECOND AS time, 'long' AS side", "row at 2024-01-01 00:00:30.*no bar opens"),
        ("time + INTERVAL 1 MINUTE AS time, 'long' AS side", "row at 2024-01-01 00:10.*no bar opens"),
        ("NULL::TIMESTAMP AS time, 'long' AS side", "has no time"),
        ("bucket_ts AS time, 'long' AS side", "returns time as BIGINT"),
        ("time, 'long' AS side, 1 AS stop_los", "unknown column 'stop_los'. Did you mean 'stop_loss'"),
        ("time, 'long' AS side, 'a' AS quantity", "must be a number"),
        ("time, 'long' AS side, 5 - close AS quantity", "row at 2024-01-01 00:05.*negative quantity"),
        ("time, 'long' AS side, 1 / (close - 2) AS limit_price", "row at 2024-01-01 00:01.*infinite limit_price"),
        ("time, 'long' AS side, -1 AS weight", "against the sign"),
        ("time, 'long' AS side, 'BBB' AS symbol", "'BBB'.*outside this run, which has AAA"),
        ("time, 'long' AS side, 'flat' AS side", "two columns named 'side'"),
        ("time", "must return the column side"),
        ("'long' AS side", "must return the column time"),
        ("time, $fast AS side", r"\$fast, which it does not declare"),
        ("time,\nclse AS side", r"(?s)test.sql: Binder Error.*clse.*close.*LINE 2"),
    ],
)
def test_a_wrong_row_or_column_is_named(signals, columns, message):
    with pytest.raises(StrategyError, match=message):
        signals(f"SELECT {columns} FROM bars")


def test_features_are_computed_only_if_named(signals, history, walk, monkeypatch):
    one = history(walk(100))
    table = signals(
        "SELECT time, 'long' AS side, cvd_5m AS feature_cvd, regime AS feature_regime, sell_volume AS feature_sold "
        "FROM (SELECT * FROM bars) WHERE book_imbalance IS NULL AND NOT coalesce(is_liq_vacuum, false)",
        one,
    )
    volume = one.minutes.volume
    assert table.columns["feature_cvd"][50] == pytest.approx(0.5 * volume[46:51].sum())
    assert table.columns["feature_sold"].tolist() == (0.25 * volume).tolist()
    assert table.columns["feature_regime"].tolist() == [Regime(code).name for code in one.features(60_000)["regime"]]

    monkeypatch.setattr(type(one), "features", lambda *_: pytest.fail("no feature is used"))
    assert len(signals("-- not cvd_5m\nSELECT time, 'long' AS side FROM (SELECT * FROM bars)", one)) == 100


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 99), st.integers(2, 9), st.integers(10, 40))
def test_the_sma_cross_agrees_with_whole_number_arithmetic(signals, history, walk, seed, fast, slow):
    cents = np.rint(100 * walk(400, seed)).astype(int)
    table = signals(built_in("sma_cross.sql"), history(cents / 100), fast=fast, slow=slow)
    is_up = {end: cents[end + 1 - fast : end + 1].sum() * slow > cents[end + 1 - slow : end + 1].sum() * fast
             for end in range(slow - 1, 400)}  # fmt: skip
    crosses = [(end, 1 if is_up[end] else -1) for end in range(slow, 400) if is_up[end] != is_up[end - 1]]
    assert [row for row in zip(table.bar, table.side, strict=True) if row[0] >= slow] == crosses


def test_momentum_holds_the_strongest_long_and_the_weakest_short(signals, history):
    steps = np.arange(12)
    symbols = history(100 + steps, "UP"), history(100 + 0 * steps, "FLAT"), history(100 - steps, "DOWN")
    up, flat, down = signals(built_in("momentum.sql"), *symbols, lookback_bars=4, rebalance_bars=3)
    assert up.bar.tolist() == flat.bar.tolist() == down.bar.tolist() == [5, 8, 11]
    assert [set(table.columns["weight"]) for table in (up, flat, down)] == [{0.5}, {0}, {-0.5}]
    assert [set(table.side) for table in (up, flat, down)] == [{1}, {0}, {-1}]


def test_a_query_for_one_instrument_runs_on_each_but_a_portfolio_must_name_symbols(signals, history):
    rising, falling = history([1, 2, 3], "A"), history([3, 2, 1], "B")
    tables = signals(
        "SELECT time, 'long' AS side FROM bars QUALIFY close > lag(close) OVER (ORDER BY time)", rising, falling
    )
    assert [table.bar.tolist() for table in tables] == [[1, 2], []]
    with pytest.raises(StrategyError, match="must return the column symbol"):
        signals("SELECT time, 0.5 AS weight FROM bars", rising, falling)


SCORES = (
    "-- table scores = {} by known\nSELECT time, 'long' AS side FROM bars JOIN scores USING (time) WHERE score > 0.5"
)


@pytest.mark.parametrize("name", ["scores.parquet", "my scores.csv"])
@pytest.mark.parametrize("delay", ["0s", "60s", "61s"])
def test_a_declared_file_is_cut_by_its_column(signals, tmp_path, name, delay):
    time = pd.date_range("2024-01-01", periods=10, freq="min")
    frame = pd.DataFrame({"Time": time, "Known": time + pd.Timedelta(delay), "Score": [0.25, 0.75] * 5})
    if name.endswith("csv"):
        (tmp_path / name).write_text("My model\n\n" + frame.to_csv(sep=";", decimal=",", index=False), "utf-8")
    else:
        frame.to_parquet(tmp_path / name)
    if delay == "61s":
        with pytest.raises(LookAheadError, match="signal at 2024-01-01 00:01 is long"):
            signals(SCORES.format(name))
    else:
        assert signals(SCORES.format(name)).bar.tolist() == [1, 3, 5, 7, 9]


def test_a_file_is_fingerprinted_and_travels_with_a_carrying_twin(tmp_path, history):
    def strategy(score):
        (tmp_path / "s.csv").write_text(f"time,known,score\n2024-01-01 00:02,2024-01-01 00:02,{score}\n", "utf-8")
        return SqlStrategy(SCORES.format("s.csv"), "test.sql", tmp_path)

    assert (
        strategy(0.9).fingerprint(0, None) == strategy(0.9).fingerprint(0, None) != strategy(0.8).fingerprint(0, None)
    )
    twin = pickle.dumps(strategy(0.9).carrying_its_tables(None, 2**50, 0))
    (tmp_path / "s.csv").unlink()
    assert pickle.loads(twin).signals({}, [history(range(1, 11))], 60_000, None)[0].bar.tolist() == [2]


def test_a_file_without_its_time_column_is_refused(signals, tmp_path):
    (tmp_path / "s.csv").write_text("time,score\n2024-01-01,1\n", "utf-8")
    with pytest.raises(InputError, match="has no known column"):
        signals(SCORES.format("s.csv"))


def test_a_text_file_may_give_epoch_times_and_its_bad_number_is_named(signals, tmp_path):
    def run(*scores):
        lines = [f"{1_704_067_200 + 60 * minute},{score}" for minute, score in enumerate(scores)]
        (tmp_path / "s.csv").write_text("\n".join(["time,score", *lines]), "utf-8")
        return signals(SCORES.format("s.csv").replace("by known", "by time"))

    assert run(0.1, 0.9, "", 0.7).bar.tolist() == [1, 3]
    with pytest.raises(InputError, match="line 3: score '#DIV/0!'"):
        run(0.1, "#DIV/0!", 0.7)
