"""A history's rows as Arrow tables, which can be spilled, and back."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskstream.core.columns import Column, Integers
from riskstream.core.readers.events import Events
from riskstream.core.readers.history import LabelledHistory
from riskstream.core.readers.labels import LabelVersions

ID, LINE, VERSIONS, ROW = "<id>", "<line>", "<versions>", "<row>"
"""`ROW` is an event's place in the whole history."""
WRITTEN, READ = "<written>", "<read>"
"""The hashes of the entity that an event is counted for, and of the one whose windows it reads."""
_NOT_OF_EVENTS = frozenset((ID, LINE, VERSIONS, ROW, WRITTEN, READ))
_OF_VERSIONS = ("known_us", "state", "rank")


def hashes(values: Sequence[object]) -> Integers:
    """A number for each value, never -1. Equal values have the same one, within this process."""
    return np.fromiter(map(hash, values), np.int64, len(values))


def column_of(table: pa.Table, name: str) -> Column:
    column: Column = np.require(table[name].to_numpy(), requirements="W")
    return column


def events_table(events: Events, lines: Integers) -> pa.Table:
    columns = {
        name: pa.array(column, pa.large_string() if column.dtype == object else None)
        for name, column in events.columns.items()
    }
    return pa.table({ID: pa.array(events.ids, pa.large_string()), LINE: lines, **columns})


def events_in(table: pa.Table) -> Events:
    """A table's events. If it has no ids, they are empty."""
    names = [name for name in table.column_names if name not in _NOT_OF_EVENTS]
    ids = table[ID].to_numpy().tolist() if ID in table.column_names else [""] * len(table)
    return Events(ids, {name: column_of(table, name) for name in names})


def with_versions(table: pa.Table, versions: LabelVersions) -> pa.Table:
    """The table with each event's label versions in its own row, in their order of arrival."""
    own = versions.take(np.argsort(versions.event, kind="stable"))
    offsets = np.searchsorted(own.event, np.arange(len(table) + 1)).astype(np.int32)
    items = pa.StructArray.from_arrays([getattr(own, n) for n in _OF_VERSIONS], _OF_VERSIONS)
    return table.append_column(VERSIONS, pa.ListArray.from_arrays(offsets, items))


def history_in(table: pa.Table, names: Collection[str] | None = None) -> LabelledHistory:
    """The events and labels of a table that has its versions. With `names`, only those columns."""
    lists = table[VERSIONS].combine_chunks()
    event = np.repeat(np.arange(len(table)), pc.list_value_length(lists).to_numpy())
    versions = LabelVersions(event, *(own.to_numpy() for own in lists.flatten().flatten()))
    events = events_in(table if names is None else only(table, names))
    return LabelledHistory(events, versions, True, np.zeros(len(table), bool))


def only(table: pa.Table, names: Collection[str | None]) -> pa.Table:
    """Those of the named columns that the table has."""
    return table.select([name for name in table.column_names if name in names])


def places_in_time(table: pa.Table) -> Column:
    """Numbers that sort as a history does. Complex ones sort by their real part first."""
    times_us = column_of(table, "time") if "time" in table.column_names else 0
    return times_us + 1j * column_of(table, LINE)


def in_time_order(table: pa.Table) -> pa.Table:
    return table.take(np.argsort(places_in_time(table), kind="stable"))
