"""Finds out who is calling: by an API key, or by a session of the console."""

import asyncio
import secrets
import time
from hashlib import sha256

import msgspec

from riskstream.audit.reviews.casework import person_id
from riskstream.core.project.sections.console import ConsoleSettings
from riskstream.core.redis.keyspace import Keyspace
from riskstream.web.http.problems import RefusedError
from riskstream.web.keys import ApiKey, KeyStore, key_id_of
from riskstream.web.sso.people import PersonSession

SESSION_S = 12 * 3600
_PERSON = "sso."
"""What the token of a session from single sign-on begins with. No other token has a dot."""
_INDEXED_S = 2 * 86_400
"""How long a session can be found by its person's name: twice as long as any lasts."""
_MIN_GAP_S = 0.2
_STALE_S = 300
"""If the key store has been unreadable for this long, no key is trusted."""


class Authenticator:
    """Checks keys against a cached copy of the key store, and keeps sessions in Redis."""

    def __init__(self, keys: KeyStore, keyspace: Keyspace) -> None:
        self._keys = keys
        self._keyspace = keyspace
        self._known = keys.all()
        self._read_at = time.monotonic()
        self._checked: dict[str, ApiKey] = {}
        self._reading: asyncio.Task[None] | None = None

    async def refresh(self) -> None:
        """Reads the key store again. Concurrent calls share a read, so bad keys cannot flood it."""
        self._reading = self._reading or asyncio.create_task(self._read())
        await asyncio.shield(self._reading)

    async def _read(self) -> None:
        try:
            await asyncio.sleep(self._read_at + _MIN_GAP_S - time.monotonic())
            self._known = await asyncio.to_thread(self._keys.all)
            self._read_at = time.monotonic()
            self._checked = {}
        finally:
            self._reading = None

    async def by_key(self, text: str) -> ApiKey | None:
        """The record of the key with this text, unless it is unknown or revoked."""
        if (key := self.known(text)) and time.monotonic() - self._read_at < _STALE_S:
            return key
        id_ = key_id_of(text)
        key = await self._by_id(id_) if id_ else None
        if not key or not key.matches_secret(text):
            return None
        self._checked[text] = key
        return key

    def known(self, text: str) -> ApiKey | None:
        """The key with this text, if it has been used since the store was last read. No I/O."""
        return self._checked.get(text)

    async def by_session(self, token: str, console: ConsoleSettings) -> ApiKey | None:
        """Whose session this is, unless it has ended, or the settings or a revocation bar it."""
        if token.startswith(_PERSON):
            return await self._person(token, console)
        if not console.key_sign_in:
            return None
        id_ = await self._keyspace.command("GET", self._session(token))
        key = await self._by_id(id_.decode()) if id_ else None
        return key if key and not key.revoked_at else None

    async def open_session(self, key: ApiKey) -> str:
        token = secrets.token_urlsafe(32)
        await self._keyspace.command("SET", self._session(token), key.id, "EX", SESSION_S)
        return token

    async def open_person_session(self, person: PersonSession, lasts_s: int) -> str:
        token = _PERSON + secrets.token_urlsafe(32)
        key, index = self._session(token), _index_of(self._keyspace, person.name)
        command, now_s = self._keyspace.command, int(time.time())
        await command("ZADD", index, now_s, key)  # First, so that every session can be ended.
        await command("EXPIRE", index, _INDEXED_S)
        await command("ZREMRANGEBYSCORE", index, 0, now_s - _INDEXED_S)
        await command("SET", key, msgspec.json.encode(person), "EX", lasts_s)
        return token

    async def close_session(self, token: str) -> None:
        await self._keyspace.command("DEL", self._session(token))

    async def _person(self, token: str, console: ConsoleSettings) -> ApiKey | None:
        content = await self._keyspace.command("GET", self._session(token))
        try:
            return msgspec.json.decode(content or b"", type=PersonSession).caller(console.oidc)
        except msgspec.DecodeError:
            return None

    async def _by_id(self, id_: str) -> ApiKey | None:
        for _ in range(2):  # It may have been made a moment ago, even during the first reading.
            if id_ not in self._known:
                await self.refresh()
        if time.monotonic() - self._read_at > _STALE_S:  # It might have been revoked.
            raise RefusedError(503, "keys_unreadable", "the model store, with the keys, is away")
        return self._known.get(id_)

    def _session(self, token: str) -> bytes:
        # A release with no single sign-on looks for a person's session in vain.
        kind = "person-session" if token.startswith(_PERSON) else "session"
        return self._keyspace.key(f"{kind}:{_digest('session', token)}")


async def end_person_sessions(keyspace: Keyspace, name: str) -> int:
    """Ends the sessions that single sign-on opened under a name, and counts them."""
    keys = await keyspace.command("ZRANGE", _index_of(keyspace, name), 0, -1)
    return int(await keyspace.command("DEL", *keys)) if keys else 0


def _index_of(keyspace: Keyspace, name: str) -> bytes:
    """The key of a sorted set: the keys of a person's sessions, by when each began."""
    return keyspace.key(f"person-sessions-1:{_digest('person', person_id(name))}")


def form_token(session: str) -> str:
    """The CSRF token that a session's forms carry. Another site can neither read nor derive it."""
    return _digest("form", session)


def _digest(purpose: str, token: str) -> str:
    return sha256(f"{purpose} {token}".encode(errors="replace")).hexdigest()
