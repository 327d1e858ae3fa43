"""Search, a decision's page and the review queue, on real services and in a real browser."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from html import unescape
from urllib.parse import urlencode

import pytest
import redis
from playwright.sync_api import expect

from riskstream.audit.reviews.store import VerdictStore
from riskstream.audit.reviews.verdicts import StoredVerdict
from riskstream.core.project.loader import load_project
from riskstream.core.records import Verdict
from tests.decisions.lending import lender
from tests.support.browser import signed_in
from tests.support.deployment import Deployment
from tests.support.payments import CARD, PROJECT, at, payment

RULES = "      - {name: unusual, when: amount > 100, then: review, reason: An unusual amount}\n"
MARKUP = "\"><img src=x onerror=alert(1)>{{7*7}}&#/?'"


@pytest.fixture(scope="module")
def api(tmp_path_factory, services):
    """Nothing is archived until a test asks for `archiver`."""
    with closing(Deployment(tmp_path_factory.mktemp("reviews"), services)) as deployment:
        deployment.configure(PROJECT + RULES + lender.PROJECT.replace("flows:\n", ""))
        file = lender.write_csv(deployment.folder / "past.csv", lender.applicants(0, 1500))
        deployment.run("train", "applications", file)
        yield deployment.serve()


@pytest.fixture(scope="module")
def archiver(api):
    return api.deployment.start_worker("--only", "archive")


@pytest.fixture(scope="module")
def keys(api):
    return {
        name: api.deployment.key("analyst", "--name", name) for name in ("analyst-1", "analyst-2")
    }


@pytest.fixture
def page(browser, api, keys):
    with signed_in(browser, api, keys["analyst-1"]) as page:
        yield page


def listed(api, path, **query):
    response = api.get(f"/console/{path}", params=query)
    assert response.status_code == 200, response.text
    links = re.findall(r'href="/console/decision[^"]*" title="([^"]*)"', response.text)
    return list(map(unescape, links))


def give(api, event_id, outcome, flow="transactions", note="", **options):
    form = {"id": event_id, "outcome": outcome, "note": note}
    return api.post(f"/console/reviews/verdict?flow={flow}", data=form, **options)


def published(api, topic, event_id):
    def own(records):
        return [record for record in records if record["event_id"] == event_id]

    return own(api.deployment.read(topic, until=own))


def open_decision(page, api, event_id, flow="transactions"):
    page.goto(f"{api.url}/console/decision?{urlencode({'flow': flow, 'id': event_id})}")


def test_a_declined_payment_is_found_by_its_card_before_it_is_archived(api, page):
    for number, amount in enumerate((10, 20, 5000)):
        api.decide(payment(number, amount=amount))
    api.decide(payment(3, pan="another"))
    page.get_by_label("Id or value").fill("4111 1111 1111 1111")
    page.get_by_role("button", name="Search").click()
    expect(page.locator("tbody tr")).to_have_count(3)
    assert "q=card_" in page.url
    assert not re.search("4111.?1111", page.url + page.content() + api.deployment.log())
    page.get_by_role("link", name="decline", exact=True).click()
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="p2", exact=True).click()
    expect(page.get_by_role("region", name="Reasons")).to_contain_text("large")
    expect(page.get_by_role("region", name="Rules")).to_contain_text("amount > 1000")
    features = page.get_by_role("region", name="Features")
    expect(features).to_contain_text("total amount of the card's payments in 30d")
    expect(features).to_contain_text("5,030")
    expect(page.get_by_role("region", name="Timeline").locator("tbody tr")).to_have_count(3)
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    page.get_by_role("link", name="s1", exact=True).click()
    expect(page.get_by_role("region", name="Decisions").locator("tbody tr")).to_have_count(4)


def test_any_id_finds_a_decision_and_a_repeat_is_listed_once(api):
    decision = api.decide(payment(10, id="123456789012345", pan="ids")).json()
    api.decide(payment(10, id="123456789012345", pan="ids"))
    for text in ("123456789012345", "transactions:123456789012345", decision["decision_id"], "ids"):
        assert listed(api, "search", q=text) == ["123456789012345"]
    assert listed(api, "search")[0] == "123456789012345"
    assert listed(api, "search", q="ids", flow="applications") == []


def test_a_mistyped_card_number_is_not_echoed_either(api):
    response = api.get("/console/search", params={"q": CARD[:-1] + "2"})
    assert re.fullmatch(r"/console/search\?q=card_\w+", response.headers["Location"])
    refused = api.get("/console/search", params={"q": CARD, "from": "soon"})
    assert re.fullmatch(r"/console/search\?q=card_\w+&from=soon", refused.headers["Location"])


def test_a_review_is_resolved_its_label_arrives_and_the_next_case_follows(api, archiver, page):
    for number, amount in ((20, 900), (21, 990), (22, 950)):
        api.decide(payment(number, amount=amount, pan=f"c{number}"))
    assert listed(api, "reviews")[:3] == ["p21", "p22", "p20"]
    page.get_by_role("navigation").get_by_role("link", name="Reviews").click()
    page.get_by_role("button", name="Start reviewing").click()
    page.get_by_label("Note").fill(f"The holder of {CARD} denies it")
    page.get_by_role("button", name="Decline").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("p22")
    similar = page.get_by_role("region", name="Similar cases").locator("tbody tr")
    expect(similar.filter(has_text="p21")).to_contain_text("declined")
    (verdict,) = published(api, "verdicts", "p21")
    assert (verdict["schema"], verdict["outcome"], verdict["by"]) == (1, "decline", "analyst-1")
    (label,) = published(api, "labels", "p21")
    assert (label["bad"], label["source"]) == (True, "review")
    similar.get_by_role("link", name="p21").click()
    expect(page.get_by_role("region", name="Labels")).to_contain_text("verdict from review")
    expect(page.get_by_role("region", name="Verdict")).to_contain_text("The holder of card_")
    assert "p21" not in listed(api, "reviews")


def test_of_two_analysts_on_two_replicas_one_decides_and_losing_redis_reopens_nothing(api, keys):
    ids = [f"p{number}" for number in range(30, 34)]
    replicas = [api, api.deployment.serve()]
    for number in range(30, 34):
        api.decide(payment(number, amount=200, pan="race"))
    rivals = list(zip(replicas, keys, ("approve", "decline"), strict=True))
    with ThreadPoolExecutor(2) as threads:
        for id_ in ids:
            tries = [threads.submit(give, r, id_, o, key=keys[name]) for r, name, o in rivals]
            answers = [attempt.result() for attempt in tries]
            statuses = [answer.status_code for answer in answers]
            assert sorted(statuses) == [303, 409]
            _, winner, outcome = rivals[statuses.index(303)]
            assert f"{winner} {outcome}d" in answers[statuses.index(409)].text
            verdicts = published(api, "verdicts", id_)
            assert {(v["by"], v["outcome"]) for v in verdicts} == {(winner, outcome)}
    with redis.Redis.from_url(f"redis://{api.deployment.services.redis}") as store:
        store.delete(*store.keys(f"*{api.deployment.name}*"))
    assert not set(ids) & {id_ for replica in replicas for id_ in listed(replica, "reviews")}
    assert give(api, ids[0], "approve").status_code == 409
    api.deployment.stop(replicas[1].process)


def test_a_verdict_whose_replica_died_before_publishing_is_published_by_another(api):
    decided_at = api.decide(payment(40, amount=200, pan="crash")).json()["decided_at"]
    verdicts = VerdictStore(load_project(api.deployment.folder))
    verdict = Verdict(
        flow="transactions",
        event_id="p40",
        outcome="approve",
        by="analyst-2",
        decided_at=decided_at,
    )
    verdicts.give(StoredVerdict(verdict=verdict, note="", label=None))
    assert "p40" not in listed(api, "reviews")
    assert published(api, "verdicts", "p40")[0]["by"] == "analyst-2"
    api.deployment.wait(lambda: not verdicts.unsent())


def test_a_chargeback_undoes_an_approval(api, archiver, page):
    api.decide(payment(50, amount=200, pan="charged"))
    assert give(api, "p50", "approve").status_code == 303
    chargeback = {"flow": "transactions", "event_id": "p50", "bad": True, "time": at(days=2)}
    assert api.post("/v1/labels", json=chargeback).ok
    shown = "/console/decision?flow=transactions&id=p50"
    api.deployment.wait(lambda: "In effect" in api.get(shown).text)
    open_decision(page, api, "p50")
    expect(page.get_by_role("region", name="Labels")).to_contain_text("In effect: bad")


def test_an_application_shows_its_offer_or_its_reasons_and_its_verdict_is_no_label(api, page):
    api.decide({"id": "fine", **lender.GOOD}, "applications")
    open_decision(page, api, "fine", "applications")
    expect(page.get_by_role("region", name="Offer")).to_contain_text("6,000.00 over 36 months")
    expect(page.locator(".stats")).to_contain_text("Points")
    decisions = (api.decide(row, "applications").json() for row in lender.applicants(1, 200))
    case = next(d for d in decisions if d["outcome"] == "review" and d["score"] >= 0.3)
    open_decision(page, api, case["event_id"], "applications")
    reasons = page.get_by_role("region", name="Reasons")
    expect(reasons).to_contain_text("review from 30.0%")
    expect(reasons.locator(".meter")).to_have_count(len(case["reasons"]))
    page.get_by_role("button", name="Approve").click()
    assert published(api, "verdicts", case["event_id"])[0]["flow"] == "applications"
    assert "applications" not in {label["flow"] for label in api.deployment.read("labels")}


def test_markup_in_ids_fields_and_notes_is_shown_as_text(api, page):
    for number, id_ in ((60, MARKUP), (61, "plain")):
        api.decide(payment(number, id=id_, shop=MARKUP, amount=150, pan="markup"))
    for path in ("reviews", "search", f"search?{urlencode({'q': MARKUP})}"):
        page.goto(f"{api.url}/console/{path}")
        expect(page.get_by_role("link", name=MARKUP)).to_have_count(1)
        assert page.locator("img").count() == 0
    page.get_by_role("link", name=MARKUP).click()
    page.get_by_label("Note").fill(MARKUP)
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".callout.good")).to_contain_text(MARKUP)
    open_decision(page, api, MARKUP)
    for region in ("Verdict", "Event", "Timeline"):
        expect(page.get_by_role("region", name=region)).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
    assert "<img" not in give(api, MARKUP, "decline").text


def test_odd_queries_and_forms_get_no_5xx_and_decide_nothing(api):
    api.decide(payment(70, pan="odd"))
    api.decide(payment(71, pan="odd", amount=200))
    for value in ("", "%00%ff%ed%a0%80", "..%2F..%2F:", "9" * 1500, "9999-99-99T99:99:99.999999Z"):
        for path in (
            f"search?q={value}&before={value}",
            f"search?outcome={value}",
            f"reviews?flow={value}",
            f"decision?id={value}",
            f"decision?id=p70&at={value}&by={value}",
        ):
            assert api.get(f"/console/{path}").status_code < 500, path
    assert give(api, "p70", "approve").status_code == 409
    assert give(api, "nothing", "approve").status_code == 404
    assert give(api, "p71", "review").status_code == 422
    assert give(api, "p71", "approve", note="x" * 1001).status_code == 422
    assert "p71" in listed(api, "reviews")
