"""One series' logs in Redis, and the calls of `windows.lua` that add to them and read them."""

import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b, sha1
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from riskstream.core.aggregates.registry import AGGREGATES
from riskstream.core.columns import Integers
from riskstream.core.project.windows import Feed, Series
from riskstream.core.readers.events import Events
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.redis.lua import LuaScript
from riskstream.feature_store import kernel
from riskstream.feature_store.replies import LogRows, Reply
from riskstream.feature_store.series import SeriesRows
from riskstream.feature_store.slots import GIVEN, STAMP_BYTES
from riskstream.feature_store.tail_cache import TailCache

Job = Literal["update", "peek"]
"""See the end of `windows.lua`."""
_AS_COPIED = 0
_PROBE = np.uint64(0x9E3779B97F4A7C15)
"""Tells a probe's id from that of the same event's counted row."""


class _JoinedScript(LuaScript):
    """A script of several files, since Redis lets none load another."""

    def __init__(self, *names: str) -> None:
        self.source = b"".join(Path(__file__).with_name(name).read_bytes() for name in names)
        self.sha = sha1(self.source, usedforsecurity=False).hexdigest().encode()


_SCRIPT = _JoinedScript(
    "log_rows.lua", "log_tree.lua", "log_folds.lua", "log_tail.lua", "windows.lua"
)


@dataclass
class ScriptCall:
    """One call of `windows.lua`: some of a series' entities, and the rows to send for them."""

    logs: "SeriesLogs"
    keys: list[bytes]
    counts: list[int]
    """How many of the rows belong to each key."""
    rows: np.ndarray
    places: Integers
    """Each row's place among the `SeriesRows` that it was made from."""
    is_scanned: bool = False
    """Whether the reply goes to the C kernel, and not to numpy."""
    reads: bool = False
    spans: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    """By a key's place, the spans of time for which summaries will not do."""
    cuts_us: list[int] = field(default_factory=list)
    """The last moments before the calendar periods and the steps that are asked for."""

    def packed_by_key(self) -> list[bytes]:
        return [own.tobytes() for own in np.split(self.rows, np.cumsum(self.counts)[:-1])]

    def unpack(self, reply: Reply) -> LogRows:
        return kernel.unpack(reply, self.counts, self.rows)

    def of_keys(self, places: Integers) -> "ScriptCall":
        """The call for some of its keys, to be worked out by numpy."""
        own = np.isin(np.repeat(np.arange(len(self.keys)), self.counts), places)
        keys = [self.keys[place] for place in places.tolist()]
        counts = [self.counts[place] for place in places.tolist()]
        parts = {"counts": counts, "rows": self.rows[own], "places": self.places[own]}
        return replace(self, keys=keys, is_scanned=False, spans={}, **parts)  # type: ignore[arg-type]


class SeriesLogs:
    """The logs of one series, one for each entity."""

    def __init__(
        self, keyspace: Keyspace, feed: Feed, cutoffs_us: Mapping[Series, int], cache: TailCache
    ) -> None:
        self.cache = cache
        self.taken_for_folded = 0
        """How many rows were left out because they lay among a coarse tail's summarised events."""
        self.feed, self.series = feed, feed.series
        self.names = [window.name for window in feed.windows]
        self.scanner = kernel.KernelScanner(feed.windows) if kernel.can_scan(feed.windows) else None
        self._keyspace = keyspace
        self._cutoffs_us = cutoffs_us
        self._job = _job(feed)
        self._last_digests: tuple[Collection[Any], list[bytes]] = [], []

    def hold_folding(self) -> None:
        """Keeps a coarse tail from summarising the logs that these calls add to, for an hour."""
        self._job["holds_folding"] = bool(self.series.coarse)

    def digests(self, names: Collection[Any]) -> list[bytes]:
        """What stands for each entity in Redis."""
        if names != self._last_digests[0]:  # A deferred series is asked three times for a batch.
            salt = self.series.id.encode()
            encoded = map(msgspec.json.encode, names)
            digests = [blake2b(name, digest_size=12, salt=salt).digest() for name in encoded]
            self._last_digests = names, digests
        return self._last_digests[1]

    def keys(self, digests: Sequence[bytes]) -> list[bytes]:
        return self._keyspace.keys(f"w:{self.feed.reader}:{self.series.id}", digests)

    def event_calls(self, rows: SeriesRows, events: Events, reads: bool) -> list[ScriptCall]:
        """The calls that add these rows, which are grouped by entity."""
        packed = packed_rows(rows, events, GIVEN)
        packed["value"] = rows.value
        most_scanned = kernel.MAX_ASKING if reads and self.scanner else 0
        calls = self.calls(self.digests(rows.names), rows.entity, packed, most_scanned)
        for call in calls:
            call.reads = reads
        return calls

    def calls(
        self, digests: Sequence[bytes], entity: Integers, rows: np.ndarray, most_scanned: int = 0
    ) -> list[ScriptCall]:
        """The calls for rows that are grouped by entity: one for each group of keys that can go
        together.

        Entities with at most `most_scanned` rows get calls of their own, for the C kernel.
        """
        keys, counts = self.keys(digests), np.bincount(entity).tolist()
        groups = self._keyspace.groups(digests)
        if len(groups) == 1 and not min(counts) <= most_scanned < max(counts):
            is_scanned = counts[0] <= most_scanned
            return [ScriptCall(self, keys, counts, rows, np.arange(len(rows)), is_scanned)]
        calls = []
        starts = list(accumulate(counts, initial=0))
        for group in groups:
            for is_scanned in (True, False):
                if places := [n for n in group if (counts[n] <= most_scanned) is is_scanned]:
                    own = np.array([row for n in places for row in range(*starts[n : n + 2])])
                    parts = [keys[n] for n in places], [counts[n] for n in places], rows[own], own
                    calls.append(ScriptCall(self, *parts, is_scanned))
        return calls

    def job(self, name: str, call: ScriptCall) -> bytes:
        """The script's first argument."""
        job = self._job | {"name": name, "read": call.reads, "spans": call.spans}
        job |= {"cuts": call.cuts_us, "cutoff": str(self._cutoffs_us[self.series])}
        return msgspec.json.encode(job)


class _Request:
    """A call's arguments, with the copies of tails that they name, which its reply refers to."""

    def __init__(self, name: str, call: ScriptCall, stamp: bytes) -> None:
        self._call = call
        self._is_peek = name == "peek"
        self._copies = call.logs.cache.take(call.keys)
        self._sent, self._ends = kernel.pack(call.rows, call.counts, self._copies, stamp)
        self.arguments = [call.logs.job(name, call), self._sent]

    def reply(
        self, tails: list[Any], trees: list[tuple[int, bytes, list[bytes]]], taken_for_folded: int
    ) -> Reply:
        """Completes what the script has returned, and keeps copies of the tails with no tree."""
        self._call.logs.taken_for_folded += taken_for_folded
        start, sent = 0, b"" if self._is_peek else self._sent
        for place, end in enumerate(self._ends):
            if tails[place] == _AS_COPIED:
                tails[place] = self._copies[place] + sent[start + STAMP_BYTES : end]
            start = end
        leaves, summaries, kept = [b""] * len(tails), [b""] * len(tails), tails.copy()
        for place, own_leaves, own_summaries in trees:
            leaves[place], summaries[place], kept[place] = own_leaves, b"".join(own_summaries), b""
        self._call.logs.cache.keep(zip(self._call.keys, kept, strict=True))
        return Reply(tails, leaves, summaries)


async def run(keyspace: Keyspace, name: Job, calls: Sequence[ScriptCall]) -> list[Reply]:
    """Makes the calls in one round trip, and returns their replies."""
    if not calls:
        return []
    stamp = os.urandom(STAMP_BYTES)
    requests = [_Request(name, call, stamp) for call in calls]
    sent = [(call.keys, own.arguments) for call, own in zip(calls, requests, strict=True)]
    replies = await keyspace.run(_SCRIPT, sent)
    return [own.reply(*reply) for own, reply in zip(requests, replies, strict=True)]


async def mark(
    keyspace: Keyspace, marking: Sequence[ScriptCall], adding: Sequence[ScriptCall] = ()
) -> None:
    """Replaces marks. `adding` are calls for the same keys, whose rows go in first, atomically."""
    if adding:
        stamp = os.urandom(STAMP_BYTES)
        firsts = [_Request("revise", call, stamp).arguments for call in adding]
    else:
        firsts = [[call.logs.job("mark", call)] for call in marking]
    requests = [
        (call.keys, first + call.packed_by_key())
        for call, first in zip(marking, firsts, strict=True)
    ]
    if requests:
        await keyspace.run(_SCRIPT, requests)


def packed_rows(rows: SeriesRows, events: Events, layout: np.dtype) -> np.ndarray:
    """The rows as Redis takes them, with just their ids and times filled in."""
    packed = np.empty(len(rows.event), layout)
    packed["id"] = np.frombuffer(b"".join(events.digests), "<u8")[::2][rows.event]
    if rows.is_probe is not None:
        packed["id"][rows.is_probe] ^= _PROBE
    packed["time"] = events.columns["time"][rows.event]
    return packed


def _job(feed: Feed) -> dict[str, Any]:
    """What the script must know of a series' windows, to choose the summaries that it opens."""
    windows, maturity_us = feed.windows, feed.series.maturity_us
    label_delays = [w.delay_us for w in windows if w.uses_labels or w.takes_good]
    edges = {
        0,
        *(w.delay_us for w in windows),
        *(w.reach_us for w in windows if not w.has_fixed_starts),
    }
    if label_delays and maturity_us is not None:
        edges.add(maturity_us)
    reach_us, coarse = max(window.reach_us for window in windows), feed.series.coarse
    return {
        "edges": sorted(edges),
        "reach": reach_us,
        "step": coarse.step_us if coarse else False,
        "folded_span": reach_us - coarse.after_us if coarse else False,
        "compares": any(AGGREGATES[window.aggregate].reads_latest_values for window in windows),
        "label_delay": min(label_delays, default=False),
        "ttl_ms": str(math.ceil(feed.kept_us / 1000)),
    }
