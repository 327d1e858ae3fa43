"""A managed list as one process holds it, kept up with the list's files."""

import threading
import time
from collections.abc import Sequence
from functools import cached_property
from weakref import WeakValueDictionary

import pyarrow as pa

from riskstream.core.errors import RiskstreamError, ServiceError
from riskstream.core.lists.index import COLUMNS, ChangeIndex, ManagedMembers
from riskstream.core.lists.store import ListChange, ListStore, change_table, is_replaced

_SMALL_BYTES = 200_000
"""Smaller files share one index, which is built anew when any of them changes."""
_FRESH_S = 1
_MOST_UNWRITTEN = 20_000
_OPEN: "WeakValueDictionary[tuple[str, str, str], ManagedList]" = WeakValueDictionary()


def open_managed(models: str, name: str, type_name: str) -> "ManagedList":
    """The process's one copy of a list, which all versions of the project share. It does no I/O."""
    return _OPEN.setdefault((models, name, type_name), ManagedList(models, name, type_name))


class ManagedList:
    """Reads the files that it has not seen, so a change costs only as much as it is large."""

    def __init__(self, models: str, name: str, type_name: str) -> None:
        self._where = models, name, type_name
        self.is_followed = False
        """Whether a background task calls `refresh`. A look-up then does no I/O."""
        self._large: dict[str, ChangeIndex] = {}
        self._small: dict[str, pa.Table] = {}
        self._stored: list[ChangeIndex] = []
        self._unwritten: list[ListChange] = []
        self._members = ManagedMembers(())
        self._read_at = -float("inf")
        self._reading, self._changing = threading.Lock(), threading.Lock()

    @cached_property
    def store(self) -> ListStore:
        return ListStore(*self._where)

    @property
    def members(self) -> ManagedMembers:
        if not self.is_followed and time.monotonic() > self._read_at + _FRESH_S:
            self.refresh()
        return self._members

    @property
    def has_files(self) -> bool:
        """Whether any change was ever stored, as far as this process has read."""
        return bool(self._stored)

    def write(self, changes: pa.Table) -> None:
        """Stores changes. When it returns they are durable."""
        self.store.write(changes)
        self._read_at = -float("inf")

    def extend_soon(self, changes: Sequence[ListChange]) -> None:
        """Makes rules' entries count in this process at once. `flush` stores them."""
        with self._changing:
            # The archiver stores them too, from the audit records, so dropping one loses nothing.
            self._unwritten = [*self._unwritten, *changes][-_MOST_UNWRITTEN:]
            self._publish()

    def flush(self) -> None:
        if not (changes := self._unwritten):
            return
        self.write(change_table(changes))
        self.refresh()
        written = set(changes)
        with self._changing:
            self._unwritten = [change for change in self._unwritten if change not in written]
            self._publish()

    def refresh(self) -> None:
        """Takes up all the changes that can be read, and then raises if some could not."""
        with self._reading:
            began = time.monotonic()
            if self.store.listing().keys() != {*self._large, *self._small}:
                self._read_changes()
            self._read_at = began

    def _read_changes(self) -> None:
        small_before, problems = set(self._small), list[RiskstreamError]()
        is_whole = False
        while not is_whole:
            files, is_whole = self.store.steady_listing(), True
            for file in files.keys() - {*self._large, *self._small}:
                try:
                    is_whole &= self._read(file, files[file])
                except RiskstreamError as error:
                    problems.append(error)
        for file in {*self._large, *self._small} - files.keys():
            if not problems and is_replaced(file, files):
                self._large.pop(file, None)
                self._small.pop(file, None)
            else:  # Its entries stay in force here, as an emptied store must unblock nobody.
                lost = f"{file} has gone; restore it, or restart to go on without its entries"
                problems.append(ServiceError("the model store", self.store.place, lost))
        stored = list(self._large.values())
        if self._small and self._small.keys() == small_before:
            stored.append(self._stored[-1])
        elif self._small:
            stored.append(self._index(pa.concat_tables(self._small.values())))
        with self._changing:
            self._stored = stored
            self._publish()
        if problems:
            raise problems[0]

    def _read(self, file: str, size: int) -> bool:
        """Reads a file, unless it has just been merged into another."""
        if (table := self.store.read(file, COLUMNS)) is None:
            return False
        if size < _SMALL_BYTES:
            self._small[file] = table
        else:
            self._large[file] = self._index(table)
            del table
            pa.default_memory_pool().release_unused()
        return True

    def _index(self, changes: pa.Table) -> ChangeIndex:
        index = ChangeIndex(changes)
        if self._where[2] == "name":
            index.names  # noqa: B018  It is built here, and not while an event waits.
        return index

    def _publish(self) -> None:
        own = [self._index(change_table(self._unwritten))] if self._unwritten else []
        self._members = ManagedMembers([*self._stored, *own])
