"""Applying refunds, challenge results and verdicts to the logs in Redis.

A revision names only its event's id. So an event that can be revised leaves a record under that id,
with its rows in the logs, and each revision is added to the same record. Whichever comes second
rewrites the event's versions from the whole record, so neither order nor repeats matter.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from hashlib import blake2b
from pathlib import Path

import msgspec
import numpy as np

from riskstream.core.columns import Integers, Mask, factorize
from riskstream.core.project.windows import Series
from riskstream.core.readers.events import Events
from riskstream.core.readers.labels import UNKNOWN
from riskstream.core.readers.related import Revision, Revisions
from riskstream.core.records import OUTCOMES
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.redis.lua import LuaScript
from riskstream.feature_store.logs import ScriptCall, SeriesLogs, mark
from riskstream.feature_store.series import written_rows
from riskstream.feature_store.slots import GIVEN, ROW
from riskstream.feature_store.versions import DecidedValue, Version, versions_of

_SCRIPT = LuaScript(Path(__file__).with_name("revisions.lua"))
_APPROVE = OUTCOMES.index("approve")
_NOTED_AT_ONCE, _REWRITTEN_AT_ONCE = 500, 20


class _Original(msgspec.Struct, array_like=True, tag="e", gc=False):
    """An event as it was decided. None stands for a missing number."""

    time_us: float
    outcome: int
    amount: float | None
    rows: dict[str, tuple[bytes, float]]
    """By series, the digest of its entity and its value."""


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(_Original | Revision).decode_lines


class RevisionStore:
    """The records of one flow's events that can be revised. With no such series it does nothing."""

    def __init__(self, keyspace: Keyspace, deferred: Sequence[SeriesLogs]) -> None:
        self._keyspace = keyspace
        self._logs = [logs for logs in deferred if logs.series.is_net or logs.series.is_settled]

    async def are_waiting(self, events: Events) -> Mask:
        """Which of these events have a record already."""
        found = await self._exchange(events.digests, [b""] * len(events))
        return np.array([digest in found for digest in events.digests], bool)

    async def note(self, revisions: Revisions) -> None:
        # A call adds one line to a record, so an event's second revision goes in the next.
        while revisions and self._logs:
            firsts = dict[str, Revision]()
            revisions = [(id_, r) for id_, r in revisions if firsts.setdefault(id_, r) != r]
            await self._add(Events(list(firsts), {}).digests, list(firsts.values()))

    async def note_events(self, events: Events, outcomes: Integers) -> None:
        """Records those of these newly counted events that a revision could change."""
        if not any(logs.series.is_net for logs in self._logs):
            others = np.flatnonzero(outcomes != _APPROVE)  # A decline can be overridden too.
            events, outcomes = events.take(others), outcomes[others]
        if not self._logs or not len(events):
            return
        amounts = events.columns.get("amount", np.full(len(events), np.nan))
        columns = (events.columns["time"], outcomes, amounts)
        originals = [
            _Original(time_us, outcome, amount, {})
            for time_us, outcome, amount in zip(*(c.tolist() for c in columns), strict=True)
        ]
        for logs in self._logs:
            rows = written_rows(logs.series, events)
            digests = logs.digests(rows.names)
            for own, entity, value in zip(
                originals, rows.entity.tolist(), rows.value.tolist(), strict=True
            ):
                if entity >= 0 and not math.isnan(value):
                    own.rows[logs.series.id] = digests[entity], value
        await self._add(events.digests, originals)

    async def _add(self, digests: Sequence[bytes], items: Sequence[_Original | Revision]) -> None:
        records = await self._exchange(digests, [_encode(item) + b"\n" for item in items])
        # Another worker may add to a record meanwhile, and write its versions before these.
        while records := {digest: own for digest, own in records.items() if b'["e"' in own}:
            known = list(records.items())
            for start in range(0, len(known), _REWRITTEN_AT_ONCE):
                part = dict(known[start : start + _REWRITTEN_AT_ONCE])
                pairs = [pair for logs in self._logs for pair in _revising_calls(logs, part)]
                await mark(self._keyspace, [own for _, own in pairs], [own for own, _ in pairs])
            latest = await self._exchange(list(records), [b""] * len(records))
            records = {digest: own for digest, own in latest.items() if own != records[digest]}

    async def _exchange(
        self, digests: Sequence[bytes], lines: Sequence[bytes]
    ) -> dict[bytes, bytes]:
        """Adds a line to each record, and returns the records that have others."""
        if not self._logs:
            return {}
        ttl_ms = max(logs.feed.kept_us for logs in self._logs) // 1000
        keys = self._keyspace.keys(f"revisions-1:{self._logs[0].feed.reader}", digests)
        groups = [
            group[start : start + _NOTED_AT_ONCE]
            for group in self._keyspace.groups(digests)
            for start in range(0, len(group), _NOTED_AT_ONCE)
        ]
        requests = [
            ([keys[n] for n in group], [b"%d" % ttl_ms, *(lines[n] for n in group)])
            for group in groups
        ]
        replies = zip(groups, await self._keyspace.run(_SCRIPT, requests), strict=True)
        return {digests[group[place]]: record for group, own in replies for place, record in own}


def _revising_calls(
    logs: SeriesLogs, records: Mapping[bytes, bytes]
) -> list[tuple[ScriptCall, ScriptCall]]:
    """The calls, for rows and for marks, that make one series' logs hold what these records say."""
    rows, marks = [], []
    for digest, record in records.items():
        items = _decode(record)
        originals = [item for item in items if isinstance(item, _Original)]
        firsts = dict[str, Revision]()
        revisions = [
            r for r in items if isinstance(r, Revision) and firsts.setdefault(r.id, r) is r
        ]
        found = next((own for own in originals if logs.series.id in own.rows), None)
        if not found or not revisions:
            continue
        entity, value = found.rows[logs.series.id]
        amount = math.nan if found.amount is None else found.amount
        event = DecidedValue(found.time_us, found.outcome, amount, value)
        for id_, version, counts in _version_rows(logs.series, digest, event, revisions):
            if counts:
                rows.append((entity, (id_, event.time_us, version.value)))
            states = version.marks(event.time_us) if counts else [(event.time_us, UNKNOWN)]
            for known_us, state in ((0, 0), *states):  # State 0 clears the earlier marks.
                marks.append((entity, (id_, event.time_us, known_us, -1 - state)))
    calls, marking = (_calls(logs, *own) for own in ((rows, GIVEN), (marks, ROW)))
    return list(zip(calls, marking, strict=True))


def _version_rows(
    series: Series, digest: bytes, event: DecidedValue, revisions: Sequence[Revision]
) -> Iterator[tuple[int, Version, bool]]:
    """Each row that the event has had in a log: its id, its version, and whether it still counts.

    A revision that arrives after a later one replaces versions that have been written.
    """

    def by_id(known: Sequence[Revision]) -> dict[bytes, Version]:
        first, *later = versions_of(series, event, known)
        named = {
            blake2b(digest + _encode((own.from_us, own.value)), digest_size=8).digest(): own
            for own in later
            if not math.isnan(own.value)
        }
        return {digest[:8]: first, **named}

    present, replaced = by_id(revisions), dict[bytes, Version]()
    latest_us = -math.inf
    for place, revision in enumerate(revisions):
        if max(revision.known_us, event.time_us + 1) <= latest_us:
            replaced |= by_id(revisions[:place])
        latest_us = max(latest_us, revision.known_us, event.time_us + 1)
    for id_, version in (replaced | present).items():
        yield int.from_bytes(id_, "little"), version, id_ in present


def _calls(
    logs: SeriesLogs, rows: Sequence[tuple[bytes, tuple[float, ...]]], layout: np.dtype
) -> list[ScriptCall]:
    entity, digests = factorize([digest for digest, _ in rows])
    order = np.argsort(entity, kind="stable")
    return logs.calls(digests, entity[order], np.array([row for _, row in rows], layout)[order])
