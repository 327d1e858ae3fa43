"""Finding a decision table's gaps and overlaps, each with an example."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from riskstream.core.decision_tables.table import DecisionTable, InputClasses, RowFinder

_MOST_STEPS = 2_000_000
_Example = tuple[tuple[int, int], ...]
"""The place of each input, with one of its classes."""


class Domain(NamedTuple):
    """The values that an input can have."""

    low: float = -math.inf
    high: float = math.inf
    is_whole: bool = False
    may_be_missing: bool = True
    is_truth: bool = False


class TooComplexError(Exception):
    """A table has too many combinations of conditions for all of them to be tried."""


class Coverage:
    """Tries every combination of the inputs' classes. Sets of rows are the bits of integers."""

    def __init__(self, table: DecisionTable, domains: Mapping[str, Domain]) -> None:
        self._table = table
        self._classes = RowFinder(table).classes
        self._domains = [domains[name] for name in table.inputs]
        self._rows_of = [
            {place: _as_bits(own.accepted[place]) for place in _possible(own, domain)}
            for own, domain in zip(self._classes, self._domains, strict=True)
        ]
        self._combinations = self._combine(range(len(table.inputs)))

    def gap(self) -> str | None:
        """An event that meets no row."""
        return self._describe(self._combinations[0]) if 0 in self._combinations else None

    def overlap(self) -> tuple[int, int, str] | None:
        """Two rows, and an event that meets both."""
        for rows, example in self._combinations.items():
            if others := rows & (rows - 1):
                return _first(rows), _first(others), self._describe(example)
        return None

    def unreachable(self) -> list[int]:
        """The rows that are the first for no event."""
        firsts = {_first(rows) for rows in self._combinations if rows}
        return [row for row in range(len(self._table.rows)) if row not in firsts]

    def holes(self) -> Iterator[str]:
        """For each number, an event that meets no row although a lower and a higher one would."""
        places = range(len(self._classes))
        for place in (place for place in places if not self._classes[place].is_text):
            numbers = [
                own for own in self._rows_of[place] if own < len(self._classes[place].starts)
            ]
            for rows, example in self._combine([n for n in places if n != place]).items():
                met = [n for n, own in enumerate(numbers) if rows & self._rows_of[place][own]]
                if met and (skipped := set(range(met[0], met[-1])) - set(met)):
                    yield self._describe((*example, (place, numbers[min(skipped)])))
                    break

    def _combine(self, places: Sequence[int]) -> dict[int, _Example]:
        """Each set of rows that some values of these inputs meet, with the first such values."""
        found: dict[int, _Example] = {(1 << len(self._table.rows)) - 1: ()}
        for place in places:
            if len(found) * len(self._rows_of[place]) > _MOST_STEPS:
                raise TooComplexError
            before, found = found, {}
            for rows, example in before.items():
                for own, taking in self._rows_of[place].items():
                    if rows & taking not in found:
                        found[rows & taking] = (*example, (place, own))
        return found

    def _describe(self, example: _Example) -> str:
        parts = (
            f"{self._table.inputs[place]} {_words(self._classes[place], own, self._domains[place])}"
            for place, own in sorted(example)
        )
        return " and ".join(parts)


def _as_bits(accepted: np.ndarray) -> int:
    return int.from_bytes(np.packbits(accepted, bitorder="little").tobytes(), "little")


def _first(rows: int) -> int:
    return (rows & -rows).bit_length() - 1


def _possible(classes: InputClasses, domain: Domain) -> Iterator[int]:
    """The classes in which the input can have a value."""
    missing = len(classes.accepted) - 1
    for place in range(missing):
        if classes.is_text:
            yield place
            continue
        low, end = max(classes.starts[place], domain.low), _end(classes, place)
        low = math.ceil(low) if domain.is_whole else low
        if low < end and low <= domain.high:
            yield place
    if domain.may_be_missing:
        yield missing


def _end(classes: InputClasses, place: int) -> float:
    return float(classes.starts[place + 1]) if place + 1 < len(classes.starts) else math.inf


def _words(classes: InputClasses, place: int, domain: Domain) -> str:
    if place == len(classes.accepted) - 1:
        return "is missing"
    if classes.is_text:
        return (
            f"is '{classes.values[place]}'" if place < len(classes.values) else "is anything else"
        )
    low, end = float(classes.starts[place]), _end(classes, place)
    if domain.is_truth:
        return "is true" if low > 0 else "is false"
    if math.nextafter(low, math.inf) == end:
        return f"is {low:.15g}"
    bounds = [*_bound(low, ">=", ">"), *_bound(end, "<", "<=")]
    return " and ".join(bounds) or "is any number"


def _bound(number: float, if_written: str, if_next: str) -> list[str]:
    """A bound as it was written. One such as `> 5` is held as the float that follows 5."""
    if math.isinf(number):
        return []
    before = math.nextafter(number, -math.inf)
    is_next = len(repr(before)) < len(repr(number))
    return [f"{if_next} {before:.15g}" if is_next else f"{if_written} {number:.15g}"]
