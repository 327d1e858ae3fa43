"""Writes past applications, and labels that come later, to the graph in Redis."""

import numpy as np

from riskstream.core.columns import Columns
from riskstream.core.project.model import Flow, Project
from riskstream.core.project.sections.evidence_graph import GraphSettings
from riskstream.core.project.sections.evidence_tools import SOURCE
from riskstream.core.readers.events import Events
from riskstream.core.readers.history import LabelledHistory
from riskstream.core.readers.labels import BAD, LabelMarks
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.runtime.telemetry import note, progress, warn
from riskstream.core.times import format_time
from riskstream.evidence.graph.edges import ImportedEdges
from riskstream.evidence.graph.links import Linker
from riskstream.evidence.graph.loss import GraphLoss
from riskstream.evidence.graph.online import OnlineGraph

_BATCH = 1000


class GraphWriter:
    """Updates a flow's graph in Redis, for backfills and for the label agent."""

    def __init__(
        self, project: Project, flow: Flow, settings: GraphSettings, keyspace: Keyspace
    ) -> None:
        self._project = project
        self._flow = flow
        self._settings = settings
        self._linker = Linker(settings, project.hash_card)
        self._graph = OnlineGraph(keyspace, flow, settings)
        self._loss = GraphLoss(keyspace, flow, settings)

    async def set_marks(self, events: Events, marks: LabelMarks) -> None:
        """Replaces what the graph knows of these applications' labels.

        An event with no time is one that the archive no longer has, and is left out.
        """
        rows = np.flatnonzero(~np.isnan(events.columns["time"]))
        applications = list(self._linker.applications(events.take(rows)))
        await self._graph.set_marks(applications, marks.of_events(rows, len(events)))

    async def backfill(self, history: LabelledHistory, latest_us: float) -> int:
        """Adds the applications that the graph's retention covers, and returns their number."""
        names = {name for own in self._settings.links.values() for name in own}
        if lost := sorted(n.removeprefix(SOURCE) for n in names - history.events.columns.keys()):
            warn(f"an archive keeps no {', '.join(lost)}; for those links, backfill from a file")
        rows = np.flatnonzero(history.times_us >= latest_us - self._graph.retention_us)
        absent = set(self._settings.links)
        with progress("Filling the graph", len(rows)) as advance:
            for part in np.split(rows, range(_BATCH, len(rows), _BATCH)):
                applications = list(self._linker.applications(history.events.take(part)))
                await self._graph.add(applications)
                absent -= {link.kind for own in applications for link in own.links}
                advance(len(part))
        await self._mark_bad(history, float(history.times_us[rows[0]]))
        if await self._loss.is_noted():
            await self._end_loss(lost or sorted(absent), history.times_us[rows[0]], latest_us)
        elif not lost:
            await self._loss.clear()
        return len(rows)

    async def _end_loss(self, lacking: list[str], first_us: float, last_us: float) -> None:
        """Has a lost graph used again, unless the backfill was lacking some kinds of link."""
        if lacking:
            warn(
                f"the graph still counts as lost, as these applications have no "
                f"{', '.join(lacking)}; to go on without, run: "
                f"riskstream graph accept-loss {self._flow.name}"
            )
            return
        await self._loss.clear()
        note(
            f"The lost graph is in use again, with the applications from {format_time(first_us)} "
            f"to {format_time(last_us)}. If others were made before the loss, backfill those too."
        )

    async def replay(self, history: LabelledHistory) -> Columns:
        """Feeds a history through Redis, and returns the outputs that the live tool would give."""
        from riskstream.evidence.graph.offline import columns_of

        edges = ImportedEdges(self._project, self._linker, self._settings.edges)
        found = []
        applications = list(self._linker.applications(history.events))
        marks = history.versions.in_effect()
        starts = np.searchsorted(marks.event, np.arange(len(applications) + 1))
        for row, application in enumerate(applications):
            await self._graph.add([application])
            found.append(await self._graph.neighbourhood(application, edges))
            own = marks.take(np.arange(*starts[row : row + 2]))
            if BAD in own.state:
                own = LabelMarks(own.event - row, own.known_us, own.state)
                await self._graph.set_marks([application], own)
        return columns_of(self._project, self._flow, found)

    async def _mark_bad(self, history: LabelledHistory, from_us: float) -> None:
        """Writes the labels of the applications that were ever bad.

        It leaves the others alone, as Redis may know of labels that the history lacks.
        """
        versions = history.versions
        rows = np.unique(versions.event[versions.state == BAD])
        rows = rows[history.times_us[rows] >= from_us]
        marks = versions.in_effect().of_events(rows, len(history.events))
        await self.set_marks(history.events.take(rows), marks)
