"""Working out a batch's windows over one series, from what Redis returns."""

from collections.abc import Sequence

import numpy as np

from riskstream.core.columns import Numbers
from riskstream.core.project.windows import Window
from riskstream.core.readers.events import Events
from riskstream.core.redis.keyspace import Keyspace
from riskstream.feature_store.aggregator import aggregate
from riskstream.feature_store.askers import Askers
from riskstream.feature_store.logs import Job, ScriptCall, SeriesLogs, run
from riskstream.feature_store.replies import Reply, read_log
from riskstream.feature_store.series import rows_of
from riskstream.feature_store.window_log import STRIDE, WindowLog

Answered = Sequence[tuple[ScriptCall, Reply]]


class SeriesReading:
    """One batch's windows over one series: the calls that ask for them, and their values so far."""

    def __init__(self, logs: SeriesLogs, events: Events) -> None:
        self.logs = logs
        self.rows = rows_of(logs.series, events).by_entity()
        self.calls = logs.event_calls(self.rows, events, reads=True)
        self._windows = logs.feed.windows
        self._asking = self.rows.asking
        self._askers = Askers.of(self._windows, events)
        self._values = np.full((len(self._windows), len(events) + 1), np.nan)
        """The last column takes the values of the rows that do not ask."""
        if (reaches_us := self._askers.reaches_us) is not None:
            to_starts = reaches_us[:, [window.has_fixed_starts for window in self._windows]]
            cuts_us = np.unique(events.columns["time"].astype(np.int64)[:, None] - to_starts)
            for call in self.calls:
                call.cuts_us = cuts_us.tolist()

    def results(self) -> dict[str, Numbers]:
        values = self._values[:, :-1].copy()
        self._askers.blank_unknown(values.T)
        return dict(zip(self.logs.names, values, strict=True))

    def take(self, answered: Answered) -> list[ScriptCall]:
        """Fills in the values that these replies give, and returns the calls for the others."""
        own = [pair for pair in answered if pair[0].logs is self.logs]
        scanned = (self._scan(*pair) for pair in own if pair[0].is_scanned)
        return [*filter(None, scanned), *self._aggregate([p for p in own if not p[0].is_scanned])]

    def _scan(self, call: ScriptCall, reply: Reply) -> ScriptCall | None:
        """Returns the call for the entities that need numpy after all."""
        assert self.logs.scanner
        asking = self._asking[call.places]
        found, is_stuck = self.logs.scanner.scan(call.unpack(reply), self._askers.take(asking))
        self._values[:, asking] = found.T
        if not any(is_stuck):
            return None
        owners = np.repeat(np.arange(len(call.keys)), call.counts)
        return call.of_keys(np.unique(owners[np.flatnonzero(is_stuck)]))

    def _aggregate(self, answered: Answered) -> list[ScriptCall]:
        """Returns the calls again if they must open some summaries."""
        if not answered:
            return []
        calls = [call for call, _ in answered]
        log, order = read_log([call.unpack(reply) for call, reply in answered])
        asking = self._asking[np.concatenate([call.places for call in calls])[order]]
        found = aggregate(log, self._windows, self._askers.take(asking))
        is_unfinished = bool(log.to_open)
        if not _ask_to_open(calls, log.to_open) and self.logs.series.coarse:
            _blank_folded(log, self._windows, found)
            is_unfinished = False
        self._values[:, asking] = list(found.values())
        return calls if is_unfinished else []


async def complete(
    keyspace: Keyspace, job: Job, readings: Sequence[SeriesReading], answered: Answered
) -> dict[str, Numbers]:
    """The readings' windows, given the replies to their calls."""
    # A further round trip is rare: it opens a busy entity's summaries.
    while calls := [call for reading in readings for call in reading.take(answered)]:
        answered = list(zip(calls, await run(keyspace, job, calls), strict=True))
    return {name: column for reading in readings for name, column in reading.results().items()}


def _blank_folded(log: WindowLog, windows: Sequence[Window], found: dict[str, Numbers]) -> None:
    """Makes missing the windows that need single events where a coarse tail has none left.

    That happens only to an event that is later than the flow's lateness.
    """
    last = log.key[log.summary_rows]
    first = last - (log.summaries["last"] - log.summaries["first"]).astype(np.int64)
    for low, high in set(log.to_open):
        hidden = last[(last >= low) & (first <= high)].max()
        is_own = log.entity[log.asking] == low // STRIDE
        for window in (own for own in windows if not own.can_be_coarse):
            found[window.name][is_own & (log.asking_key - window.reach_us < hidden)] = np.nan


def _ask_to_open(calls: Sequence[ScriptCall], ranges: list[tuple[int, int]]) -> bool:
    """Adds to the calls the ranges of keys for which single events are wanted.

    Returns whether any had not been asked for before.
    """
    merged: list[list[int]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], high)
        else:
            merged.append([low, high])
    owners = [(call, str(place)) for call in calls for place in range(len(call.keys))]
    has_news = False
    for low, high in merged:
        call, place = owners[low // STRIDE]
        spans, span = call.spans.setdefault(place, []), (str(low % STRIDE), str(high % STRIDE))
        if span not in spans:
            spans.append(span)
            has_news = True
    return has_news
