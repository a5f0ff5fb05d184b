"""The sandbox and the look-ahead refusal."""

import numpy as np
import pytest

from tapehouse.backtest.sql import check
from tapehouse.backtest.sql.catalog import KNOWN_MS
from tapehouse.backtest.sql.strategy import SqlStrategy
from tapehouse.core.errors import LookAheadError, StrategyError
from tapehouse.warehouse.warehouse import Warehouse

START_MS = 1_704_067_200_000


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    """The closes 1 to 10 again, with a trade at the start of each minute and what a user might have added."""
    warehouse = Warehouse(tmp_path_factory.mktemp("guards") / "market.duckdb")
    minutes = f"(SELECT 1 AS instrument_id, {START_MS} + 60000 * range AS timestamp_ms, range + 1 AS x FROM range(10))"
    with warehouse.connect(write=True) as connection:
        connection.execute(
            f"""
            INSERT INTO instruments VALUES (1, 'custom', 'AAA', 'linear', '', false, 0, 0, 0, 0, 1, []);
            INSERT INTO stored_bars BY NAME
                SELECT * EXCLUDE (x), x AS open, x AS high, x AS low, x AS close FROM {minutes};
            INSERT INTO stored_trades BY NAME SELECT * RENAME (x AS price) FROM {minutes};
            INSERT INTO stored_open_interest BY NAME
                SELECT * RENAME (x AS open_interest), timestamp_ms + 120000 AS known_ms FROM {minutes};
            CREATE TABLE copied AS SELECT time, close, time + INTERVAL 5 MINUTE AS closed_at FROM ohlcv('5m');
            CREATE VIEW "next minute" AS SELECT time - INTERVAL 1 MINUTE AS time, close FROM main.ohlcv_1m;
            CREATE VIEW on_copied AS FROM copied;
            CREATE VIEW on_file AS FROM read_blob('{warehouse.path}');
            CREATE MACRO best_price() AS (SELECT max(price) FROM agg_trades);
            CREATE MACRO any_table(name) AS TABLE FROM query_table(name);
            """
        )
    return warehouse


FIVE_MINUTES = """
    SELECT bars.time, 'long' AS side, higher.close AS feature_close
    FROM bars ASOF LEFT JOIN {table} AS higher ON bars.time {delay} >= higher.time
"""
AT_ITS_CLOSE = "- INTERVAL 4 MINUTE"


@pytest.mark.parametrize(
    ("header", "table"),
    [
        ("", "ohlcv('5m')"),
        ("", "(SELECT time_bucket('5m', time) AS time, arg_max(close, time) AS close FROM bars GROUP BY ALL)"),
        ("-- table copied by closed_at", "on_copied"),
    ],
)
def test_a_higher_timeframe_is_seen_at_its_close_and_refused_at_its_open(signals, warehouse, header, table):
    seen = signals(header + FIVE_MINUTES.format(table=table, delay=AT_ITS_CLOSE), warehouse=warehouse)
    np.testing.assert_equal(seen.columns["feature_close"], [np.nan] * 4 + [5] * 5 + [10])
    with pytest.raises(LookAheadError, match="look-ahead: the AAA signal at 2024-01-01 00:00 is feature_close 5"):
        signals(header + FIVE_MINUTES.format(table=table, delay=""), warehouse=warehouse)


@pytest.mark.parametrize(
    "value",
    [
        "lead(close) OVER (ORDER BY time)",
        "count(*) OVER ()",
        "if(lead(close) OVER (ORDER BY time) = close + 1, 1, 0)",
        "(SELECT max(close) FROM main.bars)",
        "(SELECT max(close) FROM main.ohlcv_1m)",
        "(SELECT max(close) FROM stored_bars)",
        '(SELECT close FROM "next minute" AS later WHERE later.time = bars.time)',
        "best_price()",
        "(SELECT max(price) FROM agg_trades WHERE timestamp_ms <= bucket_ts + 60000)",
        "(SELECT max(open_interest) FROM stored_open_interest WHERE timestamp_ms <= bucket_ts)",
        "(WITH ohlcv_1m AS (FROM ohlcv_1m) SELECT max(close) FROM ohlcv_1m)",
    ],
)
def test_no_table_view_or_macro_shows_the_future(signals, warehouse, value):
    with pytest.raises(LookAheadError):
        signals(f"SELECT time, 'long' AS side, {value} AS feature_x FROM bars", warehouse=warehouse)


def test_what_was_known_at_the_close_may_be_used(signals, warehouse):
    table = signals(
        """
        WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < 3)
        SELECT time, 'long' AS side, (SELECT exact_sum(n) FROM counter) AS quantity,
            (SELECT max(price) FROM agg_trades WHERE timestamp_ms < bucket_ts + 60000) AS feature_price,
            (SELECT max(open_interest) FROM open_interest WHERE timestamp_ms <= bucket_ts + 60000) AS feature_open
        FROM bars
        """,
        warehouse=warehouse,
    )
    assert set(table.columns["quantity"]) == {6}
    assert table.columns["feature_price"].tolist() == list(range(1, 11))
    np.testing.assert_equal(table.columns["feature_open"], [np.nan, *range(1, 10)])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("copied", "nothing says when its rows became known"),
        ("on_copied", "through on_copied, reads copied"),
        ("market.main.ohlcv_1m", "plain names"),
        ("market.ohlcv_1m", "plain names"),
        ("information_schema.tables", "plain names"),
        ("'{path}'", "no file but those that it declares"),
        ("read_duckdb('{path}')", "not open to a strategy"),
        ("on_file", r"read_blob\(\), which is not open"),
        ("query('FROM copied')", "not open to a strategy"),
        ("any_table('copied')", r"query_table\(\), which is not open"),
        ("duckdb_tables()", "not open to a strategy"),
        ("duckdb_tables", "there is no such table"),
        ("ohlcv_1n", "Did you mean 'ohlcv_1m'"),
        ("(SHOW ALL TABLES)", "one SELECT query"),
        ("(SELECT stats(close) FROM ohlcv_1m)", "look-ahead"),
    ],
)
def test_what_cannot_be_cut_is_refused(signals, warehouse, source, message):
    query = f"SELECT time, 'long' AS side FROM bars WHERE EXISTS (FROM {source.format(path=warehouse.path)})"
    with pytest.raises(StrategyError, match=message):
        signals(query, warehouse=warehouse)


def test_a_declaration_cannot_loosen_a_rule(signals, warehouse):
    with pytest.raises(StrategyError, match="Remove `-- table stored_bars`"):
        signals("-- table stored_bars timeless\nSELECT time, 'long' AS side FROM ohlcv_1m", warehouse=warehouse)


@pytest.mark.parametrize(
    "text",
    [
        "DELETE FROM stored_bars",
        "SELECT 1; DROP TABLE stored_bars",
        "COPY bars TO '{out}'",
        "WITH gone AS (DELETE FROM stored_bars RETURNING *) FROM gone",
        "-- nothing",
    ],
)
def test_a_strategy_cannot_write(signals, warehouse, tmp_path, text):
    with pytest.raises(StrategyError, match="cannot write"):
        signals(text.format(out=tmp_path / "out.csv"), warehouse=warehouse)
    assert len(warehouse.query("FROM stored_bars")) == 10
    assert not list(tmp_path.iterdir())


def test_every_table_of_market_data_has_a_rule_that_binds(warehouse):
    assert set(warehouse.query("FROM (SHOW TABLES) WHERE name LIKE 'stored%'")["name"]) <= set(KNOWN_MS)
    for table, known_ms in KNOWN_MS.items():
        assert warehouse.query(f"FROM {table} WHERE {known_ms or 0} < 0").empty


def test_tables_are_named_when_there_is_no_warehouse(signals):
    with pytest.raises(StrategyError, match="this run has no warehouse"):
        signals("SELECT time, 'long' AS side FROM ohlcv_1m")


def test_a_carrying_twin_needs_no_warehouse_and_is_still_cut(warehouse, history, tmp_path):
    def run(delay):
        strategy = SqlStrategy(FIVE_MINUTES.format(table="ohlcv('5m')", delay=delay), "test.sql", tmp_path)
        assert strategy.carrying_its_tables(warehouse, 2**50, max_rows=10) is None
        assert "the warehouse's market data" in strategy.fingerprint(2**50, warehouse)
        twin = strategy.carrying_its_tables(warehouse, 2**50, max_rows=11)
        return twin.signals({}, [history(range(1, 11))], 60_000, None)[0]

    assert run(AT_ITS_CLOSE).columns["feature_close"][-1] == 10
    with pytest.raises(LookAheadError):
        run("")


@pytest.mark.parametrize(
    "condition",
    [
        "lead(close) OVER (PARTITION BY symbol ORDER BY time) > close * 1.003",
        "lead(close) OVER (PARTITION BY symbol ORDER BY time) = close",
        "close = min(close) OVER (PARTITION BY symbol, time::DATE)",
        "close > avg(close) OVER (PARTITION BY symbol)",
        "symbol = 'B' AND close < avg(close) OVER (ORDER BY symbol, time ROWS BETWEEN 9 PRECEDING AND 1 FOLLOWING)",
    ],
)
def test_leaks_are_found_in_a_long_history(signals, history, walk, condition):
    query = f"SELECT symbol, time, 'long' AS side FROM bars QUALIFY {condition}"
    with pytest.raises(LookAheadError):
        signals(query, history(walk(8000), "A"), history(walk(6000, seed=1), "B"))


def test_float_noise_on_a_flat_market_is_no_look_ahead(signals, history, walk, monkeypatch):
    query = """
        SELECT symbol, time, if(is_up, 'long', 'short') AS side FROM (
            SELECT symbol, time, avg(close) OVER (w ROWS 32 PRECEDING) > avg(close) OVER (w ROWS 76 PRECEDING) AS is_up
            FROM bars WINDOW w AS (PARTITION BY symbol ORDER BY time)
        ) QUALIFY is_up <> lag(is_up) OVER (PARTITION BY symbol ORDER BY time)
        OFFSET 0  -- so that it is no chain, and runs on all the symbols at once
    """
    histories = [history(np.repeat(walk(5, seed), 200), f"S{seed}") for seed in range(6)]
    assert all(signals(query, *histories))

    monkeypatch.setattr(check, "_NUDGES", ())
    with pytest.raises(LookAheadError):  # so the noise was there
        signals(query, *histories)


def test_a_leak_behind_an_exact_comparison_is_not_taken_for_noise(signals):
    with pytest.raises(LookAheadError, match="00:04 is long"):
        signals("SELECT time, 'long' AS side FROM bars QUALIFY close = 5 AND lead(close) OVER (ORDER BY time) > 5")


def test_a_random_query_is_refused_as_such(signals, history, walk):
    with pytest.raises(StrategyError, match="other signals each time"):
        signals("SELECT time, 'long' AS side FROM bars WHERE random() < 0.5", history(walk(200)))
