"""The archive's files: `<location>/v1/<kind>/day=<day written>/<hash of content>.parquet`.

Files never change. Writing the same rows again gives the same file; rows that a crash makes
appear in two files are counted once by every reader.
"""

import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from riskstream.errors import InputError, ServiceError
from riskstream.keyspace import without_password
from riskstream.records import record_key
from riskstream.times import format_time, now_us

Kind = Literal["audit", "backfill", "labels"]
_TIME = pa.timestamp("us", "UTC")
_IDENTITY = [("key", pa.int64()), ("flow", pa.string()), ("event_id", pa.string())]
_EVENT = [
    *_IDENTITY,
    ("event_time", _TIME),
    ("valid", pa.bool_()),
    ("declined", pa.bool_()),
    ("event", pa.string()),
]
SCHEMAS: dict[Kind, pa.Schema] = {
    "backfill": pa.schema(_EVENT),
    "audit": pa.schema(
        [
            *_EVENT,
            ("decided_at", _TIME),
            ("outcome", pa.string()),
            ("score", pa.float64()),
            ("partition", pa.int32()),
            ("offset", pa.int64()),
            ("record", pa.string()),
        ]
    ),
    "labels": pa.schema(
        [
            *_IDENTITY,
            ("bad", pa.bool_()),
            ("time", _TIME),
            ("kind", pa.string()),
            ("source", pa.string()),
            ("received_at", _TIME),
        ]
    ),
}
EVENT_KINDS: tuple[Kind, ...] = ("backfill", "audit")


def archive_key(flow: str, event_id: str) -> int:
    digest = blake2b(record_key(flow, event_id), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


class Archive:
    def __init__(self, location: str) -> None:
        """`location` is a folder, or a URL such as s3://bucket/prefix."""
        self.name = without_password(location) if "://" in location else location
        try:
            self._files, root = (
                fs.FileSystem.from_uri(location)
                if "://" in location
                else (fs.LocalFileSystem(), str(Path(location).resolve()))
            )
        except (pa.ArrowException, OSError):
            raise InputError(f"the archive at {self.name} cannot be opened") from None
        self._root = f"{root.rstrip('/')}/v1"

    def write(self, kind: Kind, rows: Sequence[tuple[Any, ...]]) -> None:
        """Each row has the values of the kind's schema. Times are microseconds or RFC 3339."""
        schema = SCHEMAS[kind]
        columns = [
            pa.array(values).cast(field.type)
            if field.type == _TIME
            else pa.array(values, field.type)
            for field, values in zip(schema, zip(*rows, strict=True), strict=True)
        ]
        buffer = pa.BufferOutputStream()
        table = pa.Table.from_arrays(columns, schema=schema)
        pq.write_table(table, buffer, compression="zstd", row_group_size=10_000)
        content = buffer.getvalue()
        folder = f"{self._root}/{kind}/day={format_time(now_us())[:10]}"
        path = f"{folder}/{blake2b(content, digest_size=12).hexdigest()}.parquet"
        with self._errors():
            if isinstance(self._files, fs.LocalFileSystem):
                _write_durably(Path(path), content)
            else:  # An object appears whole or not at all.
                with self._files.open_output_stream(path) as stream:
                    stream.write(content)

    def files(self, kind: Kind, since_day: str = "") -> list[str]:
        """Names relative to the archive, the earliest written first."""
        with self._errors():
            days = self._list(f"{self._root}/{kind}")
            recent = [d.path for d in days if d.base_name >= f"day={since_day}" and not d.is_file]
            found = [f for day in recent for f in self._list(day) if f.extension == "parquet"]
        found.sort(key=lambda file: (file.mtime_ns or 0, file.path))
        return [file.path.removeprefix(f"{self._root}/") for file in found]

    def read(self, name: str, columns: Iterable[str], **allowed: Iterable[object]) -> list[Any]:
        """The rows whose named columns have an allowed value. Times are microseconds."""
        filters = [(column, "in", list(values)) for column, values in allowed.items()]
        with self._errors(name), self._files.open_input_file(f"{self._root}/{name}") as file:
            table = pq.read_table(file, columns=list(columns), filters=filters or None)
        plain = (c.cast(pa.int64()) if c.type == _TIME else c for c in table.columns)
        return list(zip(*(column.to_pylist() for column in plain), strict=True))

    def _list(self, folder: str) -> list[fs.FileInfo]:
        return list(self._files.get_file_info(fs.FileSelector(folder, allow_not_found=True)))

    @contextmanager
    def _errors(self, name: str = "") -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            problem = f"{name}: {error}" if name else error
            raise ServiceError("the archive", self.name, problem) from None


def _write_durably(file: Path, content: pa.Buffer) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(file.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
