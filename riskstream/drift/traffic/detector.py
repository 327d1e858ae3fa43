"""The traffic detector: the window sets of all traffic and of its segments, and their findings."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from msgspec import Struct, field

from riskstream.core.codec import from_planes, to_planes
from riskstream.core.columns import Columns, Integers, Mask, Numbers
from riskstream.core.project.sections.drift import DriftSettings
from riskstream.core.records import Movement
from riskstream.drift.episodes import DriftEvidence
from riskstream.drift.histograms import EVENTS, InputHistogram, ReferenceHistograms
from riskstream.drift.inputs import InputEncoder, Values
from riskstream.drift.reference import DriftReference
from riskstream.drift.traffic.bins import BLOCK
from riskstream.drift.traffic.locator import SegmentLocator
from riskstream.drift.traffic.movements import explain
from riskstream.drift.traffic.ring import EncodedEvents
from riskstream.drift.traffic.segments import choose_segments
from riskstream.drift.traffic.windows import (
    CHUNK,
    SIGN_WINDOW,
    WARNING,
    DriftFinding,
    FindingsUpdate,
    WindowSet,
)

ASSUMED_EVENTS_A_MONTH = 1_000_000
_SAVED_BYTES = 600_000
_GONE_AFTER = 256
"""A segment that has missed so many events in a row has gone, and its findings with it."""


class WindowSetState(Struct):
    """A window set's saved position and latest events, as byte-shuffled arrays."""

    segment: str | None
    end: int
    values: bytes
    times_us: bytes
    declined: bytes


class TrafficState(Struct):
    """The traffic detector's saved state."""

    names: list[str]
    window_sets: list[WindowSetState] = field(name="panels")
    findings: list[DriftFinding]


class TrafficDetector:
    """Feeds events to the window sets, and merges their findings in stream order.

    Segments share half of the false-alert budget.
    """

    def __init__(
        self, reference: DriftReference, settings: DriftSettings, computed: Collection[str]
    ) -> None:
        names = {*settings.segments, *({i.name for i in reference.inputs} - settings.ignore)}
        places = [n for n, item in enumerate(reference.inputs) if item.name in names]
        self._inputs = [reference.inputs[n] for n in places]
        values = _rows(reference.values, places)
        self._encoder = InputEncoder(self._inputs)
        self._watched = [n for n, i in enumerate(self._inputs) if i.name not in settings.ignore]
        segments, self.remarks = choose_segments(settings.segments, self._inputs, values)
        self._segments = {each.label: each for each in segments}
        inputs = [self._inputs[n] for n in self._watched]
        watched = _rows(values, self._watched)
        self.names = [item.name for item in inputs]
        events = reference.events_a_month or ASSUMED_EVENTS_A_MONTH
        if reference.events_a_month is None:
            self.remarks.append(
                "the reference has no times that show a rate, so volume is not watched, and a "
                f"month of the false-alert budget is taken as {events:,} events"
            )
        budget = settings.false_alerts_a_month / events / (2 if segments else 1)
        self.all = WindowSet(None, inputs, watched, reference.breaks, settings, computed, budget)
        self._locator = SegmentLocator(inputs, watched)
        self._window_sets = {self.all.segment: self.all}
        for label, place, value, share in segments:
            rows = np.flatnonzero(values[place] == value)
            breaks = rows.searchsorted(reference.breaks)
            own = budget / len(segments) / share
            # A long window of a small segment would hold an episode open for ages.
            longest = max(min(settings.windows), share * max(settings.windows))
            shorter = replace(settings, windows=tuple(w for w in settings.windows if w <= longest))
            windows = WindowSet(label, inputs, watched[:, rows], breaks, shorter, computed, own)
            self._window_sets[label] = windows
        shares = [1, *(each.share for each in segments)]
        self.memory = 2 * max(
            p.reach / n for p, n in zip(self._window_sets.values(), shares, strict=True)
        )
        """After so many events, no finding rests on an earlier one."""
        self._found: dict[tuple[str | None, int], tuple[DriftFinding, ...]] = {}
        self._due: dict[int, list[tuple[str | None, FindingsUpdate]]] = defaultdict(list)
        self._latest: dict[str, Integers] = {}
        """Where each segment's events of the latest chunk are, after the one before them."""
        self._gone: set[str | None] = set()
        self.findings: list[DriftFinding] = []
        self._binned: list[InputHistogram] = []
        self._binned_for: tuple[int, list[tuple[int, str]]] | None = None
        """The position and the findings that those histograms show."""

    @cached_property
    def _histograms(self) -> ReferenceHistograms:
        grid = self.all.grid
        columns = (
            np.pad(own, (0, grid.rows - len(own)), constant_values=np.nan) for own in grid.sorted
        )
        return ReferenceHistograms(grid.inputs, columns)

    def histograms(self) -> list[InputHistogram]:
        found = sorted(
            (f.level, f.name) for f in self.findings if f.window != SIGN_WINDOW or f.level > WARNING
        )
        if self._binned_for != (self.all.ring.end, found):
            latest = self.all.ring.latest(self.all.ring.end, min(EVENTS, self.all.reach))
            levels = {name: level for level, name in found}
            self._binned = self._histograms.against(latest.values, levels)
            self._binned_for = self.all.ring.end, found
        return self._binned

    def add(
        self,
        columns: Columns,
        part: slice,
        times_us: Numbers | None,
        declined: Mask | None,
        paused: Collection[str],
    ) -> Iterator[int]:
        """Takes part of a batch, and yields each block's end, with `findings` as they
        were there.
        """
        values = self._encoder.encode(columns, part, paused)
        start = self.all.ring.end
        unknown = np.full(values.shape[1], np.nan, np.float32)
        rows = EncodedEvents(
            values if len(self._watched) == len(values) else values[self._watched],
            unknown.astype(float) if times_us is None else times_us[part],
            unknown if declined is None else declined[part].astype(np.float32),
        )
        for change in self.all.add(rows):
            self._due[change.end].append((None, change))
        for label, place, value, _ in self._segments.values():
            own = np.flatnonzero(values[place] == value)
            windows = self._window_sets[label]
            before = windows.ring.end
            last = self._latest.get(label, np.array([start]))[-1:]
            self._latest[label] = ends = np.concatenate([last, start + own + 1])
            if not len(own):
                continue
            for change in windows.add(rows.take(own)):
                block_end = math.ceil(ends[change.end - before] / BLOCK) * BLOCK
                self._due[block_end].append((label, change))
        for end in range(start // BLOCK * BLOCK + BLOCK, self.all.ring.end + 1, BLOCK):
            self._apply(self._due.pop(end, ()), end)
            yield end

    def evidence(self, findings: Iterable[DriftFinding], end: int) -> list[DriftEvidence]:
        """Describes each column that moved: signs of breakage first, then the largest movement."""
        ranked = []
        for finding in findings:
            windows = self._window_sets[finding.segment]
            own_end = self._position(finding.segment, end)[0]
            if piece := explain(windows, finding, own_end):
                moved = piece.movement
                is_over, is_sign = moved.statistic >= moved.threshold, finding.window == SIGN_WINDOW
                weight = not is_over, not is_sign, -finding.level
                ranked.append(((*weight, bool(moved.segment), -moved.statistic), piece))
        ranked.sort(key=lambda entry: entry[0])
        chosen: dict[tuple[str, str | None], DriftEvidence] = {}
        for (is_under, *_), piece in ranked:
            name = piece.movement.name
            if (name, None) not in chosen and (not is_under or ranked[0][0][0]):
                chosen.setdefault((name, piece.movement.segment), piece)
        return list(chosen.values())

    def segment_of(self, movement: Movement, end: int) -> str | None:
        """The segment in which a movement is greatest, if one stands out."""
        if movement.segment or movement.name not in self.names or not movement.window:
            return movement.segment
        latest = self.all.ring.latest(end, movement.window).outside(self.all.silences)
        return self._locator.most_moved(movement.name, latest)

    def is_refilling(self, end: int) -> bool:
        """Whether the longest window has yet to make up for rows that a restart lost."""
        first = self.all.ring.first
        return first > 0 and end < first + max(self.all.thresholds)

    def save(self) -> TrafficState:
        """Returns the state, with as many of the latest events as fit in `_SAVED_BYTES`.

        Longer windows fill up again after a restart.
        """
        room = _SAVED_BYTES // (4 * len(self.names) + 12)
        window_sets = []
        for label, windows in self._window_sets.items():
            share = 1 if not self._segments else 2 if label is None else 2 * len(self._segments)
            rows = windows.ring.latest(windows.ring.end, min(room // share, windows.reach + BLOCK))
            planes = map(to_planes, rows.arrays, ("<f4", "<f8", "<f4"))
            window_sets.append(WindowSetState(label, windows.ring.end, *planes))
        found = [finding for each in self._found.values() for finding in each]
        waiting = [(s, change) for each in self._due.values() for s, change in each]
        for label, change in waiting:
            found = [f for f in found if (f.segment, f.window) != (label, change.window)]
            found += change.findings
        return TrafficState(self.names, window_sets, found)

    def restore(self, saved: TrafficState, same_reference: bool) -> None:
        """Takes up saved state.

        Another reference numbers its categories differently and may see no drift, so with one the
        values are dropped, and findings go on only as warnings.
        """
        for each in saved.window_sets:
            if not (windows := self._window_sets.get(each.segment)):
                continue
            times_us = from_planes(each.times_us, "<f8")
            rows = EncodedEvents.blank(len(self.names), len(times_us))
            rows.times_us[:] = times_us
            rows.declined[:] = from_planes(each.declined, "<f4")
            values = from_planes(each.values, "<f4").reshape(len(saved.names), len(times_us))
            for name, column in zip(saved.names, values, strict=True):
                if same_reference and name in self.names:
                    rows.values[self.names.index(name)] = column
            windows.resume(each.end, rows)
            if not same_reference:
                windows.ring.first = each.end
        findings = [f if same_reference else f._replace(level=WARNING) for f in saved.findings]
        for label, windows in self._window_sets.items():
            self._apply([(label, change) for change in windows.adopt(findings)], self.all.ring.end)

    def _position(self, label: str | None, end: int) -> tuple[int, int]:
        """Returns a segment's event count when all traffic had `end`, and its last event's row."""
        if label is None:
            return end, end
        if (ends := self._latest.get(label)) is None:
            return self._window_sets[label].ring.end, end
        upto = max(1, int(ends.searchsorted(end, "right")))
        return self._window_sets[label].ring.end - len(ends) + upto, int(ends[upto - 1])

    def _apply(self, changes: Collection[tuple[str | None, FindingsUpdate]], end: int) -> None:
        """Updates `findings` with changes, and leaves out those of segments that have gone."""
        for label, change in changes:
            if change.findings:
                self._found[label, change.window] = change.findings
            else:
                self._found.pop((label, change.window), None)
        gone: set[str | None] = {
            label
            for label, _ in self._found
            if label
            and (end - self._position(label, end)[1]) * self._segments[label].share > _GONE_AFTER
        }
        if changes or gone != self._gone:
            self._gone = gone
            keys = sorted(self._found, key=lambda key: (key[0] or "", key[1]))
            self.findings = [f for key in keys if key[0] not in gone for f in self._found[key]]


def _rows(values: Values, places: list[int]) -> Values:
    """Some rows, given in order. All of them are not copied."""
    return values if len(places) == len(values) else values[places]


def parts(size: int) -> Iterator[slice]:
    """Cuts a batch into slices of at most `CHUNK` events."""
    return (slice(start, min(start + CHUNK, size)) for start in range(0, size, CHUNK))
