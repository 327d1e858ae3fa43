"""The worker process: connects to the services, runs the agents, and drains them on a signal."""

import asyncio
import gc
import logging
import signal
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from riskstream.agents.agent import BatchAgent
from riskstream.agents.archiving import AuditAgent, LabelAgent
from riskstream.agents.deciding import FlowAgent, flow_group
from riskstream.errors import InputError, RiskstreamError, ServiceError
from riskstream.inference.scorer import LocalScorer
from riskstream.inference.triton import Triton, TritonScorer, open_triton
from riskstream.keyspace import Keyspace, open_keyspace
from riskstream.labelling import LabelJoiner
from riskstream.pipeline.decider import Decider, Serving
from riskstream.pipeline.live import LivePipeline
from riskstream.project.model import Project
from riskstream.registry import Model, Registry
from riskstream.streams.admin import ensure_topics, start_group_at
from riskstream.streams.batch_consumer import has_crashed
from riskstream.streams.publisher import Publisher
from riskstream.times import format_time
from riskstream.wiring import NoTriton, Tables, service_address, triton_address

log = logging.getLogger(__name__)
_LOG_EVERY_S = 10
_STOP_TIMEOUT_S = 25


async def run_worker(project: Project, heartbeat_file: Path | None = None) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with AsyncExitStack() as resources:
        agents, chores = await _assemble(project, resources)
        # What exists now stays for good, so the collector need never look at it again.
        gc.freeze()
        gc.set_threshold(20_000, 20, 100)
        tasks = [asyncio.create_task(agent.app.start()) for agent in agents]
        tasks += [asyncio.create_task(chore) for chore in chores]
        try:
            await _supervise(agents, tasks, stop, heartbeat_file)
        finally:
            await asyncio.wait(
                [asyncio.create_task(agent.app.stop()) for agent in agents], timeout=_STOP_TIMEOUT_S
            )
            for task in tasks:
                task.cancel()
            for agent in agents:
                log.info("%s: stopped after %s", agent.topic, _spoken(agent.counts) or "no message")


async def _assemble(
    project: Project, resources: AsyncExitStack
) -> tuple[list[BatchAgent], list[Coroutine[None, None, None]]]:
    if not project.flows:
        raise InputError("the project has no flow; add one with: riskstream init FLOW FILE")
    models = {name: Registry(project.folder, f).champion() for name, f in project.flows.items()}
    kafka, redis = (service_address(name, project.folder, project) for name in ("kafka", "redis"))
    keyspace = await resources.enter_async_context(open_keyspace(redis, project.name))
    triton: Triton | NoTriton = NoTriton("no flow has a model")
    if any(models.values()):
        found = triton_address(project)
        if isinstance(found, NoTriton):
            triton = found
        else:
            triton = await resources.enter_async_context(open_triton(found))
    for topic in ensure_topics(kafka, project.all_topics):
        log.warning("created the topic '%s' with the broker's default settings", topic)
    await _check_card_key(project, keyspace)
    tables, publisher = Tables(project, project.flows.values()), Publisher(kafka)
    resources.callback(tables.close)
    resources.callback(publisher.close)

    agents: list[BatchAgent] = []
    enrichers = {name: tables.enricher(flow) for name, flow in project.flows.items()}
    for name, flow in project.flows.items():
        decider = Decider(project, flow, await _serve(name, models[name], triton))
        pipeline = LivePipeline(project, flow, keyspace, enrichers[name], decider)
        await pipeline.coverage.report([], [], 0)
        group = flow_group(project, flow)
        if flow.start_us is not None and start_group_at(kafka, group, flow.topic, flow.start_us):
            log.info("%s: starting from %s", name, format_time(flow.start_us))
        if flow.mode == "shadow":
            log.info("%s: in shadow mode; its decisions say not to act on them", name)
        agents.append(FlowAgent(kafka, project, flow, pipeline, publisher))
    agents += [AuditAgent(kafka, project, publisher), LabelAgent(kafka, project, publisher)]
    joiner = LabelJoiner(project, keyspace, enrichers)
    resources.push_async_callback(_quietly, joiner.release)

    async def refresh_tables() -> None:
        tables.refresh()

    chores = [_repeat(agent.topic, agent.tick, 0.1) for agent in agents]
    chores.append(_repeat("tables", refresh_tables, 0.1))
    chores.append(_repeat("labels", joiner.catch_up, min(project.archive_every_us / 1e6, 5)))
    return agents, chores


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


async def _quietly(work: Callable[[], Awaitable[None]]) -> None:
    with suppress(ServiceError):
        await work()


async def _repeat(name: str, work: Callable[[], Awaitable[None]], every_s: float) -> None:
    """Work off the decision path. It is tried again whatever went wrong."""
    while True:
        await asyncio.sleep(every_s)
        try:
            await work()
        except Exception as error:
            known = isinstance(error, RiskstreamError)
            log.warning("%s: %s; trying again", name, error, exc_info=not known)
            await asyncio.sleep(2)


async def _supervise(
    agents: Sequence[BatchAgent],
    tasks: Sequence[asyncio.Task[None]],
    stop: asyncio.Event,
    heartbeat_file: Path | None,
) -> None:
    logged: list[Counter[str]] = [Counter() for _ in agents]
    logged_at, is_ready = time.monotonic(), False
    deciding = [agent for agent in agents if isinstance(agent, FlowAgent)]
    while not stop.is_set():
        failures = [has_crashed(agent.app) for agent in agents]
        failures += [task.exception() for task in tasks if task.done()]
        if failure := next(filter(None, failures), None):
            raise failure
        if not is_ready and all(agent.consumer.has_joined for agent in deciding):
            is_ready = True
            log.info("ready: reading %s", ", ".join(agent.topic for agent in deciding))
        if heartbeat_file and is_ready and not any(a.consumer.is_stalled for a in deciding):
            heartbeat_file.touch()
        if time.monotonic() - logged_at > _LOG_EVERY_S:
            for agent, before in zip(agents, logged, strict=True):
                if news := agent.counts - before:
                    log.info("%s: %s", agent.topic, _spoken(news))
            logged, logged_at = [agent.counts.copy() for agent in agents], time.monotonic()
        await asyncio.sleep(0.2)


def _spoken(counts: Counter[str]) -> str:
    return ", ".join(f"{n:,} {what.replace('_', ' ')}" for what, n in counts.items() if n)
