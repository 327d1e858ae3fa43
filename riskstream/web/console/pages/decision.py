"""A decision's page. Its forms, such as the verdict's, are answered in `case_forms.py`."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from aiohttp import web

from riskstream.audit.queries.search import entities_of
from riskstream.audit.reports.history import thresholds_of
from riskstream.audit.reviews.underwriting import VerdictError, underwritten_offer
from riskstream.audit.reviews.verdicts import LABEL_SOURCE
from riskstream.core.decision_tables.table import THRESHOLDS
from riskstream.core.privacy import scrub
from riskstream.core.project.model import Flow
from riskstream.core.records import OUTCOMES, Audit, Offer
from riskstream.core.times import format_time
from riskstream.web.console.charts.decision import SCORE_SCALE, score_bands, timeline_chart
from riskstream.web.console.charts.neighbourhood import neighbourhood_chart
from riskstream.web.console.render import link, page
from riskstream.web.console.verdict_form import TERM_LABELS, read_terms, typed_in
from riskstream.web.http.context import RequestContext, Route, ServerContext
from riskstream.web.http.problems import RefusedError
from riskstream.web.keys import READERS
from riskstream.web.reviews.blocking import blocks_for
from riskstream.web.reviews.verdict_requests import MAX_NOTE, override_refusal

_TIME = re.compile(r"\d{4}-\d\d-\d\dT[0-9:.]{15}Z", re.ASCII)


@dataclass(frozen=True)
class FormReply:
    """What the page says to one of its forms. The forms then show what was typed into them."""

    message: str = ""
    refusal: RefusedError | None = None


def routes(_server: ServerContext) -> list[Route]:
    return [Route("GET", link("decision"), _show, READERS)]


async def named_audit(ctx: RequestContext, given: Mapping[str, str]) -> Audit:
    """The audit record that a query or a form names by `id` and, optionally, `at`."""
    at = given.get("at", "")
    return await ctx.find_audit(given.get("id", ""), "id", at if _TIME.fullmatch(at) else "")


async def _show(ctx: RequestContext) -> web.Response:
    return await decision_page(ctx, await named_audit(ctx, ctx.request.query))


async def decision_page(
    ctx: RequestContext, audit: Audit, reply: FormReply | None = None
) -> web.Response:
    flow = ctx.flow
    query = ctx.request.query
    entities = [name for name in entities_of(flow) if audit.event.get(name)]
    entity = query["by"] if query.get("by") in entities else next(iter(entities), None)
    view = await ctx.offload(ctx.server.reviews.case_view, ctx.project, flow, audit, entity)
    waiting = view.waiting or []
    # Its place in the queue counts from 1, and is 0 if it is not waiting.
    place = next((n for n, case in enumerate(waiting, 1) if case.id == view.case.id), 0)
    arrived = sum(label.source == LABEL_SOURCE for label in view.labels)
    appeal = view.work.appeals.get(view.case.id)
    score = audit.decision.score
    applied = thresholds_of(audit.decision, view.policy)
    thresholds = {outcome: applied[outcome] for outcome in OUTCOMES if outcome in applied}
    return page(
        ctx,
        "decision.html",
        reply.refusal.status if reply and reply.refusal else 200,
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
        awaits_label=arrived < sum(bool(own.label) for own in view.verdicts),
        neighbourhood=neighbourhood_chart(audit),
        timeline=timeline_chart(view.timeline.audits),
        place=place,
        final=(view.standing or audit.decision).outcome,
        can_act=ctx.may_change,
        reply=reply,
        problem=scrub(reply.refusal.detail) if reply and reply.refusal else "",
        typed=typed_in(ctx.project, ctx.form),
        appeal=appeal,
        override_refusal=override_refusal(ctx.key.name, view.standing, appeal),
        proposed=_proposed_offer(flow, audit, ctx.form),
        term_labels=TERM_LABELS,
        people=await ctx.offload(ctx.server.reviews.assignable_people, view.work),
        blocks=await ctx.offload(blocks_for, ctx.project, flow, audit),
        max_note=MAX_NOTE,
    )


def _proposed_offer(flow: Flow, audit: Audit, form: Mapping[str, str]) -> Offer | str | None:
    """What approving would offer on the terms in the form, or else what stands in the way."""
    if not flow.lending or not flow.lending.pricing:
        return None
    try:
        return underwritten_offer(flow.lending.pricing, audit, read_terms(form))
    except RefusedError as error:
        return scrub(error.detail)
    except VerdictError as error:
        return str(error)
