"""The gate's tests of ranking and calibration, on made-up scores whose truth is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from riskstream.core.columns import probability
from riskstream.core.readers.events import Events
from riskstream.models.lifecycle.gate import calibration_check
from riskstream.models.lifecycle.quality import quality_check, quality_gains
from riskstream.models.training import metrics
from riskstream.models.training.training_set import TrainingSet

PAYMENTS, LOANS = SimpleNamespace(kind="payments"), SimpleNamespace(kind="credit")


@pytest.fixture(autouse=True)
def _fewer_resamples(monkeypatch):
    monkeypatch.setattr(metrics, "_RESAMPLES", 40)


def held_out(bad=12, good=300):
    """Each card has three payments."""
    customers = np.repeat(np.arange(bad + good), 3)
    events = Events([""] * len(customers), {})
    return TrainingSet(events, customers < bad, np.ones(len(customers)), customers)


def scores(random, examples, signal):
    """A card's payments score alike."""
    noise = random.normal(size=examples.customers.max() + 1)[examples.customers]
    return probability(signal + noise + random.normal(0, 0.3, len(examples)) - 4)


@pytest.mark.parametrize("flow", [PAYMENTS, LOANS], ids=["payments", "loans"])
def test_an_equally_good_challenger_passes_about_one_time_in_twenty(flow):
    random, examples = np.random.default_rng(0), held_out()
    pairs = ([scores(random, examples, 2 * examples.is_bad) for _ in "ab"] for _ in range(300))
    assert 0 < np.mean([quality_check(flow, examples, *pair).passed for pair in pairs]) <= 0.06


def test_newly_learned_fraud_passes_far_more_often_than_by_average_precision_alone():
    random, examples = np.random.default_rng(0), held_out()
    is_new = examples.customers < 6
    passed, by_precision = 0, 0
    for _ in range(60):
        old = scores(random, examples, np.where(is_new, -1, 2.5 * examples.is_bad))
        new = scores(random, examples, 2 * examples.is_bad)
        passed += quality_check(PAYMENTS, examples, old, new).passed
        by_precision += quality_gains(PAYMENTS, examples, old, new)[0].bound(0.05) > 0
    assert passed >= max(30, 3 * by_precision)


def test_a_higher_auc_does_not_excuse_worse_declines():
    examples = held_out(bad=200, good=3000)
    random = np.random.default_rng(0)
    old = scores(random, examples, 8 * (examples.customers < 120))
    check = quality_check(PAYMENTS, examples, old, scores(random, examples, 1.8 * examples.is_bad))
    assert (check.passed, "but its average precision is lower" in check.text) == (False, True)


@pytest.mark.parametrize(
    ("bad", "score", "passes"), [(3, 0.007, True), (300, 0.007, False), (3, 0.002, False)]
)
def test_a_calibration_error_that_a_few_cards_explain_is_allowed(bad, score, passes):
    examples = held_out(bad, 49 * bad)
    assert calibration_check(examples, np.full(len(examples), score)).passed == passes
