"""The archiving process's agents and tasks, which are made anew when flows or features change."""

import asyncio
import logging
from contextlib import AsyncExitStack
from functools import partial

from riskstream.agents.agent import BatchAgent
from riskstream.agents.archiving.archivers import (
    AuditArchiver,
    LabelArchiver,
    StreamArchiver,
    poll_interval_s,
)
from riskstream.agents.archiving.bad_events import AllBadEvents
from riskstream.agents.archiving.label_joiner import LabelJoiner
from riskstream.agents.archiving.slice_table import SliceTable
from riskstream.agents.drift.drift_agent import DriftAgent
from riskstream.agents.drift.exchange import ShareExchange
from riskstream.agents.drift.gauges import measure_drift
from riskstream.agents.drift.guardrail import GuardrailAgent
from riskstream.agents.drift.second_opinions import SecondOpinions
from riskstream.agents.periodic import PeriodicTask
from riskstream.agents.recovery.restorer import RedisRestorer
from riskstream.agents.serving.flow_server import check_inputs, deciding_versions
from riskstream.agents.serving.placement import PlacementController
from riskstream.agents.serving.unloader import ModelUnloader
from riskstream.agents.worker.connections import Connections, create_topics
from riskstream.agents.worker.footprint import release_memory, suit_bulk_work
from riskstream.agents.worker.running_agents import AgentGroup, RunningAgents
from riskstream.core.addresses import has_several_tritons, triton_pools
from riskstream.core.project.model import Project
from riskstream.core.project.reloading import has_same_structure
from riskstream.core.project.watcher import ProjectWatcher
from riskstream.core.redis.lease import Lease
from riskstream.core.times import SECOND
from riskstream.decisions.checks.flow_tests import require_passing_tests
from riskstream.decisions.monitoring.meter import METER
from riskstream.decisions.monitoring.tallies import RunningProject
from riskstream.feature_store.live_tables import LiveTables
from riskstream.inference.registry.store import ModelRegistry
from riskstream.inference.servers.pool import open_pool

log = logging.getLogger(__name__)


class ArchivingProcess:
    """Runs the archivers and the label joiner, and for the lease's holder restoring and drift.

    They read the policy from the watcher as they go. For any other change they are drained and
    replaced, and go on from their committed offsets and checkpoints, as after a restart.
    """

    _group: AgentGroup
    _tables: LiveTables

    def __init__(
        self,
        project: Project,
        shared: Connections,
        resources: AsyncExitStack,
        running: RunningAgents,
    ) -> None:
        self._shared = shared
        self._running = running
        self._watcher = ProjectWatcher(project)
        self._lease = Lease(shared.keyspace)
        self._slices = SliceTable(shared.keyspace, self._lease)
        self._resources = AsyncExitStack()
        """Those of the present group."""
        resources.push_async_callback(self._lease.release)
        resources.push_async_callback(self._slices.leave)
        resources.push_async_callback(self._close)

    async def start(self) -> None:
        suit_bulk_work()
        watcher = self._watcher
        project = watcher.project
        self._tables = await _open_tables(project, self._resources)
        agents, tasks = await self._assemble(project, self._tables, self._resources)
        self._group = self._running.start(project, agents, tasks)
        METER.running = lambda: RunningProject(watcher.version, watcher.refusal)
        lasting = [
            *self._shared.periodic_tasks(watcher),
            # This renews the lease too, also during a long piece of work.
            PeriodicTask("lease", self._slices.renew, 1),
            PeriodicTask("releasing memory", release_memory, 5),
            PeriodicTask("project file", partial(watcher.follow, self._adopt), 0.5),
        ]
        self._running.start(project, [], lasting)

    async def _adopt(self, project: Project) -> None:
        await asyncio.to_thread(require_passing_tests, project)
        if has_same_structure(self._watcher.project, project) and self._tables.is_current(project):
            return
        await asyncio.to_thread(_check_models, project)
        async with AsyncExitStack() as resources:
            if project.streams:
                await asyncio.to_thread(create_topics, self._shared.kafka, project)
            tables = await _open_tables(project, resources)
            agents, tasks = await self._assemble(project, tables, resources)
            log.info("the project has changed; draining the archiving agents to replace them")
            await self._group.wind_down()
            await self._running.remove(self._group)
            try:
                await self._resources.aclose()
            finally:  # Whatever became of the old agents, the process must not be left with none.
                self._resources = resources.pop_all()
                self._tables = tables
                self._group = self._running.start(project, agents, tasks)

    async def _close(self) -> None:
        await self._resources.aclose()

    async def _assemble(
        self, project: Project, tables: LiveTables, resources: AsyncExitStack
    ) -> tuple[list[BatchAgent], list[PeriodicTask]]:
        """The agents and tasks for one version of the project. Nothing is started."""
        kafka, keyspace = self._shared.kafka, self._shared.keyspace
        publisher = self._shared.publisher
        watcher, lease = self._watcher, self._lease

        async def refresh_tables() -> None:
            tables.refresh()

        enrichers = {name: tables.enricher(flow) for name, flow in project.sources.items()}
        joiner = LabelJoiner(project, keyspace, self._slices, enrichers)
        bad = AllBadEvents(self._slices)
        exchange = ShareExchange(project, keyspace, SecondOpinions(lambda: watcher.project))
        drift = DriftAgent(watcher, kafka, keyspace, lease, publisher, bad, exchange)
        resources.push_async_callback(drift.close)
        start_up = self._shared.startup.attempt
        restorer = RedisRestorer(
            project, kafka, keyspace, lease, enrichers, joiner.redo, drift.screening, start_up
        )
        resources.callback(restorer.close)
        tasks = [
            PeriodicTask("labels", joiner.catch_up, min(project.archive_every_us / SECOND, 5)),
            PeriodicTask("restoring", restorer.tick, 0.5),
            PeriodicTask("drift", drift.tick, poll_interval_s(project)),
            PeriodicTask("drift's metrics", partial(measure_drift, drift, keyspace), 1),
            PeriodicTask("guardrail", GuardrailAgent(watcher, lease).tick, 2),
            PeriodicTask("unloading", ModelUnloader(project, keyspace, drift, resources).sweep, 3),
        ]
        if project.tables:
            tasks.append(PeriodicTask("tables", refresh_tables))
        if has_several_tritons(project):
            opening = open_pool(triton_pools(project)["online"], project.name, project.triton)
            pool = await resources.enter_async_context(opening)
            placement = PlacementController(lambda: watcher.project, pool, keyspace, lease)
            # Less often than Triton reads the GPUs, so that a round sees what the last one did.
            tasks.append(PeriodicTask("placing", placement.tick, 3))
        audit = AuditArchiver(kafka, project, publisher)
        audit.pass_on = exchange.offer
        others = [LabelArchiver, *[StreamArchiver] * bool(project.streams)]
        return [audit, *(own(kafka, project, publisher) for own in others)], tasks


async def _open_tables(project: Project, resources: AsyncExitStack) -> LiveTables:
    tables = await asyncio.to_thread(LiveTables, project, project.sources.values())
    resources.callback(tables.close)
    return tables


def _check_models(project: Project) -> None:
    """Refuses what the deciding processes do, so that labels go to the windows that they read."""
    for flow in project.flows.values():
        registry = ModelRegistry(project, flow)
        for version in filter(None, deciding_versions(registry.journal.state())):
            check_inputs(registry.manifest(version), flow)
