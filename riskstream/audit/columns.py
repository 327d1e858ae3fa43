"""Audit records as columns, for code that scores, judges or learns from past decisions."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import datetime
from itertools import chain
from operator import attrgetter, itemgetter, methodcaller
from typing import Any

import numpy as np

from riskstream.audit.log import read_audit
from riskstream.audit.parsed import had_features
from riskstream.core.columns import Column, Integers, Mask, Numbers, Texts, texts
from riskstream.core.errors import InputError
from riskstream.core.expressions.expression import Kind
from riskstream.core.lists.typed_list import LIST_TIME
from riskstream.core.project.model import Flow
from riskstream.core.readers.events import Events
from riskstream.core.readers.label_reports import LabelReport, versions_of_reports
from riskstream.core.readers.labels import LabelVersions
from riskstream.core.records import Audit, Decision, Value
from riskstream.core.watermark import is_future
from riskstream.decisions.pipeline.decider import INVALID_EVENT
from riskstream.decisions.pipeline.recorded_values import as_column

Row = dict[str, Value] | tuple[Value, ...]
"""A record's values: by name, or in the order of their kinds."""
_OF_DECISION = frozenset(Decision.__struct_fields__)


def is_usable(audit: Audit) -> bool:
    """Whether the record is of a well-formed event, has a readable time, and was not shortened."""
    try:
        _seconds(audit.decision.event_time or audit.decision.decided_at)
        _seconds(audit.decision.decided_at)
    except (ValueError, OverflowError):
        return False
    return audit.tier_cause != INVALID_EVENT and not audit.shortened


def read_record(value: bytes | str | None) -> Audit | None:
    """Decodes an audit record. None unless it `is_usable`."""
    audit = read_audit(value)
    return audit if audit and is_usable(audit) else None


def has_features(audit: Audit) -> bool:
    """False if the event was decided without its window features, as Redis was down."""
    return had_features(audit.decision.tier, audit.tier_cause)


@dataclass(frozen=True)
class LoggedDecisions:
    """Past decisions on one flow as columns, with the features that they were decided on."""

    events: Events
    times_us: Numbers
    """The events' own. For one with no time or a future one, when it was decided."""
    decided_us: Numbers
    is_future: Mask
    """Whether the event was dated after its own decision."""
    scores: Numbers
    models: Texts
    declined: Mask
    is_live: Mask
    is_complete: Mask
    """Whether the windows had their whole history."""
    propensities: Numbers
    has_features: Mask

    @classmethod
    def of(cls, flow: Flow, records: Sequence[Audit]) -> "LoggedDecisions":
        """The columns of records, each of which `is_usable`."""
        decisions = [record.decision for record in records]

        def field(name: str) -> list[Any]:
            return list(map(attrgetter(name), decisions if name in _OF_DECISION else records))

        own_us = np.round([_seconds(d.event_time or d.decided_at) * 1e6 for d in decisions])
        decided_us = np.round([_seconds(d.decided_at) * 1e6 for d in decisions])
        features = value_columns(field("features"), variable_kinds(flow, computed=True))
        return cls.of_fields(flow, field, features, own_us, decided_us)

    @classmethod
    def of_fields(
        cls,
        flow: Flow,
        field: Callable[[str], Sequence[Any]],
        features: dict[str, Column],
        own_us: Numbers,
        decided_us: Numbers,
    ) -> "LoggedDecisions":
        """The same, however the records were decoded.

        `field` gives a field of the records or of their decisions. `own_us` may have NaN.
        """
        found = value_columns(field("event"), variable_kinds(flow, computed=False)) | features
        columns = {name: found[name] for name in flow.variables} | {LIST_TIME: decided_us - 1}
        is_ahead = is_future(own_us, decided_us)
        with_features = map(had_features, field("tier"), field("tier_cause"))
        return cls(
            events=Events(list(field("event_id")), columns),
            times_us=np.where(is_ahead | np.isnan(own_us), decided_us, own_us),
            decided_us=decided_us,
            is_future=is_ahead,
            scores=np.array(field("score"), np.float64),
            models=texts(field("model")),
            declined=texts(field("outcome")) == "decline",
            is_live=texts(field("mode")) == "live",
            is_complete=np.array(field("history_complete"), bool),
            propensities=np.array(field("propensity"), np.float64),
            has_features=np.fromiter(with_features, bool, len(decided_us)),
        )

    def __len__(self) -> int:
        return len(self.events)

    @property
    def stopped(self) -> Mask:
        """The live declines. A shadow decline stops nothing, so a label can still come."""
        return self.declined & self.is_live

    def label_states(self, flow: Flow, labels: Sequence[LabelReport], matured: Mask) -> Integers:
        """Each event's final state (`GOOD`, `BAD` or `UNKNOWN`), given these events' labels."""
        row_of = {event_id: row for row, event_id in enumerate(self.events.ids)}
        rows = (row_of[label.event_id] for label in labels)
        versions = label_versions(flow, labels, rows, self.times_us, self.stopped)
        return versions.states(matured, np.inf)

    def take(self, rows: Integers) -> "LoggedDecisions":
        return LoggedDecisions(self.events.take(rows), *(array[rows] for array in self._arrays))

    def in_time_order(self) -> "LoggedDecisions":
        return self.take(np.argsort(self.times_us, kind="stable"))

    @staticmethod
    def concatenate(parts: Sequence["LoggedDecisions"]) -> "LoggedDecisions":
        arrays = map(np.concatenate, zip(*(part._arrays for part in parts), strict=True))
        return LoggedDecisions(Events.concatenate([part.events for part in parts]), *arrays)

    @property
    def _arrays(self) -> list[Any]:
        return [getattr(self, name) for name in _ARRAYS]


_ARRAYS = [field.name for field in fields(LoggedDecisions)[1:]]


def label_versions(
    flow: Flow, labels: Sequence[LabelReport], rows: Iterable[int], times_us: Numbers, stopped: Mask
) -> LabelVersions:
    """All that is known about some events: which were declined, and the labels of those `rows`."""
    declines = LabelVersions.declines(np.flatnonzero(stopped), times_us)
    reported = versions_of_reports(flow.labelling, labels, rows, times_us)
    return LabelVersions.concatenate([declines, reported])


def _seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()


def variable_kinds(flow: Flow, computed: bool) -> dict[str, Kind]:
    """The kinds of a record's features, or of its event's fields."""
    return {n: own.kind for n, own in flow.variables.items() if (n in flow.computed) == computed}


def _is_number(kind: Kind) -> bool:
    """Whether records have values of this kind as numbers."""
    return not kind.is_text and kind is not Kind.TIME


def value_columns(rows: Sequence[Row], kinds: dict[str, Kind]) -> dict[str, Column]:
    """Turns rows into columns: all numbers in one pass, unless a row lacks one or has a text."""
    is_named = not rows or isinstance(rows[0], dict)
    keys = {name: name if is_named else place for place, name in enumerate(kinds)}
    names = [name for name, kind in kinds.items() if _is_number(kind)]
    columns: dict[str, Column] = {}
    if len(names) > 1:
        with suppress(KeyError, ValueError):
            values = chain.from_iterable(map(itemgetter(*map(keys.get, names)), rows))
            numbers = np.fromiter(values, np.float64, len(rows) * len(names))
            columns.update(zip(names, numbers.reshape(-1, len(names)).T.copy(), strict=True))
    for name in kinds.keys() - columns.keys():
        pick = methodcaller("get", name) if is_named else itemgetter(keys[name])
        columns[name] = _value_column(list(map(pick, rows)), kinds[name])
    return columns


def _value_column(values: list[Value], kind: Kind) -> Column:
    try:
        return as_column(values, kind)
    except InputError:  # A value from before the field's type was changed counts as missing.
        return np.array([None if isinstance(v, str) else v for v in values], np.float64)
