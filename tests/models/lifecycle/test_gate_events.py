"""The gate on the archive, where the champion's declines have no labels."""

import numpy as np
import pytest

from riskstream.audit.archive.rows import label_row
from riskstream.audit.archive.store import Archive
from riskstream.core.readers.label_reports import LabelReport
from riskstream.models.lifecycle.quality import quality_check
from riskstream.models.lifecycle.training_data import TrainingDataLoader
from tests.support.program import write_project
from tests.support.shifting_fraud import FLOW, PROJECT, Site, day_us, payments

LOANS = f"""
flows:
  {FLOW}:
    kind: credit
    roles: {{id: id, time: at, applicant: id, label: fraud}}
    fields: {{a: number, b: number, arrears: number}}
    label_delay: 5d
"""
WITH_C = ("b: number", "b: number, c: number")


def logged_data(site):
    return TrainingDataLoader(site.project, site.flow, site.state).load(site.judge(1))


def with_c(rows):
    return [row | {"c": n % 7} for n, row in enumerate(rows)]


def forget(site, kept_from=np.inf):
    """Version 2 knows a new fraud, and of the commoner old one only `a` from `kept_from` up."""
    site.train(
        row | {"fraud": 1 if row["b"] > 2.2 or row["a"] > kept_from else None}
        for row in payments(0, 30)
    )
    site.live_through([row | {"fraud": 1} if row["b"] > 2.2 else row for row in payments(30, 22)])


@pytest.mark.parametrize("kept_from", [np.inf, 2.6])
def test_a_challenger_that_forgot_the_declined_fraud_is_refused(site, kept_from):
    forget(site, kept_from)
    labelled = logged_data(site).labelled_after(day_us(30)).examples
    scores = (site.judge(version).scores(labelled.events) for version in (1, 2))
    assert quality_check(site.flow, labelled, *scores).passed
    assert "FAILED  quality" in site.run("models", "promote", FLOW, "2", status=1).out


def test_a_version_from_a_file_may_not_lack_a_kind_of_fraud_that_has_become_common(tmp_path):
    def marked(rows, every, fraud=1, new_from=2.3):
        for n, row in enumerate(rows):
            if n % every == 0:
                row |= {"a": -5 - n % 7 / 10, "fraud": fraud}
            elif row["b"] > new_from:
                row["fraud"] = 1
        return rows

    write_project(tmp_path, PROJECT)
    site = Site(tmp_path)
    site.train(marked(payments(0, 30), 200, new_from=np.inf))
    site.train(marked(payments(0, 30), 200, fraud=None))
    site.live_through(
        [r | {"a": -5.3} if r["a"] <= -5 else r for r in marked(payments(30, 22), 40)]
    )
    assert "FAILED  quality" in site.run("models", "promote", FLOW, "2", status=1).out


def loans(first_day, days, by_b, by_arrears):
    random = np.random.default_rng(first_day)
    rows = payments(first_day, days)[::6]
    for row in rows:
        row["arrears"] = int(random.random() < 0.12)
        odds = np.exp(-2.6 + 0.7 * row["a"] + by_b * row["b"] + by_arrears * row["arrears"])
        row["fraud"] = int(random.random() < odds / (1 + odds))
    return rows


@pytest.mark.parametrize(("by_arrears", "verdict"), [(0, "FAILED"), (3, "passed")])
def test_a_credit_challenger_must_still_know_why_loans_are_declined(tmp_path, by_arrears, verdict):
    write_project(tmp_path, LOANS)
    site = Site(tmp_path)
    site.train(loans(0, 60, 0, 3))
    site.train(loans(1, 60, 0.9, by_arrears))
    rows = loans(70, 80, 0.9, 3)
    good = [
        label_row(LabelReport(FLOW, row["id"], False, row["at"] * 1e6 + 1, None, None))
        for row, audit in zip(rows, site.live_through(rows), strict=True)
        if not row["fraud"] and audit.decision.outcome != "decline"
    ]
    Archive(site.project.archive).write("labels", good)
    out = site.run("models", "promote", FLOW, "2", status=int(verdict == "FAILED")).out
    assert f"{verdict}  quality" in out


def test_turning_declines_off_does_not_hide_the_earlier_ones(site):
    forget(site)
    site.configure(edit=("decline: 0.5", "decline: off"))
    assert "FAILED  quality" in site.run("models", "promote", FLOW, "2", status=1).out


def test_a_challenger_that_knows_the_old_fraud_has_nearly_half_the_say(challenged):
    rivals = challenged.judge(1), challenged.judge(2)
    examples, imputed, _ = logged_data(challenged).for_gate.held_out(day_us(46), *rivals)
    bad, good = (examples.take(np.arange(-n * imputed, (1 - n) * imputed)) for n in (2, 1))
    old, new = (rival.scores(bad.events) for rival in rivals)
    assert bad.weights + good.weights == pytest.approx(np.ones(imputed))
    say = (bad.weights - old) @ (new - old) / np.square(new - old).sum()
    assert 0.4 < say <= 0.5
    assert (bad.is_bad.all(), good.is_bad.any()) == (True, False)


def test_with_a_new_input_the_challenger_says_what_it_could_not_learn_and_is_refused(site):
    site.configure(edit=WITH_C)
    rows = [row | {"fraud": 1} if row["b"] > 2.2 else row for row in payments(30, 30)]
    site.live_through(with_c(rows))
    run, warning = site.run("models", "retrain", FLOW), "does not learn from the events that its"
    assert "FAILED  quality" in run.out
    assert warning in run.err
    assert warning in site.run("models", "show", FLOW, "2").out


def test_a_version_with_an_input_that_the_flow_now_excludes_can_be_gated(site):
    site.configure(edit=WITH_C)
    site.train(with_c(payments(0, 30, new_fraud=True)))
    site.configure("model: {exclude: [c]}", edit=WITH_C)
    site.live_through(with_c(payments(30, 10, new_fraud=True)))
    assert "are declines, with imputed labels" in site.run("models", "promote", FLOW, "2").out


def test_declines_do_not_make_up_for_missing_labels(site):
    site.register_copy(1)
    site.live_through([row for row in payments(30, 22) if row["a"] > 2.2 or not row["fraud"]])
    assert np.sum(~logged_data(site).for_gate.has_label) > 50
    assert "waiting for labels" in site.run("models", "promote", FLOW, "2", status=2).err
