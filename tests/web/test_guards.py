import os
import subprocess
import sys

import pytest

PAGES = ["/", "/data", "/sql", "/strategies", "/run", "/jobs", "/results", "/sweeps"]


@pytest.fixture
def token(web):
    """Taken from the client, which from then on is a stranger."""
    return web.headers.pop("Authorization").removeprefix("token ")


def test_nothing_answers_without_the_token(web, token):
    for path in [*PAGES, "/static/page.js", "/results/runs.csv", "/nowhere"]:
        assert web.get(path).status_code == 401
    assert web.get("/?token=wrong").status_code == 401
    assert web.get("/?token=é").status_code == 401
    assert web.post("/sql/query", data={"sql": "SELECT 1"}).status_code == 401


def test_the_token_in_the_address_becomes_a_cookie_that_scripts_cannot_read(web, token):
    assert "HttpOnly; Path=/; SameSite=strict" in web.get(f"/?token={token}").headers["set-cookie"]
    assert [web.get(path).status_code for path in PAGES] == [200] * len(PAGES)


@pytest.mark.parametrize(
    ("origin", "status"),
    [
        ("http://127.0.0.1:8642", 200),
        ("http://127.0.0.1:9000", 403),
        ("https://example.org", 403),
        ("null", 403),
        (None, 401),
    ],
)
def test_the_cookie_can_post_only_from_the_workbenchs_own_pages(web, token, origin, status):
    web.get(f"/?token={token}")
    response = web.post("/sql/query", data={"sql": "SELECT 1"}, headers={"Origin": origin} if origin else {})
    assert response.status_code == status


@pytest.mark.parametrize(("host", "status"), [("localhost:8642", 200), ("example.org:8642", 403), ("127.0.0.1:1", 403)])
def test_the_host_must_be_this_machine(web, host, status):
    assert web.get("/", headers={"Host": host}).status_code == status


def test_other_sites_cannot_frame_a_page(web):
    assert web.get("/").headers["content-security-policy"] == "frame-ancestors 'self'"


def test_an_upload_past_the_limit_is_refused_unread(web):
    assert web.post("/data/upload", headers={"Content-Length": str(9 << 30)}).status_code == 413


@pytest.mark.parametrize("path", ["/sql/query", "/sql/download"])
@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM stored_bars",
        "CREATE TABLE made AS SELECT 1",
        "SELECT 1; DROP VIEW ohlcv_1m",
        "COPY (SELECT 1) TO 'written.csv'",
        "ATTACH 'written.duckdb'",
        "SET enable_external_access = true",
        "FROM read_text('private.csv')",
        "FROM 'private.csv'",
        "FROM glob('*')",
    ],
)
def test_sql_neither_writes_nor_reaches_other_files(web, warehouse, project, path, sql):
    (project / "private.csv").write_text("a\n1\n")
    before = warehouse.path.read_bytes()
    error = web.refusal(path, sql=sql)
    assert "only reads" in error or "disabled" in error
    assert warehouse.path.read_bytes() == before
    assert not list(project.glob("written*"))


def test_paths_stay_inside_the_project(web, project, tmp_path):
    outside = tmp_path / "outside.toml"
    outside.write_text('[[strategies]]\nstrategy = "sma_cross"\nsymbol = "A"')
    (tmp_path / "outside.sql").write_text("SELECT time, 'long' AS side FROM bars")
    (project / "settings").mkdir()
    (project / "settings/link.toml").symlink_to(outside)
    (project / "settings/pointer.toml").write_text('[[strategies]]\nstrategy = "../../outside.sql"\nsymbol = "A"')
    reading = "-- table secret = ../../outside.csv by time\nSELECT time, 'long' AS side FROM bars"
    errors = [
        web.get("/strategies", params={"folder": ".."}).json()["error"],
        *(web.get("/strategies/text", params={"name": name}).json()["error"] for name in (str(outside), "link.toml")),
        web.refusal("/strategies/delete", name="../../outside.toml"),
        web.refusal("/strategies/save", strategy="sma_cross", ticked="A", folder="../.."),
        web.refusal("/strategies/save", strategy=str(tmp_path / "outside.sql"), ticked="A"),
        web.refusal("/run", mode="backtest", saved="pointer.toml"),
        web.refusal("/sql/backtest", sql=reading, instrument='["custom", "A"]'),
    ]
    assert [error for error in errors if "the workbench stays inside" not in error] == []
    assert sorted(path.name for path in tmp_path.iterdir()) == ["outside.sql", "outside.toml", "project"]
    assert web.get("/static/%2e%2e/app.py").status_code == 404


def test_a_name_cannot_become_an_option(web):
    assert "begins with a dash" in web.refusal("/data/download", exchange="okx", symbols="--refresh")


def test_an_idle_server_leaves_the_warehouse_to_other_processes(web, warehouse):
    for path in PAGES:
        web.get(path)
    web.send_form("/sql/query", sql="FROM ohlcv_1m")
    web.refusal("/sql/query", sql="SELECT error('stop') FROM ohlcv_1m")
    write = [sys.executable, "-m", "tapehouse", "sql", "CREATE TABLE mine AS SELECT 7 AS seven"]
    subprocess.run(write, env=os.environ | {"TAPEHOUSE_LOCK_WAIT": "60"}, check=True)
    assert web.send_form("/sql/query", sql="FROM mine")["columns"] == [{"name": "seven", "values": [7]}]
