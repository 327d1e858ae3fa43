"""The online store: windows over live events, with each entity's log in Redis.

`windows.lua` adds a batch to the logs and returns the rows that its windows need, unless
`tail_cache.py` has them. The aggregates are computed here, in the worker.
Windows over outcomes and refunds are left to `deferred.py`.
"""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, Self

import numpy as np

from riskstream.core.columns import Numbers
from riskstream.core.project.model import Flow
from riskstream.core.project.windows import Series
from riskstream.core.readers.events import Events
from riskstream.core.readers.labels import LabelMarks
from riskstream.core.readers.related import DECIDED, Revisions, revisions_in
from riskstream.core.redis.keyspace import Keyspace
from riskstream.feature_store import lone
from riskstream.feature_store.deferred import DeferredWindows
from riskstream.feature_store.logs import ScriptCall, SeriesLogs, mark, packed_rows, run
from riskstream.feature_store.reading import SeriesReading, complete
from riskstream.feature_store.revisions import RevisionStore
from riskstream.feature_store.series import rows_of, written_rows
from riskstream.feature_store.slots import ROW
from riskstream.feature_store.tail_cache import TailCache
from riskstream.feature_store.window_log import MAX_ENTITIES

MAX_BATCH = MAX_ENTITIES // 2
"""An event can have two rows in a series, each with an entity of its own."""
TakeTurn = Callable[[Sequence[str]], AbstractAsyncContextManager[object]]
_IN_ONE_TRIP = 100
_MARKED_AT_ONCE = 20
"""Few, since Redis serves no payment while it rewrites their logs."""


class OnlineWindows:
    """All the windows in Redis that one flow's or stream's events read, or are counted into.

    An event is counted once, however often it is delivered.
    """

    def __init__(self, keyspace: Keyspace, flow: Flow) -> None:
        self._keyspace = keyspace
        self._flow = flow
        self.cutoffs_us = {feed.series: 0 for feed in (*flow.own_feeds, *flow.feeds)}
        """Per series, the time before which events may be dropped. `WindowCoverage` sets it."""
        cache = TailCache()
        self._own = [SeriesLogs(keyspace, feed, self.cutoffs_us, cache) for feed in flow.own_feeds]
        fed = [SeriesLogs(keyspace, feed, self.cutoffs_us, cache) for feed in flow.feeds]
        self._read = [logs for logs in self._own if not logs.series.is_deferred]
        self._fed = [logs for logs in fed if not logs.series.is_deferred]
        deferred = [logs for logs in self._own + fed if logs.series.is_deferred]
        self._revisions = RevisionStore(keyspace, deferred)
        self.deferred = DeferredWindows(keyspace, flow, deferred, self._revisions)
        self.steps = [_step(logs) for logs in self._read + self._fed]
        """The names of the turns that `update` takes."""
        self._lone = [logs for logs in self._read if lone.suits(logs)]
        self._not_lone = [logs for logs in self._read if logs not in self._lone]

    def for_filling(self) -> Self:
        """These windows, made ready for old events that come in any order beside live ones."""
        for logs in self._own:
            logs.hold_folding()
        return self

    def taken_for_summarised(self) -> dict[str, int]:
        """For each coarse window, the events that could not be told from summarised ones."""
        found = {name: logs.taken_for_folded for logs in self._own for name in logs.names}
        return {name: count for name, count in found.items() if count}

    async def update(self, events: Events, turn: TakeTurn = nullcontext) -> dict[str, Numbers]:
        """Counts the events, unless they have been counted, and returns their windows.

        The events' ids must differ. One that is given again gets the windows it got before.
        `turn` is held for each series while they are counted into it. Deferred series are left out.
        """
        if len(events) == 1:
            return await self._update_lone(events, turn)
        if len(events) <= _IN_ONE_TRIP:
            return await self._update(events, self._read, self._fed, turn)
        # Apart, so that Redis counts one series while another's reply is on its way.
        updates = [self._update(events, [logs], [], turn) for logs in self._read]
        if self._fed:
            updates.append(self._update(events, [], self._fed, turn))
        return {name: own for part in await asyncio.gather(*updates) for name, own in part.items()}

    async def _update(
        self, events: Events, read: Sequence[SeriesLogs], fed: Sequence[SeriesLogs], turn: TakeTurn
    ) -> dict[str, Numbers]:
        readings = [SeriesReading(logs, events) for logs in read]
        calls = [call for reading in readings for call in reading.calls] + _feeding(fed, events)
        async with turn([_step(logs) for logs in (*read, *fed)]):
            replies = await run(self._keyspace, "update", calls)
        return await complete(
            self._keyspace, "update", readings, [*zip(calls, replies, strict=True)]
        )

    async def _update_lone(self, event: Events, turn: TakeTurn) -> dict[str, Numbers]:
        readings = [SeriesReading(logs, event) for logs in self._not_lone]
        calls = [call for logs in self._lone if (call := lone.lone_call(logs, event))]
        calls += [call for reading in readings for call in reading.calls]
        calls += _feeding(self._fed, event)
        async with turn(self.steps):
            replies = await run(self._keyspace, "update", calls)
        answered = [*zip(calls, replies, strict=True)]
        windows = await lone.lone_windows(self._keyspace, event, self._lone, answered)
        return windows | await complete(self._keyspace, "update", readings, answered)

    async def add(self, events: Events) -> None:
        """Counts the events without reading their windows, and applies what they revise.

        They have the outcomes in the column `DECIDED`. Without it, they were approved.
        """
        calls = _feeding(self._fed, events)
        for logs in self._read:
            if not logs.series.source:
                calls += logs.event_calls(rows_of(logs.series, events).by_entity(), events, False)
        await run(self._keyspace, "update", calls)
        if self._flow.has_deferred_series:
            await self.deferred.add(events, events.columns.get(DECIDED, np.zeros(len(events), int)))
        await self.revise(revisions_in(self._flow, events))

    async def revise(self, revisions: Revisions) -> None:
        """Applies refunds, results or verdicts, before or after the events that they name."""
        await self._revisions.note(revisions)

    async def set_marks(self, events: Events, marks: LabelMarks) -> None:
        """Replaces all that is known about these events' labels. It is safe to repeat."""
        # In order of time, so that one call rewrites few leaves of a busy entity's tree.
        order = np.argsort(events.columns["time"], kind="stable")
        for start in range(0, len(events), _MARKED_AT_ONCE):
            rows = order[start : start + _MARKED_AT_ONCE]
            await self._set_marks(events.take(rows), marks.of_events(rows, len(events)))

    async def _set_marks(self, events: Events, marks: LabelMarks) -> None:
        # Each event first gets a mark of state 0, which clears its earlier ones. That has the
        # event's value, by which a coarse tail takes it out of its summary.
        event = np.concatenate([np.arange(len(events)), marks.event])
        known_us = np.concatenate([np.zeros(len(events)), marks.known_us])
        state = np.concatenate([np.zeros(len(events)), marks.state])
        subjects = events.take(event)
        calls = []
        for logs in (*(logs for logs in self._read if not logs.series.source), *self._fed):
            rows = written_rows(logs.series, subjects).by_entity()
            packed = packed_rows(rows, subjects, ROW)
            packed["value"] = np.where(rows.event < len(events), rows.value, known_us[rows.event])
            packed["arrival"] = -1 - state[rows.event]
            calls += logs.calls(logs.digests(rows.names), rows.entity, packed)
        await mark(self._keyspace, calls)

    async def forget(self, series: Series, names: Collection[Any]) -> int:
        """Deletes these entities' logs in one of its own series, and returns how many there
        were.
        """
        logs = next(logs for logs in self._own if logs.series == series)
        keys = logs.keys(logs.digests(names))
        return sum([await self._keyspace.command("DEL", key, key + b":tree") > 0 for key in keys])


def _step(logs: SeriesLogs) -> str:
    return f"{logs.feed.reader}:{logs.series.id}"


def _feeding(fed: Sequence[SeriesLogs], events: Events) -> list[ScriptCall]:
    """The calls that count the events into other flows' series."""
    return [
        call
        for logs in fed
        for call in logs.event_calls(written_rows(logs.series, events).by_entity(), events, False)
    ]
