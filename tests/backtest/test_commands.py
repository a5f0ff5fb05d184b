"""`backtest`, `rerun`, `demo` and `init`, as a user types them."""

import json
import subprocess
import sys

import pytest

from tapehouse import Warehouse

DAYS = ("--symbol", "DEMOAUSDT", "--from", "2024-01-10", "--to", "2024-01-12")
pytestmark = pytest.mark.usefixtures("demo_db")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_demo_runs_both_kinds_of_strategy_and_its_next_steps_work(demo_folder, cli, db):
    output = (demo_folder / "output.txt").read_text("utf-8")
    assert "A SQL strategy" in output and "A Python strategy" in output
    assert (demo_folder / "report.html").stat().st_size > 100_000
    counts = Warehouse(db).query("SELECT count(*) AS trades FROM trade_snapshots GROUP BY run_id")
    assert len(counts) == 2 and counts.trades.min() > 100


def test_a_run_is_stored_as_it_was_printed(cli, db):
    printed = json.loads(
        cli("backtest", "sma_cross", *DAYS, "--param", "fast=20", "--set", "taker_fee=0.001", "--json").stdout
    )
    [stored] = (
        Warehouse(db)
        .query(
            "SELECT count(*) AS total_trades, sum(pnl_usd) AS net_pnl, sum(fees) AS fees "
            "FROM trade_snapshots WHERE run_id = ?",
            [printed["run_id"]],
        )
        .to_dict("records")
    )
    assert stored == pytest.approx({name: printed["metrics"][name] for name in stored})
    assert printed["metrics"]["final_equity"] == pytest.approx(10_000 + stored["net_pnl"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("sma_cros", *DAYS), "Did you mean 'sma_cross'"),
        (("missing.py", *DAYS), "does not exist"),
        (("sma_cross",), "--symbol"),
        (("sma_cross", "--symbol", "DEMOAUSD"), "Did you mean 'DEMOAUSDT'"),
        (("sma_cross", *DAYS, "--from", "2024-02-01"), "Swap --from and --to"),
        (("sma_cross", *DAYS, "--from", "10/01/2024"), "is not a date"),
        (
            ("sma_cross", *DAYS, "--from", "2025-01-01", "--to", "2025-01-02"),
            "What is held runs from 2024-01-01 to 2024-01-28",
        ),
        (("sma_cross", *DAYS, "--timeframe", "1M"), "is not a timeframe"),
        (("sma_cross", *DAYS, "--param", "fats=1"), "Did you mean 'fast'"),
        (("sma_cross", *DAYS, "--param", "fast=0"), "1 or more"),
        (("sma_cross", *DAYS, "--set", "slipage=0"), "Did you mean 'slippage'"),
        (("sma_cross", *DAYS, "--set", "close_by_margin.proft=2"), "Did you mean 'profit'"),
        (("sma_cross", *DAYS, "--set", "taker_fee=5"), "taker_fee cannot be '5'"),
        (("sma_cross", *DAYS, "--set", "balance=nan"), "balance cannot be"),
        (("sma_cross", *DAYS, "--set", "intrabar=best"), "'tape', 'path' or 'worst'"),
        (("sma_cross", *DAYS, "--exchange", "binance-um", "--offline"), "tapehouse ingest binance-um DEMOAUSDT"),
        ((), "Give a STRATEGY"),
    ],
)
def test_a_mistake_exits_2_with_its_cause(cli, arguments, message):
    assert message in cli("backtest", *arguments, status=2).stderr


def test_the_starter_folder_runs_from_anywhere_and_is_never_overwritten(cli, db):
    cli("init", "mine")
    overrides = (*DAYS, "--exchange", "synthetic", "--param", "dip_pct=0.3")
    run_id = json.loads(cli("backtest", "--config", "mine/config.toml", *overrides, "--json").stdout)["run_id"]
    traded = Warehouse(db).query("SELECT DISTINCT strategy FROM trade_snapshots WHERE run_id = ?", [run_id])
    assert set(traded.strategy) == {"Breakout", "dip"}
    assert "Nothing was written" in cli("init", "mine", status=2).stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[strategies]]\nstrategy = 'sma_cross'\ntimefram = '1h'", "Did you mean 'timeframe'"),
        ("balance = 5\n[[strategies]]\nstrategy = 'sma_cross'", "belongs under [settings]"),
        ("[settings]\nbalance = 5", "strategies is missing"),
        ("start = ", "not valid TOML"),
    ],
)
def test_a_bad_config_is_explained(cli, tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    assert message in cli("backtest", "--config", "bad.toml", status=2).stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ("sma_cross", *DAYS),
        ("sma_cross.sql", "--symbol", "DEMOBUSDT"),
        ("flow_momentum", *DAYS, "--set", "risk_engine=true"),
        ("momentum", "--symbol", "DEMO*", "--timeframe", "1h"),
    ],
)
def test_a_rerun_gives_the_same_bytes(cli, arguments):
    assert json.loads(cli("backtest", *arguments, "--json").stdout)["metrics"]["total_trades"] > 0
    repeated = json.loads(cli("rerun", "last", "--json").stdout)
    assert (repeated["identical"], repeated["changes"]) == (True, [])


def test_a_rerun_says_what_changed(cli, tmp_path):
    cli("init")
    run_id = json.loads(cli("backtest", "breakout.py", *DAYS, "--json").stdout)["run_id"]
    (tmp_path / "breakout.py").write_text("raise SystemExit")
    output = cli("rerun", run_id).stdout
    assert "is identical" in output and "breakout.py has changed" in output

    cli("sql", "UPDATE stored_bars SET high = high * 1.01 WHERE timestamp_ms % 3600000 = 0")
    assert "The data has changed: synthetic DEMOAUSDT bars" in cli("rerun", run_id, status=1).stdout


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tapehouse", "--help"]
    imported = set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())
    assert imported & {"click", "numpy", "numba", "pandas", "duckdb", "rich"} == {"click"}


def test_a_rerun_needs_no_day_that_the_run_went_without(cli, tmp_path):
    rows = [f"2024-03-0{day} 00:0{minute}:00,{day},{day},{day},{day},5" for day in (1, 3) for minute in range(3)]
    (tmp_path / "bars.csv").write_text("\n".join(["timestamp,open,high,low,close,volume", *rows]))
    (tmp_path / "hold.sql").write_text("SELECT time, 'long' AS side, 1 AS quantity FROM bars")
    cli("import", "bars.csv", "--exchange", "binance-um", "--symbol", "GAPUSDT")
    cli("backtest", "hold.sql", "--symbol", "GAPUSDT", "--offline")
    repeated = json.loads(cli("rerun", "last", "--json").stdout)
    assert (repeated["identical"], repeated["changes"], repeated["metrics"]["total_trades"]) == (True, [], 1)


def test_two_files_of_one_name_are_both_kept_for_a_rerun(cli, tmp_path):
    for side in ("long", "short"):
        (tmp_path / side).mkdir()
        (tmp_path / side / "idea.sql").write_text(f"SELECT time, '{side}' AS side FROM bars")
    (tmp_path / "both.toml").write_text("strategies = [{strategy = 'long/idea.sql'}, {strategy = 'short/idea.sql'}]")
    cli("backtest", "--config", "both.toml", *DAYS)
    repeated = json.loads(cli("rerun", "last", "--json").stdout)
    assert (repeated["identical"], repeated["changes"]) == (True, [])


def test_an_event_log_replaces_neither_the_warehouse_nor_a_strategy(cli, db, tmp_path):
    (file := tmp_path / "idea.sql").write_text("SELECT time, 'long' AS side FROM bars")
    for path in (db, file):
        before = path.read_bytes()
        assert "left alone" in cli("backtest", file, *DAYS, "--event-log", path, status=2).stderr
        assert path.read_bytes() == before


def test_what_a_strategy_prints_stays_out_of_the_json(cli, tmp_path):
    code = "import tapehouse\nprint('loaded')\nclass Loud(tapehouse.Strategy):\n    def on_stop(self): print('done')"
    (tmp_path / "loud.py").write_text(code)
    for arguments in (("backtest", "loud.py", *DAYS), ("rerun", "last")):
        result = cli(*arguments, "--json")
        assert json.loads(result.stdout)["metrics"]["total_trades"] == 0 and "done" in result.stderr
    assert "Did you mean 'loud.py'" in cli("backtest", "loud", *DAYS, status=2).stderr


def test_a_querys_bad_file_is_not_blamed_on_python(cli, tmp_path):
    (tmp_path / "empty.csv").write_text("")
    (tmp_path / "idea.sql").write_text("-- table scores = empty.csv by time\nSELECT time, side FROM scores")
    message = cli("backtest", "idea.sql", *DAYS, status=2).stderr
    assert "empty.csv" in message and "functools" not in message
