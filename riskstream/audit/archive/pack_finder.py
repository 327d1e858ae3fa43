"""Finding the archive's files, whether each lies by itself or in a pack.

A pack is written before its files are deleted, and a file never leaves its pack. So a file that is
no longer found by itself is found by listing its folder again.
"""

import threading
import time
from contextlib import suppress
from functools import lru_cache

from pyarrow import fs

from riskstream.audit.archive.packs import (
    DamagedPackError,
    Pack,
    PackedFile,
    is_pack,
    may_hold,
    names_in,
)
from riskstream.core.errors import ServiceError
from riskstream.core.runtime.storage import Storage

_FRESH_S = 1
"""How long a pack in memory is used without a look at whether an erasure has changed it."""
_OPEN_PACKS, _LISTED_PACKS = 2, 32
_TRAILER = 8
"""A Parquet file's last bytes, of which the first four give its footer's length."""
_Stamp = tuple[int, int]


class PackFinder:
    """One archive's packs, of which it keeps the last few in memory. Threads can share it."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._packs: dict[str, tuple[float, dict[str, _Stamp]]] = {}
        """For each folder that has any: when it was listed, and its packs."""
        self._names = lru_cache(_LISTED_PACKS)(self._read_names)
        self._opened = lru_cache(_OPEN_PACKS)(self._open)
        self._opening = threading.Lock()

    def entries(self, folder: str) -> dict[str, fs.FileInfo]:
        """The Parquet files that lie in a folder, packs among them, by path."""
        listed_at = time.monotonic()
        found = {f"{folder}/{entry.base_name}": entry for entry in self._storage.entries(folder)}
        packs = {path: _stamp(entry) for path, entry in found.items() if is_pack(path)}
        if packs:
            self._packs[folder] = listed_at, packs
        else:
            self._packs.pop(folder, None)
        return {path: entry for path, entry in found.items() if path.endswith(".parquet")}

    def files(self, folder: str, may_be_packed: bool) -> dict[str, fs.FileInfo]:
        """A folder's files, each once. A packed one has its pack's details.

        A damaged pack is listed by its own name, so that whoever reads it is told.
        """
        entries = self.entries(folder)
        if may_be_packed:  # One listing can miss both a new pack and the files that it replaces.
            entries |= self.entries(folder)
        files = {path: entry for path, entry in entries.items() if not is_pack(path)}
        for path in sorted(entries.keys() - files.keys()):
            files |= dict.fromkeys(self.names(path, entries[path]), entries[path])
        return files

    def doubled(self, folder: str) -> list[str]:
        """A folder's files that lie by themselves, and are in a pack as well."""
        entries = self.entries(folder)
        packs = filter(is_pack, entries)
        packed = {name for path in packs for name in self.names(path, entries[path])}
        return sorted(name for name in packed & entries.keys() if not is_pack(name))

    def names(self, pack: str, entry: fs.FileInfo) -> list[str]:
        """The names of a pack's files, or its own if it is damaged."""
        try:
            return self._names(pack, _stamp(entry))
        except ServiceError:
            if self._storage.has(pack):
                raise
            return []  # It has just been pruned.

    def copies(self, name: str, list_again: bool = False) -> list[PackedFile]:
        """A file as the known packs hold it. Only tampering puts it in more than one."""
        folder = name.rpartition("/")[0]
        known = self._packs.get(folder)
        if list_again or (known and time.monotonic() - known[0] > _FRESH_S):
            self.entries(folder)
            known = self._packs.get(folder)
        copies = []
        for path, stamp in known[1].items() if known else ():
            if may_hold(path, name):
                with self._opening:
                    pack = self._opened(path, stamp)
                copies.append(pack.file(name) if pack else None)
        return list(filter(None, copies))

    def read(self, path: str) -> Pack | None:
        """A pack as it is now, or None if it has gone. It may raise a DamagedPackError."""
        content = self._storage.read(path)
        return None if content is None else Pack(path, content)

    def forget(self) -> None:
        """Drops what it has in memory, after this process has changed a pack."""
        self._names.cache_clear()
        self._opened.cache_clear()

    def _open(self, path: str, _: _Stamp) -> Pack | None:
        with suppress(DamagedPackError):
            return self.read(path)
        return None

    def _read_names(self, path: str, _: _Stamp) -> list[str]:
        with self._storage.opened(path) as file:
            size = file.size()
            trailer = file.read_at(min(_TRAILER, size), max(size - _TRAILER, 0))
            length = min(int.from_bytes(trailer[:4], "little") + _TRAILER, size)
            footer = file.read_at(length, size - length)
        try:
            return names_in(path, footer)
        except DamagedPackError:
            return [path]


def _stamp(entry: fs.FileInfo) -> _Stamp:
    return entry.mtime_ns, entry.size
