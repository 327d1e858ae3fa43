"""The checks of the card key and the audit key: those that a starting worker makes."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

from riskstream.agents.worker.card_key import CardKeyCheck, card_keys_in_redis, stale_hashes
from riskstream.audit.archive import keys as audit_keys
from riskstream.core import privacy
from riskstream.core.addresses import service_address
from riskstream.core.errors import InputError, MissingKeyError, RiskstreamError
from riskstream.core.findings import Finding, failure
from riskstream.core.project.card_key import has_card_key, origin_of_card_key, refuse_if_lost
from riskstream.core.project.lost_keys import GivenUpKeys, latest_audit_key
from riskstream.core.project.model import Project
from riskstream.core.redis.keyspace import open_keyspace

_CARD, _AUDIT = "card key", "audit key"


def check_keys(project: Project) -> Iterator[Finding]:
    for check, examine in ((_AUDIT, _audit_key), (_CARD, _card_key)):
        try:
            yield examine(project)
        except MissingKeyError as error:
            # Its advice is several sentences, and the last, to give the key up, is the worst.
            text, _, remedy = str(error).partition(". ")
            yield Finding(check, "failed", text, remedy or "mend that store, and run again")
        except RiskstreamError as error:
            text = f"it could not be compared with the one in use: {error}"
            yield Finding(check, "not_checked", text, "mend that, and run again")
    if has_card_key(project.folder):
        for problem in stale_hashes(project).values():
            text, _, remedy = problem.partition(". ")
            yield Finding("hashes", "failed", text, remedy)


def _audit_key(project: Project) -> Finding:
    latest = latest_audit_key(project.archive)
    if not audit_keys.has_audit_key(project.folder):
        audit_keys.check_audit_key(project)
        return _not_made(_AUDIT, audit_keys.KEY_VARIABLE)
    try:
        own = audit_keys.load_keyring(project.folder).current.id
    except InputError as error:
        return failure(_AUDIT, error)
    audit_keys.check_audit_key(project)
    archive = "the archive needs no other" if latest else "nothing is sealed yet"
    return Finding(_AUDIT, "ok", f"its id is {own}, and {archive}")


def _card_key(project: Project) -> Finding:
    if has_card_key(project.folder):
        asyncio.run(_compare_card_key(project))
        return Finding(_CARD, "ok", f"its id is {project.hash_card.key_id}, and no other is in use")
    file = Path(origin_of_card_key(project.folder))
    refuse_if_lost(file, project.models, project.archive)
    given_up = GivenUpKeys(project.models)
    if lost := sorted(own for own in asyncio.run(_used_in_redis(project)) if own not in given_up):
        text = f"there is no {file}, but Redis shows that these were in use: {', '.join(lost)}"
        remedy = f"restore that file from your backup, or set {privacy.KEY_VARIABLE}"
        return Finding(_CARD, "failed", text, remedy)
    return _not_made(_CARD, privacy.KEY_VARIABLE)


async def _compare_card_key(project: Project) -> None:
    address = service_address("redis", project.folder, project)
    async with open_keyspace(
        address, project.name, tags=project.redis_tags, check="compare"
    ) as keyspace:
        await CardKeyCheck(project, keyspace).inspect()


async def _used_in_redis(project: Project) -> set[str]:
    address = service_address("redis", project.folder, project)
    async with open_keyspace(
        address, project.name, tags=project.redis_tags, check="compare"
    ) as keyspace:
        return await card_keys_in_redis(keyspace)


def _not_made(check: str, variable: str) -> Finding:
    text = "there is none yet, and workers that do not share this folder would each make their own"
    return Finding(check, "warning", text, f"if they do not, give them all the same {variable}")
