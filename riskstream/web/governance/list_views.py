"""Managed lists' sizes and entries, cached because a large list takes seconds to read."""

import threading
import time
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from riskstream.core.errors import InputError
from riskstream.core.lists.editing import ListEditor, ListEntry, as_entries
from riskstream.core.lists.store import NEVER
from riskstream.core.lists.typed_list import managed_lists
from riskstream.core.project.model import Project
from riskstream.core.times import format_time, now_us

_LATEST = 100
_WAIT_S = 1
_QUICK_S, _REST = 0.5, 5
"""After a reading that was not quick, the next waits for this many times as long."""
_PAGING_S = 60


@dataclass(frozen=True)
class ListView:
    """A managed list at one moment."""

    size: int
    latest: list[ListEntry]
    warning: str | None
    read_at: str
    files: frozenset[str]
    expires_us: int
    """When the first of its entries does."""
    rests_until_s: float
    is_current: bool = True

    def is_of(self, files: Collection[str]) -> bool:
        """Whether it still holds for a list that has these files."""
        return self.files == set(files) and now_us() < self.expires_us


class EntryPage(Struct):
    """Some of a managed list's entries, the latest first."""

    size: int
    entries: list[ListEntry]
    next: str | None
    """Send it as `after` for the next page. Null on the last."""


class ListViews:
    """Reads lists on one thread of its own, so that no page waits long for a large one."""

    def __init__(self) -> None:
        self.reader = ThreadPoolExecutor(1)
        self._views: dict[tuple[str, str], ListView] = {}
        self._jobs: dict[tuple[str, str], Future[ListView]] = {}
        self._lock = threading.Lock()
        self._paged: tuple[str, pa.Table, float] | None = None
        """The list that is being read by page, its entries, and when they were read."""

    def view(self, project: Project, name: str) -> ListView | None:
        """The list now, or an earlier view while it is read again. None if there is none yet."""
        key = name, project.typed_lists[name].type.name
        files = managed_lists(project.typed_lists)[name].store.listing().keys()
        with self._lock:
            known = self._latest(key)
            if known and known.is_of(files):
                return known
            if key in self._jobs or (known and time.monotonic() < known.rests_until_s):
                return known and replace(known, is_current=False)
            job = self._jobs[key] = self.reader.submit(_read, project, name)
        wait([job], _WAIT_S)
        with self._lock:
            known = self._latest(key)
        return known and replace(known, is_current=job.done())

    def page(self, project: Project, name: str, after: str | None, limit: int) -> EntryPage:
        """The entries after a cursor. A first page is read afresh, and later ones may not be."""
        paged = self._paged
        if not after or not paged or paged[0] != name:
            entries = self.reader.submit(_sorted_entries, project, name).result()
            paged = self._paged = name, entries, time.monotonic()
            self.reader.submit(pa.default_memory_pool().release_unused)
        entries = paged[1]
        start = _place_after(entries, after) if after else 0
        part = entries.slice(start, limit)
        is_last = start + limit >= len(entries)
        cursor = None if is_last else f"{part['at_us'][-1].as_py():x} {part['key'][-1]}"
        return EntryPage(len(entries), as_entries(part), cursor)

    def _latest(self, key: tuple[str, str]) -> ListView | None:
        """The last view that was finished. It raises, once, if a reading has failed."""
        if (job := self._jobs.get(key)) and job.done():
            self._views[key] = self._jobs.pop(key).result()
        return self._views.get(key)

    async def forget_pages(self) -> None:
        if self._paged and time.monotonic() > self._paged[2] + _PAGING_S:
            self._paged = None
            self.reader.submit(pa.default_memory_pool().release_unused)


def _read(project: Project, name: str) -> ListView:
    began_s, read_at = time.monotonic(), format_time(now_us())
    editor = ListEditor(project, name)
    files = frozenset(managed_lists(project.typed_lists)[name].store.listing())
    entries = editor.entries()
    latest, size = as_entries(entries.slice(0, _LATEST)), len(entries)
    expires_us = pc.min(entries["until_us"]).as_py() or NEVER
    del entries
    pa.default_memory_pool().release_unused()
    warning = editor.old_key_warning()
    took_s = time.monotonic() - began_s
    rests_until_s = time.monotonic() + _REST * took_s * (took_s > _QUICK_S)
    return ListView(size, latest, warning, read_at, files, expires_us, rests_until_s)


def _sorted_entries(project: Project, name: str) -> pa.Table:
    entries = ListEditor(project, name).entries()
    return entries.sort_by([("at_us", "descending"), ("key", "ascending")])


def _place_after(entries: pa.Table, cursor: str) -> int:
    time_text, _, key = cursor.partition(" ")
    try:
        at_us = pa.scalar(int(time_text, 16), pa.int64())
    except (ValueError, OverflowError):
        raise InputError("'after' must be the 'next' of an earlier page") from None
    is_tied = pc.and_(pc.equal(entries["at_us"], at_us), pc.less_equal(entries["key"], key))
    return int(pc.sum(pc.or_(pc.greater(entries["at_us"], at_us), is_tied)).as_py() or 0)
