"""The pipeline's state in Redis (ledger and windows), and what happens while Redis is down.

A flow that may decide without Redis calls it through a circuit breaker. When a call fails or would
miss the deadline, the breaker opens and the batch goes on without Redis:

1. `claim` knows only this worker's unrecorded decisions.
2. `count` gives missing values for every window, so a tier that needs none decides.
3. `commit` stores nothing. The decisions say `recorded: false`, and wait in `unrecorded`.

The breaker probes Redis in the background. Once it answers, the waiting decisions are written to
the ledger and counted into the windows. The breaker closes when that is done, or after two seconds:
windows that lack some events protect better than none.

A batch that is late anyway waits a while for the breaker to close, so that a short outage does not
send a whole backlog past the velocity rules. A flow that waits for Redis has no breaker. It gets
the error, and its consumer retries the batch until Redis answers.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from riskstream.core.columns import Mask, Numbers
from riskstream.core.errors import ServiceError
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.events import Events
from riskstream.core.redis.data_loss import DataLossDetector
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.runtime.breaker import CircuitBreaker, Deadline, UnavailableError, Work
from riskstream.core.runtime.impairments import IMPAIRMENTS
from riskstream.decisions.ledger.entries import LedgerEntry
from riskstream.decisions.ledger.store import ClaimResult, Ledger
from riskstream.decisions.pipeline.sequencer import BatchSequencer
from riskstream.decisions.pipeline.unrecorded import UnrecordedDecisions
from riskstream.feature_store.coverage import WindowCoverage
from riskstream.feature_store.online import OnlineWindows

T = TypeVar("T")
_READING_SHARE, _COMMIT_SHARE = 0.6, 0.9
"""The shares of the deadline by which Redis must have answered, counted from the batch's start."""
_LATE_TIMEOUT_S = 3
_WAIT_PER_QUEUED_S = 4
_LONGEST_WAIT_S = 8
"""How far into an outage a backlog waits. It is under the 10 seconds that count as a stall."""
_PROBE_TIMEOUT_S, _CATCH_UP_S, _WAIT_STEP_S = 1, 2, 0.02
_WITHOUT_WINDOWS = "deciding without windows, so velocity rules are off"
_DATA_LOST = (
    "Redis has restarted or lost data, so windows may lack events; an archiving process rebuilds "
    "them, and this ends when it is done"
)
_LEFT_FOR_NEXT_BATCH = 50
"""Traffic goes on while unrecorded decisions are written, so the last few go with a batch."""


@dataclass
class RedisAccess:
    """One batch's use of Redis. After one failed call, the batch makes no more."""

    deadline: Deadline
    may_fall_back: bool
    outage: str | None = None
    """`redis_timeout` or `redis_error`, once a call has failed."""
    has_waited: bool = False


class RedisState:
    """One flow's ledger and windows, behind a circuit breaker."""

    def __init__(self, keyspace: Keyspace, project: Project, flow: Flow) -> None:
        self._names = [window.name for windows in flow.windows.values() for window in windows]
        self._is_counted = flow.is_counted
        self.windows = OnlineWindows(keyspace, flow)
        self._data_loss = DataLossDetector(keyspace)
        self.ledger = Ledger(keyspace, flow.name, project.ledger_retention_us)
        self.coverage = WindowCoverage(keyspace, flow, self.windows.cutoffs_us)
        self.unrecorded = UnrecordedDecisions(self.ledger, self.windows)
        self.breaker = CircuitBreaker(
            flow.name, "Redis", self._probe, _LATE_TIMEOUT_S, _WITHOUT_WINDOWS, "critical"
        )
        self._probe_key = keyspace.key("probe")
        self._keyspace = keyspace
        self._is_answering = False
        """Whether Redis answers again, while the breaker is still open."""
        self._catching_up: asyncio.Task[None] | None = None

    async def claim(
        self, access: RedisAccess, digests: Sequence[bytes], claims: Sequence[bytes]
    ) -> ClaimResult:
        """Sorts a batch's ids into new ones, repeats and conflicts."""

        async def claim() -> ClaimResult:
            if len(self.unrecorded) > _LEFT_FOR_NEXT_BATCH:
                self._catch_up()
                await self.unrecorded.flush_repeats(digests)
            else:
                await self.unrecorded.flush()
            return await self.ledger.claim(digests, claims)

        claimed = await self.call(access, claim)
        return claimed or self.unrecorded.claim(digests, claims)

    async def count(
        self, access: RedisAccess, events: Events, partitions: list[int], sequencer: BatchSequencer
    ) -> tuple[dict[str, Numbers], Mask]:
        """Adds events to their windows. Returns the values, and whose history is complete."""
        if not self._is_counted:
            return {}, np.ones(len(events), bool)

        async def update() -> tuple[bool, dict[str, Numbers]]:
            checking = self._data_loss.is_whole()  # First, so that it shares the update's write.
            return await asyncio.gather(checking, self.windows.update(events, sequencer.in_order))

        has_caught_up = not self.unrecorded
        if found := await self.call(access, update):
            is_whole, windows = found
            if not is_whole:
                IMPAIRMENTS.report("redis_data_lost", "", _DATA_LOST, for_s=10)
        else:
            windows = {name: np.full(len(events), np.nan) for name in self._names}
            is_whole = False
        times_us = events.columns["time"]
        self.coverage.observe(partitions, times_us)
        return windows, self.coverage.is_complete(times_us) & is_whole & has_caught_up

    async def commit(
        self, access: RedisAccess, digests: Sequence[bytes], entries: Sequence[LedgerEntry]
    ) -> dict[bytes, LedgerEntry] | None:
        """Stores decisions, and returns those that were there first. None if Redis is down."""
        return await self.call(access, lambda: self.ledger.commit(digests, entries), _COMMIT_SHARE)

    async def call(
        self, access: RedisAccess, work: Work[T], share: float = _READING_SHARE
    ) -> T | None:
        """The work's result, or None if Redis is down and the flow can do without it."""
        if not access.may_fall_back:
            return await work()
        while not access.outage:
            try:
                return await self.breaker.call(work, access.deadline.until(share))
            except UnavailableError as error:
                if not await self._wait_if_late(access):
                    access.outage = error.cause
        return None

    async def _wait_if_late(self, access: RedisAccess) -> bool:
        """Lets a late batch wait once for the breaker to close, and returns whether it has.

        It waits for a Redis that answers. For one that does not, it waits in proportion to how long
        it had been queued when the outage began. So a backlog waits, and fresh events do not.
        """
        if access.has_waited or not access.deadline.has_passed:
            return False
        access.has_waited = True
        since = self.breaker.failing_since
        until = since + min(_WAIT_PER_QUEUED_S * (since - access.deadline.sent_at), _LONGEST_WAIT_S)
        while self.breaker.cause:
            if not self._is_answering and time.monotonic() > until:
                return False
            await asyncio.sleep(_WAIT_STEP_S)
        return True

    async def _probe(self) -> None:
        async with asyncio.timeout(_PROBE_TIMEOUT_S):
            # A write, since a replica or a full Redis would answer a read.
            await self._keyspace.command("SET", self._probe_key, 1, "EX", 60)
        self._is_answering = True
        try:
            await asyncio.wait([self._catch_up()], timeout=_CATCH_UP_S)
        finally:
            self._is_answering = False

    def _catch_up(self) -> asyncio.Task[None]:
        """The task that writes the unrecorded decisions to Redis, started if it is not running."""
        if self._catching_up and self._catching_up.done():
            ended, self._catching_up = self._catching_up, None
            with suppress(ServiceError):  # The batches' own calls will open the breaker.
                ended.result()
        if not self._catching_up:
            self._catching_up = asyncio.create_task(self.unrecorded.flush(_LEFT_FOR_NEXT_BATCH))
        return self._catching_up
