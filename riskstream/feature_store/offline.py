"""The offline store: computes windows over a whole history in memory, with no service."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from riskstream.core.columns import Column, Integers, Numbers
from riskstream.core.project.model import Flow
from riskstream.core.project.windows import Series, Window
from riskstream.core.readers.events import Events
from riskstream.core.readers.labels import NO_MARKS, LabelMarks
from riskstream.core.readers.related import DECIDED, RelatedHistory
from riskstream.core.runtime.telemetry import Advance, progress
from riskstream.feature_store.aggregator import aggregate
from riskstream.feature_store.askers import Askers
from riskstream.feature_store.series import rows_of
from riskstream.feature_store.versions import DecidedValue, Version, versions_of
from riskstream.feature_store.window_log import MAX_ENTITIES, STRIDE, WindowLog

_ROWS_AT_ONCE = 30_000
"""Small enough for the working arrays to stay in the processor's cache."""
_UNRELATED = RelatedHistory()


@dataclass(frozen=True)
class _Rows:
    """All of one series' rows, in order of arrival."""

    entity: Integers
    times_us: Numbers
    value: Numbers
    asking: Integers
    """The event that each row asks for, or -1."""
    marks: LabelMarks


def offline_windows(
    flow: Flow, events: Events, marks: LabelMarks = NO_MARKS, related: RelatedHistory = _UNRELATED
) -> dict[str, Numbers]:
    """Each event's windows as Redis would give them, had the events arrived in this order.

    Another source's events arrive by their time, before the flow's own of the same moment. The
    events have the outcomes in the column `DECIDED`. Without it, they were approved.
    """
    results: dict[str, Numbers] = {}
    with progress("Computing windows", len(events) * len(flow.windows)) as advance:
        for windows in flow.windows.values():
            results |= series_windows(windows, events, marks, related, advance)
    return results


def series_windows(
    windows: Sequence[Window],
    events: Events,
    marks: LabelMarks,
    related: RelatedHistory,
    advance: Advance = lambda _: None,
) -> dict[str, Numbers]:
    """What `offline_windows` gives for some windows of one series."""
    rows = _rows(windows[0].series, events, marks, related)
    askers = Askers.of(windows, events)
    # An event's values lie side by side, so that storing them is one trip to memory. The last
    # line takes the values of the rows that do not ask.
    table = np.empty((len(events) + 1, len(windows)))
    table[rows.asking[rows.entity < 0]] = np.nan
    whole_rows = table.view(np.dtype((np.void, table.strides[0] or 8))).reshape(-1)
    for own, own_marks in _parts(rows.entity, rows.marks):
        log = _log(
            rows.entity[own], rows.times_us[own].astype(np.int64), rows.value[own], own_marks
        )
        asking = rows.asking[own[log.arrival]]
        block = np.column_stack(list(aggregate(log, windows, askers.take(asking)).values()))
        whole_rows[asking] = block.view(whole_rows.dtype)[:, 0]
        advance(int(np.count_nonzero(asking >= 0)))
    askers.blank_unknown(table[:-1])
    return {window.name: table[:-1, place] for place, window in enumerate(windows)}


def _rows(series: Series, events: Events, marks: LabelMarks, related: RelatedHistory) -> _Rows:
    counted, marks = related.sources[series.source] if series.source else (events, marks)
    rows = rows_of(series, events, counted)
    times_us, written = events.columns["time"], np.arange(len(events))
    if series.source:
        times_us = np.concatenate([counted.columns["time"], times_us])
    elif rows.is_probe is not None:
        times_us, written = times_us[rows.event], np.flatnonzero(~rows.is_probe)
        marks = replace(marks, event=written[marks.event])
    if not series.is_deferred:
        return _Rows(rows.entity, times_us, rows.value, rows.asking, marks)
    outcomes = events.columns.get(DECIDED, np.zeros(len(events), np.int64))
    decided = _Rows(
        rows.entity, times_us, rows.values_given(series, outcomes), rows.asking, NO_MARKS
    )
    amounts = events.columns.get("amount", np.full(len(events), np.nan))
    revised = []
    for event, id_ in enumerate(events.ids if related.revisions else ()):
        if revisions := related.revisions.get(id_):
            row = int(written[event])
            numbers = times_us[row], outcomes[event], amounts[event], rows.value[row]
            own = DecidedValue(*(number.item() for number in numbers))
            revised.append((row, versions_of(series, own, revisions)))
    return _with_versions(decided, revised) if revised else decided


def _with_versions(rows: _Rows, revised: Sequence[tuple[int, list[Version]]]) -> _Rows:
    """Adds a row for each later version of some rows. It arrives when it becomes known."""
    size = len(rows.entity)
    origins = list[int]()
    values, known_us, marks = [], [], []
    for row, (first, *later) in revised:
        time_us = rows.times_us[row]
        marks += [(row, *mark) for mark in first.marks(time_us)]
        for version in (own for own in later if not math.isnan(own.value)):
            marks += [(size + len(origins), *mark) for mark in version.marks(time_us)]
            origins.append(row)
            values.append(version.value)
            known_us.append(version.from_us)
    added = np.array(origins, np.int64)
    arrival = np.searchsorted(np.maximum.accumulate(rows.times_us), known_us)
    order = np.argsort(
        np.append(np.arange(size), np.maximum(arrival, added + 1) - 0.5), kind="stable"
    )
    origin = np.append(np.arange(size), added)[order]
    marked, since_us, states = np.array(marks).reshape(-1, 3).T
    found = LabelMarks(marked.astype(np.int64), since_us, states.astype(np.int64))
    return _Rows(
        rows.entity[origin],
        rows.times_us[origin],
        np.append(rows.value, values)[order],
        np.append(rows.asking, np.full(len(added), -1))[order],
        found.of_events(order, len(order)),
    )


def _parts(entity: Integers, marks: LabelMarks) -> Iterator[tuple[Integers, LabelMarks]]:
    """The rows of a few whole entities at a time, in order of arrival, with their marks.

    Sorting all rows by entity would jump all over memory. Dealing them into parts is one pass.
    """
    sizes = np.bincount(entity + 1)[1:]
    by_rows = (np.cumsum(sizes) - sizes) // _ROWS_AT_ONCE
    by_entities = np.arange(len(sizes)) // MAX_ENTITIES
    starts = np.diff(by_rows + by_entities, prepend=-1) > 0
    # Part 0 is the rows with no entity. Narrow integers get numpy's radix sort.
    part = np.append(np.cumsum(starts), 0).astype(np.min_scalar_type(starts.sum()))[entity]
    count = int(starts.sum()) + 1
    for rows, marked in zip(_dealt(part, count), _dealt(part[marks.event], count), strict=True):
        own = marks.take(marked)
        yield rows, replace(own, event=np.searchsorted(rows, own.event))


def _dealt(part: Column, count: int) -> list[Integers]:
    """For each part but the 0th, the places that belong to it, in order."""
    ends = np.cumsum(np.bincount(part, minlength=count))
    return np.split(np.argsort(part, kind="stable"), ends[:-1])[1:]


def _log(entity: Integers, times_us: Integers, value: Numbers, marks: LabelMarks) -> WindowLog:
    entity = entity - entity.min()
    key = entity * STRIDE + times_us
    order = np.argsort(entity.astype(np.uint16), kind="stable")
    order = order[np.argsort(key[order], kind="stable")]  # Quick, as it is nearly in order.
    asking = np.arange(len(key))
    return WindowLog(key[order], order, value[order], asking, marks.of_events(order, len(key)))
