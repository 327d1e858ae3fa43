"""Retraining before labels mature. Chargebacks take from 0 to 10 days, all equally likely."""

import numpy as np
import pytest

from riskstream.core.errors import InputError
from riskstream.core.times import DAY
from riskstream.models.lifecycle.training_data import TrainingDataLoader
from tests.models.lifecycle.test_controller import Loop
from tests.support.program import write_project
from tests.support.shifting_fraud import FLOW, PROJECT, Site, day_us, payments

DATED = ("label: fraud", "label: fraud, label_time: known")


def slow(*days, **traffic):
    rows = payments(*days, **traffic)
    delays_s = np.random.default_rng(1).uniform(0, 10 * 86_400, len(rows)).round()
    return [
        row | {"known": row["at"] + own} for row, own in zip(rows, delays_s.tolist(), strict=True)
    ]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slow")
    write_project(folder, PROJECT.replace(*DATED))
    site = Site(folder)
    site.train(slow(0, 30))
    return site


@pytest.fixture
def dated(trained, tmp_path):
    return trained.copy(tmp_path / "dated")


def real_events(site):
    found = TrainingDataLoader(site.project, site.flow, site.state).load(site.judge(1))
    return found.take(found.is_real)


def test_young_payments_are_weighted_so_that_their_share_of_fraud_is_right(dated):
    rows = slow(30, 8, new_fraud=True)
    audits = dated.live_through(rows)
    through = [r for r, a in zip(rows, audits, strict=True) if a.decision.outcome != "decline"]
    truth = np.mean([bool(row["fraud"]) for row in through])
    found = real_events(dated)
    assert found.examples.is_bad.mean() < 0.6 * truth
    assert found.examples.bad_share == pytest.approx(truth, rel=0.25)
    good = found.take(~found.examples.is_bad)
    assert good.examples.weights == pytest.approx((day_us(38) - good.times_us) / DAY / 10, abs=0.1)


def test_a_challenger_comes_before_any_label_has_matured_unless_that_is_turned_off(dated):
    dated.live_through(slow(30, 9, new_fraud=True))
    dated.configure("retraining: {early_labels: false}", edit=DATED)
    assert "Waiting for labels" in dated.run("models", "retrain", FLOW).out
    dated.configure(edit=DATED)
    dated.run("models", "retrain", FLOW)
    assert dated.steps()[-1] == "shadow"
    assert "counts as good by the share of chargebacks" in dated.run("models", "card", FLOW, 2).out
    delays = [dated.registry.manifest(n).training.label_delays for n in (1, 2)]
    assert delays[0] == delays[1] != []
    assert "chargebacks half came within" in dated.run("models", "show", FLOW, 2).out


def test_payments_after_the_last_chargebacks_are_not_learned_as_good(dated):
    rows = slow(30, 20, new_fraud=True)
    rows = [r | {"known": np.inf} if r["known"] * 1e6 > day_us(34) else r for r in rows]
    rows[-1000] |= {"a": 0, "fraud": 1, "known": rows[-1]["at"]}  # One stray label.
    dated.live_through(rows)
    assert day_us(31) < real_events(dated).times_us.max() < day_us(34)


def test_a_verdict_weighs_as_its_neighbours_do_and_casts_doubt_on_its_cards_other_payments(dated):
    rows = slow(30, 8, new_fraud=True)
    for place in (-1000, -1100, -1600):
        rows[place] |= {"pan": "stolen", "a": 0, "fraud": None}
    rows[-1000] |= {"fraud": 1, "known": rows[-1000]["at"], "kind": "verdict"}
    dated.live_through(rows)
    examples = real_events(dated).examples
    weights = dict(zip(examples.events.ids, examples.weights.tolist(), strict=True))
    judged, near, far = (weights.get(rows[place]["id"]) for place in (-1000, -1100, -1600))
    neighbours = np.median([weights.get(row["id"], 0) for row in rows[-1010:-990]])
    assert (judged, near) == (pytest.approx(neighbours, abs=0.01), None)
    assert judged < far < 0.5


def test_with_no_delays_known_a_young_verdict_is_not_learned_from(site):
    rows = payments(30, 4)
    rows[-10] |= {"a": 0, "fraud": 1, "known": rows[-10]["at"], "kind": "verdict"}
    site.live_through(rows)
    assert real_events(site).times_us.max() <= day_us(32)


def test_a_champion_that_knows_no_delays_says_so_and_its_successor_learns_them(site):
    loop = Loop(site)
    loop.live(1)
    assert "How long chargebacks take is not known" in loop.controller.status(False).remarks[-1]
    site.live_through(slow(30, 22, new_fraud=True))
    site.run("models", "retrain", FLOW)
    assert np.median(site.registry.manifest(2).training.label_delays) == pytest.approx(4.5, abs=1)


@pytest.mark.parametrize(("setting", "wait"), [("{}", range(2, 5)), ("{cooldown: 7d}", (7, 8))])
def test_a_refusal_in_a_new_drift_is_soon_tried_again(dated, setting, wait):
    dated.configure(f"retraining: {setting}", edit=DATED)
    loop = Loop(dated)
    while not loop.live(1, new_fraud=True, scale=2):
        assert loop.day < 36
    with dated.registry.journal.change() as change:
        change.record("refused", 2, "No better.")
    refused = loop.day
    assert min(loop.live(9, new_fraud=True, scale=2)) - refused in wait
    (latest, *_) = loop.controller.status(False).estimates
    assert latest.forecast.bad > 2 * latest.bad > 0


def test_loans_have_no_early_labels(tmp_path):
    text = "flows: {applications: {fields: {x: number}, retraining: {early_labels: true}}}"
    with pytest.raises(InputError, match="only payments have early labels"):
        write_project(tmp_path, text)
