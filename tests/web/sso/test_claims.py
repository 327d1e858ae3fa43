"""The settings of single sign-on, the checks of an ID token, and whom its claims let in."""

import time

import pytest
import trustme
from joserfc import jwt
from joserfc.jwk import ECKey, KeySet, OctKey
from msgspec.structs import replace
from yarl import URL

from riskstream.core.errors import InputError
from riskstream.core.times import HOUR
from riskstream.web.keys import KeyStore, is_same_person
from riskstream.web.sso import provider
from riskstream.web.sso.attempt import Attempt
from riskstream.web.sso.check import check_single_sign_on
from riskstream.web.sso.people import NotAdmittedError, admit
from tests.support.oidc_provider import oidc_provider
from tests.support.payments import PROJECT
from tests.support.program import write_project
from tests.support.tls_proxy import server_context

pytestmark = pytest.mark.filterwarnings("ignore::authlib.deprecate.AuthlibDeprecationWarning")
ISSUER = "https://127.0.0.1/realm"
CONSOLE = f"""
console:
  url: https://risk.example.com/console/
  oidc:
    issuer: {ISSUER}
    client_id: ours
    roles: {{admin: [heads], analyst: [fraud], viewer: [audit]}}
"""
ANA = {"sub": "1", "email": "ana@example.com", "groups": ["audit", "canteen", "fraud"]}


@pytest.fixture
def project(tmp_path):
    return write_project(tmp_path, PROJECT + CONSOLE)


def changed(project, old, new):
    assert old in CONSOLE
    return write_project(project.folder, PROJECT + CONSOLE.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (ISSUER, "http://login.example.com", "issuer: it must be an https:// URL"),
        ("/console/", "/risk", "console.url: give it with no path"),
        ("url: https://risk.example.com/console/", "", "add 'url' under 'console'"),
        ("admin:", "producer:", "roles.producer: unknown key"),
        ("{admin: [heads], analyst: [fraud], viewer: [audit]}", "{}", "at least one role"),
        ("client_id: ours", "client_secret: hush", "in the variable RISKSTREAM_OIDC_CLIENT_SECRET"),
        (CONSOLE, "console: {key_sign_in: false}", "nobody could sign in"),
    ],
)
def test_unsafe_or_useless_settings_are_refused(project, old, new, words):
    with pytest.raises(InputError, match=words):
        changed(project, old, new)


def test_a_session_has_the_strongest_role_under_todays_settings_until_its_time_is_up(project):
    settings = project.console.oidc
    session = admit(project, settings, ANA)
    assert (session.caller(settings).role, session.groups) == ("analyst", ["audit", "fraud"])
    assert session.caller(changed(project, "[fraud]", "[]").console.oidc).role == "viewer"
    for old, new in [("[fraud], viewer: [audit]", "[x]"), ("ours", "theirs"), (CONSOLE, "")]:
        assert session.caller(changed(project, old, new).console.oidc) is None
    older = replace(session, began_us=session.began_us - 7 * HOUR)
    assert older.caller(settings)
    assert older.caller(changed(project, "ours", "ours\n    session: 6h").console.oidc) is None


def test_an_account_keeps_its_first_name_and_names_are_compared_loosely(project):
    settings = project.console.oidc
    first = admit(project, settings, ANA)
    renamed = admit(project, settings, ANA | {"email": "ana.smith@example.com"})
    assert (renamed.id, renamed.name) == (first.id, "ana@example.com")
    twin = admit(project, settings, ANA | {"sub": "2", "email": " \uff21NA@Example.com"})
    assert twin.id != first.id
    assert is_same_person(twin.name, first.name)
    assert not is_same_person("anna@example.com", first.name)


def test_a_key_can_have_the_name_of_a_person_with_an_apostrophe(project):
    person = admit(project, project.console.oidc, ANA | {"email": "o'neil@example.com"})
    key, _ = KeyStore(project).create("admin", "O'Neil@example.com", 1, None, "root")
    assert is_same_person(key.name, person.name)


def test_groups_may_be_nested_or_a_single_name(project):
    settings = changed(project, "ours", "ours\n    groups_claim: realm.roles").console.oidc
    for claims in ({"realm": {"roles": ["heads"]}}, {"realm.roles": "heads"}):
        assert admit(project, settings, ANA | claims).caller(settings).role == "admin"


@pytest.mark.parametrize(
    ("claims", "words"),
    [
        ({"groups": ["canteen", "Fraud"]}, "no group that has a role here.*canteen, Fraud"),
        ({"groups": None}, "sent no claim 'groups'"),
        ({"groups": None, "_claim_names": {"groups": "src1"}}, "more groups than"),
        ({"groups": None, "hasgroups": True}, "more groups than"),
        ({"groups": {"heads": False}}, "not a list"),
        ({"email": None}, "no claim 'email'"),
        ({"email": "ana\u200b@example.com"}, "cannot be a name"),
        ({"email_verified": False}, "has not verified"),
    ],
)
def test_a_person_who_is_not_let_in_is_told_why(project, claims, words):
    with pytest.raises(NotAdmittedError, match=words):
        admit(project, project.console.oidc, ANA | claims)


def test_an_id_token_must_be_the_providers_for_this_client_this_attempt_and_now(project):
    key, other = (ECKey.generate_key(parameters={"kid": "k"}) for _ in range(2))
    shared = OctKey.generate_key(parameters={"kid": "shared"})
    attempt, now = Attempt(), int(time.time())
    good = {"iss": ISSUER, "aud": "ours", "sub": "1", "nonce": attempt.nonce}
    good |= {"iat": now, "exp": now + 300}

    def verified(claims, signer=key, algorithm="ES256"):
        token = jwt.encode({"alg": algorithm, "kid": signer.kid}, claims, signer)
        return provider.verified_claims(project.console.oidc, KeySet([key, shared]), token, attempt)

    assert verified(good) == good
    wrong = [{"iss": f"{ISSUER}/"}, {"aud": "theirs"}, {"nonce": Attempt().nonce}, {"sub": ""}]
    wrong += [{"exp": now - 100}, {"aud": ["ours", "theirs"], "azp": "theirs"}]
    cases = [(good | change,) for change in wrong] + [(good, other), (good, shared, "HS256")]
    cases += [({k: v for k, v in good.items() if k != left_out},) for left_out in good]
    for case in cases:
        with pytest.raises(NotAdmittedError, match="ID token is not valid"):
            verified(*case)


def test_the_check_names_a_missing_secret_an_unknown_authority_and_a_wrong_issuer(
    project, monkeypatch
):
    def findings(issuer):
        found = check_single_sign_on(changed(project, ISSUER, issuer))
        return [f"{own.status}: {own.text}; {own.remedy}" for own in found]

    authority = trustme.CA()
    with oidc_provider(server_context(authority)) as running, authority.cert_pem.tempfile() as file:
        secret, reach = findings(running.url)
        assert "set RISKSTREAM_OIDC_CLIENT_SECRET" in secret
        assert "certificate is not trusted" in reach
        monkeypatch.setenv(provider.SECRET_VARIABLE, "hush")
        monkeypatch.setenv(provider.CA_VARIABLE, file)
        assert [text[:3] for text in findings(running.url)] == ["ok:", "ok:"]
        assert f"calls itself {running.url};" in findings(running.url + "/")[1]


def test_a_wrong_secret_is_named_and_user_info_fills_in_a_thin_id_token(project, monkeypatch):
    def thin(*arguments):
        return {"sub": whole(*arguments)["sub"]}

    whole, callback, attempt = provider.verified_claims, "https://127.0.0.1/back", Attempt()
    with oidc_provider() as running:
        client, secret = running.register(callback)
        text = CONSOLE.replace(ISSUER, running.url).replace("ours", client)
        settings = changed(project, CONSOLE, text).console.oidc
        running.set_person("1", email=ANA["email"], groups=ANA["groups"])
        monkeypatch.setenv(provider.SECRET_VARIABLE, "wrong")
        url = provider.authorization_url(settings, callback, attempt, asks_again=False)
        code = URL(running.answer(url, sub="1")).query["code"]
        with pytest.raises(InputError, match=r"refuses this client \(invalid_client\)"):
            provider.redeem(settings, callback, attempt, code)
        monkeypatch.setenv(provider.SECRET_VARIABLE, secret)
        monkeypatch.setattr(provider, "verified_claims", thin)
        assert provider.redeem(settings, callback, attempt, code) == ANA
