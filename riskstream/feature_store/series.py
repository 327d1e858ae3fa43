"""What some events add to one series: rows, each with an entity and a value.

Usually an event is one row, which is counted and also asks for its windows. An event that reads
another log than its own asks there with a probe: a row with no value, which counts for nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import compress
from typing import Any

import numpy as np

from riskstream.core.columns import Column, Integers, Mask, Numbers, factorize
from riskstream.core.project.windows import Series
from riskstream.core.readers.events import Events
from riskstream.core.records import OUTCOMES

_TEXT_BYTES = 6
"""A float holds these exactly. Two of 1,000 texts share a hash once in 500 million windows."""


@dataclass(frozen=True)
class SeriesRows:
    """Rows of one series. Those of one entity are in order of arrival."""

    event: Integers
    """Each row's event, as its place in its batch."""
    entity: Integers
    """Each row's entity, as a place in `names`, or -1 if it has none."""
    names: list[Any]
    value: Numbers
    is_probe: Mask | None = None
    """None if there are no probes, and every row asks."""

    @property
    def asking(self) -> Integers:
        """The event that each row asks for, or -1."""
        return self.event if self.is_probe is None else np.where(self.is_probe, self.event, -1)

    def by_entity(self) -> "SeriesRows":
        """The rows that have an entity, grouped by it."""
        if len(self.names) == len(self.entity):  # Each row has an entity of its own.
            return self
        rows = np.argsort(self.entity, kind="stable")[np.count_nonzero(self.entity < 0) :]
        is_probe = None if self.is_probe is None else self.is_probe[rows]
        return SeriesRows(
            self.event[rows], self.entity[rows], self.names, self.value[rows], is_probe
        )

    def values_given(self, series: Series, outcomes: Integers) -> Numbers:
        """The rows' values if the batch's events have these outcomes."""
        if not series.only:
            return self.value
        return np.where(outcomes[self.event] == OUTCOMES.index(series.only), self.value, np.nan)


def written_rows(series: Series, events: Events) -> SeriesRows:
    """The rows with which events of the series' source are counted."""
    entity, names = entities_in([events.columns[name] for name in series.by])
    return SeriesRows(np.arange(len(events)), entity, names, values_of(series, events))


def rows_of(series: Series, events: Events, source: Events | None = None) -> SeriesRows:
    """The rows of a flow's events in one of its own series.

    For a series over another source these are only probes, after the rows of `source` if given.
    """
    if not series.is_joined:
        return written_rows(series, events)
    counted = source if series.source else events
    size, written = len(events), len(counted or ())
    columns = [events.columns[name] for name in series.key]
    value = np.full(size, np.nan)
    if counted:
        pairs = zip(series.by, columns, strict=True)
        columns = [np.concatenate([counted.columns[name], own]) for name, own in pairs]
        value = np.concatenate([values_of(series, counted), value])
    event = np.concatenate([np.arange(written), np.arange(size)])
    is_probe = np.arange(len(event)) >= written
    order = np.arange(len(event))
    if not series.source:  # An event's own outcome is not known when it asks.
        order = np.lexsort((~is_probe if series.only else is_probe, event))
    entity, names = entities_in([column[order] for column in columns])
    return SeriesRows(event[order], entity, names, value[order], is_probe[order])


def entities_in(columns: Sequence[Column]) -> tuple[Integers, list[Any]]:
    """Each row's entity as a place among the names, or -1 if it has none; and those names."""
    parts = [column.tolist() for column in columns]
    entity, names = factorize(parts[0] if len(parts) == 1 else list(zip(*parts, strict=True)))
    if not any(None in part for part in parts):
        return entity, names
    is_whole = [name is not None if len(parts) == 1 else None not in name for name in names]
    return np.where(is_whole, np.cumsum(is_whole) - 1, -1)[entity], list(compress(names, is_whole))


def values_of(series: Series, events: Events) -> Numbers:
    """Each event's value in the series. NaN where it has none, or `where` leaves it out."""
    column = as_numbers(events.columns[series.of]) if series.of else np.ones(len(events))
    if series.where:
        column = np.where(series.where.evaluate(events.columns, len(events)) == 1, column, np.nan)
    return column


def lone_value(series: Series, event: Events) -> float:
    """What `values_of` gives for a single event."""
    value = event.columns[series.of].item() if series.of else 1.0
    if series.where and series.where.evaluate(event.columns, 1)[0] != 1:
        return np.nan
    return _text_as_number(value) if value is None or isinstance(value, str) else value


def as_numbers(column: Column) -> Numbers:
    """A column as a log holds it: text is hashed."""
    if column.dtype != object:
        return column
    places, distinct = factorize(column.tolist())
    return np.array([_text_as_number(text) for text in distinct], np.float64)[places]


def _text_as_number(text: str | None) -> float:
    if text is None:
        return np.nan
    return int.from_bytes(blake2b(text.encode(), digest_size=_TEXT_BYTES).digest())
