"""Putting together a worker's agents and periodic tasks, and again when the project changes."""

import asyncio
import logging
from contextlib import AsyncExitStack
from dataclasses import dataclass

from riskstream.agents.agent import BatchAgent
from riskstream.agents.deciding.evidence_agent import EvidenceAgent
from riskstream.agents.deciding.flow_agent import FlowAgent
from riskstream.agents.deciding.stream_agent import StreamAgent
from riskstream.agents.periodic import PeriodicTask
from riskstream.agents.worker.cluster_watch import ClusterWatch
from riskstream.agents.worker.connections import connect
from riskstream.agents.worker.live_flows import LiveFlows
from riskstream.agents.worker.running_agents import AgentGroup, RunningAgents
from riskstream.core.errors import RiskstreamError
from riskstream.core.project.model import Flow, Project
from riskstream.core.runtime.impairments import IMPAIRMENTS
from riskstream.core.runtime.pacing import Throttle
from riskstream.core.times import format_time
from riskstream.decisions.monitoring.tallies import ProcessRole
from riskstream.streams.admin import start_group_at
from riskstream.streams.groups import flow_group

log = logging.getLogger(__name__)
_RETRY_S = 10


async def connect_flows(
    project: Project, resources: AsyncExitStack, role: ProcessRole
) -> LiveFlows:
    """Starts every flow's pipeline, for a worker or for the HTTP API."""
    flows = LiveFlows(project, await connect(project, role, resources), resources)
    await flows.start()
    return flows


async def start_deciding(
    project: Project, resources: AsyncExitStack, running: RunningAgents
) -> None:
    """Starts what the deciding process runs: an agent for each flow, its evidence, and each
    stream.
    """
    flows = await connect_flows(project, resources, "worker")
    agents = [agent for flow in project.sources.values() for agent in await _agents_of(flows, flow)]
    added = _AddedFlows(flows, running, frozenset(project.sources))
    running.start(project, agents)
    tasks = [
        *flows.periodic_tasks,
        PeriodicTask("added flows", added.keep_reading, 0.5),
        ClusterWatch(flows.shared.kafka, flows.watcher).task(),
    ]
    running.start(project, [], tasks)


async def start_archiving(
    project: Project, resources: AsyncExitStack, running: RunningAgents
) -> None:
    """Starts what the archiving process runs: the archivers, and the lease holder's tasks."""
    # Imported here, so that a process that only decides loads none of the statistics.
    from riskstream.agents.worker.archiving import ArchivingProcess

    shared = await connect(project, "archiver", resources)
    await ArchivingProcess(project, shared, resources, running).start()


async def _agents_of(flows: LiveFlows, flow: Flow) -> list[BatchAgent]:
    project = flows.watcher.project
    kafka, publisher = flows.shared.kafka, flows.shared.publisher
    if flow.start_us is not None:
        group = flow_group(project, flow)
        if await asyncio.to_thread(start_group_at, kafka, group, flow.topic, flow.start_us):
            log.info("%s: starting from %s", flow.name, format_time(flow.start_us))
    if flow.stream:
        return [StreamAgent(kafka, flows.counters[flow.name], publisher)]
    pipeline = flows.servers[flow.name].pipeline
    agents: list[BatchAgent] = [FlowAgent(kafka, project, flow, pipeline, publisher)]
    if collector := flows.collectors.get(flow.name):
        agents.append(EvidenceAgent(kafka, project, flow, collector, publisher))
    return agents


@dataclass
class _AddedFlows:
    """The agents of the flows that were added while the worker ran.

    When they fail, as on a topic that may not be read, they are started again. Ending the process
    would let one edit of the project file stop every flow on every worker.
    """

    flows: LiveFlows
    running: RunningAgents
    first_names: frozenset[str]

    def __post_init__(self) -> None:
        self._groups: dict[str, AgentGroup] = {}
        self._starts = Throttle(_RETRY_S)

    async def keep_reading(self) -> None:
        project = self.flows.watcher.project
        for name, flow in project.sources.items():
            group = self._groups.get(name)
            if group and (failure := group.failure):
                _report_unread(name, failure)
                await self.running.remove(self._groups.pop(name))
            elif not group and name not in self.first_names and self._starts.allows(name):
                try:
                    agents = await _agents_of(self.flows, flow)
                except RiskstreamError as error:
                    _report_unread(name, error)
                else:
                    self._groups[name] = self.running.start(project, agents, is_vital=False)


def _report_unread(flow: str, error: BaseException) -> None:
    text = f"the added flow or stream is not being read from Kafka: {error}; it is tried again"
    IMPAIRMENTS.report("flow_not_read", flow, text, for_s=3 * _RETRY_S)
