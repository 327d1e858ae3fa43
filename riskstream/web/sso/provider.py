"""The calls to an OpenID Connect provider: the authorization code flow, by Authlib.

Every call blocks. Importing this takes a while, so a server does it at the first sign-in.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import msgspec
import requests
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.requests_client import OAuth2Session
from authlib.oidc.core import CodeIDToken
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry
from msgspec import Struct

from riskstream.core.errors import InputError, ServiceError
from riskstream.core.loopback import is_loopback, is_private_channel
from riskstream.core.project.sections.console import OidcSettings
from riskstream.core.runtime.credentials import read_secret
from riskstream.web.sso.attempt import Attempt
from riskstream.web.sso.people import Claims, NotAdmittedError, claim_at, has_overflowed

SECRET_VARIABLE, CA_VARIABLE = "RISKSTREAM_OIDC_CLIENT_SECRET", "RISKSTREAM_OIDC_CA_FILE"
_TIMEOUT_S = 5
_DISCOVERY_S = 2
"""How long the discovery document is kept: briefly, so that nobody is sent to a dead provider."""
_CLOCK_SKEW_S = 60
_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
"""Only those with a public key: never `none`, and no HMAC."""


class Discovery(Struct, frozen=True):
    """What is used of a provider's discovery document."""

    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)


def client_secret() -> str:
    if not (secret := read_secret(SECRET_VARIABLE)):
        raise InputError(f"the client's secret is missing; set {SECRET_VARIABLE} for every server")
    return secret


def discover(issuer: str) -> Discovery:
    return _discovery(issuer, time.monotonic() // _DISCOVERY_S)


def signing_keys(discovery: Discovery) -> KeySet:
    """The provider's keys of this moment. They are never cached, so a rotation needs no care."""
    with _provider_errors(discovery.issuer, "its signing keys"):
        return KeySet.import_key_set(_get(discovery.jwks_uri))


def authorization_url(
    settings: OidcSettings, redirect_uri: str, attempt: Attempt, asks_again: bool
) -> str:
    """Where to send the browser. `asks_again` keeps the provider from using its own session."""
    discovery = discover(settings.issuer)
    with _client(settings, discovery, redirect_uri) as client:
        url, _ = client.create_authorization_url(
            discovery.authorization_endpoint,
            state=attempt.state,
            code_verifier=attempt.code_verifier,
            nonce=attempt.nonce,
            **({"prompt": "login"} if asks_again else {}),
        )
    return str(url)


def redeem(settings: OidcSettings, redirect_uri: str, attempt: Attempt, code: str) -> Claims:
    """Exchanges the code that the browser brought back for the person's verified claims."""
    discovery = discover(settings.issuer)
    with (
        _client(settings, discovery, redirect_uri) as client,
        _provider_errors(settings.issuer, "its tokens"),
    ):
        try:
            tokens = client.fetch_token(
                discovery.token_endpoint,
                grant_type="authorization_code",
                code=code,
                code_verifier=attempt.code_verifier,
                allow_redirects=False,
            )
        except AuthlibBaseError as error:
            raise _refusal_of_code(str(error.error)) from None
    if not tokens.get("id_token") or not tokens.get("access_token"):
        raise InputError("the provider sent no ID token; allow the client the scope openid")
    claims = verified_claims(settings, signing_keys(discovery), tokens["id_token"], attempt)
    wanted = (settings.name_claim, settings.groups_claim)
    is_thin = any(claim_at(claims, name) is None for name in wanted)
    if is_thin and discovery.userinfo_endpoint and not has_overflowed(settings, claims):
        with _provider_errors(settings.issuer, "its user info"):
            more = _get(discovery.userinfo_endpoint, tokens["access_token"])
        if more.get("sub") != claims["sub"]:
            raise NotAdmittedError("the provider's user info is about somebody else")
        return {**more, **claims}
    return claims


def verified_claims(settings: OidcSettings, keys: KeySet, token: str, attempt: Attempt) -> Claims:
    """An ID token's claims, if its signature, issuer, audience, times and nonce are right."""
    registry = JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
    try:
        decoded = jwt.decode(token, keys, registry=registry)
        claims = CodeIDToken(
            decoded.claims,
            decoded.header,
            {
                "iss": {"essential": True, "value": settings.issuer},
                "aud": {"essential": True, "value": settings.client_id},
                "sub": {"essential": True},
            },
            {"nonce": attempt.nonce, "client_id": settings.client_id},
        )
        claims.validate(leeway=_CLOCK_SKEW_S)
    except (JoseError, ValueError, TypeError) as error:
        problem = f"the provider's ID token is not valid ({str(error)[:200]})"
        raise NotAdmittedError(f"{problem}; if that lasts, check the server's clock") from None
    return dict(claims)


@lru_cache(1)
def _discovery(issuer: str, _period: float) -> Discovery:
    with _provider_errors(issuer, "its discovery document"):
        document = _get(f"{issuer.rstrip('/')}/.well-known/openid-configuration")
        found = msgspec.convert(document, Discovery)
    if found.issuer != issuer:
        problem = f"the provider calls itself {found.issuer[:200]}"
        raise InputError(f"{problem}; console.oidc.issuer must be exactly that")
    urls = found.authorization_endpoint, found.token_endpoint, found.jwks_uri
    for url in (*urls, found.userinfo_endpoint or issuer):
        if not is_private_channel(url):
            raise InputError(f"the provider's address {url[:200]} has no TLS; give it TLS")
    return found


def _client(settings: OidcSettings, discovery: Discovery, redirect_uri: str) -> OAuth2Session:
    has_basic = "client_secret_basic" in discovery.token_endpoint_auth_methods_supported
    client = OAuth2Session(
        settings.client_id,
        client_secret(),
        token_endpoint_auth_method="client_secret_basic" if has_basic else "client_secret_post",
        scope=" ".join(settings.scopes),
        redirect_uri=redirect_uri,
        code_challenge_method="S256",
        default_timeout=_TIMEOUT_S,
    )
    _set_route(client, discovery.token_endpoint)
    return client


def _get(url: str, access_token: str = "") -> Any:
    """The JSON object at a URL. No redirect is followed, as it could lead away from TLS."""
    headers = {"Authorization": f"Bearer {access_token}"} if access_token else {}
    with requests.Session() as session:
        _set_route(session, url)
        answer = session.get(url, headers=headers, timeout=_TIMEOUT_S, allow_redirects=False)
    if answer.status_code != requests.codes.ok:
        raise ValueError(f"it answered with the status {answer.status_code}")
    return msgspec.json.decode(answer.content, type=dict[str, Any])


def _set_route(session: requests.Session, url: str) -> None:
    """Sets the authorities to trust, and the environment's proxy unless the URL is on loopback."""
    session.trust_env = False  # Or another variable, or a .netrc, would override ours.
    if not is_loopback(urlsplit(url).hostname or ""):
        session.proxies = requests.utils.get_environ_proxies(url)
    if authorities := os.environ.get(CA_VARIABLE):
        if not os.access(authorities, os.R_OK):
            raise InputError(f"cannot read the file that {CA_VARIABLE} names")
        session.verify = authorities


def _refusal_of_code(error: str) -> InputError:
    if error == "invalid_grant":
        return NotAdmittedError("this sign-in has been used already, or took too long")
    advice = f"check console.oidc.client_id and {SECRET_VARIABLE}"
    return InputError(f"the provider refuses this client ({error[:100]}); {advice}")


@contextmanager
def _provider_errors(issuer: str, what: str) -> Iterator[None]:
    try:
        yield
    except requests.exceptions.SSLError:
        problem = f"its certificate is not trusted; name its authority in {CA_VARIABLE}"
        raise ServiceError("The sign-in provider", issuer, problem) from None
    except (requests.ConnectionError, requests.Timeout):
        raise ServiceError("The sign-in provider", issuer, "it does not answer") from None
    except (OSError, ValueError, KeyError, TypeError, JoseError, msgspec.MsgspecError) as error:
        problem = f"{what} cannot be read: {str(error)[:200]}"
        raise ServiceError("The sign-in provider", issuer, problem) from None
