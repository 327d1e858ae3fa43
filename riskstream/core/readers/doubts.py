"""Values in a history that are readable, but most likely do not mean what they are read as.

They are tallied a chunk at a time, and the warnings are about the whole file.
"""

from collections import Counter

import numpy as np

from riskstream.core.columns import Integers, Numbers
from riskstream.core.project.model import FieldOrigin, Flow
from riskstream.core.readers.events import Events
from riskstream.core.readers.fields.moments import END_OF_1970_US, FORMATS_FOR_NUMBERS
from riskstream.core.runtime.telemetry import note, warn
from riskstream.core.times import DAY, HOUR, format_time, now_us
from riskstream.core.watermark import QUORUM, is_future

_ENOUGH_TIMES = 100
_MOST_CLOCK_TIMES = 2
"""Of a column of dates. An hour either way allows for summer time."""
_MOST_ODD_LABELS = 100_000
"""How many different ones are told apart. Any more are only counted."""
_EDGE_SHARE = 0.01


class Timeline:
    """What `history_end_us` needs of a history's times, which may come in any order.

    A lull of under half an hour never ends a history, so only each half hour's ends are kept.
    """

    def __init__(self) -> None:
        self.size = 0
        self.last_us = -np.inf
        self._now_us = now_us()
        self._firsts_us, self._lasts_us, self._counts = np.empty(0), np.empty(0), np.empty(0, int)

    def add(self, times_us: Numbers) -> None:
        self.size += len(times_us)
        self.last_us = times_us.max(initial=self.last_us)
        past_us = times_us[~is_future(times_us, self._now_us)]
        firsts_us = np.append(self._firsts_us, past_us)
        order = np.argsort(firsts_us, kind="stable")
        starts = np.flatnonzero(np.diff(firsts_us[order] // (HOUR / 2), prepend=-np.inf))
        self._firsts_us = firsts_us[order][starts]
        self._lasts_us = np.maximum.reduceat(np.append(self._lasts_us, past_us)[order], starts)
        counts = np.append(self._counts, np.ones(len(past_us), int))
        self._counts = np.add.reduceat(counts[order], starts)

    def end(self) -> tuple[float, int]:
        """When the history ends, and how many of its events are dated later than that."""
        if not len(self._counts):
            return self.last_us, 0
        reached = np.cumsum(self._counts)
        past = int(reached[-1])
        edge = max(QUORUM, int(_EDGE_SHARE * past))
        gaps_us = self._firsts_us[1:] - self._lasts_us[:-1]
        is_late = reached[:-1] >= past - edge
        longest_us = max(2 * gaps_us[(reached[:-1] > edge) & ~is_late].max(initial=0), HOUR)
        breaks = np.flatnonzero(is_late & (gaps_us > longest_us))
        last = breaks[0] if len(breaks) and past >= 4 * edge else -1
        return float(self._lasts_us[last]), self.size - int(reached[last])


class Doubts:
    """The tallies of one file's doubtful values."""

    def __init__(self, flow: Flow, name: str) -> None:
        self._flow, self._name = flow, name
        self._currencies = set[str]()
        self._timeline = Timeline()
        self._in_1970 = 0
        self._clock_times_us = np.empty(0)
        self._odd_labels = 0
        self._label_counts = Counter[str]()
        self._label_firsts: dict[str, tuple[float, int]] = {}
        """The time and the line of each odd label's first event."""

    def add(self, events: Events, lines: Integers) -> None:
        columns, flow = events.columns, self._flow
        if {"amount", "currency"} <= flow.fields.keys() and not flow.converts_amount:
            codes = self._currencies.union(columns["currency"].tolist()) - {None}
            self._currencies = set(sorted(codes)[:5])
        times_us = columns.get("time", np.zeros(len(events)))
        if "time" in flow.fields:
            self._timeline.add(times_us)
            self._in_1970 += int((times_us < END_OF_1970_US).sum())
            if len(self._clock_times_us) <= _MOST_CLOCK_TIMES:
                self._clock_times_us = np.union1d(self._clock_times_us, times_us % DAY)
        if "label" in columns:
            self._add_labels(columns["label"].tolist(), times_us, lines)

    def _add_labels(self, labels: list[str], times_us: Numbers, lines: Integers) -> None:
        known = self._flow.labelling.bad | self._flow.labelling.good
        odd = {own for own in set(labels) if own is not None and own.casefold() not in known}
        if not odd:
            return
        places = zip(times_us.tolist(), lines.tolist(), strict=True)
        for label, place in zip(labels, places, strict=True):
            if label not in odd:
                continue
            self._odd_labels += 1
            if label in self._label_counts or len(self._label_counts) < _MOST_ODD_LABELS:
                self._label_counts[label] += 1
                self._label_firsts[label] = min(place, self._label_firsts.get(label, place))

    def report(self) -> None:
        flow, name = self._flow, self._name
        if len(self._currencies) > 1:
            warn(
                f"{name} has amounts in {', '.join(sorted(self._currencies))}, which are not "
                "converted; set the project's 'currency' and 'rates'"
            )
        if "time" in flow.fields:
            self._report_times(flow.fields["time"].origins[0])
        if self._odd_labels:
            counts, firsts = self._label_counts, self._label_firsts
            commonest = sorted(counts, key=lambda label: (-counts[label], firsts[label]))
            examples = ", ".join(repr(label[:30]) for label in commonest[:4])
            total = self._odd_labels
            note(f"{name}: {total:,} labels are neither bad nor good, so unknown ({examples})")

    def _report_times(self, origin: FieldOrigin) -> None:
        flow, name, size = self._flow, self._name, self._timeline.size
        if not origin.time_format and self._in_1970:
            which = "every" if self._in_1970 == size else f"in {self._in_1970:,} rows,"
            warn(
                f"{name}: {which} '{origin.path}' is read as a time in 1970; if it is a date, "
                "export it like 2025-03-01T14:30:00Z, or set the role's format to "
                f"{FORMATS_FOR_NUMBERS}"
            )
        is_short = any(w.window_us < DAY for windows in flow.windows.values() for w in windows)
        if is_short and size >= _ENOUGH_TIMES and len(self._clock_times_us) <= _MOST_CLOCK_TIMES:
            warn(
                f"{name}: '{origin.path}' has no time of day, so a window under a day holds the "
                "whole day; if another column has it, write "
                f"{{path: {origin.path}, time_of_day: COLUMN}}"
            )
        end_us, strays = self._timeline.end()
        if strays and flow.labelling.maturity_us is not None and not flow.stream:
            warn(
                f"{name}: {strays:,} events are dated in the future or long after the rest, up to "
                f"{format_time(self._timeline.last_us)[:16]}Z; labels mature only until "
                f"{format_time(end_us)[:16]}Z, so check their '{origin.path}'"
            )
