"""Fetched records waiting for their turn, and the batches that are cut from them."""

import asyncio
import heapq
from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import accumulate, islice
from operator import attrgetter
from typing import Any

Offsets = dict[int, int]
"""For each partition, the offset of the first record that is still to be handled."""
_PARTITION_BYTES = 2 << 20
_BATCH_BYTES = 8 << 20


@dataclass(eq=False)
class Membership:
    """One assignment of partitions to this worker, from one rebalance to the next."""

    partitions: list[int]
    generation: int
    member_id: str
    is_void: bool = False
    """Once set, nothing more is handed over or put in a transaction until the next assignment."""
    failure: Exception | None = None
    """Why it is void, if joining again would not help."""


@dataclass
class RecordBatch:
    """Records that are handed to an agent together, and the offsets that follow them."""

    records: list[Any]
    offsets: Offsets
    """What may be committed once this batch and all before it are finished."""
    counts: Counter[int] = field(default_factory=Counter)
    """How many of the records each partition gave."""
    membership: Membership = field(init=False)
    attempt: asyncio.Future[None] = field(init=False)
    """Ends when the agent is ready for the next batch, or with the agent's error."""


def _size(record: Any) -> int:
    return len(record.value or b"")


class Backlog:
    """The records that have been fetched and not yet handled, by partition."""

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._records: dict[int, list[Any]] = defaultdict(list)
        self._bytes = defaultdict[int, int](int)
        self._fetched: Offsets = {}
        self._ends: Offsets = {}
        self._handed: Offsets = {}
        self._added = self._added_bytes = 0
        self.checked_ends: Offsets = {}
        """Ends that were asked for apart from fetching, which stops while the backlog is full."""

    def add(self, partition: int, records: list[Any], position: int, end: int | None) -> None:
        """Adds a fetch. `position` can lie past the records, after aborted ones and markers."""
        if records:
            self._records[partition] += records
            size = sum(map(_size, records))
            self._bytes[partition] += size
            self._added_bytes += size
            self._added += len(records)
        self._fetched[partition] = position
        if end is not None:
            self._ends[partition] = end

    @property
    def record_bytes(self) -> float:
        """The mean size of the records that have been added, or 0."""
        return self._added_bytes / max(self._added, 1)

    def is_low(self, partition: int) -> bool:
        """Whether more should be fetched for the partition. Not fetching is the back-pressure."""
        is_short = len(self._records[partition]) < self._batch_size
        return is_short and self._bytes[partition] < _PARTITION_BYTES

    def is_behind(self, partition: int) -> bool:
        """Whether the partition has unhandled records, or the broker has not yet said where it
        ends.
        """
        if self._records[partition] or partition not in self._ends:
            return True
        return self._fetched[partition] < self._ends[partition]

    def lag(self, partition: int) -> int:
        """The consumer lag: records that wait here or at the broker, as of its last answer."""
        end = max(self._ends.get(partition, 0), self.checked_ends.get(partition, 0))
        unfetched = end - self._fetched.get(partition, end)
        return len(self._records.get(partition, ())) + max(unfetched, 0)

    def __bool__(self) -> bool:
        return any(self._records.values())

    def take(self) -> RecordBatch | None:
        """The next batch, or None: the oldest records, so that no partition runs ahead."""
        waiting = [records for records in self._records.values() if records]
        is_heavy = sum(self._bytes.values()) > _BATCH_BYTES
        if sum(map(len, waiting)) <= self._batch_size and not is_heavy:
            taken = [record for records in waiting for record in records]
        else:
            merged = heapq.merge(*waiting, key=attrgetter("timestamp"))
            taken = list(islice(merged, self._batch_size))
        if is_heavy:
            del taken[max(bisect_right(list(accumulate(map(_size, taken))), _BATCH_BYTES), 1) :]
        counts = Counter(map(attrgetter("partition"), taken))
        for partition, count in counts.items():
            self._bytes[partition] -= sum(map(_size, self._records[partition][:count]))
            del self._records[partition][:count]
        offsets = {
            partition: records[0].offset if (records := self._records[partition]) else position
            for partition, position in self._fetched.items()
        }
        if offsets == self._handed:
            return None
        self._handed = offsets
        return RecordBatch(taken, offsets, counts)
