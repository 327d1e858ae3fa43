"""The changes page: who changed what, and the proposals that wait for an admin."""

from aiohttp import web

from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.privacy import mask_long_numbers, scrub
from riskstream.web.console.change_forms import UNKNOWN_BUTTON, Feedback, after_saving, whole_number
from riskstream.web.console.proposal_views import BACKTESTED, proposal_views
from riskstream.web.console.render import link, page, redirect
from riskstream.web.governance.change_uptake import uptake_of_changes
from riskstream.web.governance.draft_effects import backtest_draft
from riskstream.web.governance.edits import StaleError, one_line
from riskstream.web.governance.history import TOPICS, ChangeRecord, history
from riskstream.web.governance.project_files import ProjectFiles
from riskstream.web.governance.uptake import Uptake, Uptakes
from riskstream.web.http.context import ANALYSTS, MenuEntry, RequestContext, Route, ServerContext
from riskstream.web.keys import READERS

_MENU = MenuEntry("Changes", "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM12 7v5l3 2")
_PER_PAGE = 50
_MAX_REMARK_LENGTH = 300


def routes(_server: ServerContext) -> list[Route]:
    return [
        Route("GET", link("changes"), lambda ctx: _show(ctx, Feedback()), READERS, _MENU),
        Route("POST", link("changes"), _settle, ANALYSTS),
    ]


async def _show(ctx: RequestContext, feedback: Feedback) -> web.Response:
    query = ctx.request.query
    approvals = ctx.server.approvals
    topic = query.get("topic") if query.get("topic") in TOPICS else None
    changes = await ctx.offload(history, ctx.project, approvals.log, ctx.server.journals)
    changes = [change for change in changes if topic in (None, change.topic)]
    start = whole_number(query.get("from"))
    end = start + _PER_PAGE
    proposals = await proposal_views(ctx)
    shown = changes[start:end]
    uptakes, taken_up, file_problem = await ctx.offload(_uptake, ctx, shown)
    return page(
        ctx,
        "changes.html",
        feedback.status,
        changes=shown,
        uptakes=uptakes,
        taken_up=taken_up,
        file_problem=file_problem,
        older=end if end < len(changes) else None,
        topics=TOPICS,
        topic=topic,
        proposals=proposals,
        feedback=feedback,
        tested=whole_number(ctx.form.get("number")),
        remark=mask_long_numbers(ctx.form.get("remark", "")),
    )


def _uptake(
    ctx: RequestContext, changes: list[ChangeRecord]
) -> tuple[Uptakes, dict[int, Uptake], str]:
    """What the processes run, each change's uptake, and the project file's error, if it has one."""
    processes = ctx.server.flows.processes
    try:
        files = ProjectFiles.read(ctx.project.folder)
    except InputError as error:
        return Uptakes(processes, ctx.project), {}, scrub(str(error))
    uptakes = Uptakes(processes, files.project, ctx.server.flows.watcher)
    entries = (change.entry for change in changes if change.entry)
    return uptakes, uptake_of_changes(files, uptakes, entries), ""


async def _backtest(ctx: RequestContext, number: int) -> Feedback:
    waiting = await ctx.offload(ctx.server.approvals.log.waiting)
    edit = next((entry.edit for entry in waiting if entry.number == number), None)
    if not isinstance(edit, BACKTESTED):
        raise StaleError(f"proposal {number} is not a waiting change of a rule, a list or a table")
    return Feedback(effects=await backtest_draft(ctx.server.backtests, edit))


async def _settle(ctx: RequestContext) -> web.Response:
    """Backtests, approves, rejects or withdraws a proposal."""
    approvals = ctx.server.approvals
    number = whole_number(ctx.form.get("number"))
    try:
        if ctx.form.get("action") == "approve":
            entry = await ctx.offload(approvals.approve, number, ctx.key)
        elif ctx.form.get("action") == "backtest":
            return await _show(ctx, await _backtest(ctx, number))
        elif ctx.form.get("action") == "close":
            # It is masked before the final cut, which could leave half a card number.
            remark = mask_long_numbers(ctx.form.get("remark", "")[: 2 * _MAX_REMARK_LENGTH])
            remark = one_line(remark[:_MAX_REMARK_LENGTH], "the remark")
            entry = await ctx.offload(approvals.close, number, ctx.key, remark)
        else:
            raise InputError(UNKNOWN_BUTTON)
    except RiskstreamError as error:
        return await _show(ctx, Feedback.of(error))
    if entry.step == "approved":
        return after_saving(ctx, entry.edit, link("changes"))
    return redirect(link("changes"), f"{entry.edit.summary}: {entry.step}.")
