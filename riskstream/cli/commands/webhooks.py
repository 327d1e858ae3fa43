"""The `webhooks` commands: how each is doing, its deliveries, a test message, and resending."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Context, Option, Typer

from riskstream.cli.options import AsJson, open_project
from riskstream.cli.output import print_json, print_table
from riskstream.core.errors import InputError, RiskstreamError, suggest
from riskstream.core.runtime.telemetry import note

if TYPE_CHECKING:
    from riskstream.agents.webhooks.endpoint import Attempt
    from riskstream.agents.webhooks.outbox import Outbox
    from riskstream.agents.webhooks.store import OutboxStore
    from riskstream.core.project.model import Project

webhooks = Typer(name="webhooks", help="See what webhooks have delivered, test them, and resend.")

Name = Annotated[str, Argument(metavar="NAME", help="A webhook of the project file.")]


@webhooks.command("list")
def list_(context: Context, as_json: AsJson = False) -> None:
    """List the webhooks, and how each is doing."""
    from riskstream.agents.webhooks.status import webhook_status
    from riskstream.core.times import now_us

    project = open_project(context, "unused")
    found = [
        webhook_status(webhook, asyncio.run(_load(project, name)), now_us())
        for name, webhook in project.webhooks.items()
    ]
    if as_json:
        print_json({"schema": 1, "webhooks": found})
        return
    if not found:
        note("the project has no webhooks; add them under 'webhooks' in the project file")
        return
    header = ["Webhook", "URL", "Events", "State", "Waiting", "Delivered", "Given up"]
    rows = (
        [own.name, own.url, ", ".join(own.events), own.state.replace("_", " ")]
        + [f"{count:,}" for count in (own.waiting, own.delivered, own.given_up)]
        for own in found
    )
    print_table(header, rows, text_columns=4)
    for status in found:
        for problem in status.problems:
            note(problem)


@webhooks.command()
def deliveries(
    context: Context,
    name: Name,
    state: Annotated[
        Literal["waiting", "delivered", "given_up"] | None, Option(help="Only those in this state.")
    ] = None,
    limit: Annotated[
        int, Option("-n", "--limit", min=1, metavar="N", help="The most to list.")
    ] = 50,
    as_json: AsJson = False,
) -> None:
    """List a webhook's deliveries, the latest first."""
    from riskstream.agents.webhooks.status import ShownDelivery

    outbox = asyncio.run(_load(_project_with(context, name), name))
    every = outbox.deliveries(state) if outbox else []
    found = [ShownDelivery.of(own) for own in every[:limit]]
    if as_json:
        print_json({"schema": 1, "deliveries": found})
        return
    if not found:
        note("no such delivery is on record" if outbox else f"no worker has run {name} yet")
        return
    header = ["Queued (UTC)", "Message", "Event", "About", "State", "Result", "Attempts"]
    rows = (
        [
            own.queued_at[:19].replace("T", " "),
            own.id,
            own.event,
            f"{own.flow}: {own.subject}" if own.flow else own.subject,
            own.state.replace("_", " "),
            own.result,
            str(own.attempts),
        ]
        for own in found
    )
    print_table(header, rows, text_columns=6)
    if len(every) > limit:
        note(f"{len(every) - limit:,} more are on record; raise --limit")


@webhooks.command("test")
def send_test(context: Context, name: Name) -> None:
    """Send one message of the type `test`, and exit with 1 unless the endpoint takes it.

    It is sent from here, with this environment's secrets. It needs no service, and is not recorded.
    """
    project = _project_with(context, name)
    attempt = asyncio.run(_post_trial(project, name))
    if not attempt.is_delivered:
        raise RiskstreamError(f"the webhook {name} did not take the message: {attempt.text}")
    print(f"{name} took the message: {attempt.text}")


@webhooks.command()
def resend(
    context: Context,
    name: Name,
    message_ids: Annotated[
        list[str] | None, Argument(metavar="[ID]...", help="Messages that 'deliveries' lists.")
    ] = None,
    given_up: Annotated[
        bool, Option("--given-up", help="Every message on record that was given up.")
    ] = False,
) -> None:
    """Have the workers send messages again, under the same ids."""
    if not message_ids and not given_up:
        raise InputError("name the messages to resend, or use --given-up")
    project = _project_with(context, name)
    count = asyncio.run(_ask_to_resend(project, name, message_ids or [], given_up))
    print(f"{count:,} queued to be sent again by a worker")


def _project_with(context: Context, name: str) -> "Project":
    """The project, which must have this webhook."""
    project = open_project(context, "unused")
    if name not in project.webhooks:
        raise InputError(f"the project has no webhook '{name}'{suggest(name, project.webhooks)}")
    return project


@asynccontextmanager
async def _open_store(project: "Project", name: str) -> AsyncIterator["OutboxStore"]:
    from riskstream.agents.webhooks.store import OutboxStore
    from riskstream.core.addresses import service_address
    from riskstream.core.redis.keyspace import open_keyspace

    redis = service_address("redis", project.folder, project)
    opening = open_keyspace(redis, project.name, tags=project.redis_tags, check="compare")
    async with opening as keyspace:
        yield OutboxStore(project, keyspace, name)


async def _load(project: "Project", name: str) -> "Outbox | None":
    async with _open_store(project, name) as store:
        return await store.load()


async def _ask_to_resend(project: "Project", name: str, ids: list[str], given_up: bool) -> int:
    from riskstream.agents.webhooks.status import choose_to_resend

    async with _open_store(project, name) as store:
        if chosen := choose_to_resend(await store.load(), ids, given_up):
            await store.ask_to_resend(chosen)
    return len(chosen)


async def _post_trial(project: "Project", name: str) -> "Attempt":
    from riskstream.agents.webhooks.endpoint import Endpoint
    from riskstream.agents.webhooks.messages import trial_message

    async with AsyncExitStack() as resources:
        endpoint = Endpoint(project.webhooks[name])
        resources.push_async_callback(endpoint.close)
        return await endpoint.post(trial_message(project.name))
