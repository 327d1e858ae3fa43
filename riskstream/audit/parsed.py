"""Parsing a batch of audit records once, for the archive and for whatever else follows the
topic.
"""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import repeat
from operator import attrgetter, floordiv, sub
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct
from msgspec.structs import astuple

from riskstream.core.records import Value

Moment = Annotated[datetime, Meta(tz=True)]
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class _LeastDecision(Struct, gc=False):
    """The parts of a decision that have columns of their own in the archive."""

    flow: str
    event_id: str
    event_time: Moment | None
    decided_at: Moment
    outcome: str
    score: float | None
    model: str | None
    mode: str


class _LeastAudit(Struct, gc=False):
    """The least that a record must have to be archived. The record itself is stored as it came."""

    decision: _LeastDecision
    event: Raw
    tier_cause: str | None = None


class _Decision(_LeastDecision, gc=False):
    decision_id: str | None = None
    tier: str = ""
    recorded: bool = True


class _Audit(Struct, gc=False):
    """The parts of a record that are read. Each flow has a decoder of its own for the features."""

    decision: _Decision
    event: Raw
    tier_cause: str | None = None
    features: Raw = Raw(b"")
    history_complete: bool = False
    repeat: bool = False
    shortened: bool = False
    propensity: float | None = None


_decode = msgspec.json.Decoder(_Audit).decode
_decode_least = msgspec.json.Decoder(_LeastAudit).decode
_decode_event = msgspec.json.Decoder(dict[str, Value]).decode


class ParsedAudits:
    """The audit records among some messages, by field. Each column has a value for each record."""

    def __init__(self, values: Iterable[bytes | None]) -> None:
        self.places: list[int] = []
        """Where each record is among the messages."""
        self.rejected: list[int] = []
        """The places of the messages that are not audit records."""
        self.records: list[bytes] = []
        audits = []
        for place, value in enumerate(values):
            try:
                audits.append(_parse(value or b""))
            except (ValueError, RecursionError):
                self.rejected.append(place)
            else:
                self.places.append(place)
                self.records.append(value or b"")
        self._columns = _by_field(audits, _Audit)
        self._columns |= _by_field(self._columns.pop("decision"), _Decision)
        self.decided_us = _microseconds(self["decided_at"])
        self.event_us = _known_microseconds(self["event_time"])
        self.events = list(map(_fields, self["event"]))
        """Each event's fields. None if they are not plain values."""

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, field: str) -> Sequence[Any]:
        """A field of the records, or of their decisions. `event` and `features` are still JSON."""
        return self._columns[field]


def had_features(tier: str, tier_cause: str | None) -> bool:
    """False for a decision that was made without its window features, as Redis was down."""
    return tier in ("triton", "local") or not (tier_cause or "").startswith("redis")


def lacked_features(record: str) -> bool:
    """Whether the text is the audit record of such a decision."""
    parsed = ParsedAudits([record.encode()])
    return not all(map(had_features, parsed["tier"], parsed["tier_cause"]))


def _parse(record: bytes) -> _Audit:
    if not record.isascii():
        record.decode()  # The decoder does not check the texts that it skips.
    try:
        return _decode(record)
    except msgspec.ValidationError:  # It may still be fit for the archive.
        least = _decode_least(record)
        return _Audit(_Decision(*astuple(least.decision)), least.event, least.tier_cause)


def _by_field(rows: Sequence[Struct], kind: type[Struct]) -> dict[str, Sequence[Any]]:
    return {name: list(map(attrgetter(name), rows)) for name in kind.__struct_fields__}


def _fields(event: Raw) -> dict[str, Value] | None:
    try:
        return _decode_event(event)
    except (ValueError, RecursionError):
        return None


def _microseconds(moments: Sequence[datetime]) -> list[int]:
    return list(map(floordiv, map(sub, moments, repeat(_EPOCH)), repeat(_MICROSECOND)))


def _known_microseconds(moments: Sequence[datetime | None]) -> Sequence[int | None]:
    if all(moments):
        return _microseconds(list(filter(None, moments)))
    return [(moment - _EPOCH) // _MICROSECOND if moment else None for moment in moments]
