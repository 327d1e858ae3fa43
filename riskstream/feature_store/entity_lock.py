"""A lock on some entities' logs, shared by all workers and API replicas."""

import asyncio
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from riskstream.core.errors import ServiceError
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.redis.lua import LuaScript

LEASE_S = 2
"""How long a holder that has died keeps the others waiting."""
_RENEW_EVERY_S = LEASE_S / 4
_NAME_BYTES = 8
_SCRIPT = LuaScript(Path(__file__).with_name("entity_lock.lua"))
_releasing: set[asyncio.Task[None]] = set()


class EntityLock:
    """One batch's place in its flow's queue. It is granted once no earlier batch shares an entity.

    So a batch gets all its entities at once, in order of asking, and none can starve or deadlock.
    """

    def __init__(self, keyspace: Keyspace, flow: str, digests: Sequence[bytes]) -> None:
        self._keyspace = keyspace
        self._key = keyspace.key(f"lock-1:{flow}")
        self._token = uuid.uuid4().bytes
        self._names = b"".join(digest[:_NAME_BYTES] for digest in digests)
        self._renewing: asyncio.Task[None] | None = None
        self._confirmed_at = 0.0
        self.grants = 0
        """Rises whenever the lock is granted anew. What was read under an earlier one is stale."""
        self._is_held = False

    async def take(self) -> bool:
        """Whether the lock is held. If it is not, the batch keeps its place, and may ask again."""
        if not self._is_held or time.monotonic() - self._confirmed_at > LEASE_S / 2:
            self._renewing = self._renewing or asyncio.create_task(self._renew())
            await self._ask()
        return self._is_held

    def release(self) -> None:
        """Leaves the queue, without waiting. If Redis is down, the lease ends by itself."""
        if self._renewing:
            self._renewing.cancel()
            task = asyncio.create_task(self._leave())
            _releasing.add(task)
            task.add_done_callback(_releasing.discard)

    async def _ask(self) -> None:
        asked_at = time.monotonic()
        request = [self._key], (self._token, LEASE_S * 1000, self._names)
        ((is_granted, is_new),) = await self._keyspace.run(_SCRIPT, [request])
        self.grants += is_granted and (is_new or not self._is_held)
        self._is_held, self._confirmed_at = bool(is_granted), asked_at

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_EVERY_S)
            with suppress(ServiceError):
                await self._ask()

    async def _leave(self) -> None:
        with suppress(ServiceError):
            await self._keyspace.run(_SCRIPT, [([self._key], [self._token])])
