"""The lists pages: all lists, and the editor of one that is kept in the project's files."""

from http import HTTPStatus

from aiohttp import web

from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.lists.typed_list import managed_lists
from riskstream.core.lists.types import LIST_TYPES
from riskstream.core.privacy import hash_card_numbers, scrub
from riskstream.web.console import change_forms as forms
from riskstream.web.console.list_summaries import managed_summary, summary_of
from riskstream.web.console.pages import managed_list
from riskstream.web.console.render import link, page, redirect
from riskstream.web.governance.edits import EntryEdit, ListEdit
from riskstream.web.governance.list_edits import ListMembers, plan_list_edit
from riskstream.web.governance.project_files import ProjectFiles
from riskstream.web.http.context import RequestContext, Route, ServerContext
from riskstream.web.http.problems import RefusedError
from riskstream.web.keys import READERS

_MEMBERS_SHOWN = 200
_TEXT_FIELDS = ("add", "remove", "find")


def routes(_server: ServerContext) -> list[Route]:
    return [
        Route("GET", link("lists"), _show_all, READERS),
        Route("GET", link("lists", "edit"), _edit, READERS),
        Route("POST", link("lists", "edit"), _edit, READERS),
    ]


async def _show_all(ctx: RequestContext) -> web.Response:
    files = await ctx.offload(ProjectFiles.read, ctx.project.folder)
    project, views = files.project, ctx.server.list_views
    managed = managed_lists(project.typed_lists)
    lists = [await ctx.offload(managed_summary, project, name, views) for name in managed]
    lists += [summary_of(files, name) for name in project.lists]
    waiting = await forms.waiting(ctx, ListEdit, EntryEdit)
    uptakes = await forms.uptakes_of(ctx, files)
    return page(ctx, "lists.html", lists=lists, waiting=waiting, uptakes=uptakes)


async def _edit(ctx: RequestContext) -> web.Response:
    """Shows the editor, after doing what its pressed button asks. With no name, the list is new."""
    files = await ctx.offload(ProjectFiles.read, ctx.project.folder)
    form = ctx.form
    name = ctx.request.query.get("name", "")
    if name in managed_lists(files.project.typed_lists):
        return redirect(managed_list.path_of(name))
    if name and name not in files.project.lists:
        raise RefusedError(404, "unknown_list", "the project has no such list")
    of, is_managed = ("", False) if name else (form.get("of", ""), "managed" in form)
    members = await ctx.offload(ListMembers, files.project, name, of)
    new_name = hash_card_numbers(form.get("name", "").strip(), files.project.hash_card)
    texts = {key: await ctx.offload(members.echoed, form.get(key, "")) for key in _TEXT_FIELDS}
    pressed = form.get("action")
    feedback = forms.Feedback()
    found = None
    try:
        used = ("find",) if pressed == "find" else _TEXT_FIELDS  # The others only come back.
        typed = {key: await ctx.offload(members.parse, form.get(key, "")) for key in used}
        if pressed == "find":
            values = filter(None, map(str.strip, form.get("find", "").splitlines()))
            found = [(members.hidden(value), members.matches(value)) for value in values]
        elif ctx.request.method == "POST":
            forms.require_analyst(ctx)
            edit = await ctx.offload(
                plan_list_edit,
                files,
                name or new_name,
                typed["add"],
                typed["remove"],
                not name,
                of,
                is_managed,
            )
            if pressed == "activate":
                then = link("lists", "entries" if is_managed else "edit", name=edit.name)
                return await forms.submit(ctx, edit, then)
            if pressed not in ("validate", "backtest"):
                raise InputError(forms.UNKNOWN_BUTTON)
            feedback = await forms.dry_run(ctx, files, edit, backtest=pressed == "backtest")
    except RiskstreamError as error:
        feedback = forms.Feedback.of(error)
    # A form that comes back keeps its stamp, unless it says that the files have changed.
    is_informed = "stamp" not in form or feedback.status == HTTPStatus.CONFLICT
    warnings = feedback.warnings
    if warnings is None:
        warnings = await forms.warnings_of(ctx, files.project) if name else []
    return page(
        ctx,
        "list.html",
        feedback.status,
        summary=summary_of(files, name),
        types=list(LIST_TYPES),
        of=of,
        is_managed=is_managed,
        members=(await ctx.offload(members.shown))[:_MEMBERS_SHOWN],
        new_name=new_name,
        texts=texts,
        found=found,
        warnings=[own for own in warnings if f"the list {name} " in own.text],
        feedback=feedback,
        stamp=await ctx.offload(files.stamp, name) if is_informed else scrub(form["stamp"]),
        waiting=await forms.waiting(ctx, ListEdit),
        uptakes=await forms.uptakes_of(ctx, files),
    )
