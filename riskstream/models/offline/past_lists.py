"""Reading managed lists as they were at each event's time, so that nothing is known too early."""

from collections import Counter

import numpy as np

from riskstream.core.lists.typed_list import LIST_TIME, as_of_columns
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.events import Events


def managed_lists(project: Project, flow: Flow) -> list[str]:
    """The names of the managed lists that the flow reads, in either arm."""
    names = {own.list_name for arm in flow.arms for own in arm.lookups}
    return sorted(name for name in names if project.typed_lists[name].managed)


def with_list_times(flow: Flow, events: Events, first_us: float) -> Events:
    """The events, with the columns that have them looked up as of their own times.

    They are some or all of a history that begins at `first_us`.
    """
    columns = as_of_columns(flow.name, np.append(events.columns["time"], first_us))
    return events.with_columns({name: column[:-1] for name, column in columns.items()})


def later_entries(project: Project, flow: Flow, events: Events) -> Counter[str]:
    """By look-up, how many events match an entry now that they did not match at their time."""
    counts = Counter[str]()
    if LIST_TIME not in events.columns:
        return counts
    now = {name: column for name, column in events.columns.items() if name != LIST_TIME}
    for lookup in (own for own in flow.lookups if project.typed_lists[own.list_name].managed):
        rows = np.flatnonzero(lookup.matches(now, len(events)))
        counts[lookup.text] = int(
            (lookup.matches(events.take(rows).columns, len(rows)) == "").sum()
        )
    return counts
