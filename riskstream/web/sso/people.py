"""Who a provider's claims are about, and which role that person has."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any, Literal

import msgspec
from msgspec import Struct

from riskstream.core.errors import InputError, name_some
from riskstream.core.project.model import Project
from riskstream.core.project.sections.console import OidcSettings
from riskstream.core.runtime.storage import Storage
from riskstream.core.times import now_us
from riskstream.inference.registry.rollout import pretty_json
from riskstream.web.keys import BURST_S, DEFAULT_RATE, ApiKey

Claims = Mapping[str, Any]
_MAX_NAME_LENGTH = 128


class NotAdmittedError(InputError):
    """A person is not let in. The text tells them why."""


class PersonSession(Struct, frozen=True, kw_only=True):
    """A person who has signed in, as Redis holds it. It has groups, and no role."""

    format: Literal[1] = 1
    id: str
    name: str
    groups: list[str]
    """Those of the person's groups that had a role at the time."""
    source: tuple[str, str, str]
    """The issuer, the client and the claim that the groups came from."""
    began_us: int

    def caller(self, settings: OidcSettings | None) -> ApiKey | None:
        """The person as handlers see a caller, under today's settings. None if those bar them."""
        if not settings or self.source != _source(settings):
            return None
        role = settings.role_of(self.groups)
        if not role or now_us() - self.began_us >= settings.session_us:
            return None
        return ApiKey(
            id=self.id,
            name=self.name,
            role=role,
            rate=DEFAULT_RATE,
            burst=BURST_S * DEFAULT_RATE,
            sha256="",
            created_at="",
            created_by=settings.issuer,
        )


class _PersonRecord(Struct, frozen=True, kw_only=True):
    """The name under which a provider's account is recorded, as `<models>/.people/<id>.json`."""

    format: Literal[1] = 1
    issuer: str
    subject: str
    name: str


def admit(project: Project, settings: OidcSettings, claims: Claims) -> PersonSession:
    """The session for verified claims. Raises NotAdmittedError if they give no name or no role."""
    name = _name_in(settings, claims)
    groups = _groups_in(settings, claims, name)
    if not settings.role_of(groups):
        have = f"The provider lists {name_some(groups)}" if groups else "The provider lists none"
        raise NotAdmittedError(f"{name} is in no group that has a role here. {have}")
    subject = str(claims["sub"])
    digest = sha256(msgspec.json.encode([settings.issuer, subject])).hexdigest()
    id_ = f"sso-{digest[:20]}"
    record = _PersonRecord(issuer=settings.issuer, subject=subject, name=name)
    return PersonSession(
        id=id_,
        name=_first_name(project, id_, record),
        groups=[group for group in groups if settings.role_of([group])],
        source=_source(settings),
        began_us=now_us(),
    )


def claim_at(claims: Claims, name: str) -> Any:
    """The claim of this name, or else at this dotted path. None if there is neither."""
    if name in claims:
        return claims[name]
    value: Any = claims
    for part in name.split("."):
        value = value.get(part) if isinstance(value, Mapping) else None
    return value


def has_overflowed(settings: OidcSettings, claims: Claims) -> bool:
    """Whether the provider says that it left the groups out, as Entra ID does above 200."""
    elsewhere = claims.get("_claim_names")
    is_elsewhere = isinstance(elsewhere, Mapping) and settings.groups_claim in elsewhere
    return is_elsewhere or (settings.groups_claim == "groups" and bool(claims.get("hasgroups")))


def _name_in(settings: OidcSettings, claims: Claims) -> str:
    claim = settings.name_claim
    value = claim_at(claims, claim)
    name = " ".join(value.split()) if isinstance(value, str) else ""
    if not name:
        advice = "an admin must add its scope, or change console.oidc.name_claim"
        raise NotAdmittedError(f"the provider sent no claim '{claim}' to name you by; {advice}")
    if len(name) > _MAX_NAME_LENGTH or not name.isprintable():
        limit = f"up to {_MAX_NAME_LENGTH} visible characters"
        raise NotAdmittedError(f"your claim '{claim}' cannot be a name, which has {limit}")
    if claim == "email" and claims.get("email_verified") in (False, "false"):
        raise NotAdmittedError(f"the provider has not verified the address {name}; verify it there")
    return name


def _groups_in(settings: OidcSettings, claims: Claims, name: str) -> list[str]:
    claim = settings.groups_claim
    value = claim_at(claims, claim)
    if value is None and has_overflowed(settings, claims):
        advice = "an admin must have it send only the groups that are assigned to this application"
        raise NotAdmittedError(f"{name} is in more groups than the provider will list; {advice}")
    if value is None:
        raise NotAdmittedError(
            f"the provider sent no claim '{claim}' for {name}. Either you are in no group, or an "
            "admin must have the provider send that claim, or change console.oidc.groups_claim"
        )
    groups = [value] if isinstance(value, str) else value
    if not isinstance(groups, list) or not all(isinstance(group, str) for group in groups):
        advice = "an admin must change console.oidc.groups_claim"
        raise NotAdmittedError(f"the claim '{claim}' is not a list of groups' names; {advice}")
    return groups


def _first_name(project: Project, id_: str, record: _PersonRecord) -> str:
    """The name with which an account first signed in, so that renaming it makes no second
    person.
    """
    storage, file = Storage(project.models, "the model store", ".people"), f"{id_}.json"
    if (content := storage.read(file)) is None:
        storage.write(file, pretty_json(record))
        return record.name
    try:
        return msgspec.json.decode(content, type=_PersonRecord).name
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f".people/{file} cannot be read: {error}; restore or delete it") from None


def _source(settings: OidcSettings) -> tuple[str, str, str]:
    return settings.issuer, settings.client_id, settings.groups_claim
