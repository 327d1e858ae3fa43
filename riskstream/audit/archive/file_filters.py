"""Bloom filters over the audit files, by which a server skips those that lack what it looks for."""

import threading
from collections.abc import Collection, Iterable
from contextlib import suppress
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from riskstream.audit.archive.store import Archive, read_column
from riskstream.audit.archive.tags import all_tags
from riskstream.core.errors import ServiceError

MOST_BYTES = 128 << 20
_BITS_PER_VALUE = 16
"""With four bits set in one word, about one look-up in 200 is a false match."""
_OVERHEAD_BYTES = 300
_Words = NDArray[np.uint64]


class FileFilters:
    """A filter of each file's keys and tags, made when it is first asked about. Threads share it.

    A file only ever loses rows, so its filter stays valid. Beyond `MOST_BYTES`, the earliest files
    have none, and are always read.
    """

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._filters: dict[str, _Words] = {}
        self._bytes = 0
        self._dropped_until = ""
        self._lock = threading.Lock()

    def sift(
        self, names: Iterable[str], keys: Collection[int] = (), texts: Collection[str] = ()
    ) -> list[str]:
        """The files that may have a row with one of these values of `archive_key`, or texts."""
        values = np.array([*keys, *(crc32(text.encode()) for text in texts)], np.int64)
        places, bits = _hashed(values)

        def may_hold(name: str) -> bool:
            words = self._filter(name)
            return words is None or bool((words[places % len(words)] & bits == bits).any())

        return list(filter(may_hold, names))

    def _filter(self, name: str) -> _Words | None:
        if (words := self._filters.get(name)) is not None or name <= self._dropped_until:
            return words
        with suppress(ServiceError, KeyError):  # Whoever then reads the file reports that.
            with self._archive.opened(name) as file:
                keys = read_column(file, "key").drop_null().to_numpy()
                values = np.sort(np.concatenate([keys, all_tags(read_column(file, "tags"))]))
            values = values[np.diff(values, prepend=values[:1] - 1) != 0]  # Quicker than np.unique.
            words = np.zeros(len(values) * _BITS_PER_VALUE // 64 + 1, np.uint64)
            places, bits = _hashed(values)
            np.bitwise_or.at(words, places % len(words), bits)
            self._keep(name, words)
        return words

    def _keep(self, name: str, words: _Words) -> None:
        with self._lock:
            if self._filters.setdefault(name, words) is words:
                self._bytes += words.nbytes + _OVERHEAD_BYTES
            if self._bytes > MOST_BYTES:
                for earliest in sorted(self._filters)[: len(self._filters) // 10 + 1]:
                    self._bytes -= self._filters.pop(earliest).nbytes + _OVERHEAD_BYTES
                    self._dropped_until = max(earliest, self._dropped_until)


def _hashed(values: NDArray[np.int64]) -> tuple[_Words, _Words]:
    """For each value, a number that chooses its word, and its bits in that word."""
    mixed = values.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = np.zeros(len(values), np.uint64)
    for shift in (40, 46, 52, 58):
        bits |= np.uint64(1) << (mixed >> np.uint64(shift) & np.uint64(63))
    return mixed >> np.uint64(12) & np.uint64(2**28 - 1), bits
