"""The tuning page: thresholds for a target, and suggested rules, from the flow's archive."""

from collections.abc import Mapping

from aiohttp import web

from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.privacy import scrub
from riskstream.core.times import format_duration
from riskstream.models.tuning import sections
from riskstream.models.tuning.report import SuggestionsReport, ThresholdsReport
from riskstream.models.tuning.segments import segmenting_variables
from riskstream.models.tuning.targets import Target, read_costs, read_precision, read_target
from riskstream.web.console.change_forms import UNKNOWN_BUTTON, Feedback
from riskstream.web.console.render import link, page
from riskstream.web.governance import tuning_job
from riskstream.web.governance.project_files import ProjectFiles, is_writable
from riskstream.web.governance.tuning_job import SuggestionsRequest, ThresholdsRequest
from riskstream.web.http.context import ANALYSTS, MenuEntry, RequestContext, Route, ServerContext
from riskstream.web.keys import READERS

_ICON = "M12 20a8 8 0 1 0 0-16 8 8 0 0 0 0 16zm0-4.5a3.5 3.5 0 1 0 0-7 3.5 3.5 0 0 0 0 7z"
_MENU = MenuEntry("Tuning", _ICON)
_GOALS = {
    "approval_rate": "An approval rate",
    "bad_rate": "A bad rate of the approved",
    "least_cost": "Least cost",
    "review_load": "Only a review load",
}
_BLANK_FORM = {
    **dict.fromkeys(("approval_rate", "bad_rate", "review_load", "by"), ""),
    **dict.fromkeys(("bad_loss", "good_loss", "review_cost"), ""),
    "goal": "approval_rate",
    "min_precision": "10%",
}
_LONGEST_VALUE = 100


def routes(_server: ServerContext) -> list[Route]:
    return [
        Route("GET", link("tuning"), _show, READERS, _MENU),
        Route("POST", link("tuning"), _tune, ANALYSTS),
    ]


async def _show(ctx: RequestContext) -> web.Response:
    return await _page(ctx, _BLANK_FORM, Feedback())


async def _tune(ctx: RequestContext) -> web.Response:
    """Does the work of the pressed button. Nothing is saved."""
    form = {n: scrub(ctx.form.get(n, blank))[:_LONGEST_VALUE] for n, blank in _BLANK_FORM.items()}
    flow, ask, job = ctx.flow.name, ctx.server.backtests.run, tuning_job.__name__
    thresholds = suggestions = None
    try:
        match ctx.form.get("action"):
            case "thresholds":
                thresholds = await ask(
                    job, ThresholdsRequest(flow, _target(form)), ThresholdsReport
                )
            case "suggest":
                request = SuggestionsRequest(flow, read_precision(form["min_precision"]))
                suggestions = await ask(job, request, SuggestionsReport)
            case _:
                raise InputError(UNKNOWN_BUTTON)
    except RiskstreamError as error:
        return await _page(ctx, form, Feedback.of(error))
    return await _page(ctx, form, Feedback(), thresholds, suggestions)


def _target(form: Mapping[str, str]) -> Target:
    """The target of the chosen goal. What was typed for another goal is ignored."""
    goal = form["goal"]
    if goal not in _GOALS:
        raise InputError("choose one of the targets")
    costs = None
    if goal == "least_cost":
        costs = read_costs(*(form[n] or None for n in ("bad_loss", "good_loss", "review_cost")))
    approval_rate, bad_rate = (
        form[n] if n == goal else None for n in ("approval_rate", "bad_rate")
    )
    review_load = form["review_load"].strip() or None
    return read_target(approval_rate, bad_rate, costs, review_load, form["by"] or None)


async def _page(
    ctx: RequestContext,
    form: Mapping[str, str],
    feedback: Feedback,
    thresholds: ThresholdsReport | None = None,
    suggestions: SuggestionsReport | None = None,
) -> web.Response:
    files = await ctx.offload(ProjectFiles.read, ctx.project.folder)
    flow = files.project.flow(ctx.flow.name)
    return page(
        ctx,
        "tuning.html",
        feedback.status,
        flow=flow,
        period=format_duration(flow.retraining.history_us),
        form=form,
        goals=_GOALS,
        variables=await ctx.offload(segmenting_variables, flow),
        problem=feedback.problem,
        thresholds=thresholds,
        suggestions=suggestions,
        sections=sections,
        stamp=files.stamp(),
        is_writable=is_writable(files.file),
    )
