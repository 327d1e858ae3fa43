"""The features of a history that is on disk, with the flow's own decisions in its windows."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing

import numpy as np

from riskstream.core.columns import Integers, Mask
from riskstream.core.project.model import Project
from riskstream.core.readers.events import Events
from riskstream.core.readers.history import empty_period
from riskstream.core.readers.related import DECIDED
from riskstream.core.runtime.telemetry import progress
from riskstream.decisions.policy import APPROVE, DECLINE
from riskstream.inference.registry.model import Model
from riskstream.models.lifecycle.offline_decider import OfflineDecider
from riskstream.models.offline.finishing import FeatureFinisher
from riskstream.models.offline.own_declines import Judge, counts_own_outcomes, would_mature
from riskstream.models.offline.spilled.history import SpilledHistory
from riskstream.models.offline.spilled.tables import events_in, history_in
from riskstream.models.offline.spilled.windows import SpilledWindows

_ROWS_AT_ONCE = 50_000


def featured_slabs(
    project: Project,
    history: SpilledHistory,
    period: tuple[int | None, int | None],
    deciding: Callable[[], Model | None],
    lists_as_of_events: bool,
) -> Generator[Events, None, None]:
    """The period's events in order, with what `with_features` gives them. It closes the history.

    `deciding` gives the model whose declines are in the windows, if any depend on that. The first
    part is empty: it says that the work which can refuse the input is done.
    """
    with closing(history.slabs), ExitStack() as resources:
        work = _Work(project, history, SpilledWindows(history, resources), lists_as_of_events)
        is_wanted = work.survey(period)
        needs_deciding = bool(work.matters.any())
        model = deciding() if needs_deciding else None
        if not is_wanted.any():
            raise empty_period(history.first_us, history.last_us)
        work.windows.compute(will_update=needs_deciding)
        if needs_deciding:
            work.settle(model)
        yield Events([], {})
        for rows, events in work.parts(is_wanted if needs_deciding else None, "Writing"):
            if not needs_deciding:
                work.finisher.tally(events)
            if len(wanted := np.flatnonzero(is_wanted[rows])):
                yield events.take(wanted)
        work.finisher.report()


class _Work:
    """One run over a spilled history. In memory it has a few bytes for each event."""

    def __init__(
        self,
        project: Project,
        history: SpilledHistory,
        windows: SpilledWindows,
        lists_as_of_events: bool,
    ) -> None:
        self._project, self._flow, self._history = project, history.flow, history
        self.windows = windows
        self.finisher = FeatureFinisher(project, self._flow, history.first_us, lists_as_of_events)
        self.matters = np.zeros(len(history), bool)
        """The events whose decisions can change a window."""
        self._outcomes = np.zeros(len(history), np.int8)
        self._counts_outcomes = False

    def survey(self, period: tuple[int | None, int | None]) -> Mask:
        """Finds the events whose decisions matter, and returns those in the period."""
        history = self._history
        is_wanted = np.zeros(len(history), bool)
        for slab in history.slabs.numbers:
            own = history_in(history.slabs.whole(slab), ("time", DECIDED))
            rows = history.rows_of(slab)
            is_wanted[rows] = own.is_between(*period)
            self._counts_outcomes = counts_own_outcomes(self._flow, own)
            would_be_good = would_mature(self._flow, own, history.last_us)
            self.matters[rows] = would_be_good | self._counts_outcomes
            self._outcomes[rows] = own.events.columns.get(DECIDED, APPROVE)
        return is_wanted

    def parts(self, is_chosen: Mask | None, task: str) -> Iterator[tuple[Integers, Events]]:
        """The chosen events, or all, with their rows and their features as they now stand."""
        history = self._history
        with progress(task, len(history.slabs.numbers)) as advance:
            for slab in history.slabs.numbers:
                own = history.rows_of(slab)
                places = np.arange(own.stop - own.start)
                if len(places := places if is_chosen is None else places[is_chosen[own]]):
                    table, windows = history.slabs.whole(slab), self.windows.of_slab(slab)
                    for part in np.split(places, range(_ROWS_AT_ONCE, len(places), _ROWS_AT_ONCE)):
                        values = {name: column[part] for name, column in windows.items()}
                        events = self.finisher.finished(events_in(table.take(part)), values)
                        yield own.start + part, events
                    del table, windows
                advance(1)

    def settle(self, model: Model | None) -> None:
        """Puts the flow's decisions into the windows, in rounds as `with_own_declines` does."""
        decider = OfflineDecider(self._project, self._flow, model) if model else None
        judge = Judge(self._project, self._flow, model)

        def decide(rows: Integers, events: Events) -> None:
            scores = decider.scores(events) if decider else np.full(len(rows), np.nan)
            outcomes = judge.outcomes(events, scores, rows)
            judge.additions.clear()  # The flow does not read the lists that they are for.
            if not self._counts_outcomes:
                outcomes[outcomes != DECLINE] = APPROVE
            self.windows.mark_stale(events.take(np.flatnonzero(outcomes != self._outcomes[rows])))
            self._outcomes[rows] = outcomes

        before = self._outcomes.copy()
        for rows, events in self.parts(None, "Deciding"):
            self.finisher.tally(events)
            if len(own := np.flatnonzero(self.matters[rows])):
                decide(rows[own], events.take(own))
        while (waiting := self.windows.update(before, self._outcomes) & self.matters).any():
            before[:] = self._outcomes
            for rows, events in self.parts(waiting, "Deciding again"):
                decide(rows, events)
