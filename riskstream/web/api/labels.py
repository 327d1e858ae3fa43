"""The route that takes a label, and publishes it to the labels topic as any producer would."""

import math

import msgspec
from aiohttp import web

from riskstream.core.readers.label_reports import read_label_messages
from riskstream.core.readers.messages.payloads import MAX_MESSAGE_BYTES, decode_message
from riskstream.core.records import Fault, Label, record_key
from riskstream.core.times import format_time
from riskstream.web.http.bodies import read_body
from riskstream.web.http.context import LABELLERS, RequestContext, Route, ServerContext
from riskstream.web.http.problems import RefusedError


def routes(_server: ServerContext) -> list[Route]:
    return [Route("POST", "/v1/labels", _take, LABELLERS)]


async def _take(ctx: RequestContext) -> web.Response:
    document = decode_message(await read_body(ctx.request, MAX_MESSAGE_BYTES))
    if isinstance(document, Fault):
        raise RefusedError.of(document)
    ((report, fault),) = read_label_messages([document], ctx.project)
    if fault:
        raise RefusedError.of(fault)
    label = Label(
        flow=report.flow,
        event_id=report.event_id,
        bad=report.bad,
        time=None if math.isnan(report.known_us) else format_time(report.known_us),
        kind=report.kind,
        source=report.source,
    )
    body = msgspec.json.encode(label)
    key = record_key(report.flow, report.event_id)
    await ctx.server.publisher.publish([(ctx.project.topics["labels"], key, body)])
    return web.Response(body=body, status=202, content_type="application/json")
