"""Deciding a batch whose events see each other's outcomes, as if they came one at a time.

The batch is first decided on a guess of its outcomes, which for most is approve. Where they
turn out otherwise, the later events whose windows change are decided again. A decision depends
only on earlier ones, so this ends, and usually after one or two rounds.
"""

import asyncio
from dataclasses import dataclass
from functools import partial

import numpy as np

from riskstream.core.columns import Integers
from riskstream.core.readers.events import Events
from riskstream.core.runtime.pacing import Backoff
from riskstream.decisions.ledger.entries import LedgerEntry
from riskstream.decisions.pipeline.redecider import Decide
from riskstream.decisions.pipeline.redis_state import RedisAccess, RedisState
from riskstream.feature_store.entity_lock import EntityLock


@dataclass
class InTurn:
    """Decides one batch of a flow that has deferred series, and counts it into them."""

    state: RedisState
    access: RedisAccess
    events: Events
    decide: Decide
    """A `Redecider`'s. It gets the deferred windows, or none while Redis is down."""

    async def run(self) -> list[LedgerEntry]:
        """The decisions. Their rows are in the logs before any is committed, so a worker that
        dies in between leaves no approval uncounted, and the next one sees the same windows.
        """
        deferred = self.state.windows.deferred
        lock = deferred.lock(self.events)
        entries = []
        try:
            await self._wait_for(lock)
            parts = await self.state.call(self.access, lambda: deferred.parts(self.events))
            for rows in parts or [np.arange(len(self.events))]:
                entries += await self._decide_and_add(lock, rows)
        finally:
            lock.release()
        return entries

    async def _wait_for(self, lock: EntityLock) -> None:
        """Waiting for another batch is no outage, so it can make a decision late but not wrong."""
        pauses = Backoff(0.001, 0.004)
        while await self.state.call(self.access, lock.take) is False:  # noqa: ASYNC110
            await asyncio.sleep(pauses.fail())

    async def _decide_and_add(self, lock: EntityLock, rows: Integers) -> list[LedgerEntry]:
        events = self.events.take(rows)
        while True:
            grants = lock.grants
            entries = await self._settle(events, rows)
            await self._wait_for(lock)
            if lock.grants == grants or self.access.outage:  # Or this process had been paused.
                break
        deferred = self.state.windows.deferred
        await self.state.call(self.access, lambda: deferred.add(events, _outcomes(entries)))
        return entries

    async def _settle(self, events: Events, rows: Integers) -> list[LedgerEntry]:
        deferred = self.state.windows.deferred
        reading = await self.state.call(self.access, partial(deferred.peek, events))
        if not reading:
            return await self.decide(rows, {})
        assumed = deferred.guess(reading, len(rows))
        while windows := await self.state.call(self.access, partial(reading.windows, assumed)):
            entries = await self.decide(rows, windows)
            outcomes = _outcomes(entries)
            if not reading.would_differ(assumed, outcomes):
                deferred.remember(reading, outcomes)
                return entries
            assumed = outcomes
        return await self.decide(rows, {})


def _outcomes(entries: list[LedgerEntry]) -> Integers:
    return np.array([entry.outcome for entry in entries], np.int64)
