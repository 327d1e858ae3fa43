import numpy as np
import pytest

from riskstream.models.lifecycle.quality import quality_check
from riskstream.models.lifecycle.training_data import TrainingDataLoader
from tests.support.shifting_fraud import FLOW, day_us, payments


@pytest.fixture
def forgetful(site):
    """Version 2 knows a rare new fraud, and not the common one that the champion declines."""
    site.train([row | {"fraud": 1 if row["b"] > 2.4 else None} for row in payments(0, 30)])
    rows = [row | {"fraud": 1} if row["b"] > 2.4 else row for row in payments(30, 22)]
    site.live_through(rows)
    return site


def logged_data(site):
    return TrainingDataLoader(site.project, site.flow, site.state).load(site.judge(1))


def test_a_challenger_that_forgot_the_declined_fraud_is_refused(forgetful):
    labelled = logged_data(forgetful).labelled_after(day_us(30)).examples
    scores = (forgetful.judge(version).scores(labelled.events) for version in (1, 2))
    assert quality_check(forgetful.flow, labelled, *scores).passed
    assert "FAILED  quality" in forgetful.run("models", "promote", FLOW, "2", status=1).out


def test_a_decline_counts_once_and_as_bad_as_both_models_say_on_average(forgetful):
    logged, rivals = logged_data(forgetful), [forgetful.judge(1), forgetful.judge(2)]
    declines = logged.declines.imputed(day_us(40), day_us(45), *rivals)
    rows = [row for row in payments(30, 22) if day_us(40) < row["at"] * 1e6 <= day_us(45)]
    old, new = (rival.scores(forgetful.events(rows)) for rival in rivals)
    assert declines.weights.sum() == pytest.approx(np.sum(old >= 0.5))
    assert declines.bad_share == pytest.approx(np.mean((old + new)[old >= 0.5]) / 2)


def test_the_gate_names_each_event_once_and_holds_no_retained_example(forgetful):
    logged = logged_data(forgetful)
    ids = logged.held_out(day_us(30), forgetful.judge(1), forgetful.judge(2)).events.ids
    assert set(ids) <= {row["id"] for row in payments(30, 22)}
    assert len(set(ids)) < len(ids)
    out = forgetful.run("models", "promote", FLOW, "2", status=1).out
    assert f"on {len(set(ids)):,} later events" in out


def test_declines_do_not_make_up_for_missing_labels(site):
    site.register_copy(1)
    site.live_through([row for row in payments(30, 22) if row["a"] > 2.2 or not row["fraud"]])
    assert len(logged_data(site).declines.times_us) > 50
    assert "waiting for labels" in site.run("models", "promote", FLOW, "2", status=2).err
