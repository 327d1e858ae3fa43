"""A batch of events, held as columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b

import msgspec
import numpy as np

from riskstream.core.columns import Column, Columns, Integers, Mask, is_missing
from riskstream.core.expressions.expression import Kind
from riskstream.core.project.model import Flow, Variable
from riskstream.core.records import Value
from riskstream.core.times import format_times

AS_SENT = "<as sent> "
"""The prefix of the column that keeps a field's original values once they have been changed."""
FAILED = "<failed> "
"""The prefix of the column that says how a plugin's function failed in computing a feature."""
_ROWS_TO_LEARN_FROM = 20


@dataclass(frozen=True)
class Events:
    """A batch of events: their ids, and a column for each field and computed feature."""

    ids: list[str]
    columns: Columns
    _digests: list[bytes] = field(default_factory=list, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def digests(self) -> list[bytes]:
        """Sixteen bytes that stand for each id in Redis, however long the id is."""
        if not self._digests:
            self._digests.extend(blake2b(i.encode(), digest_size=16).digest() for i in self.ids)
        return self._digests

    def take(self, rows: Sequence[int] | Integers) -> "Events":
        """The events at these rows, in this order."""
        rows = np.asarray(rows, np.int64)
        places = rows.tolist()
        if len(places) == len(self) and places == list(range(len(self))):
            return self
        return Events(
            list(map(self.ids.__getitem__, places)),
            {name: column[rows] for name, column in self.columns.items()},
            list(map(self._digests.__getitem__, places)) if self._digests else [],
        )

    def with_columns(self, more: Columns) -> "Events":
        return Events(self.ids, {**self.columns, **more}, self._digests)

    @property
    def as_sent(self) -> Columns:
        """The columns with each field as its producer sent it, before any conversion."""
        kept = {
            n.removeprefix(AS_SENT): c for n, c in self.columns.items() if n.startswith(AS_SENT)
        }
        return {**self.columns, **kept} if kept else self.columns

    @staticmethod
    def concatenate(parts: Sequence["Events"]) -> "Events":
        """The parts' events. A column for a list's look-ups is kept only if all of them have it."""
        names = [n for n in parts[0].columns if n[0] != "<" or all(n in p.columns for p in parts)]
        columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in names}
        return Events([event_id for part in parts for event_id in part.ids], columns)


def customers_of(flow: Flow, events: Events) -> list[str]:
    """Each event's card or applicant. An event without one stands for itself."""
    if flow.partition_field is None:
        return events.ids
    customers = events.columns[flow.partition_field]
    return [customer or id_ for customer, id_ in zip(customers, events.ids, strict=True)]


def is_left_out(columns: Columns, name: str) -> Mask:
    """Which events have no value for a field. A special code is a value."""
    code = columns.get(f"{name}_special")
    return is_missing(columns[name]) & (True if code is None else is_missing(code))


def complete_fields(columns: Columns, names: Iterable[str]) -> list[str]:
    """The fields that these events lack too seldom for a model to learn what that means."""
    return [n for n in names if n in columns and is_too_rare(is_left_out(columns, n))]


def is_too_rare(rows: Mask) -> bool:
    """Whether these are too few events to learn from: fewer than 20, and under 1% of all."""
    return bool(rows.sum() < min(_ROWS_TO_LEARN_FROM, len(rows) / 100))


def as_values(column: Column, kind: Kind) -> Sequence[Value]:
    """A column as the values of a record. NaN stays, since it is encoded as null."""
    if kind is Kind.TIME:
        return format_times(column)
    values: list[Value] = column.tolist()
    if kind is Kind.TRUTH:
        return [None if value != value else value == 1 for value in values]
    return values


def as_rows(
    columns: Columns, names: Sequence[str], variables: Mapping[str, Variable], size: int
) -> list[tuple[Value, ...]]:
    """These columns as one tuple of a record's values for each of `size` events."""
    values = [as_values(columns[name], variables[name].kind) for name in names]
    return list(zip(*values, strict=True)) if names else [()] * size


def fingerprints(events: Events, names: Sequence[str]) -> list[bytes]:
    """Eight bytes per event that differ when any of these fields does."""
    sent = events.as_sent
    rows = zip(events.ids, *(sent[name].tolist() for name in sorted(names)), strict=True)
    return [blake2b(row, digest_size=8).digest() for row in map(msgspec.json.encode, rows)]
