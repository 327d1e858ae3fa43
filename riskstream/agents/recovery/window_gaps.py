"""Keeping the windows' coverage from claiming history that was lost in a gap."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from riskstream.audit.archive.chain import heads_of
from riskstream.audit.archive.keys import load_keyring
from riskstream.audit.archive.store import Archive, day_of, kind_of
from riskstream.audit.integrity.anchors import anchors_in_kafka
from riskstream.audit.integrity.gaps import Gap, GapLog
from riskstream.audit.positions import unrecorded_gaps
from riskstream.core.errors import ServiceError
from riskstream.core.project.model import Project
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.runtime.pacing import Throttle
from riskstream.core.times import SECOND, now_us
from riskstream.feature_store.coverage import WindowCoverage

_FOLLOW_EVERY_S = 5


class WindowGaps:
    """The gaps that a project's windows may have.

    Events that were lost on a flow's own topics were never counted. Those lost on the audit topic
    were counted, and go missing only when Redis is rebuilt.
    """

    def __init__(self, project: Project, kafka: str, keyspace: Keyspace) -> None:
        self._project = project
        self._kafka = kafka
        self._keyspace = keyspace
        self._gaps: list[Gap] = []
        self._looks = Throttle(_FOLLOW_EVERY_S)
        self._log = GapLog(project)
        self.is_cut_off = False
        """Whether `latest_us` found that the archive lacks its latest audit files."""

    def latest_us(self, since_us: int) -> dict[str, float]:
        """For each flow that a rebuild since then would lack events of, when the last gap was
        found. It blocks.
        """
        archive = Archive(self._project.archive)
        # In the order in which a gap moves, so that none slips from one place to the next unseen.
        gaps = unrecorded_gaps(self._project, self._kafka)
        reports = anchors_in_kafka(self._project, load_keyring(self._project.folder))
        self._gaps = [*reports.gaps, *self._log.read()]
        latest = {head.file for head in heads_of(archive)} | reports.files_since(now_us())
        recent = (name for name in latest if name >= f"audit/day={day_of(since_us)}")
        self.is_cut_off = any(kind_of(n) == "audit" and not archive.has(n) for n in recent)
        found: dict[str, float] = {}
        for gap in sorted(gaps + self._gaps, key=lambda gap: gap.found_at):
            found_us = gap.found_at.timestamp() * SECOND
            for name, flow in self._project.sources.items():
                archived = self._project.topics["stream_events" if flow.stream else "audit"]
                if found_us > since_us and gap.topic in (*flow.topics, archived):
                    found[name] = found_us
        return found

    async def follow(self) -> None:
        """Applies the gaps that have been sealed since the last look."""
        if self._looks.allows():
            with suppress(ServiceError):  # The archiver reports that, and restoring must go on.
                self._gaps = await asyncio.to_thread(self._log.read)
            await self.apply()

    async def apply(self, always: Collection[str] = ()) -> None:
        """Begins a flow's history again, once for each gap in its topics, or if named `always`."""
        for name, flow in self._project.flows.items():
            names = (name, *flow.reads)
            topics = {topic for own in names for topic in self._project.sources[own].topics}
            ids = {gap.id for gap in self._gaps if gap.topic in topics}
            is_named = any(own in always for own in names)
            if ids or is_named:
                await WindowCoverage(self._keyspace, flow, {}).restart(ids, is_named)
