"""The check that a process hashes cards with the same key as the rest of its project."""

import asyncio
from collections.abc import Callable

from riskstream.agents.periodic import PeriodicTask
from riskstream.core.errors import InputError, MissingKeyError, ServiceError
from riskstream.core.privacy import KEYED_HASH, OLD_KEYS_VARIABLE
from riskstream.core.project.card_key import origin_of_card_key
from riskstream.core.project.lost_keys import GivenUpKeys, latest_card_keys
from riskstream.core.project.model import Project
from riskstream.core.project.sections.evidence_graph import graph_settings
from riskstream.core.project.sections.evidence_sources import data_sources
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.redis.layout_record import CARD_KEYS, FIRST_CARD_KEY
from riskstream.core.runtime.impairments import IMPAIRMENTS

_EVERY_S, _PATIENCE_S = 3, 10


async def card_keys_in_redis(keyspace: Keyspace) -> set[str]:
    """The ids of all the keys that anything in Redis may be hashed with."""
    first = await keyspace.command("GET", keyspace.key(FIRST_CARD_KEY))
    history = await keyspace.command("LRANGE", keyspace.key(CARD_KEYS), 0, -1)
    return {key_id.decode() for key_id in (first, *history) if key_id}


def _uses_card_key(project: Project) -> bool:
    """Whether any flow has hashed fields, a graph or a data source, and so needs a shared key."""
    return any(
        graph_settings(flow.evidence)
        or data_sources(flow.evidence)
        or any(own.kind.is_hashed for own in flow.fields.values())
        for flow in project.sources.values()
    )


class CardKeyCheck:
    """Compares a process's card key with the one in use, which Redis or else the archive shows.

    A starting process may replace that key only if it has it as an old key, or if it was given up.
    """

    def __init__(self, project: Project, keyspace: Keyspace) -> None:
        self._project = project
        self._keyspace = keyspace
        self._own = project.hash_card.key_id
        self._has_matched = False
        self._checked_lists: Project | None = None

    async def require(self) -> None:
        """Refuses to start with the wrong key. A store that is away is left for `tick` to ask."""
        await self._compare()

    async def inspect(self) -> None:
        """Raises as `require` does, and also if a store is away. It changes nothing."""
        if _uses_card_key(self._project):
            await asyncio.to_thread(self._refuse_other_key, *await self._noted())

    def task(self, latest: Callable[[], Project]) -> PeriodicTask:
        """The check of a running process. `latest` gives its project as last reloaded."""
        return PeriodicTask("card key", lambda: self.tick(latest()), _EVERY_S)

    async def tick(self, project: Project) -> None:
        """Reports a wrong key, and hashes in lists and rules that no event can match."""
        self._project = project
        try:
            await self._compare()
        except MissingKeyError as error:
            IMPAIRMENTS.report("wrong_card_key", "", str(error))
        if project is not self._checked_lists:
            IMPAIRMENTS.replace("stale_hashes", await asyncio.to_thread(stale_hashes, project))
            self._checked_lists = project

    async def _noted(self) -> tuple[str | None, str | None]:
        """The ids that Redis has of the key in use, and of the first key."""
        latest = await self._keyspace.command("LINDEX", self._keyspace.key(CARD_KEYS), -1)
        first = await self._keyspace.command("GET", self._keyspace.key(FIRST_CARD_KEY))
        return latest and latest.decode(), first and first.decode()

    async def _compare(self) -> None:
        if not _uses_card_key(self._project):
            return
        try:
            in_use, first = await self._noted()
        except ServiceError:  # The outage has its own alert. Only a start needs the archive's word.
            if not self._has_matched:
                await self._may_use_own(None, None)
            return
        if in_use != self._own:
            if in_use and self._has_matched:  # Or two processes could take turns for ever.
                raise self._refusal(in_use, "Redis")
            if not await self._may_use_own(in_use, first):
                return
            try:
                await self._keyspace.command("RPUSH", self._keyspace.key(CARD_KEYS), self._own)
            except ServiceError:
                return
        self._has_matched = True
        IMPAIRMENTS.clear("wrong_card_key", "")
        IMPAIRMENTS.clear("card_key_unchecked", "")

    async def _may_use_own(self, in_use: str | None, first: str | None) -> bool:
        """Raises if another key is in use. False if a store that could tell did not answer."""
        try:
            asking = asyncio.to_thread(self._refuse_other_key, in_use, first)
            await asyncio.wait_for(asking, _PATIENCE_S)
        except MissingKeyError:
            raise
        except (ServiceError, InputError, TimeoutError) as error:
            text = f"the card key could not be compared with the one in use: {error}"
            IMPAIRMENTS.report("card_key_unchecked", "", text.rstrip(": "), "warning")
            return False
        return True

    def _refuse_other_key(self, in_use: str | None, first: str | None) -> None:
        project = self._project
        archived = [] if in_use else latest_card_keys(project.archive, project.models)
        used = archived or list(filter(None, [in_use or first]))
        if not used or project.hash_card.by_id.keys() & used:
            return
        if not any(key_id in GivenUpKeys(project.models) for key_id in used):
            raise self._refusal(used[-1], "the archive" if archived else "Redis")

    def _refusal(self, in_use: str, store: str) -> MissingKeyError:
        origin = origin_of_card_key(self._project.folder)
        return MissingKeyError(
            f"{store} shows that the card key {in_use} is in use, but this process has read "
            f"{self._own} from {origin}, and would see every card as new. Put {in_use} there, and "
            f"restart it. To rotate on purpose, also give the old key in {OLD_KEYS_VARIABLE}; if "
            f"that is lost for good, run: riskstream keys give-up {in_use}"
        )


def stale_hashes(project: Project) -> dict[str, str]:
    """What to say of each list, and each flow's rules, that hold hashes under another key."""
    texts = {f"lists.{name}": " ".join(members) for name, members in project.lists.items()}
    for name, flow in project.flows.items():
        texts[f"flows.{name}.rules"] = " ".join(rule.when.text for rule in flow.rules)
    own = project.hash_card.key_id
    found = {}
    for place, text in texts.items():
        if others := [key_id for key_id in KEYED_HASH.findall(text) if key_id != own]:
            found[place] = (
                f"{len(others):,} hash(es) in {place} can never match: they were made with the "
                f"card key {others[0]}, not {own}. Enter the values again, or remove them"
            )
    return found
