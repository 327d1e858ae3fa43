"""Telling that a key is lost: the traces that keys leave in the stores, and those given up.

The project's loader asks before it makes a key, so this reads the archive and the model store by
itself. It looks only at their latest files.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Literal, NamedTuple, TypeVar

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec import Struct

from riskstream.core.expressions.expression import DETAILS
from riskstream.core.privacy import KEYED_HASH
from riskstream.core.runtime.storage import Storage
from riskstream.core.times import format_time, now_us

_MOST_FILES = 10
_SEAL = "riskstream.seal"
_DAMAGE = (pa.ArrowException, OSError, ValueError, KeyError)
"""A damaged file is for `audit verify` to name."""
_Found = TypeVar("_Found")


class _GivenUp(Struct, kw_only=True):
    """The record of who gave a key up."""

    format: Literal[1] = 1
    by: str
    time: str


class _Seal(Struct):
    """The part of a file's seal that names its audit key."""

    key_id: str
    written_at: str


class _PackEntry(Struct):
    """A file's number of rows in its pack, and its key-value metadata."""

    rows: int
    notes: dict[str, str]


class _Pack(Struct):
    """The part of a pack's list that tells its files apart."""

    files: list[_PackEntry]


class _File(NamedTuple):
    """A file of the archive: its seal, and its rows among the events that it is stored with."""

    seal: bytes | str
    events: Callable[[], pa.ChunkedArray]
    rows: slice


class _Policy(Struct):
    """The part of a stored policy that names its card key, and its variables' kinds."""

    card_key: str | None = None
    terms: dict[str, tuple[str, str]] = {}


class GivenUpKeys:
    """The ids of the keys that a person has declared lost, in `<models>/.keys/given-up/`."""

    def __init__(self, models: str) -> None:
        self._storage = Storage(models, "the model store", ".keys/given-up")

    def __contains__(self, key_id: str) -> bool:
        return self._storage.read(f"{key_id}.json") is not None

    def add(self, key_id: str, by: str) -> None:
        record = _GivenUp(by=by, time=format_time(now_us()))
        self._storage.write(f"{key_id}.json", msgspec.json.encode(record))


def key_ids_in(texts: pa.ChunkedArray) -> list[str]:
    """The ids of the card keys behind each text's first hash, in order of first appearance."""
    found = pc.struct_field(pc.extract_regex(texts, KEYED_HASH.pattern), "key_id")
    return list(pc.unique(found.drop_null()).to_pylist())


def latest_card_keys(archive: str, models: str) -> list[str]:
    """The ids of the card keys that the archive's latest hashes were made with.

    If its latest files hold none, as when only another flow has had events, the policies tell.
    """
    storage = Storage(archive, "the archive", "v1")
    kinds = [kind for kind in ("audit", "backfill") if storage.entries(kind)]
    found = (_from_latest(storage, kind, _card_keys_of) for kind in kinds)
    return next(filter(None, found), None) or (_policy_card_keys(models) if kinds else [])


def _policy_card_keys(models: str) -> list[str]:
    """The id of the card key of the latest stored policy that depends on one, if there is any."""
    storage = Storage(models, "the model store", "")
    flows = (entry.base_name for entry in storage.entries() if not entry.is_file)
    policies = [
        (entry.mtime_ns, f"{flow}/policies/{entry.base_name}")
        for flow in flows
        for entry in storage.entries(f"{flow}/policies")
        if entry.base_name.endswith(".json")
    ]
    for _, path in sorted(policies, reverse=True):
        with suppress(ValueError):
            policy = msgspec.json.decode(storage.read(path) or b"", type=_Policy)
            kinds = {kind for kind, _ in policy.terms.values()}
            if policy.card_key and (kinds & {"card", *DETAILS} or "graph_hubs" in policy.terms):
                return [policy.card_key]
    return []


def latest_audit_key(archive: str) -> str | None:
    """The id of the key that sealed the archive's latest file."""
    storage = Storage(archive, "the archive", "v1")
    kinds = ("audit", "backfill", "labels", "orders")
    seals = [seal for kind in kinds if (seal := _from_latest(storage, kind, _seal_of))]
    return max(seals, key=lambda seal: seal.written_at).key_id if seals else None


def _from_latest(storage: Storage, kind: str, read: Callable[[_File], _Found]) -> _Found | None:
    """What `read` finds in the newest of a kind's files in which it finds anything."""
    for file in islice(_newest_first(storage, kind), _MOST_FILES):
        with suppress(*_DAMAGE):
            if file and (found := read(file)):
                return found
    return None


def _newest_first(storage: Storage, kind: str) -> Iterator[_File | None]:
    """A kind's files, whether they lie by themselves or in packs. None for a damaged one."""
    days = sorted((day.base_name for day in storage.entries(kind) if not day.is_file), reverse=True)
    for day in days:
        names = (entry.base_name for entry in storage.entries(f"{kind}/{day}"))
        for name in sorted(names, key=_from_last_clock, reverse=True):
            if not name.endswith(".parquet"):
                continue
            content = storage.read(f"{kind}/{day}/{name}") or b""
            try:
                yield from reversed(_files_in(content))
            except _DAMAGE:
                yield None


def _from_last_clock(name: str) -> str:
    """A file's name begins with its time of day, and a pack's with its first and last file's."""
    return name.partition("-")[2] if name.endswith(".pack.parquet") else name


def _files_in(content: bytes) -> list[_File]:
    """The file itself, or those that it is a pack of."""
    stored = pq.ParquetFile(pa.BufferReader(content))
    notes = stored.metadata.metadata or {}
    events = cache(lambda: stored.read(["event"], use_threads=False)["event"])
    if b"riskstream.pack" not in notes:
        return [_File(notes.get(_SEAL.encode(), b""), events, slice(None))]
    files, start = [], 0
    for entry in msgspec.json.decode(notes[b"riskstream.pack"], type=_Pack).files:
        files.append(_File(entry.notes.get(_SEAL, ""), events, slice(start, start + entry.rows)))
        start += entry.rows
    return files


def _card_keys_of(file: _File) -> list[str]:
    return key_ids_in(file.events()[file.rows])


def _seal_of(file: _File) -> _Seal:
    return msgspec.json.decode(file.seal, type=_Seal)
