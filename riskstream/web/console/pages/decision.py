"""A decision's page. For a decision under review, it is also where the verdict is given."""

import math
import re
from collections.abc import Mapping

from aiohttp import web

from riskstream.audit.labels.verdicts import LABEL_SOURCE
from riskstream.audit.queries.search import entities_of
from riskstream.audit.reports.history import thresholds_of
from riskstream.core.decision_tables.table import THRESHOLDS
from riskstream.core.records import OUTCOMES, Audit
from riskstream.core.times import format_time
from riskstream.web.console.charts.decision import SCORE_SCALE, score_bands, timeline_chart
from riskstream.web.console.charts.neighbourhood import neighbourhood_chart
from riskstream.web.console.render import link, page
from riskstream.web.http.context import ANALYSTS, RequestContext, Route, ServerContext

MAX_NOTE_LENGTH = 1000
_TIME = re.compile(r"\d{4}-\d\d-\d\dT[0-9:.]{15}Z", re.ASCII)


def routes(_server: ServerContext) -> list[Route]:
    return [Route("GET", link("decision"), _show, ANALYSTS)]


async def named_audit(ctx: RequestContext, given: Mapping[str, str]) -> Audit:
    """The audit record that a query or a form names by `id` and, optionally, `at`."""
    at = given.get("at", "")
    return await ctx.find_audit(given.get("id", ""), "id", at if _TIME.fullmatch(at) else "")


async def _show(ctx: RequestContext) -> web.Response:
    flow = ctx.flow
    query = ctx.request.query
    audit = await named_audit(ctx, query)
    entities = [name for name in entities_of(flow) if audit.event.get(name)]
    entity = query["by"] if query.get("by") in entities else next(iter(entities), None)
    view = await ctx.offload(ctx.server.reviews.case_view, ctx.project, flow, audit, entity)
    waiting = view.waiting or []
    # Its place in the queue counts from 1, and is 0 if it is not waiting.
    place = next((n for n, case in enumerate(waiting, 1) if case.id == view.case.id), 0)
    others = waiting[place:] + waiting[: max(place - 1, 0)]
    has_label = any(label.source == LABEL_SOURCE for label in view.labels)
    score = audit.decision.score
    applied = thresholds_of(audit.decision, view.policy)
    thresholds = {outcome: applied[outcome] for outcome in OUTCOMES if outcome in applied}
    return page(
        ctx,
        "decision.html",
        flow=flow,
        audit=audit,
        view=view,
        entities=entities,
        entity=entity,
        bands=score_bands(thresholds) if view.policy else [],
        has_own_thresholds=any(name in THRESHOLDS for name in audit.decision.outputs or ()),
        tables={table.name: table for table in view.policy.decision_tables} if view.policy else {},
        score_x=None if score is None else SCORE_SCALE(score),
        conditions={rule.name: rule.when for rule in view.policy.rules} if view.policy else {},
        labels=[
            (label, None if math.isnan(label.known_us) else format_time(label.known_us))
            for label in view.labels
        ],
        awaits_label=bool(view.verdict and view.verdict.label and not has_label),
        neighbourhood=neighbourhood_chart(audit),
        timeline=timeline_chart(view.timeline.audits),
        place=place,
        following=next(iter(others), None),
        max_note=MAX_NOTE_LENGTH,
    )
