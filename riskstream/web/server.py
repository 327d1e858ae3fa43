"""The `serve` process: the API and the console, until a signal makes it drain and stop."""

import asyncio
import logging
from contextlib import AsyncExitStack

from riskstream.agents.periodic import repeat, stop_on_signal
from riskstream.agents.worker.assembly import connect_flows
from riskstream.agents.worker.footprint import calm_garbage_collector
from riskstream.agents.worker.ports import listen
from riskstream.core.loopback import is_loopback
from riskstream.core.project.model import Project
from riskstream.streams.admin import ensure_topics
from riskstream.web.api import decisions, health, labels, lists, openapi, streams, verdicts
from riskstream.web.console.pages import PAGES
from riskstream.web.guard import application
from riskstream.web.http.context import Route, ServerContext
from riskstream.web.http.publisher import PUBLISH_TIMEOUT_S
from riskstream.web.http.shedding import SheddingRunner
from riskstream.web.keys import KeyStore

log = logging.getLogger(__name__)
_DRAIN_S = 3 * PUBLISH_TIMEOUT_S
_KEEPALIVE_S = 75
_BACKLOG = 4096


async def open_server(
    project: Project, resources: AsyncExitStack
) -> tuple[ServerContext, list[Route]]:
    """Connects to the services and declares every route. `resources` closes it all again."""
    flows = await connect_flows(project, resources, "api")
    ensure_topics(flows.shared.kafka, [project.topics["verdicts"]])
    server = ServerContext(flows)
    for threads in (server.threads, server.list_thread, server.list_views.reader):
        resources.callback(threads.shutdown, cancel_futures=True)
    server.repeat("keys", server.auth.refresh, 1)
    modules = (decisions, health, labels, lists, openapi, streams, verdicts, *PAGES)
    routes = [route for module in modules for route in module.routes(server)]
    server.menu = [route for route in routes if route.menu]
    return server, routes


async def run_server(project: Project, host: str, port: int) -> None:
    stop = stop_on_signal()
    async with AsyncExitStack() as resources:
        server, routes = await open_server(project, resources)
        for task in server.flows.periodic_tasks:
            resources.callback(asyncio.create_task(repeat(task)).cancel)
        runner = SheddingRunner(
            application(server, routes),
            access_log=None,  # Paths hold users' ids.
            auto_decompress=False,
            keepalive_timeout=_KEEPALIVE_S,
            shutdown_timeout=_DRAIN_S,
        )
        await runner.setup()
        resources.push_async_callback(runner.cleanup)
        calm_garbage_collector()
        address = await listen(runner, host, port, _BACKLOG)
        log.info("ready: listening on %s", address)
        if not is_loopback(host):
            log.warning("keys travel in the clear to this address; put a proxy with TLS before it")
        if not KeyStore(project).all() and not project.console.oidc:
            log.warning("there is no key yet; make one with: riskstream keys create --role admin")
        await stop.wait()
