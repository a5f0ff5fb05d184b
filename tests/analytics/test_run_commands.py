import csv
import io
import json
import tomllib
import zipfile

import pytest

from tapehouse import Warehouse
from tests.analytics.ledgers import make_ledger, make_leg, make_result, result_of


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_ids(db):
    results = [
        result_of([30, -10], legs=[make_leg("=1+1")], settings={"taker_fee": 0.001, "leverage": 3}),
        result_of([50, -10, -10], legs=[make_leg(symbol="BBBUSDT")], settings={"taker_fee": 0.002, "leverage": 3}),
        result_of([]),
    ]
    for result in results:
        result.store(Warehouse(db))
    return [result.run_id for result in results]


@pytest.mark.parametrize(
    ("options", "order"),
    [
        ([], [2, 1, 0]),
        (["--sort", "net_pnl"], [1, 0, 2]),
        (["--sort", "profit_factor", "--ascending"], [1, 0, 2]),
        (["--where", "net_pnl > 0", "--where", "total_trades<=2"], [0]),
        (["--where", "symbol ~ bbb"], [1]),
        (["--search", "=1+"], [0]),
        (["--limit", "1"], [2]),
    ],
)
def test_runs_are_sorted_and_filtered(cli, run_ids, options, order):
    assert [run["run_id"] for run in json.loads(cli("runs", "--json", *options).stdout)] == [
        run_ids[at] for at in order
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["runs", "--sort", "sharp"], "Did you mean 'sharpe'"),
        (["runs", "--where", "sharpe"], "not a condition"),
        (["runs", "--where", "sharpe > 1; DROP TABLE runs"], "sharpe is a number"),
        (["report", "nope"], "no run 'nope'"),
        (["compare", "last"], "2 to 26 runs"),
        (["bundle", "last", "--send"], "nowhere to send"),
    ],
)
def test_mistakes_are_named(cli, run_ids, arguments, message):
    assert message in cli(*arguments, status=2).stderr


@pytest.mark.parametrize("command", [["runs"], ["report"], ["bundle"], ["compare", "last", "last"]])
def test_an_output_never_replaces_the_warehouse(cli, db, run_ids, command):
    before = db.read_bytes()
    assert "left alone" in cli(*command, "-o", db, status=2).stderr
    assert db.read_bytes() == before


def test_an_empty_warehouse_has_no_last_run(cli):
    assert json.loads(cli("runs", "--json").stdout) == []
    assert "holds no runs" in cli("report", "last", status=2).stderr


def test_a_formula_stays_text_in_csv(cli, run_ids):
    *_, first = csv.DictReader(io.StringIO(cli("runs", "--format", "csv").stdout))
    assert (first["strategy"], first["net_pnl"], first["total_trades"], first["sharpe"]) == ("'=1+1", "20.0", "2", "")
    assert "=1+1 on AAAUSDT" in cli("runs").stdout


def test_a_report_is_built_from_the_stored_run_alone(cli, run_ids, tmp_path):
    result = json.loads(cli("report", run_ids[1], "-o", "out/r.html", "--paths", 50, "--json").stdout)
    assert (result["metrics"]["net_pnl"], result["monte_carlo"]["trades"]["paths"]) == (30, 50)
    assert "does not hold this run&#39;s bars" in (tmp_path / "out/r.html").read_text("utf-8")
    assert "No trades" in cli("report").stdout


def test_compare_gives_differences_from_the_first_and_marks_the_best(cli, run_ids):
    compared = json.loads(cli("compare", *run_ids[:2], "--json").stdout)
    assert compared["differences"]["net_pnl"] == [0, 10]
    assert compared["settings"] == {"settings.taker_fee": ["0.001", "0.002"]}
    table = cli("compare", *run_ids[:2]).stdout
    assert "* 30.00 (+10.00)" in table
    assert "2.50 (-0.50)" in table


def test_a_run_with_a_smaller_balance_can_be_compared(cli, db, run_ids, tmp_path):
    make_result(make_ledger(equity=[400, 410])).store(Warehouse(db))
    cli("compare", run_ids[0], "last", "-o", "compared.html")
    assert "400.000 (-600.000)" in (tmp_path / "compared.html").read_text("utf-8")


def test_json_is_all_that_is_printed_even_with_another_format(cli, run_ids):
    assert len(json.loads(cli("runs", "--format", "csv", "--json").stdout)) == len(run_ids)


@pytest.mark.parametrize(
    ("part", "files", "telltale"),
    [
        ("source", {"idea.sql"}, "my_rule"),
        ("settings", {"config.toml"}, "my_parameter"),
        ("trades", {"trades.csv", "fills.csv"}, 'entry_price","'),
        ("equity", {"equity.csv"}, "equity_low"),
        ("report", {"report.html"}, "<html"),
    ],
)
def test_a_part_left_out_of_a_bundle_shows_in_none_of_its_files(cli, db, part, files, telltale):
    strategies = [{"strategy": "idea.sql", "params": {"my_parameter": 5}}]
    result_of([5, -1], sources={"idea.sql": "SELECT my_rule"}, strategies=strategies).store(Warehouse(db))

    def bundled(*options):
        cli("bundle", "-o", "run.zip", *options)
        with zipfile.ZipFile("run.zip") as bundle:
            return {name: bundle.read(name).decode() for name in bundle.namelist()}

    whole, less = bundled(), bundled("--without", part)
    assert whole.keys() - less.keys() == files
    assert (telltale in "".join(whole.values()), telltale in "".join(less.values())) == (True, False)


def test_a_bundle_of_two_strategies_with_one_file_name_runs_again_to_the_same_result(cli, demo_db, tmp_path):
    config = ""
    for side in ("long", "short"):
        (tmp_path / side).mkdir()
        (tmp_path / side / "idea.sql").write_text(f"SELECT time, '{side}' AS side FROM bars")
        config += f'[[strategies]]\nstrategy = "{side}/idea.sql"\nname = "{side}"\nsymbol = "DEMOAUSDT"\n'
    (tmp_path / "both.toml").write_text(config)
    first = json.loads(cli("backtest", "--config", "both.toml", "--to", "2024-01-01", "--json").stdout)
    cli("bundle", "-o", "run.zip")
    with zipfile.ZipFile("run.zip") as bundle:
        bundle.extractall("received")
    again = json.loads(cli("backtest", "--config", "received/config.toml", "--json").stdout)
    assert again["metrics"] == first["metrics"]


def test_a_run_without_trades_gives_files_with_a_header_alone(cli, run_ids, tmp_path):
    cli("bundle", "-o", "run.zip")
    cli("journal", "export", "--run", "last", "-o", "journal.csv")
    with zipfile.ZipFile("run.zip") as bundle:
        for text in (bundle.read("trades.csv").decode(), (tmp_path / "journal.csv").read_text()):
            [header] = csv.reader(io.StringIO(text))
            assert "pnl_usd" in header


def test_amounts_of_different_currencies_are_not_compared(cli, db, run_ids):
    result_of([1], currency="BTC").store(Warehouse(db))
    differences = json.loads(cli("compare", run_ids[0], "last", "--json").stdout)["differences"]
    assert (differences["net_pnl"], differences["total_return_pct"]) == ([None, None], pytest.approx([0, -1.9]))


def test_a_bundle_holds_the_run_but_no_secret_or_local_path(cli, db, tmp_path, monkeypatch):
    monkeypatch.setenv("TAPEHOUSE_TELEGRAM_TOKEN", "hunter2")
    path = str(tmp_path / "idea.py")
    result_of(
        [5, -1],
        legs=[make_leg("=1+1")],
        sources={path: f'DATA = "{tmp_path}/x.csv"\napi_key = "hunter3"'},
        strategies=[{"strategy": path, "exchange": None, "params": {"secret": "hunter4", "fast": 5}}],
        comment=f"from {tmp_path}/notes with hunter2",
    ).store(Warehouse(db))
    cli("bundle", "last", "-o", tmp_path / "run.zip")
    with zipfile.ZipFile(tmp_path / "run.zip") as bundle:
        files = {name: bundle.read(name).decode() for name in bundle.namelist()}
    assert files.keys() == {
        "idea.py",
        "config.toml",
        "results.json",
        "trades.csv",
        "fills.csv",
        "equity.csv",
        "report.html",
    }
    assert not [name for name, text in files.items() if tmp_path.name in text or "hunter" in text]
    assert tomllib.loads(files["config.toml"])["strategies"] == [
        {"strategy": "idea.py", "params": {"secret": "REMOVED", "fast": 5}}
    ]
    assert [row["strategy"] for row in csv.DictReader(io.StringIO(files["trades.csv"]))] == ["'=1+1"] * 2
