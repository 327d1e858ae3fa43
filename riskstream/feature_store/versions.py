"""What an event counts as in a deferred series over time, as refunds and results come in.

A log's rows never change. So each value that an event takes on is a row of its own, at the event's
time, and label marks say from when and until when that row counts.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from riskstream.core.project.windows import Series
from riskstream.core.readers.labels import GOOD, UNKNOWN
from riskstream.core.readers.related import OVERRIDE, Revision
from riskstream.core.records import OUTCOMES

_PENDING = ("challenge", "review")


class DecidedValue(NamedTuple):
    """An event as it was decided, with its value in one series whatever its outcome."""

    time_us: float
    outcome: int
    amount: float
    value: float


class Version(NamedTuple):
    """A value that an event has for a while. It is NaN while the event does not count."""

    from_us: float
    until_us: float
    value: float

    def marks(self, time_us: float) -> Iterator[tuple[float, int]]:
        """When its row's state changes, and to what. A row with no mark counts from its time."""
        if self.from_us > time_us:
            yield time_us, UNKNOWN
            yield self.from_us, GOOD
        if self.until_us < math.inf:
            yield self.until_us, UNKNOWN


def versions_of(
    series: Series, event: DecidedValue, revisions: Sequence[Revision]
) -> list[Version]:
    """The event's values in order of time. The first is as it was decided.

    A revision counts from its own time, and never at the event's very moment. The earliest result
    of a challenge or a review stands, unless it is overridden on appeal. Refunds add up, and one
    with no amount takes all.
    """
    outcome, left = OUTCOMES[event.outcome], abs(event.amount)
    is_refunded = False

    def value() -> float:
        if series.only not in (None, outcome) or (is_refunded and not left > 0):
            return math.nan
        is_less = is_refunded and series.of == "amount" and not math.isnan(event.value)
        return math.copysign(left, event.amount) if is_less else event.value

    values = {event.time_us: value()}
    for revision in sorted(revisions, key=lambda own: (own.known_us, own.id)):
        is_open = outcome in _PENDING or revision.id == OVERRIDE
        if revision.kind == "reversed" and series.is_net and revision.amount != 0:
            is_refunded = True
            left = 0 if revision.amount is None else round(left - revision.amount, 6)
        elif revision.kind != "reversed" and series.is_settled and is_open:
            outcome = "approve" if revision.kind == "passed" else "decline"
        values[max(revision.known_us, event.time_us + 1)] = value()
    versions: list[Version] = []
    for from_us, own in values.items():
        if versions and repr(versions[-1].value) == repr(own):  # NaN equals NaN here.
            continue
        if versions:
            versions[-1] = versions[-1]._replace(until_us=from_us)
        versions.append(Version(from_us, math.inf, own))
    return versions
