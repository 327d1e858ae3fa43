"""The table in Redis that says which worker joins which slice of the labels, and how far it is."""

import asyncio
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from riskstream.agents.archiving.slice_plan import SliceState
from riskstream.audit.labels.slices import SLICES
from riskstream.core.errors import RiskstreamError, ServiceError
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.redis.lease import Lease
from riskstream.core.redis.lua import LuaScript

_SCRIPT = LuaScript(Path(__file__).with_name("slice_table.lua"))
_LIFE_MS = 15_000
_ATTEMPTS = 20
_decode = msgspec.json.Decoder(SliceState).decode


class SliceTable:
    """One worker's view of the table. The worker is a member for 15 seconds after each call."""

    def __init__(self, keyspace: Keyspace, lease: Lease) -> None:
        self._keyspace = keyspace
        self._lease = lease
        self._key = keyspace.key("label-slices-1")
        self._calling = asyncio.Lock()
        self._stored = [b""] * SLICES
        self.me = uuid.uuid4().hex[:16]
        self.flows: list[str] = []
        """This worker's, which each call makes known."""
        self.members: dict[str, list[str]] = {}
        """The workers that are alive, each with its flows."""
        self.is_led = False
        """False while nobody holds the lease, or an earlier release, which joins all labels."""

    @property
    def states(self) -> list[SliceState]:
        """A copy of each slice's state, as of the last call."""
        return [_decode(stored or b"{}") for stored in self._stored]

    @property
    def owned(self) -> set[int]:
        return {number for number, state in enumerate(self.states) if state.owner == self.me}

    async def renew(self) -> None:
        async with self._calling:
            await self._call(_LIFE_MS, await self._lease.hold())

    async def change(
        self, edit: Callable[[list[SliceState]], None], bad: Mapping[int, bytes] | None = None
    ) -> None:
        """Has `edit` change the states, and again if another worker changed the same ones first.

        A slice's entry in `bad` is stored if `edit` changes that slice's digest.
        """
        await self.renew()
        async with self._calling:
            for _ in range(_ATTEMPTS):
                edit(states := self.states)
                words: list[bytes | int] = []
                for number, (old, new) in enumerate(zip(self.states, states, strict=True)):
                    if new != old:
                        content = bad[number] if bad and new.digest != old.digest else b""
                        words += [number, self._stored[number], msgspec.json.encode(new), content]
                if not words or await self._call(_LIFE_MS, False, *words):
                    return
        raise RiskstreamError("other workers keep changing the table of label slices")

    async def bad_events(self, number: int) -> bytes | None:
        content: bytes | None = await self._keyspace.command("HGET", self._key, f"bad:{number}")
        return content

    async def leave(self) -> None:
        """Frees its slices at once."""
        with suppress(ServiceError):
            await self._call(0, False)

    async def _call(self, life_ms: int, is_leader: bool, *changes: bytes | int) -> bool:
        flows = msgspec.json.encode(self.flows)
        words: list[bytes | int] = [self.me.encode(), life_ms, int(is_leader), flows, *changes]
        (reply,) = await self._keyspace.run(_SCRIPT, [([self._key], words)])
        is_changed, is_led, members, states = reply
        stored = {int(number): state for number, state in states}
        self._stored = [stored.get(number, b"") for number in range(SLICES)]
        self.members = {name.decode(): msgspec.json.decode(own) for name, own in members}
        self.is_led = bool(is_led)
        return bool(is_changed)
