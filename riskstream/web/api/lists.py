"""The routes of managed lists. All are POSTs, as a value in a URL would end up in proxies' logs.

The docstrings of the bodies are published in the OpenAPI document.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from aiohttp import web
from msgspec import Meta, Struct, field

from riskstream.core.errors import RiskstreamError, suggest
from riskstream.core.lists.editing import MAX_NOTE
from riskstream.core.lists.typed_list import managed_lists
from riskstream.web.api.json_bodies import read_json
from riskstream.web.governance.edits import StaleError
from riskstream.web.governance.entry_edits import (
    MAX_VALUES,
    ValueLookup,
    absent_keys,
    look_up,
    plan_entry_edit,
)
from riskstream.web.governance.list_views import EntryPage
from riskstream.web.http.context import ANALYSTS, RequestContext, Route, ServerContext
from riskstream.web.http.problems import RefusedError
from riskstream.web.keys import READERS, Role

_MAX_BYTES = 2 << 20
Values = Annotated[list[str], Meta(min_length=1, max_length=MAX_VALUES)]
Note = Annotated[str, Meta(max_length=MAX_NOTE)]
Propose = Annotated[
    bool, Meta(description="Whether it waits for an admin's approval. An analyst's key needs this.")
]


class ListAdd(Struct, forbid_unknown_fields=True):
    """Entries to add. One that is there already gets the new expiry and note."""

    values: Values
    lasting: Annotated[str | None, Meta(description="Like 24h. Null is for good.")] = field(
        default=None, name="for"
    )
    note: Note = ""
    propose: Propose = False


class ListRemove(Struct, forbid_unknown_fields=True):
    """Entries to remove, as values or as keys."""

    values: Values
    note: Note = ""
    propose: Propose = False


class ListQuery(Struct, forbid_unknown_fields=True):
    """A value to look up."""

    value: str


class ListPaging(Struct, forbid_unknown_fields=True):
    """Which page of entries is wanted."""

    after: Annotated[str | None, Meta(description="The `next` of the page before.")] = None
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 100


class ListChanged(Struct):
    """A change that was made, or proposed."""

    state: Literal["applied", "proposed"]
    change: Annotated[int, Meta(description="Its number in the change log.")]
    keys: Annotated[list[str], Meta(description="Of its entries, as audit records give them.")]
    absent: Annotated[list[str], Meta(description="The keys to remove that were no entries.")]


async def _change(ctx: RequestContext, name: str, body: ListAdd | ListRemove) -> ListChanged:
    project, approvals = ctx.project, ctx.server.approvals
    # A program that does not ask to propose could take a 202 for a blocked card.
    if ctx.key.role != "admin" and not body.propose:
        problem = 'this needs the role admin; to propose the change, send "propose": true'
        raise RefusedError(403, "wrong_role", problem)

    def change() -> ListChanged:
        if isinstance(body, ListAdd):
            edit = plan_entry_edit(project, name, "add", body.values, body.note, body.lasting or "")
        else:
            edit = plan_entry_edit(project, name, "remove", body.values, body.note)
        absent = absent_keys(project, edit) if edit.action == "remove" else []
        entry = (
            approvals.propose(edit, ctx.key) if body.propose else approvals.submit(edit, ctx.key)
        )
        keys = [own.key for own in edit.entries]
        is_waiting = entry.step == "proposed"
        return ListChanged("proposed" if is_waiting else "applied", entry.number, keys, absent)

    threads = ctx.server.threads if body.propose else ctx.server.list_thread
    try:
        return await ctx.run_on(threads, change)
    except StaleError as error:
        raise RefusedError(409, "not_listed", str(error), "values") from None


async def _look_up(ctx: RequestContext, name: str, body: ListQuery) -> ValueLookup:
    return await ctx.offload(look_up, ctx.project, name, body.value)


async def _page(ctx: RequestContext, name: str, body: ListPaging) -> EntryPage:
    return await ctx.offload(ctx.server.list_views.page, ctx.project, name, body.after, body.limit)


class ListOperation(NamedTuple):
    """One route of a managed list."""

    summary: str
    roles: Collection[Role]
    request: type[Struct]
    answer: type[Struct]
    run: Callable[[RequestContext, str, Any], Awaitable[Struct]]


OPERATIONS = {
    "add": ListOperation("Add entries", ANALYSTS, ListAdd, ListChanged, _change),
    "remove": ListOperation("Remove entries", ANALYSTS, ListRemove, ListChanged, _change),
    "lookup": ListOperation("Look a value up", READERS, ListQuery, ValueLookup, _look_up),
    "entries": ListOperation("Read a page of entries", READERS, ListPaging, EntryPage, _page),
}
"""By the last part of the path."""


def routes(server: ServerContext) -> list[Route]:
    async def read_proposals() -> None:
        """Reads a long change log ahead of the first proposal, which would have to."""
        if server.project.console.second_approver:
            with suppress(RiskstreamError):  # The next change or page reports it.
                await asyncio.to_thread(server.approvals.log.waiting)

    server.repeat("proposals", read_proposals, 30)
    server.repeat("list pages", server.list_views.forget_pages, 10)
    return [
        Route("POST", f"/v1/lists/{{list}}/{action}", partial(_answer, own), own.roles)
        for action, own in OPERATIONS.items()
    ]


async def _answer(operation: ListOperation, ctx: RequestContext) -> web.Response:
    name, managed = ctx.request.match_info["list"], managed_lists(ctx.project.typed_lists)
    if name not in managed:
        hint = suggest(name[:100], managed) or "; only one with 'managed: true' has these routes"
        raise RefusedError(404, "unknown_list", f"there is no such managed list{hint}", "list")
    body = await read_json(ctx.request, operation.request, _MAX_BYTES)
    answer = await operation.run(ctx, name, body)
    status = 202 if isinstance(answer, ListChanged) and answer.state == "proposed" else 200
    return web.Response(
        body=msgspec.json.encode(answer), status=status, content_type="application/json"
    )
