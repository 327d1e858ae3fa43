"""One entity's page: its decisions, the entities that it is linked to, and its lists."""

from aiohttp import web

from riskstream.audit.archive.search import as_stored
from riskstream.audit.queries.search import entities_of
from riskstream.core.privacy import KEYED_HASH
from riskstream.web.console.charts.decision import timeline_chart
from riskstream.web.console.render import link, page, redirect
from riskstream.web.http.context import RequestContext, Route, ServerContext, valid_text
from riskstream.web.http.problems import RefusedError
from riskstream.web.keys import READERS
from riskstream.web.reviews.entities import MOST_DECISIONS, entity_view

_MAX_TEXT = 1000


def routes(_server: ServerContext) -> list[Route]:
    return [Route("GET", link("entity"), _show, READERS)]


async def _show(ctx: RequestContext) -> web.Response:
    project, query, reviews = ctx.project, ctx.request.query, ctx.server.reviews
    name, value = query.get("field", ""), valid_text(query.get("value", ""))
    fields = [flow.fields[name] for flow in project.flows.values() if name in entities_of(flow)]
    if not fields:
        raise RefusedError(404, "unknown_field", "no flow has an entity of that name", "field")
    strictest = max(fields, key=lambda own: own.kind.is_hashed)
    is_hash = KEYED_HASH.fullmatch(value)
    stored = value if is_hash else as_stored(strictest, value[: _MAX_TEXT + 1], project.hash_card)
    if not value.strip() or not stored or len(stored) > _MAX_TEXT:
        raise RefusedError(422, "unusable", f"no {name} can have that value", "value")
    if stored != value:  # A card number must stay out of the browser's history and the page.
        return redirect(link("entity", field=name, value=stored))
    view = await ctx.offload(entity_view, reviews.log(project), reviews.labels, name, value)
    audits = view.found.audits
    by_time = sorted(audits, key=lambda a: a.decision.event_time or a.decision.decided_at)[::-1]
    return page(
        ctx,
        "entity.html",
        field=name,
        value=value,
        view=view,
        audits=by_time,
        outcomes_now=[view.found.final_outcome(audit.decision) for audit in audits],
        timeline=timeline_chart(by_time),
        most=MOST_DECISIONS,
    )
