"""Claims, assignments, skips and comments, and what can be blocked from a decision."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from riskstream.audit.archive.search import as_stored
from riskstream.audit.reviews import casework, comments
from riskstream.audit.reviews.verdicts import case_id
from riskstream.core.errors import InputError
from riskstream.core.times import HOUR, MINUTE, now_us
from riskstream.web.governance.entry_edits import plan_entry_edit, write_entries
from riskstream.web.reviews.blocking import blocks_for
from riskstream.web.reviews.entities import entity_view
from riskstream.web.reviews.service import ReviewService
from tests.audit.business import START_US, History, audit
from tests.support.payments import CARD
from tests.support.program import write_project
from tests.web.reviews.cases import PAYMENTS


@pytest.fixture
def queue(cases):
    """p0 is the most urgent of its eight cases."""
    return [cases.payment(f"p{n}", amount=100.0 - n) for n in range(8)]


def next_for(cases, name, service=None):
    case = (service or cases.service).claim_next(cases.project, PAYMENTS, name)
    return case and case.decision.event_id


def test_people_on_several_replicas_never_get_the_same_case(cases, queue):
    replicas = [ReviewService(cases.project, None) for _ in range(3)]
    with ThreadPoolExecutor(9) as threads:
        got = list(
            threads.map(lambda n: next_for(cases, f"analyst-{n}", replicas[n % 3]), range(9))
        )
    assert sorted(got, key=str) == [None, *(f"p{n}" for n in range(8))]


def test_a_claim_is_kept_until_its_verdict_or_until_it_lapses(cases, queue, monkeypatch):
    assert [next_for(cases, name) for name in ("a", "A", "b")] == ["p0", "p0", "p1"]
    cases.give(queue[0], "approve", "a")
    assert next_for(cases, "a") == "p2"
    monkeypatch.setattr(casework, "now_us", lambda: now_us() + 31 * MINUTE)
    assert next_for(cases, "c") == "p1"


def test_a_skipped_case_goes_to_others_and_comes_back_after_a_shift(cases, queue, monkeypatch):
    work = cases.service.casework
    assert next_for(cases, "a") == "p0"
    work.release(case_id(PAYMENTS, "p0"), "a", is_skipped=True)
    work.release(case_id(PAYMENTS, "p1"), "b")
    assert [next_for(cases, name) for name in "ab"] == ["p1", "p0"]
    monkeypatch.setattr(casework, "now_us", lambda: now_us() + 9 * HOUR)
    assert next_for(cases, "a") == "p0"


def test_an_assigned_case_comes_first_for_its_holder_and_is_taken_over_only_knowingly(cases, queue):
    work, case = cases.service.casework, case_id(PAYMENTS, "p5")
    work.assign(case, "b", by="a")
    work.assign(case_id(PAYMENTS, "p0"), "c", by="a")
    assert [next_for(cases, name) for name in "ab"] == ["p1", "p5"]
    assert work.claim(case, "a").holder == "b"
    assert work.claim(case, "a", seen_holder="b").holder == "a"
    assert sorted(own.holder for own in work.state().claims.values()) == ["a", "c"]


def test_a_case_is_assigned_only_to_someone_who_can_decide_it(cases):
    for role, name in (("analyst", "able"), ("viewer", "reader"), ("admin", "gone")):
        cases.run("keys", "create", "--role", role, "--name", name)
    cases.run("keys", "revoke", "gone")
    for name in ("gone", "signed on"):
        cases.service.casework.note_person(name)
    assert cases.service.assignable_people(cases.service.casework.state()) == ["able", "signed on"]


def test_comments_keep_their_order_drop_a_second_click_and_have_a_limit(cases, monkeypatch):
    monkeypatch.setattr(comments, "MOST_COMMENTS", 2)
    d = cases.payment("p1", "decline").decision
    for text in (f"Rang about {CARD}", f"Rang about {CARD}", "No answer"):
        cases.service.comment(cases.project, d, "a", text)
    texts = [own.text for own in cases.service.comments.of(case_id(PAYMENTS, "p1"))]
    assert texts == [f"Rang about {cases.project.hash_card(CARD)}", "No answer"]
    with pytest.raises(InputError, match="at most 2 comments"):
        cases.service.comment(cases.project, d, "a", "A third")
    for grounds in ("The holder rang", "The holder wrote"):
        cases.service.lodge_appeal(cases.project, d, "a", grounds)
        cases.service.uphold_decline(cases.project, d, "b", "It was not the holder")
    with pytest.raises(InputError, match="at most 2 appeals"):
        cases.service.lodge_appeal(cases.project, d, "a", "The holder came")


LISTS = """
lists:
  stolen: {managed: true, of: card}
  trusted: {managed: true, of: card}
  watched: {managed: true, of: card}
  senders: {managed: true, of: email}
  shops: [s1]
  devices: [s1]
flows:
  transactions:
    roles: {id: id, time: at, amount: amount, card: pan, merchant: shop, device: device}
    fields: {email: entity}
    hashed: {email: email}
    rules:
      - {name: stolen, when: card in stolen, then: decline}
      - {name: stranger, when: card not in trusted, then: review}
      - {name: watched, when: card in watched, then: decline, mode: shadow}
      - {name: sender, when: email in senders and amount > 1, then: review}
      - {name: shop, when: merchant in shops, then: review}
      - {name: device, when: device in devices, then: review}
"""


def test_blocking_is_offered_only_where_a_live_rule_would_stop_it_and_the_entry_then_matches(
    tmp_path,
):
    history = History(project := write_project(tmp_path, LISTS))
    flow, card = project.flows[PAYMENTS], project.hash_card(CARD)
    email = as_stored(flow.fields["email"], "a@example.com", project.hash_card)
    audits = [audit(PAYMENTS, f"p{n}", START_US + n) for n in range(3)]
    for own, shop in zip(audits, ("s1", "s1", "s2"), strict=True):
        own.event |= {"card": card, "email": email, "merchant": shop}
    history.decide(audits)
    blocks = blocks_for(project, flow, audits[0])
    assert [(b.field, b.list_name, b.is_listed) for b in blocks] == [
        ("card", "stolen", False),
        ("email", "senders", False),
    ]
    for own in blocks:
        write_entries(project, plan_entry_edit(project, own.list_name, "add", [own.value]), "a")
    assert [own.is_listed for own in blocks_for(project, flow, audits[0])] == [True, True]

    service = ReviewService(project, None)
    view = entity_view(service.log(project), service.labels, "card", card)
    assert [(m.list_name, m.entry) for m in view.memberships] == [
        ("stolen", card),
        ("trusted", None),
        ("watched", None),
    ]
    assert view.links["merchant"] == ([("s1", 2, 0), ("s2", 1, 0)], 2)
    view = entity_view(service.log(project), service.labels, "merchant", "s1")
    assert [(m.list_name, m.entry) for m in view.memberships] == [("shops", "s1")]
