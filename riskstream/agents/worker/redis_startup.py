"""What a process does in Redis as it starts, or as soon as Redis answers."""

import asyncio
from dataclasses import dataclass

from riskstream.audit.log import AuditLog
from riskstream.core.errors import ServiceError
from riskstream.core.project.model import Flow, Project
from riskstream.core.project.sections.evidence_graph import graph_settings
from riskstream.core.redis.data_loss import DataLossDetector
from riskstream.core.redis.keyspace import Keyspace
from riskstream.evidence.graph.loss import GraphLoss
from riskstream.feature_store.coverage import WindowCoverage
from riskstream.streams.admin import end_offsets


@dataclass
class RedisStartup:
    """Marks a new project's Redis as whole.

    Whether the project is new is asked only once Redis answers. So a Redis that is empty after
    events were decided without it counts as one that lost its data, and is rebuilt.
    """

    project: Project
    kafka: str
    keyspace: Keyspace
    is_done: bool = False

    async def attempt(self) -> None:
        """Does the work unless it is done. While Redis is away, it is left for the next call."""
        if self.is_done:
            return
        try:
            await self.keyspace.command("TIME")
        except ServiceError:  # The heartbeat reports it.
            return
        if await self._is_unused():
            await DataLossDetector(self.keyspace).begin()
        self.is_done = True

    async def _is_unused(self) -> bool:
        """Whether nothing has been decided, and nothing that was backfilled is gone from Redis."""
        project = self.project
        for topic in filter(None, map(project.topics.get, ("audit", "stream_events"))):
            if any(await asyncio.to_thread(end_offsets, self.kafka, topic)):
                return False
        coverages = [WindowCoverage(self.keyspace, flow, {}) for flow in project.flows.values()]
        begun = [await coverage.has_begun() for coverage in coverages]
        try:
            audit_log = AuditLog(project)
            if await asyncio.to_thread(audit_log.has, "audit"):
                return False
            if any(begun) or not await asyncio.to_thread(audit_log.has, "backfill"):
                return True
            backfilled = await asyncio.to_thread(_backfilled, audit_log)
        except ServiceError:  # No trouble with the archive may keep a worker from deciding.
            return False
        has_lost_windows = any(flow.is_counted for flow in backfilled)
        return not has_lost_windows and await self._has_graphs(backfilled)

    async def _has_graphs(self, backfilled: list[Flow]) -> bool:
        """Whether Redis still has these flows' graphs. Filling a graph begins no window."""
        for flow in backfilled:
            settings = graph_settings(flow.evidence)
            if settings and not await GraphLoss(self.keyspace, flow, settings).is_refilled():
                return False
        return True


def _backfilled(audit_log: AuditLog) -> list[Flow]:
    """The flows and streams that have events in an archive with no decision."""
    sources = audit_log.project.sources.values()
    return [flow for flow in sources if audit_log.latest_events(flow.name, 1)]
