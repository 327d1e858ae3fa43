"""The tables pages: a flow's decision tables as grids, and the editor of one's rows."""

from collections import Counter
from http import HTTPStatus

from aiohttp import web

from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.privacy import scrub
from riskstream.core.project.model import Flow, Project
from riskstream.web.console import change_forms as forms
from riskstream.web.console.render import link, page
from riskstream.web.governance.approvals import draft_of
from riskstream.web.governance.edits import TableEdit
from riskstream.web.governance.project_files import ProjectFiles, is_writable
from riskstream.web.governance.rule_hits import recent_rows
from riskstream.web.governance.table_edits import (
    plan_table_edit,
    table_file,
    table_text,
    typed_rows,
)
from riskstream.web.http.context import ANALYSTS, RequestContext, Route, ServerContext
from riskstream.web.http.problems import RefusedError
from riskstream.web.keys import READERS


def routes(_server: ServerContext) -> list[Route]:
    return [
        Route("GET", link("tables"), _show_all, READERS),
        Route("GET", link("tables", "edit"), _edit, READERS),
        Route("POST", link("tables", "edit"), _edit, ANALYSTS),
    ]


async def _show_all(ctx: RequestContext) -> web.Response:
    files = await ctx.offload(ProjectFiles.read, ctx.project.folder)
    flow = files.project.flow(ctx.flow.name)
    return page(
        ctx,
        "tables.html",
        flow=flow,
        hits=await ctx.offload(_hits, files.project, flow),
        warnings=await forms.warnings_of(ctx, files.project),
        waiting=await forms.waiting(ctx, TableEdit),
        uptakes=await forms.uptakes_of(ctx, files),
    )


async def _edit(ctx: RequestContext) -> web.Response:
    """Shows the editor, after doing what its pressed button asks."""
    files = await ctx.offload(ProjectFiles.read, ctx.project.folder)
    flow = shown = files.project.flow(ctx.flow.name)
    form, name = ctx.form, ctx.request.query.get("name", "")
    if not any(table.name == name for table in flow.decision_tables):
        raise RefusedError(404, "unknown_table", f"{flow.name} has no such decision table")
    rows = await ctx.offload(table_text, files, flow.name, name)
    feedback = forms.Feedback()
    if ctx.request.method == "POST":
        pressed = form.get("action")
        rows = await ctx.offload(typed_rows, files.project, form.get("rows", ""))
        try:
            edit = await ctx.offload(plan_table_edit, files, flow.name, name, rows)
            if pressed == "activate":
                return await forms.submit(ctx, edit, link("tables", flow=flow.name))
            if pressed not in ("validate", "backtest"):
                raise InputError(forms.UNKNOWN_BUTTON)
            feedback = await forms.dry_run(ctx, files, edit, backtest=pressed == "backtest")
            shown = (await ctx.offload(draft_of, files, edit)).project.flow(flow.name)
        except RiskstreamError as error:
            feedback = forms.Feedback.of(error)
    # A form that comes back keeps its stamp, unless it says that the files have changed.
    is_informed = "stamp" not in form or feedback.status == HTTPStatus.CONFLICT
    warnings = feedback.warnings
    if warnings is None:
        warnings = await forms.warnings_of(ctx, files.project)
    about = flow.name, "table", name
    file = table_file(files, flow.name, name) or files.file
    return page(
        ctx,
        "table.html",
        feedback.status,
        flow=flow,
        table=next(table for table in shown.decision_tables if table.name == name),
        rows=rows,
        file=file.name,
        is_writable=is_writable(file),
        warnings=[own for own in warnings if (own.flow, own.part, own.name) == about],
        feedback=feedback,
        stamp=files.stamp() if is_informed else scrub(form["stamp"]),
        waiting=await forms.waiting(ctx, TableEdit),
        uptakes=await forms.uptakes_of(ctx, files),
    )


def _hits(project: Project, flow: Flow) -> dict[str, Counter[int | None]]:
    """Each table's recent hits. Empty if the archive is down."""
    try:
        return recent_rows(project, flow) if flow.decision_tables else {}
    except RiskstreamError:
        return {}
