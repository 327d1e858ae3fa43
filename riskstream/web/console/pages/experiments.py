"""The experiments page: each experiment's arms side by side, its guardrail, and ending it.

It shows what the guardrail last stored, so the server reads nothing of the archive.
"""

from aiohttp import web

from riskstream.core.errors import RiskstreamError
from riskstream.models.experiments.catalog import MOST_REASON, ExperimentCatalog, ExperimentReport
from riskstream.models.experiments.wording import interval_text, value_text
from riskstream.web.console.change_forms import Feedback, submit
from riskstream.web.console.charts.intervals import interval_plot
from riskstream.web.console.render import link, page
from riskstream.web.governance.edits import StaleError
from riskstream.web.governance.model_moves import plan_ending
from riskstream.web.http.context import ANALYSTS, MenuEntry, RequestContext, Route, ServerContext
from riskstream.web.http.problems import RefusedError
from riskstream.web.keys import READERS

_MENU = MenuEntry("Experiments", "M9 3h6M10 3v6L4 21h16L14 9V3M7 15h10")
_EXPERIMENTS_SHOWN = 30


def routes(_server: ServerContext) -> list[Route]:
    return [
        Route("GET", link("experiments"), lambda ctx: _show(ctx, Feedback()), READERS, _MENU),
        Route("POST", link("experiments"), _end, ANALYSTS),
    ]


async def _show(ctx: RequestContext, feedback: Feedback) -> web.Response:
    catalog = ExperimentCatalog(ctx.project, ctx.flow)
    shown, reports = await ctx.offload(_read, catalog, ctx.request.query.get("name"))
    return page(
        ctx,
        "experiments.html",
        feedback.status,
        flow=ctx.flow,
        shown=shown,
        reports=reports,
        feedback=feedback,
        most_reason=MOST_REASON,
        value_text=value_text,
        interval_text=interval_text,
        interval_plot=interval_plot,
    )


async def _end(ctx: RequestContext) -> web.Response:
    """Ends the experiment that the page showed. Like a rollback, it needs only one admin."""
    flow, name = ctx.flow, ctx.form.get("name", "")
    try:
        if not flow.experiment or name != flow.experiment.name:
            raise StaleError("that experiment is no longer in the project file")
        move = plan_ending(flow.name, name, ctx.form.get("reason", ""))
        return await submit(ctx, move, link("experiments", flow=flow.name))
    except RiskstreamError as error:
        return await _show(ctx, Feedback.of(error))


def _read(
    catalog: ExperimentCatalog, name: str | None
) -> tuple[ExperimentReport | None, list[ExperimentReport]]:
    """The named experiment or else the latest, and the latest few."""
    names = catalog.names()
    if name and name not in names:
        raise RefusedError(404, "unknown_experiment", "the flow has no such experiment")
    reports = [catalog.report(own) for own in names[:_EXPERIMENTS_SHOWN]]
    return catalog.report(name) if name else next(iter(reports), None), reports
