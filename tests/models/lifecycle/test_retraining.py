import json
from unittest import mock

import numpy as np
import pytest

from riskstream.audit.queries import sampler
from riskstream.drift.reference import load_reference
from riskstream.models.lifecycle.training_data import TrainingDataLoader
from riskstream.models.training.hardening.gan import Gan
from tests.support.shifting_fraud import FLOW, day_us, payments

PROBES = [
    {"id": "x", "at": 1.71e9, "amount": 20, "pan": "c", "a": a, "b": b}
    for a, b in ((0, 0), (3, 0), (0, 3))
]


def logged_data(site):
    return TrainingDataLoader(site.project, site.flow, site.state).load(site.judge(1))


def test_a_challenger_learns_the_new_fraud_and_keeps_the_old_that_is_only_declined(challenged):
    assert challenged.steps() == ["retraining", "registered", "shadow"]
    assert challenged.state.champion == 1
    before, after = (challenged.judge(n).declines(challenged.events(PROBES)) for n in (1, 2))
    assert (before.tolist(), after.tolist()) == ([False, True, False], [False, True, True])


def test_a_challenger_has_a_card_of_its_own(challenged):
    card = challenged.run("models", "card", f"{FLOW}/2").out
    assert card.startswith(f"# Model card: {FLOW}/2\n")
    assert "Source: the archive" in card
    assert "without a card" not in card


def test_a_challenger_is_gated_on_later_events_than_it_was_trained_on(challenged):
    shown = json.loads(challenged.run("models", "show", f"{FLOW}/2", "--json").out)
    checks = {check["name"]: check["passed"] for check in shown["history"][-1]["checks"]}
    assert checks == dict.fromkeys(("quality", "calibration", "decline_rate", "serving"), True)
    last = np.datetime64(shown["manifest"]["training"]["last_event"][:-1], "us").astype(float)
    assert last == pytest.approx(day_us(45.75), abs=0.5 * 86_400e6)


def test_a_challenger_expects_its_loss_in_the_gate_but_no_more_than_threefold(site):
    rows = payments(30, 22, new_fraud=True)
    unforeseen = [row | {"fraud": 1} if n % 40 == 0 else row for n, row in enumerate(rows[-2400:])]
    site.live_through(rows[:-2400] + unforeseen)
    site.run("models", "retrain", FLOW)
    model = site.registry.load(2)
    own = model.manifest.metrics["passed_log_loss"]
    assert load_reference(site.registry, model).loss == pytest.approx(3 * own)


def test_unlabelled_declines_and_young_events_are_never_learned_as_good(site):
    rows = payments(30, 10)
    for row in rows[:50]:
        row |= {"a": 0, "amount": 0.5, "pan": "tested", "fraud": 1}
    site.configure("rules: [{name: testing, when: amount < 1, then: decline}]")
    declined = {
        a.decision.event_id for a in site.live_through(rows) if a.decision.outcome == "decline"
    }
    found = logged_data(site)
    assert len(declined) > 100
    assert not declined & set(found.examples.events.ids)
    assert day_us(37.8) < found.times_us.max() <= day_us(38)
    retained = found.take(~found.is_real).examples
    by_score = sum(row["id"] in declined and row["at"] * 1e6 < day_us(38) for row in rows[50:])
    assert retained.weights.sum() == pytest.approx(by_score, abs=3)


def test_an_explored_payment_weighs_the_inverse_of_its_propensity(site):
    site.configure("exploration: {share: 0.1, max_amount: 1000}")
    audits = site.live_through(payments(30, 40))
    explored = {
        a.decision.event_id for a in audits if a.propensity and a.decision.outcome != "decline"
    }
    examples = logged_data(site).examples
    weights = dict(zip(examples.events.ids, examples.weights.tolist(), strict=True))
    assert {weights[id_] for id_ in explored & weights.keys()} == {10}
    assert {weight for id_, weight in weights.items() if id_ not in explored} == {1}
    assert examples.bad_share == pytest.approx(0.027, abs=0.01)


def test_a_large_archive_is_sampled_without_changing_its_share_of_fraud(site):
    site.live_through(payments(30, 22, new_fraud=True))
    whole = logged_data(site)
    with mock.patch.object(sampler, "_MAX_UNREPORTED", 3000):
        part = logged_data(site)
    assert len(part.examples) < len(whole.examples) / 2
    assert part.bad == whole.bad
    assert part.examples.bad_share == pytest.approx(whole.examples.bad_share, rel=0.15)


def test_a_repeated_delivery_is_learned_once(site):
    site.live_through(payments(30, 5))
    once = len(logged_data(site).examples)
    site.live_through(payments(30, 5)[:1000])
    assert len(logged_data(site).examples) == once


def test_events_logged_under_other_definitions_are_left_out(site):
    site.live_through(payments(30, 10))
    site.configure("features: {twice: a * 2}")
    assert len(logged_data(site).examples) == 0


def test_with_no_matured_label_from_after_the_drift_the_trainer_waits(site):
    site.live_through(payments(30, 22, new_fraud=True))
    with site.registry.journal.change() as change:
        change.state.drifting_since_us = day_us(50.5)
    assert "Waiting for labels" in site.run("models", "retrain", FLOW).out
    assert (site.steps(), site.registry.versions()) == (["waiting_for_labels"], [1])


def test_slow_chargebacks_in_the_history_lengthen_the_wait(site):
    site.configure(edit=("label: fraud", "label: fraud, label_time: known"))
    slow = [row | {"known": row["at"] + 86_400 * (n % 10)} for n, row in enumerate(payments(0, 30))]
    site.train(slow)
    site.live_through(payments(30, 22), version=2)
    found = TrainingDataLoader(site.project, site.flow, site.state).load(site.judge(2))
    assert day_us(42.8) < found.times_us.max() <= day_us(44)


def test_with_an_empty_archive_the_trainer_waits(site):
    assert "show 0 bad cards" in site.run("models", "retrain", FLOW).out


def test_events_under_a_data_quality_alert_are_left_out(site):
    site.live_through(payments(30, 22, new_fraud=True))
    with site.registry.journal.change() as change:
        change.state.broken = {"over": (day_us(32), day_us(35)), "open": (day_us(40), None)}
    days = np.unique((logged_data(site).times_us - day_us(0)) // 86_400e6)
    assert days.tolist() == [30, 31, 35, 36, 37, 38, 39]


def test_a_challenger_that_is_no_better_is_refused(site):
    site.configure("retraining: {min_bad: 20}", edit=("decline: 0.5", "decline: off"))
    site.live_through(payments(30, 22))
    assert "FAILED  quality" in site.run("models", "retrain", FLOW).out
    assert (site.steps()[-1], site.state.challenger) == ("refused", None)


def test_only_bad_events_give_a_clear_message_and_the_champion_goes_on(site):
    site.live_through([row | {"fraud": 1} for row in payments(30, 5) if row["a"] < 1])
    assert "and 0 good" in site.run("models", "retrain", FLOW, status=2).err
    assert site.steps() == ["retraining", "abandoned"]
    assert (site.state.champion, site.state.is_training) == (1, False)


def test_only_one_run_is_under_way_at_a_time(site):
    with site.registry.training_lock():
        assert "already under way" in site.run("models", "retrain", FLOW, status=1).err
    assert site.steps() == []


def test_the_run_after_a_crash_first_abandons_the_dead_one(site):
    with site.registry.journal.change() as change:
        change.state.is_training = True
    site.run("models", "retrain", FLOW)
    assert site.steps() == ["abandoned", "waiting_for_labels"]


@pytest.mark.torch
def test_a_retraining_keeps_the_champions_kind_and_fine_tunes_its_generator(site):
    site.configure("model: {hardening: {controls: {amount: 5}, method: gan_pgd}}")
    with mock.patch("riskstream.models.training.neural.descent._MAX_CHECKS", 5):
        site.run("train", FLOW, site.folder / "history.jsonl", "--model=neural", "--champion")
        site.live_through(payments(30, 22, new_fraud=True), version=2)
        with mock.patch.object(Gan, "resume", autospec=True, side_effect=Gan.resume) as resume:
            site.run("models", "retrain", FLOW)
    champion, challenger = site.registry.load(2), site.registry.load(3)
    assert (challenger.manifest.kind, site.state.challenger.version) == ("neural", 3)
    generators = [model.files["generator.msgpack"] for model in (champion, challenger)]
    assert resume.call_args_list[0].args[1] == generators[0] != generators[1]
    assert "evasion" in [check.name for check in site.registry.journal.events()[-1].checks]
