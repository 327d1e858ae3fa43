"""The routes that decide an event and that look a decision up."""

import asyncio
from collections.abc import Mapping
from typing import Annotated

import msgspec
from aiohttp import web
from msgspec import Meta
from msgspec.structs import asdict

from riskstream.audit.reviews.verdicts import final_outcome
from riskstream.core.project.model import Flow
from riskstream.core.readers.messages.payloads import MAX_MESSAGE_BYTES
from riskstream.core.records import Decision, Outcome, Verdict
from riskstream.decisions.pipeline.trace_context import TRACE_HEADERS
from riskstream.streams.admin import end_offsets
from riskstream.web.api.batcher import PARTITION, RequestBatcher
from riskstream.web.http.bodies import read_body
from riskstream.web.http.context import KEY_HOLDERS, PRODUCERS, RequestContext, Route, ServerContext
from riskstream.web.keys import ApiKey


class FinalDecision(Decision, kw_only=True):
    """A decision as it was made, with what people have made of it since."""

    final_outcome: Annotated[Outcome, Meta(description="The last verdict's, or else `outcome`.")]
    verdicts: Annotated[list[Verdict], Meta(description="In order. The last one stands.")]


def routes(server: ServerContext) -> list[Route]:
    live = server.flows
    partitions: dict[str, int] = {}
    batchers: dict[str, RequestBatcher] = {}

    def batcher_of(flow: Flow) -> RequestBatcher:
        """The flow's batcher. That of a flow which a reload has added is made on first use."""
        if flow.name not in batchers:
            pipeline, collector = live.servers[flow.name].pipeline, live.collectors.get(flow.name)
            batchers[flow.name] = RequestBatcher(flow, pipeline, collector, server.publisher)
        return batchers[flow.name]

    async def decide(ctx: RequestContext) -> web.Response:
        flow = ctx.flow
        body = await read_body(ctx.request, MAX_MESSAGE_BYTES)
        sent = ctx.request.headers
        headers = [(n, sent[n].encode(errors="replace")) for n in TRACE_HEADERS if n in sent]
        decision = await batcher_of(flow).decide(flow, ctx.key.id, body, headers)
        return web.Response(body=decision, content_type="application/json")

    def is_full(parts: Mapping[str, str], key: ApiKey, coming: int) -> bool:
        batcher = batchers.get(parts["flow"])
        return batcher is not None and batcher.limiter.refuses(key.id, coming)

    async def count_partitions() -> None:
        for name, flow in server.project.flows.items():
            ends = await asyncio.to_thread(end_offsets, server.kafka, flow.deciding_topic)
            partitions[name] = len(ends)

    async def report_progress() -> None:
        """Reports HTTP as one more partition, since window state expires behind the slowest."""
        if len(partitions) < len(server.project.flows):
            await count_partitions()
        for name, total in list(partitions.items()):
            await live.servers[name].pipeline.report_progress([PARTITION], [], total)

    for flow in server.project.flows.values():
        batcher_of(flow)  # Its metrics start at zero.
    server.repeat("partitions", count_partitions, 30)
    server.repeat("windows", report_progress, 2)
    return [
        Route("POST", "/v1/flows/{flow}/decisions", decide, PRODUCERS, is_full=is_full),
        Route("GET", "/v1/flows/{flow}/decisions/{event_id:.+}", _look_up, KEY_HOLDERS),
    ]


async def _look_up(ctx: RequestContext) -> web.Response:
    audit = await ctx.find_audit(ctx.request.match_info["event_id"], "event_id")
    d = audit.decision
    verdicts = [own.verdict for own in await ctx.offload(ctx.server.reviews.verdicts_on, d)]
    found = FinalDecision(**asdict(d), final_outcome=final_outcome(d, verdicts), verdicts=verdicts)
    return web.Response(body=msgspec.json.encode(found), content_type="application/json")
