import html
import io
import re
import shlex
import time
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import psutil
import pytest

from tapehouse import BacktestEngine
from tapehouse.warehouse.runs import load_run
from tests.analytics.ledgers import make_leg, result_of

OWN_STRATEGY = """
from tapehouse import Strategy

class Patient(Strategy):
    minutes: int = 30
    is_bold: bool = False

    def on_bar(self, bar):
        import time
        time.sleep(self.minutes * 60)
        raise ValueError("no <b>patience</b>")
"""


def saved_entry(path):
    (entry,) = tomllib.loads(path.read_text())["strategies"]
    return entry


def save(web, strategy="sma_cross.sql", **fields):
    return web.send_form("/strategies/save", **{"strategy": strategy, "ticked": "DEMOUSDT", **fields})


def test_a_deleted_day_shows_in_the_calendar_and_among_the_problems(web, warehouse):
    day = {"from": "2024-01-03", "to": "2024-01-03"}
    web.send_form("/data/delete", exchange="synthetic", symbol="DEMOUSDT", **day)
    assert web.wait_for(web.send_form("/data/check")).state == "done"
    assert "missing days" in web.get("/data").text.partition("<pre>")[2]
    assert re.search(r"2024-01-01</td>\s*<td>2024-01-04.*number bad\">1<", web.get("/data").text, re.DOTALL)
    page = web.get("/data/instrument", params={"exchange": "synthetic", "symbol": "DEMOUSDT"}).text
    assert re.findall(r'is-(\w+)" title="2024-01-0(\d)', page) == [
        ("whole", "1"),
        ("whole", "2"),
        ("missing", "3"),
        ("whole", "4"),
    ]
    assert 'data-widget="candles"' in page


def test_an_upload_lands_whatever_folder_its_name_claims(web, project, db, cli):
    candles = "timestamp,open,high,low,close,volume\n2024-01-01 00:00,1,2,1,2,5\n"
    reply = web.post("/data/upload", data={"symbol": "MINE"}, files={"files": ("../../../mine.csv", candles)}).json()
    assert web.wait_for(reply).state == "done"
    assert [path.name for path in project.glob("uploads/*/*")] == ["mine.csv"]
    assert cli("sql", "SELECT symbol, volume FROM ohlcv_1m", "--format", "csv").stdout.split() == [
        "symbol,volume",
        "MINE,5.0",
    ]


def test_each_example_query_runs(web, warehouse):
    page = web.get("/sql").text
    examples = [html.unescape(sql) for sql in re.findall(r'<option value="(-- [^"]*)"', page)]
    *questions, strategy = examples
    assert [web.send_form("/sql/query", sql=sql)["remark"] for sql in questions] == [
        f"{rows} row(s)" for rows in (96, 24, 100, 0)
    ]
    reply = web.send_form("/sql/backtest", sql=strategy, instrument='["synthetic", "DEMOUSDT"]')
    assert web.wait_for(reply).state == "done"
    run = load_run(warehouse, "last")
    assert list(run.sources.values()) == [strategy]
    assert f'href="/results/{run.run_id}"' in web.get("/jobs").text


def test_results_are_cut_on_the_page_and_whole_in_the_download(web):
    sql = "SELECT range AS n, '=1+1' AS text, 2 ** 62 + 0.0 AS big, 9007199254740993 AS id FROM range(10002)"
    shown = web.send_form("/sql/query", sql=sql)
    assert (len(shown["columns"][0]["values"]), shown["columns"][3]["values"][0]) == (10_000, "9007199254740993")
    downloaded = pd.read_csv(io.BytesIO(web.post("/sql/download", data={"sql": sql}).content))
    assert (len(downloaded), downloaded.text[0]) == (10_002, "'=1+1")


def test_a_query_can_be_cancelled(web):
    with ThreadPoolExecutor() as pool:
        error = pool.submit(
            web.refusal, "/sql/query", sql="SELECT sum(hash(range)) FROM range(10000000000000)", query_id="slow"
        )
        while not error.done():
            web.send_form("/sql/cancel", query_id="slow")
            time.sleep(0.02)
    assert error.result() == "Cancelled."


def test_settings_are_added_edited_copied_and_deleted(web, project):
    folder = project / "settings/trend"
    save(web, ticked=["AAA", "BBB"], each="on", folder="trend", **{"entry.params.fast": "9", "entry.timeframe": "5m"})
    entry = {"strategy": "sma_cross.sql", "symbols": ["AAA"], "timeframe": "5m", "params": {"fast": 9}}
    assert saved_entry(folder / "sma_cross_AAA_5m.toml") == entry

    name = "trend/sma_cross_AAA_5m.toml"
    assert re.search(
        r'name="entry.params.fast" value="9" placeholder="60"', web.get(f"/strategies/edit?name={name}").text
    )
    save(web, name=name, **{"entry.symbols": "TYPED", "entry.params.slow": "50"})
    assert saved_entry(folder / "sma_cross_AAA_5m.toml") == {
        "strategy": "sma_cross.sql",
        "symbols": ["TYPED"],
        "params": {"slow": 50},
    }

    web.send_form("/strategies/copy", name="trend/sma_cross_BBB_5m.toml", symbols="BBB, C/D", folder="trend")
    web.send_form("/strategies/delete", name=name)
    assert {path.stem for path in folder.iterdir()} == {"sma_cross_BBB_5m", "sma_cross_BBB_5m_2", "sma_cross_C_D_5m"}
    assert saved_entry(folder / "sma_cross_C_D_5m.toml") == entry | {"symbols": ["C/D"]}


def test_a_wrong_value_or_a_broken_file_is_named(web, project):
    assert "fast cannot be 'quick'" in web.refusal(
        "/strategies/save", strategy="sma_cross.sql", ticked="A", **{"entry.params.fast": "quick"}
    )
    save(web)
    name = "sma_cross_DEMOUSDT_1m.toml"
    assert "taker_fee cannot be '5'" in web.refusal("/run", mode="backtest", saved=name, **{"set.taker_fee": "5"})
    assert "not valid TOML" in web.refusal("/strategies/text", name=name, text="= 1")
    (project / "settings/broken.toml").write_text("[[strategies]]\nstrategy = 'gone.sql'")
    assert "has no strategy &#39;gone.sql&#39;" in web.get("/strategies").text


def test_the_command_shown_does_what_the_form_says(web, warehouse, cli):
    save(web, **{"entry.name": "one"})
    save(web, **{"entry.name": "two", "entry.timeframe": "5m"})
    fields = {"mode": "backtest", "saved": ["one_DEMOUSDT_1m.toml", "two_DEMOUSDT_5m.toml"], "to": "2024-01-02"}
    reply = web.send_form("/run", preview="1", comment="it's $HOME", **fields, **{"set.risk.risk_pct": "2"})
    _, *arguments = shlex.split(reply["command"])
    cli(*arguments)
    run = load_run(warehouse, "last")
    assert (run.strategy, run.period, run.comment) == ("one, two", "2024-01-01 to 2024-01-02", "it's $HOME")
    assert run.config["settings"]["risk"]["risk_pct"] == 2


def test_the_picker_lists_what_can_vary_and_counts_the_combinations(web, warehouse):
    save(web)
    fields = {"mode": "sweep", "saved": "sma_cross_DEMOUSDT_1m.toml", "preview": "1"}
    assert web.send_form("/run/paths", **fields)["paths"].items() >= {"fast": "60", "taker_fee": "0.0005"}.items()
    assert web.send_form("/run", vary=["fast=10:50:10", "timeframe=1m,5m"], **fields)["remark"] == "10 combinations"
    assert "Did you mean 'fast'" in web.send_form("/run", vary="fsat=1,2", **fields)["error"]


def test_a_sweep_from_the_command_line_can_be_opened_rerun_and_deleted(web, warehouse, cli):
    cli("sweep", "sma_cross.sql", "--symbol", "DEMOUSDT", "--vary", "fast=10,20", "--workers", "1")
    (path,) = re.findall(r'href="(/sweeps/[\w-]+)"', web.get("/sweeps").text)
    assert 'data-widget="chart"' in web.get(f"{path}/report").text
    rows = pd.read_csv(io.BytesIO(web.get(f"{path}/sweep.csv").content))
    cli(*shlex.split(web.send_form(f"{path}/best", preview="1")["command"])[1:])
    assert load_run(warehouse, "last").metrics["net_pnl"] == pytest.approx(rows.net_pnl.max())
    web.send_form(f"{path}/delete")
    assert "No sweeps yet" in web.get("/sweeps").text


def test_jobs_queue_can_be_cancelled_show_their_cause_and_outlast_the_server(open_workbench, warehouse, project):
    (project / "patient.py").write_text(OWN_STRATEGY)
    with open_workbench() as web:
        assert 'name="entry.params.is_bold"' in web.get("/strategies/new?strategy=patient.py").text
        save(web, "patient.py", **{"entry.name": "slow"})
        save(web, "patient.py", **{"entry.name": "rash", "entry.params.minutes": "0"})
        slow = web.send_form("/run", mode="backtest", saved="slow_DEMOUSDT_1m.toml")
        rash = web.send_form(
            "/run", mode="backtest", saved="rash_DEMOUSDT_1m.toml", remember="on", **{"set.balance": "500"}
        )
        web.wait_for(slow, lambda job: job.state == "running")
        assert re.findall(r'data-state="(\w+)"', web.get("/jobs").text) == ["queued", "running"]
        assert "job is under way" in web.refusal("/results/delete", run="last")
        process = psutil.Process(web.app.state.workbench.jobs._processes[slow["job_id"]].pid)

        web.send_form(f"/jobs/{slow['job_id']}/cancel")
        web.wait_for(rash)
        assert not process.is_running()
    with open_workbench() as web:
        page = web.get("/jobs").text
        assert re.findall(r'data-state="(\w+)"', page) == ["failed", "cancelled"]
        assert "ValueError: no &lt;b&gt;patience" in page
        assert 'name="set.balance" value="500"' in web.get("/run").text


def test_results_are_filtered_commented_exported_and_deleted(web, warehouse):
    first, second = result_of([5, -1], legs=[make_leg("<script>")]), result_of([-3])
    first.store(warehouse)
    second.store(warehouse)

    def listed(**view):
        return re.findall(r'type="checkbox" value="(.*?)"', web.get("/results", params=view).text)

    web.send_form(f"/results/{second.run_id}/comment", comment="Promising")
    assert listed(sort="net_pnl") == [first.run_id, second.run_id]
    assert listed(where="net_pnl < 0") == listed(search="promis") == [second.run_id]
    assert "Did you mean &#39;sharpe&#39;" in web.get("/results?where=sharp>1").text
    assert "<script>" not in web.get("/results").text + web.get(f"/results/{first.run_id}").text
    assert pd.read_csv(io.BytesIO(web.get(f"/results/journal.csv?run={first.run_id}").content)).pnl.tolist() == [5, -1]
    bundle = zipfile.ZipFile(io.BytesIO(web.get(f"/results/{first.run_id}/bundle?part=report&contact=@me").content))
    assert sorted(bundle.namelist()) == ["about.txt", "report.html", "results.json"]
    assert bundle.read("about.txt") == b"Contact: @me\n"
    sending = web.send_form(f"/results/{first.run_id}/send", part=["equity", "report"], contact="@me", preview="1")
    assert sending["command"].endswith("--contact @me --without source --without settings --without trades")
    assert (
        web.send_form("/results/train", run=first.run_id, preview="1")["command"]
        == f"tapehouse train --run {first.run_id}"
    )
    web.send_form("/results/delete", run=first.run_id)
    assert listed() == [second.run_id]


def test_a_run_is_edited_and_repeated_from_its_stored_source(web, warehouse, tmp_path, cli):
    elsewhere = tmp_path / "hourly.sql"
    elsewhere.write_text(
        "-- param every = 60\n"
        "SELECT time, 'long' AS side, 10 AS max_minutes FROM bars WHERE epoch(time) % (60 * $every) = 0"
    )
    first = BacktestEngine(warehouse, taker_fee=0.001).run(elsewhere, "DEMOUSDT", end="2024-01-01")
    elsewhere.unlink()
    page = web.get(f"/run?from_run={first.run_id}").text
    fields = dict(re.findall(r'<input type="\w+" name="(.*?)" value="(.*?)"', page))
    assert (fields["set.taker_fee"], fields["set.maker_fee"], fields["entry0.params.every"]) == ("0.001", "", "60")
    reply = web.send_form("/run", preview="1", **fields | {"mode": "backtest", "entry0.params.every": "120"})
    cli(*shlex.split(reply["command"])[1:])
    assert (first.metrics["total_trades"], load_run(warehouse, "last").metrics["total_trades"]) == (24, 12)


def test_the_tape_around_a_trade_is_the_recorded_one(web, warehouse):
    result = BacktestEngine(warehouse).run("sma_cross.sql", "DEMOUSDT")
    trade = result.trades.iloc[0]
    entry, _ = web.get(f"/results/{result.run_id}/tape/1").json()["panes"]
    buys, _, fill = entry["traces"]
    query = (
        "SELECT price FROM agg_trades WHERE abs(timestamp_ms - ?) <= 60000 AND NOT is_buyer_maker ORDER BY agg_trade_id"
    )
    assert buys["y"] == warehouse.query(query, [int(trade.timestamp_ms)]).price.tolist() != []
    assert fill["y"] == [pytest.approx(trade.entry_price)]
