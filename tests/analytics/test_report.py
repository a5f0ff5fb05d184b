import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tapehouse.analytics.glossary import METRICS
from tapehouse.analytics.record import Gap, RunNotes
from tapehouse.analytics.report.build import SECTIONS
from tapehouse.core.errors import InputError
from tests.analytics.ledgers import START_MS, make_ledger, make_leg, make_result, make_trades, result_of
from tests.browser import Tab, chromium

HOSTILE = "</script><script>window.broken = 1</script><a href='http://127.0.0.1:9'>&lt;"


@pytest.fixture(scope="module")
def portfolio():
    generator = np.random.default_rng(5)
    pnl = generator.normal(0.5, 3, 300)
    pnl[123] = 77
    trades = make_trades(pnl, leg=np.arange(300) % 2, tp_price=105)
    legs = [make_leg(HOSTILE, HOSTILE), make_leg("other", "BBBUSDT")]
    return make_result(make_ledger(trades), legs=legs, sources={"a.sql": HOSTILE}, name=HOSTILE, comment=HOSTILE)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


def widgets(path, kind):
    found = re.findall(
        rf'data-widget="{kind}"[^>]*><script type="application/json">(.*?)</script>', path.read_text("utf-8")
    )
    return [json.loads(data) for data in found]


def traces(path):
    return {trace.get("name", trace.get("type")): trace for chart in widgets(path, "chart") for trace in chart["data"]}


def test_in_a_browser_the_charts_are_drawn_offline_and_text_stays_text(browser, portfolio, tmp_path):
    tab, address = Tab(browser), portfolio.report(tmp_path / "report.html").as_uri()
    page = tab.page
    page.goto(address)
    charts = page.locator(".chart, .candles")
    assert charts.count() == 10
    for chart in charts.all():
        expect(chart.locator(".trace, .hm").first).to_be_attached()
    expect(page.locator("h1")).to_have_text(HOSTILE)
    expect(page.get_by_role("cell", name=HOSTILE).first).to_be_visible()
    assert page.evaluate("window.broken") is None

    assert charts.first.evaluate("chart => chart.layout.xaxis.range[0]") == "2024-01-01"

    page.locator(".tiles [data-tip]", has_text="Max drawdown").hover()
    expect(page.get_by_role("tooltip")).to_have_text(METRICS["max_drawdown_pct"].definition)

    trades = page.locator(".grid").first
    trades.get_by_text("Net PnL").click()
    expect(trades.locator("tbody tr").first).to_contain_text("77.00")
    trades.locator("tbody tr").first.click()
    expect(page.get_by_label("Instrument")).to_have_value("BBBUSDT")
    expect(page.locator(".candles .legend")).to_have_text("LongExitStopTarget")

    remark = page.locator(".candles .muted")
    expect(remark).to_have_text("5m candles.")
    page.get_by_role("button", name="Whole period").click()
    expect(remark).to_contain_text("2h candles.")
    box = page.locator(".candles .nsewdrag").first.bounding_box()
    page.mouse.move(box["x"] + 0.1 * box["width"], box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.3 * box["width"], box["y"] + 50, steps=3)
    page.mouse.up()
    expect(remark).to_have_text("15m candles.")

    page.set_viewport_size({"width": 375, "height": 700})
    page.wait_for_function("document.documentElement.scrollWidth <= innerWidth")
    assert (tab.errors, tab.requests) == ([], [address])


def test_sections_can_be_left_out(portfolio, tmp_path):
    def titles(without):
        return re.findall(
            r'id="section-\d+">\s*<h2>(.*?)</h2>', portfolio.report(path, without=without).read_text("utf-8")
        )

    path = tmp_path / "report.html"
    assert len(titles([])) == len(SECTIONS)
    assert titles(SECTIONS.keys() - {"candles", "monthly"}) == ["Price and order flow", "Monthly returns"]
    assert len(widgets(path, "candles")[0]["trades"][0]["values"]) == 300
    with pytest.raises(InputError, match="Did you mean 'candles'"):
        titles(["candle"])


def test_a_long_curve_is_thinned_but_keeps_a_one_row_spike(tmp_path):
    equity = np.full(50_000, 1000.0)
    equity[[12_345, 23_456]] = 400, 1500
    drawn = traces(make_result(make_ledger(make_trades([0, 0]), equity, 60_000)).report(tmp_path / "report.html"))
    assert len(drawn["Equity"]["y"]) < 2500
    assert (min(drawn["Equity"]["y"]), max(drawn["Equity"]["y"]), min(drawn["Drawdown, %"]["y"])) == (400, 1500, -60)


def test_the_heatmap_and_the_position_show_what_happened(tmp_path):
    equity = np.repeat([1000.0, 1100, 990], [1, 31, 29])
    drawn = traces(make_result(make_ledger(make_trades([1, 2]), equity)).report(tmp_path / "report.html"))
    assert drawn["heatmap"]["z"] == [[pytest.approx(10), pytest.approx(-10)]]
    # Both trades open and close between two equity rows.
    assert drawn["Long"]["y"].count(100) == 2


@pytest.mark.parametrize(
    ("pnl", "tone", "words"),
    [
        ([], "plain", "No trades"),
        ([5, -9], "bad", "It lost money"),
        ([20, -10, -10, 30], "warn", "With 4 trades the figures are noise. It would take about 196"),
        ([3, -1] * 20, "warn", "too short a period"),
        ([*[2] * 400, *[-2] * 390], "warn", "luck could explain"),
        ([2, -1, -1, 1, 0] * 160, "good", "luck is an unlikely explanation"),
    ],
)
def test_the_verdict(pnl, tone, words):
    verdict = result_of(pnl).to_json()["verdict"]
    assert verdict["tone"] == tone
    assert words in " ".join([verdict["headline"], *verdict["reasons"]])


def test_the_summary_says_what_ended_the_run_and_what_it_lacked(capsys):
    notes = RunNotes(
        not_traded={"margin": 3},
        ended_by="liquidation",
        gaps=[Gap("custom", "AAAUSDT", START_MS, START_MS + 7_200_000, 1.5)],
        unpublished_days={"custom AAAUSDT": ["2024-01-05"]},
        assumptions=["Funding is flat."],
    )
    result_of([10, -1010], notes=notes).print_summary()
    summary = capsys.readouterr().out
    for said in ("was liquidated", "margin (3)", "02:00, with 1.5 held across it", "2024-01-05", "Funding is flat."):
        assert said in summary
    assert re.search(r"TREND_UP +1 +-1,010\.00", summary)
    assert "Probability of ruin" in summary
