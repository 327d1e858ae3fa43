"""The worker process: runs the agents, reports on them, and drains them on a signal.

Archiving, labels and drift run in a child process of lower priority. In one interpreter they
would compete with every decision, and their crash would stop them.
"""

import asyncio
import logging
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack, closing, suppress
from pathlib import Path
from typing import Literal

from riskstream.agents.agent import BatchAgent
from riskstream.agents.periodic import stop_on_signal
from riskstream.agents.worker.archiver_child import keep_archiver_running
from riskstream.agents.worker.assembly import start_archiving, start_deciding
from riskstream.agents.worker.footprint import calm_garbage_collector
from riskstream.agents.worker.health import WorkerHealth, listening
from riskstream.agents.worker.metrics_relay import send_metrics
from riskstream.agents.worker.running_agents import STOP_TIMEOUT_S, RunningAgents, as_text
from riskstream.audit.archive.keys import check_audit_key
from riskstream.core.errors import ServiceError
from riskstream.core.project.model import Project
from riskstream.core.runtime.forking import ForkedChild
from riskstream.streams.consumer.progress import Stall
from riskstream.streams.consumer.watchdog import Watchdog

log = logging.getLogger(__name__)
_LOOK_EVERY_S, _LOG_EVERY_S = 0.5, 10


async def run_worker(
    project: Project,
    only: Literal["decide", "archive"] | None = None,
    heartbeat_file: Path | None = None,
    with_parent: bool = False,
    address: tuple[str, int] | None = None,
    figures_to: int | None = None,
    forked: ForkedChild | None = None,
) -> None:
    """Runs a worker until a signal stops it, and then lets its batches finish.

    `with_parent` also stops it when its standard input closes. Metrics and health are served at
    `address`, or sent to the parent on the socket `figures_to`. `forked` is its first archiving
    child, which waits until deciding has begun.
    """
    stop = stop_on_signal()
    loop = asyncio.get_running_loop()
    health = WorkerHealth()

    def parent_has_gone() -> None:
        loop.remove_reader(0)
        stop.set()

    if with_parent:
        loop.add_reader(0, parent_has_gone)
    async with AsyncExitStack() as resources:
        if address:
            await resources.enter_async_context(listening(health, *address))
        if not only:  # Or it would go on deciding while its child refused to archive.
            with suppress(ServiceError):
                await asyncio.to_thread(check_audit_key, project)
        running = RunningAgents(project)
        start = start_archiving if only == "archive" else start_deciding
        await start(project, resources, running)
        calm_garbage_collector()
        relay = [] if figures_to is None else [asyncio.create_task(send_metrics(figures_to))]
        watchdog = resources.enter_context(closing(Watchdog()))
        child = [] if only else [asyncio.create_task(keep_archiver_running(project, stop, forked))]
        try:
            await _supervise(running, [*relay, *child], stop, watchdog, health, heartbeat_file)
        finally:
            stop.set()
            health.phase = "stopping"
            watchdog.expect_exit(sys.exception())
            stopping = asyncio.create_task(running.stop())
            await asyncio.wait([stopping, *child], timeout=STOP_TIMEOUT_S)
            await stopping
            for task in [*relay, *child]:
                task.cancel()


async def _supervise(
    running: RunningAgents,
    tasks: Sequence[asyncio.Task[None]],
    stop: asyncio.Event,
    watchdog: Watchdog,
    health: WorkerHealth,
    heartbeat_file: Path | None,
) -> None:
    """Updates health and logs counts until `stop` is set. Raises the first failure of a task."""
    logged: dict[BatchAgent, Counter[str]] = {}
    logged_at = time.monotonic()
    ready: list[BatchAgent] = []
    while not stop.is_set():
        failures = [running.failure, *(task.exception() for task in tasks if task.done())]
        if failure := next(filter(None, failures), None):
            raise failure
        agents = running.agents
        if agents and agents != ready and all(agent.consumer.has_joined for agent in agents):
            ready, health.phase = agents, "ok"
            log.info("ready: reading %s", ", ".join(agent.topic for agent in agents))
        stalls: dict[str, Stall | None] = {}
        for agent in agents:  # Several can read one topic.
            stall = agent.consumer.stall(agent.is_prompt and agent.has_quick_receipts)
            stalls[agent.topic] = stalls.get(agent.topic) or stall
        health.observe(agents, stalls)
        if watchdog.observe(stalls) and heartbeat_file and ready:
            heartbeat_file.touch()
        if time.monotonic() - logged_at > _LOG_EVERY_S:
            for agent in agents:
                if news := agent.counts - logged.get(agent, Counter()):
                    log.info("%s: %s", agent.topic, as_text(news))
            logged = {agent: agent.counts.copy() for agent in agents}
            logged_at = time.monotonic()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_EVERY_S if ready else _LOOK_EVERY_S / 4):
                await stop.wait()
