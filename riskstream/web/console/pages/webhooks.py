"""The webhooks page: how each webhook is doing, its record of deliveries, and resending."""

from typing import get_args

from aiohttp import web

from riskstream.agents.webhooks.outbox import DeliveryState
from riskstream.agents.webhooks.status import ShownDelivery, choose_to_resend, webhook_status
from riskstream.agents.webhooks.store import OutboxStore
from riskstream.core.errors import InputError
from riskstream.core.times import now_us
from riskstream.web.console.render import link, page, redirect
from riskstream.web.http.context import ADMINS, MenuEntry, RequestContext, Route, ServerContext
from riskstream.web.http.problems import RefusedError
from riskstream.web.keys import READERS

_MENU = MenuEntry("Webhooks", "M21 3 10 14M21 3l-7 18-4-7-7-4z")
_STATES: tuple[DeliveryState, ...] = get_args(DeliveryState)
_SHOWN = 100


def routes(_server: ServerContext) -> list[Route]:
    return [
        Route("GET", link("webhooks"), _show, READERS, _MENU),
        Route("POST", link("webhooks", "resend"), _resend, ADMINS),
    ]


async def _show(ctx: RequestContext) -> web.Response:
    webhooks, query = ctx.project.webhooks, ctx.request.query
    outboxes = {name: await _store(ctx, name).load() for name in webhooks}
    chosen = query.get("name") or next(iter(webhooks), "")
    if chosen and chosen not in webhooks:
        raise _unknown()
    state = next((own for own in _STATES if own == query.get("state")), None)
    outbox = outboxes.get(chosen)
    deliveries = outbox.deliveries(state) if outbox else []
    return page(
        ctx,
        "webhooks.html",
        webhooks=[webhook_status(own, outboxes[name], now_us()) for name, own in webhooks.items()],
        chosen=chosen,
        states=_STATES,
        state=state,
        deliveries=[ShownDelivery.of(own) for own in deliveries[:_SHOWN]],
        recorded=len(deliveries),
        given_up=len(outbox.given_up) if outbox else 0,
        may_resend=ctx.key.role in ADMINS,
    )


async def _resend(ctx: RequestContext) -> web.Response:
    """Resends the message that the form names, or else all that were given up."""
    name, message_id = ctx.form.get("name", ""), ctx.form.get("id")
    store = _store(ctx, name)
    outbox = await store.load()
    try:
        chosen = choose_to_resend(outbox, [message_id] if message_id else [], not message_id)
    except InputError:
        problem = "that message is no longer on record"
        raise RefusedError(404, "unknown_message", problem, "id") from None
    if chosen:
        await store.ask_to_resend(chosen)
    return redirect(link("webhooks", name=name), f"{len(chosen):,} queued to be sent again.")


def _store(ctx: RequestContext, name: str) -> OutboxStore:
    if name not in ctx.project.webhooks:
        raise _unknown()
    return OutboxStore(ctx.project, ctx.server.keyspace, name)


def _unknown() -> RefusedError:
    return RefusedError(404, "unknown_webhook", "the project has no such webhook", "name")
