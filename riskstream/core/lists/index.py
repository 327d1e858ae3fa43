"""A list's members in memory: a fixed set of keys, or a managed list's changes over time."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskstream.core.columns import Integers, Numbers
from riskstream.core.lists.store import EXTEND, REMOVE
from riskstream.core.lists.types import EntryKey, Values
from riskstream.core.names import NameIndex
from riskstream.core.privacy import KEYED_HASH
from riskstream.core.times import now_us

COLUMNS = ("key", "shape", "action", "at_us", "since_us", "until_us", "by")
"""All that an index needs of the changes."""
_ROWS_AT_ONCE = 20_000
"""Hashing these holds up the process's other threads for a few milliseconds."""


class AsOf(NamedTuple):
    """The past moments at which values are looked up, one for each."""

    times_us: Numbers
    redone_by: str = ""
    redone_from_us: float = np.inf
    """Entries whose author begins with `redone_by` are left out if they were made from then on."""


class _Change(NamedTuple):
    """What decides membership, of one `ListChange`. Sorting puts them in the order of making."""

    at_us: int
    action: int
    since_us: int
    until_us: int
    by: str


class FixedMembers:
    """The members of a list in the project file."""

    def __init__(self, entries: Collection[EntryKey]) -> None:
        self._keys = {entry.key for entry in entries}
        self.shapes = frozenset({entry.shape for entry in entries} - {0})

    def listed_until(self, keys: Values, _as_of: AsOf | None = None) -> Numbers:
        """Infinity for each key that is a member, and NaN for the others."""
        is_member = np.fromiter(map(self._keys.__contains__, keys), bool, len(keys))
        return np.where(is_member, np.inf, np.nan)

    @cached_property
    def name_indexes(self) -> list[NameIndex]:
        return [NameIndex(sorted(self._keys))]


class ChangeIndex:
    """Some of a managed list's changes, sorted by their keys' hashes. It takes 80 bytes for
    each.
    """

    def __init__(self, changes: pa.Table) -> None:
        self._keys = changes["key"].combine_chunks()
        hashes = np.empty(len(changes), np.int64)
        for start in range(0, len(hashes), _ROWS_AT_ONCE):
            keys = self._keys[start : start + _ROWS_AT_ONCE].to_numpy(zero_copy_only=False)
            hashes[start : start + len(keys)] = hashes_of(keys)
        self._rows = np.argsort(hashes).astype(np.int32)
        self._hashes = hashes[self._rows]
        self._numbers = [changes[name].to_numpy() for name in _Change._fields[:-1]]
        authors = changes["by"].combine_chunks().dictionary_encode()
        self._authors, self._author_of = authors.dictionary.to_pylist(), authors.indices.to_numpy()
        self.shapes = frozenset(pc.unique(changes["shape"]).to_pylist()) - {0}

    def find(self, keys: Values, hashes: Integers) -> Iterator[tuple[str, list[_Change]]]:
        """The changes of each of these keys that has any."""
        if not len(self._hashes):
            return
        starts = np.minimum(self._hashes.searchsorted(hashes), len(self._hashes) - 1)
        hits = np.flatnonzero(self._hashes[starts] == hashes)
        spans = zip(starts[hits], self._hashes.searchsorted(hashes[hits], "right"), strict=True)
        for key, span in dict(
            zip(map(keys.__getitem__, hits.tolist()), spans, strict=True)
        ).items():
            rows = self._rows[slice(*span)].tolist()
            yield str(key), [self._change(row) for row in rows if self._keys[row].as_py() == key]

    def hashed_otherwise(self, key_id: str) -> list[str]:
        """The keys that are hashes under another card key than this."""
        others = self._keys.filter(pc.invert(pc.match_substring(self._keys, f"_{key_id}_")))
        is_hash = pc.match_substring_regex(others, f"^{KEYED_HASH.pattern}$")
        keys: list[str] = others.filter(is_hash).to_pylist()
        return keys

    @cached_property
    def names(self) -> NameIndex:
        return NameIndex(pc.unique(self._keys).to_pylist())

    def _change(self, row: int) -> _Change:
        at_us, action, since_us, until_us = (column.item(row) for column in self._numbers)
        return _Change(at_us, action, since_us, until_us, self._authors[self._author_of[row]])


@dataclass(frozen=True)
class ManagedMembers:
    """All of a managed list's changes at one moment. It never changes, so threads can share it."""

    indexes: Sequence[ChangeIndex]

    @cached_property
    def shapes(self) -> frozenset[int]:
        return frozenset(shape for index in self.indexes for shape in index.shapes)

    @property
    def name_indexes(self) -> list[NameIndex]:
        return [index.names for index in self.indexes]

    def listed_until(self, keys: Values, as_of: AsOf | None = None) -> Numbers:
        """Until when each key is a member, now or as of its moment. NaN if it is none."""
        found: dict[str | None, list[_Change]] = defaultdict(list)
        hashes = hashes_of(keys)
        for index in self.indexes:
            for listed, changes in index.find(keys, hashes):
                found[listed] += changes
        ends = np.full(len(keys), np.nan)
        if not found:
            return ends
        periods = {key: _periods(changes, as_of) for key, changes in found.items()}
        now = now_us()
        for row, key in enumerate(keys):
            if key in periods:
                moment = as_of.times_us[row] if as_of else now
                own = (until for since, until in periods[key] if since <= moment < until)
                ends[row] = max(own, default=np.nan)
        return ends


def hashes_of(keys: Values | np.ndarray) -> Integers:
    return np.fromiter(map(hash, keys), np.int64, len(keys))


def _periods(changes: list[_Change], as_of: AsOf | None) -> list[tuple[float, float]]:
    """When one key was a member. With no `as_of`, only what its latest changes leave.

    Those count as soon as they are seen, even if their writer's clock was ahead.
    """
    periods, ended_us = [], np.inf
    for change in sorted(set(changes), reverse=True):
        is_redone = as_of and change.at_us >= as_of.redone_from_us
        if (
            is_redone
            and as_of
            and change.action == EXTEND
            and change.by.startswith(as_of.redone_by)
        ):
            continue
        if change.action != REMOVE:
            periods.append((change.since_us if as_of else -np.inf, min(change.until_us, ended_us)))
        if change.action != EXTEND:
            if not as_of:
                break
            ended_us = change.at_us
    return periods
