"""The windows of a history that is on disk, computed for a group of entities at a time."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from riskstream.core.columns import Column, Integers, Mask, Numbers, differs
from riskstream.core.project.windows import Window
from riskstream.core.readers.events import Events
from riskstream.core.readers.files.spill import Piles
from riskstream.core.readers.history import LabelledHistory
from riskstream.core.readers.related import DECIDED, RelatedHistory
from riskstream.core.runtime.telemetry import note, progress
from riskstream.decisions.policy import DECLINE
from riskstream.feature_store.offline import series_windows
from riskstream.feature_store.series import entities_in
from riskstream.models.offline.own_declines import (
    changed_by_decisions,
    window_inputs,
    would_mature,
)
from riskstream.models.offline.spilled.history import SpilledHistory
from riskstream.models.offline.spilled.tables import (
    READ,
    ROW,
    VERSIONS,
    WRITTEN,
    column_of,
    events_in,
    hashes,
    history_in,
    only,
)

_NOBODY = -1
_GROUPS_IN_A_RUN = 1.5
"""A pile that is larger than this has a busy entity, and is worked through in time order."""
_GROUPS_WORTH_A_NOTE = 3


@dataclass
class _Grouping:
    """The series that have the same entities, and their rows in piles of whole entities."""

    by: tuple[str, ...]
    key: tuple[str, ...]
    series: list[Sequence[Window]]
    """The windows of each."""
    piles: Piles
    stale: set[int] = field(default_factory=set)
    """The piles with an event whose outcome has changed."""
    is_noted: bool = False


class SpilledWindows:
    """Computes a spilled history's windows, keeps them by slab, and follows changed outcomes."""

    def __init__(self, history: SpilledHistory, resources: ExitStack) -> None:
        self._history, self._flow = history, history.flow
        self._pile_count = -(-len(history) // history.group_rows)
        self._values = resources.enter_context(closing(Piles()))
        """By slab, tables of rows and some of their windows. A later one overrides an earlier."""
        alike: dict[tuple[tuple[str, ...], ...], list[Sequence[Window]]] = {}
        for series, windows in self._flow.windows.items():
            alike.setdefault((series.by, series.key), []).append(windows)
        self._groupings = [
            _Grouping(by, key, series, resources.enter_context(closing(Piles())))
            for (by, key), series in alike.items()
        ]

    def compute(self, will_update: bool) -> None:
        """Computes every window, with the outcomes that the file has."""
        slabs = self._history.slabs
        with progress("Computing windows", len(self._groupings) * self._pile_count) as advance:
            for grouping in self._groupings:
                for slab in slabs.numbers:
                    self._deal(grouping, slabs.whole(slab))
                for pile in grouping.piles.numbers:
                    for table, asks in self._runs(grouping, pile):
                        values = self._windows(grouping.series, history_in(table))
                        self._keep(column_of(table, ROW), values, asks)
                    advance(1)
                if not will_update:
                    grouping.piles.close()

    def of_slab(self, slab: int) -> dict[str, Numbers]:
        """The windows of a slab's events, by name."""
        rows = self._history.rows_of(slab)
        names = (window.name for windows in self._flow.windows.values() for window in windows)
        values = {name: np.full(rows.stop - rows.start, np.nan) for name in names}
        for table in self._values.tables(slab):
            places = column_of(table, ROW) - rows.start
            for name in table.column_names[1:]:
                values[name][places] = table[name].to_numpy()
        return values

    def mark_stale(self, events: Events) -> None:
        """Notes events whose outcomes have changed, for the next `update`."""
        for grouping in self._groupings:
            written = _entities(events, grouping.by)
            grouping.stale.update((written[written != _NOBODY] % self._pile_count).tolist())

    def update(self, before: Column, after: Column) -> Mask:
        """Goes from one outcome for each event to another. Returns whose windows have changed."""
        is_changed = np.zeros(len(self._history), bool)
        for grouping in self._groupings:
            series = list(filter(None, map(changed_by_decisions, grouping.series)))
            for pile in sorted(grouping.stale) if series else ():
                for table, asks in self._runs(grouping, pile):
                    is_changed[self._update(series, table, asks, before, after)] = True
            grouping.stale.clear()
        return is_changed

    def _update(
        self,
        series: Sequence[Sequence[Window]],
        table: pa.Table,
        asks: Mask,
        before: Column,
        after: Column,
    ) -> Integers:
        rows, written, read = (column_of(table, name) for name in (ROW, WRITTEN, READ))
        entities = written[before[rows] != after[rows]]
        asks = asks & np.isin(read, entities)
        if not asks.any():
            return rows[:0]
        is_needed = asks | np.isin(written, entities)
        rows, asks = rows[is_needed], asks[is_needed]
        history = history_in(table.filter(is_needed))
        old = self._windows(series, self._decided(history, before[rows]))
        new = self._windows(series, self._decided(history, after[rows]))
        asks &= np.any([differs(old[name], new[name]) for name in new], axis=0)
        self._keep(rows, new, asks)
        return np.asarray(rows[asks])

    def _decided(self, history: LabelledHistory, outcomes: Column) -> LabelledHistory:
        would_be_good = would_mature(self._flow, history, self._history.last_us)
        events = history.events.with_columns({DECIDED: outcomes.astype(np.int64)})
        declines = np.flatnonzero(would_be_good & (outcomes == DECLINE))
        return replace(history, events=events, own_declines=declines)

    def _windows(
        self, series: Sequence[Sequence[Window]], history: LabelledHistory
    ) -> dict[str, Numbers]:
        marks = history.marks(self._flow)
        values: dict[str, Numbers] = {}
        for windows in series:
            values |= series_windows(windows, history.events, marks, RelatedHistory())
        return values

    def _keep(self, rows: Integers, values: dict[str, Numbers], is_kept: Mask) -> None:
        table = pa.table({ROW: rows, **values}).filter(is_kept)
        self._values.deal(table, self._history.slabs_of(rows[is_kept]))

    def _deal(self, grouping: _Grouping, slab: pa.Table) -> None:
        """Adds each event to the pile of the entity that it counts for, and of the one it reads."""
        names = {ROW, VERSIONS}.union(*map(window_inputs, grouping.series))
        if any(windows[0].series.where for windows in grouping.series):
            names |= {name for name in slab.column_names if name not in self._flow.variables}
        keys = events_in(only(slab, (*grouping.by, *grouping.key)))
        written = _entities(keys, grouping.by)
        read = written if grouping.key == grouping.by else _entities(keys, grouping.key)
        table = only(slab, names).append_column(WRITTEN, pa.array(written))
        table = table.append_column(READ, pa.array(read))
        entities = np.column_stack([written, read])
        piles = np.where(entities == _NOBODY, _NOBODY, entities % self._pile_count)
        piles[piles[:, 0] == piles[:, 1], 1] = _NOBODY
        is_dealt = piles != _NOBODY
        grouping.piles.deal(table.take(is_dealt.nonzero()[0]), piles[is_dealt])

    def _runs(self, grouping: _Grouping, pile: int) -> Iterator[tuple[pa.Table, Mask]]:
        """A pile's rows, and which of them get their windows here.

        A large pile comes in several runs. Each begins with the earlier rows that it can reach.
        """
        group_rows = self._history.group_rows
        reach_us = max(window.reach_us for windows in grouping.series for window in windows)
        held: list[pa.Table] = []
        done = fresh = 0

        def run() -> tuple[pa.Table, Mask]:
            if done + fresh > _GROUPS_WORTH_A_NOTE * group_rows and not grouping.is_noted:
                grouping.is_noted = True
                note(
                    f"one {' and '.join(grouping.by)} has so many events within its longest window "
                    f"that {done + fresh:,} rows or more are in memory at once"
                )
            held[:] = [pa.concat_tables(held).combine_chunks()]
            read = column_of(held[0], READ)
            asks = (read != _NOBODY) & (read % self._pile_count == pile)
            asks[:done] = False
            return held[0], asks

        for table in grouping.piles.tables(pile):
            held.append(table)
            fresh += len(table)
            if fresh >= max(_GROUPS_IN_A_RUN * group_rows, done):
                yield run()
                times_us = column_of(held[0], "time")
                held[0] = held[0].slice(np.searchsorted(times_us, times_us[-1] - reach_us))
                done, fresh = len(held[0]), 0
        if fresh:
            yield run()


def _entities(events: Events, names: Sequence[str]) -> Integers:
    """The hash of each event's entity, or `_NOBODY`."""
    entity, distinct = entities_in([events.columns[name] for name in names])
    return np.append(hashes(distinct), _NOBODY)[entity]
