"""Fetched records waiting for their turn, and the batches that are cut from them."""

import asyncio
import heapq
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter
from typing import Any

Offsets = dict[int, int]
"""For each partition, the offset of the first record that is still to be handled."""


@dataclass
class Batch:
    records: list[Any]
    offsets: Offsets
    """What may be committed once this batch and all before it are finished."""
    attempt: asyncio.Future[None] = field(init=False)
    """Ends when the agent is ready for the next batch, or with the agent's error."""


class Backlog:
    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._records: dict[int, list[Any]] = defaultdict(list)
        self._fetched: Offsets = {}
        self._ends: Offsets = {}
        self._handed: Offsets = {}

    def add(self, partition: int, records: list[Any], position: int, end: int | None) -> None:
        """`position` can lie beyond the records, past aborted ones and transaction markers."""
        self._records[partition] += records
        self._fetched[partition] = position
        if end is not None:
            self._ends[partition] = end

    def is_low(self, partition: int) -> bool:
        return len(self._records[partition]) < self._batch_size

    def is_behind(self, partition: int) -> bool:
        """True also until the broker has said where the partition ends."""
        if self._records[partition] or partition not in self._ends:
            return True
        return self._fetched[partition] < self._ends[partition]

    def __bool__(self) -> bool:
        return any(self._records.values())

    def take(self) -> Batch | None:
        """The oldest records across the partitions, so that none runs ahead of the others."""
        waiting = [records for records in self._records.values() if records]
        if sum(map(len, waiting)) <= self._batch_size:
            taken = [record for records in waiting for record in records]
        else:
            merged = heapq.merge(*waiting, key=attrgetter("timestamp"))
            taken = list(islice(merged, self._batch_size))
        for partition, count in Counter(map(attrgetter("partition"), taken)).items():
            del self._records[partition][:count]
        offsets = {
            partition: records[0].offset if (records := self._records[partition]) else position
            for partition, position in self._fetched.items()
        }
        if offsets == self._handed:
            return None
        self._handed = offsets
        return Batch(taken, offsets)
