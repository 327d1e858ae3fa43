"""Putting a large file's events in time order, each once and with its labels, on disk."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from riskstream.core.columns import Column, Integers
from riskstream.core.project.model import Flow
from riskstream.core.readers.files.spill import Piles
from riskstream.core.readers.history import HistoryReader, Part
from riskstream.core.readers.label_reports import LabelReport, join_reports
from riskstream.core.runtime.telemetry import progress
from riskstream.models.offline.history import with_file_outcomes
from riskstream.models.offline.spilled.tables import (
    ID,
    LINE,
    ROW,
    VERSIONS,
    column_of,
    events_in,
    events_table,
    hashes,
    history_in,
    in_time_order,
    places_in_time,
    with_versions,
)

_SAMPLES_A_SLAB = 400
"""With so many, slabs differ in size by about 5%."""
_HASH = "<hash>"


@dataclass(frozen=True)
class SpilledHistory:
    """A history on disk, in slabs: runs of consecutive events that each fit in memory."""

    flow: Flow
    slabs: Piles
    starts: Integers
    """The row at which each slab begins, and then the number of events."""
    first_us: float
    last_us: float
    group_rows: int
    """About how many rows are worked on at once."""

    def __len__(self) -> int:
        return int(self.starts[-1])

    def rows_of(self, slab: int) -> slice:
        return slice(self.starts[slab], self.starts[slab + 1])

    def slabs_of(self, rows: Integers) -> Integers:
        return np.searchsorted(self.starts, rows, side="right") - 1


def spill_history(
    flow: Flow,
    reader: HistoryReader,
    parts: Iterable[Part],
    reports: Sequence[LabelReport],
    reports_name: str,
    group_rows: int,
) -> SpilledHistory:
    """What `reader.whole` and `join_reports` give, on disk. The caller closes its slabs."""
    with closing(Piles()) as by_time:
        with closing(Piles()) as by_id:
            edges = _deal_by_id(parts, by_id, group_rows)
            tables = _without_repeats(flow, reader, by_id)
            for table in _with_reports(flow, tables, reports, reports_name) if reports else tables:
                by_time.deal(table, np.searchsorted(edges, places_in_time(table)))
        return _sorted(flow, by_time, group_rows)


def _deal_by_id(parts: Iterable[Part], by_id: Piles, group_rows: int) -> Column:
    """Deals all rows of an id into one pile. Returns the places in time that divide the slabs."""
    random = np.random.default_rng(0)
    step = min(_SAMPLES_A_SLAB, group_rows)
    samples = []
    size = 0
    with closing(Piles()) as unsorted:  # How many piles it takes is known only at the file's end.
        for events, lines in parts:
            table = events_table(events, lines)
            samples.append(places_in_time(table)[random.random(len(table)) < step / group_rows])
            unsorted.add(0, table.append_column(_HASH, pa.array(hashes(events.ids))))
            size += len(table)
        for table in unsorted.tables(0):
            by_id.deal(table.drop_columns(_HASH), column_of(table, _HASH) % -(-size // group_rows))
    return np.sort(np.concatenate(samples))[step::step]


def _without_repeats(flow: Flow, reader: HistoryReader, by_id: Piles) -> Iterator[pa.Table]:
    def unique(table: pa.Table) -> pa.Table:
        history = reader.without_repeats(events_in(table), column_of(table, LINE))
        history = with_file_outcomes(flow, history)
        assert history.lines is not None
        return with_versions(events_table(history.events, history.lines), history.versions)

    with progress("Sorting", len(by_id.numbers)) as advance:
        for pile in by_id.numbers:
            yield unique(by_id.whole(pile))
            advance(1)
    reader.report()


def _with_reports(
    flow: Flow, tables: Iterable[pa.Table], reports: Sequence[LabelReport], name: str
) -> Iterator[pa.Table]:
    """The tables' rows. Those that a report names come last, as all are joined at once."""
    named = {report.event_id for report in reports}
    held = []
    for table in tables:
        is_held = np.array([id_ in named for id_ in column_of(table, ID).tolist()])
        is_held[0] = True  # The join also looks at when the history begins.
        held.append(table.filter(is_held))
        yield table.filter(~is_held)
    table = in_time_order(pa.concat_tables(held))
    joined = join_reports(flow, history_in(table, (ID, "time")), reports, name)
    yield with_versions(table.drop_columns(VERSIONS), joined.versions)


def _sorted(flow: Flow, by_time: Piles, group_rows: int) -> SpilledHistory:
    with ExitStack() as on_failure:
        slabs = on_failure.enter_context(closing(Piles()))
        starts, ends_us = [0], []
        for slab, pile in enumerate(by_time.numbers):
            table = in_time_order(by_time.whole(pile))
            rows = starts[-1] + np.arange(len(table))
            slabs.add(slab, table.drop_columns(LINE).append_column(ROW, pa.array(rows)))
            starts.append(starts[-1] + len(table))
            ends_us += places_in_time(table).real[[0, -1]].tolist()
        on_failure.pop_all()
    return SpilledHistory(flow, slabs, np.array(starts), ends_us[0], ends_us[-1], group_rows)
