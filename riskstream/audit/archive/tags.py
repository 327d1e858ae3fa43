"""The `tags` column, which finds an entity's rows with no index and no JSON to unpack.

A row's tags are the CRC-32 of each text in its event, and of its decision's id, four bytes each.
Two texts can share a tag, so whoever finds a row by one must look at the row.
"""

from collections.abc import Iterable
from struct import pack
from typing import Any
from zlib import crc32

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskstream.core.columns import Integers

_DECISION_ID = r'"decision_id": ?"(?P<id>[^"]*)"'


def tags_of(table: pa.Table) -> pa.Array:
    """The `tags` column for a table of events."""
    ids = [None] * len(table)
    if "record" in table.column_names:
        ids = pc.struct_field(pc.extract_regex(table["record"], _DECISION_ID), "id").to_pylist()
    return pa.array(map(_row_tags, table["event"].to_pylist(), ids), pa.binary(), size=len(table))


def _row_tags(event: str, decision_id: str | None) -> bytes:
    try:
        return tags_of_fields(msgspec.json.decode(event), decision_id)
    except (ValueError, TypeError, RecursionError):  # One odd record must not block its file.
        return b""


def tags_of_fields(event: dict[str, Any], decision_id: str | None) -> bytes:
    """One row's tags."""
    # No one looks for a time, so the decision's id takes its place.
    values = (event | {"time": decision_id}).values()
    tags = [crc32(value.encode()) for value in values if type(value) is str]
    return pack(f"<{len(tags)}I", *tags)


def rows_tagged(tags: pa.ChunkedArray, texts: Iterable[str]) -> Integers:
    """The rows that have the tag of any of the texts."""
    found, starts = _unpacked(tags)
    places = np.concatenate([np.flatnonzero(found == crc32(text.encode())) for text in texts])
    return np.unique(np.searchsorted(starts, 4 * places, "right") - 1)


def all_tags(tags: pa.ChunkedArray) -> Integers:
    return _unpacked(tags)[0].astype(np.int64)


def _unpacked(tags: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """The rows' tags end to end, and the byte at which each row's begin."""
    column = tags.combine_chunks()
    _, offsets, data = column.buffers()
    if not data:
        return np.empty(0, "<u4"), np.empty(0, np.int32)
    ends = np.frombuffer(offsets, np.int32, len(column) + 1, 4 * column.offset)
    return np.frombuffer(data, "<u4", (ends[-1] - ends[0]) // 4, ends[0]), ends - ends[0]
