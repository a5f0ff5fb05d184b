"""What a notebook shows: it calls `_repr_html_` on a cell's last value."""

import html
import re

import pytest

from tapehouse import BacktestEngine, Warehouse
from tapehouse.analytics.compare import compare_runs
from tapehouse.analytics.learning.feature_table import store_features
from tapehouse.analytics.learning.journal import JournalFilter, read_journal
from tapehouse.analytics.learning.training import train
from tapehouse.analytics.run_list import list_runs
from tapehouse.research.signals.tester import SignalTester
from tapehouse.research.study.study import run_study

DAYS = ("DEMOAUSDT", "2024-01-01", "2024-01-04")
RESULTS = {
    "backtest": lambda warehouse: BacktestEngine(warehouse).run("sma_cross", *DAYS),
    "comparison": lambda warehouse: compare_runs(warehouse, ["last", "last"]),
    "study": lambda warehouse: run_study(warehouse, "cvd_5m", *DAYS),
    "training": lambda warehouse: train(warehouse, JournalFilter(strategies=["flow_momentum"]), kinds=["logistic"]),
}


@pytest.mark.parametrize("kind", RESULTS)
def test_a_result_shows_as_its_report_in_a_frame(demo_db, kind):
    shown = RESULTS[kind](Warehouse(demo_db))._repr_html_()
    page = html.unescape(re.fullmatch(r'<iframe srcdoc="([^"<]*)" sandbox="allow-scripts"[^>]*></iframe>', shown)[1])
    markup = re.sub(r"(?s)<(script|style)\b.*?</\1>", "", page)
    assert "<table" in markup
    assert 'data-widget="chart"' in markup


TABLES = {
    "features": lambda warehouse: store_features(warehouse, *DAYS),
    "journal": lambda warehouse: read_journal(warehouse, JournalFilter(strategies=["flow_momentum"])),
    "runs": list_runs,
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_list_shows_as_a_table(demo_db, kind):
    assert re.search(r"<td[^>]*>[^<]*DEMO", TABLES[kind](Warehouse(demo_db))._repr_html_())


def test_signals_show_as_a_table_in_which_a_symbol_stays_text(demo_db):
    calls = [{"time": "2024-01-05 10:00", "symbol": symbol, "side": "long"} for symbol in ("DEMOAUSDT", "<B>TIP")]
    shown = SignalTester(demo_db, offline=True).backtest(calls)._repr_html_()
    assert "<td>DEMOAUSDT</td>" in shown
    assert "&lt;B&gt;TIP" in shown
