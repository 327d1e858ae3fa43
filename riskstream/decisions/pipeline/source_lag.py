"""Waiting for the streams, and the other flows, that a flow's windows read.

Whoever counts a source's events notes in Redis how far each partition has come. A batch asks the
broker where those partitions end, and waits briefly until they have been counted that far. So it
sees every event that the broker had before it was decided, or its audit records say otherwise.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from itertools import chain

from riskstream.core.addresses import service_address
from riskstream.core.errors import ServiceError
from riskstream.core.project.model import Flow, Project
from riskstream.core.project.windows import Window
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.runtime.breaker import Deadline, Work
from riskstream.core.runtime.impairments import IMPAIRMENTS
from riskstream.core.runtime.pacing import Backoff, Throttle
from riskstream.core.times import SECOND
from riskstream.streams.topic_ends import TopicEnds

Offsets = Mapping[int, int]
CallRedis = Callable[[Work[Offsets]], Awaitable[Offsets | None]]
"""Runs a call to Redis. None if Redis is down."""
_FLOW_WAIT_S = _ASKING_S = 0.05
_PATIENCE_S = 1
"""A source that has lagged for this long is an impairment, and fresh events no longer wait."""
_WAIT_PER_QUEUED_S, _LONGEST_LAG_S = 4, 30
_LONGEST_WAIT_S = 8
"""Of one batch. It is under the 10 seconds that count as a stall."""
_REFRESH_EVERY_S = 5


class CountedOffsets:
    """For each partition of a source's topic, the offset up to which it has been counted."""

    def __init__(self, keyspace: Keyspace, source: str) -> None:
        self._keyspace = keyspace
        self._key = keyspace.key(f"counted-1:{source}")

    async def write(self, offsets: Offsets) -> None:
        if offsets:
            await self._keyspace.command("HSET", self._key, *chain.from_iterable(offsets.items()))

    async def read(self) -> Offsets:
        found = await self._keyspace.command("HGETALL", self._key)
        return {int(partition): int(offset) for partition, offset in found.items()}


class _SourceWatch:
    """One flow's view of how far one of its sources lags."""

    def __init__(self, keyspace: Keyspace, kafka: str, source: Flow) -> None:
        self.ends = TopicEnds(kafka, source.deciding_topic)
        self._counted = CountedOffsets(keyspace, source.name)
        self._lagging_since: float | None = None

    async def has_caught_up(self, deadline: Deadline, wait_s: float, call: CallRedis) -> bool:
        began = time.monotonic()
        until = self._wait_until(began, deadline, wait_s)
        with suppress(ServiceError, TimeoutError):
            ends = await asyncio.wait_for(self.ends.read(), max(until - began, _ASKING_S))
            if await self._is_counted(ends, began, until, call):
                self._lagging_since = None
                return True
        self._lagging_since = self._lagging_since or began
        return False

    @property
    def is_impaired(self) -> bool:
        return time.monotonic() - (self._lagging_since or time.monotonic()) > _PATIENCE_S

    def _wait_until(self, now: float, deadline: Deadline, wait_s: float) -> float:
        """A batch that is late anyway waits in proportion to how long it had been queued when the
        lag began. So a backlog waits for its sources' backlogs, and live traffic does not.
        """
        until = now if self.is_impaired else now + wait_s
        if not wait_s or not deadline.has_passed:
            return until
        since = self._lagging_since or now
        allowed_s = min(_WAIT_PER_QUEUED_S * (since - deadline.sent_at), _LONGEST_LAG_S)
        return max(until, min(since + allowed_s, now + _LONGEST_WAIT_S))

    async def _is_counted(self, ends: Offsets, began: float, until: float, call: CallRedis) -> bool:
        pauses = Backoff(0.002, 0.05)
        while (counted := await call(self._counted.read)) is not None:
            if all(counted.get(partition, 0) >= end for partition, end in ends.items()):
                return True
            self._lagging_since = self._lagging_since or began
            if (left_s := until - time.monotonic()) <= 0:
                return False
            await asyncio.sleep(min(pauses.fail(), left_s))
        return True  # The decision has no windows at all, and says so.


class SourceLag:
    """The lag of all the sources of one flow."""

    def __init__(self, keyspace: Keyspace) -> None:
        self._keyspace = keyspace
        self._watches: dict[str, _SourceWatch] = {}
        self._refreshes = Throttle(_REFRESH_EVERY_S)

    async def refresh(self, project: Project, flow: Flow) -> None:
        """Connects to the sources' topics, and follows their partitions. Call it often."""
        for name in flow.reads:
            if self._refreshes.allows(name):
                with suppress(ServiceError):  # Its batches then say that it lags.
                    await asyncio.to_thread(self._watch(project, name).ends.refresh)

    async def wait(
        self, project: Project, flow: Flow, deadline: Deadline, call: CallRedis
    ) -> list[str]:
        """Waits for the flow's sources, and returns the names of those that still lag."""

        async def lags(name: str) -> bool:
            source, watch = project.sources[name], self._watch(project, name)
            # Two flows that waited for each other would both wait in vain.
            wait_s = _FLOW_WAIT_S * (flow.name not in source.reads)
            wait_s = source.stream.wait_us / SECOND if source.stream else wait_s
            has_caught_up = await watch.has_caught_up(deadline, wait_s, call)
            if not has_caught_up and watch.is_impaired:
                text = (
                    f"events on '{source.deciding_topic}' have not been counted, so the windows of "
                    f"{flow.name} lack them; see that a worker runs, and has caught up with {name}"
                )
                IMPAIRMENTS.report("stream_lagging", name, text, for_s=10)
            return not has_caught_up

        found = await asyncio.gather(*map(lags, flow.reads))
        return [name for name, is_lagging in zip(flow.reads, found, strict=True) if is_lagging]

    def _watch(self, project: Project, name: str) -> _SourceWatch:
        if name not in self._watches:
            kafka = service_address("kafka", project.folder, project)
            self._watches[name] = _SourceWatch(self._keyspace, kafka, project.sources[name])
        return self._watches[name]


def withheld_windows(project: Project, flow: Flow, lagging: list[str]) -> list[Window]:
    """The windows that are missing while these sources lag, by the streams' `if_lagging`."""
    return [own for name in lagging for own in project.sources[name].withheld_windows(flow.name)]
