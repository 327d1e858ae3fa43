"""The Models, Rules, Lists and Changes pages, with a server and a worker behind them."""

import re
from contextlib import closing
from itertools import count

import pytest
from playwright.sync_api import expect

from riskstream.audit.log import AuditLog, DecisionFilter
from riskstream.core.project.loader import load_project
from tests.support import shifting_fraud
from tests.support.browser import chromium, signed_in
from tests.support.deployment import Deployment
from tests.support.payments import CARD

MARKUP = "<img src=x onerror=alert(1)>"
RULES = """\
    rules:
      - {name: large, when: amount > 1000, then: decline}  # Agreed with finance
      - {name: blocked, when: card in blocked_cards, then: decline}
lists:
  blocked_cards: {file: blocked.txt}
"""
EDIT = "/console/rules/edit"
LIST = "/console/lists/edit?name=blocked_cards"
_ids = count()


@pytest.fixture(scope="module")
def deployed(tmp_path_factory, services):
    with closing(Deployment(tmp_path_factory.mktemp("governance"), services)) as deployment:
        (deployment.folder / "blocked.txt").write_text("# Stolen\n")
        deployment.configure(shifting_fraud.PROJECT + RULES)
        site = shifting_fraud.Site(deployment.folder)
        site.train(shifting_fraud.payments(0, 10))
        site.live_through(shifting_fraud.payments(10, 2))
        deployment.start_worker()
        yield deployment


@pytest.fixture(scope="module")
def api(deployed):
    return deployed.serve()


@pytest.fixture(scope="module")
def keys(deployed):
    names = ("admin-1", "admin-2", "analyst-1")
    return {name: deployed.key(name[:-2], "--name", name) for name in names}


@pytest.fixture(scope="module")
def browser(api, keys):
    """After the deployment, whose making needs an event loop of its own."""
    with chromium() as browser:
        yield browser


def put_in_shadow(site):
    model = site.register_copy(1)
    with site.registry.journal.change() as change:
        change.challenge(model.manifest.version, "shadow", "it passed the gate")
    return model.name


def decide(api, amount=10, pan="c1"):
    event = {"id": f"e{next(_ids)}", "at": shifting_fraud.START_S + 13 * 86_400, "a": 0, "b": 0}
    return api.decide(event | {"amount": amount, "pan": pan}).json()


def hidden(api, path, name):
    return re.search(rf'name="{name}" value="(.*?)"', api.get(path).text)[1]


def send(api, path, key, **form):
    return api.post(path, key=key, data={"stamp": hidden(api, path, "stamp")} | form)


def text_of(api):
    return (api.deployment.folder / "riskstream.yaml").read_text()


def test_checks_warnings_are_on_the_rules_page_beside_a_draft_and_in_the_workers_log(api):
    assert "Rule blocked</b>: it fails open" in api.get("/console/rules").text
    assert "rule blocked: it fails open" in api.deployment.log()
    draft = {"name": "new", "when": "score > 50", "then": "review", "action": "validate"}
    assert "is never true, as score is from 0 to 1" in send(api, EDIT, "admin", **draft).text
    draft |= {"when": "a > 5"}
    assert 'data-code="fails_open"' in send(api, EDIT, "admin", **draft).text
    assert "data-code" not in send(api, EDIT, "admin", **draft, on_missing="review").text


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def test_a_rule_is_validated_backtested_tried_in_shadow_and_then_takes_effect(browser, api, keys):
    before = text_of(api)
    policy = decide(api)["policy"]
    with signed_in(browser, api, keys["analyst-1"]) as page:
        page.goto(api.url + "/console/rules")
        page.get_by_role("link", name="large").click()
        page.get_by_label("Condition").fill("amont > 50")
        press(page, "Validate")
        expect(page.get_by_role("alert")).to_contain_text("did you mean 'amount'?")
        expect(page.get_by_label("Condition")).to_have_value("amont > 50")

        page.get_by_label("Condition").fill("amount > 50")
        page.get_by_label("Reason").fill(MARKUP)
        press(page, "Backtest")
        log = AuditLog(load_project(api.deployment.folder))
        past = [audit for part in log.scan(DecisionFilter(), "") for audit in part]
        changed = sum(a.event["amount"] > 50 and a.decision.outcome != "decline" for a in past)
        assert changed > 5
        expect(page.locator(".stat", has_text="Outcomes changed").locator("b")).to_have_text(
            str(changed)
        )
        assert text_of(api) == before

        press(page, "Run in shadow")
        expect(page.get_by_role("button", name="Activate")).to_have_count(0)
        api.deployment.wait(lambda: decide(api)["policy"] != policy)
        hit, large = decide(api, 60), decide(api, 2000)
        assert (hit["outcome"], large["outcome"]) == ("approve", "decline")
        api.deployment.wait(lambda: f">{hit['event_id']}<" in api.get(EDIT + "?name=large").text)
    with signed_in(browser, api, keys["admin-1"]) as page:
        page.goto(api.url + EDIT + "?name=large")
        press(page, "Activate")
        api.deployment.wait(lambda: decide(api, 60)["outcome"] == "decline")
        assert decide(api, 60)["reasons"][0]["text"] == MARKUP
        old, new = "amount > 1000, then: decline", f'amount > 50, then: decline, reason: "{MARKUP}"'
        assert text_of(api) == before.replace(old, new)
        page.get_by_role("link", name="Changes").click()
        latest = page.get_by_label("Log").get_by_role("listitem").first
        for words in ("admin-1", "when: amount > 1000", "when: amount > 50", MARKUP):
            expect(latest).to_contain_text(words)


def test_a_model_is_approved_and_rolled_back_and_an_old_page_changes_nothing(browser, api, keys):
    site = shifting_fraud.Site(api.deployment.folder)
    name = put_in_shadow(site)
    with signed_in(browser, api, keys["admin-1"]) as page:
        page.goto(api.url + "/console/models")
        form = {"action": "promote", "seen": hidden(api, "/console/models", "seen")}
        assert api.post("/console/models", key=keys["analyst-1"], data=form).status_code == 303
        assert site.state.challenger.stage == "shadow"
        page.get_by_role("link", name="Changes").click()
        press(page, "Approve")
        page.goto(api.url + "/console/models")
        assert api.post("/console/models", data=form).status_code == 409
        assert site.state.challenger.stage == "canary"
        press(page, "Approve as champion")
        api.deployment.wait(lambda: decide(api)["model"] == name)
        press(page, "Roll back to transactions/1")
        api.deployment.wait(lambda: decide(api)["model"] == "transactions/1")
        page.get_by_role("link", name=name).click()
        expect(page.get_by_label("Model card")).to_contain_text(name)
        page.get_by_role("link", name="Changes").click()
        expect(page.get_by_text(re.compile("[Rr]oll(ed)? back"))).to_have_count(1)


def test_a_card_put_on_a_list_is_blocked_and_its_number_is_kept_nowhere(api, keys):
    answers = [
        send(api, LIST, keys["admin-1"], action=action, add="4111 1111 1111 1111", find=CARD)
        for action in ("validate", "activate", "find")
    ]
    assert [answer.status_code for answer in answers] == [200, 303, 200]
    assert "is in the list" in answers[2].text
    api.deployment.wait(lambda: decide(api, pan=CARD)["outcome"] == "decline")
    folder = api.deployment.folder
    files = [folder / "blocked.txt", folder / "workers.log", *folder.glob("models/.changes/*")]
    texts = [
        *(f.read_text() for f in files),
        *(a.text for a in answers),
        api.get("/console/changes").text,
    ]
    assert not any(re.search("4111 ?1111", text) for text in texts)


def test_an_analyst_can_only_propose_what_would_be_live(api, keys):
    key = keys["analyst-1"]

    def send_change(form):
        return api.post("/console/changes", key=key, data=form)

    rule = {"name": "mine", "when": "amount > 3", "then": "review"}
    assert send(api, EDIT, key, action="shadow", mode="live", **rule).status_code == 303
    assert load_project(api.deployment.folder).flow("transactions").rules[-1].shadow
    before = text_of(api)
    for path, form in [
        (EDIT, rule | {"action": "activate", "name": "another"}),
        (EDIT + "?name=mine", rule | {"action": "activate"}),
        (EDIT + "?name=blocked", rule | {"action": "activate", "mode": "shadow"}),
        (EDIT + "?name=blocked", {"action": "remove"}),
        (LIST, {"action": "activate", "add": "c9"}),
    ]:
        assert send(api, path, key, **form).headers["Location"] == "/console/changes", (path, form)
        own = {"number": hidden(api, "/console/changes", "number")}
        answers = [send_change(own | {"action": action}) for action in ("approve", "close")]
        assert [answer.status_code for answer in answers] == [403, 303]
    assert text_of(api) == before
    assert send(api, EDIT + "?name=mine", key, action="remove").status_code == 303


def test_a_form_from_before_the_file_changed_is_refused_with_its_text_kept(api):
    before = text_of(api)
    form = {"name": "late", "when": "amount > 77", "then": "review"}
    answer = send(api, EDIT, api.admin, action="activate", stamp="old", **form)
    assert (answer.status_code, text_of(api)) == (409, before)
    assert "amount &gt; 77" in answer.text


def test_odd_forms_and_addresses_get_no_server_error(api):
    before = text_of(api)
    stamp = hidden(api, EDIT, "stamp")
    for odd in ("", "\x00", "²", "9" * 5000, "(" * 300, "a\n- b: [", "\u2028'", MARKUP):
        form = dict.fromkeys(("name", "when", "then", "add", "remove", "number", "seen"), odd)
        for path in ("rules/edit", "lists/edit", "models", "changes"):
            for action in ("activate", "close", odd):
                data = form | {"action": action, "stamp": stamp}
                answer = api.post(f"/console/{path}", data=data)
                assert 400 <= answer.status_code < 500, (path, action, odd)
                assert MARKUP not in answer.text
        query = dict.fromkeys(("name", "number", "from", "topic"), odd[:500])
        for path in ("rules/edit", "lists/edit", "lists", "models/version", "changes"):
            assert api.get(f"/console/{path}", params=query).status_code in (200, 404)
    assert text_of(api) == before


def test_with_a_second_approver_a_live_change_waits_for_an_admin_of_another_name(api, keys):
    deployment = api.deployment
    first = keys["admin-1"]
    second = keys["admin-2"]
    file = deployment.folder / "riskstream.yaml"
    site = shifting_fraud.Site(deployment.folder)
    first_again = deployment.key("admin", "--name", "Admin-1")
    plain = text_of(api)
    before = plain + "console: {second_approver: true}\n"
    file.write_text(before)
    deployment.wait(lambda: "needs a second admin" in api.get("/console/changes").text)

    def propose(when):
        form = {"action": "activate", "name": "small", "when": when, "then": "review"}
        assert send(api, EDIT, first, **form).headers["Location"] == "/console/changes"
        return latest()

    def latest():
        return re.findall(r'name="number" value="(\d+)"', api.get("/console/changes").text)[-1]

    def settle(number, key, action):
        form = {"number": number, "action": action, "remark": "too wide"}
        return api.post("/console/changes", key=key, data=form).status_code

    def move(action):
        form = {"action": action, "seen": hidden(api, "/console/models", "seen")}
        assert api.post("/console/models", key=first, data=form).status_code == 303

    try:
        good, rival, rejected = (propose(f"amount < {n}") for n in (1, 2, 3))
        assert [settle(good, k, "approve") for k in (first, first_again, keys["analyst-1"])] == [
            403
        ] * 3
        assert [settle(rejected, second, action) for action in ("close", "approve")] == [303, 409]
        assert text_of(api) == before
        assert [settle(number, second, "approve") for number in (good, good, rival)] == [
            303,
            409,
            409,
        ]
        deployment.wait(lambda: decide(api, 0.5)["outcome"] == "review")
        assert settle(rival, first, "close") == 303
        log = api.get("/console/changes").text
        assert all(word in log for word in (">rejected<", ">withdrawn<", ">approved<", "too wide"))

        put_in_shadow(site)
        move("promote")
        assert site.state.challenger.stage == "shadow"
        assert settle(latest(), second, "approve") == 303
        assert site.state.challenger.stage == "canary"
        move("roll_back")
        assert site.state.challenger is None
    finally:
        file.write_text(plain)
