import json

import numpy as np
import pytest

from tapehouse import Warehouse
from tapehouse.analytics.learning.inputs import read_inputs
from tapehouse.analytics.learning.storage import load_model
from tapehouse.core.ledger import ExitReason
from tapehouse.core.times import HOUR_MS, MINUTE_MS
from tests.analytics.ledgers import START_MS, make_ledger, make_leg, make_result, make_trades


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def store(db, count, strength, strategy="idea"):
    """A trade wins when its own feature, signed by its side, outweighs the noise. The last one is cut short."""
    random = np.random.default_rng(0)
    side, lean = random.choice([-1, 1], count), random.normal(size=count)
    pnl = np.where(strength * side * lean + random.normal(size=count) > 0, 5.0, -5.0)
    trades = make_trades(pnl, side=side, exit_reason=[ExitReason.TP] * (count - 1) + [ExitReason.END_OF_DATA])
    features = {"feature_lean": lean, "feature_zone": random.choice(["a", "b"], count), "vwap_z": random.random(count)}
    make_result(make_ledger(trades), features=features, legs=[make_leg(strategy)]).store(Warehouse(db))
    return pnl[:-1]


def test_an_edge_in_a_users_feature_is_found_reported_and_stored(cli, db, tmp_path):
    pnl = store(db, 401, strength=2)
    result = json.loads(cli("train", "--json").stdout)
    assert result["better_than_chance"]
    assert result["auc_low"] < result["auc"] > 0.85
    assert set(result["candidates"]) == {"logistic", "forest", "boosting"}
    assert next(iter(result["importance"])) == "feature_lean"
    assert (result["trades"], result["unfinished_trades"]) == (400, 1)
    assert {"book_imbalance", "oi_change_pct"} < set(result["unused_features"])
    assert (result["thresholds"][0]["trades"], result["thresholds"][0]["pnl_usd"]) == (260, pnl[140:].sum())
    assert "The model is better than chance." in (tmp_path / "model-idea.html").read_text(encoding="utf-8")

    stored = load_model(Warehouse(db), "idea")
    assert (stored.start_ms, stored.end_ms) == (START_MS, START_MS + 399 * HOUR_MS + 30 * MINUTE_MS)
    trade = {"feature_lean": 1.5, "feature_zone": "a", "vwap_z": 0.5, "regime": 0}
    long, short = (read_inputs(stored.model.inputs, trade | {"side": side}) for side in (1, -1))
    assert stored.model.win_rate_of(long) > 0.9 > 0.1 > stored.model.win_rate_of(short)


def test_a_model_without_skill_says_so_first_and_names_stay_text(cli, db, tmp_path):
    store(db, 300, strength=0, strategy="<script>x/../y")
    assert cli("train", "--kind", "logistic").stdout.startswith("The model is no better than chance.\n")
    [report] = tmp_path.glob("*.html")
    assert "<script>x" not in report.read_text(encoding="utf-8")


def test_training_again_keeps_the_earlier_version(cli, db):
    store(db, 300, strength=2)
    cli("train", "--kind", "logistic", "--name", "mine")
    cli("train", "--kind", "boosting", "--name", "mine")
    assert Warehouse(db).query("SELECT kind FROM models ORDER BY version").kind.tolist() == ["logistic", "boosting"]
    assert load_model(Warehouse(db), "mine").kind == "boosting"


def test_runs_whose_features_are_defined_differently_are_not_pooled(cli, db):
    store(db, 300, strength=2)
    other = make_result(make_ledger(make_trades([1.0])), legs=[make_leg("b")], settings={"orderflow": {"atr_bars": 5}})
    other.store(Warehouse(db))
    assert "different orderflow settings" in cli("train", status=2).stderr


def test_too_few_trades_are_refused(cli, db):
    store(db, 200, strength=2)
    assert "needs 200 closed trades, and the journal has 199" in cli("train", status=2).stderr


def test_a_journal_of_losses_alone_is_refused(cli, db):
    make_result(make_ledger(make_trades([-1.0] * 250))).store(Warehouse(db))
    assert "has 0 and 250" in cli("train", status=2).stderr


def test_trades_that_all_overlap_prove_nothing(cli, db):
    store(db, 300, strength=3)
    Warehouse(db).query("UPDATE trade_snapshots SET exit_ms = exit_ms + 400 * 3600000")
    result = json.loads(cli("train", "--json").stdout)
    assert (result["better_than_chance"], result["auc_low"]) == (False, None)
