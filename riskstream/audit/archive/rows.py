"""Audit records, backfilled events and labels as rows of the archive."""

import math
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from riskstream.audit.archive.store import SCHEMAS, archive_key
from riskstream.audit.archive.tags import tags_of, tags_of_fields
from riskstream.audit.parsed import Moment, ParsedAudits
from riskstream.core.project.model import Flow
from riskstream.core.readers.events import Events, as_rows
from riskstream.core.readers.label_reports import LabelReport
from riskstream.core.readers.related import DECIDED, StreamEvent

LABEL_COLUMNS = ("flow", "event_id", "bad", "time", "kind", "source", "received_at")


def audit_table(
    parsed: ParsedAudits, partitions: Sequence[int], offsets: Sequence[int]
) -> pa.Table:
    """The records as a table of the archive. Each has its partition and its offset."""
    schema = SCHEMAS["audit"]
    # A shadow decision stops nothing, so the payment can still be charged back.
    verdicts = zip(parsed["outcome"], parsed["mode"], strict=True)
    columns: dict[str, Any] = {
        "key": list(map(archive_key, parsed["flow"], parsed["event_id"])),
        "event_time": parsed.event_us,
        "valid": [cause != "invalid_event" for cause in parsed["tier_cause"]],
        "declined": [verdict == ("decline", "live") for verdict in verdicts],
        "decided_at": parsed.decided_us,
        "partition": partitions,
        "offset": offsets,
        **{name: parsed[name] for name in ("flow", "event_id", "outcome", "score", "model")},
    }
    arrays = {name: pa.array(values, schema.field(name).type) for name, values in columns.items()}
    arrays |= {"event": _as_texts(parsed["event"]), "record": _as_texts(parsed.records)}
    table = pa.Table.from_arrays([arrays[name] for name in schema.names], schema=schema)
    events = [event for event in parsed.events if event is not None]
    if len(events) < len(parsed):
        return table.append_column("tags", tags_of(table))
    tags = list(map(tags_of_fields, events, parsed["decision_id"]))
    return table.append_column("tags", pa.array(tags, pa.binary()))


def _as_texts(values: Sequence[bytes]) -> pa.Array:
    """A column of texts that are known to be UTF-8, made with one copy."""
    ends = np.cumsum([0, *map(len, values)], dtype=np.int32)
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)


def stream_row(record: bytes) -> tuple[Any, ...]:
    """The row of a stream's event, which is stored as a backfilled one. Raises ValueError."""
    own = msgspec.json.decode(record, type=StreamEvent)
    time = msgspec.convert(own.event.get("time"), Moment)
    identity = archive_key(own.stream, own.event_id), own.stream, own.event_id
    return (*identity, time, True, False, msgspec.json.encode(own.event).decode())


def backfill_rows(
    flow: Flow, events: Events, declined: np.ndarray, is_unlabelled: np.ndarray | None = None
) -> list[tuple[Any, ...]]:
    """The rows of events that come from a history file, and were never decided here.

    `is_unlabelled` marks those that went through, and are `declined` only so as never to mature.
    """
    notes = [dict[str, str]()] * len(events)
    if is_unlabelled is not None:
        notes = [{DECIDED: "approve"} if own else {} for own in is_unlabelled.tolist()]
    names = list(flow.fields)
    rows = as_rows(events.as_sent, names, flow.variables, len(events))
    times_us = events.columns["time"].astype(np.int64).tolist()
    return [
        (
            *(archive_key(flow.name, id_), flow.name, id_, time_us, True, stopped),
            msgspec.json.encode(dict(zip(names, row, strict=True)) | note).decode(),
        )
        for id_, time_us, stopped, row, note in zip(
            events.ids, times_us, declined.tolist(), rows, notes, strict=True
        )
    ]


def label_row(label: LabelReport) -> tuple[Any, ...]:
    known_us = None if math.isnan(label.known_us) else int(label.known_us)
    identity = (archive_key(label.flow, label.event_id), label.flow, label.event_id)
    return (*identity, label.bad, known_us, label.kind, label.source, int(label.received_us))


def label_of_row(row: Sequence[Any]) -> LabelReport:
    """The label in a row of `LABEL_COLUMNS`."""
    flow, event_id, bad, known_us, *notes = row
    return LabelReport(
        flow, event_id, bool(bad), math.nan if known_us is None else known_us, *notes
    )
