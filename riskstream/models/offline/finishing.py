"""The features of past events that come after their windows, and the warnings about those."""

from collections import Counter
from collections.abc import Mapping

from riskstream.core.columns import Numbers
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.events import FAILED, Events
from riskstream.core.runtime.telemetry import warn
from riskstream.feature_store.enricher import Enricher
from riskstream.models.offline.past_lists import later_entries, managed_lists, with_list_times


class FeatureFinisher:
    """Finishes the features of a history that begins at `first_us`, at once or in parts.

    Managed lists are read as they were at each event's time, or else as they are now.
    """

    def __init__(
        self, project: Project, flow: Flow, first_us: float, lists_as_of_events: bool
    ) -> None:
        self._project, self._flow, self._first_us = project, flow, first_us
        self._past_lists = managed_lists(project, flow) if lists_as_of_events else []
        self._later_entries = Counter[str]()
        self._failures = Counter[str]()
        self._first_causes: dict[str, str] = {}

    def finished(self, events: Events, windows: Mapping[str, Numbers]) -> Events:
        """The events with their windows, and with all that depends on those."""
        if self._past_lists and "time" in events.columns:
            events = with_list_times(self._flow, events, self._first_us)
        return Enricher(self._project, self._flow, {}).after_windows(events, windows)

    def tally(self, events: Events) -> None:
        """Counts finished events for `report`."""
        self._later_entries += later_entries(self._project, self._flow, events)
        for name in self._flow.features:
            if causes := list(filter(None, events.columns.get(FAILED + name, ()))):
                self._failures[name] += len(causes)
                self._first_causes.setdefault(name, causes[0])

    def report(self) -> None:
        flow = self._flow
        if self._past_lists and "time" not in flow.fields:
            warn(f"the flow has no time, so {', '.join(self._past_lists)} is read as it is now")
        for lookup in flow.lookups:
            if later := self._later_entries[lookup.text]:
                warn(
                    f"{later:,} event(s) match an entry of {lookup.list_name} that is later than "
                    "they are, so it does not count for them; to date entries back, add them with "
                    "--since"
                )
        for name in flow.features:
            if count := self._failures[name]:
                warn(f"{name} is missing for {count:,} event(s), as {self._first_causes[name]}")
