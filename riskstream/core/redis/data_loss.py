"""Noticing that Redis has lost data: all of it, a shard's, or its last writes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.redis.layout import FIRST_TAGS
from riskstream.core.redis.lua import LuaScript
from riskstream.core.redis.wire import Command
from riskstream.core.times import now_us

_SCRIPT = LuaScript(Path(__file__).with_name("data_loss.lua"))


class LossMarker(NamedTuple):
    """A key on each shard that shows whether the shard still has all its data.

    `offsets` are the audit topic's, up to which everything was known to be in Redis at `at_us`.
    """

    state: str
    lost_us: int
    offsets: dict[int, int]
    at_us: int


class DataLossDetector:
    """Reads and writes the loss markers.

    A missing marker means that a shard lost everything. One from another run of the server means
    that it may have lost its last writes.
    """

    def __init__(self, keyspace: Keyspace) -> None:
        self._keyspace = keyspace
        self._keys: list[bytes] = []

    async def is_whole(self) -> bool:
        """Whether no shard has a loss that is still to be restored."""
        keyspace = self._keyspace
        keys = self._keys or await self._find_keys()
        if len(keys) > FIRST_TAGS:  # A shard's markers are lost together, and every batch asks.
            keys = keyspace.one_for_each_server(keys)
        replies = await keyspace.with_run_ids([("HMGET", key, "run", "state") for key in keys])
        return all(marker == [run_id, b"whole"] for marker, run_id in replies)

    async def begin(self) -> None:
        """Records that a Redis with no markers is new, and has not been emptied."""
        await self._run(b"begin")

    async def inspect(self) -> list[LossMarker]:
        """Records any new loss in the markers, and returns them."""
        return [
            LossMarker(
                state.decode(),
                int(lost),
                msgspec.json.decode(offsets, type=dict[int, int]),
                int(at),
            )
            for state, lost, offsets, at in await self._run(b"inspect")
        ]

    async def advance(self, marks: Sequence[LossMarker], offsets: Mapping[int, int]) -> bool:
        """Records that Redis is whole up to these offsets. False if it has lost data since."""
        written = msgspec.json.encode(offsets)
        more = [(mark.lost_us, written) for mark in marks]
        return all(await self._run(b"advance", ("HSET", "proposed", written), more))

    async def _run(
        self, job: bytes, first: Command = ("EXISTS",), more: Sequence[tuple[bytes | int, ...]] = ()
    ) -> list[Any]:
        """Runs `first` on each marker, and then the script, with the run id that followed it."""
        run_ids = [run_id for _, run_id in await self._on_each(*first)]
        arguments = more or [()] * len(run_ids)
        requests = [
            ([key], [job, now_us(), run_id, *own])
            for key, run_id, own in zip(self._keys, run_ids, arguments, strict=True)
        ]
        return await self._keyspace.run(_SCRIPT, requests)

    async def _on_each(self, *command: str | bytes | int) -> list[tuple[Any, bytes]]:
        """Runs a command on each marker, and returns the replies with their servers' run ids."""
        keys = self._keys or await self._find_keys()
        name, *words = command
        return await self._keyspace.with_run_ids([(name, key, *words) for key in keys])

    async def _find_keys(self) -> Sequence[bytes]:
        self._keys = await self._keyspace.keys_for_each_group("mark")
        return self._keys
