"""What rules add to managed lists, and how the later events of a batch or a file come to see it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from riskstream.core.columns import Columns, Numbers, Texts
from riskstream.core.expressions.list_tests import ALSO_LISTED, GROUP
from riskstream.core.lists.store import EXTEND, NEVER, ListChange
from riskstream.core.lists.typed_list import managed_lists, rule_author
from riskstream.core.lists.types import ListType, Values, shape_of
from riskstream.core.project.model import Flow, Project
from riskstream.core.records import ListAddition
from riskstream.core.times import SECOND
from riskstream.decisions.ledger.entries import LedgerEntry

_WORTH_EXTENDING = 0.01
"""An entry is extended once this share of its time has passed, so a burst writes it only once."""
Additions = Mapping[int, Sequence[ListAddition]]
"""By row."""


def wanted_additions(
    project: Project, flow: Flow, columns: Columns, fired: Mapping[int, Sequence[int]]
) -> dict[int, list[ListAddition]]:
    """What the live rules that fired would add, whether or not the lists have it already."""
    wanted: dict[int, list[ListAddition]] = {}
    if flow.mode == "shadow" or not flow.added_lists:
        return wanted
    for row, places in fired.items():
        for rule in (flow.rules[place] for place in places if not flow.rules[place].shadow):
            for own in rule.adds:
                event = {name: columns[name][row : row + 1] for name in own.value.names}
                (value,) = own.value.evaluate(event, 1)
                type_ = project.typed_lists[own.list_name].type
                key = value and type_.key_to_add(value, own.gives_patterns)
                seconds = own.for_us and own.for_us / SECOND
                wanted.setdefault(row, []).append(
                    ListAddition(own.list_name, key, rule.name, seconds)
                )
    return wanted


def extends(addition: ListAddition, time_us: float, listed_until_us: float) -> bool:
    """Whether an addition at that time would keep an entry in its list noticeably longer."""
    if addition.seconds is None:
        return not listed_until_us >= NEVER
    return not listed_until_us >= time_us + (1 - _WORTH_EXTENDING) * addition.seconds * SECOND


def _end_us(addition: ListAddition, time_us: float) -> int:
    return NEVER if addition.seconds is None else int(time_us + addition.seconds * SECOND)


def change_of(flow: str, event_id: str, decided_us: int, addition: ListAddition) -> ListChange:
    """A decision's addition as a change of its list. Whoever makes it gets the same."""
    times_us = decided_us, decided_us, _end_us(addition, decided_us)
    by, note = rule_author(flow, addition.rule), f"{flow}:{event_id}"
    key = str(addition.entry)
    return ListChange(key, shape_of(key), EXTEND, *times_us, by, "", note)


def drop_needless_additions(project: Project, entries: Iterable[LedgerEntry]) -> None:
    """Takes the additions that would change nothing out of a live batch's decisions."""
    ends_us: dict[tuple[str, str], float] = {}
    for entry in entries:
        wanted, entry.added = entry.added or (), None
        for own in wanted:
            if own.entry:
                if (key := (own.list, own.entry)) not in ends_us:
                    (ends_us[key],) = project.typed_lists[own.list].members.listed_until(
                        [own.entry]
                    )
                if not extends(own, entry.decided_us, ends_us[key]):
                    continue
                ends_us[key] = _end_us(own, entry.decided_us)
            entry.added = [*(entry.added or ()), own]


def extend_lists(project: Project, flow: Flow, decided: Iterable[tuple[str, LedgerEntry]]) -> None:
    """Puts these events' additions into this process's lists, to be stored in the background."""
    changes: dict[str, list[ListChange]] = defaultdict(list)
    for event_id, entry in decided:
        for own in (own for own in entry.added or () if own.entry):
            changes[own.list].append(change_of(flow.name, event_id, entry.decided_us, own))
    for name, own_changes in changes.items():
        managed_lists(project.typed_lists)[name].extend_soon(own_changes)


class _MatchingRows:
    """Finds the rows of one look-up whose values match an entry."""

    def __init__(self, type_: ListType, values: Values, groups: Values) -> None:
        self._type, self._values, self._groups = type_, values, groups
        self._by_shape: dict[int, dict[str | None, list[int]]] = {}

    def of(self, key: str) -> list[int]:
        shape = shape_of(key)
        if shape not in self._by_shape:
            *_, keys = self._type.probes(self._values, self._groups, {shape} - {0})
            self._by_shape[shape] = defaultdict(list)
            for row, own in enumerate(keys):
                self._by_shape[shape][own].append(row)
        return self._by_shape[shape].get(key, [])


class AddedEntries:
    """Finds the events whose values a rule has added for an earlier one. Events come in order."""

    def __init__(self, project: Project, flow: Flow, columns: Columns, times_us: Numbers) -> None:
        self._times_us = times_us
        self._rows: dict[str, tuple[str, _MatchingRows]] = {}
        """For each look-up's column, its list and its rows."""
        for lookup in flow.added_lookups:
            values = lookup.values(columns, len(times_us)).tolist()
            groups = columns.get(f"{GROUP}{lookup.variable}", np.full(len(values), None)).tolist()
            rows = _MatchingRows(project.typed_lists[lookup.list_name].type, values, groups)
            self._rows[ALSO_LISTED + lookup.text] = lookup.list_name, rows

    def columns(self, additions: Additions) -> dict[str, Texts]:
        """For each look-up, the entry that each event matches because of the additions."""
        periods = self._periods(additions)
        columns = {}
        for name, (list_name, matching) in self._rows.items():
            columns[name] = found = np.full(len(self._times_us), None)
            for key, (adders, ends_us) in periods.get(list_name, {}).items():
                rows = np.array(matching.of(key), np.int64)
                ends = np.array([-math.inf, *ends_us])[np.searchsorted(adders, rows)]
                found[rows[self._times_us[rows] < ends]] = key
        return columns

    def _periods(self, additions: Additions) -> dict[str, dict[str, tuple[list[int], list[int]]]]:
        """By list and key, the rows that added or extended an entry, and until when each did."""
        periods: dict[str, dict[str, tuple[list[int], list[int]]]] = defaultdict(dict)
        for row in sorted(additions):
            time_us = self._times_us[row]
            for own in (own for own in additions[row] if own.entry):
                adders, ends_us = periods[own.list].setdefault(str(own.entry), ([], []))
                if not ends_us or extends(own, time_us, ends_us[-1]):
                    adders.append(row)
                    ends_us.append(_end_us(own, time_us))
        return periods
