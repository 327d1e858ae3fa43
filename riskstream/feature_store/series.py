"""What a batch of events adds to one series: an entity and a value for each event."""

from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np

from riskstream.columns import Integers, Numbers, is_missing, number_distinct
from riskstream.project.model import Series
from riskstream.readers.events import Events

_TEXT_BYTES = 6
"""A float holds these exactly. Two of 1,000 texts share a hash once in 500 million windows."""


@dataclass(frozen=True)
class Entries:
    rows: Integers
    """The events that have the entity, grouped by it, each group in order of arrival."""
    entity: Integers
    """Each one's entity, as a place in `names`."""
    names: list[Any]
    value: Numbers


def entries_of(series: Series, events: Events) -> Entries:
    parts = [events.columns[name] for name in series.by]
    rows = np.flatnonzero(~np.logical_or.reduce([is_missing(part) for part in parts]))
    keys = [part[rows].tolist() for part in parts]
    entity, names = number_distinct(keys[0] if len(keys) == 1 else list(zip(*keys, strict=True)))
    # Narrow integers get numpy's radix sort.
    order = np.argsort(entity.astype(np.min_scalar_type(len(names))), kind="stable")
    return Entries(rows[order], entity[order], names, _values(series, events)[rows[order]])


def _values(series: Series, events: Events) -> Numbers:
    column = events.columns[series.of] if series.of else np.ones(len(events))
    if column.dtype == object:
        places, distinct = number_distinct(column.tolist())
        column = np.array([_text_as_number(text) for text in distinct], np.float64)[places]
    if series.where:
        column = np.where(series.where.evaluate(events.columns, len(events)) == 1, column, np.nan)
    return column


def _text_as_number(text: str | None) -> float:
    if text is None:
        return np.nan
    return int.from_bytes(blake2b(text.encode(), digest_size=_TEXT_BYTES).digest())
