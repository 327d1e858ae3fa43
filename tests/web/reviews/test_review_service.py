"""What is behind the console's search and queue, on an archive with no services."""

import math

import msgspec
import pytest
from msgspec.structs import replace

from riskstream.audit.labels.finder import is_bad
from riskstream.audit.log import AuditLog
from riskstream.audit.queries.review_case import ReviewCase
from riskstream.audit.queries.search import SearchQuery, search_decisions
from riskstream.audit.reviews.verdicts import label_for
from riskstream.core.errors import ServiceError
from riskstream.core.readers.label_reports import LabelReport, read_label_messages
from riskstream.core.records import Verdict
from riskstream.core.runtime.storage import Storage
from riskstream.web.reviews.service import ReviewService
from riskstream.web.reviews.similarity import likeness
from riskstream.web.reviews.verdict_requests import VerdictRequest
from tests.audit.sealed import FLOW, Sealed
from tests.decisions.lending import lender
from tests.support.payments import CARD
from tests.support.program import write_project


@pytest.fixture
def sealed(tmp_path, monkeypatch):
    def no_broker(address, _topic):
        raise ServiceError("Kafka", address, "no answer")

    monkeypatch.setattr("riskstream.audit.tail.end_offsets", no_broker)
    return Sealed(tmp_path)


@pytest.fixture
def service(sealed):
    return ReviewService(sealed.project, "none")


def decide(service, sealed, audit, outcome, by="analyst-1"):
    request = VerdictRequest(event_id=audit.decision.event_id, outcome=outcome)
    return service.decide(sealed.project, audit, request, by)


def review(sealed, number, score=0.5, mode="live", **event):
    audit = sealed.record(number, **event)
    return replace(
        audit, decision=replace(audit.decision, outcome="review", score=score, mode=mode)
    )


def waiting(sealed, service):
    cases = service.queue.look(sealed.project, "none").waiting(sealed.project, FLOW)
    return [case.decision.event_id for case in cases]


def test_cases_go_by_expected_loss_with_no_score_as_certain_and_no_amount_last(sealed, service):
    stakes = [(0.9, 10), (0.2, 100), (None, 15), (0.5, None), (0.99, None)]
    sealed.add(
        [review(sealed, n, score, amount=amount) for n, (score, amount) in enumerate(stakes)]
    )
    sealed.add([7, review(sealed, 8, mode="shadow"), review(sealed, 0, 0.9, amount=10)])
    assert waiting(sealed, service) == ["p1", "p2", "p0", "p4", "p3"]


def test_a_loan_loses_only_its_loss_given_default(sealed, tmp_path):
    flow = write_project(tmp_path, lender.PROJECT).flows["applications"]
    assert ReviewCase.of(review(sealed, 1, 0.5, amount=1000)).expected_loss(flow) == pytest.approx(
        300
    )


def test_a_file_is_read_once_until_an_erasure_changes_it(sealed, service, monkeypatch):
    first, opened = sealed.add([review(sealed, 1), review(sealed, 2)]), []
    assert waiting(sealed, service) == ["p1", "p2"]
    second, open_file = sealed.add([review(sealed, 3)]), Storage.opened
    monkeypatch.setattr(Storage, "opened", lambda s, n: opened.append(n) or open_file(s, n))
    assert waiting(sealed, service) == ["p1", "p2", "p3"]
    assert (opened.count(first), opened.count(second)) == (0, 1)
    sealed.run("erase", "--entity", f"card={CARD}", "--reason", "request", "--yes")
    assert waiting(sealed, service) == ["p1", "p3"]


def test_a_large_archive_is_read_in_steps_from_the_latest_up_to_a_limit(
    sealed, service, monkeypatch
):
    monkeypatch.setattr("riskstream.audit.queries.review_queue.FILES_PER_LOOK", 2)
    monkeypatch.setattr("riskstream.audit.queries.review_queue.MOST_CASES", 3)
    for number in range(5):
        sealed.add([review(sealed, number)])
    assert waiting(sealed, service) == ["p3", "p4"]
    assert waiting(sealed, service) == ["p2", "p3", "p4"]
    assert service.queue.look(sealed.project, None).is_full


def test_a_search_stops_at_its_bound_and_goes_on_from_there(sealed, monkeypatch):
    monkeypatch.setattr("riskstream.audit.queries.search.MOST_FILES", 4)
    for number in range(6):
        sealed.add([number])
    card = sealed.project.hash_card(CARD)
    log = AuditLog(sealed.project, "none")
    first = search_decisions(log, SearchQuery(card), 10)
    rest = search_decisions(log, SearchQuery(card, before=first.stopped_at), 10)
    assert [[a.decision.event_id for a in f.audits] for f in (first, rest)] == [
        ["p4", "p2"],
        ["p0"],
    ]
    assert (first.lacks_tail, rest.stopped_at) == (True, None)
    assert AuditLog(sealed.project, "none").first(FLOW, "p0") == sealed.record(0)


def test_a_crash_before_the_verdict_is_written_leaves_the_case_open(sealed, service, monkeypatch):
    sealed.add([audit := review(sealed, 1)])
    write = Storage.write

    def die_at_the_verdict(storage, path, content):
        if path.startswith("cases/"):
            raise SystemExit
        write(storage, path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Storage, "write", die_at_the_verdict)
        with pytest.raises(SystemExit):
            decide(service, sealed, audit, "approve")
    (case,) = service.verdicts.unsent()
    assert (service.verdicts.recover(case), service.verdicts.unsent()) == (None, set())
    assert waiting(sealed, service) == ["p1"]
    assert decide(service, sealed, audit, "decline", "analyst-2").is_new
    assert waiting(sealed, service) == []


def test_approving_a_payment_that_is_already_charged_back_makes_no_label(sealed, service):
    sealed.add_labels("p1")
    stored = [decide(service, sealed, review(sealed, n), "approve").stored for n in (1, 2)]
    assert [own.label and own.label.bad for own in stored] == [None, False]


def test_a_chargeback_with_no_time_wins_over_an_approval_however_late_that_was(sealed):
    flow, decision = sealed.project.flows[FLOW], review(sealed, 1).decision
    verdict = Verdict(
        flow=FLOW,
        event_id="p1",
        outcome="approve",
        by="analyst-1",
        decided_at="2026-01-01T00:00:00Z",
    )
    label = msgspec.to_builtins(label_for(flow, decision, verdict, False))
    ((approval, _),) = read_label_messages([label], sealed.project)
    chargeback = LabelReport(FLOW, "p1", True, math.nan, None, None)
    assert is_bad(flow, decision.event_time, [approval]) is False
    assert is_bad(flow, decision.event_time, [chargeback, approval]) is True


def test_likeness_goes_by_rank_so_that_one_input_cannot_drown_the_others(sealed):
    events = [(10, "a"), (11, "a"), (1e9, "a"), (12, "b"), (None, "b")]
    own, *others = (
        ReviewCase.of(review(sealed, n, amount=amount, merchant=shop))
        for n, (amount, shop) in enumerate(events)
    )
    assert likeness(["amount", "merchant"], own, others).tolist() == [0.875, 0.625, 0.25, 0]
