"""Verdicts, appeals and casework on two replicas of one store, over HTTP and in a browser."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

import riskstream
from tests.decisions.lending import lender
from tests.support.browser import serious_faults, signed_in
from tests.support.deployment import Deployment
from tests.support.payments import CARD, at

PAYMENTS, LOANS = "transactions", "applications"
PROJECT = """
lists:
  stolen: {managed: true, of: card}
flows:
  transactions:
    roles: {id: id, time: at, amount: amount, card: pan, merchant: shop}
    label_delay: 1d
    reviews: {target: 1m}
    features:
      spent_1d: {by: card, agg: sum, of: amount, window: 1d, only: approved}
    rules:
      - {name: unusual, when: amount > 100, then: review}
      - {name: large, when: amount > 1000, then: decline}
      - {name: stolen, when: card in stolen, then: decline}
"""
MANUAL = "      - {name: manual, when: purpose == 'home', then: review, reason: A home loan}\n"


@pytest.fixture(scope="module")
def api(tmp_path_factory, services):
    with closing(Deployment(tmp_path_factory.mktemp("cases"), services)) as deployment:
        deployment.configure(PROJECT + lender.PROJECT.replace("flows:\n", "") + MANUAL)
        file = lender.write_csv(deployment.folder / "past.csv", lender.applicants(0, 1500))
        deployment.run("train", LOANS, file)
        deployment.start_worker("--only", "archive")
        yield deployment.serve()


@pytest.fixture(scope="module")
def replica(api):
    return api.deployment.serve()


@pytest.fixture(scope="module")
def keys(api):
    return [api.deployment.key("analyst", "--name", f"analyst-{n}") for n in (1, 2)]


@pytest.fixture
def pages(browser, api, replica, keys):
    with signed_in(browser, api, keys[0]) as first, signed_in(browser, replica, keys[1]) as second:
        yield first, second


def pay(api, event_id, amount=200, pan="c1", minutes=0):
    event = {"id": event_id, "at": at(minutes=minutes), "amount": amount, "pan": pan, "shop": "s1"}
    return api.decide(event).json()["outcome"]


def apply(api, event_id, **changes):
    event = lender.GOOD | {"id": event_id, "purpose": "home"} | changes
    assert api.decide(event, LOANS).json()["outcome"] == "review"


def give(api, key, event_id, outcome, flow=PAYMENTS, **more):
    body = {"event_id": event_id, "outcome": outcome} | more
    return api.post(f"/v1/flows/{flow}/verdicts", key=key, json=body)


def go(page, path, **query):
    page.goto(f"{page.url.partition('/console')[0]}/console/{path}?{urlencode(query)}")


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).press("Enter")


def heading(page):
    return page.get_by_role("heading", level=1)


def test_two_analysts_work_the_queue_by_keyboard_and_never_share_a_case(api, pages):
    for n in range(4):
        pay(api, f"q{n}", 900 - n, f"q{n}")
    first, second = pages
    for page, own in zip(pages, ("q0", "q1"), strict=True):
        go(page, "reviews")
        page.keyboard.press("j")
        expect(page.get_by_role("link", name="q0")).to_be_focused()
        page.keyboard.press("n")
        expect(heading(page)).to_contain_text(own)
    first.wait_for_load_state()
    first.keyboard.press("n")
    expect(heading(first)).to_contain_text("q2")
    first.get_by_label("Note").fill("Half a thought")
    first.get_by_label("Your comment").fill("<b>Rang</b> the shop")
    press(first, "Comment")
    expect(first.get_by_role("region", name="Comments")).to_contain_text("<b>Rang</b> the shop")
    expect(first.get_by_label("Note")).to_have_value("Half a thought")
    first.get_by_label("Assign to").select_option("analyst-2")
    press(first, "Assign")
    expect(first.get_by_text("analyst-2 has this case")).to_be_visible()
    second.wait_for_load_state()
    second.keyboard.press("d")
    with second.expect_navigation():
        second.keyboard.press("Enter")
    expect(heading(second)).to_contain_text("q2")  # The assigned one, before the more urgent q0.
    go(second, "reviews", view="mine")
    assert second.locator("tbody a").all_inner_texts() == ["q2"]
    assert not serious_faults(second)
    go(second, "reviews", view="decided")
    expect(second.locator("tbody tr")).to_contain_text(
        ["q1 decline analyst-2"], use_inner_text=True
    )


def test_an_underwriter_offers_other_terms_and_keeps_what_was_typed_when_they_are_refused(
    api, pages
):
    apply(api, "terms")
    page, _ = pages
    go(page, "decision", flow=LOANS, id="terms")
    expect(page.get_by_text("Approving offers 6,000.00 over 36 months")).to_be_visible()
    page.get_by_text("Other terms", exact=True).click()
    page.get_by_label("Amount").fill("4000")
    page.get_by_label("APR, %").fill("30")
    page.get_by_label("A home loan").check()
    press(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("the APR must be from 3.50% to 24.00%")
    assert not serious_faults(page)
    page.get_by_label("APR, %").fill("12")
    with page.expect_navigation():
        page.get_by_label("APR, %").press("Enter")  # That only works the offer out.
    expect(page.get_by_text("4,000.00 over 36 months at 12.00%, which is 132.86")).to_be_visible()
    press(page, "Approve")
    go(page, "search", q="terms", outcome="approve")
    expect(page.locator("tbody tr")).to_contain_text("approve after review")
    found = api.get(f"/v1/flows/{LOANS}/decisions/terms").json()
    offer = found["verdicts"][0]["offer"]
    assert (found["outcome"], found["final_outcome"]) == ("review", "approve")
    assert (offer["limit"], offer["apr"], offer["reasons"][0]["code"]) == (4000, 0.12, "manual")


def test_a_loans_decline_needs_reasons_and_a_second_person_overrides_it(api, pages):
    apply(api, "appealed")
    first, second = pages
    go(first, "decision", flow=LOANS, id="appealed")
    press(first, "Decline")
    expect(first.get_by_role("alert")).to_contain_text("give at least one reason")
    first.get_by_label("Other reasons").fill("Income could not be verified")
    press(first, "Decline")
    go(first, "decision", flow=LOANS, id="appealed")
    first.get_by_text("Appeal against this decline").click()
    expect(first.get_by_role("button", name="Override and approve")).to_have_count(0)
    first.get_by_label("Grounds").fill("New payslips")
    press(first, "Lodge the appeal")
    go(second, "reviews", flow=LOANS, view="appeals")
    second.get_by_role("link", name="appealed").click()
    expect(second.get_by_role("region", name="Comments")).to_contain_text("New payslips")
    assert not serious_faults(second)
    second.get_by_role("textbox", name="Why").fill("The payslips are genuine")
    press(second, "Override and approve")
    expect(heading(second)).to_contain_text("appealed approve on appeal")
    expect(second.get_by_role("region", name="Overridden verdict")).to_contain_text("Income could")
    go(second, "reviews", flow=LOANS, view="decided")
    expect(second.get_by_role("row", name="appealed decline overridden")).to_be_visible()


def test_an_offer_is_worked_out_before_any_reason_and_is_struck_out_when_its_terms_change(
    api, pages
):
    apply(api, "tried")
    page, _ = pages
    go(page, "decision", flow=LOANS, id="tried")
    expect(page.get_by_text("Not worded for the applicant")).to_be_visible()
    page.get_by_label("Note").fill("Thin file")
    page.get_by_label("Your comment").fill("Asked for payslips")
    press(page, "Claim")
    offer = page.locator("#offer")
    expect(offer).to_contain_text("6,000.00 over 36 months")
    page.get_by_text("Other terms", exact=True).click()
    page.get_by_label("Amount").fill("3000")
    expect(offer).to_have_css("text-decoration-line", "line-through")
    press(page, "Work out the offer")
    expect(offer).to_contain_text("3,000.00 over 36 months")
    expect(offer).to_contain_text("so give a reason")
    expect(page.get_by_label("Your comment")).to_have_value("Asked for payslips")
    press(page, "Comment")
    expect(page.get_by_label("Your comment")).to_have_value("")
    expect(page.get_by_label("Amount")).to_have_value("3000")


def test_an_appeal_keeps_its_grounds_through_a_comment_and_warns_of_a_chargeback(api, pages):
    pay(api, "charged", 2000, "charged")
    chargeback = {"flow": PAYMENTS, "event_id": "charged", "bad": True, "time": at(days=1)}
    api.post("/v1/labels", json=chargeback)
    first, second = pages
    go(first, "decision", flow=PAYMENTS, id="charged")
    first.get_by_text("Appeal against this decline").click()
    first.get_by_label("Grounds").fill("The holder rang")
    first.get_by_label("Your comment").fill("Ticket 7")
    press(first, "Comment")
    expect(first.get_by_label("Grounds")).to_have_value("The holder rang")
    press(first, "Lodge the appeal")

    def warns():
        go(second, "decision", flow=PAYMENTS, id="charged")
        return second.get_by_text("already been labelled bad").is_visible()

    api.deployment.wait(warns)
    expect(second.get_by_role("region", name="Appeal")).to_contain_text("The holder rang")


def test_a_card_is_blocked_from_its_decision_and_its_page_shows_its_payments_and_lists(
    api, browser, pages
):
    pay(api, "stolen-1", 5, CARD)
    page, _ = pages
    go(page, "decision", flow=PAYMENTS, id="stolen-1")
    press(page, "Block this card")
    expect(page.get_by_text("The card is not blocked yet")).to_be_visible()
    assert pay(api, "stolen-2", 5, CARD, 1) == "approve"
    with signed_in(browser, api, api.admin) as admin:
        go(admin, "entity", field="card", value=CARD)
        assert CARD not in admin.url + admin.content()
        press(admin, "Block this card")
        assert pay(api, "stolen-3", 5, CARD, 2) == "decline"
        admin.reload()
        expect(heading(admin)).to_contain_text("on stolen")
        listed = admin.get_by_role("region", name="Decisions").locator("tbody a")
        assert listed.all_inner_texts() == ["stolen-3", "stolen-2", "stolen-1"]
        expect(admin.get_by_role("region", name="Linked by merchant")).to_contain_text("s1")
        assert not serious_faults(admin)


def test_of_rival_verdicts_and_overrides_on_two_replicas_one_stands(api, replica, keys):
    admins = [api.deployment.key("admin", "--name", f"admin-{n}") for n in (1, 2)]
    with ThreadPoolExecutor(2) as threads:
        for id_ in ("r1", "r2", "r3"):
            pay(api, id_, pan="race")
            for rivals, more in ((keys, {}), (admins, {"appeal": True, "note": "Genuine"})):
                outcome = "approve" if more else "decline"
                pairs = zip((api, replica), rivals, strict=True)
                tries = [threads.submit(give, *pair, id_, outcome, **more) for pair in pairs]
                won, lost = sorted((own.result() for own in tries), key=lambda a: a.status_code)
                assert (won.status_code, lost.json()["code"]) == (200, "already_decided")
                assert won.json() in api.deployment.read("verdicts")
    published = [v for v in api.deployment.read("verdicts") if v["event_id"] == "r3"]
    assert [(v["sequence"], v["outcome"]) for v in published] == [(1, "decline"), (2, "approve")]


def test_the_client_repeats_a_verdict_safely_and_an_override_enters_the_windows(api, keys):
    assert pay(api, "w1", 5000, "window") == "decline"
    producer = api.deployment.key("producer", "--name", "portal")
    assert give(api, producer, "w1", "approve").status_code == 403
    appeal = {"event_id": "w1", "note": "The holder rang"}
    assert (
        api.post(f"/v1/flows/{PAYMENTS}/appeals", key=producer, json=appeal).json()["by"]
        == "portal"
    )
    with riskstream.Client(api.url, keys[0]) as client:
        first, again = (
            client.verdict(PAYMENTS, "w1", "approve", note="Yes", appeal=True) for _ in "12"
        )
        assert first == again
        assert client.decision(PAYMENTS, "w1")["final_outcome"] == "approve"
    pay(api, "w2", 5, "window", minutes=30)
    (record,) = [a for a in api.deployment.read("audit") if a["decision"]["event_id"] == "w2"]
    assert record["features"]["spent_1d"] == 5000


def test_the_report_equals_a_plain_count_of_the_topics_and_every_verdict_is_sealed(api, keys):
    deployment = api.deployment
    for id_, amount in (("t1", 300), ("t1", 300), ("t2", 400), ("t3", 7), ("t4", 2000)):
        pay(api, id_, amount, id_)
    give(api, keys[0], "t1", "decline")
    give(api, keys[1], "t1", "approve", appeal=True, note="Genuine")
    give(api, keys[0], "t2", "decline")
    for id_ in ("t1", "t3", "t3"):
        api.post(
            "/v1/labels", json={"flow": PAYMENTS, "event_id": id_, "bad": True, "time": at(days=9)}
        )

    def own(topic):
        return [r for r in deployment.read(topic) if r.get("decision", r)["flow"] == PAYMENTS]

    events = {a["decision"]["event_id"]: a for a in reversed(own("audit"))}
    verdicts = {v["event_id"]: v for v in sorted(own("verdicts"), key=lambda v: v["sequence"])}
    is_bad = {
        label["event_id"]: label["bad"] for label in sorted(own("labels"), key=lambda b: b["time"])
    }
    final = {id_: verdicts.get(id_, a["decision"])["outcome"] for id_, a in events.items()}
    lost = [id_ for id_ in events if final[id_] != "decline" and is_bad.get(id_)]
    assert (len(own("audit")) > len(events), sorted(lost)) == (True, ["t1", "t3"])
    wanted = {
        "final_outcomes": {"challenge": 0, "review": 0, **Counter(final.values())},
        "overrides": sum("overrides" in verdict for verdict in verdicts.values()),
        "amount_lost": sum(events[id_]["event"]["amount"] for id_ in lost),
        "amount_stopped": sum(
            a["event"]["amount"] for i, a in events.items() if final[i] == "decline"
        ),
    }
    counts = {kind: len(deployment.read(kind)) for kind in ("audit", "labels", "verdicts")}

    def is_archived():
        report = json.loads(deployment.run("audit", "verify", "--json").out)
        is_whole = all(report["records"][kind] >= count for kind, count in counts.items())
        return is_whole and not report["unanchored_files"]

    deployment.wait(is_archived)
    total = json.loads(deployment.run("report", PAYMENTS, "--json").out)["total"]
    assert {name: total[name] for name in wanted} == wanted
