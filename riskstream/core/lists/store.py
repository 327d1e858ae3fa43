"""A managed list's changes, as Parquet files in `<models>/.lists/v1/<list>/`.

Each write is a new file, so writers need no lock, and a change is durable once it is written. The
order of the files does not matter, and neither does a change that is there twice.
"""

import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from riskstream.core.errors import InputError, ServiceError
from riskstream.core.runtime.storage import BusyError, Storage

ADD, EXTEND, REMOVE = range(3)
"""What a change does. Adding and removing end the key's earlier entries. Extending, which is what a
rule does, ends none, so it never shortens one."""
NEVER = 2**62
SCHEMA = pa.schema(
    {
        "key": pa.string(),
        "shape": pa.int16(),
        "action": pa.int8(),
        **dict.fromkeys(("at_us", "since_us", "until_us"), pa.int64()),
        **dict.fromkeys(("by", "label", "note"), pa.string()),
    }
)
_TITLE = "the model store"
_SUFFIX, _MERGED_SUFFIX = ".parquet", ".merged.parquet"
_MOST_FILES = 32
_ALWAYS_MERGED_BYTES = 100_000
_LOCK_WAIT_S = 30


class ListChange(NamedTuple):
    """One row of a list's files."""

    key: str
    shape: int
    action: int
    at_us: int
    """When it was made, which orders a key's changes."""
    since_us: int
    """From when a backtest counts the entry."""
    until_us: int
    by: str
    label: str = ""
    note: str = ""


def change_table(changes: Sequence[ListChange]) -> pa.Table:
    columns = zip(*changes, strict=True) if changes else [()] * len(SCHEMA)
    return pa.table(list(map(list, columns)), SCHEMA)


def time_of(file: str) -> int:
    """When a file's latest change was made."""
    return int(file.partition("-")[0])


def is_replaced(file: str, present: Collection[str]) -> bool:
    """Whether a file that has gone can have been merged into one that is present."""
    return any(own.endswith(_MERGED_SUFFIX) and time_of(own) >= time_of(file) for own in present)


class ListStore:
    """Reads, writes and merges one list's files."""

    def __init__(self, models: str, name: str, type_name: str) -> None:
        self._storage = Storage(models, _TITLE, f".lists/v1/{name}")
        self._name, self._type_name = name, type_name
        self.place = f"{self._storage.name}/.lists/v1/{name}"

    def listing(self) -> dict[str, int]:
        """Each file's size, by name. One listing can miss both sides of a merge."""
        names = (own for own in self._storage.entries() if own.base_name.endswith(_SUFFIX))
        return {own.base_name: own.size or 0 for own in names if own.base_name[:20].isdecimal()}

    def steady_listing(self) -> dict[str, int]:
        """A listing during which no merge removed a file."""
        files = self.listing()
        while not files.keys() <= (again := self.listing()).keys():
            files = again
        return again

    def read(
        self, file: str, columns: Sequence[str] = SCHEMA.names, keys: Collection[str] | None = None
    ) -> pa.Table | None:
        """A file's changes, or those of some keys. None if the file has just been merged."""
        if (content := self._storage.read(file)) is None:
            return None
        try:
            parquet = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
            stored_type = (parquet.schema_arrow.metadata or {})[b"of"].decode()
            table = parquet.read(columns, use_threads=False).replace_schema_metadata()
        except (pa.ArrowException, OSError, KeyError):
            raise ServiceError(_TITLE, self.place, f"{file} is damaged; restore it") from None
        if stored_type != self._type_name:
            raise InputError(
                f"the list {self._name} holds entries of the type {stored_type}, which could never "
                f"match as {self._type_name}; put 'of: {stored_type}' back, or use a new name"
            )
        return table if keys is None else table.filter(_is_among(table, keys))

    def changes(self, keys: Collection[str] | None = None) -> pa.Table:
        """All of the list's changes, or those of some keys."""
        while True:
            tables = [self.read(file, keys=keys) for file in self.steady_listing()]
            if all(table is not None for table in tables):
                return pa.concat_tables([SCHEMA.empty_table(), *tables])

    def next_time(self, now_us: int) -> int:
        """A time for a change that is after all earlier ones, even if this clock is behind."""
        files = self.listing()
        if files:  # This checks the type, so that no list comes to hold two.
            self.read(min(files, key=files.__getitem__), ["shape"])
        return max([now_us, *(time_of(file) + 1 for file in files)])

    def write(self, changes: pa.Table) -> None:
        """Stores changes for good, and merges the files once there are many."""
        self._write(changes, pc.max(changes["at_us"]).as_py(), _SUFFIX)
        # The changes are stored whatever happens here, and the next write tries again.
        with suppress(BusyError, ServiceError):
            if len(self.listing()) > _MOST_FILES:
                with self._storage.lock("merging", 0):
                    self._merge(list(_of_like_size(self.listing())))

    def erase(self, keys: Collection[str]) -> None:
        """Removes every trace of some keys, so that backtests no longer know of them either."""
        with self._storage.lock("merging", _LOCK_WAIT_S):
            self._merge(list(self.listing()), without=keys)

    def _merge(self, files: list[str], without: Collection[str] = ()) -> None:
        tables = [table for table in map(self.read, files) if table is not None]
        if not tables:
            return
        table = pa.concat_tables(tables)
        table = table.filter(pc.invert(_is_among(table, without)))
        distinct = table.group_by(SCHEMA.names, use_threads=False).aggregate([])
        self._write(distinct, max(map(time_of, files)), _MERGED_SUFFIX)
        for file in files:
            self._storage.delete(file)

    def _write(self, table: pa.Table, time_us: int, suffix: str) -> None:
        sink = pa.BufferOutputStream()
        table = table.cast(SCHEMA).replace_schema_metadata({"of": self._type_name})
        pq.write_table(table, sink, compression="zstd", write_page_checksum=True)
        self._storage.write(
            f"{time_us:020}-{uuid.uuid4().hex}{suffix}", sink.getvalue().to_pybytes()
        )


def _is_among(table: pa.Table, keys: Collection[str]) -> pa.ChunkedArray:
    return pc.is_in(table["key"], pa.array(list(keys), pa.string()))


def _of_like_size(sizes: dict[str, int]) -> Iterator[str]:
    """The smallest files, up to one that dwarfs them. So a large file is seldom written again."""
    total = 0
    for file in sorted(sizes, key=sizes.__getitem__):
        if total and sizes[file] > max(total, _ALWAYS_MERGED_BYTES):
            return
        total += sizes[file]
        yield file
