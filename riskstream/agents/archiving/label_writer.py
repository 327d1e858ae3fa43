"""Writing what is known about labelled or declined events to the windows, graph and index."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from riskstream.audit.columns import label_versions
from riskstream.audit.labels.index import ArchivedEvent, BadEvent, LabelIndex, PendingEvent
from riskstream.core.project.archived import as_archived
from riskstream.core.project.model import Flow, Project
from riskstream.core.project.sections.evidence_graph import graph_settings
from riskstream.core.readers.events import Events, customers_of
from riskstream.core.readers.fields.mapping import map_fields
from riskstream.core.readers.labels import BAD
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.watermark import MAX_SKEW_US
from riskstream.feature_store.enricher import Enricher
from riskstream.feature_store.online import OnlineWindows


@dataclass
class LabelWriter:
    """Turns events' labels into marks. Writing an event again does no harm."""

    project: Project
    keyspace: Keyspace
    enrichers: Mapping[str, Enricher]
    index: LabelIndex

    async def write(self, pending: Sequence[PendingEvent]) -> list[int]:
        """Returns the keys of the events that may have become bad, or have ceased to be."""
        keys = []
        for flow in self.project.flows.values():
            if own := [event for event in pending if event.flow == flow.name]:
                keys += await self._apply(flow, own)
        return keys

    async def _apply(self, flow: Flow, pending: Sequence[PendingEvent]) -> list[int]:
        """Writes what is known about one flow's events to the index, the graph and the windows."""
        times_us = np.array([event.time_us for event in pending], np.float64)
        labels = [label for event in pending for label in event.labels]
        rows = (row for row, event in enumerate(pending) for _ in event.labels)
        declined = np.array([event.declined for event in pending])
        versions = label_versions(flow, labels, rows, times_us, declined)
        marks = versions.marks(times_us, flow.labelling.maturity_us)
        # An event that was once called bad may have marks to take back.
        changed = np.union1d(marks.event, versions.event[versions.state == BAD])
        if not len(changed):
            return []
        marks = marks.of_events(changed, len(pending))
        wanted = [pending[n] for n in changed]
        # The loss watch leaves out the same scores, in `ChampionMonitor.observe`.
        drops_fallback_scores = "neighbours" in flow.fallback
        found = await asyncio.to_thread(self.index.read_events, wanted, drops_fallback_scores)
        fields = as_archived(flow).fields.values()
        mapped = map_fields([own.event for own in found], fields, self.project)
        events = Events([own.event_id for own in found], mapped.columns)
        is_bad = versions.states(np.zeros(len(pending), bool), np.inf) == BAD
        bad = {
            pending[n].key: _as_bad(own, pending[n], owner) if is_bad[n] else None
            for n, own, owner in zip(changed, found, customers_of(flow, events), strict=True)
        }
        await asyncio.to_thread(self.index.set_bad, flow.name, bad)
        if settings := graph_settings(flow.evidence):
            from riskstream.evidence.graph.writer import GraphWriter

            graph = GraphWriter(self.project, flow, settings, self.keyspace)
            await graph.set_marks(events, marks)
        if flow.is_counted:
            events, _ = self.enrichers[flow.name].before_windows(events)
            await OnlineWindows(self.keyspace, flow).set_marks(events, marks)
        return list(bad)


def _as_bad(event: ArchivedEvent, pending: PendingEvent, owner: str) -> BadEvent | None:
    """The index's entry. An event from the future is dated by its decision, as drift dates it."""
    bad = event.as_bad(pending, owner)
    if bad and bad.time_us > event.decided_us + MAX_SKEW_US:
        return bad._replace(time_us=event.decided_us)
    return bad
