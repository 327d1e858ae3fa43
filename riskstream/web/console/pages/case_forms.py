"""The forms of a decision's page: verdicts, appeals, claims, comments and blocking."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from aiohttp import web

from riskstream.audit.queries.review_case import needs_review
from riskstream.audit.reviews.verdicts import case_id
from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.records import Audit, Verdict
from riskstream.web.console.pages.decision import FormReply, decision_page, named_audit
from riskstream.web.console.render import decision_link, link, page, redirect
from riskstream.web.console.verdict_form import read_request, typed_in
from riskstream.web.governance.entry_edits import plan_entry_edit
from riskstream.web.http.context import ANALYSTS, RequestContext, Route, ServerContext
from riskstream.web.http.problems import RefusedError
from riskstream.web.reviews.blocking import blocks_for
from riskstream.web.reviews.publishing import try_to_publish

_NOTHING_LEFT = "No case is left for you. Any that wait are with others, or you have skipped them."
_Form = Callable[[RequestContext, Audit], Awaitable[web.Response]]


def routes(_server: ServerContext) -> list[Route]:
    forms: dict[str, _Form] = {
        "verdict": _give_verdict,
        "appeal": _lodge_appeal,
        "uphold": _uphold,
        "claim": _claim,
        "release": _release,
        "skip": _skip,
        "assign": _assign,
        "comment": _comment,
        "block": _block,
    }
    return [
        Route("POST", link("reviews", "next"), _next_case, ANALYSTS),
        *(
            Route("POST", link("reviews", n), partial(_answer, f), ANALYSTS)
            for n, f in forms.items()
        ),
    ]


async def _answer(handle: _Form, ctx: RequestContext) -> web.Response:
    """Handles a form about one decision. One that is refused comes back with what was typed."""
    ctx.is_unsaved = True
    audit = await named_audit(ctx, ctx.form)
    ctx.is_unsaved = False
    try:
        return await handle(ctx, audit)
    except InputError as error:
        refusal = RefusedError(422, "unusable", str(error))
    except RefusedError as error:
        refusal = error
    return await decision_page(ctx, audit, FormReply(refusal=refusal))


async def _back(ctx: RequestContext, audit: Audit, message: str) -> web.Response:
    """Returns to the decision, with whatever has been typed into its other forms."""
    if ctx.form.get("back") == "entity":
        field = ctx.form.get("field", "")
        return redirect(link("entity", field=field, value=audit.event.get(field)), message)
    if typed_in(ctx.project, ctx.form):
        return await decision_page(ctx, audit, FormReply(message))
    return redirect(decision_link(audit.decision), message)


async def _next_case(ctx: RequestContext) -> web.Response:
    flow = ctx.flow.name
    case = await ctx.offload(ctx.server.reviews.claim_next, ctx.project, flow, ctx.key.name)
    if case:
        return redirect(decision_link(case.decision))
    return redirect(link("reviews", flow=flow), _NOTHING_LEFT)


async def _onward(ctx: RequestContext, message: str) -> web.Response:
    """Goes on to the person's next case, or to the queue."""
    flow, claim_next = ctx.flow.name, ctx.server.reviews.claim_next
    with suppress(RiskstreamError, RefusedError):  # What was done stands, and the queue says why.
        if case := await ctx.offload(claim_next, ctx.project, flow, ctx.key.name, reads_tail=False):
            return redirect(decision_link(case.decision), f"{message} This is the next case.")
    return redirect(link("reviews", flow=flow), message)


async def _give_verdict(ctx: RequestContext, audit: Audit) -> web.Response:
    """Stores and publishes a verdict, and goes on to the next case. The first verdict stands."""
    if ctx.form.get("outcome") == "offer":  # The page works the offer out from what was typed.
        return await decision_page(ctx, audit, FormReply())
    reviews, request = ctx.server.reviews, read_request(ctx.form)
    result = await ctx.offload(reviews.decide, ctx.project, audit, request, ctx.key.name)
    if not result.is_own:
        typed, back = typed_in(ctx.project, ctx.form), decision_link(audit.decision)
        return page(ctx, "verdict_taken.html", 409, stored=result.stored, typed=typed, back=back)
    message = _summary(result.stored.verdict)
    if result.is_new and not await try_to_publish(ctx.server, result.stored):
        message += " The verdict is saved, and will be published once Kafka and Redis answer."
    if request.appeal:
        return redirect(decision_link(audit.decision), message)
    return await _onward(ctx, message)


def _summary(verdict: Verdict) -> str:
    text = f"{verdict.outcome.capitalize()}d {verdict.event_id[:80]}"
    if offer := verdict.offer:
        text += f": {offer.limit:,.2f} over {offer.term_months} months at {offer.apr:.2%}"
    return f"{text}."


async def _lodge_appeal(ctx: RequestContext, audit: Audit) -> web.Response:
    grounds, lodge = ctx.form.get("note", ""), ctx.server.reviews.lodge_appeal
    await ctx.offload(lodge, ctx.project, audit.decision, ctx.key.name, grounds)
    return redirect(decision_link(audit.decision), "The appeal waits for a second person.")


async def _uphold(ctx: RequestContext, audit: Audit) -> web.Response:
    why, uphold = ctx.form.get("note", ""), ctx.server.reviews.uphold_decline
    await ctx.offload(uphold, ctx.project, audit.decision, ctx.key.name, why)
    return redirect(decision_link(audit.decision), "The appeal is closed, and the decline stands.")


async def _open_case(ctx: RequestContext, audit: Audit) -> str:
    """The id of the decision's case. Raises unless that waits for a verdict."""
    d = audit.decision
    verdicts = await ctx.offload(ctx.server.reviews.verdicts_on, d)
    if verdicts or not needs_review(d):
        raise RefusedError(409, "no_review", "this decision does not wait for a verdict")
    return case_id(d.flow, d.event_id)


async def _claim(ctx: RequestContext, audit: Audit) -> web.Response:
    case, name = await _open_case(ctx, audit), ctx.key.name
    seen_holder = ctx.form.get("holder", "")
    claim = await ctx.offload(ctx.server.reviews.casework.claim, case, name, seen_holder)
    if not claim.is_of(name):
        raise RefusedError(409, "claimed", f"{claim.holder} has just taken this case")
    return await _back(ctx, audit, "This case is yours.")


async def _release(ctx: RequestContext, audit: Audit) -> web.Response:
    case = await _open_case(ctx, audit)
    await ctx.offload(ctx.server.reviews.casework.release, case, ctx.key.name)
    return redirect(link("reviews", flow=ctx.flow.name), "The case is free for others.")


async def _skip(ctx: RequestContext, audit: Audit) -> web.Response:
    d = audit.decision
    release = ctx.server.reviews.casework.release
    await ctx.offload(release, case_id(d.flow, d.event_id), ctx.key.name, is_skipped=True)
    return await _onward(ctx, f"Skipped {d.event_id[:80]}.")


async def _assign(ctx: RequestContext, audit: Audit) -> web.Response:
    reviews, case = ctx.server.reviews, await _open_case(ctx, audit)
    holder = ctx.form.get("to", "")
    work = await ctx.offload(reviews.casework.state)
    if holder not in await ctx.offload(reviews.assignable_people, work):
        problem = "choose someone with an analyst's or an admin's key, or who works on cases"
        raise InputError(problem)
    await ctx.offload(reviews.casework.assign, case, holder, ctx.key.name)
    return await _back(ctx, audit, f"Assigned to {holder}.")


async def _comment(ctx: RequestContext, audit: Audit) -> web.Response:
    text = ctx.form.get("remark", "")
    await ctx.offload(ctx.server.reviews.comment, ctx.project, audit.decision, ctx.key.name, text)
    ctx.form = {name: own for name, own in ctx.form.items() if name != "remark"}
    return await _back(ctx, audit, "Your comment is saved.")


async def _block(ctx: RequestContext, audit: Audit) -> web.Response:
    """Puts one of the event's values on a managed list, or proposes that."""
    project, form, server = ctx.project, ctx.form, ctx.server

    def block() -> str:
        chosen = form.get("field"), form.get("list")
        blocks = blocks_for(project, ctx.flow, audit)
        if not (own := next((b for b in blocks if (b.field, b.list_name) == chosen), None)):
            raise InputError("no live rule would stop this value any more; reload the page")
        note = f"From the decision {audit.decision.decision_id}"
        edit = plan_entry_edit(
            project, own.list_name, "add", [own.value], note, form.get("for", "")
        )
        if server.approvals.submit(edit, ctx.key).step == "proposed":
            return f"The {own.field} is not blocked yet: that waits for an admin's approval."
        return f"The {own.field} is on {own.list_name}. Workers follow within two seconds."

    return await _back(ctx, audit, await ctx.run_on(server.list_thread, block))
