"""The archive's files: `<location>/v1/<kind>/day=<day>/<time of day>-<hash>.parquet`.

A name says when the file was written, and stays the same when rows are erased from the file, or it
is put into a pack. A crash can put the same rows in two files. `AuditLog` counts them once.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from hashlib import blake2b
from typing import Any, Literal, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import fs

from riskstream.audit.archive.pack_finder import PackFinder
from riskstream.audit.archive.packs import PackedFile, is_pack
from riskstream.audit.archive.tags import tags_of
from riskstream.core.columns import Integers
from riskstream.core.errors import ServiceError
from riskstream.core.records import record_key
from riskstream.core.runtime.storage import Storage
from riskstream.core.times import DAY, format_time, now_us

FileKind = Literal["audit", "backfill", "labels", "verdicts", "orders", "gaps"]
Finder = Callable[[pq.ParquetFile], Integers]
"""Picks rows of a file, and gives their numbers in ascending order."""
_TIME = pa.timestamp("us", "UTC")
_TEXT = pa.string()
_IDENTITY = {"key": pa.int64(), "flow": _TEXT, "event_id": _TEXT}
_EVENT = {"event_time": _TIME, "valid": pa.bool_(), "declined": pa.bool_(), "event": _TEXT}
_DECISION = {"decided_at": _TIME, "outcome": _TEXT, "score": pa.float64(), "model": _TEXT}
_MESSAGE = {"partition": pa.int32(), "offset": pa.int64(), "record": _TEXT}
_LABEL = {"bad": pa.bool_(), "time": _TIME, "kind": _TEXT, "source": _TEXT, "received_at": _TIME}
_VERDICT = {"sequence": pa.int32(), "outcome": _TEXT, "by": _TEXT, "decided_at": _TIME}
SCHEMAS: dict[FileKind, pa.Schema] = {
    "backfill": pa.schema(_IDENTITY | _EVENT),
    "audit": pa.schema(_IDENTITY | _EVENT | _DECISION | _MESSAGE),
    "labels": pa.schema(_IDENTITY | _LABEL),
    "verdicts": pa.schema(_IDENTITY | _VERDICT | {"record": _TEXT}),
    "orders": pa.schema({"order": _TEXT}),
    "gaps": pa.schema({"gap": _TEXT}),
}
"""The columns that writers supply. Files also have `tags` if they hold events, and `digest` if
they are sealed."""
EVENT_KINDS: tuple[FileKind, ...] = ("backfill", "audit")
LATER_KINDS: tuple[FileKind, ...] = ("labels", "verdicts")
"""What becomes known about an event later, and names it only by its id."""
DATA_KINDS: tuple[FileKind, ...] = (*EVENT_KINDS, *LATER_KINDS)
_ERASED_PLACE = {"partition": 0, "offset": -1}
GROUP_ROWS = 2048
"""Row groups are small, since a look-up decompresses a whole one for a single record."""
_DISTINCT = ("key", "event_id", "event", "record", "offset", "tags", "digest")
"""Columns whose values seldom repeat, so that a dictionary or statistics would not pay."""


def archive_key(flow: str, event_id: str) -> int:
    """The `key` column: a 64-bit hash of an event's flow and id."""
    digest = blake2b(record_key(flow, event_id), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def file_name(kind: FileKind, written_at: str, digest: str) -> str:
    """The name of a file written at that time. Within a kind, names sort as their times do."""
    clock = "".join(filter(str.isdigit, written_at[10:]))
    return f"{kind}/day={written_at[:10]}/{clock}-{digest}.parquet"


def kind_of(name: str) -> FileKind:
    return cast(FileKind, name.partition("/")[0])


def day_of(time_us: float) -> str:
    """The UTC date of a time, as folders' names have it."""
    return format_time(max(time_us, 0))[:10]


def first_day_with_events(from_us: float | None) -> str:
    """The earliest day whose files can hold events dated `from_us` or later.

    No event is dated more than a day after it was written.
    """
    return day_of((from_us or 0) - 2 * DAY)


def as_table(kind: FileKind, rows: Sequence[tuple[Any, ...]]) -> pa.Table:
    """Makes a table of rows that follow the kind's schema. Times are microseconds or datetimes."""
    schema = SCHEMAS[kind]
    columns = [
        pa.array(values).cast(field.type) if field.type == _TIME else pa.array(values, field.type)
        for field, values in zip(schema, zip(*rows, strict=True), strict=True)
    ]
    table = pa.Table.from_arrays(columns, schema=schema)
    return table.append_column("tags", tags_of(table)) if kind in EVENT_KINDS else table


def rows_of(table: pa.Table | pa.RecordBatch) -> list[Any]:
    """A tuple for each row."""
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def parquet_writer(sink: pa.NativeFile, schema: pa.Schema) -> pq.ParquetWriter:
    repetitive = [name for name in schema.names if name not in _DISTINCT]
    return pq.ParquetWriter(
        sink,
        schema,
        compression="zstd",
        use_dictionary=repetitive,
        write_statistics=repetitive,
        store_schema=False,
    )


def as_parquet(table: pa.Table, notes: Mapping[bytes, bytes]) -> bytes:
    """A file's content. `notes` go into its key-value metadata."""
    buffer = pa.BufferOutputStream()
    with parquet_writer(buffer, table.schema) as writer:
        writer.write_table(table, GROUP_ROWS)
        writer.add_key_value_metadata(dict(notes))
    return bytes(buffer.getvalue().to_pybytes())


def read_column(file: pq.ParquetFile, name: str) -> pa.ChunkedArray:
    if isinstance(file, PackedFile):
        return pa.chunked_array([file.column(name)])
    return file.read([name], use_threads=False)[name]


def rows_where(file: pq.ParquetFile, among: Integers | None = None, **equal: object) -> Integers:
    """The rows, of all or of `among`, whose named columns have these values. None allows any.

    Parquet's own filters would trust its statistics, which no seal covers.
    """
    rows = np.arange(file.metadata.num_rows) if among is None else among
    for column, value in equal.items():
        if value is not None:
            rows = rows[
                pc.equal(read_column(file, column), value).fill_null(False).to_numpy()[rows]
            ]
    return rows


def take_rows(file: pq.ParquetFile, rows: Integers, columns: Iterable[str]) -> pa.Table:
    """Reads ascending `rows`, from only the row groups that hold them. Times are microseconds."""
    names = list(columns)
    if isinstance(file, PackedFile):
        table = file.read(names)
        table = table.take(rows) if len(rows) < len(table) else table
    else:
        table = _take_from_groups(file, rows, names)
    plain = [c.cast(pa.int64()) if c.type == _TIME else c for c in map(table.column, names)]
    return pa.table(plain, names)


def _take_from_groups(file: pq.ParquetFile, rows: Integers, names: list[str]) -> pa.Table:
    sizes = np.array([file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)], int)
    group_of = np.searchsorted(np.cumsum(sizes), rows, "right")
    is_read = np.isin(np.arange(len(sizes)), group_of)
    table = file.read_row_groups(np.flatnonzero(is_read).tolist(), names, use_threads=False)
    if len(rows) < len(table):
        table = table.take(rows - np.cumsum(sizes * ~is_read)[group_of])
    return table


class Archive:
    """The archive's files, in a folder or at a URL such as s3://bucket/prefix.

    A file has the same name whether it lies by itself or in a pack. `storage` knows only the
    former.
    """

    def __init__(self, location: str) -> None:
        self.storage = Storage(location, "the archive", "v1")
        self.name = self.storage.name
        self.packs = PackFinder(self.storage)

    def write(self, kind: FileKind, rows: Sequence[tuple[Any, ...]]) -> None:
        """Writes a file with no seal, which `audit verify` rejects. `ChainWriter` seals files."""
        content = as_parquet(as_table(kind, rows), {})
        digest = blake2b(content, digest_size=16).hexdigest()
        now = format_time(now_us())
        if not any(digest in name for name in self.files(kind, now[:10])):
            self.storage.write(file_name(kind, now, digest), content)

    def days(self, kind: FileKind) -> list[str]:
        """The paths of a kind's folders, of which there is one for each day."""
        return [f"{kind}/{day.base_name}" for day in self.storage.entries(kind) if not day.is_file]

    def files(self, kind: FileKind, since_day: str = "") -> list[str]:
        """The files' names, relative to the archive, the earliest written first."""
        return [name for name, _ in self.listing(kind, since_day)]

    def listing(
        self, kind: FileKind, since_day: str = "", before: str = "", newest_first: bool = False
    ) -> Iterator[tuple[str, fs.FileInfo]]:
        """The files' names and details in order, keeping to those older than the file `before`.

        A day's folder is listed only when it is reached.
        """
        for day in sorted(self.days(kind), reverse=newest_first):
            if (since_day and day < f"{kind}/day={since_day}") or (before and day >= before):
                continue
            entries = self.packs.files(day, may_be_packed=day < f"{kind}/day={day_of(now_us())}")
            for name in sorted(entries, reverse=newest_first):
                if not before or name < before:
                    yield name, entries[name]

    def has(self, name: str) -> bool:
        return self.storage.has(name) or bool(self.packs.copies(name, list_again=True))

    @contextmanager
    def opened(self, name: str) -> Iterator[pq.ParquetFile]:
        """A file to read. If it is in a pack, it is a `PackedFile`, which stands in for one."""
        if is_pack(name):
            problem = f"the pack {name} is damaged; run: riskstream audit verify"
            raise ServiceError("the archive", self.name, problem)
        copies = self.packs.copies(name)
        with ExitStack() as open_files:
            try:
                file = copies or open_files.enter_context(self.storage.opened(name))
            except ServiceError:
                if not (copies := self.packs.copies(name, list_again=True)):
                    raise
            try:
                yield copies[0] if copies else pq.ParquetFile(file)
            except (OSError, pa.ArrowException) as error:
                raise ServiceError("the archive", self.name, f"{name}: {error}") from None

    def table(
        self, name: str, columns: Iterable[str], find: Finder | None = None, **equal: object
    ) -> pa.Table:
        """The rows that `find` picks and whose named columns have the given values.

        Times are microseconds. An erased label or verdict is left out. An erased event has `valid`
        false, an offset before every real one, and no other value.
        """
        with self.opened(name) as file:
            rows = rows_where(file, find(file) if find else None, **equal)
            if kind_of(name) in LATER_KINDS:
                rows = rows[read_column(file, "key").is_valid().to_numpy()[rows]]
            table = take_rows(file, rows, columns)
        for column in _ERASED_PLACE.keys() & table.column_names:
            filled = table[column].fill_null(_ERASED_PLACE[column])
            table = table.set_column(table.column_names.index(column), column, filled)
        return table

    def read(
        self, name: str, columns: Iterable[str], find: Finder | None = None, **equal: object
    ) -> list[Any]:
        """What `table` gives, as a tuple for each row."""
        return rows_of(self.table(name, columns, find, **equal))
