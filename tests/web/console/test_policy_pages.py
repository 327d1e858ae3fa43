"""Managed lists over HTTP and in the console, decision tables, and decisions saved as tests."""

import csv
import re
from contextlib import closing
from itertools import count

import pytest
import yaml
from playwright.sync_api import expect

from tests.support.browser import chromium, signed_in
from tests.support.deployment import Deployment
from tests.support.payments import CARD

MARKUP = "<img src=x onerror=alert(1)>"
PROJECT = """
currency: EUR
rates: {USD: 0.5}
lists:
  blocked: {managed: true, of: card}
  prepaid: {of: card, members: ["555555*"]}
flows:
  transactions:
    roles:
      id: id
      time: {path: at, format: "%d/%m/%Y %H:%M"}
      amount: {path: cents, minor_units: 2}
      currency: currency
      card: pan
      merchant: shop
      email: email
    hashed: {email: email}
    fields:
      age: {type: number, special: {-1: unknown}}
      items: {type: number, from: basket.*.price, agg: sum}
      issuer: {type: category, from: pan, part: first_6}
    features:
      card_count_1d: {by: card, agg: count, window: 1d}
      share: items / amount
    outputs: {limit: number, queue: category}
    decision_tables:
      limits: {inputs: [merchant], file: limits.csv, otherwise: review}
    rules:
      - {name: over, when: amount > limit, then: decline, on_missing: review}
      - {name: blocked, when: card in blocked, then: decline, on_missing: review}
      - name: odd
        when: >
          card in prepaid and amount == 30 and hour(time) == 3 and age is missing and share == 0.1
          and issuer == '555555' and email == 'eve@example.com' and card_count_1d >= 1
        then: review
        on_missing: approve
        set: {queue: prepaid}
        add: {list: blocked, value: card, for: 24h}
    experiment:
      name: step_up
      share: 50%
      rules: [{name: medium, when: amount == 77, then: challenge}]
"""
_ids = count()


@pytest.fixture(scope="module")
def api(tmp_path_factory, services):
    with closing(Deployment(tmp_path_factory.mktemp("policy_pages"), services)) as deployment:
        rows = "merchant,limit,decline\ns1,100,0.3\ns2,200,off\n"
        (deployment.folder / "limits.csv").write_text(rows)
        deployment.configure(PROJECT)
        deployment.start_worker("--only", "archive")
        yield deployment.serve()


@pytest.fixture(scope="module")
def page(api):
    key = api.deployment.key("admin", "--name", "ana")
    with chromium() as browser, signed_in(browser, api, key) as page:
        yield page


def decide(api, **changes):
    event = {"id": f"e{next(_ids)}", "at": "02/01/2024 03:04", "cents": 500, "shop": "s1"}
    return api.decide(event | {"pan": "c0", "currency": "EUR"} | changes).json()


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def test_entries_are_added_looked_up_listed_and_removed_over_http(api):
    def post(action, key="admin", name="blocked", **body):
        return api.post(f"/v1/lists/{name}/{action}", key=key, json=body)

    analyst = api.deployment.key("analyst")
    assert post("add", analyst, values=[CARD]).status_code == 403
    added = post("add", values=[CARD, "c7"], note="stolen", **{"for": "24h"})
    assert (added.status_code, added.json()["state"]) == (200, "applied")
    assert decide(api, pan=CARD)["outcome"] == "decline"
    found = post("lookup", analyst, value="4111 1111 1111 1111").json()
    assert found["entry"] == added.json()["keys"][0]
    assert [(own["value"], own["note"]) for own in found["history"]] == [("…1111", "stolen")]
    first = post("entries", analyst, limit=1).json()
    second = post("entries", analyst, after=first["next"]).json()
    assert {own["value"] for own in first["entries"] + second["entries"]} == {"…1111", "c7"}
    assert len(post("remove", values=[CARD, "c7", "c8"]).json()["absent"]) == 1
    assert decide(api, pan=CARD)["outcome"] == "approve"
    refused = [
        post("remove", values=[CARD]),
        post("add", name="prepaid", values=[CARD]),
        post("add", values=[f"{CARD} {CARD}"]),
        post("add", values=[CARD], expires="24h"),
        post("add", values=[CARD], **{"for": CARD}),
        post("entries", after="f" * 40),
    ]
    assert [answer.status_code for answer in refused] == [409, 404, 422, 422, 422, 422]
    assert not any(CARD in answer.text for answer in refused)
    document = api.get("/openapi.json")
    assert "202" in document.json()["paths"]["/v1/lists/{list}/add"]["post"]["responses"]
    named = set(re.findall(r"#/components/schemas/([\w.]+)", document.text))
    assert named <= document.json()["components"]["schemas"].keys()


def test_an_entry_is_added_looked_up_and_removed_in_the_console(api, page):
    page.goto(api.url + "/console/lists")
    expect(page.get_by_role("row", name="blocked")).to_contain_text("Added to by transactions: odd")
    page.get_by_role("link", name="blocked").click()
    page.get_by_label("Values").fill("4000 0566 5566 5556")
    page.get_by_label("Note").fill(MARKUP)
    page.get_by_label("Expires after").fill("soon")
    press(page, "Add")
    expect(page.get_by_role("alert")).to_contain_text("like 30m")
    expect(page.get_by_label("Values")).to_have_value(re.compile("^card_"))
    page.get_by_label("Expires after").fill("1h")
    press(page, "Add")
    assert decide(api, pan="4000056655665556")["outcome"] == "decline"
    row = page.get_by_label("Entries").get_by_role("row").filter(has_text=MARKUP)
    expect(row).to_contain_text("ana")
    with page.expect_navigation():
        row.get_by_role("button").click()
    page.get_by_label("A value to look up").fill("4000056655665556")
    press(page, "Look up")
    expect(page.get_by_label("Look-up")).to_contain_text(re.compile("not in.*removed.*added", re.S))


def archived_ids(deployment):
    if not any(deployment.folder.glob("archive/v1/audit/*/*.parquet")):
        return []
    rows = csv.DictReader(deployment.run("audit", "export").out.splitlines())
    return [row["event_id"] for row in rows]


def test_a_decision_is_saved_as_a_test_which_then_guards_its_table(api, page):
    deployment = api.deployment
    odd = {"pan": "5555555555554444", "cents": 6000, "currency": "USD", "age": -1}
    odd |= {"basket": [{"price": 1}, {"price": 2}], "email": "Eve@example.com"}
    first, second = decide(api, **odd), decide(api, **odd)
    assert (first["outcome"], second["outcome"]) == ("review", "decline")
    deployment.wait(lambda: second["event_id"] in archived_ids(deployment))
    words = "audit", "save-test", "transactions", second["event_id"]
    (printed,) = yaml.safe_load(deployment.run(*words, "--print").out)
    assert (printed["event"]["amount"], printed["outputs"]["queue"]) == (30, "prepaid")
    assert sorted(printed["listed"]) == ["card in blocked", "card in prepaid"]
    assert "blocked fired" in deployment.run(*words, "--outcome", "approve", status=2).err
    deployment.run(*words)

    page.goto(f"{api.url}/console/decision?id={first['event_id']}")
    expect(page.get_by_label("Outputs")).to_contain_text("row 1: merchant s1")
    expect(page.get_by_label("Lists")).to_contain_text(re.compile(r"555555\*.*for 24 h", re.S))
    expect(page.get_by_label("Record")).to_contain_text(first["experiment"]["arm"])
    page.get_by_label("The test's name").fill("prepaid is reviewed")
    press(page, "Save as a test")
    expect(page.get_by_label("Tests").get_by_text("passed")).to_have_count(2)
    text = (deployment.folder / "riskstream.yaml").read_text()
    assert not re.search("5555555555554444|Eve@", text)

    page.get_by_role("link", name="Tables").click()
    expect(page.get_by_label("Table limits")).to_contain_text(re.compile(r"Of \d+ recent"))
    page.get_by_role("link", name="Edit").click()
    rows = page.get_by_label("Rows").input_value()
    page.get_by_label("Rows").fill(rows.replace("s1,100", "s1,10"))
    for button in ("Validate", "Activate"):
        press(page, button)
        expect(page.get_by_role("alert")).to_contain_text("limit is 10, where 100 is expected")
    page.get_by_label("Rows").fill(rows.replace("s2,200", "s2,1"))
    press(page, "Backtest")
    expect(page.get_by_text("passes all 2 tests")).to_be_visible()
    expect(page.get_by_text("whole domains in prepaid match")).to_be_visible()
    press(page, "Activate")
    deployment.wait(lambda: decide(api, shop="s2")["outcome"] == "decline")
    page.get_by_role("link", name="Changes", exact=True).click()
    expect(page.get_by_label("Log").locator("ins").first).to_have_text("s2,1,off")


def test_with_a_second_approver_an_entry_sent_over_http_waits_as_a_proposal(api, page):
    with (api.deployment.folder / "riskstream.yaml").open("a") as file:
        file.write("console: {second_approver: true}\n")
    answer = api.post("/v1/lists/blocked/add", json={"values": ["c9"], "for": "1h"})
    assert (answer.status_code, decide(api, pan="c9")["outcome"]) == (202, "approve")
    page.goto(api.url + "/console/changes")
    expect(page.get_by_label(f"Proposal {answer.json()['change']}")).to_contain_text("for: 1h")
    press(page, "Approve")
    assert decide(api, pan="c9")["outcome"] == "decline"
