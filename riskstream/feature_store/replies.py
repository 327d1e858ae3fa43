"""What `windows.lua` returns, and how it becomes rows and then a `WindowLog`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from riskstream.core.columns import Integers, Mask
from riskstream.core.readers.labels import NO_MARKS, LabelMarks
from riskstream.feature_store.slots import GIVEN, ROW, rows_in
from riskstream.feature_store.window_log import STRIDE, SUMMARY, WindowLog

SUMMARY_BYTES = 14 * 8
_LAST_ARRIVALS = 1 << 50


class Reply(NamedTuple):
    """What one call has read, with an item for each of its logs. Most have no tree."""

    tails: list[bytes]
    leaves: list[bytes]
    summaries: list[bytes]


class LogRows(NamedTuple):
    """A reply, unpacked, and with the rows of the events that ask."""

    rows: np.ndarray
    """One log after another: its leaves' rows, its tail's, and the asking ones that it lacks."""
    shapes: Integers
    """For each log, the numbers of its rows, of its summaries and of its asking events."""
    own: Integers
    """Each asking event's row."""
    summaries: bytes


def unpack(reply: Reply, counts: Sequence[int], given: np.ndarray) -> LogRows:
    """The logs' rows. `counts` says how many of the `given` rows ask in each log.

    One that Redis has not stored, as in a peek, counts as the last to arrive.
    """
    places = np.arange(len(counts))
    leaves = np.frombuffer(b"".join(reply.leaves), ROW)
    leaf_logs = np.repeat(places, [len(own) // ROW.itemsize for own in reply.leaves])
    tails, tail_logs = rows_in(reply.tails)
    asking = np.empty(len(given), ROW)
    asking[list(GIVEN.names or ())] = given
    asking["arrival"] = _LAST_ARRIVALS + np.arange(len(given))
    rows = np.concatenate([own.view("<u8") for own in (leaves, tails, asking)]).view(ROW)
    log = np.concatenate([leaf_logs, tail_logs, np.repeat(places, counts)])
    names = rows["id"].view(np.int64) ^ (log * STRIDE + rows["time"].astype(np.int64))
    stored = len(rows) - len(given)
    likely = np.flatnonzero(_may_be_among(names, names[stored:]) & (rows["arrival"] >= 0))
    likely = likely[np.argsort(names[likely], kind="stable")]
    own = likely[np.searchsorted(names[likely], names[stored:])]
    kept = np.append(np.arange(stored), own[own >= stored])
    kept = kept[np.argsort(log[kept], kind="stable")]
    moved_to = np.empty(len(rows), np.int64)
    moved_to[kept] = np.arange(len(kept))
    summary_counts = [len(part) // SUMMARY_BYTES for part in reply.summaries]
    shapes = np.column_stack([np.bincount(log[kept]), summary_counts, counts])
    return LogRows(rows.take(kept), shapes, moved_to[own], b"".join(reply.summaries))


def read_log(parts: Sequence[LogRows]) -> tuple[WindowLog, Integers]:
    """The parts as one log, and the place of each asking row among the calls' events."""
    rows = np.frombuffer(b"".join([part.rows.tobytes() for part in parts]), ROW)
    sizes, summary_counts, _ = np.concatenate([part.shapes for part in parts]).T
    starts = np.cumsum([0, *(len(part.rows) for part in parts[:-1])])
    own = [part.own + start for part, start in zip(parts, starts, strict=True)]
    numbers = np.frombuffer(b"".join([part.summaries for part in parts]), "<f8")
    owners = np.repeat(np.arange(len(sizes)), summary_counts)
    numbers = np.column_stack([owners, numbers.reshape(-1, SUMMARY_BYTES // 8)])
    summaries = np.ascontiguousarray(numbers).view(SUMMARY).reshape(-1)

    times_us, arrival = rows["time"].astype(np.int64), rows["arrival"].astype(np.int64)
    is_event = arrival >= 0
    key = np.repeat(np.arange(len(sizes)) * STRIDE, sizes) + times_us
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
    log = WindowLog(
        key[order], arrival[order], value[order], asking[by_row], marks, summary_rows, summaries
    )
    return log, by_row


def _read_marks(
    rows: np.ndarray, key: Integers, is_event: np.ndarray, places: Integers
) -> LabelMarks:
    """The label marks among the rows, each matched to its event by id and key."""
    marks = np.flatnonzero(~is_event)
    if not len(marks):
        return NO_MARKS
    names = rows["id"].view(np.int64) ^ key
    events = np.flatnonzero(_may_be_among(names, names[marks]) & is_event)
    events = events[np.argsort(names[events])]
    owner = places[events[np.searchsorted(names[events], names[marks])]]
    found = LabelMarks(owner, rows["value"][marks], (-1 - rows["arrival"][marks]).astype(np.int64))
    return found.take(np.argsort(owner, kind="stable"))


def _may_be_among(names: Integers, wanted: Integers) -> Mask:
    """A table of the names' low bits rules out most of them without a search."""
    maybe = np.zeros(1 << 16, bool)
    maybe[wanted & 0xFFFF] = True
    return np.asarray(maybe[names & 0xFFFF])
