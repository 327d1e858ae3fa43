"""Restoring what Redis missed or lost, from the audit topic and the archive."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC

import msgspec
import numpy as np

from riskstream.agents.recovery.lost_graphs import note_lost_graphs, report_lost_graphs
from riskstream.agents.recovery.screening import Screening
from riskstream.agents.recovery.window_gaps import WindowGaps
from riskstream.audit.archive.store import day_of
from riskstream.audit.log import AuditLog, read_audit
from riskstream.core.columns import Mask
from riskstream.core.project.archived import ID, as_archived
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.events import Events
from riskstream.core.readers.fields.mapping import Document, map_fields
from riskstream.core.readers.related import DECIDED, StreamEvent, recorded_outcomes
from riskstream.core.records import Audit
from riskstream.core.redis.data_loss import DataLossDetector, LossMarker
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.redis.lease import Lease
from riskstream.core.times import DAY, MINUTE, SECOND, format_time, now_us, parse_moment
from riskstream.core.watermark import QUORUM
from riskstream.decisions.ledger.store import Ledger
from riskstream.decisions.pipeline.decider import INVALID_EVENT, mapping_hash
from riskstream.decisions.pipeline.render import entry_from_audit
from riskstream.decisions.pipeline.unrecorded import AT_ONCE, DecidedEvents, record_late
from riskstream.feature_store.coverage import WindowCoverage
from riskstream.feature_store.enricher import Enricher
from riskstream.feature_store.online import OnlineWindows
from riskstream.streams.admin import end_offsets
from riskstream.streams.group_offsets import GroupOffsets, beginning_offsets
from riskstream.streams.groups import archive_group
from riskstream.streams.merged_reader import MergedReader, offsets_at

log = logging.getLogger(__name__)
_CLOCK_SLACK_US = 5 * SECOND
_READ_ON_S = 3
"""How long it goes on reading after a record that was due, as more tend to follow."""
_UNRECORDED = b'"recorded":false'
_DECIDED_AT = b'"decided_at":"'


@dataclass
class RedisRestorer:
    """Follows the audit topic, and writes to the ledger and the windows whatever Redis may lack.

    That is what was decided without Redis, or before a loss of data was noticed. Writing it again
    does no harm if it is there. After a total loss, the windows are first rebuilt from the archive.
    How far it has come is noted in Redis, and only the lease's holder does any of this.
    """

    project: Project
    kafka: str
    keyspace: Keyspace
    lease: Lease
    enrichers: Mapping[str, Enricher]
    relabel: Callable[[float, bool], Awaitable[None]]
    """Has the labels from a moment on written to Redis again, and waits for that if told to."""
    screening: Screening
    """While this shows that no record is due, the topic is not read."""
    start_up: Callable[[], Awaitable[None]]
    """Marks a new project's Redis as whole. Until then it looks like one that was emptied."""

    def __post_init__(self) -> None:
        self._detector = DataLossDetector(self.keyspace)
        self._reader: MergedReader | None = None
        self._offsets: dict[int, int] | None = None
        self._read_until = 0.0
        self._markers: list[LossMarker] = []
        self._state = "whole"
        """What Redis has lost: nothing ("whole"), its last writes ("tail"), or "all"."""
        self._relabel_from_us = np.inf
        self._earliest_us: dict[str, np.ndarray] = {}
        self._gaps = WindowGaps(self.project, self.kafka, self.keyspace)
        self._gap_us: dict[str, float] = {}
        """For each flow whose rebuilt windows lack events, a time by which those were decided."""

    async def tick(self) -> None:
        try:
            if not await self.lease.hold() or not await self._catch_up():
                self.close()
        except Exception:
            self.close()
            raise

    def close(self) -> None:
        self._offsets = None
        self._close_reader()

    def _close_reader(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None

    async def _catch_up(self) -> bool:
        """Restores what has come since the last tick. False if it must start afresh."""
        if self._offsets is None:
            self._offsets = await self._begin()
        self._offsets = await self._restore_from(self._offsets)
        if self._state != "whole" and self._reader and self._reader.is_behind:
            return True
        if self._relabel_from_us < np.inf:
            # Only a loss is worth the wait, in which no unrecorded decision is restored.
            await self.relabel(self._relabel_from_us, self._state != "whole")
            self._relabel_from_us = np.inf
        if self._state == "all":
            await self._gaps.apply(always=self._gap_us)
            for name, times_us in self._earliest_us.items():
                coverage = WindowCoverage(self.keyspace, self.project.sources[name], {})
                await coverage.extend_back(times_us[-1], now_us() + DAY)
        if not await self._detector.advance(self._markers, self._offsets):
            return False
        if self._state != "whole":
            log.info("Redis is whole again")
        self._state = "whole"
        await self._gaps.follow()
        await report_lost_graphs(self.project, self.keyspace)
        return True

    async def _restore_from(self, offsets: dict[int, int]) -> dict[int, int]:
        """Writes back the records that are due. Returns the offsets to go on from."""
        until_us = max(marker.lost_us for marker in self._markers) + _CLOCK_SLACK_US
        skipped = self.screening.skip(offsets, until_us)
        if skipped is not None and self._state == "whole" and time.monotonic() > self._read_until:
            self._close_reader()
            return skipped
        if not self._reader:
            topic = self.project.topics["audit"]
            self._reader = await asyncio.to_thread(MergedReader, self.kafka, topic, offsets)
            self._read_until = time.monotonic() + _READ_ON_S
        reader, until = self._reader, format_time(until_us).encode()
        async for values in reader.batches():
            if due := [value for value in values if value and _is_due(value, until)]:
                await self._restore(due)
                self._read_until = time.monotonic() + _READ_ON_S
        return dict(reader.offsets)

    async def _begin(self) -> dict[int, int]:
        """Finds out what Redis has lost, and where on the audit topic restoring must begin."""
        await self.start_up()
        markers = self._markers = await self._detector.inspect()
        states = {marker.state for marker in markers}
        topic = self.project.topics["audit"]
        self._state = next((state for state in ("all", "tail") if state in states), "whole")
        self._earliest_us = {}
        known = set.intersection(*(set(marker.offsets) for marker in markers))
        offsets = {n: min(marker.offsets[n] for marker in markers) for n in known}
        if self._state == "tail" and await asyncio.to_thread(self._has_expired, offsets):
            self._state = "all"  # What it may have lost is only in the archive, if anywhere.
        if self._state != "whole":
            self._relabel_from_us = min(marker.at_us for marker in markers) - MINUTE
        if self._state == "tail":
            log.warning("Redis has restarted; writing again what it may have lost")
            since_us = self._relabel_from_us
            await self._restore_related(
                await asyncio.to_thread(self._stream_offsets, since_us), since_us
            )
        if self._state == "all":
            log.warning(
                "Redis has lost its data; rebuilding it from the archive and the audit topic"
            )
            await note_lost_graphs(self.project, self.keyspace)
            unarchived = await asyncio.to_thread(self._stream_offsets, None)
            archived = await self._replay_archive()
            await self._restore_related(unarchived, self._rebuilt_since_us())
            if self._gaps.is_cut_off and await asyncio.to_thread(self._has_expired, archived):
                log.warning("the archive's latest files are missing; the windows lack their events")
                self._forget_earlier_history()
            first_us = now_us() - self.project.ledger_retention_us
            recent = await asyncio.to_thread(offsets_at, self.kafka, topic, first_us)
            offsets = {n: min(end, recent.get(n, end)) for n, end in archived.items()}
        return offsets

    def _stream_offsets(self, since_us: float | None) -> dict[int, int]:
        """Where the streams' events since then begin, or else those that are not archived."""
        if not (topic := self.project.topics.get("stream_events")):
            return {}
        if since_us is not None:
            ends = dict(enumerate(end_offsets(self.kafka, topic)))
            return ends | offsets_at(self.kafka, topic, int(since_us))
        group = GroupOffsets(self.kafka, archive_group(self.project, "stream_events"), topic)
        return {n: max(at.committed or 0, at.beginning) for n, at in group.positions().items()}

    async def _restore_related(self, stream_offsets: dict[int, int], since_us: float) -> None:
        """Counts the streams' events from these offsets on, and applies the verdicts since then."""
        if topic := self.project.topics.get("stream_events"):
            opening = asyncio.to_thread(MergedReader, self.kafka, topic, stream_offsets)
            with closing(await opening) as reader:
                while reader.is_behind:
                    await self._count_streams(reader.poll())
                    await asyncio.sleep(0.005)
        verdicts = AuditLog(self.project).verdicts
        for flow in self.project.flows.values():
            if any(series.is_settled for series in flow.windows):
                revisions = await asyncio.to_thread(verdicts.revisions, flow.name, day_of(since_us))
                await OnlineWindows(self.keyspace, flow).revise(revisions)

    async def _count_streams(self, records: Sequence[bytes | None]) -> None:
        by_stream: dict[str, list[Document]] = defaultdict(list)
        for record in records:
            with suppress(ValueError):  # The archiver makes a dead letter of it.
                own = msgspec.json.decode(record or b"", type=StreamEvent)
                by_stream[own.stream].append(own.event | {ID: own.event_id})
        for name in by_stream.keys() & self.project.streams.keys():
            stream = self.project.streams[name]
            await self._count(stream, events := self._first_events(stream, by_stream[name]))
            if name not in self._gap_us:
                self._note_times(stream, events)

    def _rebuilt_since_us(self) -> int:
        """Keys that nothing has written to since then would have expired anyway."""
        kept_us = max((flow.kept_us for flow in self.project.sources.values()), default=0)
        return now_us() - kept_us - DAY

    def _has_expired(self, offsets: Mapping[int, int]) -> bool:
        """Whether the audit topic begins after these offsets."""
        beginnings = beginning_offsets(self.kafka, self.project.topics["audit"])
        return any(offsets.get(n, 0) < beginning for n, beginning in beginnings.items())

    async def _replay_archive(self) -> dict[int, int]:
        """Counts the archived events into the windows. Returns the offsets where the
        archive ends.
        """
        flows = {name: flow for name, flow in self.project.sources.items() if flow.is_counted}
        since_us = self._rebuilt_since_us()
        self._gap_us = await asyncio.to_thread(self._gaps.latest_us, since_us)
        files = AuditLog(self.project).events_since(flows, since_us)
        ends: dict[int, int] = {}
        while file := await asyncio.to_thread(next, files, None):
            if file.decided_us is None:
                self._forget_earlier_history()
                continue
            for name, documents in file.by_flow.items():
                events = await asyncio.to_thread(self._first_events, flows[name], documents)
                await self._count(flows[name], events)
                if file.decided_us > self._gap_us.get(name, -1):
                    self._note_times(flows[name], events)
            ends |= {n: max(ends.get(n, 0), last + 1) for n, last in file.last_offsets.items()}
        return ends

    def _forget_earlier_history(self) -> None:
        """Notes that events are missing here, so that the windows are complete only from now on."""
        self._earliest_us = {}
        names = (name for name, flow in self.project.sources.items() if flow.is_counted)
        self._gap_us = {name: self._gap_us.get(name, 0) for name in names}

    def _first_events(self, flow: Flow, documents: list[Document]) -> Events:
        firsts: dict[str, Document] = {}
        for document in documents:
            firsts.setdefault(document[ID], document)
        events, is_readable = self._events(flow, list(firsts), list(firsts.values()))
        events = events.with_columns(recorded_outcomes(flow, list(firsts.values())))
        return events.take(np.flatnonzero(is_readable))

    def _events(
        self, flow: Flow, ids: list[str], documents: Sequence[Document]
    ) -> tuple[Events, Mask]:
        """Maps archived events as the flow does today, and says which of them it can use."""
        mapped = map_fields(documents, as_archived(flow).fields.values(), self.project)
        events, faults = self.enrichers[flow.name].before_windows(Events(ids, mapped.columns))
        return events, ~np.isin(np.arange(len(ids)), list(faults | mapped.faults))

    async def _count(self, flow: Flow, events: Events) -> None:
        windows = OnlineWindows(self.keyspace, flow).for_filling()
        for start in range(0, len(events), AT_ONCE):
            await windows.add(events.take(np.arange(start, min(start + AT_ONCE, len(events)))))

    def _note_times(self, flow: Flow, events: Events) -> None:
        """Keeps the earliest few times, from which the windows' history will count as complete."""
        if flow.is_counted and len(events):
            times_us = np.append(self._earliest_us.get(flow.name, []), events.columns["time"])
            self._earliest_us[flow.name] = np.unique(times_us)[:QUORUM]

    async def _restore(self, values: Sequence[bytes]) -> None:
        """Writes back the first decision of each event among these audit records."""
        by_flow: dict[str, dict[str, Audit]] = defaultdict(dict)
        for audit in filter(None, map(read_audit, values)):
            try:
                decided_us = parse_moment(audit.decision.decided_at, UTC)
                bytes.fromhex(audit.decision.decision_id)
            except ValueError:  # No worker wrote this record.
                continue
            by_flow[audit.decision.flow].setdefault(audit.decision.event_id, audit)
            if not audit.decision.recorded:  # Its label may have come before it was counted.
                self._relabel_from_us = min(self._relabel_from_us, decided_us - _CLOCK_SLACK_US)
        for name in by_flow.keys() & self.project.flows.keys():
            audits = list(by_flow[name].values())
            for start in range(0, len(audits), AT_ONCE):
                await self._write_back(self.project.flows[name], audits[start : start + AT_ONCE])

    async def _write_back(self, flow: Flow, audits: Sequence[Audit]) -> None:
        """Counts events into the windows, and puts those within its retention in the ledger."""
        ids = [a.decision.event_id for a in audits]
        retention_us = self.project.ledger_retention_us
        events, is_valid = self._events(flow, ids, [audit.event for audit in audits])
        is_valid &= np.array([audit.tier_cause != INVALID_EVENT for audit in audits])
        ledger = Ledger(self.keyspace, flow.name, retention_us)
        mapping = mapping_hash(self.project, flow)
        entries = [entry_from_audit(audit, mapping, ledger.contexts) for audit in audits]
        events = events.with_columns({DECIDED: np.array([entry.outcome for entry in entries])})
        is_recent = np.array([entry.decided_us > now_us() - retention_us for entry in entries])
        await self._count(flow, events.take(np.flatnonzero(is_valid & ~is_recent)))
        gap_us = self._gap_us.get(flow.name, -1)
        is_after_gap = np.array([entry.decided_us > gap_us for entry in entries])
        self._note_times(flow, events.take(np.flatnonzero(is_valid & is_after_gap)))
        if rows := np.flatnonzero(is_recent).tolist():
            decided = DecidedEvents(events.take(rows), [entries[n] for n in rows], is_valid[rows])
            await record_late(ledger, OnlineWindows(self.keyspace, flow), decided)


def _is_due(record: bytes, until: bytes) -> bool:
    """Whether a record was decided without Redis, or no later than `until`.

    It looks only at the bytes, as nearly all records are not due. Times sort as their texts do.
    """
    start = record.find(_DECIDED_AT) + len(_DECIDED_AT)
    return record[start : start + len(until)] <= until or _UNRECORDED in record
