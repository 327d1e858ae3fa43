"""What all processes know of a data source's calls, in Redis: results, the cache and the caps."""

from datetime import datetime
from hashlib import blake2b
from pathlib import Path
from typing import Literal, NamedTuple
from uuid import UUID

import msgspec
from msgspec import Struct

from riskstream.core.project.model import Project
from riskstream.core.project.sections.evidence_sources import SourceSettings
from riskstream.core.records import Value
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.redis.lua import LuaScript
from riskstream.core.times import DAY, HOUR, now_us
from riskstream.evidence.sources.errors import SourceError
from riskstream.evidence.sources.request import SourceRequest

_CLAIM = LuaScript(Path(__file__).with_name("claim.lua"))
_SAVE = LuaScript(Path(__file__).with_name("save.lua"))
_PERIODS = {"hour": ("%Y%m%d%H", 3 * HOUR), "day": ("%Y%m%d", 2 * DAY), "month": ("%Y%m", 32 * DAY)}
"""How each period is named in its counter's key, and how long that key must live."""


class StoredResult(Struct, kw_only=True):
    """How a call ended, as Redis keeps it: mapped values only, and nothing of the request."""

    format: Literal[1] = 1
    version: str
    """That of the source's settings."""
    status: str
    called_at: str
    values: dict[str, Value] = {}
    problem: str | None = None


class CallIdentity(NamedTuple):
    """The names of one application's call."""

    record: bytes
    cache: bytes
    idempotency_keys: list[str]
    """Under the card key, and then under each that it has replaced."""


class Claim(NamedTuple):
    """Redis's answer to a wish to call. `claim.lua` has the states."""

    state: str
    detail: str
    """The result, the idempotency key to call with, or the period whose cap is reached."""


class CallStore:
    """Lets one process at a time call for an application, and gives its result to all others."""

    def __init__(
        self, keyspace: Keyspace, project: Project, subject: str, settings: SourceSettings
    ) -> None:
        self._keyspace = keyspace
        self._project = project
        self._subject = subject
        self._settings = settings

    def identify(self, event_id: str, request: SourceRequest) -> CallIdentity:
        """Names a call. `request` is built without secrets, so that rotating one changes nothing.

        Hashes of the request are keyed, since a national id could be guessed from a plain one.
        """
        hash_card = self._project.hash_card
        asked = _digest(self._project.name, self._subject, request.url, request.body)
        keys = [
            str(UUID(_digest(event_id, hasher(f"request {asked}")), version=4))
            for hasher in hash_card.by_id.values()
        ]
        cached = _digest(
            self._settings.version, self._settings.cache_us, hash_card(f"cache {asked}")
        )
        return CallIdentity(self._key("call", _digest(event_id)), self._key("cache", cached), keys)

    async def claim(self, call: CallIdentity, lease_us: int, may_call: bool) -> Claim:
        """Finds the call's result, or else takes the right to make it and counts it."""
        keys = [call.record, call.cache]
        arguments: list[bytes | int] = [" ".join(call.idempotency_keys).encode(), lease_us // 1000]
        arguments += [self._settings.remember_us // 1000, int(may_call)]
        now = datetime.fromtimestamp(now_us() / 1e6, self._project.zone)
        for period, cap in self._settings.max_calls.items():
            pattern, life_us = _PERIODS[period]
            keys.append(self._key(period, now.strftime(pattern)))
            arguments += [cap, life_us // 1000]
        ((state, detail),) = await self._keyspace.run(_CLAIM, [(keys, arguments)])
        if state == b"capped":
            return Claim("capped", list(self._settings.max_calls)[int(detail)])
        return Claim(state.decode(), detail.decode())

    async def save(self, call: CallIdentity, key: str, result: StoredResult) -> None:
        """Keeps a result for the application's redeliveries, and caches a good one."""
        cache_ms = self._settings.cache_us // 1000 if result.status == "ok" else 0
        arguments: list[bytes | int] = [key.encode(), msgspec.json.encode(result)]
        arguments += [self._settings.remember_us // 1000, cache_ms]
        await self._keyspace.run(_SAVE, [([call.record, call.cache], arguments)])

    def result_of(self, claim: Claim) -> StoredResult:
        """Decodes a claim's result. One that does not fit today's settings is a SourceError."""
        try:
            result = msgspec.json.decode(claim.detail, type=StoredResult)
        except ValueError:
            raise SourceError(
                "its stored result has a format that this release cannot read"
            ) from None
        if result.version != self._settings.version:
            raise SourceError("it was already called for this id, under other settings")
        return result

    def _key(self, purpose: str, name: str) -> bytes:
        # All share one hash tag, as a claim changes a record and the counters in one step.
        return self._keyspace.key(f"source:{self._subject}:{purpose}:{name}")


def _digest(*parts: object) -> str:
    return blake2b(msgspec.json.encode(parts), digest_size=16).hexdigest()
