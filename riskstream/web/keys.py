"""API keys, stored as `<models>/.access/<id>.json` with a hash of the key and never the key."""

import hmac
import re
import secrets
from hashlib import sha256
from string import ascii_lowercase
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from riskstream.audit.reviews.casework import person_id
from riskstream.core.errors import InputError, suggest
from riskstream.core.project.model import Project
from riskstream.core.runtime.storage import Storage
from riskstream.core.runtime.telemetry import warn
from riskstream.core.times import format_time, now_us
from riskstream.inference.registry.rollout import pretty_json

Role = Literal["producer", "viewer", "analyst", "admin"]
READERS: tuple[Role, ...] = ("viewer", "analyst", "admin")
"""The roles that may read records. A route that changes anything must not have these."""
DEFAULT_RATE = 5000
BURST_S = 2
"""By default, a key may send this many seconds' worth of its rate at once."""
_KEY = re.compile(r"rsk_([a-z]{10})_[A-Za-z0-9_-]{43}")
_NAME = re.compile(r"\w[\w .@+'-]{0,63}")


class ApiKey(Struct, frozen=True, kw_only=True):
    """The stored record of an API key: whose it is, its role and its quota."""

    format: Literal[1] = 1
    id: str
    name: str
    """Whose it is. Where a second admin must approve, two keys of one name are one person."""
    role: Role
    rate: float
    """Requests a second, across all replicas."""
    burst: int
    sha256: str
    """The key is 256 random bits, so a slow hash would add nothing."""
    created_at: str
    created_by: str
    revoked_at: str | None = None
    revoked_by: str | None = None

    def matches_secret(self, text: str) -> bool:
        """Whether the text is this key, and the key has not been revoked."""
        return not self.revoked_at and hmac.compare_digest(self.sha256, _hashed(text))


def key_id_of(text: str) -> str | None:
    """The id inside a key's text, or None if the text cannot be a key."""
    return found[1] if (found := _KEY.fullmatch(text)) else None


def is_same_person(name: str, other: str) -> bool:
    """Whether two recorded names are one person's: case, spacing and Unicode form do not count."""
    return person_id(name) == person_id(other)


class KeyStore:
    """Creates, revokes and lists a project's API keys."""

    def __init__(self, project: Project) -> None:
        self._storage = Storage(project.models, "the model store", ".access")
        self._read: dict[str, tuple[tuple[int, int], ApiKey | None]] = {}

    def create(
        self, role: Role, name: str | None, rate: float, burst: int | None, by: str
    ) -> tuple[ApiKey, str]:
        """Stores a new key. Returns its record and its text, which cannot be had again."""
        if name is not None and not _NAME.fullmatch(name):
            raise InputError("--name must be 1 to 64 letters, digits, spaces and . @ + ' - _")
        id_ = "".join(secrets.choice(ascii_lowercase) for _ in range(10))
        text = f"rsk_{id_}_{secrets.token_urlsafe(32)}"
        key = ApiKey(
            id=id_,
            name=name or f"{role}-{id_}",
            role=role,
            rate=rate,
            burst=burst or max(round(BURST_S * rate), 1),
            sha256=_hashed(text),
            created_at=format_time(now_us()),
            created_by=by,
        )
        self._storage.write(f"{id_}.json", pretty_json(key))
        return key, text

    def revoke(self, wanted: str, by: str) -> list[ApiKey]:
        """Revokes the keys that `wanted` names, and returns those that were still valid.

        `wanted` is an id, a whole key, or a name, which stands for all its keys.
        """
        keys = self.all().values()
        wanted = key_id_of(wanted) or wanted
        if not (found := [key for key in keys if wanted in (key.id, key.name)]):
            shown = "that" if wanted.startswith("rsk_") else f"'{wanted}'"
            hint = suggest(wanted, [key.name for key in keys if not key.revoked_at])
            raise InputError(f"no key has {shown} as its id or name{hint}")
        now = format_time(now_us())
        revoked = [replace(k, revoked_at=now, revoked_by=by) for k in found if not k.revoked_at]
        for key in revoked:
            self._storage.write(f"{key.id}.json", pretty_json(key))
        return revoked

    def all(self) -> dict[str, ApiKey]:
        """Every key by id, revoked ones too. Only files changed since the last call are read."""
        read = {}
        for entry in self._storage.entries():
            if entry.extension == "json":
                name = entry.base_name
                stamp = entry.mtime_ns, entry.size
                is_known = name in self._read and self._read[name][0] == stamp
                read[name] = self._read[name] if is_known else (stamp, self._load(name))
        self._read = read
        return {key.id: key for _, key in read.values() if key}

    def _load(self, name: str) -> ApiKey | None:
        try:
            return msgspec.json.decode(self._storage.read(name) or b"", type=ApiKey)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            warn(f"the key in .access/{name} cannot be read, and opens nothing: {error}")
            return None


def _hashed(text: str) -> str:
    return sha256(text.encode()).hexdigest()
