"""Tracks how far back the windows in Redis are complete, and when old events may be dropped.

Old events are dropped by event time, behind the watermark of the flow's slowest partition. Workers
tell each other through Redis how far their partitions have come.
"""

import time
from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np

from riskstream.core.columns import Integers, Mask, Numbers
from riskstream.core.project.model import Flow
from riskstream.core.project.windows import Series
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.redis.lua import LuaScript
from riskstream.core.watermark import QUORUM, watermark_us

_SCRIPT = LuaScript(Path(__file__).with_name("coverage.lua"))
_ACTIVE_S = 60


def _key(keyspace: Keyspace, flow: str) -> bytes:
    return keyspace.key(f"coverage:{flow}")


class WindowCoverage:
    """One worker's knowledge of the span of event time that a flow's windows cover."""

    def __init__(self, keyspace: Keyspace, flow: Flow, cutoffs_us: dict[Series, int]) -> None:
        """`cutoffs_us` belongs to the `OnlineWindows`, and is advanced here."""
        self._keyspace = keyspace
        self._flow = flow
        self._cutoffs_us = cutoffs_us
        self._key = _key(keyspace, flow.name)
        self._reach_us = {s: max(w.reach_us for w in ws) for s, ws in flow.windows.items()}
        self._recent: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=QUORUM))
        """Just a quorum of each partition's last times: all must agree before data is dropped."""
        self._first_us: list[float] = []
        """The first times since the last report. A series that Redis lacks begins there."""
        self._active_at: dict[int, float] = {}
        self._complete_from_us: dict[Series, float] = {}
        self._gaps: set[int] = set()
        """The partitions that have lost events, until they are seen to be past the loss."""

    def note_gap(self, partition: int) -> None:
        """Notes that events of a partition were lost. History begins again with its next ones."""
        self._gaps.add(partition)
        self._recent.pop(partition, None)

    def observe(self, partitions: Sequence[int] | Integers, times_us: Numbers) -> None:
        """Notes the partition and the time of each event that was added."""
        times = times_us.tolist()
        self._first_us += times[: QUORUM - len(self._first_us)]
        for partition, time_us in zip(partitions, times, strict=True):
            self._recent[partition].append(time_us)
        self._active_at.update(dict.fromkeys(partitions, time.monotonic()))

    def is_complete(self, times_us: Numbers) -> Mask:
        """For events at these times, whether Redis holds the whole of every window."""
        since = {} if self._gaps else self._complete_from_us
        first_us = (since.get(series, np.inf) + reach for series, reach in self._reach_us.items())
        return times_us >= max(first_us, default=-np.inf)

    def filling(self, time_us: float) -> list[str]:
        """The window features that lack some of their history, for an event at this time.

        None do in a flow that has had no event.
        """
        if not self._complete_from_us:
            return []
        return [
            window.name
            for series, windows in self._flow.windows.items()
            for window in windows
            if time_us < self._complete_from_us.get(series, np.inf) + window.reach_us
        ]

    async def report(self, assigned: Collection[int], behind: Collection[int], total: int) -> None:
        """Shares this worker's watermarks, and learns the flow's cutoffs in return.

        `behind` are the partitions that have messages waiting, and `total` counts all of the
        topic's.
        """
        reports = {}
        for partition in assigned:
            recent = self._recent[partition]
            active = time.monotonic() - self._active_at.get(partition, -np.inf) < _ACTIVE_S
            if len(recent) == QUORUM and (active or partition in behind):
                reports[str(partition)] = str(int(watermark_us(recent)))
            else:
                reports[str(partition)] = "hold" if partition in behind else "idle"
        # Other partitions may still be giving events from before those that were lost.
        gaps = set(self._gaps)
        is_past = all(self._recent[n] or n not in behind for n in gaps)
        firsts: list[Sequence[float]] = [self._recent[n] for n in gaps] or [self._first_us]
        begun_us = max((float(np.median(times)) for times in firsts if times), default=None)
        await self._run({"reports": reports, "total": total, "restart": bool(gaps)}, begun_us)
        self._first_us.clear()
        if is_past:
            self._gaps -= gaps

    async def restart(self, gap_ids: Collection[str], always: bool = False) -> None:
        """Begins the history again, unless that has been done for each of these gaps."""
        await self._run({"gaps": list(gap_ids), "restart": always}, None)

    async def has_begun(self) -> bool:
        """Whether Redis has a record of any of the flow's series."""
        fields = await self._keyspace.command("HKEYS", self._key)
        return any(field.startswith(b"s") for field in fields)

    async def extend_back(self, first_us: float, last_us: float) -> None:
        """Records that every event between these times has been added, wherever it counts."""
        kept: dict[str, dict[str, int]] = defaultdict(dict)
        for feed in self._flow.own_feeds:
            if not feed.series.source:
                kept[feed.reader][feed.series.id] = feed.kept_us
        for feed in self._flow.feeds:
            if feed.series.source:
                kept[feed.reader][feed.series.id] = feed.kept_us
        job = {"filled_until": str(int(last_us)), "begun": str(int(first_us))}
        requests = [
            ([_key(self._keyspace, reader)], [msgspec.json.encode(job | {"kept": own})])
            for reader, own in kept.items()
        ]
        await self._keyspace.run(_SCRIPT, requests)

    async def learn_cutoffs(self) -> None:
        """Reads the cutoffs of the other flows' series that this one's events are counted into."""
        for feed in self._flow.feeds:
            key = _key(self._keyspace, feed.reader)
            cutoff = await self._keyspace.command("HGET", key, f"c{feed.series.id}")
            self._cutoffs_us[feed.series] = int(cutoff or 0)

    async def _run(self, job: Mapping[str, object], begun_us: float | None) -> None:
        if not self._reach_us:
            return
        kept = {s.id: reach + self._flow.lateness_us for s, reach in self._reach_us.items()}
        begun = False if begun_us is None else str(int(begun_us))
        request = msgspec.json.encode({**job, "kept": kept, "begun": begun})
        (reply,) = await self._keyspace.run(_SCRIPT, [([self._key], [request])])
        by_id = {series.id.encode(): series for series in self._reach_us}
        self._complete_from_us = {by_id[name]: since for name, since, _ in reply}
        self._cutoffs_us.update({by_id[name]: cutoff for name, _, cutoff in reply})
