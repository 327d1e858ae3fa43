"""Keeping a deciding process's managed lists current, and storing what its rules add to them."""

import asyncio
import time
from contextlib import suppress

from riskstream.agents.periodic import PeriodicTask
from riskstream.core.errors import RiskstreamError, ServiceError
from riskstream.core.lists.editing import ListEditor
from riskstream.core.lists.managed import ManagedList
from riskstream.core.lists.typed_list import managed_lists
from riskstream.core.project.model import Project
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.runtime.impairments import IMPAIRMENTS

_EVERY_S = 0.25
_SILENT_S = 5
"""An object store's client can retry for minutes before it gives an error."""
_STALE_CHECK_S = 60


class LiveLists:
    """Follows the files of a project's managed lists, off the decision path.

    While they cannot be read, events are decided with the entries that were last seen.
    """

    def __init__(self, keyspace: Keyspace) -> None:
        self._keyspace = keyspace
        self._marked: set[str] = set()
        """The lists of which Redis has been told that they have files."""
        self._lists: dict[str, ManagedList] = {}
        self._editors: dict[str, ListEditor] = {}
        self._work: dict[str, tuple[asyncio.Task[None], float]] = {}
        """Each list's refresh that is under way, and when it began."""
        self._stale: dict[str, str] | None = None
        """The warnings about hashes under another key. None until the lists have been checked."""

    def tasks(self) -> list[PeriodicTask]:
        return [
            PeriodicTask("lists", self._follow, _EVERY_S),
            PeriodicTask("lists' keys", self._check_keys, 5),
            PeriodicTask("lost lists", self.report_lost, 2),
        ]

    async def load(self, project: Project) -> None:
        """Reads the lists that are new. It raises if one cannot be read whole."""
        for name, own in managed_lists(project.typed_lists).items():
            if self._lists.get(name) is not own:
                await asyncio.to_thread(own.refresh)
                own.is_followed = True
                self._lists[name] = own
                self._editors[name] = ListEditor(project, name)
                self._stale = None

    async def close(self) -> None:
        for own in self._lists.values():
            own.is_followed = False
            with suppress(RiskstreamError, TimeoutError):  # The archiver stores them too.
                await asyncio.wait_for(asyncio.to_thread(own.flush), _SILENT_S)

    async def report_lost(self) -> None:
        """Reports the lists that have no files, although some process has seen them with some.

        Only the marker in Redis tells such a list from a new one.
        """
        keyspace = self._keyspace
        for name in self._lists.keys() - self._marked:
            marker, own = keyspace.key(f"list-used-1:{name}"), self._lists[name]
            with suppress(ServiceError):  # That Redis is down is reported elsewhere.
                if own.has_files:
                    await keyspace.command("SET", marker, 1)
                    self._marked.add(name)
                    IMPAIRMENTS.clear("list_lost", name)
                elif await keyspace.command("GET", marker) and await _is_still_empty(own):
                    text = (
                        f"it had entries, but {own.store.place} has no files, so nothing matches; "
                        "restore them, or add an entry to begin anew"
                    )
                    IMPAIRMENTS.report("list_lost", name, text, for_s=10)

    async def _follow(self) -> None:
        """Starts a refresh of each list that has none under way, so that none waits for another."""
        for name, own in self._lists.items():
            task, began = self._work.get(name, (None, 0))
            if not task or task.done():
                self._work[name] = asyncio.create_task(self._refresh(name, own)), time.monotonic()
            elif time.monotonic() > began + _SILENT_S:
                _report(name, "the model store is slow to answer")

    async def _refresh(self, name: str, own: ManagedList) -> None:
        def refresh() -> None:
            own.refresh()
            own.flush()

        try:
            await asyncio.to_thread(refresh)
        except Exception as error:
            _report(name, error)
        else:
            IMPAIRMENTS.clear("list_stale", name)

    async def _check_keys(self) -> None:
        """Reports hashes under another card key. Only a restart changes the key."""
        if self._stale == {}:
            return
        names = self._editors if self._stale is None else self._stale
        texts = {
            name: await asyncio.to_thread(self._editors[name].old_key_warning) for name in [*names]
        }
        self._stale = {name: text for name, text in texts.items() if text}
        IMPAIRMENTS.replace("list_old_key", self._stale)
        await asyncio.sleep(_STALE_CHECK_S if self._stale else 0)


async def _is_still_empty(own: ManagedList) -> bool:
    """Another process may have seen a list's first file a moment before this one."""
    return not await asyncio.to_thread(own.store.listing)


def _report(name: str, problem: object) -> None:
    text = f"{problem}; this process decides with the list as it last saw it, and may lack changes"
    IMPAIRMENTS.report("list_stale", name, text)
