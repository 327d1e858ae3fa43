"""A managed list's page. It works while the project file is read-only, or has an error."""

from aiohttp import web

from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.lists.editing import MAX_NOTE
from riskstream.core.lists.typed_list import managed_lists
from riskstream.core.project.model import Project
from riskstream.web.console import change_forms as forms
from riskstream.web.console.list_summaries import managed_summary
from riskstream.web.console.render import link, page
from riskstream.web.governance.card_numbers import without_long_numbers
from riskstream.web.governance.edits import EntryEdit, StaleError
from riskstream.web.governance.entry_edits import absent_keys, echoed, look_up, plan_entry_edit
from riskstream.web.governance.project_files import ProjectFiles
from riskstream.web.governance.uptake import Uptakes
from riskstream.web.http.context import RequestContext, Route, ServerContext
from riskstream.web.http.problems import RefusedError
from riskstream.web.keys import READERS


def routes(_server: ServerContext) -> list[Route]:
    return [Route(method, link("lists", "entries"), _show, READERS) for method in ("GET", "POST")]


def path_of(name: str) -> str:
    return link("lists", "entries", name=name)


async def _show(ctx: RequestContext) -> web.Response:
    """Shows the list, after doing what the pressed button asks."""
    form, flows = ctx.form, ctx.server.flows
    name = ctx.request.query.get("name", "")
    project = await _project_with(ctx, name)
    feedback, found = forms.Feedback(), None
    try:
        if form.get("action") == "find":
            found = await ctx.offload(look_up, project, name, form.get("find", ""))
        elif ctx.request.method == "POST":
            forms.require_analyst(ctx)
            edit = await ctx.run_on(ctx.server.list_thread, lambda: _plan(project, name, form))
            return await forms.submit(ctx, edit, path_of(name))
    except RiskstreamError as error:
        feedback = forms.Feedback.of(error)
    texts = {
        k: await ctx.offload(echoed, project, name, form.get(k, "")) for k in ("values", "find")
    }
    texts |= {k: without_long_numbers(project, form.get(k, "")) for k in ("note", "for")}
    uptakes = await ctx.offload(Uptakes, flows.processes, project, flows.watcher)
    acts_alone = ctx.key.role == "admin" and not project.console.second_approver
    return page(
        ctx,
        "managed_list.html",
        feedback.status,
        summary=await ctx.offload(managed_summary, project, name, ctx.server.list_views),
        uptake=uptakes.of_list(name),
        texts=texts,
        found=found,
        is_lookup=form.get("action") == "find",
        feedback=feedback,
        # Finding proposals takes one reading of the whole change log, which must not delay a block.
        waiting=[] if acts_alone else await forms.waiting(ctx, EntryEdit),
        max_note=MAX_NOTE,
    )


async def _project_with(ctx: RequestContext, name: str) -> Project:
    """The running project, or for a list that has only just been made, the one in the files."""
    if name in managed_lists(ctx.project.typed_lists):
        return ctx.project
    project = (await ctx.offload(ProjectFiles.read, ctx.project.folder)).project
    if name not in managed_lists(project.typed_lists):
        raise RefusedError(404, "unknown_list", "the project has no such managed list")
    return project


def _plan(project: Project, name: str, form: dict[str, str]) -> EntryEdit:
    values = [line for line in form.get("values", "").splitlines() if line.strip()]
    note = form.get("note", "")
    if form.get("action") == "add":
        return plan_entry_edit(project, name, "add", values, note, form.get("for", ""))
    if form.get("action") != "remove":
        raise InputError(forms.UNKNOWN_BUTTON)
    edit = plan_entry_edit(project, name, "remove", values, note)
    if absent := absent_keys(project, edit):
        shown = next(own.label or own.key for own in edit.entries if own.key == absent[0])
        raise StaleError(
            f"nothing was removed, as {shown} is not an entry; look it up to see whether a wider "
            "entry covers it"
        )
    return edit
