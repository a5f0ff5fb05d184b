import json

import numpy as np
import pandas as pd
import pytest

from tapehouse import Warehouse
from tapehouse.analytics.learning.journal import JournalFilter, read_journal
from tapehouse.core.ledger import ExitReason
from tests.analytics.ledgers import make_ledger, make_leg, make_result, make_trades


@pytest.fixture
def store(db):
    def run(pnl, *, legs=None, features=None, **fields):
        result = make_result(make_ledger(make_trades(pnl, **fields)), legs=legs, features=features)
        result.store(Warehouse(db))
        return result.run_id

    return run


def pnl_of(db, **selection):
    return read_journal(Warehouse(db), JournalFilter(**selection)).trades.pnl_usd.tolist()


def test_filters(db, store):
    first = store(np.arange(50.0), legs=[make_leg(), make_leg(symbol="BBBUSDT")], leg=np.arange(50) % 2)
    store([-1, -2], legs=[make_leg("other")])
    assert pnl_of(db, runs=["last"]) == pnl_of(db, strategies=["other"]) == [-1, -2]
    assert pnl_of(db, runs=[first], symbols=["bbbusdt"], end="2024-01-01T06:00") == [1, 3, 5]
    assert pnl_of(db, start="2024-01-02", end="2024-01-02") == list(range(24, 48))


def test_a_signal_counts_once_whatever_its_size_and_a_finished_trade_is_preferred(db, store):
    store([1, -2, 3])
    store([2, -1], quantity=2, exit_reason=[ExitReason.TP, ExitReason.END_OF_DATA])
    journal = read_journal(Warehouse(db))
    assert (journal.trades.pnl_usd.tolist(), journal.repeats) == ([2, -2, 3], 2)


def test_one_runs_trades_on_one_decision_all_count(db, store):
    for _ in range(2):
        store([1, -2], decision_ms=0)
    assert pnl_of(db) == [1, -2]


@pytest.mark.parametrize("command", [["journal", "export"], ["train"]])
def test_conflicting_outcomes_are_refused(cli, store, tmp_path, command):
    first, second = store([1, 2]), store([1, -2])
    message = cli(*command, "-o", tmp_path / "out.csv", status=2).stderr
    assert f"{first} and {second} have conflicting outcomes" in message
    assert "idea long AAAUSDT at 2024-01-01 01:00 returned 2.0000% in one and -2.0000% in the other" in message
    assert not (tmp_path / "out.csv").exists()


def test_parquet_says_each_columns_role(cli, store, tmp_path):
    store([1], features={"feature_foreign": np.ones(1)}, legs=[make_leg("other")])
    store([5, -3], features={"feature_gap": np.array([0.5, np.nan]), "is_absorption": np.array([1, np.nan])})
    cli("journal", "export", "--run", "last", "-o", tmp_path / "new" / "journal.parquet")
    trades = pd.read_parquet(tmp_path / "new" / "journal.parquet")
    roles = trades.attrs["roles"]
    assert list(roles) == list(trades.columns)
    assert {roles[name] for name in ("feature_gap", "vwap_z", "regime")} == {"feature"}
    assert {roles[name] for name in ("win", "pnl_usd", "r_net", "mfe_pct", "exit_ms", "duration_minutes")} == {
        "outcome"
    }
    assert {roles[name] for name in ("run_id", "symbol", "timestamp_ms", "entry_price")} == {"identity"}
    assert "feature_foreign" not in roles
    assert trades[["feature_gap", "is_absorption"]].isna().to_numpy().tolist() == [[False, False], [True, True]]


def test_csv_keeps_text_as_text_with_the_roles_beside_it(cli, store, tmp_path):
    store([5, -3.25], legs=[make_leg("=1+1")], features={"is_absorption": np.array([1, np.nan])})
    printed = json.loads(cli("journal", "export", "-o", tmp_path / "journal.CSV", "--json").stdout)
    trades = pd.read_csv(tmp_path / "journal.CSV")
    assert (trades.strategy[0], trades.pnl_usd.tolist(), trades.win.tolist()) == ("'=1+1", [5, -3.25], [True, False])
    assert trades.is_absorption.isna().tolist() == [False, True]
    assert json.loads((tmp_path / "journal.roles.json").read_text()) == printed["roles"]


def test_mistakes_are_named(cli, store, tmp_path):
    assert "holds no runs" in cli("journal", "export", "-o", tmp_path / "j.csv", status=2).stderr
    store([1])
    assert ".parquet or .csv" in cli("journal", "export", "-o", tmp_path / "j.xlsx", status=2).stderr
    assert (
        "Did you mean 'idea'"
        in cli("journal", "export", "-o", tmp_path / "j.csv", "--strategy", "ideas", status=2).stderr
    )


def test_a_real_days_journal_agrees_with_arithmetic_on_the_raw_file(cli, real_data, tmp_path):
    archive = next(real_data.glob("binance/**/APEUSDT-aggTrades-2024-10-18.zip"))
    cli("import", archive)
    cli("backtest", "flow_momentum", "--symbol", "APEUSDT", "--offline", "--set", "funding_rate=0")
    cli("journal", "export", "-o", tmp_path / "journal.parquet")
    trades, raw = pd.read_parquet(tmp_path / "journal.parquet"), pd.read_csv(archive)
    stopped = trades[trades.exit_reason == "sl"]
    assert len(stopped) >= 3
    for trade in stopped.itertuples():
        side = 1 if trade.direction == "long" else -1
        before = raw[raw.transact_time.between(trade.decision_ms - 900_000, trade.decision_ms - 1)]
        after = raw.price[raw.transact_time >= trade.decision_ms]
        entry = after.iloc[0] * (1 + side * 0.0005)
        exit = after[side * (after - entry * (1 - side * 0.005)) <= 0].iloc[0] * (1 - side * 0.0005)
        pnl = trade.quantity * (side * (exit - entry) - 0.0005 * (entry + exit))
        cvd = (before.quantity * np.where(before.is_buyer_maker, -1, 1)).sum()
        assert (trade.cvd_15m, trade.entry_price, trade.exit_price, trade.pnl_usd) == pytest.approx(
            (cvd, entry, exit, pnl)
        )
