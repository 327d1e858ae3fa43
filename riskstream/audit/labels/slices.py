"""The slices into which events are divided by their keys, so that workers can share the labels."""

from collections.abc import Collection

from riskstream.core.columns import Integers

SLICES = 24
"""At most so many workers join labels. It is part of the index's format, and of Redis's."""
ALL_SLICES = frozenset(range(SLICES))
SLICE_SQL = f"(key & 65535) % {SLICES}"


def slices_of(keys: Integers) -> Integers:
    return (keys & 65535) % SLICES


def as_bits(slices: Collection[int]) -> int:
    return sum(1 << number for number in slices)
