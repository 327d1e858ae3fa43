"""Windows in Redis. A script keeps the logs and returns what a batch needs; numpy does the rest."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from riskstream.columns import Integers, Numbers
from riskstream.feature_store.aggregates import aggregate
from riskstream.feature_store.log import MAX_ENTITIES, STRIDE, SUMMARY, Log
from riskstream.feature_store.series import Entries, entries_of
from riskstream.keyspace import Keyspace, Script
from riskstream.project.model import Flow, Series
from riskstream.readers.events import Events
from riskstream.readers.labels import NO_MARKS, Marks

MAX_BATCH = MAX_ENTITIES
_MARKED_AT_ONCE = 50
"""Few, since Redis serves no payment while it rewrites their logs."""
_SCRIPT = Script(Path(__file__).with_name("windows.lua"))
_GIVEN = np.dtype([("id", "<u8"), ("time", "<f8"), ("value", "<f8")])
_ROW = np.dtype([*_GIVEN.descr, ("arrival", "<f8")])


@dataclass
class _Call:
    """Some of a series' entities, with the rows to send for them."""

    series: Series
    keys: list[bytes]
    counts: Integers
    rows: np.ndarray
    events: Integers
    spans: dict[str, list[tuple[str, str]]] = field(default_factory=dict)


class OnlineWindows:
    def __init__(self, keyspace: Keyspace, flow: Flow) -> None:
        self._keyspace, self._flow = keyspace, flow
        self.cutoffs_us = dict.fromkeys(flow.windows, 0)
        """Per series, the time before which events may be dropped. `Coverage` moves these."""

    async def update(self, events: Events) -> dict[str, Numbers]:
        """Counts the events, unless they have been counted, and returns their windows.

        The events' ids must differ. One that is given again gets the windows it got before.
        """
        results = {
            window.name: np.full(len(events), np.nan)
            for windows in self._flow.windows.values()
            for window in windows
        }
        # Side by side, so that numpy works on one series while Redis works on the next.
        await asyncio.gather(*(self._update(s, events, results) for s in self._flow.windows))
        return results

    async def add(self, events: Events) -> None:
        """Counts the events without reading their windows."""
        calls = [call for s in self._flow.windows for call in self._event_calls(s, events)]
        await self._run("update", calls, read=False)

    async def set_marks(self, events: Events, marks: Marks) -> None:
        """Replaces all that is known about these events' labels. It is safe to repeat."""
        for start in range(0, len(events), _MARKED_AT_ONCE):
            rows = np.arange(start, min(start + _MARKED_AT_ONCE, len(events)))
            await self._set_marks(events.take(rows), marks.of_events(rows, len(events)))

    async def _set_marks(self, events: Events, marks: Marks) -> None:
        event = np.concatenate([np.arange(len(events)), marks.event])
        known_us = np.concatenate([np.zeros(len(events)), marks.known_us])
        state = np.concatenate([np.zeros(len(events)), marks.state])
        subjects, calls = events.take(event), []
        for series in self._flow.windows:
            entries = entries_of(series, subjects)
            rows = _rows(subjects, entries, _ROW)
            rows["value"], rows["arrival"] = known_us[entries.rows], -1 - state[entries.rows]
            calls += self._calls(series, entries, rows)
        await self._run("mark", calls, read=False)

    async def _update(self, series: Series, events: Events, results: dict[str, Numbers]) -> None:
        windows, maturity_us = self._flow.windows[series], self._flow.labelling.maturity_us
        calls = self._event_calls(series, events)
        while calls:
            log, order = _read_log(await self._run("update", calls, read=True))
            rows = np.concatenate([call.events for call in calls])[order]
            for name, values in aggregate(log, windows, maturity_us).items():
                results[name][rows] = values
            if not log.to_open:
                return
            _ask_to_open(calls, log.to_open)

    def _event_calls(self, series: Series, events: Events) -> list[_Call]:
        entries = entries_of(series, events)
        rows = _rows(events, entries, _GIVEN)
        rows["value"] = entries.value
        return self._calls(series, entries, rows)

    def _calls(self, series: Series, entries: Entries, rows: np.ndarray) -> list[_Call]:
        encode, salt = msgspec.json.encode, series.id.encode()
        digests = [blake2b(encode(n), digest_size=12, salt=salt).digest() for n in entries.names]
        keys = self._keyspace.keys(f"w:{self._flow.name}:{series.id}", digests)
        counts, calls = np.bincount(entries.entity), []
        for places in self._keyspace.groups(digests):
            own = slice(None) if len(places) == len(keys) else np.isin(entries.entity, places)
            chosen = [keys[place] for place in places]
            calls.append(_Call(series, chosen, counts[places], rows[own], entries.rows[own]))
        return calls

    async def _run(self, name: str, calls: Sequence[_Call], read: bool) -> list[Any]:
        requests = []
        for call in calls:
            job = self._job(call.series) | {"name": name, "read": read, "spans": call.spans}
            counts = call.counts.astype("<u4").tobytes()
            requests.append((call.keys, [msgspec.json.encode(job), counts, call.rows.tobytes()]))
        return await self._keyspace.run(_SCRIPT, requests)

    def _job(self, series: Series) -> dict[str, Any]:
        windows, maturity_us = self._flow.windows[series], self._flow.labelling.maturity_us
        label_delays = [window.delay_us for window in windows if window.uses_labels]
        edges = {0, *(w.delay_us for w in windows), *(w.reach_us for w in windows)}
        if label_delays and maturity_us is not None:
            edges.add(maturity_us)
        reach_us = max(window.reach_us for window in windows)
        return {
            "edges": sorted(edges),
            "reach": reach_us,
            "label_delay": min(label_delays, default=False),
            "cutoff": str(self.cutoffs_us[series]),
            "ttl_ms": str(math.ceil((reach_us + self._flow.lateness_us) / 1000)),
        }


def _rows(events: Events, entries: Entries, layout: np.dtype) -> np.ndarray:
    rows = np.empty(len(entries.rows), layout)
    rows["id"] = np.frombuffer(b"".join(events.digests), "<u8")[::2][entries.rows]
    rows["time"] = events.columns["time"][entries.rows]
    return rows


def _read_log(replies: Sequence[Any]) -> tuple[Log, Integers]:
    """The replies as one log, and the place of each asking row among the calls' events."""
    sizes: list[int] = []
    blobs, own, summary_parts, rows_before = [], [], [np.empty(0, SUMMARY)], 0
    for logs, log_sizes, own_rows, summarised in replies:
        for place, pieces in summarised:
            numbers = np.frombuffer(b"".join(pieces), "<f8").reshape(-1, 14)
            numbers = np.column_stack([np.full(len(numbers), len(sizes) + place), numbers])
            summary_parts.append(np.ascontiguousarray(numbers).view(SUMMARY).reshape(-1))
        blobs += logs
        sizes += log_sizes
        own.append(np.array(own_rows) + rows_before)
        rows_before += sum(log_sizes)
    rows, summaries = np.frombuffer(b"".join(blobs), _ROW), np.concatenate(summary_parts)

    # A header sorts to the front of its entity's rows, and with no value it counts for nothing.
    times_us, arrival = rows["time"].astype(np.int64), rows["arrival"].astype(np.int64)
    is_event = (times_us >= 0) & (arrival >= 0)
    key = np.repeat(np.arange(len(sizes)) * STRIDE, sizes) + np.maximum(times_us, 0)
    value = np.where(is_event, rows["value"], np.nan)
    if len(summaries):
        last = summaries["entity"].astype(np.int64) * STRIDE + summaries["last"].astype(np.int64)
        # In front, since a summary's events arrived before any in the tail with the same time.
        key, value = np.concatenate([last, key]), np.concatenate([np.zeros(len(last)), value])
    order = np.argsort(key, kind="stable")
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    summary_rows, places = places[: len(summaries)], places[len(summaries) :]
    arrival = np.concatenate([np.full(len(summaries), -1), np.where(is_event, arrival, -1)])
    asking = places[np.concatenate(own)]
    by_row = np.argsort(asking)
    marks = _read_marks(rows, key[len(summaries) :], is_event, places)
    log = Log(
        key[order], arrival[order], value[order], asking[by_row], marks, summary_rows, summaries
    )
    return log, by_row


def _read_marks(rows: np.ndarray, key: Integers, is_event: np.ndarray, places: Integers) -> Marks:
    marks = np.flatnonzero(~is_event)
    marks = marks[rows["time"][marks] >= 0]
    if not len(marks):
        return NO_MARKS
    names = rows["id"].view(np.int64) ^ key
    wanted = np.sort(names[marks])
    # A table of the names' low bits rules out most events without a search.
    maybe = np.zeros(1 << 16, bool)
    maybe[wanted & 0xFFFF] = True
    events = np.flatnonzero(maybe[names & 0xFFFF] & is_event)
    events = events[np.argsort(names[events])]
    owner = places[events[np.searchsorted(names[events], names[marks])]]
    found = Marks(owner, rows["value"][marks], (-1 - rows["arrival"][marks]).astype(np.int64))
    return found.take(np.argsort(owner, kind="stable"))


def _ask_to_open(calls: Sequence[_Call], ranges: list[tuple[int, int]]) -> None:
    merged: list[list[int]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], high)
        else:
            merged.append([low, high])
    owners = [(call, str(place)) for call in calls for place in range(len(call.keys))]
    for low, high in merged:
        call, place = owners[low // STRIDE]
        call.spans.setdefault(place, []).append((str(low % STRIDE), str(high % STRIDE)))
