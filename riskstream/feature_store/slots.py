"""Slots: how rows are packed in the tail of a log. `log_tail.lua` and `scan.c` know this too.

A tail is a run of pieces. A piece is its slots' size in 3 bytes, the slots, and a stamp of 6 bytes.
Each write ends the tail in a new stamp.

A slot is 21 bytes, little-endian: 64 bits of id hash, 52 of time, 4 of kind, and a number of 48.
Nothing is rounded. A value that the number cannot hold to the last bit takes a second slot.
A row's arrival is its slot's place, counted from the header's.

    kind        the value is
    MISSING     NaN
    WHOLE       the number, unsigned. Hashed text is of this kind.
    MILLIONTHS  the number, signed, over a million
    WIDE        the double that the next slot has for an id
    MARK + s    as for WIDE. The row is a label mark of state s.
    REST        none: it is such a next slot, and has the time of the one before it
    HEADER      none: its time is the arrival of the next slot, its id names the format, and its
                number is 1 if the log has a tree
"""

import struct
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice, starmap

import numpy as np

from riskstream.core.columns import Integers

ROW = np.dtype([("id", "<u8"), ("time", "<f8"), ("value", "<f8"), ("arrival", "<f8")])
"""A row as the arithmetic takes it, and as a tree holds it."""
GIVEN = np.dtype(ROW.descr[:3])
"""An event's row, before Redis has numbered its arrival."""
SLOT_BYTES = 21
STAMP_BYTES = 6
PIECE_BYTES = 3 + STAMP_BYTES
"""What a piece takes besides its slots."""
_MOST_ADDED_TO_COPY = 16
"""With more rows at once, the script must see whether the tail is full."""
_NAME_BYTES = 14
"""The first bytes of a slot, which are the same whenever its event is delivered."""
_MISSING, _WHOLE, _MILLIONTHS, _WIDE, _MARK, _REST = 0, 1, 2, 3, 4, 8
_TIME_BITS = 52
_HIGH = 1 << 48
_MOST_MILLIONTHS = 1.4e8
_SLOT = np.dtype(
    {"names": ["id", "time", "number"], "formats": ["<u8", "<i8", "<i8"], "offsets": [0, 8, 13]}
)
"""The last two overlap, so each needs a mask or a shift."""
_pack_double = struct.Struct("<d").pack


def pack(
    given: np.ndarray, counts: Sequence[int], copies: Sequence[bytes], stamp: bytes
) -> tuple[bytes, list[int]]:
    """For each log, the stamp of its copy and the piece of its rows; and where each of those ends.

    The copy's stamp is zeros unless the copy shows that all those rows are new.
    """
    rows, parts = starmap(_slots_of, given.tolist()), []
    for count, copy in zip(counts, copies, strict=True):
        own = list(islice(rows, count))
        is_new = count <= _MOST_ADDED_TO_COPY and not any(s[:_NAME_BYTES] in copy for s in own)
        copied = copy[-STAMP_BYTES:] if copy and is_new else bytes(STAMP_BYTES)
        slots = b"".join(own)
        parts.append(copied + len(slots).to_bytes(3, "little") + slots + stamp)
    return b"".join(parts), list(accumulate(map(len, parts)))


def _slots_of(id_: int, time_us: float, value: float) -> bytes:
    """An event's row as one slot or two."""
    if value != value:
        kind, number = _MISSING, 0
    elif value.is_integer() and (0 < value < _HIGH or _pack_double(value) == bytes(8)):
        kind, number = _WHOLE, int(value)
    elif 0 < abs(value) < _MOST_MILLIONTHS and (number := round(value * 1e6)) / 1e6 == value:
        kind, number = _MILLIONTHS, number % _HIGH
    else:
        first = id_.to_bytes(8, "little") + _after_id(time_us, _WIDE, 0)
        return first + _pack_double(value) + _after_id(time_us, _REST, 0)
    return id_.to_bytes(8, "little") + _after_id(time_us, kind, number)


def _after_id(time_us: float, kind: int, number: int) -> bytes:
    return (int(time_us) | (kind | number << 4) << _TIME_BITS).to_bytes(13, "little")


def _runs_of_slots(tail: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(tail):
        size = int.from_bytes(tail[start : start + 3], "little")
        yield tail[start + 3 : start + 3 + size]
        start += size + PIECE_BYTES


def rows_in(tails: Sequence[bytes]) -> tuple[np.ndarray, Integers]:
    """The rows of some tails, and the tail that each row is from."""
    packed = [b"".join(_runs_of_slots(tail)) for tail in tails]
    slots = np.frombuffer(b"".join(packed), _SLOT)
    sizes = np.array([len(own) // SLOT_BYTES for own in packed])
    time_us = slots["time"] & (1 << _TIME_BITS) - 1
    kind = slots["time"] >> _TIME_BITS & 15
    own = np.flatnonzero(kind < _REST)
    kind, number = kind[own], slots["number"][own] >> 16
    header = np.repeat(np.cumsum(sizes) - sizes, sizes)[own]
    rows = np.empty(len(own), ROW)
    rows["id"], rows["time"] = slots["id"][own], time_us[own]
    rows["value"] = np.where(kind == _WHOLE, number % _HIGH, number / 1e6)
    rows["value"][kind == _MISSING] = np.nan
    rows["value"][kind >= _WIDE] = slots["id"][own[kind >= _WIDE] + 1].view("<f8")
    rows["arrival"] = np.where(kind < _MARK, time_us[header] + own - header - 1, _MARK - 1 - kind)
    return rows, np.repeat(np.arange(len(tails)), sizes)[own]
