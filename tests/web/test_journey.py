"""From an empty warehouse to a comparison, in a browser, against `tapehouse serve` as a process."""

import re
import subprocess
import sys
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
from playwright.sync_api import expect

from tests.browser import Tab, chromium

JOB_TIMEOUT_MS = 240_000  # the first one compiles


@pytest.fixture
def mirror(archives):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=archives)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def served(project):
    command = [sys.executable, "-m", "tapehouse", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        server.address = server.stdout.readline().strip()
        yield server
        server.terminate()


def finished_job(page):
    newest = page.locator(".job").first
    expect(newest).to_have_attribute("data-state", re.compile("done|failed"), timeout=JOB_TIMEOUT_MS)
    assert newest.get_attribute("data-state") == "done", newest.inner_text()
    return newest


def follow(control):
    """Until the next page has loaded: its controls show before its scripts have given them life."""
    with control.page.expect_navigation():
        control.click()


def go_to(page, tab):
    follow(page.locator("nav.top").get_by_role("link", name=tab))


def tick_strategy(page):
    go_to(page, "Run")
    page.get_by_label("sma_cross.sql on DEMOUSDT").check()
    page.get_by_label("Download nothing").check()


def test_the_server_listens_on_loopback_only_and_names_a_taken_port(served, cli):
    port = re.fullmatch(r"http://127\.0\.0\.1:(\d+)/\?token=[\w-]{43}", served.address)[1]
    assert [each.laddr.ip for each in psutil.Process(served.pid).net_connections()] == ["127.0.0.1"]
    assert f"Port {port} cannot be used" in cli("serve", "--port", port, status=2).stderr


def test_from_an_empty_warehouse_to_a_comparison(served, mirror):
    with chromium() as browser:
        tab = Tab(browser)
        page = tab.page
        page.goto(served.address)
        expect(page.get_by_text("The warehouse is empty")).to_be_visible()
        assert "token" not in page.url

        for label, text in {"Symbols": "DEMOUSDT", "From": "2024-01-01", "To": "2024-01-04", "Mirror": mirror}.items():
            page.get_by_label(label, exact=True).fill(text)
        expect(
            page.get_by_text("tapehouse ingest binance-um DEMOUSDT --from 2024-01-01 --to 2024-01-04")
        ).to_be_visible()
        follow(page.get_by_role("button", name="Download"))
        finished_job(page)
        go_to(page, "Data")
        follow(page.get_by_role("link", name="DEMOUSDT"))
        expect(page.locator(".candles .box").first).to_be_attached()

        go_to(page, "SQL")
        page.get_by_label("Query").fill("SELECT time, trade_count FROM ohlcv('1h') ORDER BY time")
        page.get_by_role("button", name="Run").click()
        page.get_by_role("button", name="Next").click()
        expect(page.locator("#rows")).to_contain_text("21–40 of 96")
        page.get_by_label("Chart").select_option("Bars")
        expect(page.locator("#chart .point")).to_have_count(96)

        go_to(page, "Strategies")
        page.get_by_label("Strategy").select_option("sma_cross.sql")
        follow(page.get_by_role("button", name="Add"))
        page.get_by_label("DEMOUSDT").check()
        page.get_by_label("fast").fill("20")
        follow(page.get_by_role("button", name="Save"))
        expect(page.get_by_text("fast = 20")).to_be_visible()

        for fee, answer in (("0", "Use once"), ("0.001", "Save and start")):
            tick_strategy(page)
            expect(page.get_by_label("taker_fee")).to_be_empty()
            page.get_by_label("taker_fee").fill(fee)
            page.get_by_role("button", name="Start").click()
            follow(page.get_by_role("button", name=answer))
            page.reload()
            job = finished_job(page)
        follow(job.get_by_role("link", name="Open report"))
        page.frame_locator("iframe").locator(".clickable tbody tr").first.click()
        expect(page.locator("#tape .js-plotly-plot")).to_have_count(2)
        page.get_by_role("button", name="Close").click()
        page.get_by_role("button", name="Bundle").click()
        page.get_by_label("The strategies' source").uncheck()
        with page.expect_download() as download:
            page.get_by_role("button", name="Download").click()
        assert "sma_cross.sql" not in (bundled := zipfile.ZipFile(download.value.path()).namelist())
        assert "config.toml" in bundled
        page.get_by_role("button", name="Close").click()

        tick_strategy(page)
        expect(page.get_by_label("taker_fee")).to_have_value("0.001")
        page.get_by_label("Sweep").check()
        for setting, values in (("fast", "10:30:10"), ("slow", "60,120")):
            page.get_by_label("Setting", exact=True).fill(setting)
            page.get_by_label("Values", exact=True).fill(values)
            page.get_by_role("button", name="Add").click()
        expect(page.get_by_text("6 combinations")).to_be_visible()
        follow(page.get_by_role("button", name="Start"))
        follow(finished_job(page).get_by_role("link", name="Open report"))
        expect(page.frame_locator("iframe").locator(".hm").first).to_be_attached()

        go_to(page, "Results")
        for row in (-1, -2):
            page.get_by_role("checkbox").nth(row).check()
        page.reload()
        expect(page.get_by_text("2 selected")).to_be_visible()
        follow(page.get_by_role("button", name="Compare"))
        report = page.frame_locator("iframe")
        expect(report.get_by_role("row", name="settings.taker_fee 0 0.001")).to_be_visible()
        expect(report.locator(".chart").first.locator(".trace")).to_have_count(2)

    assert tab.errors == []
    assert [url for url in tab.requests if not url.startswith((served.address.partition("?")[0], "blob:"))] == []
