"""Reading managed lists as they were at each event's time, so that nothing is known too early."""

import numpy as np

from riskstream.core.lists.typed_list import LIST_TIME, as_of_columns
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.events import Events
from riskstream.core.runtime.telemetry import warn


def with_list_times(project: Project, flow: Flow, events: Events) -> Events:
    """The events, with the columns that have them looked up as of their own times."""
    lookups = (own for arm in flow.arms for own in arm.lookups)
    if not (
        names := {own.list_name for own in lookups if project.typed_lists[own.list_name].managed}
    ):
        return events
    if "time" not in events.columns:
        warn(f"the flow has no time, so {', '.join(sorted(names))} is read as it is now")
        return events
    return events.with_columns(as_of_columns(flow.name, events.columns["time"]))


def warn_of_later_entries(project: Project, flow: Flow, events: Events) -> None:
    """Says how many events match an entry now that they did not match at their time."""
    if LIST_TIME not in events.columns:
        return
    now = {name: column for name, column in events.columns.items() if name != LIST_TIME}
    for lookup in (own for own in flow.lookups if project.typed_lists[own.list_name].managed):
        rows = np.flatnonzero(lookup.matches(now, len(events)))
        if later := (lookup.matches(events.take(rows).columns, len(rows)) == "").sum():
            warn(
                f"{later:,} event(s) match an entry of {lookup.list_name} that is later than they "
                "are, so it does not count for them; to date entries back, add them with --since"
            )
