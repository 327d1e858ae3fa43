"""The label joiner: it carries labels and declines into windows, the graph and the drift agent.

A label meets its event in the archive, whether it comes months late or first. Each time something
is learned about an event, all that is known about it is written again, so repeats and order do no
harm. Every worker does this for the slices of events that it owns.
"""

import asyncio
import math
import time
from collections.abc import Mapping, Set

import numpy as np

from riskstream.agents.archiving.bad_events import digest_of, pack_bad_events
from riskstream.agents.archiving.label_writer import LabelWriter
from riskstream.agents.archiving.slice_plan import SliceState, plan
from riskstream.agents.archiving.slice_table import SliceTable
from riskstream.audit.labels.slices import slices_of
from riskstream.audit.log import AuditLog
from riskstream.core.errors import ServiceError
from riskstream.core.project.model import Project
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.runtime.background_lag import BACKGROUND_LAG
from riskstream.core.runtime.impairments import IMPAIRMENTS
from riskstream.core.times import MINUTE, now_us
from riskstream.decisions.monitoring.metrics import LABEL_SLICES, SHARED_WORK
from riskstream.feature_store.enricher import Enricher

_EVENTS_AT_ONCE = 10_000
_UNREADABLE_S = 60
_TURN_S = 10
"""How long it works on slices that are new to it, before its others get their turn."""
_ASK_EVERY_S = 0.5
_CLOCKS_DIFFER_US = 5 * MINUTE


class LabelJoiner:
    """Writes the archived labels of this worker's slices to Redis and the label index."""

    def __init__(
        self,
        project: Project,
        keyspace: Keyspace,
        table: SliceTable,
        enrichers: Mapping[str, Enricher],
    ) -> None:
        self._flows = project.flows
        self._hasher = project.hash_card
        self._table = table
        self._index = AuditLog(project).label_index()
        self._writer = LabelWriter(project, keyspace, enrichers, self._index)
        self._working = asyncio.Lock()
        self._current: set[int] = set()
        """The slices that it owns, and has once brought up to date."""
        self._digests: dict[int, str] = {}
        """Of the slices whose bad events have not changed since it stored them."""
        self._redone: dict[int, str] = {}
        """By slice, the last request to write again that it has taken up."""
        self._orders = 0
        self._writing: tuple[Set[int], float] | None = None
        """The slices of a write that may have outlasted its ownership, and when it began."""

    async def catch_up(self) -> None:
        """Applies all that has been archived since the last call."""
        async with self._working:
            while not await self._round():
                pass

    async def redo(self, from_us: float, waits: bool = True) -> None:
        """Has every slice's owner write again what was written since then.

        The request stays in Redis until it is done. An owner that is new to a slice may take hours.
        """

        def ask(states: list[SliceState]) -> None:
            for state in states:
                state.ask_to_redo(from_us)

        await self._table.change(ask)
        if not waits:
            return
        await self.catch_up()
        while any(state.redo_from_us is not None for state in self._table.states):
            await asyncio.sleep(_ASK_EVERY_S)
            await self.catch_up()

    async def _round(self) -> bool:
        """Gives each of its slices a turn. Returns whether there is nothing left to do."""
        table = self._table
        table.flows = list(self._flows)
        await self._end_write()  # One that failed.
        orders = await asyncio.to_thread(self._index.drop_erased)  # Each machine has an index.
        if orders != self._orders:
            self._orders, self._digests = orders, {}
        await table.renew()
        if not table.is_led:
            BACKGROUND_LAG.end("labels", "joiner")
            IMPAIRMENTS.replace("labels_held", {})
            return True
        BACKGROUND_LAG.begin("labels", "joiner")
        began_s = time.time()
        order = await asyncio.to_thread(self._index.freshest_slices)
        await table.change(lambda states: plan(states, table.me, table.members, order))
        await self._take_up_requests()
        owned = table.owned
        LABEL_SLICES[()] = len(owned)
        self._current &= owned
        await self._advance(self._current, math.inf)
        if not await self._advance(owned - self._current, time.monotonic() + _TURN_S):
            return False
        self._current = owned
        IMPAIRMENTS.replace("labels_held", _held_texts(await self._held(owned)))
        BACKGROUND_LAG.done_until("labels", began_s, "joiner")
        return await self._prepare(time.monotonic() + _TURN_S)

    async def _take_up_requests(self) -> None:
        for number, state in enumerate(self._table.states):
            is_asked = state.owner == self._table.me and self._redone.get(number) != state.redo_id
            if is_asked and state.redo_from_us is not None:
                await asyncio.to_thread(self._index.unsettle, state.redo_from_us, {number})
                self._redone[number] = state.redo_id

    async def _advance(self, slices: Set[int], until: float) -> bool:
        """Brings owned slices up to date, and reports that. False if it had to stop short."""
        if not slices:
            return True
        began_s = time.time()
        if not await self._index_files(slices, until):
            return False
        wanted = _EVENTS_AT_ONCE, slices, self._flows
        while pending := await asyncio.to_thread(self._index.pending, *wanted):
            began_us = now_us()
            await self._table.renew()
            if not slices <= self._table.owned:
                return False
            self._writing = set(slices), began_us
            keys = await self._writer.write(pending)
            for number in slices_of(np.array(keys, np.int64)).tolist():
                self._digests.pop(number, None)
            if not await self._end_write():
                return False
            await asyncio.to_thread(self._index.settle, pending)
            if time.monotonic() > until:
                return False
        await self._report(slices, began_s)
        return True

    async def _end_write(self) -> bool:
        """Whether it still owns the slices that it has written to. If not, has them written again.

        Marks lie on all of Redis's shards, so no script can check the owner as it writes them. A
        worker that stalled may thus have put older marks over those of the slice's next owner.
        """
        if not self._writing:
            return True
        slices, began_us = self._writing

        def ask(states: list[SliceState]) -> None:
            for number in slices:
                if states[number].owner != self._table.me:
                    states[number].ask_to_redo(began_us - _CLOCKS_DIFFER_US)

        await self._table.change(ask)
        self._writing = None
        return slices <= self._table.owned

    async def _held(self, slices: Set[int]) -> dict[str, set[int]]:
        """By flow that only other workers have, those of these slices in which its labels wait.

        Those of a flow that no worker has stay pending too, but nothing waits for them.
        """
        held = {}
        for flow in set[str]().union(*self._table.members.values()) - self._flows.keys():
            if own := await asyncio.to_thread(self._index.pending_slices, flow) & slices:
                held[flow] = own
        return held

    async def _index_files(self, slices: Set[int], until: float) -> bool:
        files = await asyncio.to_thread(self._index.new_files, slices)
        until = max(until, time.monotonic() + _TURN_S)  # However long the listing took.
        for file in files:
            try:
                rows = await asyncio.to_thread(self._index.add, file, slices)
            except ServiceError as error:  # One damaged file must not keep out all later labels.
                text = f"labels are missing, as {error}; run: riskstream audit verify"
                IMPAIRMENTS.report("labels_unreadable", "", text, "warning", _UNREADABLE_S)
                continue
            SHARED_WORK["labels",] += rows
            if time.monotonic() > until and file != files[-1]:
                return False
        return True

    async def _report(self, slices: Set[int], done_s: float) -> None:
        stored = self._table.states
        changed = [n for n in slices if self._digests.get(n) != stored[n].digest]
        bad = await asyncio.to_thread(lambda: {n: self._bad_events(n) for n in changed})
        digests = {number: digest_of(content) for number, content in bad.items()}
        held = set[int]().union(*(await self._held(slices)).values())

        def report(states: list[SliceState]) -> None:
            for number in slices:
                if (state := states[number]).owner != self._table.me:
                    continue
                state.digest = digests.get(number, state.digest)
                if number not in held:
                    state.done_s = done_s
                    if state.redo_id == self._redone.get(number):
                        state.redo_from_us = None

        await self._table.change(report, bad)
        self._digests |= digests

    def _bad_events(self, number: int) -> bytes:
        flows = {name: self._index.bad_events(name, number) for name in self._flows}
        return pack_bad_events(flows, self._hasher)

    async def _prepare(self, until: float) -> bool:
        """Indexes the slices that it will own next, and then says that it is ready for them."""
        me = self._table.me
        states = enumerate(self._table.states)
        slices = {
            number for number, state in states if state.next_owner == me and not state.is_ready
        }
        if not slices:
            return True
        if not await self._index_files(slices, until):
            return False

        def declare(states: list[SliceState]) -> None:
            for number in slices:
                states[number].is_ready |= states[number].next_owner == me

        await self._table.change(declare)
        return True


def _held_texts(held: Mapping[str, Set[int]]) -> dict[str, str]:
    return {
        flow: f"labels and declines wait in {len(slices)} slice(s), and are missing from windows, "
        f"as this process's project file lacks the flow '{flow}'; give all workers the same file"
        for flow, slices in held.items()
    }
