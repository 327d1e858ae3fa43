"""What other sources know about a flow's events: their own events, and revisions of the flow's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from riskstream.core.columns import Integers
from riskstream.core.project.model import Flow
from riskstream.core.readers.events import Events
from riskstream.core.readers.labels import LabelMarks
from riskstream.core.records import OUTCOMES, Value

DECIDED = "<decided>"
"""The column with each event's outcome, as a place in `OUTCOMES`, where windows need that. An
archived event has the outcome's name under this key."""

OVERRIDE = "override"
"""The id of the revision by which a decline is overridden on appeal."""


class StreamEvent(Struct, kw_only=True, gc=False):
    """A stream's event on its way to the archive. Like an audit record, it has only the mapped
    fields, with card numbers hashed.
    """

    schema: Literal[1] = 1
    stream: str
    event_id: str
    event: dict[str, Value]


class Revision(Struct, frozen=True, array_like=True, tag="r", gc=False):
    """Later news about a decided event: a refund, a challenge's result, or a verdict."""

    id: str
    """Tells it from the event's other revisions."""
    known_us: float
    kind: Literal["reversed", "passed", "failed"]
    amount: float | None = None
    """How much was refunded. None for all of it."""


Revisions = list[tuple[str, Revision]]
"""Each with the id of the event that it is about."""


@dataclass(frozen=True)
class RelatedHistory:
    """What a flow's windows need besides the flow's own events."""

    sources: Mapping[str, tuple[Events, LabelMarks]] = field(default_factory=dict)
    """The events of each flow or stream that it reads, in order of arrival."""
    revisions: Mapping[str, list[Revision]] = field(default_factory=dict)
    """By event id."""


def recorded_outcomes(flow: Flow, documents: Sequence[Mapping[str, Any]]) -> dict[str, Integers]:
    """The column `DECIDED` of archived events, if the flow needs it."""
    if not flow.has_deferred_series:
        return {}
    return {DECIDED: np.array([OUTCOMES.index(own[DECIDED]) for own in documents], np.int64)}


def revisions_in(stream: Flow, events: Events) -> Revisions:
    """What a stream's events revise. A result that is neither passed nor failed settles nothing."""
    if not (effect := stream.effect):
        return []
    size = len(events)
    passed = effect.passed.evaluate(events.columns, size) if effect.passed else np.zeros(size)
    amounts = np.abs(events.columns.get("amount", np.full(size, np.nan)))
    columns = (events.columns[effect.event], events.columns["time"], passed, amounts)
    found = []
    for id_, named, time_us, result, amount in zip(
        events.ids, *(column.tolist() for column in columns), strict=True
    ):
        name = f"{stream.name}:{id_}"
        if named is None or result != result:
            continue
        if effect.passed:
            found.append((named, Revision(name, time_us, "passed" if result else "failed")))
        else:
            part = amount if amount == amount else None
            found.append((named, Revision(name, time_us, "reversed", part)))
    return found
