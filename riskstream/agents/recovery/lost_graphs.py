"""Noting that the flows' graphs went with Redis's data, and telling of each until it is rebuilt."""

from collections.abc import Iterator

from riskstream.core.project.model import Project
from riskstream.core.project.sections.evidence_graph import graph_settings
from riskstream.core.redis.keyspace import Keyspace
from riskstream.evidence.graph.loss import GraphLoss


async def note_lost_graphs(project: Project, keyspace: Keyspace) -> None:
    """Notes every graph as lost. Each is spread over all shards, so one emptied shard is enough."""
    for loss in _losses(project, keyspace):
        await loss.note()


async def report_lost_graphs(project: Project, keyspace: Keyspace) -> None:
    """Keeps up each lost graph's impairment, even while no application comes. Redis is whole."""
    for loss in _losses(project, keyspace):
        await loss.forget_refill()
        await loss.check()


def _losses(project: Project, keyspace: Keyspace) -> Iterator[GraphLoss]:
    for flow in project.flows.values():
        if settings := graph_settings(flow.evidence):
            yield GraphLoss(keyspace, flow, settings)
