"""Applications with their evidence, as the evidence agent passes them to the deciding agent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import msgspec
from msgspec import Struct

from riskstream.core.columns import texts
from riskstream.core.errors import InputError
from riskstream.core.expressions.list_tests import GROUP
from riskstream.core.project.archived import ID, as_archived
from riskstream.core.project.model import Flow, Project
from riskstream.core.project.sections.fields import ROLE_TYPES
from riskstream.core.records import Fault, ToolRun, Value
from riskstream.decisions.pipeline.parser import Headers, Message, ParsedBatch, Rejection, parse
from riskstream.decisions.pipeline.recorded_values import as_column
from riskstream.feature_store.enricher import Enricher

_STRAY = Fault("not_evidence", None, "the message was not written by the evidence agent")


class Envelope(Struct, kw_only=True):
    """An application and its evidence, as stored on the flow's internal topic.

    It holds only what the audit record will: no card number, and no unmapped field.
    """

    schema: Literal[1] = 1
    origin: tuple[str, int, int, int]
    """The topic, partition, offset and timestamp of the producer's message."""
    trace: dict[str, str]
    event_id: str
    event: dict[str, Value]
    values: dict[str, Value] = {}
    runs: dict[str, ToolRun] = {}
    groups: dict[str, str | None] = {}
    """For lists' patterns: by field, a card's first digits or an email address's domain."""
    fault: Fault | None = None
    """Of a malformed event that gets the flow's `on_invalid` outcome."""


@dataclass(slots=True)
class EnvelopedMessage:
    """An envelope, standing in for the producer's original message.

    It has that message's position and timestamp, so the audit record and the deadline refer to the
    original.
    """

    topic: str
    partition: int
    offset: int
    timestamp: int
    value: bytes | None
    headers: Headers
    envelope: Envelope
    input_partition: int
    """The partition of the internal topic from which the envelope was read."""


def parse_envelopes(
    project: Project, flow: Flow, enricher: Enricher, batch: Sequence[Message]
) -> ParsedBatch:
    """Parses a batch of envelopes into events, with the evidence as further columns."""
    assert flow.evidence
    kinds = {name: output.kind for name, output in flow.evidence.outputs.items()}
    opened = list[EnvelopedMessage]()
    strays = list[Rejection]()
    for message in batch:
        try:
            own = msgspec.json.decode(message.value or b"", type=Envelope)
            for name, kind in kinds.items():
                as_column([own.values.get(name)], kind)
        except (ValueError, RecursionError, InputError):
            strays.append(Rejection(message, None, _STRAY))
            continue
        value = msgspec.json.encode(own.event | {ID: own.event_id})
        headers = [(name, text.encode()) for name, text in own.trace.items()]
        opened.append(EnvelopedMessage(*own.origin, value, headers, own, message.partition))
    parsed = parse(project, _as_enveloped(flow), enricher, opened)
    envelopes = [envelope_of(message) for message in parsed.messages]
    columns = {n: as_column([e.values.get(n) for e in envelopes], k) for n, k in kinds.items()}
    for name in (name for name, own in flow.fields.items() if own.keeps_group):
        columns[GROUP + name] = texts([envelope.groups.get(name) for envelope in envelopes])
    # The envelope does not carry a malformed value, so report its original fault, not "missing".
    rejections = [r for r in parsed.rejections if not envelope_of(r.message).fault]
    rejections += [Rejection(m, m.envelope.event_id, f) for m in opened if (f := m.envelope.fault)]
    return replace(
        parsed,
        events=parsed.events.with_columns(columns),
        invalid=parsed.invalid | {row for row, own in enumerate(envelopes) if own.fault},
        rejections=strays + rejections,
    )


def _as_enveloped(flow: Flow) -> Flow:
    """The flow, reading events that have passed its checks, perhaps before it required a field."""
    archived = as_archived(flow)
    fields = archived.fields.items()
    optional = {n: replace(own, required=False) for n, own in fields if n not in ROLE_TYPES}
    return replace(archived, fields={**archived.fields, **optional})


def envelope_of(message: Message) -> Envelope:
    assert isinstance(message, EnvelopedMessage)
    return message.envelope


def input_partitions(flow: Flow, messages: Sequence[Message]) -> list[int]:
    """The partition from which the deciding agent read each message."""
    if flow.evidence:
        return [
            message.input_partition for message in messages if isinstance(message, EnvelopedMessage)
        ]
    return [message.partition for message in messages]
