"""From a batch of messages to events, dead letters and skips."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from riskstream.core.columns import Integers, Numbers
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.events import Events
from riskstream.core.readers.fields.mapping import Document, accepted, map_fields
from riskstream.core.readers.messages.payloads import decode_message
from riskstream.core.records import Fault
from riskstream.feature_store.enricher import Enricher

_LATEST_MS = 2.5e14
_FEW = 32
"""Up to this many, a loop costs less than numpy's calls."""
Headers = Sequence[tuple[str, bytes | None]]


class Message(Protocol):
    """An input record, from Kafka or from an HTTP request."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    """The broker's, in milliseconds."""
    value: bytes | None


@dataclass(slots=True)
class TranscodedMessage:
    """An Avro or Protobuf message with its value as JSON, or unchanged and with its fault."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    value: bytes | None
    fault: Fault | None
    headers: Headers = ()


def headers_of(messages: Sequence[Message]) -> list[Headers]:
    """Each message's headers. Only those from Kafka or HTTP have any."""
    return [getattr(message, "headers", ()) for message in messages]


def sent_us(message: Message) -> float:
    """The broker's timestamp. NaN if there is none, or a producer set one beyond the year 9999."""
    return message.timestamp * 1000.0 if 0 <= message.timestamp < _LATEST_MS else np.nan


def sent_times_us(messages: Sequence[Message]) -> Numbers:
    """`sent_us` of each message."""
    if len(messages) <= _FEW:
        return np.array(list(map(sent_us, messages)), np.float64)
    times_ms = np.array([message.timestamp for message in messages], np.float64)
    return np.where((times_ms >= 0) & (times_ms < _LATEST_MS), times_ms * 1000, np.nan)


@dataclass(frozen=True)
class Rejection:
    """A message that becomes a dead letter, and why."""

    message: Message
    event_id: str | None
    fault: Fault


@dataclass(frozen=True)
class ParsedBatch:
    """A batch of messages, sorted into events to decide, rejections and a count of skips."""

    events: Events
    """Those that get a decision, in the order of deciding, with features that need no window."""
    messages: list[Message]
    sent_us: Numbers
    invalid: set[int]
    """The rows that are malformed, and get the flow's `on_invalid` outcome."""
    rejections: list[Rejection]
    skipped: int


def decode_all(
    messages: Sequence[Message],
) -> tuple[list[Message], list[Document], list[Rejection]]:
    """The messages that are JSON objects, their documents, and the rejections of the others."""
    readable, documents, rejections = [], [], []
    for message in messages:
        fault = message.fault if type(message) is TranscodedMessage else None
        document = decode_message(message.value) if fault is None else fault
        if isinstance(document, Fault):
            rejections.append(Rejection(message, None, document))
        else:
            readable.append(message)
            documents.append(document)
    return readable, documents, rejections


def parse(
    project: Project, flow: Flow, enricher: Enricher, batch: Sequence[Message]
) -> ParsedBatch:
    """Decodes, filters and maps a batch, and puts its events in order of event time."""
    return parse_decoded(project, flow, enricher, *decode_all(batch))


def parse_decoded(
    project: Project,
    flow: Flow,
    enricher: Enricher,
    messages: list[Message],
    documents: list[Document],
    rejections: list[Rejection],
) -> ParsedBatch:
    """The rest of `parse`, for a caller that has already called `decode_all`."""
    skipped = 0
    if flow.accept:
        kept = np.flatnonzero(accepted(documents, flow)).tolist()
        skipped = len(messages) - len(kept)
        messages, documents = [messages[n] for n in kept], [documents[n] for n in kept]
    mapped = map_fields(documents, [flow.message_id, *flow.fields.values()], project)
    ids = mapped.columns.pop("id").tolist()
    events, faults = enricher.before_windows(Events(ids, mapped.columns))
    faults |= mapped.faults
    rejections += [Rejection(messages[row], events.ids[row], faults[row]) for row in sorted(faults)]

    rows = np.arange(len(events))
    if "time" in flow.fields and len(events) > 1:
        times_us = events.columns["time"].copy()
        times_us[list(faults)] = 0
        rows = _merged_by_time(np.array([message.partition for message in messages]), times_us)
    unanswered = [row for row in faults if not flow.on_invalid or events.ids[row] is None]
    if unanswered:
        rows = rows[~np.isin(rows, unanswered)]
    order = rows.tolist()
    invalid = {place for place, row in enumerate(order) if row in faults}
    messages = [messages[row] for row in order]
    return ParsedBatch(
        events.take(rows), messages, sent_times_us(messages), invalid, rejections, skipped
    )


def _merged_by_time(partitions: Integers, times_us: Numbers) -> Integers:
    """Interleaves the partitions by event time, and keeps the order within each."""
    for partition in set(partitions.tolist()):
        own = partitions == partition
        times_us[own] = np.maximum.accumulate(times_us[own])
    return np.argsort(times_us, kind="stable")
