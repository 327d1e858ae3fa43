"""Seals, which make a file tamper-evident. The format is documented, and must not change.

Each row has a keyed digest. The seal holds a hash of those, and the names of the files before it. A
name holds a hash of the seal, so one name vouches for all that came before. An erased row keeps its
digest, so erasing changes no seal and no name.
"""

from contextlib import suppress
from hashlib import sha256
from itertools import pairwise
from typing import Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from riskstream.audit.archive.keys import AuditKey
from riskstream.audit.archive.store import (
    EVENT_KINDS,
    SCHEMAS,
    Archive,
    FileKind,
    file_name,
)
from riskstream.core.columns import Mask

SEAL_NOTE, MAC_NOTE = b"riskstream.seal", b"riskstream.mac"
DIGEST_BYTES = 16
DIGEST_FIELD = pa.field("digest", pa.binary(DIGEST_BYTES))


class ChainLink(Struct, omit_defaults=True):
    """A file's place in one chain."""

    chain: str
    previous: list[str]
    """More than one where it joins the branches of writers that overlapped."""
    offsets: tuple[int, int] | None = None
    """The lowest and the highest, in a chain of a partition."""


class Seal(Struct, kw_only=True):
    """A file's signed metadata: which rows it holds, and which files came before it."""

    format: Literal[1] = 1
    kind: FileKind
    written_at: str
    writer: str
    key_id: str
    rows: int
    digest: str
    links: list[ChainLink]

    @property
    def previous(self) -> set[str]:
        """The files that come directly before this one, in any of its chains."""
        return {name for link in self.links for name in link.previous}


def stated_seal(archive: Archive, name: str) -> Seal | None:
    """A file's seal, unchecked. None if it has none that can be read."""
    with archive.opened(name) as file, suppress(ValueError):
        return msgspec.json.decode((file.metadata.metadata or {}).get(SEAL_NOTE, b""), type=Seal)
    return None


def sealed_schema(kind: FileKind) -> pa.Schema:
    """All the columns of a sealed file."""
    tags = [pa.field("tags", pa.binary())] if kind in EVENT_KINDS else []
    return pa.schema([*SCHEMAS[kind], *tags, DIGEST_FIELD])


def sealed_name(seal: Seal, text: bytes) -> str:
    """The name that a file with this seal must have. `text` is the seal as stored."""
    return file_name(seal.kind, seal.written_at, sha256(text).hexdigest()[:32])


def row_digests(table: pa.Table, key: AuditKey, start: int = 0) -> bytes:
    """The keyed digests of the rows of a table that has no `digest` column, end to end.

    `start` is its first row's number in the file. Arrow builds the texts, so a row costs one hash
    call.
    """
    secret = key.mac("row", b"").encode()
    digests = []
    for batch in table.to_batches(2048):
        parts = [secret, _as_bytes(pa.array(np.arange(start, start + len(batch))))]
        start += len(batch)
        for column in map(_as_bytes, batch.columns):
            parts += [_as_bytes(pc.binary_length(column)), column]
        joined = pc.binary_join_element_wise(*parts, b",", null_handling="replace")
        _, offsets, data = joined.buffers()
        ends = np.frombuffer(offsets, np.int32, len(batch) + 1).tolist()
        texts = memoryview(data)
        digests += [sha256(texts[a:b]).digest()[:DIGEST_BYTES] for a, b in pairwise(ends)]
    return b"".join(digests)


def _as_bytes(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type) or pa.types.is_timestamp(column.type):
        column = column.view(pa.int64())  # Libraries differ in how they would print these.
    if not pa.types.is_binary(column.type):
        column = column.cast(pa.string())
    return column.cast(pa.binary())


def blanked(table: pa.Table, rows: Mask) -> pa.Table:
    """The table with nothing left of those rows but their digests."""
    mask = pa.array(rows)
    columns = [
        column
        if name == "digest"
        else pc.if_else(mask, pa.scalar(False if name == "valid" else None, column.type), column)
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    return pa.Table.from_arrays(columns, names=table.column_names)


def blank_rows(table: pa.Table) -> Mask:
    """Which rows have been blanked."""
    blank = np.ones(len(table), bool)
    for name in table.column_names:
        if name == "valid":
            blank &= ~table[name].fill_null(True).to_numpy()
        elif name != "digest":
            blank &= table[name].is_null().to_numpy()
    return blank
