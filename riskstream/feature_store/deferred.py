"""Windows over outcomes and refunds, in Redis.

An event's row in such a series depends on how it is decided. So a batch first only peeks at the
logs, as they would be with its rows. Its windows can then be worked out for any outcomes, with no
further call, and the rows are added once the outcomes are final. An `EntityLock` keeps other
batches off those logs in between.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from riskstream.core.columns import Integers, Numbers
from riskstream.core.project.model import Flow
from riskstream.core.readers.events import Events
from riskstream.core.redis.keyspace import Keyspace
from riskstream.feature_store.entity_lock import EntityLock
from riskstream.feature_store.logs import SeriesLogs, run
from riskstream.feature_store.reading import Answered, SeriesReading, complete
from riskstream.feature_store.revisions import RevisionStore
from riskstream.feature_store.series import SeriesRows, rows_of


class DeferredReading:
    """A batch's deferred windows, for any outcomes that its events may turn out to have."""

    def __init__(
        self, keyspace: Keyspace, readings: Sequence[SeriesReading], answered: Answered
    ) -> None:
        self._keyspace = keyspace
        self._readings = readings
        self._answered = answered
        self.first_rows = readings[0].rows

    async def windows(self, outcomes: Integers) -> dict[str, Numbers]:
        values = {r.logs: r.rows.values_given(r.logs.series, outcomes) for r in self._readings}
        for call, _ in self._answered:
            call.rows["value"] = values[call.logs][call.places]
        return await complete(self._keyspace, "peek", self._readings, self._answered)

    def would_differ(self, assumed: Integers, outcomes: Integers) -> bool:
        """Whether some event could have other windows with these outcomes than with the assumed."""
        for reading in self._readings:
            rows, series = reading.rows, reading.logs.series
            old, new = (np.isnan(rows.values_given(series, own)) for own in (assumed, outcomes))
            if ((old != new)[:-1] & _is_followed(rows)).any():
                return True
        return False


class DeferredWindows:
    """One flow's deferred series."""

    def __init__(
        self, keyspace: Keyspace, flow: Flow, logs: Sequence[SeriesLogs], revisions: RevisionStore
    ) -> None:
        self._keyspace = keyspace
        self._flow = flow
        self._logs = logs
        self._revisions = revisions
        self._last_outcomes: dict[object, int] = {}
        """By entity of the first series, how its last event in the last batch was decided."""

    def lock(self, events: Events) -> EntityLock:
        """The lock, not yet taken, on every log that the events read or are counted into."""
        names = (logs.digests(rows_of(logs.series, events).names) for logs in self._logs)
        return EntityLock(self._keyspace, self._flow.name, [own for part in names for own in part])

    async def parts(self, events: Events) -> list[Integers]:
        """The batch's rows, in parts that must be read and added one after another.

        A refund or a result can come before its event. It is applied as the event is added, so a
        part ends there if a later event reads the same log.
        """
        is_last = np.zeros(len(events), bool)
        if self._flow.reads and (is_revised := await self._revisions.are_waiting(events)).any():
            for logs in self._logs:
                rows = rows_of(logs.series, events).by_entity()
                is_last[rows.event[:-1][_is_followed(rows)]] = True
            is_last &= is_revised
        return np.split(np.arange(len(events)), np.flatnonzero(is_last[:-1]) + 1)

    async def peek(self, events: Events) -> DeferredReading:
        readings = [SeriesReading(logs, events) for logs in self._logs]
        calls = [call for reading in readings for call in reading.calls]
        replies = await run(self._keyspace, "peek", calls)
        return DeferredReading(self._keyspace, readings, list(zip(calls, replies, strict=True)))

    def guess(self, reading: DeferredReading, size: int) -> Integers:
        """Outcomes to start from. Any will do, but a card that is at its limit tends to stay so."""
        rows, outcomes = reading.first_rows, np.zeros(size, np.int64)
        last = np.array([self._last_outcomes.get(name, 0) for name in rows.names], np.int64)
        outcomes[rows.event] = last[rows.entity]
        return outcomes

    def remember(self, reading: DeferredReading, outcomes: Integers) -> None:
        rows = reading.first_rows
        last = np.zeros(len(rows.names), np.int64)
        last[rows.entity] = outcomes[rows.event]
        self._last_outcomes = {rows.names[n]: last[n] for n in np.flatnonzero(last).tolist()}

    async def add(self, events: Events, outcomes: Integers) -> None:
        """Counts events with their outcomes, unless they have been counted."""
        calls = []
        for logs in self._logs:
            rows = rows_of(logs.series, events).by_entity()
            rows = replace(rows, value=rows.values_given(logs.series, outcomes))
            calls += logs.event_calls(rows, events, reads=False)
        await run(self._keyspace, "update", calls)
        await self._revisions.note_events(events, outcomes)


def _is_followed(rows: SeriesRows) -> np.ndarray:
    """For each row but the last, whether its entity has a later one."""
    return np.asarray(rows.entity[:-1] == rows.entity[1:])
