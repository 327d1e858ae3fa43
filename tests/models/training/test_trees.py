import json
from dataclasses import replace

import numpy as np
import pytest
import xgboost

from riskstream.core.columns import texts
from riskstream.core.errors import InputError
from riskstream.core.readers.events import Events
from riskstream.inference.explanations.explainer import Explainer
from riskstream.inference.registry.model import BOOSTER_FILE, encode_inputs
from riskstream.inference.scorer import LocalScorer
from riskstream.models.training.train import train_trees
from riskstream.models.training.training_set import TrainingSet
from riskstream.models.training.trees.kind import fit_trees
from tests.support.program import riskstream, write_project


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """The risk is 80% with no income or with the job 'b', and 5% otherwise."""
    text = "flows: {applications: {fields: {income: number, job: category}}}"
    flow = write_project(tmp_path_factory.mktemp("project"), text).flow("applications")
    random = np.random.default_rng(0)
    income = np.where(random.random(1500) < 0.1, np.nan, random.integers(1, 20, 1500))
    job = texts(random.choice(["a", "b", "c", None], 1500).tolist())
    is_bad = random.random(1500) < np.where(np.isnan(income) | (job == "b"), 0.8, 0.05)
    events = Events(list(map(str, range(1500))), {"income": income, "job": job})
    return flow, TrainingSet.of(flow, events, is_bad)


@pytest.fixture(scope="module")
def model(examples):
    return train_trees(*examples, "past.csv")


@pytest.fixture
def matrix(model, examples):
    return encode_inputs(model.manifest.inputs, examples[1].events.columns, 1500)


def test_categories_and_missing_values_are_learned_and_unseen_ones_count_as_average(
    model, examples
):
    columns = {"income": np.array([9, 9, 9, np.nan]), "job": texts(["a", "new", "b", "a"])}
    matrix = encode_inputs(model.manifest.inputs, columns, 4)
    usual, unseen, risky, no_income = LocalScorer(model).run(matrix)
    assert matrix[1, 1] == pytest.approx(examples[1].is_bad.mean())
    assert usual < 0.15 < 0.6 < min(risky, no_income)
    assert 0 < unseen < 1


def test_the_exported_model_scores_as_xgboost_does(model, matrix):
    booster = xgboost.Booster(model_file=bytearray(model.files[BOOSTER_FILE]))
    expected = booster.inplace_predict(matrix)
    np.testing.assert_allclose(LocalScorer(model).run(matrix), expected, atol=1e-6)


def test_contributions_and_the_base_add_up_to_the_log_odds(model, matrix):
    scores, shares = LocalScorer(model).run(matrix), Explainer(model).contributions(matrix)
    np.testing.assert_allclose(shares.sum(axis=1), np.log(scores / (1 - scores)), atol=1e-4)


def test_the_same_events_give_the_same_model(model, examples):
    assert train_trees(*examples, "again").manifest.sha256 == model.manifest.sha256


def test_a_weight_counts_as_that_many_events(examples):
    flow, plain = examples
    heavy = replace(plain, weights=np.where(plain.is_bad, 4.0, 1.0))
    model = train_trees(flow, heavy, "past.csv")
    scores = LocalScorer(model).run(
        encode_inputs(model.manifest.inputs, plain.events.columns, 1500)
    )
    assert heavy.bad_share > plain.bad_share + 0.2
    assert np.average(scores, weights=heavy.weights) == pytest.approx(heavy.bad_share, abs=0.02)


def test_too_few_bad_events_are_refused(examples):
    with pytest.raises(InputError, match="has 3 bad and 1,497 good"):
        train_trees(examples[0], replace(examples[1], is_bad=np.arange(1500) < 3), "past.csv")


def trained_on(folder, rows):
    roles = "{time: time, amount: amount, label: fraud, outcome: status}"
    write_project(folder, f"flows: {{transactions: {{roles: {roles}}}}}")
    (folder / "in.csv").write_text("\n".join(["time,amount,fraud,status", *rows]))
    out = riskstream(folder, "train", "transactions", folder / "in.csv", "--json").out
    return tuple(json.loads(out)["training"][key] for key in ("events", "bad"))


MATURE = ["2025-03-01,90,1,paid", "2025-03-01,10,,paid", "2025-03-01,20,,paid"] * 20


def test_declined_payments_with_no_label_are_not_learned_as_good(tmp_path):
    declined = ["2025-03-02,1,,declined", "2025-03-02,1,0,declined"] * 25
    assert trained_on(tmp_path, [*MATURE, *declined, *["2025-04-01,5,,paid"] * 20]) == (60, 20)


def test_recent_chargebacks_are_left_out_until_the_good_payments_beside_them_mature(tmp_path):
    assert trained_on(tmp_path, MATURE + ["2025-04-01,90,1,", "2025-04-01,5,,"] * 9) == (60, 20)
    assert trained_on(tmp_path, MATURE + ["2025-04-01,90,1,", "2025-04-01,5,0,"] * 9) == (78, 29)


def test_trees_find_the_edge_of_a_tail_that_holds_one_payment_in_a_thousand(tmp_path):
    text = "flows: {transactions: {roles: {amount: amount}}}"
    flow = write_project(tmp_path, text).flow("transactions")
    amounts = np.arange(40_000.0)
    events = Events(list(map(str, range(40_000))), {"amount": amounts})
    trees = fit_trees(flow, 200, TrainingSet.of(flow, events, amounts >= 39_960))
    below, above = trees.run(np.array([[39_940], [39_970]], np.float32))
    assert below < 0.1 < 0.7 < above
