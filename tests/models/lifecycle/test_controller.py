"""The unattended loop, fed audit records directly."""

import time

import msgspec
import numpy as np
import pytest
from scipy import stats

from riskstream.audit.columns import LoggedDecisions, read_record
from riskstream.audit.labels.index import BadEvent
from riskstream.audit.queries.sampler import DecisionSampler
from riskstream.core.records import DriftAlert
from riskstream.core.runtime.impairments import IMPAIRMENTS
from riskstream.core.times import format_time
from riskstream.decisions.pipeline.split import canary_draws
from riskstream.models.lifecycle.challenger_stats import chance_worse
from riskstream.models.lifecycle.controller import ControllerState, RolloutController
from riskstream.models.lifecycle.status import DriftStatus, why_unknown
from tests.support.program import write_project
from tests.support.shifting_fraud import FLOW, PROJECT, Site, day_us, payments

AUTOMATIC = ("min_events: 100", "min_events: 100, promotion: automatic")


class Loop:
    def __init__(self, site, day=30, has_all_labels=True):
        self.has_all_labels = has_all_labels
        self.site, self.day, self.bad, self.alerts = site, day, [], []
        self.controller = RolloutController(site.project, site.flow, ControllerState())

    def restart(self):
        saved = msgspec.msgpack.decode(
            msgspec.msgpack.encode(self.controller.checkpoint()), type=ControllerState
        )
        self.controller = RolloutController(self.site.project, self.site.flow, saved)

    def live(self, days, **traffic):
        """Returns the day and cause of each retraining that it asks for."""
        causes = {}
        for self.day in range(self.day + 1, self.day + 1 + days):  # noqa: B020
            self.controller.refresh(self.site.project)
            records = self._decide(payments(self.day, 1, **traffic))
            self.controller.observe(LoggedDecisions.of(self.site.flow, records))
            self.controller.observe_labels(self.bad, self.has_all_labels)
            if cause := self.controller.act(may_retrain=True):
                causes[self.day] = cause
            self.alerts += [r for r in self.controller.outbox if isinstance(r, DriftAlert)]
            self.controller.outbox.clear()
        return causes

    def _decide(self, rows):
        state, site = self.site.state, self.site
        audits = site.decide(rows, state.champion)
        if state.challenger and state.challenger.stage == "canary":
            version = state.challenger.version
            in_canary = canary_draws(site.flow, site.events(rows), f"{FLOW}/{version}") < 0.5
            pairs = zip(audits, site.decide(rows, version), in_canary.tolist(), strict=True)
            audits = [pair[pair[2]] for pair in pairs]
        self.bad += [
            BadEvent(row["at"] * 1e6, d.model, d.score, d.outcome, True, row["pan"])
            for row, d in zip(rows, (audit.decision for audit in audits), strict=True)
            if row["fraud"] and d.outcome != "decline"
        ]
        return [read_record(msgspec.json.encode(audit)) for audit in audits]

    def told(self):
        return {(alert.kind, alert.severity, alert.action) for alert in self.alerts}


def test_steady_traffic_starts_nothing(site):
    loop = Loop(site)
    assert (loop.live(30), site.steps()) == ({}, [])
    assert all(alert.severity == "warning" for alert in loop.alerts)


def test_lasting_drift_waits_for_labels_once_and_then_asks_for_retraining(site):
    loop = Loop(site)
    causes = loop.live(12, new_fraud=True, scale=2)
    assert ("population", "critical", "waiting_for_labels") in loop.told()
    assert site.steps()[0] == "waiting_for_labels"
    assert len(site.steps()) <= 2  # One for each critical alert.
    assert 36 <= min(causes) <= 41  # Fifty chargebacks at about ten a day, and two days to mature.
    assert "critical" in causes[min(causes)]


def test_a_change_that_the_inputs_do_not_show_is_found_in_the_loss(site):
    loop = Loop(site)
    loop.live(10)
    causes = loop.live(15, new_fraud=True)
    assert {alert.kind for alert in loop.alerts if alert.severity == "critical"} == {"performance"}
    assert "performance" in causes[min(causes)]


def test_drift_that_passes_before_the_set_span_starts_nothing(site):
    site.configure("retraining: {after: 20d}")
    assert Loop(site).live(15, new_fraud=True, scale=2) == {}


def test_cents_for_dollars_are_never_retrained_on(site):
    loop = Loop(site)
    assert loop.live(15, new_fraud=True, scale=100) == {}
    (alert,) = (a for a in loop.alerts if (a.kind, a.severity) == ("data_quality", "critical"))
    assert (alert.action, alert.features[0].name) == ("check_upstream", "amount")
    assert [end for _, end in site.state.broken.values()] == [None]
    loop.live(28)
    assert [end is None for _, end in site.state.broken.values()] == [False]


def test_a_frozen_flow_alerts_and_does_nothing(site):
    site.run("models", "freeze", FLOW)
    loop = Loop(site)
    assert loop.live(12, new_fraud=True, scale=2) == {}
    assert ("population", "critical", "none") in loop.told()
    site.run("models", "freeze", "--off")
    assert loop.live(1, new_fraud=True, scale=2)


def test_a_schedule_keeps_to_the_cooldown(site):
    site.configure("retraining: {every: 2d, cooldown: 5d}")
    loop = Loop(site)
    assert "due every 2d" in loop.live(4).popitem()[1]
    with site.registry.journal.change() as change:
        change.record("refused", 2, "No better.")
    assert min(loop.live(8)) in (39, 40)


def test_an_episode_outlives_a_restart_and_ends_with_its_champion(challenged):
    loop = Loop(challenged, day=52)
    loop.live(3, scale=2)
    opened = list(loop.alerts)
    loop.restart()
    loop.live(2, scale=2)
    assert loop.alerts == opened
    challenged.run("models", "promote", FLOW, "--to", "champion")
    loop.restart()
    loop.live(1)
    last = loop.alerts[-1]
    assert (last.alert_id, last.state) == (opened[-1].alert_id, "resolved")
    assert last.sequence == opened[-1].sequence + 1


def test_a_run_that_died_is_abandoned_and_a_living_one_is_not(site):
    loop = Loop(site)
    with site.registry.training_lock():
        with site.registry.journal.change() as change:
            change.state.is_training = True
        loop.live(1)
        assert site.steps() == []
    loop.live(1)
    assert (site.steps(), site.state.is_training) == (["abandoned"], False)


def test_going_live_waits_for_a_person(challenged):
    Loop(challenged, day=52).live(6, new_fraud=True)
    assert challenged.steps()[-2:] == ["shadow", "ready"]


def test_a_flow_that_opts_in_goes_through_the_canary(challenged):
    challenged.configure(edit=AUTOMATIC)
    loop = Loop(challenged, day=52)
    loop.live(8, new_fraud=True)
    assert challenged.steps()[2:5] == ["shadow", "canary", "champion"]
    assert challenged.state.champion == 2


@pytest.mark.parametrize(("threshold", "guardrail"), [(0, "decline_rate"), (1, "missed")])
def test_a_bad_canary_is_rolled_back(site, threshold, guardrail):
    site.configure(edit=("decline: 0.5", "decline: auto"))
    site.register_copy(1, thresholds={"review": threshold, "decline": threshold})
    site.run("models", "promote", FLOW, 2, "--force", "--to", "canary")
    Loop(site).live(5)
    (event,) = (e for e in site.registry.journal.events() if e.kind == "rolled_back")
    assert guardrail in [check.name for check in event.checks if not check.passed]
    assert (site.state.champion, site.state.challenger, event.by) == (1, None, "automation")


def test_while_labels_are_behind_a_canary_is_judged_and_the_loss_is_not(site):
    site.configure(edit=("decline: 0.5", "decline: auto"))
    site.register_copy(1, thresholds={"review": 1, "decline": 1})
    site.run("models", "promote", FLOW, 2, "--force", "--to", "canary")
    loop = Loop(site, has_all_labels=False)
    loop.live(10)
    assert "rolled_back" in site.steps()
    loop.live(15, new_fraud=True)
    assert "performance" not in {alert.kind for alert in loop.alerts}


def test_a_canary_as_good_as_the_champion_stays(site):
    site.register_copy(1)
    site.run("models", "promote", FLOW, 2, "--force", "--to", "canary")
    Loop(site).live(30)
    assert "rolled_back" not in site.steps()


def test_a_challenger_whose_file_is_damaged_is_withdrawn(challenged):
    (challenged.folder / f"models/{FLOW}/2/booster.ubj").unlink()
    Loop(challenged, day=52).live(1)
    (event,) = (e for e in challenged.registry.journal.events() if e.kind == "rolled_back")
    assert "booster.ubj is missing" in event.summary


def test_the_chance_of_being_worse_agrees_with_sampling_the_posteriors():
    random, prior = np.random.default_rng(0), 10_000 / 40
    own, other = (
        stats.gamma(n + 1, scale=1 / (size + prior)) for n, size in ((7, 1000), (32, 9000))
    )
    sampled = (own.rvs(200_000, random) > 1.1 * other.rvs(200_000, random)).mean()
    assert chance_worse(7, 1000, 32, 9000, 1.1) == pytest.approx(sampled, abs=0.005)


def test_a_model_that_met_a_drift_is_followed_by_another_as_its_labels_grow(site):
    training = site.registry.manifest(1).training
    onset, last = (format_time(day_us(day)) for day in (20, 30))
    site.register_copy(1, training=msgspec.structs.replace(training, onset=onset, last_event=last))
    site.run("models", "promote", FLOW, 2, "--force", "--to", "champion")
    causes = Loop(site).live(10)
    assert min(causes) in (36, 37)  # Fifteen days from the onset, and two to mature.
    assert "grown by half" in causes[min(causes)]


def data_alerts(loop):
    return [(a.alert_id, a.state) for a in loop.alerts if a.kind == "data_quality"]


def test_a_data_alert_outlives_every_champion_and_ends_only_on_sound_data(challenged):
    loop = Loop(challenged, day=52)
    loop.live(2, scale=100)
    ((alert_id, _),) = data_alerts(loop)
    challenged.register_copy(2)  # It has no drift reference.
    promotions = [("promote", FLOW, version, "--force", "--to=champion") for version in (2, 3)]
    for move in [*promotions, ("rollback", FLOW)]:
        challenged.run("models", *move)
        loop.restart()
        loop.live(1, scale=100)
        assert [alert.alert_id for alert in loop.controller.status(False).alerts] == [alert_id]
        assert challenged.state.has_broken_data
    assert data_alerts(loop) == [(alert_id, "open")]
    loop.live(28, new_fraud=True)
    assert data_alerts(loop)[1:] == [(alert_id, "resolved")]
    assert not challenged.state.has_broken_data


def test_a_champion_that_was_trained_on_the_broken_data_does_not_end_the_alert(site, monkeypatch):
    def without_b(*days, real=payments, **traffic):
        return [row | {"b": None} for row in real(*days, **traffic)]

    loop = Loop(site)
    monkeypatch.setitem(globals(), "payments", without_b)
    loop.live(3)
    ((alert_id, _),) = data_alerts(loop)
    site.train(without_b(0, 30))
    site.run("models", "promote", FLOW, 2, "--force", "--to=champion")
    loop.live(28)
    assert data_alerts(loop) == [(alert_id, "open")]
    assert "has no sound b" in loop.controller.status(False).remarks[0]


def test_a_champion_that_is_rolled_back_to_has_its_performance_alert_again(site):
    def open_kinds():
        return [alert.kind for alert in loop.controller.status(False).alerts]

    loop = Loop(site)
    loop.live(10)
    loop.live(15, new_fraud=True)
    assert "performance" in open_kinds()
    site.train(payments(0, 30))
    site.run("models", "promote", FLOW, 2, "--force", "--to=champion")
    loop.live(1, new_fraud=True)
    assert "performance" not in open_kinds()
    loop.restart()
    site.run("models", "rollback", FLOW)
    loop.live(1, new_fraud=True)
    assert "performance" in open_kinds()


def test_no_alert_is_not_claimed_while_the_champions_windows_lack_history(tmp_path):
    write_project(tmp_path, PROJECT)
    site = Site(tmp_path)
    site.configure("features: {card_count_1d: {by: card, agg: count, window: 1d}}")
    site.train(payments(0, 20))
    controller = RolloutController(site.project, site.flow, ControllerState())
    controller.refresh(site.project)
    rows = payments(20, 4)
    events = site.events(rows).with_columns({"card_count_1d": np.ones(len(rows))})
    site.events = lambda _: events
    audits = site.decide(rows)

    def unknown_after(audits):
        records = [read_record(msgspec.json.encode(audit)) for audit in audits]
        controller.observe(LoggedDecisions.of(site.flow, records))
        flows = {FLOW: controller.status(False)}
        status = DriftStatus(time=format_time(time.time() * 1e6), is_behind=False, flows=flows)
        return why_unknown(status, FLOW, time.time())

    assert unknown_after(audits[:-2]) is None
    cold = msgspec.structs.replace(audits[-2], history_complete=False)
    assert "a window lacks history" in unknown_after([cold])
    assert unknown_after(audits[-1:]) is None


def test_a_trial_on_broken_data_is_held_and_then_starts_afresh(challenged):
    challenged.configure("drift: {windows: [512]}", edit=AUTOMATIC)
    loop = Loop(challenged, day=52)
    loop.live(4, new_fraud=True, scale=100)
    assert "data_quality" in loop.controller.status(False).challenger.hold
    assert "data_quality" in challenged.run("models", "promote", FLOW, status=2).err
    while challenged.state.has_broken_data and loop.day < 80:
        loop.live(1, new_fraud=True)
    assert (challenged.steps()[-1], loop.controller.status(False).challenger.events) == (
        "shadow",
        0,
    )
    loop.live(2, new_fraud=True)
    assert challenged.steps()[-1] == "canary"


def test_a_challenger_that_declines_nearly_all_is_held_although_the_champion_does_too(challenged):
    challenged.configure("rules: [{name: slip, when: amount > 1, then: decline}]", edit=AUTOMATIC)
    loop = Loop(challenged, day=52)
    loop.live(4, new_fraud=True)
    trial = loop.controller.status(False).challenger
    assert (trial.is_ready, trial.decline_rate, challenged.steps()[-1]) == (False, 1, "shadow")
    assert "max_decline_rate" in challenged.run("models", "promote", FLOW, status=2).err
    assert "by force, although" in challenged.run("models", "promote", FLOW, "--force").out


def test_nothing_is_promoted_while_later_decisions_wait(challenged):
    challenged.configure(edit=AUTOMATIC)
    loop = Loop(challenged, day=52)
    loop.controller.refresh(challenged.project)
    loop.controller.observe(
        LoggedDecisions.of(challenged.flow, challenged.decide(payments(53, 3, new_fraud=True)))
    )
    for is_current, stage in ((False, "shadow"), (True, "canary")):
        loop.controller.act(may_retrain=False, is_current=is_current)
        assert challenged.state.challenger.stage == stage


def test_payments_from_the_future_move_no_clock(site):
    ahead = [row | {"at": time.time() + 23 * 3600} for row in payments(99, 1)]
    loop = Loop(site)
    loop.live(1)
    loop.controller.observe(LoggedDecisions.of(site.flow, site.decide(ahead)))
    assert loop.controller.now_us < day_us(33)
    assert ("future_dates", FLOW) in [(own.kind, own.subject) for own in IMPAIRMENTS.current()]
    IMPAIRMENTS.clear("future_dates", FLOW)
    site.live_through(payments(30, 2))
    site.live_through(ahead)
    assert day_us(31) < DecisionSampler(site.project, site.flow).now_us < day_us(32)
