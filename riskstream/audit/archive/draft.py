"""A sealed file in the making. It holds its rows compressed, as they are digested and written to
Parquet a row group at a time.
"""

from hashlib import sha256

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from riskstream.audit.archive.keys import AuditKey
from riskstream.audit.archive.seals import (
    DIGEST_BYTES,
    DIGEST_FIELD,
    MAC_NOTE,
    SEAL_NOTE,
    ChainLink,
    Seal,
    row_digests,
    sealed_name,
    sealed_schema,
)
from riskstream.audit.archive.store import GROUP_ROWS, FileKind, parquet_writer

_FEW_PARTS = 16
"""A part costs about as much to digest and write as 50 rows do, so more than these are joined."""


class FileDraft:
    """The rows of one file, which are added in parts and then sealed.

    Only one thread may use it at a time.
    """

    def __init__(self, kind: FileKind, key: AuditKey) -> None:
        self.kind = kind
        self.rows = 0
        self.offsets: dict[int, tuple[int, int]] = {}
        """For audit records: the lowest and the highest, by partition."""
        self._key = key
        self._digests = bytearray()
        """Of the rows that have been written."""
        self._waiting: list[pa.Table] = []
        self._begin()

    def add(self, table: pa.Table) -> None:
        """Adds rows that have all the kind's columns but `digest`."""
        self._reopen()
        if self.kind == "audit":
            self._note_offsets(table)
        self._waiting.append(table)
        self.rows += len(table)
        self._write_until(self.rows // GROUP_ROWS * GROUP_ROWS)

    def seal(self, links: list[ChainLink], writer: str, written_at: str) -> tuple[str, bytes]:
        """Returns the file's name and content. If storing that fails, it can be sealed anew."""
        self._reopen()
        self._write_until(self.rows)
        seal = Seal(
            kind=self.kind,
            written_at=written_at,
            writer=writer,
            key_id=self._key.id,
            rows=self.rows,
            digest=sha256(self._digests).hexdigest(),
            links=links,
        )
        text = msgspec.json.encode(seal)
        mac = self._key.mac("seal", text).encode()
        self._writer.add_key_value_metadata({SEAL_NOTE: text, MAC_NOTE: mac})
        self._writer.close()
        content = bytes(self._sink.getvalue().to_pybytes())
        stored = pq.read_metadata(pa.BufferReader(content)).num_rows
        if stored != self.rows:  # A row group was written in part, and then again.
            raise RuntimeError(f"an archive file would have {stored} of its {self.rows} rows")
        self._sealed = content
        return sealed_name(seal, text), content

    def _begin(self) -> None:
        self._sink = pa.BufferOutputStream()
        self._writer = parquet_writer(self._sink, sealed_schema(self.kind))
        self._sealed = b""

    def _reopen(self) -> None:
        """Takes the rows back out of a sealed file, as its seal cannot be replaced."""
        if self._sealed:
            table = pq.ParquetFile(pa.BufferReader(self._sealed)).read(use_threads=False)
            self._waiting = [table.drop_columns("digest").replace_schema_metadata()]
            self._digests.clear()
            self._begin()

    def _note_offsets(self, table: pa.Table) -> None:
        partitions, offsets = (table[name].to_numpy() for name in ("partition", "offset"))
        for partition in set(partitions.tolist()):
            own = [*offsets[partitions == partition].tolist(), *self.offsets.get(partition, ())]
            self.offsets[partition] = min(own), max(own)

    def _write_until(self, end: int) -> None:
        start = len(self._digests) // DIGEST_BYTES
        if end <= start:
            return
        waiting = pa.concat_tables(self._waiting)
        table = waiting.slice(0, end - start)
        if len(self._waiting) > _FEW_PARTS:
            table = table.combine_chunks()
        digests = row_digests(table, self._key, start)
        column = pa.Array.from_buffers(DIGEST_FIELD.type, len(table), [None, pa.py_buffer(digests)])
        self._writer.write_table(table.append_column(DIGEST_FIELD, column), GROUP_ROWS)
        self._digests += digests
        self._waiting = [waiting.slice(len(table))] if len(table) < len(waiting) else []
