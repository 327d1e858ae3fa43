"""Leader election: choosing the one worker that restores Redis and judges drift."""

import uuid
from contextlib import suppress
from pathlib import Path

from riskstream.core.errors import ServiceError
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.redis.lua import LuaScript, ScriptCall

_SCRIPT = LuaScript(Path(__file__).with_name("lease.lua"))
_LIFE_MS = 15_000


class Lease:
    """A lock in Redis that expires 15 seconds after its holder last renewed it."""

    def __init__(self, keyspace: Keyspace, key: bytes = b"") -> None:
        self._keyspace = keyspace
        self._key = key or keyspace.key("lease")
        self._owner = uuid.uuid4().bytes
        self.term = 0
        """Goes up each time it is won. Another worker may have held it between two terms."""

    async def hold(self) -> bool:
        """Takes the lease if it is free, or renews it if it is ours. Returns whether we hold it."""
        (reply,) = await self._keyspace.run(_SCRIPT, [([self._key], [self._owner, _LIFE_MS])])
        self.term += reply == 2
        return bool(reply)

    async def write(self, key: bytes, value: bytes) -> bool:
        """Sets a key only while we hold the lease, so that a stalled holder cannot overwrite."""
        request: ScriptCall = [self._key, key], [self._owner, _LIFE_MS, value]
        (reply,) = await self._keyspace.run(_SCRIPT, [request])
        return bool(reply)

    async def release(self) -> None:
        with suppress(ServiceError):
            await self._keyspace.run(_SCRIPT, [([self._key], [self._owner, 1])])
