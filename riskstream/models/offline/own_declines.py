"""Putting a flow's own decisions into a history's windows, as live deciding would.

A window can count earlier events by their outcomes. And a payment with no label becomes good as it
matures, unless it was declined. So a decision changes later windows, and those later decisions. So
does a rule that adds to a list.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from riskstream.core.columns import Integers, Mask, Numbers, differs
from riskstream.core.expressions.list_tests import ALSO_LISTED, LISTED
from riskstream.core.project.model import Flow, Project
from riskstream.core.project.windows import Window
from riskstream.core.readers.events import Events
from riskstream.core.readers.history import LabelledHistory
from riskstream.core.readers.labels import NO_MARKS, LabelMarks
from riskstream.core.readers.related import DECIDED, RelatedHistory
from riskstream.core.records import ListAddition
from riskstream.decisions.list_additions import AddedEntries, wanted_additions
from riskstream.decisions.pipeline.split import in_treatment
from riskstream.decisions.policy import DECLINE, Policy
from riskstream.feature_store.enricher import Enricher
from riskstream.feature_store.offline import series_windows
from riskstream.feature_store.series import rows_of
from riskstream.inference.registry.experiments import running_experiment
from riskstream.inference.registry.model import Model
from riskstream.models.lifecycle.offline_decider import OfflineDecider

_BATCH = 100_000


def with_own_declines(
    project: Project, flow: Flow, history: LabelledHistory, model: Model | None
) -> LabelledHistory:
    """The history, with the features that its events have if this model and the rules decide them.

    Each round decides the events whose windows have changed. A decision depends only on earlier
    ones, so the rounds end, at just what deciding one event at a time gives.
    """
    if not needs_deciding(flow, history):
        return history
    decider = OfflineDecider(project, flow, model) if model else None
    judge = Judge(project, flow, model)
    size, would_be_good = len(history.events), would_mature(flow, history)
    columns = dict(history.events.columns)
    if earlier := [name for name in columns if name.startswith(ALSO_LISTED)]:  # Another policy's.
        kept = Events(history.events.ids, {n: c for n, c in columns.items() if n not in earlier})
        columns = dict(Enricher(project, flow, {}).after_windows(kept, {}).columns)
    computed = [name for name in columns if name in flow.features or name.startswith(LISTED)]
    columns |= {name: columns[name].copy() for name in (*computed, DECIDED) if name in columns}
    events = Events(history.events.ids, columns)
    added = AddedEntries(project, flow, columns, columns.get("time", np.zeros(size)))
    of_labels, of_outcomes = _updaters(flow, events, history.related or RelatedHistory())
    matters = would_be_good | bool(of_outcomes) | _has_additions(flow, history)
    declined = np.zeros(size, bool)
    declined[history.own_declines] = True
    scores, is_unscored = np.full(size, np.nan), np.ones(size, bool)

    def outcomes_of(rows: Integers) -> Integers:
        if decider and len(unscored := rows[is_unscored[rows]]):
            scores[unscored], is_unscored[unscored] = decider.scores(events.take(unscored)), False
        return judge.outcomes(events.take(rows), scores[rows], rows)

    waiting = np.flatnonzero(matters)
    while len(waiting):
        batches = np.split(waiting, range(_BATCH, len(waiting), _BATCH))
        outcomes = np.concatenate(list(map(outcomes_of, batches)))
        is_changed = np.zeros(size, bool)
        flipped = waiting[((outcomes == DECLINE) & would_be_good[waiting]) != declined[waiting]]
        if len(flipped):
            declined[flipped] ^= True
            history = replace(history, own_declines=np.flatnonzero(declined))
            marks = history.marks(flow)
            for updater in of_labels:
                is_changed[updater.after(flipped, marks)] = True
            is_unscored |= is_changed  # No model reads a window over outcomes.
        if of_outcomes:
            flipped = waiting[outcomes != columns[DECIDED][waiting]]
            columns[DECIDED][waiting] = outcomes
            for updater in of_outcomes:
                is_changed[updater.after(flipped, NO_MARKS)] = True
        for name, listed in added.columns(judge.additions).items():
            is_new = differs(columns.get(name, np.full(size, None)), listed)
            columns[name] = listed
            is_changed |= is_new
            is_unscored |= is_new
        changed = np.flatnonzero(is_changed)
        derived = Enricher(project, flow, {}).after_windows(events.take(changed), {})
        for name in computed:
            columns[name][changed] = derived.columns[name]
        waiting = changed[matters[changed]]
    return replace(history, events=events)


def needs_deciding(flow: Flow, history: LabelledHistory) -> bool:
    """Whether the history's windows depend on decisions that are not on record."""
    if _has_additions(flow, history) or counts_own_outcomes(flow, history):
        return True
    return bool(would_mature(flow, history).any())


def _has_additions(flow: Flow, history: LabelledHistory) -> bool:
    """Whether its rules add to a list that it reads, or did when the history was last decided."""
    return bool(flow.added_lookups) or any(
        n.startswith(ALSO_LISTED) for n in history.events.columns
    )


def counts_own_outcomes(flow: Flow, history: LabelledHistory) -> bool:
    """Whether some window counts outcomes that the history does not have on record."""
    return any(series.only for series in flow.windows) and not history.is_archive


def would_mature(flow: Flow, history: LabelledHistory, last_us: float | None = None) -> Mask:
    """The events that some window would count as good only because nothing is known of them.

    `last_us` is the time of the last event, if these are only part of a history.
    """
    maturity_us = flow.labelling.maturity_us
    own = (windows for series, windows in flow.windows.items() if not series.source)
    uses_labels = any(w.uses_labels for windows in own for w in windows)
    if maturity_us is None or not uses_labels or flow.mode == "shadow" or history.is_archive:
        return np.zeros(len(history.events), bool)
    mature_us = history.times_us + maturity_us
    found: Mask = mature_us <= (history.times_us[-1] if last_us is None else last_us)
    versions = history.versions
    found[versions.event[versions.known_us <= mature_us[versions.event]]] = False
    return found


class Judge:
    """Chooses outcomes by the policy of each event's arm, and keeps what its rules would add."""

    def __init__(self, project: Project, flow: Flow, model: Model | None) -> None:
        self._project = project
        self._experiment = running_experiment(project, flow)
        arms = flow.arms if self._experiment else (flow,)
        self._arms = [(arm, Policy.of_model(project, arm, model)) for arm in arms]
        self.additions: dict[int, list[ListAddition]] = {}
        """By the history's row."""

    def outcomes(self, events: Events, scores: Numbers, rows: Integers) -> Integers:
        outcomes = np.zeros(len(rows), np.int64)
        arms = in_treatment(self._experiment, events) if self._experiment else outcomes == 1
        for row in self.additions.keys() & rows.tolist():
            del self.additions[row]
        for arm, (flow, policy) in enumerate(self._arms):
            if len(own := np.flatnonzero(arms == arm)):
                result = policy.judge(events.take(own).columns, scores[own])
                outcomes[own] = result.outcomes
                wanted = wanted_additions(self._project, flow, result.inputs, result.fired)
                self.additions |= {int(rows[own[place]]): added for place, added in wanted.items()}
        return outcomes


class _WindowUpdater:
    """Keeps some windows of one series up to date, in a history's own columns."""

    def __init__(self, windows: Sequence[Window], events: Events, related: RelatedHistory) -> None:
        self._windows, self._events, self._related = windows, events, related
        series = windows[0].series
        rows = rows_of(series, events)
        self._entities = len(rows.names)
        self._written = rows.entity if rows.is_probe is None else rows.entity[~rows.is_probe]
        self._read = rows.entity[rows.asking >= 0]
        names = window_inputs(windows)
        self._inputs = Events(events.ids, {n: c for n, c in events.columns.items() if n in names})

    def after(self, flipped: Integers, marks: LabelMarks) -> Integers:
        """Updates the windows that can hold these events, and returns the rows that changed."""
        times_us = self._inputs.columns["time"]
        first_us = np.full(self._entities + 1, np.inf)
        np.minimum.at(first_us, self._written[flipped], times_us[flipped])
        first_us[-1] = np.inf  # For the events that have no entity.
        asks = times_us >= first_us[self._read]
        reach_us = max(window.reach_us for window in self._windows)
        rows = np.flatnonzero(asks | (times_us >= first_us[self._written] - reach_us))
        if not len(rows):
            return rows
        own = self._inputs.take(rows), marks.of_events(rows, len(times_us)), self._related
        found = series_windows(self._windows, *own)
        asks, rows = asks[rows], rows[asks[rows]]
        is_changed = np.zeros(len(rows), bool)
        for name, values in found.items():
            old, new = self._events.columns[name][rows], values[asks]
            is_changed |= differs(old, new)
            self._events.columns[name][rows] = new
        return rows[is_changed]


def _updaters(
    flow: Flow, events: Events, related: RelatedHistory
) -> tuple[list[_WindowUpdater], list[_WindowUpdater]]:
    """Those of the windows over labels, and those of the windows over outcomes."""
    of_labels: list[_WindowUpdater] = []
    of_outcomes: list[_WindowUpdater] = []
    for series, windows in flow.windows.items():
        if own := changed_by_decisions(windows):
            (of_outcomes if series.only else of_labels).append(_WindowUpdater(own, events, related))
    return of_labels, of_outcomes


def changed_by_decisions(windows: Sequence[Window]) -> list[Window]:
    """Those of one series' windows that the flow's own decisions can change."""
    series = windows[0].series
    return [own for own in windows if series.only or (own.uses_labels and not series.source)]


def window_inputs(windows: Sequence[Window]) -> set[str | None]:
    """The names of the columns that some windows of one series can read."""
    series = windows[0].series
    names = {"time", "amount", DECIDED, series.of, *series.by, *series.key}
    names |= {w.zone for w in windows if isinstance(w.zone, str)}
    return names | set(series.where.names if series.where else ())
