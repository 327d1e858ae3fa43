"""The archive's files: `<location>/v1/<kind>/day=<day written>/<hash of content>.parquet`.

Files never change. Writing the same rows again gives the same file; rows that a crash makes
appear in two files are counted once by every reader.
"""

from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq

from riskstream.records import record_key
from riskstream.storage import Storage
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
            ("model", pa.string()),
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
        self._storage = Storage(location, "the archive", "v1")
        self.name = self._storage.name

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
        content, day = buffer.getvalue().to_pybytes(), format_time(now_us())[:10]
        name = blake2b(content, digest_size=12).hexdigest()
        self._storage.write(f"{kind}/day={day}/{name}.parquet", content)

    def files(self, kind: Kind, since_day: str = "") -> list[str]:
        """Names relative to the archive, the earliest written first."""
        days = (day.base_name for day in self._storage.entries(kind) if not day.is_file)
        found = [
            (file.mtime_ns or 0, f"{kind}/{day}/{file.base_name}")
            for day in days
            if day >= f"day={since_day}"
            for file in self._storage.entries(f"{kind}/{day}")
            if file.extension == "parquet"
        ]
        return [name for _, name in sorted(found)]

    def table(self, name: str, columns: Iterable[str], **allowed: Iterable[object]) -> pa.Table:
        """The rows whose named columns have an allowed value. Times are microseconds."""
        filters = [(column, "in", list(values)) for column, values in allowed.items()]
        with self._storage.opened(name) as file:
            table = pq.read_table(file, columns=list(columns), filters=filters or None)
        plain = [c.cast(pa.int64()) if c.type == _TIME else c for c in table.columns]
        return pa.table(plain, table.column_names)

    def read(self, name: str, columns: Iterable[str], **allowed: Iterable[object]) -> list[Any]:
        table = self.table(name, columns, **allowed)
        return list(zip(*(column.to_pylist() for column in table.columns), strict=True))
