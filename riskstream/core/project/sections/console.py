"""The project file's `console` section: approvals, and how people sign in."""

import ipaddress
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from riskstream.core.project.settings import Setting

ConsoleRole = Literal["admin", "analyst", "viewer"]
_ROLES: tuple[ConsoleRole, ...] = ("admin", "analyst", "viewer")
"""The strongest first."""
_OIDC_KEYS = (
    *("issuer", "client_id", "console_url", "roles"),
    *("groups_claim", "name_claim", "scopes", "session"),
)


@dataclass(frozen=True)
class OidcSettings:
    """Single sign-on with an OpenID Connect provider."""

    issuer: str
    client_id: str
    console_url: str
    """The origin at which browsers reach the servers, with no slash at its end."""
    groups: Mapping[ConsoleRole, frozenset[str]]
    groups_claim: str
    name_claim: str
    scopes: tuple[str, ...]
    session_us: int

    def role_of(self, groups: Collection[str]) -> ConsoleRole | None:
        """The strongest role that any of these groups has."""
        return next((role for role in _ROLES if not self.groups[role].isdisjoint(groups)), None)


@dataclass(frozen=True)
class ConsoleSettings:
    """The `console` section of the project file."""

    second_approver: bool
    """Whether an admin's change to what is live waits for an admin of another name."""
    key_sign_in: bool
    """Whether an API key opens the console."""
    oidc: OidcSettings | None


def read_console(section: Setting) -> ConsoleSettings:
    section.only("second_approver", "key_sign_in", "oidc")
    oidc = _read_oidc(section["oidc"]) if section["oidc"] else None
    key_sign_in = section["key_sign_in"].flag() or not section["key_sign_in"]
    if not key_sign_in and not oidc:
        section["key_sign_in"].fail("nobody could sign in; add 'oidc', or leave this out")
    return ConsoleSettings(section["second_approver"].flag(), key_sign_in, oidc)


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def is_private_channel(url: str) -> bool:
    """Whether what is sent to a URL is encrypted, or stays on the machine."""
    with suppress(ValueError):
        parts = urlsplit(url)
        host = parts.hostname or ""
        is_local = parts.scheme == "http" and is_loopback(host)
        return bool(host) and parts.port != 0 and (parts.scheme == "https" or is_local)
    return False


def _read_oidc(section: Setting) -> OidcSettings:
    if secret := section["client_secret"]:
        secret.fail("keep it out of this file, in the variable RISKSTREAM_OIDC_CLIENT_SECRET")
    section.only(*_OIDC_KEYS)
    roles = section["roles"].only(*_ROLES)
    groups = {role: frozenset(roles[role].texts()) for role in _ROLES}
    if not any(groups.values()):
        roles.fail("give at least one role its groups, like 'admin: [risk-admins]'")
    console_url = _read_url(section["console_url"]).rstrip("/").removesuffix("/console")
    if urlsplit(console_url).path:
        section["console_url"].fail("give it with no path, like https://risk.example.com")
    scopes = section["scopes"].texts() if section["scopes"] else ["profile", "email"]
    return OidcSettings(
        issuer=_read_url(section["issuer"]),
        client_id=section["client_id"].text(),
        console_url=console_url,
        groups=groups,
        groups_claim=section["groups_claim"].optional_text() or "groups",
        name_claim=section["name_claim"].optional_text() or "email",
        scopes=tuple(dict.fromkeys(["openid", *scopes])),
        session_us=section["session"].duration("8h", "1m", "24h"),
    )


def _read_url(setting: Setting) -> str:
    url = setting.text()
    if not is_private_channel(url):
        setting.fail("it must be an https:// URL, or an http:// one on loopback")
    if any(mark in url for mark in "@?# "):
        setting.fail("it must have no login, query, fragment or space")
    return url
