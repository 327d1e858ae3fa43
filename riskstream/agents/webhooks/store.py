"""Where a webhook's outbox is kept: in Redis, with a bookmark in the model store.

The bookmark holds only positions. Without it, a webhook whose Redis had lost its data would pass
for a new one, and skip all that it had yet to send.
"""

import asyncio
from collections.abc import Sequence
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from riskstream.agents.webhooks.outbox import Outbox, Positions
from riskstream.core.errors import RiskstreamError
from riskstream.core.project.model import Project
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.redis.lease import Lease
from riskstream.core.runtime.storage import Storage

T = TypeVar("T")


class _Bookmark(Struct, kw_only=True):
    format: Literal[1] = 1
    positions: Positions


class OutboxStore:
    """One webhook's stored state. Anyone may read it, and only the lease's holder writes it."""

    def __init__(self, project: Project, keyspace: Keyspace, name: str) -> None:
        self._keyspace = keyspace
        self._models = project.models
        self._name = name
        self._key = keyspace.key(f"webhook:{name}")
        self._resend_key = keyspace.key(f"webhook-resend-1:{name}")
        self.lease = Lease(keyspace, keyspace.key(f"lease:webhook:{name}"))

    async def load(self) -> Outbox | None:
        content = await self._keyspace.command("GET", self._key)
        return self._decode(content, Outbox) if content else None

    async def save(self, outbox: Outbox) -> bool:
        """False if the lease has been lost."""
        return await self.lease.write(self._key, msgspec.json.encode(outbox))

    async def ask_to_resend(self, message_ids: Sequence[str]) -> None:
        fields = (word for message_id in message_ids for word in (message_id, ""))
        await self._keyspace.command("HSET", self._resend_key, *fields)

    async def resend_requests(self) -> list[str]:
        return [own.decode() for own in await self._keyspace.command("HKEYS", self._resend_key)]

    async def end_resend_requests(self, message_ids: Sequence[str]) -> None:
        await self._keyspace.command("HDEL", self._resend_key, *message_ids)

    async def read_bookmark(self) -> Positions:
        content = await asyncio.to_thread(lambda: self._files().read(f"{self._name}.json"))
        return self._decode(content, _Bookmark).positions if content else {}

    async def write_bookmark(self, positions: Positions) -> None:
        content = msgspec.json.encode(_Bookmark(positions=positions))
        await asyncio.to_thread(lambda: self._files().write(f"{self._name}.json", content))

    async def forget(self) -> None:
        """Deletes everything, so that a later webhook of this name is a new one."""
        await asyncio.to_thread(lambda: self._files().delete(f"{self._name}.json"))
        await self._keyspace.command("DEL", self._key, self._resend_key)

    def _files(self) -> Storage:
        return Storage(self._models, "the model store", ".webhooks")

    def _decode(self, content: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(content, type=kind)
        except msgspec.DecodeError as error:
            raise RiskstreamError(
                f"the stored state of the webhook {self._name} is damaged, or from a later "
                f"release ({error}); upgrade this process, or give the webhook a new name"
            ) from None
