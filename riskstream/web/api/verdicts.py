"""The routes that give a verdict and that lodge an appeal, for a team's own case tools."""

from typing import Annotated

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from riskstream.web.api.json_bodies import read_json
from riskstream.web.http.context import ANALYSTS, LABELLERS, RequestContext, Route, ServerContext
from riskstream.web.http.problems import RefusedError
from riskstream.web.reviews.publishing import LeftOverVerdicts, try_to_publish
from riskstream.web.reviews.verdict_requests import VerdictRequest

_MAX_BYTES = 64 << 10


class AppealRequest(Struct, forbid_unknown_fields=True):
    """An appeal against a decline, which then waits in the console. It is safe to repeat."""

    event_id: str | int
    note: Annotated[str, Meta(description="Its grounds.")]


def routes(server: ServerContext) -> list[Route]:
    server.repeat("verdicts", LeftOverVerdicts(server).publish, 3)
    return [
        Route("POST", "/v1/flows/{flow}/verdicts", _give_verdict, ANALYSTS),
        Route("POST", "/v1/flows/{flow}/appeals", _lodge_appeal, LABELLERS),
    ]


async def _give_verdict(ctx: RequestContext) -> web.Response:
    request = await read_json(ctx.request, VerdictRequest, _MAX_BYTES)
    audit = await ctx.find_audit(str(request.event_id), "event_id")
    reviews = ctx.server.reviews
    result = await ctx.offload(reviews.decide, ctx.project, audit, request, ctx.key.name)
    verdict = result.stored.verdict
    if not result.is_own:
        problem = f"{verdict.by} {verdict.outcome}d it at {verdict.decided_at}, and that stands"
        raise RefusedError(409, "already_decided", problem, "event_id")
    if result.is_new:
        is_published = await try_to_publish(ctx.server, result.stored)
    else:
        is_published = result.stored.name not in await ctx.offload(reviews.verdicts.unsent)
    return _answer(verdict, 200 if is_published else 202)


async def _lodge_appeal(ctx: RequestContext) -> web.Response:
    request = await read_json(ctx.request, AppealRequest, _MAX_BYTES)
    audit = await ctx.find_audit(str(request.event_id), "event_id")
    lodge = ctx.server.reviews.lodge_appeal
    return _answer(
        await ctx.offload(lodge, ctx.project, audit.decision, ctx.key.name, request.note)
    )


def _answer(body: Struct, status: int = 200) -> web.Response:
    content = msgspec.json.encode(body)
    return web.Response(body=content, status=status, content_type="application/json")
