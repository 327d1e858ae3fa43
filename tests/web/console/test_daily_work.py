"""What goes wrong for people who work in the console all day, in a real browser."""

import re
import signal
from contextlib import closing
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from riskstream.audit.reviews.store import VerdictStore
from riskstream.audit.reviews.verdicts import case_id
from riskstream.core.project.loader import load_project
from riskstream.core.times import DAY, MINUTE, format_time
from tests.audit.business import START_US, History, audit
from tests.support import shifting_fraud
from tests.support.browser import chromium, serious_faults, signed_in
from tests.support.deployment import Deployment
from tests.support.payments import CARD

FLOW, LIKE_A_CARD = "transactions", "5301122700004515"
LONG_NAME = "a_rule_whose_name_goes_on_" + "and_on_" * 5
PROJECT = shifting_fraud.PROJECT.replace("card: pan,", "card: pan, merchant: shop, device: device,")
PROJECT += f"""\
    rules:
      - {{name: {LONG_NAME}, when: amount > 500, then: review, on_missing: review}}
      - {{name: blocked, when: merchant in shops, then: decline, on_missing: review}}
lists:
  shops: [s9]
  stolen: {{managed: true, of: card}}
console: {{second_approver: true}}
"""


def old_decisions():
    """250 at one shop, a minute apart. All but the first 50 were decided in a single batch."""
    found = [audit(FLOW, f"old{n}", START_US + n * MINUTE) for n in range(250)]
    for n, own in enumerate(found):
        own.event |= {"merchant": "137", "device": f"d{n}"}
        if n >= 50:
            own.decision.decided_at = format_time(START_US + DAY)
    other = audit(FLOW, "by device", START_US + 3 * DAY)
    other.event |= {"merchant": "elsewhere", "device": "137"}
    return [*found, other]


@pytest.fixture(scope="module")
def api(tmp_path_factory, services):
    with closing(Deployment(tmp_path_factory.mktemp("daily"), services)) as deployment:
        deployment.configure(PROJECT)
        site = shifting_fraud.Site(deployment.folder)
        rows = shifting_fraud.payments(0, 8)
        site.train(
            [row | {"shop": f"s{n % 7}", "device": f"d{n % 9}"} for n, row in enumerate(rows)]
        )
        challenger = site.register_copy(1)
        with site.registry.journal.change() as change:
            change.challenge(challenger.manifest.version, "shadow", "it passed the gate")
        History(load_project(deployment.folder)).decide(old_decisions())
        yield deployment.serve()


@pytest.fixture(scope="module")
def keys(api):
    return {name: api.deployment.key("admin", "--name", name) for name in ("admin-1", "admin-2")}


@pytest.fixture(scope="module")
def browser(api, keys):
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, api, keys):
    with signed_in(browser, api, keys["admin-1"]) as page:
        yield page


def pay(api, event_id, amount=600):
    event = {"id": event_id, "at": shifting_fraud.START_S + 9 * 86_400, "a": 0, "b": 0}
    answer = api.decide(event | {"amount": amount, "pan": "c1", "shop": "s1", "device": "d1"})
    assert answer.json()["outcome"] == ("review" if amount > 500 else "approve")


def go(page, api, path, **query):
    page.goto(f"{api.url}/console/{path}?{urlencode(query)}")


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def events_in(part):
    return part.locator("tbody tr td:first-child a").all_inner_texts()


def verdict_on(api, event_id):
    return VerdictStore(load_project(api.deployment.folder)).get(case_id(FLOW, event_id))


def test_an_id_that_looks_like_a_card_number_is_found_and_survives_a_tab(api, page):
    pay(api, LIKE_A_CARD, amount=5)
    for text in (f"{FLOW}:{LIKE_A_CARD}", LIKE_A_CARD):
        go(page, api, "search", q=text)
        assert events_in(page) == [LIKE_A_CARD]
    page.get_by_role("link", name="decline", exact=True).click()
    expect(page.get_by_text("No decision matches")).to_be_visible()
    page.get_by_role("link", name="approve", exact=True).click()
    expect(page.get_by_role("link", name=LIKE_A_CARD)).to_be_visible()
    go(page, api, "search", q=CARD, outcome="decline", until="2030-01-01")
    assert re.search(r"\?q=card_\w+&outcome=decline&until=2030-01-01$", page.url)


def test_a_search_names_the_field_goes_by_date_and_pages_through_one_large_batch(api, page):
    go(page, api, "search", q="137")
    expect(page.locator("tbody tr").first).to_contain_text(
        re.compile("by device.*device", re.DOTALL)
    )
    with page.expect_navigation():
        page.get_by_role("link", name="merchant", exact=True).first.click()
    listed = events_in(page)
    while (older := page.get_by_role("link", name="Older")).count():
        with page.expect_navigation():
            older.click()
        listed += events_in(page)
    assert listed == [f"old{n}" for n in reversed(range(250))]
    page.get_by_label("From").fill("2025-03-11")
    page.get_by_label("Before").fill("2025-03-14")
    press(page, "Search")
    assert events_in(page) == ["by device"]


def test_a_search_finds_the_dead_letter_of_an_event_that_has_no_decision(api, page):
    worker = api.deployment.start_worker("--only", "decide")
    api.deployment.produce(FLOW, {"id": "broken-1", "at": "soon", "amount": 1, "pan": "c1"})
    api.deployment.read("dead-letters", 1)
    api.deployment.stop(worker)
    go(page, api, "search", q="broken-1")
    expect(page.get_by_role("region", name="Dead letters")).to_contain_text("at: ")


@pytest.mark.parametrize("number", [30, 120])
def test_an_old_decisions_timeline_is_of_its_own_time(api, page, number):
    go(page, api, "decision", flow=FLOW, id=f"old{number}", by="merchant")
    around = [f"old{n}" for n in range(number + 10, number - 21, -1)]
    assert events_in(page.get_by_role("region", name="Timeline")) == around


def test_a_note_comes_back_after_a_conflict_under_the_same_name(api, page, keys):
    pay(api, "twice")
    go(page, api, "decision", flow=FLOW, id="twice")
    form = {"id": "twice", "outcome": "approve", "note": "a colleague's"}
    assert api.post(f"/console/reviews/verdict?flow={FLOW}", key=keys["admin-1"], data=form).ok
    page.get_by_label("Note").fill("I rang the holder")
    press(page, "Approve")
    expect(page.get_by_label("Your note, which was not saved")).to_have_value("I rang the holder")


def test_a_note_comes_back_after_the_sign_in_has_ended_and_so_does_the_case(api, page, keys):
    pay(api, "expired")
    go(page, api, "decision", flow=FLOW, id="expired")
    page.get_by_label("Note").fill(f"The holder of {CARD} denies it")
    page.context.clear_cookies()
    press(page, "Decline")
    expect(page.get_by_text("Nothing that you sent has been saved")).to_be_visible()
    expect(page.get_by_label("What you typed")).to_have_value(re.compile("The holder of .* denies"))
    assert (CARD in page.content(), verdict_on(api, "expired")) == (False, None)
    page.get_by_label("Your key").fill(keys["admin-1"])
    press(page, "Sign in")
    expect(page.get_by_role("heading", level=1)).to_contain_text("expired")


@pytest.mark.parametrize(
    ("path", "name", "box"), [("edit", "shops", "Members to add"), ("entries", "stolen", "Values")]
)
def test_a_look_up_keeps_what_is_typed_beside_it(api, page, path, name, box):
    go(page, api, f"lists/{path}", name=name)
    page.get_by_label(box).fill("s5")
    page.get_by_label("A value to look up").fill("s6")
    press(page, "Look up")
    expect(page.get_by_text("not in the list")).to_be_visible()
    expect(page.get_by_label(box)).to_have_value(re.compile("s5|card_"))


def test_a_click_where_the_last_case_had_its_button_decides_nothing(api, browser, keys):
    pay(api, "unseen")
    context = browser.new_context(extra_http_headers={"Authorization": f"Bearer {keys['admin-1']}"})
    with closing(context):
        page, asked = context.new_page(), []
        page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.dismiss()))
        go(page, api, "decision", flow=FLOW, id="unseen")
        button = page.get_by_role("button", name="Approve")
        at_first = """button => {
            button.getAnimations().forEach((one) => one.cancel());
            const copy = button.parentNode.appendChild(button.cloneNode());
            const events = getComputedStyle(copy).pointerEvents;
            copy.remove();
            return events;
        }"""
        assert button.evaluate(at_first) == "none"
        button.click()
        assert (asked, verdict_on(api, "unseen")) == (["Approve unseen?"], None)


def test_two_proposals_for_one_list_both_pass_and_enter_rejects_neither(api, browser, page, keys):
    for member in ("s10", "s11"):
        go(page, api, "lists/edit", name="shops")
        page.get_by_label("Members to add").fill(member)
        press(page, "Propose")
    with signed_in(browser, api, keys["admin-2"]) as second:
        go(second, api, "changes")
        posted = []
        second.on("request", lambda own: own.method == "POST" and posted.append(own.post_data))
        second.get_by_label("Why not").first.press("Enter")
        for _ in range(2):
            with second.expect_navigation():
                second.get_by_role("button", name="Approve").first.click()
        assert ["action=approve" in form for form in posted] == [True, True]
    assert load_project(api.deployment.folder).lists["shops"] == {"s9", "s10", "s11"}


def test_a_second_approver_sees_warnings_a_backtest_and_how_far_a_trial_is(
    api, browser, page, keys
):
    go(page, api, "rules/edit")
    page.get_by_label("Name").fill("open")
    page.get_by_label("Condition").fill("amont > 50")
    press(page, "Validate")
    expect(page.get_by_role("alert").last).to_contain_text(re.compile(r"^Condition: .*'amount'"))
    page.get_by_label("Condition").fill("a > 5")
    press(page, "Propose")
    go(page, api, "models")
    press(page, "Propose as canary")
    with signed_in(browser, api, keys["admin-2"]) as second:
        go(second, api, "changes")
        rule, model = second.get_by_role("region", name="Proposal").all()
        expect(rule).to_contain_text(re.compile("fails open.*not been tried in shadow", re.DOTALL))
        expect(model).to_contain_text("Its trial has not finished")
        press(second, "Backtest")
        expect(rule).to_contain_text("Decisions tested")


def test_pages_fit_a_laptop_and_the_verdict_is_near_the_top_on_a_phone(api, page):
    def overflow(selector):
        return page.locator(selector).first.evaluate("own => own.scrollWidth - own.clientWidth")

    page.set_viewport_size({"width": 1280, "height": 800})
    go(page, api, "models")
    assert overflow("[aria-label='In use'] .scroll") == 0
    go(page, api, "rules")
    assert page.locator("#rules td").first.bounding_box()["width"] < 330
    go(page, api, "models/version", number=1)
    card = page.get_by_label("Model card")
    expect(card.locator("table").first).to_contain_text("Importance")
    assert not re.search(r"\|---|`|^#|^- ", card.inner_text(), re.MULTILINE)
    pay(api, "on a phone")
    page.set_viewport_size({"width": 390, "height": 844})
    go(page, api, "decision", flow=FLOW, id="on a phone")
    assert overflow("[aria-label=Rules] .scroll") < 60
    verdict, timeline = (page.get_by_role("region", name=n) for n in ("Verdict", "Timeline"))
    assert verdict.bounding_box()["y"] < min(timeline.bounding_box()["y"], 2 * 844)
    assert overflow("html") == 0


def test_a_refresh_leaves_the_keyboard_where_it_was(api, page):
    go(page, api, "")
    page.get_by_role("link", name="15 min").focus()
    page.evaluate("document.getElementById('overview').dataset.old = 1")
    expect(page.locator("#overview[data-old]")).to_have_count(0)
    expect(page.get_by_role("link", name="15 min")).to_be_focused()


def test_axe_finds_no_serious_fault_on_any_page(api, page):
    pay(api, "for axe")
    paths = ["", "search?q=137", "reviews", "decision?id=for+axe", "drift", "models", "rules"]
    paths += ["models/version?number=1", "rules/edit?name=blocked", "lists", "tables", "tests"]
    paths += ["lists/edit?name=shops", "lists/entries?name=stolen", "tuning", "experiments"]
    faults = []
    for path in (*paths, "changes", "sign-in", "nothing-here"):
        assert page.goto(f"{api.url}/console/{path}").ok == (path != "nothing-here"), path
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            faults += serious_faults(page)
    assert not faults, "\n".join(map(str, faults))


def test_a_broken_project_file_is_named_as_such(api, page):
    file = api.deployment.folder / "riskstream.yaml"
    text = file.read_text()
    file.write_text(text + "nonsense: [\n")
    try:
        go(page, api, "rules")
        expect(page.get_by_role("heading", level=1)).to_have_text("The project file has an error")
    finally:
        file.write_text(text)


def test_a_frozen_redis_gives_the_note_back_and_says_that_no_verdict_was_saved(
    deployment, own_redis, browser, monkeypatch
):
    monkeypatch.setenv("RISKSTREAM_REDIS", own_redis.address)
    deployment.configure(PROJECT)
    api = deployment.serve()
    pay(api, "frozen")
    with signed_in(browser, api, api.admin) as page:
        go(page, api, "decision", flow=FLOW, id="frozen")
        page.get_by_label("Note").fill("I rang the holder")
        own_redis.process.send_signal(signal.SIGSTOP)
        press(page, "Approve")
        expect(page.get_by_role("heading", level=1)).to_have_text("Redis does not answer")
        expect(page.get_by_text("Nothing that you sent has been saved")).to_be_visible()
        expect(page.get_by_label("What you typed")).to_have_value("I rang the holder")
    assert verdict_on(api, "frozen") is None
