import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tapehouse import Warehouse
from tapehouse.core.market import Bars
from tapehouse.research.study.returns import Opens, forward_returns, group
from tapehouse.research.study.study import run_study
from tests.analytics.learning.markets import land_bars, market

EDGE = market(10, seed=0, edge=0.3)


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "test.duckdb"
    land_bars(Warehouse(path), EDGE, "EDGE")
    land_bars(Warehouse(path), market(10, seed=0, edge=0), "WALK")
    return path


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_means_by_quantile_equal_those_of_pandas(cli, tmp_path):
    result = json.loads(cli("study", "cvd_5m", "--symbol", "EDGE", "--horizon", "15m,1h", "--json").stdout)
    opens, cvd = pd.Series(EDGE.open), pd.Series(2 * EDGE.buy_volume - EDGE.volume).rolling(5).sum()
    expected = (10_000 * (opens.shift(-61) / opens.shift(-1) - 1)).groupby(pd.qcut(cvd, 5), observed=True).mean()
    assert_allclose([one["horizons"]["1h"]["mean_bps"] for one in result["groups"]], expected, atol=0.1)
    assert result["spreads"]["1h"]["mean_bps"] == pytest.approx(expected.iloc[-1] - expected.iloc[0], abs=0.1)
    assert result["verdict"] == "It predicts returns, by more than the cost of trading."
    assert "Next 15m" in (tmp_path / "study.html").read_text(encoding="utf-8")


def test_a_random_walk_shows_nothing_and_a_small_edge_does_not_pay(cli, db):
    assert not run_study(Warehouse(db), "cvd_15m / mean_volume", "WALK").findings
    assert "not surely by more than the cost" in cli("study", "cvd_5m", "--symbol", "EDGE", "--horizon", "1m").stdout


def test_text_gets_a_group_for_each_value_and_symbols_pool(db):
    study = run_study(Warehouse(db), "if(close > open, 'up', 'down')", "*", timeframe="1h", horizons=["1h"])
    assert [one.label for one in study.groups] == ["down", "up"]
    assert study.all_bars["1h"].observations == 2 * 238


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("lead(close) OVER (ORDER BY time) / close", "look-ahead"),
        ("close / avg(close) OVER ()", "look-ahead"),
        ("book_imbalance", "NULL on every bar"),
        ("cvd_5", "cvd_5m"),
        ("1", "gives 1"),
    ],
)
def test_refusals(cli, expression, message):
    assert message in cli("study", expression, "--symbol", "WALK", "--to", "2024-01-01", status=2).stderr


def test_returns_use_only_prices_that_traded():
    opens = [10, 20, 30, 40, 50, 60]
    bars = Bars(60_000 * np.array([0, 1, 2, 3, 4, 90]), opens, opens, opens, opens, [1, 0, 1, 1, 1, 1])
    [returns] = forward_returns(Opens.of(bars), 60_000 * np.array([0, 1, 3, 91]), [120_000])
    assert_allclose(returns, [2, 50 / 30 - 1, np.nan, np.nan])


@given(st.lists(st.integers(0, 12), min_size=1), st.integers(2, 8))
def test_groups_are_ordered_and_never_split_equal_values(values, quantiles):
    groups = group(np.array(values, float), quantiles)
    labels, places = groups.labels, groups.places(np.array(values, float))
    assert set(places) == set(range(len(labels)))
    assert len(labels) <= quantiles
    assert len(set(zip(values, places, strict=True))) == len(set(values))
    assert (np.diff(places[np.argsort(values)]) >= 0).all()
