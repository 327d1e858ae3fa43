"""The project file's `console` section: its address, approvals, and how people sign in."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from riskstream.core.loopback import is_private_channel
from riskstream.core.project.settings import Setting

ConsoleRole = Literal["admin", "analyst", "viewer"]
_ROLES: tuple[ConsoleRole, ...] = ("admin", "analyst", "viewer")
"""The strongest first."""
_OIDC_KEYS = ("issuer", "client_id", "roles", "groups_claim", "name_claim", "scopes", "session")


@dataclass(frozen=True)
class OidcSettings:
    """Single sign-on with an OpenID Connect provider."""

    issuer: str
    client_id: str
    console_url: str
    """The section's `url`, which single sign-on cannot do without."""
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
    url: str | None
    """The origin at which browsers reach the servers, with no slash at its end."""
    oidc: OidcSettings | None


def read_console(section: Setting) -> ConsoleSettings:
    section.only("second_approver", "key_sign_in", "url", "oidc")
    url = _read_origin(section["url"]) if section["url"] else None
    if section["oidc"] and not url:
        section["oidc"].fail("it needs the console's address; add 'url' under 'console'")
    oidc = _read_oidc(section["oidc"], url) if url and section["oidc"] else None
    key_sign_in = section["key_sign_in"].flag() or not section["key_sign_in"]
    if not key_sign_in and not oidc:
        section["key_sign_in"].fail("nobody could sign in; add 'oidc', or leave this out")
    return ConsoleSettings(section["second_approver"].flag(), key_sign_in, url, oidc)


def _read_origin(setting: Setting) -> str:
    url = _read_url(setting).rstrip("/").removesuffix("/console")
    if urlsplit(url).path:
        setting.fail("give it with no path, like https://risk.example.com")
    return url


def _read_oidc(section: Setting, console_url: str) -> OidcSettings:
    if secret := section["client_secret"]:
        secret.fail("keep it out of this file, in the variable RISKSTREAM_OIDC_CLIENT_SECRET")
    section.only(*_OIDC_KEYS)
    roles = section["roles"].only(*_ROLES)
    groups = {role: frozenset(roles[role].texts()) for role in _ROLES}
    if not any(groups.values()):
        roles.fail("give at least one role its groups, like 'admin: [risk-admins]'")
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
