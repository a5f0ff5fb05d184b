import json

import pandas as pd
import pytest

from tapehouse import Warehouse
from tests.research.signals.markets import call, free_tester, random_calls, walk
from tests.warehouse.servers import binance_mirror

__all__ = ["binance_mirror"]

QUICK = ["--vary", "stale_minutes=30,60", "--set", "squeeze_policy=none", "--set", "staleness_since_minutes=20"]


@pytest.fixture
def calls(db, tmp_path):
    """A file of calls on X, of which three days are held."""
    bars = walk(3 * 1440, 0)
    pd.DataFrame(bars).to_csv(tmp_path / "candles.csv", index=False)
    Warehouse(db).import_files(tmp_path / "candles.csv", symbol="X")
    (path := tmp_path / "calls.json").write_text(json.dumps(random_calls(bars, 80, 0, zoned=0.3, channel="[red]one")))
    return path


def test_the_run_is_stored_journalled_and_reported(cli, db, calls, tmp_path):
    printed = json.loads(cli("signals", "backtest", calls, "--json").stdout)
    entered = sorted((one for one in printed["signals"] if one["entered"]), key=lambda one: one["net_pnl"])
    cli("journal", "export", "--run", printed["run_id"], "-o", tmp_path / "journal.csv")
    journal = pd.read_csv(tmp_path / "journal.csv").sort_values("pnl_usd")
    assert len(entered) > 30
    assert journal["timestamp_ms"].tolist() == [one["entry_ms"] for one in entered]
    assert journal["pnl_usd"].tolist() == pytest.approx([1000 * one["net_pnl"] for one in entered], rel=0.002)
    assert journal["feature_pressure"].tolist() == pytest.approx([one["pressure"] for one in entered])
    cli("report", "last", "-o", tmp_path / "report.html")
    assert printed["run_id"] in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_fitted_plan_is_stored_and_its_backtest_is_labelled_in_sample(cli, db, calls):
    assert "no edge" in cli("signals", "fit", calls, *QUICK).stdout
    plan = json.loads(cli("signals", "dump", "calls", "--json").stdout)
    printed = json.loads(cli("signals", "backtest", calls, "--plan", "last", "--json").stdout)
    assert (printed["signals"], printed["statistics"]) == (plan["history"], plan["statistics"])
    assert printed["in_sample"]
    assert "In-sample" in cli("signals", "backtest", calls, "--plan", "calls").stdout
    decided = json.loads(cli("signals", "plan", calls, "--plan", "calls", "--json").stdout)["signals"]
    assert all(one.items() <= result.items() for one, result in zip(decided, plan["history"], strict=True))

    cli("signals", "fit", calls, *QUICK, "--set", "hard_stop=7")
    assert "stop 7%" in cli("signals", "plan", calls, "--plan", "calls").stdout
    assert Warehouse(db).query("SELECT version FROM signal_plans ORDER BY 1")["version"].tolist() == [1, 2]


def test_each_settlement_currency_has_its_own_run(cli, db, calls, tmp_path):
    for symbol in ("ETHUSDT", "ETHBTC"):
        Warehouse(db).import_files(tmp_path / "candles.csv", "binance-spot", symbol)
    calls.write_text(json.dumps([call(5, symbol="ETHBTC"), call(6, symbol="ETHUSDT"), call(99, symbol="ETHUSDT")]))
    printed = json.loads(cli("signals", "backtest", calls, "--offline", "--json").stdout)
    assert all(one["entered"] for one in printed["signals"])
    currencies = dict(Warehouse(db).query("SELECT run_id, currency FROM runs").values)
    assert [currencies[run_id] for run_id in printed["run_ids"]] == ["USDT", "BTC"]
    assert all("is identical" in cli("rerun", run_id).stdout for run_id in printed["run_ids"])


def test_signals_from_a_query(cli, calls):
    query = "SELECT time, symbol, 'short' AS side FROM ohlcv('1d')"
    printed = json.loads(cli("signals", "backtest", "--query", query, "--set", "stale_minutes=9", "--json").stdout)
    bars = walk(3 * 1440, 0)
    assert [one["pnl"] for one in printed["signals"]] == pytest.approx(
        1 - bars["close"][9::1440] / bars["open"][::1440]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "hardStop=1"], "Did you mean 'hard_stop'"),
        (["--set", "exchange=okx"], "exchange"),
        (["--set", "scoring=true"], "do not apply"),
        (["--exchange", "binanse-um"], "Did you mean 'binance-um'"),
        (["--plan", "none"], "signals fit"),
        (["--query", "SELECT 1"], "not both"),
    ],
)
def test_mistakes(cli, tmp_path, options, message):
    (path := tmp_path / "calls.csv").write_text("time,symbol,side\n2024-01-01,X,long\n")
    assert message in cli("signals", "backtest", path, *options, status=2).stderr


def test_only_the_days_that_the_signals_need_are_fetched(cli, binance_mirror, tmp_path):
    rows = ["2024-10-03 12:00,BTCUSDT", "2024-12-10 23:30,BTCUSDT", "2024-10-03 12:00,NOSUCHUSDT"]
    (path := tmp_path / "calls.csv").write_text("time,symbol,side\n" + "".join(f"{row},long\n" for row in rows))
    command = ["signals", "backtest", path, "--exchange", "binance-spot", "--set", "stale_minutes=60", "--json"]
    offline = json.loads(cli(*command, "--offline").stdout)
    assert offline["run_id"] is None and all("tapehouse ingest" in one["cause"] for one in offline["signals"])

    fetched = json.loads(cli(*command, "--base-url", binance_mirror.url).stdout)["signals"]
    assert [(one["reason"], one["held_minutes"]) for one in fetched] == [
        ("life_cap", 60),
        ("no_data", 0),
        ("life_cap", 60),
    ]
    days = sorted(asked[-14:-4] for asked in binance_mirror.asked(".zip") if "BTCUSDT" in asked)
    assert days == ["2024-10-03", "2024-12-10", "2024-12-11"]


def test_a_run_is_repeated_without_its_file_or_its_plan(cli, db, calls, tmp_path):
    cli("signals", "fit", calls, "--vary", "stale_minutes=30,60", "--vary", "squeeze_policy=veto,invert")
    options = "--plan", "calls", "--set", "merge_minutes=30", "--set", "taker_fee=0.001", "--json"
    first = json.loads(cli("signals", "backtest", calls, *options).stdout)
    cli("signals", "fit", calls, *QUICK, "--set", "hard_stop=0.1")
    calls.unlink()
    Warehouse(db).import_files(tmp_path / "candles.csv", "other", "X")
    again = json.loads(cli("rerun", first["run_id"], "--json").stdout)
    assert (again["identical"], again["changes"]) == (True, [])
    assert again["metrics"]["total_trades"] == sum(one["entered"] for one in first["signals"]) > 10

    pd.DataFrame(walk(3 * 1440, 1)).to_csv(tmp_path / "candles.csv", index=False)
    Warehouse(db).import_files(tmp_path / "candles.csv", "custom", "X")
    assert "The data has changed: custom X bars." in cli("rerun", "last", status=1).stdout


def test_every_result_is_a_table_in_a_notebook():
    bars = walk(3 * 1440, 0)
    tester, calls = free_tester(bars), random_calls(bars, 80, 0, channel="<b>")
    plan = tester.fit(calls, {"stale_minutes": [30], "squeeze_policy": ["none"]})
    backtest = tester.backtest(calls)
    shown = {
        "X long &lt;b&gt; calm": plan,
        "stop 2%, trail 1%": tester.plan(calls),
        "Peak %": backtest,
        "Median %": backtest.statistics,
        "2024-01-01 05:00": tester.replay("X", "long", "2024-01-01 05:00"),
    }
    for text, result in shown.items():
        assert text in result._repr_html_().partition("<table")[2]
    assert "no edge" in plan._repr_html_()
    assert tester.plan(calls).to_frame()["ts"].tolist() == [one["ts"] for one in calls]
