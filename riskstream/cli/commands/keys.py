"""The `keys` commands, for the keys of the HTTP API and the console, and for the card key."""

import asyncio
import math
import re
from typing import Annotated, Literal

from msgspec.structs import asdict
from typer import Argument, Context, Option, Typer

from riskstream.cli.options import AsJson, open_project
from riskstream.cli.output import print_json, print_table
from riskstream.core.errors import InputError
from riskstream.core.runtime.login import current_user
from riskstream.core.runtime.telemetry import note

keys = Typer(name="keys", help="Manage keys for the HTTP API and the console, and the card key.")


@keys.command()
def create(
    context: Context,
    role: Annotated[
        Literal["producer", "viewer", "analyst", "admin"], Option(help="What it may do.")
    ],
    name: Annotated[
        str | None, Option(help="Its holder. Verdicts and changes are recorded under this name.")
    ] = None,
    rate: Annotated[
        float | None,
        Option(min=0.001, max=1e6, metavar="N", help="Requests a second. Default: 5,000."),
    ] = None,
    burst: Annotated[
        int | None,
        Option(min=1, max=10**7, metavar="N", help="Requests at once. Default: twice the rate."),
    ] = None,
) -> None:
    """Create a key, and print it.

    Only its hash is kept, so it cannot be shown again.
    """
    from riskstream.web.keys import DEFAULT_RATE, KeyStore

    if rate is not None and math.isnan(rate):
        raise InputError("--rate must be a number")
    store = KeyStore(open_project(context))
    key, text = store.create(role, name, rate or DEFAULT_RATE, burst, current_user())
    print(text)
    note(f"This is the {role} key of {key.name}. To end it: riskstream keys revoke {key.id}")


@keys.command("list")
def list_keys(context: Context, as_json: AsJson = False) -> None:
    """List the keys, with their roles and quotas."""

    from riskstream.web.keys import KeyStore

    found = sorted(KeyStore(open_project(context)).all().values(), key=lambda key: key.created_at)
    if as_json:
        print_json([{n: v for n, v in asdict(key).items() if n != "sha256"} for key in found])
        return
    rows = [
        [
            *(key.id, key.name, key.role, f"{key.rate:,g}/s, {key.burst:,} at once"),
            *(key.created_at[:10], (key.revoked_at or "")[:10]),
        ]
        for key in found
    ]
    print_table(["Id", "Name", "Role", "Quota", "Created", "Revoked"], rows)


@keys.command()
def revoke(
    context: Context,
    key: Annotated[str, Argument(metavar="KEY", help="Its id, or a name for all its keys.")],
) -> None:
    """Revoke a key, and end its console sessions.

    Running servers follow within two seconds.
    """
    from riskstream.web.keys import KeyStore

    revoked = KeyStore(open_project(context)).revoke(key, current_user())
    names = ", ".join(f"{own.id} ({own.name})" for own in revoked)
    note(f"Revoked {names}." if revoked else "It was revoked already.")


@keys.command("sign-out")
def sign_out(
    context: Context,
    name: Annotated[str, Argument(metavar="NAME", help="The name that the console shows.")],
) -> None:
    """End a person's sessions from single sign-on, at once.

    They can sign in again, unless the provider no longer lets them. Their keys stay valid.
    """
    from riskstream.core.addresses import service_address
    from riskstream.core.redis.keyspace import open_keyspace
    from riskstream.web.http.authentication import end_person_sessions

    project = open_project(context, "unused")
    redis = service_address("redis", project.folder, project)

    async def end() -> int:
        opening = open_keyspace(redis, project.name, tags=project.redis_tags, check="compare")
        async with opening as keyspace:
            return await end_person_sessions(keyspace, name)

    if not (count := asyncio.run(end())):
        raise InputError(
            f"'{name}' has no open session from single sign-on; give the name that they first "
            "signed in with, or end a key's sessions with 'riskstream keys revoke'"
        )
    note(f"Signed {name} out. Ended sessions: {count}.")


@keys.command("rotate-card-key")
def rotate_card_key(context: Context) -> None:
    """Make a new key for hashing cards, and keep the old one for finding older records.

    Every card then looks new. Stop all workers and servers first.
    """
    from riskstream.core.project import card_key

    old = open_project(context, "required").hash_card.key_id
    kept = card_key.rotate(context.obj, old)
    new = open_project(context).hash_card.key_id
    note(f"The card key is now {new}, and {old} is kept in {kept}. Back up both.")


@keys.command("give-up")
def give_up(
    context: Context,
    key_ids: Annotated[
        list[str], Argument(metavar="ID...", help="The lost keys' ids, as an error gave them.")
    ],
) -> None:
    """Go on without a card key or an audit key that is lost for good.

    Without its card key, every card starts from zero, and its older records can be neither found
    nor erased. Without its audit key, the archive so far cannot be verified.
    """
    from riskstream.core.project.loader import load_project
    from riskstream.core.project.lost_keys import GivenUpKeys

    if not all(re.fullmatch(r"[0-9a-f]{6}|[0-9a-f]{8}", key_id) for key_id in key_ids):
        raise InputError("a card key's id has 6 hexadecimal digits, and an audit key's has 8")
    project = load_project(context.obj, card_key="unused")
    for key_id in key_ids:
        GivenUpKeys(project.models).add(key_id, current_user())
    note(f"Given up: {', '.join(key_ids)}. Where a key is missing, a new one is made on first use.")
