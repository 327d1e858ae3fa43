"""Two servers on one store behind a TLS proxy: signing in, the viewer's limits, and proposals."""

import asyncio
import re
import socket
from base64 import urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing, contextmanager
from functools import partial
from hashlib import sha256
from itertools import count
from threading import Barrier
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from riskstream.core.project.loader import load_project
from riskstream.web.governance.change_log import ChangeLog
from riskstream.web.server import open_server
from tests.support.browser import serious_faults
from tests.support.deployment import Deployment
from tests.support.oidc_provider import oidc_provider
from tests.support.tls_proxy import tls_proxy

PROJECT = """
lists:
  blocked: {managed: true, of: card}
  shops: [s9]
flows:
  transactions:
    roles: {id: id, time: at, amount: amount, card: pan, merchant: shop}
    outputs: {limit: number}
    decision_tables:
      limits: {inputs: [merchant], file: limits.csv, otherwise: review}
    rules:
      - {name: large, when: amount > 1000, then: review, on_missing: review}
      - {name: blocked, when: card in blocked, then: decline, on_missing: review}
    experiment:
      name: step_up
      share: 50%
      rules: [{name: medium, when: amount == 77, then: challenge}]
console:
  key_sign_in: true
  url: PROXY
  oidc:
    issuer: ISSUER
    client_id: CLIENT
    roles: {admin: [heads], analyst: [fraud], viewer: [audit]}
"""
pytestmark = pytest.mark.filterwarnings("ignore::authlib.deprecate.AuthlibDeprecationWarning")
CHANGES, RULE = "/console/changes", "/console/rules/edit"
TABLE = "/console/tables/edit?name=limits"
_ids = count()


@pytest.fixture(scope="module")
def site(tmp_path_factory, services):
    addresses = []
    with (
        closing(Deployment(tmp_path_factory.mktemp("replicas"), services)) as deployment,
        oidc_provider() as provider,
        tls_proxy(addresses) as url,
    ):
        client, secret = provider.register(f"{url}/console/sign-in/callback")
        text = PROJECT.replace("ISSUER", provider.url).replace("CLIENT", client)
        (deployment.folder / "limits.csv").write_text("merchant,limit\ns1,100\n")
        deployment.configure(text.replace("PROXY", url))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("RISKSTREAM_OIDC_CLIENT_SECRET", secret)
            apis = [deployment.serve(), deployment.serve()]
        addresses += [api.url for api in apis]
        roles = {"ana": "admin", "bo": "admin", "cy": "analyst", "di": "analyst", "ed": "viewer"}
        keys = {name: deployment.key(role, "--name", name) for name, role in roles.items()}
        yield SimpleNamespace(
            url=url, apis=apis, provider=provider, deployment=deployment, keys=keys, secret=secret
        )


@pytest.fixture(scope="module")
def routes(site):
    async def declared():
        async with AsyncExitStack() as resources:
            return (await open_server(load_project(site.deployment.folder), resources))[1]

    with ThreadPoolExecutor(1) as thread:  # The browser may have this thread's event loop.
        return thread.submit(asyncio.run, declared()).result()


@pytest.fixture
def page(site, browser):
    with browser.new_context(ignore_https_errors=True) as context:
        blocked = []
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("console", lambda own: "Content Security" in own.text and blocked.append(own.text))
        page.on("pageerror", blocked.append)
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
        assert blocked == []


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def sign_in(site, page, subject, path="/console/rules?flow=transactions", **claims):
    site.provider.set_person(subject, **{"email": f"{subject}@example.com"} | claims)
    page.goto(site.url + path)
    page.get_by_role("link", name="Continue with single sign-on").click()
    page.get_by_placeholder("sub").fill(subject)
    press(page, "Authorize")


def session_of(site, subject):
    """Signs a viewer in without a browser, and returns the session's cookie."""
    api = site.apis[0]
    site.provider.set_person(subject, email=f"{subject}@example.com", groups=["audit"])
    start = api.get("/console/sign-in/start", key=None)
    back = site.provider.answer(start.headers["Location"], sub=subject).removeprefix(site.url)
    return api.get(back, key=None, cookies=start.cookies.get_dict()).cookies.get_dict()


def cookies_of(page):
    return {own["name"]: own["value"] for own in page.context.cookies()}


@contextmanager
def setting(site, old, new, shows):
    """Changes the project file for a while. `shows` says whether a server has the change."""
    file = site.deployment.folder / "riskstream.yaml"
    text = file.read_text()
    file.write_text(text.replace(old, new))
    try:
        site.deployment.wait(lambda: all(map(shows, site.apis)))
        yield
    finally:
        file.write_text(text)
        site.deployment.wait(lambda: not any(map(shows, site.apis)))


def decide(api, **changes):
    event = {"id": f"e{next(_ids)}", "at": 1_700_000_000, "amount": 5, "shop": "s1", "pan": "c0"}
    return api.decide(event | changes).json()


def log_of(site):
    return ChangeLog(load_project(site.deployment.folder))


def send(site, name, path, /, **form):
    """Posts a form to the first server, and returns the change log's latest entry."""
    api = site.apis[0]
    stamp = re.search(r'name="stamp" value="(.*?)"', api.get(path).text)
    answer = api.post(path, key=site.keys[name], data=form | {"stamp": stamp[1] if stamp else ""})
    assert answer.status_code == 303, answer.text[-3000:]
    return log_of(site).entries()[-1]


def settle_at_once(site, *steps):
    """Sends each (name, proposal, action) to a server of its own. Returns the statuses."""
    together = Barrier(len(steps))

    def settle(api, step):
        name, proposal, action = step
        together.wait()
        form = {"number": proposal.number, "action": action}
        return api.post(CHANGES, key=site.keys[name], data=form).status_code

    with ThreadPoolExecutor(len(steps)) as threads:
        return sorted(threads.map(settle, reversed(site.apis), steps))


class TestSigningIn:
    def test_a_key_opens_a_secure_session_on_both_servers(self, site, page):
        page.goto(site.url + "/console/lists/entries?name=blocked")
        page.get_by_label("Your key").fill(site.keys["ana"])
        press(page, "Sign in")
        (cookie,) = page.context.cookies()
        assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Lax")
        page.get_by_label("Values").fill("c1")
        press(page, "Add")
        expect(page.get_by_text("saved. Changes shows")).to_be_visible()

    def test_a_person_signs_in_at_the_provider_proposes_and_signs_out(self, site, page):
        sign_in(site, page, "fay", RULE + "?name=large", groups=["canteen", "fraud"])
        assert page.url == f"{site.url}{RULE}?name=large"
        expect(page.locator(".account")).to_contain_text("fay@example.comanalyst")
        (cookie,) = page.context.cookies()
        assert (cookie["name"], cookie["secure"]) == ("riskstream_session", True)
        sent = site.provider.sent
        challenge = urlsafe_b64encode(sha256(sent["code_verifier"].encode()).digest())
        assert sent["code_challenge"] == challenge.decode().rstrip("=")
        assert len({sent["state"], sent["nonce"], sent["code_verifier"]}) == 3

        page.get_by_label("Condition").fill("amount > 900")
        press(page, "Propose")
        assert [own.by for own in log_of(site).waiting()] == ["fay@example.com"]
        session = cookies_of(page)
        press(page, "Sign out")
        assert site.apis[0].get(CHANGES, key=None, cookies=session).status_code == 401

        # A new key at the provider, a new address and a new role do not make a second person.
        site.provider.rotate_key()
        sign_in(site, page, "fay", "/console/sign-in?again=1", email="F@x.org", groups=["heads"])
        assert site.provider.sent["prompt"] == "login"
        page.goto(site.url + CHANGES)
        expect(page.get_by_text("It is yours, so another admin must approve it")).to_be_visible()
        press(page, "Withdraw")
        assert site.secret not in site.deployment.log()

    def test_a_command_ends_all_of_one_persons_sessions_and_nobody_elses(self, site):
        def statuses():
            return [site.apis[1].get(CHANGES, key=None, cookies=c).status_code for c in sessions]

        sessions = [session_of(site, name) for name in ("kim", "kim", "lou")]
        assert statuses() == [200, 200, 200]
        with ThreadPoolExecutor(1) as thread:  # The browser may have this thread's event loop.
            sign_out = partial(thread.submit, site.deployment.run, "keys", "sign-out")
            assert "sessions: 2" in sign_out("Kim@example.com").result().err
            assert "no open session" in sign_out("kim@example.com", status=2).result().err
        assert statuses() == [401, 401, 200]

    def test_a_proxys_own_bearer_token_does_not_hide_a_session(self, site):
        asked = {"key": "the-proxys-own", "cookies": session_of(site, "max")}
        assert "max@example.com" in site.apis[0].get(CHANGES, **asked).text
        forged = site.apis[0].post("/console/sign-out", **asked)
        assert (forged.status_code, "another site" in forged.text) == (403, True)

    def test_a_person_in_no_mapped_group_is_told_so(self, site, page):
        sign_in(site, page, "gus", groups=["<b>canteen"])
        expect(page.get_by_role("alert")).to_contain_text("gus@example.com is in no group")
        expect(page.get_by_role("alert")).to_contain_text("<b>canteen")
        assert serious_faults(page) == []
        sign_in(site, page, "gus")
        expect(page.get_by_role("alert")).to_contain_text("sent no claim 'groups'")
        assert cookies_of(page) == {}

    def test_the_way_back_works_once_and_only_in_the_browser_that_set_out(self, site):
        first, second = site.apis
        site.provider.set_person("hal", email="hal@example.com", groups=["audit"])

        def set_out(**form):
            start = first.get("/console/sign-in/start?wanted=//example.com", key=None)
            assert re.match(r"__Host-.*; Secure", start.headers["Set-Cookie"])
            back = site.provider.answer(start.headers["Location"], **form)
            return back.removeprefix(site.url), start.cookies.get_dict()

        (back, own), (_, other) = set_out(sub="hal"), set_out(sub="hal")
        swapped = dict(zip(own, other.values(), strict=True))
        answers = [second.get(back, key=None, cookies=c) for c in ({}, other, swapped, own, own)]
        assert [answer.status_code for answer in answers] == [403, 403, 403, 303, 403]
        assert answers[3].headers["Location"] == "/console"
        assert "Secure" in answers[3].headers["Set-Cookie"]
        back, own = set_out(action="deny")
        assert "the provider refused" in second.get(back, key=None, cookies=own).text
        assert second.get(back + "&x=%ff", key=None, params={"state": "é"}).status_code == 403

    def test_sessions_follow_the_mapping_and_keys_can_be_turned_off(self, site, page):
        api, key = site.apis[0], site.keys["ana"]
        by_key = api.post("/console/sign-in", key=None, data={"key": key}).cookies
        sign_in(site, page, "ida", groups=["heads"])
        session = {"key": None, "cookies": cookies_of(page)}
        text = (site.deployment.folder / "riskstream.yaml").read_text()
        new = text.replace("in: true", "in: false").replace("[heads]", "[]")
        new = new.replace("[audit]", "[heads]")
        with setting(site, text, new, lambda own: "viewer ·" in own.get(CHANGES, **session).text):
            assert api.get(CHANGES, key=None, cookies=by_key).status_code == 401
            assert api.get(CHANGES, key=key).status_code == 401
            refused = api.post("/console/sign-in", key=None, data={"key": key})
            assert (refused.status_code, "Your key" in refused.text) == (403, False)
            assert decide(api)["outcome"] == "approve"

    def test_a_provider_that_is_down_gives_a_clear_page_and_stops_nothing_else(self, site):
        def start(api):
            return api.get("/console/sign-in/start", key=None)

        with socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            away = f"http://127.0.0.1:{deaf.getsockname()[1]}\n"
            with setting(site, site.provider.url + "\n", away, lambda api: not start(api).ok):
                answer = start(site.apis[0])
                assert answer.status_code == 503
                assert f"provider at {away.strip()}: it does not answer" in answer.text
                assert decide(site.apis[0])["outcome"] == "approve"
                assert site.apis[0].get("/readyz").ok


class TestViewer:
    def test_a_viewer_may_get_everything_and_post_only_to_look_values_up(self, site, routes):
        api, key = site.apis[0], site.keys["ed"]
        before = log_of(site).entries()
        may_post = set()
        for route in (route for route in routes if route.roles):
            path = route.path.replace("{flow}", "transactions").replace("{list}", "blocked")
            status = api.call(route.method, re.sub(r"\{.*?\}", "1", path), key).status_code
            if route.method == "GET":
                assert status in (200, 404, 422), route.path
            elif status != 403:
                may_post.add(route.path)
        lookups = {f"/v1/lists/{{list}}/{action}" for action in ("lookup", "entries")}
        assert may_post <= {"/console/sign-out", "/console/lists/entries", *lookups}
        for path, change in [
            ("entries?name=blocked", {"action": "add", "values": "c5"}),
            ("edit?name=shops", {"action": "activate", "add": "s5"}),
        ]:
            path = f"/console/lists/{path}"
            assert api.post(path, key=key, data=change).status_code == 403
            assert api.post(path, key=key, data={"action": "find", "find": "s9"}).status_code == 200
        assert log_of(site).entries() == before

    def test_a_viewer_is_shown_no_form_but_to_look_up_and_to_sign_out(self, site, routes):
        proposal = send(site, "cy", TABLE, action="activate", rows="merchant,limit\ns1,1\n")
        paths = [route.path for route in routes if route.menu] + [
            TABLE,
            RULE,
            f"{RULE}?name=large",
        ]
        paths += [f"/console/{own}" for own in ("lists", "tables", "tests", "lists/edit")]
        paths += ["/console/lists/edit?name=shops", "/console/lists/entries?name=blocked"]
        for path in paths:
            answer = site.apis[0].get(path, key=site.keys["ed"])
            forms = re.findall(r'<form[^>]*method="post".*?</form>', answer.text, re.DOTALL)
            buttons = set(re.findall(r"<button.*?>(.*?)</button>", "".join(forms)))
            assert (answer.status_code, buttons - {"Look up"}) == (200, {"Sign out"}), path
        assert settle_at_once(site, ("cy", proposal, "close")) == [303]

    def test_the_table_editor_passes_axe_and_a_phone_shows_the_page_first(self, site, page):
        sign_in(site, page, "jo", TABLE, groups=["fraud"])
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            assert serious_faults(page) == []
        page.set_viewport_size({"width": 360, "height": 700})
        page.goto(site.url + CHANGES)
        assert page.locator("main").bounding_box()["y"] < 130
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        expect(page.get_by_role("link", name="Changes", exact=True)).to_be_in_viewport()


class TestProposals:
    def test_two_admins_who_approve_at_once_apply_it_once(self, site):
        body = {"values": ["c7"], "propose": True}
        first, second = site.apis
        path, key = "/v1/lists/blocked/add", site.keys["cy"]
        assert first.post(path, key=key, json={"values": ["c7"]}).status_code == 403
        answers = [api.post(path, key=key, json=body) for api in site.apis]
        (proposal,) = log_of(site).waiting()
        assert {(a.status_code, a.json()["change"]) for a in answers} == {(202, proposal.number)}
        assert decide(first, pan="c7")["outcome"] == "approve"
        steps = ("ana", proposal, "approve"), ("bo", proposal, "approve")
        assert settle_at_once(site, *steps) == [303, 409]
        found = second.post("/v1/lists/blocked/lookup", json={"value": "c7"}).json()
        assert [own["by"] for own in found["history"]] in (["cy with ana"], ["cy with bo"])
        site.deployment.wait(lambda: decide(first, pan="c7")["outcome"] == "decline")

    def test_of_two_proposals_for_one_rule_only_one_is_applied(self, site):
        path, form = f"{RULE}?name=large", {"action": "activate", "then": "review"}
        one = send(site, "cy", path, when="amount > 800", **form)
        other = send(site, "di", path, when="amount > 700", **form)
        steps = ("ana", one, "approve"), ("bo", other, "approve")
        assert settle_at_once(site, *steps) == [303, 409]
        (lost,) = log_of(site).waiting()
        text = (site.deployment.folder / "riskstream.yaml").read_text()
        assert ("amount > 800" in text, "amount > 700" in text) == (lost == other, lost == one)
        assert all("It cannot be approved" in api.get(CHANGES).text for api in site.apis)
        assert settle_at_once(site, (lost.by, lost, "close")) == [303]

    def test_a_proposal_is_approved_or_withdrawn_and_never_both(self, site):
        proposal = send(
            site, "cy", TABLE, action="activate", rows="merchant,limit\ns1,100\ns2,150\n"
        )
        assert (
            settle_at_once(site, ("di", proposal, "close"), ("di", proposal, "approve"))
            == [403] * 2
        )
        steps = ("ana", proposal, "approve"), ("cy", proposal, "close")
        assert settle_at_once(site, *steps) == [303, 409]
        (end,) = (own for own in log_of(site).entries() if own.about == proposal.number)
        rows = (site.deployment.folder / "limits.csv").read_text()
        assert ("s2,150" in rows) == (end.step == "approved")

    def test_an_analyst_proposes_a_test_and_the_end_of_an_experiment(self, site):
        api = site.apis[0]
        decision = decide(api)
        form = {"id": decision["event_id"], "at": decision["decided_at"], "outcome": "approve"}
        test = send(site, "cy", "/console/tests", name="small passes", **form)
        ending = send(site, "cy", "/console/experiments", name="step_up", reason="It costs sales")
        assert log_of(site).waiting() == [test, ending]
        assert "reason: It costs sales" in api.get(CHANGES).text
        assert "Ended by" not in api.get("/console/experiments").text
        steps = ("ana", test, "approve"), ("bo", ending, "approve")
        assert settle_at_once(site, *steps) == [303, 303]
        assert "Ended by cy with bo" in api.get("/console/experiments").text
        assert "small passes" in api.get("/console/tests").text
        assert api.get(CHANGES).text.count("End the experiment step_up") == 2
