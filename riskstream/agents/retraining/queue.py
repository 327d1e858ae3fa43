"""The queue in Redis through which the drift agent hands retrainings to a `trainer`."""

import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from riskstream.core.errors import RiskstreamError
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.redis.lua import LuaScript

_SCRIPT = LuaScript(Path(__file__).with_name("queue.lua"))
WAIT_S = 60
"""An untaken request expires, so that none outlives its cause by long, as when a flow is frozen."""
HEARTBEAT_S = 15


class RetrainingRequest(Struct, frozen=True, kw_only=True):
    """Which flow to retrain, and why."""

    format: Literal[1] = 1
    id: str
    flow: str
    cause: str


@dataclass(frozen=True)
class QueuedRequest:
    """The request in the queue, the trainer that has taken it, and its exit status once known."""

    content: bytes
    """The request as it is stored, by which each step makes sure that it is still the same."""
    trainer: str | None
    status: int | None
    has_heartbeat: bool

    def request(self) -> RetrainingRequest:
        try:
            return msgspec.json.decode(self.content, type=RetrainingRequest)
        except msgspec.DecodeError as error:
            raise RiskstreamError(
                f"a request to retrain cannot be read ({error}); "
                "run the same release in trainers and workers"
            ) from None


class RetrainingQueue:
    """A queue that holds one request at a time. The trainer that takes it keeps a heartbeat."""

    def __init__(self, keyspace: Keyspace) -> None:
        self._keyspace = keyspace
        self._keys = [keyspace.key("retraining"), keyspace.key("retraining-pulse")]

    async def look(self) -> QueuedRequest | None:
        """The request in the queue, if there is one."""
        content, trainer, status, heartbeat = await self._step(b"look")
        if not content:
            return None
        name = trainer.decode() if trainer else None
        return QueuedRequest(content, name, int(status) if status else None, bool(heartbeat))

    async def ask(self, flow: str, cause: str) -> bool:
        """Queues a request. False if there is one already."""
        content = msgspec.json.encode(
            RetrainingRequest(id=uuid.uuid4().hex, flow=flow, cause=cause)
        )
        return bool(await self._step(b"ask", content, WAIT_S * 1000))

    async def hold(self, entry: QueuedRequest, trainer: str) -> bool:
        """Takes the request if nobody has, or renews this trainer's heartbeat. False if
        it is lost.
        """
        return bool(await self._step(b"hold", entry.content, HEARTBEAT_S * 1000, trainer.encode()))

    async def finish(self, entry: QueuedRequest, trainer: str, status: int) -> None:
        await self._step(b"finish", entry.content, 0, trainer.encode(), status)

    async def clear(self, entry: QueuedRequest) -> None:
        await self._step(b"clear", entry.content)

    async def _step(self, *arguments: bytes | int) -> Any:
        (reply,) = await self._keyspace.run(_SCRIPT, [(self._keys, arguments)])
        return reply
