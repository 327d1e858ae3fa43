"""The tool `graph`, for live applications."""

import asyncio
import logging
from math import isnan
from pathlib import Path

from riskstream.core.errors import InputError
from riskstream.core.project.sections.evidence_graph import GraphSettings
from riskstream.core.project.sections.evidence_tools import ToolSpec
from riskstream.evidence.graph.diagram import diagram_of
from riskstream.evidence.graph.edges import ImportedEdges
from riskstream.evidence.graph.features import graph_features
from riskstream.evidence.graph.links import Linker
from riskstream.evidence.graph.loss import GraphLoss
from riskstream.evidence.graph.online import OnlineGraph
from riskstream.evidence.tool import Tool, ToolContext, ToolInput, ToolResult

log = logging.getLogger(__name__)


class GraphTool:
    """Adds an application to the graph in Redis, and returns its neighbourhood's features."""

    def __init__(self, settings: GraphSettings, context: ToolContext) -> None:
        assert context.keyspace
        self._settings = settings
        self._project = context.project
        self._linker = Linker(settings, self._project.hash_card)
        self._graph = OnlineGraph(context.keyspace, context.flow, settings)
        self._loss = GraphLoss(context.keyspace, context.flow, settings)
        self._stamp = _stamp(settings.edges)
        self._edges = self._read_edges()

    @property
    def version(self) -> str:
        return f"1+edges.{self._edges.version}" if self._edges.version else "1"

    async def ready(self) -> None:
        """Reloads the file of edges if it has changed. Other applications use the old meanwhile."""
        if (stamp := _stamp(self._settings.edges)) != self._stamp:
            self._stamp = stamp
            try:
                edges = await asyncio.to_thread(self._read_edges)
            except InputError as error:
                log.warning("the graph keeps its earlier edges: %s", error)
            else:
                self._edges = edges if stamp == self._stamp else self._edges

    async def examine(self, case: ToolInput) -> ToolResult:
        application = self._linker.application(case.event_id, case.inputs)
        await self._graph.add([application])
        found = await self._graph.neighbourhood(application, self._edges)
        if problem := await self._loss.check():  # Last, to cover a loss during the walk.
            return ToolResult({}, problem=problem, status="failed")
        values = {n: v for n, v in graph_features(found, self._settings).items() if not isnan(v)}
        return ToolResult(values, diagram_of(found), artifact=found)

    def _read_edges(self) -> ImportedEdges:
        return ImportedEdges(self._project, self._linker, self._settings.edges)


def _stamp(file: Path | None) -> tuple[int, int] | None:
    """Returns a file's modification time and size, which show whether it has changed."""
    try:
        status = file.stat() if file else None
    except OSError:
        return None
    return (status.st_mtime_ns, status.st_size) if status else None


async def open_tool(spec: ToolSpec, context: ToolContext) -> Tool:
    assert isinstance(spec.settings, GraphSettings)
    if spec.name == "graph":
        return await asyncio.to_thread(GraphTool, spec.settings, context)
    from riskstream.evidence.graph.sage_tool import SageTool

    return await SageTool.open(spec.settings, spec.limits, context)
