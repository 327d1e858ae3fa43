"""Every flow's pipeline in one process, kept on the latest project file that it can run."""

import asyncio
import time
from contextlib import AsyncExitStack, suppress
from functools import partial

from riskstream.agents.periodic import PeriodicTask
from riskstream.agents.serving.flow_server import FlowServer
from riskstream.agents.serving.model_loader import ModelLoader
from riskstream.agents.worker.connections import Connections, create_topics
from riskstream.agents.worker.live_lists import LiveLists
from riskstream.core.addresses import has_several_tritons, triton_pools
from riskstream.core.errors import ServiceError
from riskstream.core.project.model import Project
from riskstream.core.project.watcher import ProjectWatcher
from riskstream.core.runtime.impairments import IMPAIRMENTS
from riskstream.decisions.checks.flow_tests import (
    describe_failures,
    failing_tests,
    require_passing_tests,
)
from riskstream.decisions.monitoring import processes
from riskstream.decisions.monitoring.meter import METER
from riskstream.decisions.monitoring.tallies import RunningProject
from riskstream.decisions.pipeline.stream_counter import StreamCounter
from riskstream.evidence.collector import EvidenceCollector
from riskstream.evidence.tool import ToolContext
from riskstream.feature_store.enricher import Enricher
from riskstream.feature_store.live_tables import LiveTables

_MAY_DIFFER_S = 20
"""How long processes may run different project files before that is an impairment."""


class LiveFlows:
    """The pipelines of a worker or of the HTTP API, and the periodic tasks that keep them current.

    A new version of the project is made ready for every flow before any flow switches to it.
    """

    def __init__(self, project: Project, shared: Connections, resources: AsyncExitStack) -> None:
        self.shared = shared
        self.watcher = ProjectWatcher(project)
        self.servers: dict[str, FlowServer] = {}
        self.collectors: dict[str, EvidenceCollector] = {}
        self.counters: dict[str, StreamCounter] = {}
        self.processes = processes.ProcessList(shared.keyspace)
        self._resources = resources
        self._lists = LiveLists(shared.keyspace)
        resources.push_async_callback(self._lists.close)
        self._loader = ModelLoader(project, resources)
        self._tables = [LiveTables(project, project.sources.values())]
        """The latest last. An earlier one is kept while a flow may still be using it."""
        self._switching = asyncio.Lock()
        self._agreed_at = time.monotonic()
        resources.callback(self._close_tables, keep=0)
        resources.enter_context(METER.tracer.exporting())
        self.periodic_tasks = [
            *shared.periodic_tasks(self.watcher),
            PeriodicTask("process list", self._refresh_processes, processes.EVERY_S),
            PeriodicTask("tables", self._refresh_tables),
            *self._lists.tasks(),
            PeriodicTask("project file", partial(self.watcher.follow, self._adopt), 0.5),
            PeriodicTask("models", self._refresh_models, 1),
            PeriodicTask("models in use", self._mark_in_use, 2),
        ]
        if has_several_tritons(project):
            directory = partial(self._loader.directory.refresh, shared.keyspace)
            self.periodic_tasks.append(PeriodicTask("model directory", directory, 0.5))
            self.periodic_tasks.append(PeriodicTask("routes", self._refresh_routes, 0.25))

    async def start(self) -> None:
        """Starts every flow's pipeline."""
        project = self.watcher.project
        await self._lists.load(project)
        await asyncio.to_thread(_report_failing_tests, project)
        for name, flow in project.flows.items():
            self.servers[name] = await self._open(self._tables[-1].enricher(flow))
        self._use_streams(project)
        METER.running = self._running

    def _use_streams(self, project: Project) -> None:
        for name, stream in project.streams.items():
            enricher = self._tables[-1].enricher(stream, project)
            if name in self.counters:
                self.counters[name].use(enricher)
            else:
                self.counters[name] = StreamCounter(self.shared.keyspace, enricher)

    async def _open(self, enricher: Enricher) -> FlowServer:
        """Starts one flow's pipeline, and its evidence tools unless they are open."""
        project, flow = enricher.project, enricher.flow
        keyspace = self.shared.keyspace
        server = FlowServer(project, flow, keyspace, self._loader)
        await server.start(enricher)
        if self.shared.startup.is_done:
            with suppress(ServiceError):  # It is repeated every few seconds.
                await server.pipeline.report_progress([], [], 0)
        if flow.evidence and flow.name not in self.collectors:
            triton = triton_pools(project).get("online")
            context = ToolContext(project, flow, self._resources, keyspace, triton)
            self.collectors[flow.name] = await EvidenceCollector.open(context, enricher)
        return server

    async def _adopt(self, project: Project) -> None:
        """Switches every flow to this version of the project, and starts the flows that it adds."""
        async with self._switching:
            # 1. Make everything ready. Whatever fails here leaves all flows as they are.
            await asyncio.to_thread(require_passing_tests, project)
            await self._lists.load(project)
            if not self._tables[-1].is_current(project):
                tables = await asyncio.to_thread(LiveTables, project, project.sources.values())
                self._tables.append(tables)
            enricher_of = partial(self._tables[-1].enricher, project=project)
            enrichers = {name: enricher_of(flow) for name, flow in project.flows.items()}
            prepared = {n: await server.prepare(enrichers[n]) for n, server in self.servers.items()}
            new_names = [name for name in project.flows if name not in self.servers]
            if new_names or project.streams.keys() - self.counters.keys():
                await asyncio.to_thread(create_topics, self.shared.kafka, project)
            added = {name: await self._open(enrichers[name]) for name in new_names}
            # 2. Switch.
            self._use_streams(project)
            for name, serving in prepared.items():
                await self.servers[name].switch(serving)
            self.servers.update(added)
            for name in self.collectors.keys() & enrichers.keys():
                self.collectors[name].use(enrichers[name])
            self._close_tables(keep=1)
            IMPAIRMENTS.clear("tests_failing", "")

    def _running(self) -> RunningProject:
        flows = {name: server.running() for name, server in self.servers.items()}
        watcher = self.watcher
        return RunningProject(watcher.version, watcher.refusal, watcher.lists, flows)

    async def _refresh_processes(self) -> None:
        """Reads the heartbeats, and reports it if processes go on running different files."""
        await self.processes.refresh()
        reports = [own.project for own in self.processes.running() if own.project]
        # One that refuses its file reports that itself.
        versions = {report.version for report in reports if not report.refusal}
        if len(versions) <= 1:
            self._agreed_at = time.monotonic()
            IMPAIRMENTS.clear("projects_differ", "")
        elif time.monotonic() - self._agreed_at > _MAY_DIFFER_S:
            text = (
                f"processes run {len(versions)} versions of the project file and its lists; give "
                "them all the same files (the console's Changes page shows what each runs)"
            )
            IMPAIRMENTS.report("projects_differ", "", text, "warning")

    async def _refresh_models(self) -> None:
        async with self._switching:
            for server in self.servers.values():
                await server.refresh()

    async def _mark_in_use(self) -> None:
        await asyncio.gather(*(server.mark_in_use() for server in self.servers.values()))

    async def _refresh_routes(self) -> None:
        await asyncio.gather(*(server.refresh_routes() for server in self.servers.values()))

    async def _refresh_tables(self) -> None:
        for tables in self._tables:
            tables.refresh()

    def _close_tables(self, keep: int) -> None:
        while len(self._tables) > keep:
            self._tables.pop(0).close()


def _report_failing_tests(project: Project) -> None:
    """A process that starts has no earlier policy to keep, so it can only say what fails."""
    if failures := failing_tests(project):
        text = f"the running policy fails its own tests: {describe_failures(failures)}"
        IMPAIRMENTS.report("tests_failing", "", text)
