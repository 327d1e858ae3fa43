"""Merging the shares of the audit topic into the one stream that the drift monitors need."""

import math
from bisect import insort
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from riskstream.agents.drift.shares import Share
from riskstream.audit.columns import LoggedDecisions
from riskstream.core.columns import Integers

BATCH = 2048
MOST_HELD = 100_000
"""So many records wait for their turn, at most. A share that finds no room is read again later."""


@dataclass(frozen=True)
class MergedBatch:
    """The next decisions of each flow, and the offsets between which they lie."""

    flows: dict[str, LoggedDecisions]
    start: dict[int, int]
    end: dict[int, int]
    safe_us: float
    """The least `safe_us` of its shares."""


class _Run(NamedTuple):
    """A partition's next records, as far as shares follow each other without a gap."""

    offsets: Integers
    stamps_ms: Integers
    """Each is raised to those before it, so that a partition keeps its order."""
    end: int


class ShareMerger:
    """Gives each record once, in the order of the broker's timestamps.

    Shares may come in any order, overlap, or come twice. The batches are the same.
    """

    def __init__(self, offsets: Mapping[int, int]) -> None:
        self.offsets = dict(offsets)
        """Where to go on from, after what has been taken."""
        self.lacking: dict[int, int] = {}
        """By partition, the offset whose share the last `take` had to wait for."""
        self._shares: dict[int, list[Share]] = defaultdict(list)
        self._held: dict[int, int] = defaultdict(int)

    def add(self, share: Share, is_vital: bool = False) -> None:
        partition = share.partition
        has_room = sum(self._held.values()) < MOST_HELD or self._held[partition] < BATCH
        if share.end > self.offsets.get(partition, 0) and (has_room or is_vital):
            insort(self._shares[partition], share, key=attrgetter("start"))
            self._held[partition] += len(share.offsets)

    def next_start(self, partition: int, after: int) -> float:
        """Where the first held share begins that lies past an offset."""
        return next((s.start for s in self._shares[partition] if s.start > after), math.inf)

    def rewind(self, partition: int) -> None:
        """Begins a partition again, whose offsets have started afresh."""
        self.offsets[partition] = self._held[partition] = 0
        self._shares[partition] = []

    def take(self, ends: Mapping[int, int]) -> MergedBatch | None:
        """The next batch before these offsets. None at the end, or while a share is `lacking`."""
        runs = {n: self._run(n, end) for n, end in ends.items() if self.offsets.get(n, 0) < end}
        stamps_ms = np.concatenate([np.empty(0), *(run.stamps_ms for run in runs.values())])
        is_last = len(stamps_ms) < BATCH
        until_ms = math.inf if is_last else float(np.partition(stamps_ms, BATCH - 1)[BATCH - 1])
        self.lacking = {
            n: run.end for n, run in runs.items() if run.end < ends[n] and _is_short(run, until_ms)
        }
        if self.lacking or not runs:
            return None
        start = dict(self.offsets)
        pieces: list[tuple[Share, int, int]] = []
        for partition, run in sorted(runs.items()):
            count = int(run.stamps_ms.searchsorted(until_ms, "right"))
            end = int(run.offsets[count]) if count < len(run.offsets) else run.end
            pieces += self._pieces(partition, end)
            self._advance(partition, end)
        safe_us = min((share.safe_us for share, _, _ in pieces), default=math.inf)
        return MergedBatch(_by_flow(pieces), start, dict(self.offsets), safe_us)

    def _pieces(self, partition: int, end: int) -> Iterator[tuple[Share, int, int]]:
        """The shares that go on from the partition's offset, each with the span that it adds."""
        at = self.offsets.get(partition, 0)
        for share in self._shares[partition]:
            if share.start > at or at >= end:
                return
            if share.end > at:
                yield share, at, min(share.end, end)
                at = share.end

    def _run(self, partition: int, end: int) -> _Run:
        offsets, stamps_ms = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        reached = self.offsets.get(partition, 0)
        for share, start, reached in self._pieces(partition, end):
            rows = slice(*share.offsets.searchsorted([start, reached]))
            offsets.append(share.offsets[rows])
            stamps_ms.append(share.stamps_ms[rows])
        raised_ms = np.maximum.accumulate(np.concatenate(stamps_ms))
        return _Run(np.concatenate(offsets), raised_ms, reached)

    def _advance(self, partition: int, offset: int) -> None:
        self.offsets[partition] = offset
        self._shares[partition] = [own for own in self._shares[partition] if own.end > offset]
        self._held[partition] = sum(len(own.offsets) for own in self._shares[partition])


def _is_short(run: _Run, until_ms: float) -> bool:
    """Whether the records that follow a run could belong in a batch that ends at that time.

    A whole batch of records with one timestamp is enough, or there might be no end to them.
    """
    return len(run.stamps_ms) < BATCH and not (run.stamps_ms[-1:] > until_ms).any()


def _by_flow(pieces: Sequence[tuple[Share, int, int]]) -> dict[str, LoggedDecisions]:
    parts = defaultdict(list)
    for share, start, end in pieces:
        for name, (offsets, logged) in share.flows.items():
            rows = np.arange(*offsets.searchsorted([start, end]))
            if len(rows):
                parts[name].append(logged if len(rows) == len(logged) else logged.take(rows))
    return {name: _joined(own) for name, own in parts.items()}


def _joined(parts: Sequence[LoggedDecisions]) -> LoggedDecisions:
    """The parts end to end. An opinion that only some of them have is missing in the others."""
    names = set[str]().union(*(part.events.columns for part in parts))
    whole = []
    for part in parts:
        blanks = {name: np.full(len(part), np.nan) for name in names - part.events.columns.keys()}
        whole.append(replace(part, events=part.events.with_columns(blanks)) if blanks else part)
    return LoggedDecisions.concatenate(whole)
