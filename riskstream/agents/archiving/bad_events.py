"""The bad events of each label slice, as its owner stores them and the drift agent merges them."""

import asyncio
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from itertools import chain
from operator import attrgetter

from msgspec import Struct

from riskstream.agents.archiving.slice_table import SliceTable
from riskstream.audit.labels.index import BadEvent
from riskstream.audit.labels.slices import SLICES
from riskstream.core.codec import pack, unpack
from riskstream.core.privacy import CardHasher
from riskstream.core.runtime.background_lag import BACKGROUND_LAG

_FORMAT = 1
_DIGITS = 16
_STEP = "all slices"


class _StoredBadEvents(Struct):
    flows: dict[str, list[BadEvent]]


def pack_bad_events(flows: Mapping[str, Sequence[BadEvent]], hasher: CardHasher) -> bytes:
    """Customers are only ever counted, so a hash stands for each. It is keyed, as ids are few."""
    hashed = {
        name: [event._replace(owner=hasher.as_written(event.owner)[-_DIGITS:]) for event in events]
        for name, events in flows.items()
    }
    return pack(_StoredBadEvents(hashed), _FORMAT)


def digest_of(content: bytes) -> str:
    return blake2b(content, digest_size=8).hexdigest()


class AllBadEvents:
    """Every slice's bad events, for the drift agent. Its lag is that of the slowest slice."""

    def __init__(self, table: SliceTable) -> None:
        self._table = table
        self._slices: dict[int, tuple[str, _StoredBadEvents]] = {}
        self._merged: dict[str, list[BadEvent]] = {}
        self.is_whole = False
        """Whether every slice has been heard from. With one missing, the loss would seem to
        fall.
        """

    async def refresh(self) -> None:
        BACKGROUND_LAG.begin("labels", _STEP)
        states = self._table.states
        for number, state in enumerate(states):
            known = self._slices.get(number)
            is_new = state.digest and not (known and known[0] == state.digest)
            if is_new and (content := await self._table.bad_events(number)):
                what = "a slice of the bad events in Redis"
                stored = await asyncio.to_thread(unpack, content, _StoredBadEvents, _FORMAT, what)
                self._slices[number] = digest_of(content), stored  # It may be a later one.
                self._merged = {}
        self.is_whole = len(self._slices) == SLICES and all(state.digest for state in states)
        if self.is_whole:
            BACKGROUND_LAG.done_until("labels", min(state.done_s for state in states), _STEP)

    def covers(self, flow: str) -> bool:
        """Whether it is whole, and every slice's owner has this flow in its project file."""
        return self.is_whole and all(flow in own.flows for _, own in self._slices.values())

    def of(self, flow: str) -> list[BadEvent]:
        """A flow's bad events, the latest first."""
        if flow not in self._merged:
            parts = (self._slices[number][1].flows.get(flow, ()) for number in sorted(self._slices))
            events = chain.from_iterable(parts)
            self._merged[flow] = sorted(events, key=attrgetter("time_us"), reverse=True)
        return self._merged[flow]

    def forget(self) -> None:
        """Called once another worker watches drift."""
        BACKGROUND_LAG.end("labels", _STEP)
        self._slices, self._merged, self.is_whole = {}, {}, False
