import pytest

from tapehouse import BacktestEngine
from tapehouse.research.api import stress, sweep, walk_forward
from tests.browser import Tab, chromium

NAME = "<img src=x onerror=alert(1)>"
SYMBOLS = ["A", NAME]


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.mark.parametrize(
    ("study", "options", "kinds"),
    [
        (sweep, {"vary": {"fast": "2:6:2", "slow": "9,12"}, "charts": ["sharpe"]}, ["heatmap", "surface", "bar"]),
        (sweep, {"vary": {"fast": "2:6:2", "symbol": SYMBOLS}, "charts": ["fees"]}, ["scatter", "scatter", "bar"]),
        (sweep, {"vary": {"sides": "long,short"}}, ["bar"]),
        (sweep, {"vary": {"slow": [9999]}}, ["bar"]),
        (walk_forward, {"vary": {"fast": "2:6:2"}, "windows": 2}, ["scatter"]),
        (stress, {}, ["bar"]),
    ],
)
def test_each_report_draws_its_charts_offline_and_keeps_names_as_text(
    browser, make_bars, tmp_path, study, options, kinds
):
    engine = BacktestEngine(bars={symbol: make_bars(3, seed) for seed, symbol in enumerate(SYMBOLS)})
    run = {"timeframe": "15m", "params": {"fast": 3, "slow": 9}, "name": NAME}
    address = study(engine, "sma_cross", "A", **run, **options).report(tmp_path / "report.html").as_uri()
    tab = Tab(browser)
    tab.page.goto(address)
    tab.page.wait_for_function(f"document.querySelectorAll('.js-plotly-plot').length == {len(kinds)}")
    assert tab.page.eval_on_selector_all(".js-plotly-plot", "all => all.map(plot => plot._fullData[0].type)") == kinds
    assert NAME in tab.page.inner_text("h1")
    assert (tab.errors, tab.requests, tab.page.locator("img[src=x]").count()) == ([], [address], 0)
    tab.page.close()
