"""The ledger in Redis: claim an id before counting it, commit a decision before publishing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from riskstream.core.errors import ServiceError
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.redis.lua import LuaScript
from riskstream.core.redis.wire import Command
from riskstream.decisions.ledger.entries import DecisionContext, LedgerEntry

_SCRIPT = LuaScript(Path(__file__).with_name("ledger.lua"))
MAPPING_BYTES, _CLAIM_BYTES = 4, 12
"""A claim is a hash of which fields are mapped, then a fingerprint of their values."""
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(LedgerEntry).decode


@dataclass
class ClaimResult:
    """A batch's rows, sorted by what the ledger knows of their ids."""

    undecided: list[int] = field(default_factory=list)
    """One row for each id that needs a decision."""
    conflicts: set[int] = field(default_factory=set)
    """The rows whose id was used before with other values."""
    decided: dict[bytes, LedgerEntry] = field(default_factory=dict)
    """The first decision on each repeated id, by the id's digest."""


def _matches(claim: bytes, first: bytes) -> bool:
    # Fingerprints of different mappings cannot be compared. An event that is redelivered
    # after the project file was edited must still get its answer, so the id alone decides.
    return claim == first or claim[:MAPPING_BYTES] != first[:MAPPING_BYTES]


def resolve_claims(
    digests: Sequence[bytes], claims: Sequence[bytes], known: Mapping[bytes, LedgerEntry | bytes]
) -> ClaimResult:
    """Sorts rows into undecided ones, repeats and conflicts.

    `known` has the decision, or the open claim, of each id that has been seen before.
    """
    result = ClaimResult()
    taken = dict[bytes, bytes]()
    for row, (digest, claim) in enumerate(zip(digests, claims, strict=True)):
        entry = known.get(digest) or taken.get(digest)
        if entry and not _matches(claim, entry.claim if isinstance(entry, LedgerEntry) else entry):
            result.conflicts.add(row)
        elif isinstance(entry, LedgerEntry):
            result.decided[digest] = entry
        elif digest not in taken:
            taken[digest] = claim
            result.undecided.append(row)
    return result


class Ledger:
    """One flow's claims and decisions, by the digest of the event's id. The first writer wins."""

    def __init__(self, keyspace: Keyspace, flow: str, retention_us: int) -> None:
        self._keyspace, self._flow, self._ttl_ms = keyspace, flow, retention_us // 1000
        self.contexts: dict[bytes, DecisionContext] = {}
        """The context of every entry that has passed through, by its key."""
        self._packed: dict[bytes, bytes] = {}

    async def claim(self, digests: Sequence[bytes], claims: Sequence[bytes]) -> ClaimResult:
        """Claims the new ids, and finds what is known of the others, in one round trip."""
        first: dict[bytes, bytes] = {}
        for digest, claim in zip(digests, claims, strict=True):
            first.setdefault(digest, claim)
        found = await self._write("claim", list(first), list(first.values()))
        known = {d: _decode(e) if len(e) > _CLAIM_BYTES else e for d, e in found.items()}
        result = resolve_claims(digests, claims, known)
        await self._fetch_contexts(result.decided)
        return result

    async def commit(
        self, digests: Sequence[bytes], entries: Sequence[LedgerEntry]
    ) -> dict[bytes, LedgerEntry]:
        """Stores the entries, and returns those of other workers that got there first."""
        # A context outlives its entries, and is there before them.
        first: list[Command] = []
        for key in {entry.context for entry in entries}:
            name = self._context_key(key)
            ttl_ms = self._ttl_ms + 60_000
            if key not in self._packed:
                self._packed[key] = _encode(self.contexts[key])
            first += [
                ("SET", name, self._packed[key], "PX", ttl_ms, "NX"),
                ("PEXPIRE", name, ttl_ms, "GT"),
            ]
        found = await self._write("commit", digests, list(map(_encode, entries)), first)
        earlier = {digest: _decode(entry) for digest, entry in found.items()}
        await self._fetch_contexts(earlier)
        return earlier

    async def _write(
        self,
        job: str,
        digests: Sequence[bytes],
        values: Sequence[bytes],
        first: Sequence[Command] = (),
    ) -> dict[bytes, bytes]:
        keys = self._keyspace.keys(f"d:{self._flow}", digests)
        groups = self._keyspace.groups(digests)
        requests = [
            (
                [keys[n] for n in group],
                [job.encode(), b"%d" % self._ttl_ms, *(values[n] for n in group)],
            )
            for group in groups
        ]
        replies = zip(groups, await self._keyspace.run(_SCRIPT, requests, first), strict=True)
        return {digests[group[place]]: entry for group, taken in replies for place, entry in taken}

    async def _fetch_contexts(self, entries: Mapping[bytes, LedgerEntry]) -> None:
        for key in {entry.context for entry in entries.values()} - self.contexts.keys():
            if packed := await self._keyspace.command("GET", self._context_key(key)):
                self.contexts[key] = msgspec.msgpack.decode(packed, type=DecisionContext)
        # A lost shard can take a context with it. Its entries are then as good as lost too.
        if orphans := [d for d, entry in entries.items() if entry.context not in self.contexts]:
            for name in self._keyspace.keys(f"d:{self._flow}", orphans):
                await self._keyspace.command("DEL", name)
            raise ServiceError("Redis", "its ledger", "earlier decisions have lost their context")

    def _context_key(self, key: bytes) -> bytes:
        return self._keyspace.key(f"context:{key.hex()}")
