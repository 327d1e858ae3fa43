"""Computes windows from a `WindowLog` with numpy, by running each one's registered aggregate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from riskstream.core.aggregates.registry import AGGREGATES, MAX_LATEST_VALUES
from riskstream.core.columns import Integers, Numbers
from riskstream.core.project.windows import Window
from riskstream.core.readers.labels import BAD, GOOD
from riskstream.core.times import SECOND
from riskstream.feature_store import exact
from riskstream.feature_store.askers import Askers
from riskstream.feature_store.selection import LogView, RowSelection, pairs
from riskstream.feature_store.window_log import STRIDE, WindowLog


def aggregate(log: WindowLog, windows: Sequence[Window], askers: Askers) -> dict[str, Numbers]:
    """Each window's value for the log's asking events, by feature name.

    An infinite result is a missing value, as a division by zero is in an expression.
    """
    selector = _Selector(log, windows, askers)
    values = {}
    with np.errstate(invalid="ignore", divide="ignore"):
        for window in windows:
            events = _LoggedEvents(log, selector, window, GOOD if window.takes_good else None)
            column = AGGREGATES[window.aggregate].compute(events).astype(np.float64)
            column[np.isinf(column)] = np.nan
            values[window.name] = column
    return values


@dataclass
class _Selector:
    """Finds the rows of windows. Windows over the same rows share a selection, and its totals."""

    log: WindowLog
    windows: Sequence[Window]
    askers: Askers
    _views: dict[int | None, LogView] = field(default_factory=dict)
    _selections: dict[tuple[object, ...], RowSelection] = field(default_factory=dict)

    def select(self, window: Window, state: int | None, with_itself: bool) -> RowSelection:
        log = self.log
        if state not in self._views:
            self._views[state] = LogView(log, state, window.series.maturity_us)
        key = (window.window_us, window.delay_us, window.zone, state, with_itself)
        if key not in self._selections:
            end = log.edge(window.delay_us) if window.delay_us else log.asking + with_itself
            self._selections[key] = RowSelection(self._views[state], self._start(window), end)
        return self._selections[key]

    def _start(self, window: Window) -> Integers:
        if window.has_fixed_starts and (reaches_us := self.askers.reaches_us) is not None:
            return self.log.edge_at(np.maximum(reaches_us[:, self.windows.index(window)], 1))
        return self.log.edge(window.reach_us)


@dataclass
class _LoggedEvents:
    """The implementation of `WindowEvents`, whose docstrings define these methods."""

    log: WindowLog
    selector: _Selector
    window: Window
    state: int | None
    """The label state that the events must be in. None takes all."""
    is_earlier: bool = False
    after_rows: Integers | None = None

    def earlier(self) -> Self:
        return replace(self, is_earlier=True)

    def bad(self) -> Self:
        return replace(self, state=BAD)

    def good(self) -> Self:
        return replace(self, state=GOOD)

    def after_last(self, others: Self) -> Self:
        return replace(self, after_rows=others._last_event_rows())

    @property
    def _is_by_label(self) -> bool:
        return self.state is not None and not self.window.series.is_deferred

    @cached_property
    def _rows(self) -> RowSelection:
        window = self.window
        if self._is_by_label and not window.uses_labels:
            # Redis would not open the summaries whose labels matter.
            raise TypeError(f"the aggregate '{self.window.aggregate}' must set uses_labels")
        with_itself = window.holds_asking_row and not self._is_by_label and not self.is_earlier
        rows = self.selector.select(self.window, self.state, with_itself)
        if self.after_rows is None:
            return rows
        return RowSelection(rows.view, np.maximum(rows.start, self.after_rows + 1), rows.end)

    def count(self) -> Integers:
        return self._rows.count

    def sum(self) -> Numbers:
        return exact.millionths(self._rows.sums) / exact.BASE

    def mean(self) -> Numbers:
        return exact.millionths(self._rows.sums) / (self._rows.count * float(exact.BASE))

    def std(self) -> Numbers:
        return exact.standard_deviation(self._rows.count, self._rows.sums, self._rows.squares)

    def min(self) -> Numbers:
        return self._rows.extreme("min")

    def max(self) -> Numbers:
        return self._rows.extreme("max")

    def seconds_since_first(self) -> Numbers:
        return self._seconds_since(self._rows.extreme("first"))

    def seconds_since_last(self) -> Numbers:
        rows = self._rows.last_row
        return self._seconds_since(np.where(rows >= 0, self.log.key[rows] % STRIDE, np.nan))

    def last_value(self) -> Numbers:
        rows = self._last_event_rows()
        return np.where(rows >= 0, self.log.value[rows], np.nan)

    def own_value(self) -> Numbers:
        own = self.selector.askers.own_values
        return self.log.value[self.log.asking] if own is None else own

    def latest_values(self) -> Iterator[tuple[Integers, Numbers]]:
        if self._is_by_label:
            raise TypeError(f"'{self.window.aggregate}' cannot have latest_values by label")
        log = self.log
        start, end = self._rows.start_of_latest(MAX_LATEST_VALUES), self._rows.end
        some = start < end
        log.need_events(log.key[start[some]], log.key[end[some] - 1])
        view = self._rows.view
        all_regular = len(view.regular) == len(log.key) and not view.lag_us
        for asker, row in pairs(start, end):
            if not all_regular:
                seen = view.sees(asker, row)
                asker, row = asker[seen], row[seen]
                later = np.searchsorted(asker, asker, side="right") - np.arange(len(asker))
                asker, row = asker[later <= MAX_LATEST_VALUES], row[later <= MAX_LATEST_VALUES]
            yield asker, log.value[row]

    def _seconds_since(self, times_us: Numbers) -> Numbers:
        return (self.log.asking_key % STRIDE - times_us) / SECOND

    def _last_event_rows(self) -> Integers:
        """Each last row, or -1. Where a summary may hide it, the store fetches single events."""
        rows = self._rows.last_row
        keys = self.log.key[rows[rows >= 0]]
        self.log.need_events(keys, keys)
        return rows
