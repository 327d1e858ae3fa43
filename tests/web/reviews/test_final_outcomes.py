"""Verdicts and appeals, in the archive and in all that reads it."""

import csv
import json
from datetime import UTC

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import riskstream
from riskstream.audit.archive.store import Archive, as_parquet
from riskstream.audit.labels.finder import is_bad
from riskstream.audit.log import AuditLog
from riskstream.audit.queries.search import SearchQuery, search_decisions
from riskstream.audit.reviews.store import VerdictStore
from riskstream.core.readers.label_reports import LabelReport
from riskstream.core.times import DAY, now_us, parse_moment
from riskstream.web.http.problems import RefusedError
from tests.audit.business import START_US
from tests.web.reviews.cases import LOANS, PAYMENTS


def refusal(call, *arguments, **options):
    with pytest.raises(RefusedError) as caught:
        call(*arguments, **options)
    return caught.value.code


def found(cases, outcome):
    audits = search_decisions(
        cases.service.log(cases.project), SearchQuery(outcome=outcome), 50
    ).audits
    return sorted(own.decision.event_id for own in audits)


def sealed(cases):
    archive = Archive(cases.project.archive)
    columns = ["event_id", "sequence", "outcome"]
    return sorted(row for name in archive.files("verdicts") for row in archive.read(name, columns))


def test_only_a_second_person_overrides_a_persons_decline(cases):
    loan = cases.loan("a1")
    assert refusal(cases.give, loan, "approve", appeal=True) == "not_declined"
    cases.give(loan, "decline", "Analyst  1", ["lateness"])
    assert refusal(cases.give, loan, "approve", "analyst 1", appeal=True) == "second_person"
    assert not cases.give(loan, "approve", "analyst-2").is_own
    verdict = cases.give(loan, "approve", "analyst-2", appeal=True).stored.verdict
    assert (verdict.sequence, verdict.overrides, verdict.offer.limit) == (2, "decline", 6000)
    again, rival = (cases.give(loan, "approve", by, appeal=True) for by in ("analyst-2", "admin"))
    assert (again.is_own, again.is_new, rival.is_own) == (True, False, False)
    assert list(cases.service.verdicts.outcomes("").values()) == ["approve"]


def test_the_policys_decline_takes_one_person_to_appeal_and_another_to_override(cases):
    loan, service = cases.loan("a1", "decline"), cases.service
    assert refusal(cases.give, loan, "approve") == "no_review"
    assert refusal(cases.give, loan, "approve", appeal=True) == "second_person"
    assert (
        refusal(service.lodge_appeal, cases.project, loan.decision, "analyst-1", " ")
        == "missing_field"
    )
    service.lodge_appeal(cases.project, loan.decision, "analyst-1", "New payslips")
    assert refusal(cases.give, loan, "approve", appeal=True) == "second_person"
    assert len(service.waiting_appeals(service.casework.state(), LOANS)) == 1
    verdict = cases.give(loan, "approve", "analyst-2", appeal=True).stored.verdict
    assert (verdict.sequence, verdict.overrides) == (1, "decline")
    assert service.waiting_appeals(service.casework.state(), LOANS) == []


def test_an_upheld_decline_needs_a_new_appeal_and_shadow_takes_none(cases):
    own, service, project = cases.payment("p1", "decline"), cases.service, cases.project
    service.lodge_appeal(project, own.decision, "checkout", "The holder rang")
    service.uphold_decline(project, own.decision, "analyst-1", "It was not the holder")
    assert refusal(cases.give, own, "approve", "analyst-2", appeal=True) == "second_person"
    assert refusal(service.uphold_decline, project, own.decision, "analyst-2", "x") == "no_appeal"
    shadow = cases.payment("p2", "decline", mode="shadow").decision
    assert refusal(service.lodge_appeal, project, shadow, "analyst-1", "x") == "not_declined"


def test_an_override_reverses_the_declines_label_however_late_that_was(cases):
    own = cases.payment("p1")  # It has waited for far longer than label_delay.
    labels = [cases.give(own, "decline").stored.label]
    reports = [LabelReport(PAYMENTS, "p1", True, parse_moment(labels[0].time, UTC), None, "review")]
    cases.label(reports)
    good = cases.give(own, "approve", "analyst-2", appeal=True).stored.label
    reports.insert(
        0, LabelReport(PAYMENTS, "p1", good.bad, parse_moment(good.time, UTC), None, "review")
    )
    assert is_bad(cases.project.flows[PAYMENTS], own.decision.event_time, reports) is False


@pytest.mark.parametrize("is_sealed", [False, True])
def test_search_show_export_and_python_give_the_final_outcome(cases, is_sealed, tmp_path):
    cases.give(cases.loan("approved"), "approve", reasons=["lateness"], amount=4000)
    cases.give(cases.loan("declined"), "decline", reasons=["Income is not verified"])
    cases.give(appealed := cases.loan("appealed"), "decline", reasons=["lateness"])
    cases.loan("waiting")
    assert found(cases, "decline") == ["appealed", "declined"]
    cases.give(appealed, "approve", "analyst-2", appeal=True)
    if is_sealed:
        cases.seal_verdicts()
    assert [found(cases, own) for own in ("approve", "decline", "review")] == [
        ["appealed", "approved"],
        ["declined"],
        ["waiting"],
    ]
    (history,) = cases.json("audit", "show", "appealed")
    assert (history["final_outcome"], history["audit"]["decision"]["outcome"]) == (
        "approve",
        "review",
    )
    assert [(v["verdict"]["by"], v["sealed"]) for v in history["verdicts"]] == [
        ("analyst-1", is_sealed),
        ("analyst-2", is_sealed),
    ]
    shown = cases.run("audit", "show", "approved").out
    assert shown.startswith("applications approved: approve (was review)")
    assert "Offer: 4,000.00 over 36 months" in shown
    assert "decline (was" in cases.run("audit", "show", "--entity", "applicant=declined").out
    rows = list(csv.DictReader(cases.run("audit", "export").out.splitlines()))
    names = "outcome", "final_outcome", "verdict_by", "overridden", "final_offer.limit"
    assert [[row[name] for name in names] for row in rows] == [
        ["review", "approve", "analyst-1", "false", "4000"],
        ["review", "decline", "analyst-1", "false", ""],
        ["review", "approve", "analyst-2", "true", "6000"],
        ["review", "review", "", "false", ""],
    ]
    table = riskstream.open(tmp_path).flow(LOANS).decisions()
    assert table["final_outcome"].to_pylist() == [row["final_outcome"] for row in rows]
    total = cases.json("report", LOANS)["total"]
    assert (total["amount_let_through"], total["overrides"], total["override_rate"]) == (
        1e4,
        1,
        0.5,
    )


def test_a_notice_states_the_verdicts_offer_reasons_and_date(cases):
    def notice(event_id, *flags, status=0):
        result = cases.run("audit", "notice", event_id, *flags, status=status)
        return result.out + result.err

    verdict = cases.give(cases.loan("a1"), "approve").stored.verdict
    text = notice("a1")
    assert ("is approved" in text, "Amount: 6,000.00" in text, "late payments" in text) == (
        True,
        True,
        False,
    )
    assert f"Date of decision: {verdict.decided_at[:10]}" in text
    assert "no adverse action" in notice("a1", "--template", "us", status=2)
    cases.give(cases.loan("a2"), "decline", reasons=["Income is not verified"])
    text = notice("a2", "--template", "us")
    assert ("1. Income is not verified" in text, "late payments" in text, "warning" in text) == (
        True,
        False,
        False,
    )
    cases.give(cases.loan("a3"), "approve", reasons=["lateness"], amount=4000)
    text = notice("a3", "--template", "us")
    assert ("other terms" in text, "1. Too many late" in text, "tell us by 2025" in text) == (
        True,
        True,
        False,
    )


def test_a_verdict_is_not_about_a_later_decline_that_reuses_its_id(cases):
    cases.give(cases.payment("p1"), "approve")
    cases.payment("p1", "decline", START_US + DAY)
    assert (found(cases, "approve"), found(cases, "decline")) == (["p1"], ["p1"])
    assert cases.json("report", PAYMENTS)["total"]["stopped"] == 1


def test_each_verdict_is_sealed_once_and_a_change_to_either_copy_is_found(cases):
    cases.give(own := cases.payment("p1"), "decline")
    cases.seal_verdicts()
    cases.give(own, "approve", "analyst-2", appeal=True)
    cases.seal_verdicts()
    cases.seal_verdicts()
    assert sealed(cases) == [("p1", 1, "decline"), ("p1", 2, "approve")]
    report = cases.json("audit", "verify")
    assert (report["intact"], report["records"]["verdicts"]) == (True, 2)
    assert not [text for text in report["warnings"] if "verdict" in text]

    (file,) = cases.project.folder.glob("models/.reviews/cases/*/*.2.json")
    file.write_text(file.read_text().replace("analyst-2", "analyst-3"))
    assert "has changed 1 sealed verdicts" in cases.run("audit", "verify").err
    assert "by analyst-2" in cases.run("audit", "show", "p1").out

    archive = Archive(cases.project.archive)
    with archive.opened(name := archive.files("verdicts")[0]) as opened:
        table, notes = opened.read(), opened.metadata.metadata
    archive.storage.write(
        name, as_parquet(table.set_column(4, "outcome", pa.array(["approve"])), notes)
    )
    assert cases.json("audit", "verify", status=1)["problems"][0]["file"] == name


def test_a_damaged_verdict_is_reported_and_holds_up_no_other(cases):
    first = cases.give(cases.payment("p1"), "approve").stored
    cases.give(cases.payment("p2"), "approve")
    next(cases.project.folder.rglob(f"{first.case}.json")).write_text("{")
    with pytest.raises(riskstream.RiskstreamError, match="cannot be read"):
        cases.seal_verdicts()
    assert sealed(cases) == [("p2", 1, "approve")]
    result = search_decisions(AuditLog(cases.project), SearchQuery(outcome="approve"), 5)
    assert (len(result.audits), first.case in result.verdicts_problem) == (1, True)


def test_an_erasure_reaches_verdicts_comments_and_appeals_and_nothing_is_sealed_again(cases):
    first, second, other = (
        cases.loan(id_, applicant=who) for id_, who in zip("abc", "xxy", strict=True)
    )
    for loan in (first, other):
        cases.give(
            loan,
            "decline",
            reasons=[f"Secret of {loan.event['applicant']}"],
            note="Secret of x" * (loan is first),
        )
    cases.seal_verdicts()
    cases.give(second, "decline", reasons=["Secret of x"])
    cases.service.lodge_appeal(cases.project, first.decision, "portal", "Secret of x")
    report = cases.json("audit", "erase", "--entity", "applicant=x", "--yes")
    assert (report["records"]["verdicts"], report["copies"]["verdict_notes"]) == (1, 2)
    cases.seal_verdicts()
    assert sealed(cases) == [("c", 1, "decline")]
    folder = cases.project.folder
    texts = [file.read_text() for file in folder.glob("models/.reviews/**/*.json")]
    texts += [
        json.dumps(pq.read_table(file).to_pylist(), default=str)
        for file in folder.rglob("*.parquet")
    ]
    assert ("Secret of x" in "".join(texts), "Secret of y" in "".join(texts)) == (False, True)
    assert cases.service.casework.state().appeals == {}
    report = cases.json("audit", "verify")
    assert (report["intact"], [text for text in report["warnings"] if "verdict" in text]) == (
        True,
        [],
    )


def test_a_past_days_verdicts_are_sealed_and_do_not_come_back_after_pruning(cases, monkeypatch):
    stored = cases.give(cases.payment("p1"), "approve").stored
    for marker in cases.project.folder.glob("models/.reviews/days/*/*"):
        marker.unlink()
    cases.service.verdicts.mark_sent(stored, "2025-03-10")
    cases.seal_verdicts()
    assert sealed(cases) == [("p1", 1, "approve")]
    later_us = now_us() + 31 * DAY
    monkeypatch.setattr("riskstream.core.times.now_us", lambda: later_us)
    assert cases.json("audit", "prune", "--yes")["records"]["verdicts"] == 1
    cases.seal_verdicts()
    assert (sealed(cases), VerdictStore(cases.project).unsealed()) == ([], [])
