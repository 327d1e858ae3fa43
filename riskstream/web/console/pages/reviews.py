"""The review queue's page, and the form that gives a verdict."""

import asyncio
from contextlib import suppress
from typing import Literal

from aiohttp import web

from riskstream.audit.labels.verdicts import StoredVerdict
from riskstream.audit.queries import review_queue
from riskstream.audit.queries.review_case import needs_review
from riskstream.core.errors import RiskstreamError
from riskstream.core.privacy import hash_card_numbers
from riskstream.core.times import format_time, now_us
from riskstream.feature_store.online import OnlineWindows
from riskstream.web.console.pages.decision import MAX_NOTE_LENGTH, named_audit
from riskstream.web.console.render import decision_link, link, page, redirect
from riskstream.web.http.context import ANALYSTS, MenuEntry, RequestContext, Route, ServerContext
from riskstream.web.http.problems import RefusedError

_MENU = MenuEntry("Reviews", "M3 13l3-8h12l3 8v6H3zM3 13h5l2 3h4l2-3h5")
_CASES_SHOWN = 100
_VERDICTS: dict[str, Literal["approve", "decline"]] = {"approve": "approve", "decline": "decline"}


def routes(server: ServerContext) -> list[Route]:
    verdicts = server.reviews.verdicts
    seen: set[str] = set()

    async def publish_left_over() -> None:
        """Publishes the verdicts that any replica stored but could not publish.

        One that is seen for the first time is probably on its way, so it waits for the next round.
        """
        nonlocal seen
        unsent = await asyncio.to_thread(verdicts.unsent)
        left_over = unsent & seen
        seen = unsent
        failure = None
        for case in left_over:
            try:
                if stored := await asyncio.to_thread(verdicts.recover, case):
                    await _publish(server, stored)
            except RiskstreamError as error:  # One damaged file must not hold up the others.
                failure = error
        if failure:
            raise failure

    server.repeat("verdicts", publish_left_over, 3)
    return [
        Route("GET", link("reviews"), lambda ctx: ctx.offload(_queue_page, ctx), ANALYSTS, _MENU),
        Route("POST", link("reviews", "verdict"), _give_verdict, ANALYSTS),
    ]


def _queue_page(ctx: RequestContext) -> web.Response:
    project, flow = ctx.project, ctx.flow
    snapshot = ctx.server.reviews.queue.look(project, ctx.server.kafka)
    waiting = {name: snapshot.waiting(project, name) for name in project.flows}
    cases = waiting[flow.name]
    ids = [case.id for case in snapshot.cases if case.decision.flow == flow.name]
    return page(
        ctx,
        "reviews.html",
        flow=flow,
        snapshot=snapshot,
        counts={name: len(own) for name, own in waiting.items()},
        cases=cases[:_CASES_SHOWN],
        loss=sum(case.expected_loss(flow) or 0 for case in cases),
        oldest=min((case.decision.decided_at for case in cases), default=None),
        ended=[snapshot.outcomes[id_] for id_ in ids if id_ in snapshot.outcomes],
        days=review_queue.DAYS,
        most_cases=review_queue.MOST_CASES,
    )


async def _give_verdict(ctx: RequestContext) -> web.Response:
    """Stores and publishes a verdict, and goes on to the next case. The first verdict stands."""
    ctx.is_unsaved = True
    project, flow = ctx.project, ctx.flow
    outcome = _VERDICTS.get(ctx.form.get("outcome", ""))
    if not outcome:
        raise RefusedError(422, "unusable", "the outcome must be approve or decline", "outcome")
    note = ctx.form.get("note", "").replace("\r\n", "\n").strip()
    if len(note) > MAX_NOTE_LENGTH:
        problem = f"a note has at most {MAX_NOTE_LENGTH:,} characters"
        raise RefusedError(422, "too_long", problem, "note")
    decision = (await named_audit(ctx, ctx.form)).decision
    if not needs_review(decision):
        raise RefusedError(409, "no_review", "only a live review decision takes a verdict", "id")
    reviews = ctx.server.reviews
    by = ctx.key.name
    ctx.is_unsaved = False
    stored, is_new = await ctx.offload(reviews.decide, project, decision, outcome, by, note)
    message = f"{outcome.capitalize()}d {decision.event_id[:80]}."
    if is_new:
        try:
            await _publish(ctx.server, stored)
        except RiskstreamError:
            message += " The verdict is saved, and will be published once Kafka and Redis answer."
    following = None
    with suppress(RiskstreamError, RefusedError):  # The verdict stands, and the queue says why.
        following = await ctx.offload(reviews.next_case, project, flow.name)
    onward = decision_link(following.decision) if following else link("reviews", flow=flow.name)
    # The same verdict and note by the same person is a second click, and no conflict.
    note = hash_card_numbers(note, project.hash_card)
    if (stored.verdict.by, stored.verdict.outcome, stored.note) != (by, outcome, note):
        back = decision_link(decision)
        return page(
            ctx, "verdict_taken.html", 409, stored=stored, own_note=note, back=back, onward=onward
        )
    return redirect(onward, f"{message} This is the next case." if following else message)


async def _publish(server: ServerContext, stored: StoredVerdict) -> None:
    try:
        await server.publisher.publish(stored.outputs(server.project))
    except RefusedError:
        raise RiskstreamError("Kafka has not taken a verdict") from None
    if flow := server.project.flows.get(stored.verdict.flow):
        await OnlineWindows(server.keyspace, flow).revise([stored.revision()])
    await asyncio.to_thread(server.reviews.verdicts.mark_sent, stored, format_time(now_us())[:10])
