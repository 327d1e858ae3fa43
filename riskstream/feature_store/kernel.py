"""The fast path for an entity with few events in a batch: the C kernel in `scan.c`.

It is optional in two ways. It is built only where there is a compiler, and it knows only the
built-in aggregates. All else goes to `aggregator.py`, which gives the same values.
"""

import ctypes
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.util import find_spec

import numpy as np

from riskstream.core.aggregates.registry import MAX_LATEST_VALUES
from riskstream.core.columns import Numbers
from riskstream.core.project.windows import Window
from riskstream.feature_store import replies, slots
from riskstream.feature_store.askers import Askers
from riskstream.feature_store.exact import POWERS
from riskstream.feature_store.replies import LogRows, Reply
from riskstream.feature_store.slots import PIECE_BYTES, ROW, SLOT_BYTES, STAMP_BYTES

MAX_ASKING = 16
"""Each asking event costs a pass over its entity's log. For more, numpy's running sums win."""
_CODES = (
    *("count", "sum", "mean", "std", "min", "max", "since_first", "since_last", "previous"),
    *("changed", "distinct", "is_new", "bad_count", "bad_share", "bad_run", "bad_run_age"),
    *("since_last_bad", "since_last_good"),
)
"""The aggregates that the kernel knows, in the order of its enum."""


def _load(name: str, arguments: str) -> Callable[..., int] | None:
    """A function, if built. Its name changes with its arguments, so a stale build is ignored."""
    with suppress(OSError, AttributeError):
        if (spec := find_spec("riskstream.feature_store._scan")) and spec.origin:
            function = ctypes.PyDLL(spec.origin)[name]
            function.argtypes = [
                ctypes.c_void_p if kind == "*" else ctypes.c_int64 for kind in arguments
            ]
            return function
    return None


KERNEL = _load("scan_v2", "*n**n**nnn****")
PACKER = _load("pack_v1", "***n**")
UNPACKER = _load("unpack_v1", "****nn*")
_POWERS = POWERS.tobytes()


def pack(
    given: np.ndarray, counts: Sequence[int], copies: Sequence[bytes], stamp: bytes
) -> tuple[bytes, list[int]]:
    """What `slots.pack` gives, in C if that is built."""
    if not PACKER:
        return slots.pack(given, counts, copies, stamp)
    size = len(counts)
    most_bytes = size * (STAMP_BYTES + PIECE_BYTES) + len(given) * 2 * SLOT_BYTES
    out = np.empty(size + most_bytes // 8 + 1, np.int64)
    sizes = struct.pack(f"{2 * size}q", *map(len, copies), *counts)
    used = PACKER(given.tobytes(), b"".join(copies), sizes, size, stamp, out.ctypes.data)
    return out[size:].tobytes()[:used], out[:size].tolist()


def unpack(reply: Reply, counts: Sequence[int], given: np.ndarray) -> LogRows:
    """What `replies.unpack` gives, in C if that is built."""
    if not UNPACKER:
        return replies.unpack(reply, counts, given)
    tails, leaves, summaries = map(b"".join, reply)
    sizes = *map(len, reply.tails), *map(len, reply.leaves), *map(len, reply.summaries), *counts
    own_start, rows_start = 3 * len(counts), 3 * len(counts) + len(given)
    most_rows = len(tails) // SLOT_BYTES + len(leaves) // ROW.itemsize + len(given)
    out = np.empty(rows_start + 4 * most_rows, np.int64)
    packed_sizes = struct.pack(f"{len(sizes)}q", *sizes)
    row_count = UNPACKER(
        tails, leaves, given.tobytes(), packed_sizes, len(counts), len(given), out.ctypes.data
    )
    rows = out[rows_start : rows_start + 4 * row_count].view(ROW)
    return LogRows(rows, out[:own_start].reshape(-1, 3), out[own_start:rows_start], summaries)


def can_scan(windows: Sequence[Window]) -> bool:
    """Whether the kernel is built, and knows every aggregate of these windows."""
    return KERNEL is not None and all(window.aggregate in _CODES for window in windows)


class KernelScanner:
    """Computes one series' windows with the kernel, straight from the replies of Redis."""

    def __init__(self, windows: Sequence[Window]) -> None:
        maturity_us = windows[0].series.maturity_us
        plan = [
            (_CODES.index(w.aggregate), w.delay_us, w.reach_us, w.takes_good, w.holds_asking_row)
            for w in windows
        ]
        self._plan = np.array(plan, np.int64).tobytes()
        self._width = len(windows)
        self._maturity_us = -1 if maturity_us is None else maturity_us

    def scan(self, logs: LogRows, askers: Askers) -> tuple[Numbers, list[float]]:
        """A row of windows for each asking event, and a 1 for each that it could not work out."""
        assert KERNEL
        rows, shapes, own, summaries = logs
        out = np.empty((len(own), self._width + 1))
        has_run = KERNEL(
            *(rows.ctypes.data, len(rows), summaries, shapes.tobytes(), len(shapes), own.tobytes()),
            *(self._plan, self._width, self._maturity_us, MAX_LATEST_VALUES, _POWERS),
            *[None if c is None else c.tobytes() for c in (askers.reaches_us, askers.own_values)],
            out.ctypes.data,
        )
        return out[:, :-1], out[:, -1].tolist() if has_run else [1] * len(own)
