"""Moving a project's keys to another layout, while none of its processes runs.

A key is copied and then deleted, and a copy never replaces a key. So the move can be killed at any
point and run again. Until it has ended, the layout record keeps every process out.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from hashlib import blake2b

import msgspec
from msgspec import Struct

from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.redis import session
from riskstream.core.redis.data_loss import DataLossDetector
from riskstream.core.redis.key_moves import WITNESS, copy_keys, delete_keys, new_name, state_keys
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.redis.layout import FIRST_TAGS
from riskstream.core.redis.layout_record import FENCE, LayoutRecord, Move, fenced_keys, record_key
from riskstream.core.redis.lease import Lease
from riskstream.core.redis.permissions import FOR_RESHARDING, denied_commands
from riskstream.core.runtime.telemetry import Advance

_WITNESS_LIFE_S = 30 * 86_400
_MOST_PASSES = 4


class MoveReport(Struct, kw_only=True):
    """What `reshard` has moved, or would move."""

    done: bool
    from_tags: int
    to_tags: int
    keys: dict[str, int]
    """By what they hold."""
    will_rebuild: bool = False
    """Whether Redis may lack data, which the next worker rebuilds from the archive."""


@dataclass
class Resharding:
    """A move between two views of one project's Redis, neither of which checks its layout."""

    source: Keyspace
    target: Keyspace

    async def survey(self) -> MoveReport:
        """Counts the keys to move, and raises if they could not be moved. It changes nothing."""
        if denied := await denied_commands(self.source, FOR_RESHARDING):
            raise InputError(f"the move needs these commands in Redis: {', '.join(denied)}")
        counts = Counter[str]()
        async for keys in state_keys(self.source):
            counts.update(new_name(self.source, self.target, key)[0] for key in keys)
        return MoveReport(
            done=False,
            from_tags=self.source.layout.count,
            to_tags=self.target.layout.count,
            keys=dict(sorted(counts.items())),
        )

    async def run(self, advance: Advance = lambda _: None) -> bool:
        """Begins or resumes the move, and ends it. Returns whether all the data came along."""
        lock = Lease(self.source, record_key(self.source.project) + b"-lock")

        async def hold() -> None:
            if not await lock.hold() or lock.term > 1:
                raise RiskstreamError(
                    "another 'reshard' is running, or one stopped or stalled in the last "
                    "15 seconds; wait, and run it again"
                )

        await hold()
        try:
            move = await self._recorded_move() or await self._begin(hold)
            await self._fence()
            # A command that has no heartbeat, such as `backfill`, stops when it sees the record.
            await asyncio.sleep(1.5 * session.CHECK_LAYOUT_EVERY_S)
            await self._move_keys(hold, advance)
            return await self._end(move)
        finally:
            await lock.release()

    async def _recorded_move(self) -> Move | None:
        record = await self.source.layout_in_force() or LayoutRecord(tags=FIRST_TAGS)
        is_other_move = record.move and record.move.to != self.target.layout.count
        if is_other_move or record.tags != self.source.layout.count:
            raise InputError("another 'reshard' has just changed the layout; run this one again")
        return record.move

    async def _begin(self, hold: Callable[[], Awaitable[None]]) -> Move:
        # Keys under the new tags are stale, unless Redis has lost the record of a move to them.
        has_strays = False
        async for keys in state_keys(self.target):
            await hold()
            await delete_keys(self.target, keys)
            has_strays = has_strays or bool(keys)
        for key in self._witnesses():
            await self.source.command("SET", key, 1, "EX", _WITNESS_LIFE_S)
        servers, _ = await self._servers()
        markers = await DataLossDetector(self.source).inspect()
        states = {marker.state for marker in markers}
        partitions = set.intersection(*(set(marker.offsets) for marker in markers))
        worst = (
            "tail" if "tail" in states else "whole",
            max(marker.lost_us for marker in markers),
            {n: min(marker.offsets[n] for marker in markers) for n in partitions},
            min(marker.at_us for marker in markers),
        )
        is_lacking = has_strays or "all" in states
        move = Move(
            to=self.target.layout.count, servers=servers, marker=None if is_lacking else worst
        )
        await hold()
        await self._record(LayoutRecord(tags=self.source.layout.count, move=move))
        return move

    async def _fence(self) -> None:
        """Makes a batch fail at once in a process that still uses the old tags."""
        first_marker, *_ = await self.source.keys_for_each_group("mark")
        for key in {first_marker, *fenced_keys(self.source.project)}:
            await self.source.command("SET", key, FENCE)

    async def _move_keys(self, hold: Callable[[], Awaitable[None]], advance: Advance) -> None:
        """Moves keys until a whole pass finds none."""
        for _ in range(_MOST_PASSES):
            moved = 0
            async for keys in state_keys(self.source):
                await hold()
                names = [new_name(self.source, self.target, key)[1] for key in keys]
                await copy_keys(self.source, keys, names)
                await delete_keys(self.source, keys)
                moved += len(keys)
                advance(len(keys))
            if not moved:
                return
        raise RiskstreamError(
            "a process keeps writing under the old hash tags; stop it, and run this again"
        )

    async def _end(self, move: Move) -> bool:
        """Writes the new loss markers, unless a shard may have lost keys, and then the record."""
        servers, run_ids = await self._servers()
        marker = move.marker if servers == move.servers else None
        keys = await self.target.keys_for_each_group("mark")
        await delete_keys(self.target, keys)
        if marker:
            state, lost_us, offsets, at_us = marker
            fields: list[str | bytes | int] = ["state", state, "lost_at", lost_us, "at", at_us]
            fields += ["offsets", msgspec.json.encode(offsets)]
            for key, run_id in zip(keys, run_ids, strict=False):
                await self.target.command("HSET", key, "run", run_id, *fields)
        if self.target.layout.count == FIRST_TAGS:
            _, lease = fenced_keys(self.target.project)
            await self.target.command("DEL", lease, record_key(self.target.project))
        else:
            await self._record(LayoutRecord(tags=self.target.layout.count))
        _, *old_markers = await self.source.keys_for_each_group("mark")
        await delete_keys(self.source, [*old_markers, *self._witnesses()])
        return marker is not None

    def _witnesses(self) -> Sequence[bytes]:
        """A key for each new tag and then each old one, which shows that its shard was not
        emptied.
        """
        views = self.target, self.source
        return [key for own in views for key in own.keys(WITNESS, own.layout.digests())]

    async def _servers(self) -> tuple[str, list[bytes]]:
        """A hash of the witnesses and their servers' run ids, and those ids."""
        replies = await self.source.with_run_ids([("EXISTS", key) for key in self._witnesses()])
        digest = blake2b(msgspec.json.encode(replies), digest_size=16).hexdigest()
        return digest, [run_id for _, run_id in replies]

    async def _record(self, record: LayoutRecord) -> None:
        key = record_key(self.source.project)
        await self.source.command("SET", key, msgspec.json.encode(record))
