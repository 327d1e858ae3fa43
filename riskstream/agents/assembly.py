"""Connecting a worker's agents to their services."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

from riskstream.agents.agent import BatchAgent
from riskstream.agents.archiving import AuditAgent, LabelAgent
from riskstream.agents.deciding import FlowAgent, flow_group
from riskstream.errors import InputError, ServiceError
from riskstream.inference.scorer import LocalScorer
from riskstream.inference.triton import Triton, TritonScorer, open_triton
from riskstream.keyspace import Keyspace, open_keyspace
from riskstream.labelling import LabelJoiner
from riskstream.pipeline.decider import Decider, Serving
from riskstream.pipeline.live import LivePipeline
from riskstream.project.model import Project
from riskstream.registry import Model, Registry
from riskstream.streams.admin import ensure_topics, start_group_at
from riskstream.streams.publisher import Publisher
from riskstream.times import SECOND, format_time
from riskstream.wiring import NoTriton, Tables, service_address, triton_address

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Chore:
    """Work that is repeated off the decision path."""

    name: str
    work: Callable[[], Awaitable[None]]
    every_s: float = 0.1


@dataclass(frozen=True)
class _Shared:
    kafka: str
    keyspace: Keyspace
    tables: Tables
    publisher: Publisher

    async def refresh_tables(self) -> None:
        self.tables.refresh()


async def _connect(project: Project, resources: AsyncExitStack) -> _Shared:
    if not project.flows:
        raise InputError("the project has no flow; add one with: riskstream init FLOW FILE")
    kafka, redis = (service_address(name, project.folder, project) for name in ("kafka", "redis"))
    keyspace = await resources.enter_async_context(open_keyspace(redis, project.name))
    used = [project.topics[name] for name in ("labels", "decisions", "audit", "dead_letters")]
    if created := ensure_topics(kafka, [*used, *(flow.topic for flow in project.flows.values())]):
        log.warning("created these topics with the broker's defaults: %s", ", ".join(created))
    shared = _Shared(kafka, keyspace, Tables(project, project.flows.values()), Publisher(kafka))
    resources.callback(shared.tables.close)
    resources.callback(shared.publisher.close)
    return shared


async def deciding_agents(
    project: Project, resources: AsyncExitStack
) -> tuple[list[BatchAgent], list[Chore]]:
    models = {name: Registry(project.folder, f).champion() for name, f in project.flows.items()}
    shared = await _connect(project, resources)
    address = triton_address(project) if any(models.values()) else NoTriton("no flow has a model")
    triton = (
        await resources.enter_async_context(open_triton(address))
        if isinstance(address, str)
        else address
    )
    await _check_card_key(project, shared.keyspace)
    agents: list[BatchAgent] = []
    for name, flow in project.flows.items():
        decider = Decider(project, flow, await _serve(name, models[name], triton))
        enricher, group = shared.tables.enricher(flow), flow_group(project, flow)
        pipeline = LivePipeline(project, flow, shared.keyspace, enricher, decider)
        await pipeline.coverage.report([], [], 0)
        start_us = flow.start_us
        if start_us is not None and start_group_at(shared.kafka, group, flow.topic, start_us):
            log.info("%s: starting from %s", name, format_time(start_us))
        if flow.mode == "shadow":
            log.info("%s: in shadow mode; its decisions say not to act on them", name)
        agents.append(FlowAgent(shared.kafka, project, flow, pipeline, shared.publisher))
    return agents, [Chore("tables", shared.refresh_tables)]


async def archiving_agents(
    project: Project, resources: AsyncExitStack
) -> tuple[list[BatchAgent], list[Chore]]:
    shared = await _connect(project, resources)
    enrichers = {name: shared.tables.enricher(flow) for name, flow in project.flows.items()}
    joiner = LabelJoiner(project, shared.keyspace, enrichers)

    async def release_lease() -> None:
        with suppress(ServiceError):
            await joiner.release()

    resources.push_async_callback(release_lease)
    agents: list[BatchAgent] = [
        kind(shared.kafka, project, shared.publisher) for kind in (AuditAgent, LabelAgent)
    ]
    joining = Chore("labels", joiner.catch_up, min(project.archive_every_us / SECOND, 5))
    return agents, [Chore("tables", shared.refresh_tables), joining]


async def _serve(flow: str, model: Model | None, triton: Triton | NoTriton) -> Serving | None:
    if not model:
        log.info("%s: no model yet, so deciding on its rules", flow)
        return None
    if isinstance(triton, NoTriton):
        log.warning("%s: %s, so model %s runs in this process", flow, triton.why, model.name)
        return Serving(model, LocalScorer(model, cause="no_triton"))
    scorer = TritonScorer(triton, model)
    await scorer.load()
    log.info("%s: model %s is on Triton at %s", flow, model.name, triton.address)
    return Serving(model, scorer)


async def _check_card_key(project: Project, keyspace: Keyspace) -> None:
    key, own = keyspace.key("card-key-id"), project.hash_card.key_id
    await keyspace.command("SET", key, own, "NX")
    if (first := (await keyspace.command("GET", key)).decode()) != own:
        log.warning(
            "this worker's card key is %s, but the windows in Redis were begun with %s, so it "
            "will see every card as new; give all workers the same RISKSTREAM_CARD_KEY",
            own,
            first,
        )
