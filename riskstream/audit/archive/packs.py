"""Packs: Parquet files that each hold many of one day's small files, with their seals.

A packed file keeps its name, its row numbers and its seal, so anchors, orders and indexes that name
it stay true. A pack has no seal of its own: nothing in it counts that a file's seal does not cover.
The format is documented, and must not change.
"""

import re
import threading
from collections.abc import Sequence
from hashlib import sha256
from itertools import accumulate, pairwise
from typing import Annotated, Literal, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Meta, Struct

PACK_NOTE = b"riskstream.pack"
_PACK_NAME = re.compile(r"(?:.*/)?([0-9]{12})-([0-9]{12})-[0-9a-f]{16}\.pack\.parquet")
_FILE_NAME = re.compile(r"[0-9]{12}-[0-9a-f]{32}\.parquet")
_CLOCK = 12


class DamagedPackError(ValueError):
    """A pack cannot be taken apart into its files. The text says why."""


class _Entry(Struct, gc=False):
    """A file in a pack's list: its name within the folder, and its key-value metadata."""

    name: str
    rows: Annotated[int, Meta(ge=0)]
    notes: dict[str, str]


class _Contents(Struct, kw_only=True):
    """A pack's list of files, in the order of their names and of its rows."""

    format: Literal[1] = 1
    files: Annotated[list[_Entry], Meta(min_length=1)]


class FileContent(NamedTuple):
    """All that a file of the archive holds."""

    name: str
    table: pa.Table
    notes: dict[bytes, bytes]

    def equals(self, other: "FileContent") -> bool:
        """Whether the two have the same name, metadata, columns and values, bit for bit."""
        if (self.name, self.notes) != (other.name, other.notes):
            return False
        return bool(_as_bits(self.table).equals(_as_bits(other.table)))


def _as_bits(table: pa.Table) -> pa.Table:
    """The table with its floats as integers, since NaN would not equal itself."""
    for place, field in enumerate(table.schema):
        if field.type == pa.float64():
            bits = table.column(place).combine_chunks().view(pa.int64())
            table = table.set_column(place, f"{field.name} as bits", bits)
    return table


def is_pack(path: str) -> bool:
    return path.endswith(".pack.parquet") and bool(_PACK_NAME.fullmatch(path))


def may_hold(pack: str, name: str) -> bool:
    """Whether a file of a pack's folder was written in the period that the pack's name gives."""
    own = pack.rpartition("/")[2]
    clock = name.rpartition("/")[2][:_CLOCK]
    return own[:_CLOCK] <= clock <= own[_CLOCK + 1 : 2 * _CLOCK + 1]


def pack_name(names: Sequence[str]) -> str:
    """The name of a new pack of these files, which are of one folder and in order."""
    folder, _, first = names[0].rpartition("/")
    last = names[-1].rpartition("/")[2]
    digest = sha256("\n".join(names).encode()).hexdigest()[:16]
    return f"{folder}/{first[:_CLOCK]}-{last[:_CLOCK]}-{digest}.pack.parquet"


def packed(files: Sequence[FileContent]) -> tuple[pa.Table, dict[bytes, bytes]]:
    """The rows and the metadata of a pack of these files."""
    entries = [
        _Entry(
            name.rpartition("/")[2], len(table), {k.decode(): v.decode() for k, v in notes.items()}
        )
        for name, table, notes in files
    ]
    table = pa.concat_tables(file.table for file in files).combine_chunks()
    return table, {PACK_NOTE: msgspec.json.encode(_Contents(files=entries))}


def names_in(path: str, footer: bytes) -> list[str]:
    """The names of a pack's files, from its last bytes."""
    folder = path.rpartition("/")[0]
    return [f"{folder}/{entry.name}" for entry in _open(path, footer)[1]]


def _open(path: str, content: bytes) -> tuple[pq.ParquetFile, list[_Entry]]:
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        text = (file.metadata.metadata or {}).get(PACK_NOTE, b"")
        columns = file.schema_arrow.names
    except (pa.ArrowException, OSError, ValueError):
        raise DamagedPackError("it cannot be read as Parquet") from None
    try:
        entries = msgspec.json.decode(text, type=_Contents).files
    except (ValueError, RecursionError):
        problem = "its list of files was changed, or is from a later release of riskstream"
        raise DamagedPackError(problem) from None
    names = [entry.name for entry in entries]
    is_in_order = all(earlier < later for earlier, later in pairwise(names))
    is_in_period = may_hold(path, names[0]) and may_hold(path, names[-1])
    if not (is_in_order and is_in_period and all(map(_FILE_NAME.fullmatch, names))):
        raise DamagedPackError("its list of files is out of order, or does not fit its name")
    listed, stated = sum(entry.rows for entry in entries), file.metadata.num_rows
    if listed != stated:
        raise DamagedPackError(f"it has {stated:,} records, but its files should have {listed:,}")
    if len(set(columns)) < len(columns):
        raise DamagedPackError("it has a column twice")
    return file, entries


class Pack:
    """A pack in memory. Each column is decoded once, for all its files. Threads can share it."""

    def __init__(self, path: str, content: bytes) -> None:
        self.path = path
        self._file, entries = _open(path, content)
        self.schema: pa.Schema = self._file.schema_arrow
        self._columns: dict[str, pa.Array] = {}
        self._lock = threading.Lock()
        folder = path.rpartition("/")[0]
        starts = accumulate((entry.rows for entry in entries), initial=0)
        self._places = {
            f"{folder}/{entry.name}": (entry, start)
            for entry, start in zip(entries, starts, strict=False)
        }

    def file(self, name: str) -> "PackedFile | None":
        return PackedFile(self, *self._places[name]) if name in self._places else None

    def contents(self) -> list[FileContent]:
        return [PackedFile(self, *place).content(name) for name, place in self._places.items()]

    def column(self, name: str) -> pa.Array:
        with self._lock:
            if name not in self._columns:
                column = self._file.read([name], use_threads=False)[name].combine_chunks()
                if len(column) != self._file.metadata.num_rows:
                    raise pa.ArrowInvalid("its footer gives a wrong number of records")
                self._columns[name] = column
            return self._columns[name]


class _Footer(NamedTuple):
    num_rows: int
    metadata: dict[bytes, bytes]


class PackedFile:
    """One file in a pack. It has those parts of `pq.ParquetFile` that readers of the archive
    use.
    """

    def __init__(self, pack: Pack, entry: _Entry, start: int) -> None:
        self.pack, self._start = pack, start
        notes = {key.encode(): value.encode() for key, value in entry.notes.items()}
        self.metadata = _Footer(entry.rows, notes)
        self.schema_arrow = pack.schema

    def column(self, name: str) -> pa.Array:
        return self.pack.column(name).slice(self._start, self.metadata.num_rows)

    def read(self, columns: Sequence[str] | None = None, use_threads: bool = False) -> pa.Table:
        if columns is None:
            arrays = list(map(self.column, self.schema_arrow.names))
            return pa.Table.from_arrays(arrays, schema=self.schema_arrow)
        return pa.Table.from_arrays(list(map(self.column, columns)), names=list(columns))

    def content(self, name: str) -> FileContent:
        return FileContent(name, self.read(), self.metadata.metadata)
