"""The tests page: a flow's tests with their results. It also saves a decision as a test."""

import re
from functools import partial

from aiohttp import web

from riskstream.core.errors import RiskstreamError
from riskstream.core.privacy import hash_card_numbers
from riskstream.core.project.model import Project
from riskstream.core.records import Audit
from riskstream.web.console import change_forms as forms
from riskstream.web.console.pages.decision import named_audit
from riskstream.web.console.render import link, page
from riskstream.web.governance.card_numbers import without_long_numbers
from riskstream.web.governance.edits import SavedTest
from riskstream.web.governance.project_files import ProjectFiles
from riskstream.web.governance.saved_tests import plan_test
from riskstream.web.http.context import ANALYSTS, RequestContext, Route, ServerContext
from riskstream.web.keys import READERS

_FRACTION = re.compile(r"(-?\d{1,7}\.\d{4})\d+")


def routes(_server: ServerContext) -> list[Route]:
    return [
        Route("GET", link("tests"), lambda ctx: _show(ctx, forms.Feedback(), None), READERS),
        Route("POST", link("tests"), _save, ANALYSTS),
    ]


async def _show(ctx: RequestContext, feedback: forms.Feedback, audit: Audit | None) -> web.Response:
    """`audit` is a decision that could not be saved as a test, whose form is shown again."""
    files = await ctx.offload(ProjectFiles.read, ctx.project.folder)
    project = files.project
    flow = project.flow(ctx.flow.name)
    results = await ctx.offload(forms.results_of_tests, project)
    tests = zip(flow.tests, (own for own in results if own.flow == flow.name), strict=True)
    return page(
        ctx,
        "tests.html",
        feedback.status,
        flow=flow,
        tests=sorted(tests, key=lambda own: own[1].passed),
        hide=partial(_shown, project),
        feedback=feedback,
        audit=audit,
        name=hash_card_numbers(ctx.form.get("name", ""), project.hash_card),
        outcome=ctx.form.get("outcome"),
        waiting=await forms.waiting(ctx, SavedTest),
    )


def _shown(project: Project, value: object) -> str:
    """A test's value without card numbers. A long fraction is cut short, and not masked."""
    text = "missing" if value is None else str(value)
    fraction = _FRACTION.fullmatch(text)
    return fraction[1] if fraction else without_long_numbers(project, text)


async def _save(ctx: RequestContext) -> web.Response:
    form = ctx.form
    audit = await named_audit(ctx, form)
    try:
        files = await ctx.offload(ProjectFiles.read, ctx.project.folder)
        name, outcome = form.get("name", ""), form.get("outcome", "")
        test = await ctx.offload(plan_test, files, audit, name, outcome)
        return await forms.submit(ctx, test, link("tests", flow=test.flow))
    except RiskstreamError as error:
        return await _show(ctx, forms.Feedback.of(error), audit)
