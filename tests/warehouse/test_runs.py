import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

from tapehouse import Warehouse
from tapehouse.core.errors import InputError
from tapehouse.trading.orderflow_settings import FEATURE_NAMES
from tapehouse.warehouse.runs import comment_run, delete_runs, load_run, load_whole_run
from tests.analytics.ledgers import START_MS, make_ledger, make_leg, make_result, make_trades, result_of

TABLES = ("runs", "trade_snapshots", "fills", "equity")
HOLD = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"


@pytest.fixture
def warehouse(db):
    return Warehouse(db)


def stored(warehouse, result):
    result.store(warehouse)
    return result


def counts(warehouse):
    return [warehouse.query(f"SELECT count(*) AS rows FROM {table}").rows[0] for table in TABLES]


@contextmanager
def locked(path):
    with subprocess.Popen([sys.executable, "-c", HOLD, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        yield


def test_the_journal_row_of_a_short(warehouse):
    trade = make_trades(
        [17.0],
        side=-1,
        quantity=3,
        entry_price=110,
        exit_price=104,
        sl_price=114,
        risk=12,
        best_price=99,
        worst_price=111,
    )
    stored(warehouse, make_result(make_ledger(trade), features={"vwap_z": np.array([np.nan])}))
    (row,) = warehouse.arrow("FROM trade_snapshots").to_pylist()
    expected = {
        "direction": "short",
        "timestamp_ms": START_MS,
        "r_multiple": 1.5,
        "r_net": 17 / 12,
        "pnl_usd": 17,
        "win": True,
        "duration_minutes": 30,
        "exit_reason": "signal",
        "regime": "UNKNOWN",
        "mfe_pct": 10,
        "best_pnl": 33,
        "worst_pnl": -3,
        "tp_price": None,
        "vwap_z": None,
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected)


def test_an_inverse_trade_is_in_coin_with_its_worth_beside_it():
    # 1,000 contracts of 1 USD from 5,000 to 5,500 make 0.01818182 coin.
    trade = make_trades([1 / 55], quantity=0.2, entry_price=5000, exit_price=5500, best_price=5500)
    (row,) = make_result(make_ledger(trade), legs=[make_leg(market="inverse")]).trades.itertuples()
    assert (row.pnl, row.best_pnl, row.pnl_usd) == pytest.approx((0.01818182, 0.01818182, 100))


def test_the_journal_declares_every_built_in_feature(warehouse):
    assert set(FEATURE_NAMES) <= set(warehouse.query("FROM trade_snapshots"))


def test_a_run_comes_back_as_it_was_stored(warehouse):
    features = {"is_absorption": np.array([1, np.nan]), "feature_mood": np.array(["calm", None])}
    result = stored(warehouse, result_of([5, -2], features=features, name="first"))
    stored(warehouse, result_of([1], features={"feature_other": np.array([1])}))
    run = load_whole_run(warehouse, result.run_id)
    assert (run.header.name, run.header.digest, run.header.metrics) == ("first", result.digest, result.metrics)
    assert (run.header.sources, run.header.fingerprint) == ({"idea.sql": "SELECT 1"}, {"bars": "abc"})
    assert run.trades["feature_mood"].tolist() == ["calm", None]
    assert "feature_other" not in run.trades
    pd.testing.assert_frame_equal(pd.DataFrame(run.fills), result.fills.drop(columns="time"))
    pd.testing.assert_frame_equal(pd.DataFrame(run.equity), result.equity.drop(columns="time"))
    assert result.trades.is_absorption.tolist() == [True, pd.NA]


def test_own_features_are_columns_whatever_their_names_and_kinds(warehouse):
    stored(warehouse, result_of([1], features={"feature_Size": np.array([2]), 'feature_a"; --': np.array([True])}))
    stored(warehouse, result_of([2], features={"feature_size": np.array(["big"])}))
    query = 'SELECT feature_size, feature_size_text, "feature_a""; --" FROM trade_snapshots ORDER BY pnl'
    assert [list(row.values()) for row in warehouse.arrow(query).to_pylist()] == [[2, None, 1], [None, "big", None]]


def test_metrics_are_queryable(warehouse):
    stored(warehouse, result_of([5, 2]))
    rows = warehouse.arrow("SELECT metrics['net_pnl'] AS pnl, metrics['profit_factor'] AS factor FROM runs")
    assert rows.to_pylist() == [{"pnl": 7, "factor": None}]


def test_last_comment_and_delete(warehouse):
    first, second = stored(warehouse, result_of([])), stored(warehouse, result_of([1, 2]))
    second.store(warehouse)
    comment_run(warehouse, "last", "it's good")
    assert load_run(warehouse, second.run_id).comment == "it's good"
    with pytest.raises(InputError, match="no run 'nope'"):
        delete_runs(warehouse, ["last", "nope"])
    assert counts(warehouse) == [2, 2, 4, 6]
    assert delete_runs(warehouse, ["last"]) == [second.run_id]
    assert (load_run(warehouse, "last").run_id, counts(warehouse)) == (first.run_id, [1, 0, 0, 2])


def test_a_run_that_ends_while_the_file_is_locked_is_stored_later(warehouse, tmp_path, monkeypatch):
    stored(warehouse, result_of([1]))
    features = {"feature_mood": np.array(["calm", None]), "vwap_z": np.array([np.nan, 0.1 + 0.2])}
    results, direct = [result_of([]), result_of([5, -2], features=features)], Warehouse(tmp_path / "direct.duckdb")
    monkeypatch.setattr("tapehouse.warehouse.runs._STORE_WAIT_SECONDS", 0.05)
    with locked(warehouse.path):
        for result in results:
            result.store(warehouse)
    assert counts(warehouse)[0] == 1

    assert load_run(warehouse, "last") == load_run(direct, stored(direct, results[1]).run_id)
    query = f"FROM trade_snapshots WHERE run_id = '{results[1].run_id}'"
    assert warehouse.arrow(query).equals(direct.arrow(query))
    assert counts(warehouse)[0] == 3
    assert not list(tmp_path.glob("*.pending/*"))
