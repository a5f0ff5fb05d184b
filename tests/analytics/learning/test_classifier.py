import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from tapehouse.analytics.learning.evaluation import measure_skill, permutation_importance, predicted_win_rates
from tapehouse.analytics.learning.fitting import fit_scorer, new_estimator
from tapehouse.analytics.learning.inputs import Input, as_columns, choose_inputs, join_columns, read_inputs
from tapehouse.analytics.learning.model import Calibration, Model, scale
from tapehouse.analytics.learning.overlap import half_width
from tapehouse.analytics.learning.validation import Fold, Sample, calibrated_folds, forward_splits, score_forward
from tapehouse.core.market import Bars, Flow
from tapehouse.trading.orderflow import compute_features
from tests.trading.walks import random_walk

KINDS = ["logistic", "forest", "boosting"]
INPUTS = [Input(f"feature_{name}", "plain") for name in "abc"]


def sample(count, strength=2.0, seed=0):
    """The log-odds of a win are `strength` times the first input."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(count, 3))
    truth = 1 / (1 + np.exp(-strength * values[:, 0]))
    values[random.random(count) < 0.1, 1] = np.nan
    time_ms = np.arange(count) * 10
    return Sample(INPUTS, values, random.random(count) < truth, time_ms, time_ms + 5), truth


def folds_of(trades, kind):
    return calibrated_folds(trades, score_forward(trades, kind, 0))


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_model_scores_as_scikit_learn_or_lightgbm_does(kind):
    (train, _), (test, _) = sample(600), sample(300, seed=1)
    model = Model.from_json(Model(INPUTS, fit_scorer(kind, train.values, train.wins), Calibration(1, 0)).to_json())
    seen, unseen = (scale(one.values, model.scorer.scales) for one in (train, test))
    chance = new_estimator(kind, 600).fit(seen, train.wins).predict_proba(unseen)[:, 1]
    expected = chance if kind == "forest" else np.log(chance / (1 - chance))
    scores = model.scorer(test.values)
    assert_allclose(scores - scores.mean(), expected - expected.mean(), atol=1e-9)


def test_a_model_whose_tree_never_ends_is_refused():
    train, _ = sample(300)
    parts = json.loads(Model(INPUTS, fit_scorer("boosting", train.values, train.wins), Calibration(1, 0)).to_json())
    parts["nodes"][0][2] = 0
    with pytest.raises(ValueError, match="do not fit"):
        Model.from_json(json.dumps(parts))


@given(st.integers(0, 99), st.integers(0, 300), st.integers(1, 3000))
def test_no_training_trade_is_open_or_within_the_embargo_when_a_test_trade_begins(seed, embargo, longest):
    random = np.random.default_rng(seed)
    decision = np.sort(random.integers(0, 10_000, 200))
    exit = decision + random.integers(1, longest + 1, 200)
    for train, test in forward_splits(decision, exit, embargo):
        assert set(train) == {row for row in range(200) if exit[row] + embargo < decision[test].min()}


def test_later_outcomes_change_no_earlier_prediction():
    first, _ = sample(500)
    flipped = Sample(INPUTS, first.values, first.wins ^ (np.arange(500) >= 305), first.decision_ms, first.exit_ms)
    before, after = (predicted_win_rates(folds_of(one, "logistic")) for one in (first, flipped))
    # Trades 305 to 369 are one test block, and the first test trade is 175.
    assert (before[: 370 - 175] == after[: 370 - 175]).all()
    assert (before[370 - 175 :] != after[370 - 175 :]).all()


@pytest.mark.parametrize("kind", KINDS)
def test_predictions_are_calibrated_and_the_true_cause_is_found(kind):
    trades, truth = sample(2000)
    folds = folds_of(trades, kind)
    assert np.abs(predicted_win_rates(folds) - truth[700:]).mean() < 0.08  # the base rate is 0.28 off
    assert measure_skill(trades, folds).better_than_chance
    importance = permutation_importance(trades, folds)
    assert importance["feature_a"] > 0.25 > 0.02 > abs(importance["feature_c"])


def test_auc_and_its_interval_agree_with_scikit_learn_and_a_bootstrap():
    trades, _ = sample(3000, strength=1)
    scores = trades.values[:, 0].round(1)
    skill = measure_skill(trades, [Fold(slice(0, 3000), None, scores, np.full(3000, 0.25), 0.5)])
    assert skill.auc == pytest.approx(roc_auc_score(trades.wins, scores))
    assert (skill.brier, skill.base_brier) == pytest.approx((0.0625 + 0.5 * trades.wins.mean(), 0.25))
    draws = np.random.default_rng(0).integers(0, 3000, (150, 3000))
    error = np.std([roc_auc_score(trades.wins[rows], scores[rows]) for rows in draws])
    assert skill.auc_high - skill.auc == pytest.approx(2.576 * error, rel=0.25)


@pytest.mark.parametrize("overlap", [1, 50, 200])
def test_intervals_cover_the_truth_however_much_observations_overlap(overlap):
    random, covered = np.random.default_rng(overlap), 0
    for _ in range(300):
        walk = random.normal(size=4000 + overlap).cumsum()
        returns = walk[overlap:] - walk[:-overlap]
        covered += abs(returns.mean()) < half_width((returns - returns.mean()) / 4000, np.arange(4000), overlap, 0.95)
    assert 0.92 <= covered / 300 <= 0.99


def test_too_few_separate_periods_give_no_interval():
    assert half_width(np.ones(1000), np.arange(1000), 200, 0.95) is None


def test_inputs_are_alike_for_a_mirrored_market_in_other_units():
    bars = random_walk(600, volatility=1e-6)
    open, high, low, close = ((200 - values) * 7 for values in (bars.open, bars.low, bars.high, bars.close))
    flow = Flow(bars.sell_volume * 50, bars.volume * 50 * (open + close) / 2, bars.trade_count)
    mirrored = Bars(bars.time_ms, open, high, low, close, bars.volume * 50, flow)
    long, short = compute_features(bars) | {"side": np.ones(600)}, compute_features(mirrored) | {"side": -np.ones(600)}
    inputs, unused = choose_inputs(long)
    assert "book_imbalance" in unused
    # Absorption is the one feature whose definition is not symmetric.
    inputs = [one for one in inputs if one.feature != "is_absorption"]
    assert len(inputs) >= 11
    assert_allclose(read_inputs(inputs, long)[50:], read_inputs(inputs, short)[50:], rtol=1e-3, atol=1e-6)


def test_one_trade_reads_as_it_does_among_many():
    features = compute_features(random_walk(100))
    rows = [
        {name: values[row] for name, values in features.items()}
        | {"side": (-1) ** row, "strategy": "ab"[row % 2], "feature_gap": row or None, "feature_zone": "xyz"[row % 3]}
        for row in range(100)
    ]
    inputs, _ = choose_inputs(as_columns(rows))
    assert {"strategy", "feature_gap", "feature_zone"} < {one.feature for one in inputs}
    assert_allclose([read_inputs(inputs, row) for row in rows], read_inputs(inputs, as_columns(rows)))


def test_trades_joined_in_parts_read_as_they_do_together():
    features = compute_features(random_walk(100))
    rows = [{name: values[row] for name, values in features.items()} | {"side": (-1) ** row} for row in range(100)]
    for row in range(60, 100):
        rows[row] |= {"feature_gap": row, "feature_zone": "xyz"[row % 3]}
    whole, joined = as_columns(rows), join_columns(as_columns(rows[:50]), as_columns(rows[50:]))
    inputs, _ = choose_inputs(whole)
    assert choose_inputs(joined)[0] == inputs
    assert_allclose(read_inputs(inputs, joined), read_inputs(inputs, whole))
