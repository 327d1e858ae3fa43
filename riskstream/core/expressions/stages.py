"""The stages of a plan. Each runs many steps of one sort, as one operation on a matrix.

A matrix has a row for each step and a column for each event. A truth value there is one byte, in an
order that makes `and` a minimum and `or` a maximum.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from riskstream.core.columns import Column, Integers, Numbers, factorize, is_missing
from riskstream.core.expressions.steps import Operation

FALSE, UNKNOWN, TRUE = range(3)
Truths = NDArray[np.int8]
_AS_NUMBERS = np.array([0, np.nan, 1])


@dataclass
class Sheet:
    """The values of all of a plan's steps, for some events."""

    truths: Truths
    numbers: Numbers
    texts: list[Column]

    def column(self, is_text: bool, slot: int) -> Column:
        return self.texts[slot] if is_text else self.numbers[slot]


@dataclass
class Stage:
    """Steps of one sort, none of which needs another's result."""

    slots: Integers
    """The row in which each step's result goes."""
    operands: Integers
    """The rows of the steps' first operands, then those of their second ones, and so on."""
    steps: Sequence[Any]

    def run(self, sheet: Sheet) -> None:
        raise NotImplementedError


class Conjunctions(Stage):
    def run(self, sheet: Sheet) -> None:
        sheet.truths[self.slots] = sheet.truths[self.operands].min(axis=0)


class Disjunctions(Stage):
    def run(self, sheet: Sheet) -> None:
        sheet.truths[self.slots] = sheet.truths[self.operands].max(axis=0)


class Negations(Stage):
    def run(self, sheet: Sheet) -> None:
        sheet.truths[self.slots] = TRUE - sheet.truths[self.operands[0]]


class AsTruths(Stage):
    def run(self, sheet: Sheet) -> None:
        numbers = sheet.numbers[self.operands[0]]
        sheet.truths[self.slots] = _truths(numbers == 1, np.isnan(numbers))


class AsNumbers(Stage):
    def run(self, sheet: Sheet) -> None:
        sheet.numbers[self.slots] = _AS_NUMBERS[sheet.truths[self.operands[0]]]


class Comparisons(Stage):
    """Numbers against other numbers, by one operator."""

    def run(self, sheet: Sheet) -> None:
        a, b = sheet.numbers[self.operands]
        sheet.truths[self.slots] = _truths(self.steps[0].apply(a, b), np.isnan(a) | np.isnan(b))


class Thresholds(Stage):
    """Numbers against written-out ones, by one operator."""

    def __init__(self, slots: Integers, operands: Integers, steps: Sequence[Any]) -> None:
        super().__init__(slots, operands, steps)
        self._bounds = np.array([[step.operands[1].value] for step in steps])

    def run(self, sheet: Sheet) -> None:
        numbers = sheet.numbers[self.operands[0]]
        holds = self.steps[0].apply(numbers, self._bounds)
        sheet.truths[self.slots] = _truths(holds, np.isnan(numbers))


def _truths(holds: Column, is_unknown: Column) -> Truths:
    is_true = (holds & ~is_unknown).view(np.int8)
    truths: Truths = is_true + is_true + is_unknown.view(np.int8)
    return truths


class Calculations(Stage):
    """One function of numbers. It gets the operands of all its steps end to end."""

    def run(self, sheet: Sheet) -> None:
        columns = sheet.numbers[self.operands].reshape(len(self.operands), -1)
        sheet.numbers[self.slots] = self.steps[0].combine(*columns).reshape(len(self.slots), -1)


class OneByOne(Stage):
    """Steps that take or give text, and that nothing is gained by running together."""

    def run(self, sheet: Sheet) -> None:
        step: Operation
        for slot, operands, step in zip(self.slots, self.operands.T, self.steps, strict=True):
            are_texts = [operand.gives_text for operand in step.operands]
            result = step.combine(*map(sheet.column, are_texts, operands))
            if step.gives_text:
                sheet.texts[slot] = result
            else:
                sheet.numbers[slot] = result


class Index(Protocol):
    """Many tests of one value."""

    def find(self, values: Sequence[Any]) -> Sequence[Sequence[int] | None]:
        """For each value, the places of the tests that it passes, or None if it is unreadable."""


class MemberIndex:
    """Many tests of whether a value is one of some."""

    def __init__(self, tests: Sequence[frozenset[Any]]) -> None:
        self._owners: dict[Any, list[int]] = {}
        for place, members in enumerate(tests):
            for member in members:
                self._owners.setdefault(member, []).append(place)

    def find(self, values: Sequence[Any]) -> Sequence[Sequence[int] | None]:
        return [self._owners.get(value, ()) for value in values]


class Searches(Stage):
    """Tests of one and the same operand, which an index answers for each distinct value."""

    def __init__(
        self,
        index: Callable[[Sequence[Any]], Index],
        slots: Integers,
        operands: Integers,
        steps: Sequence[Any],
    ) -> None:
        super().__init__(slots, operands, steps)
        self._index = index(steps)
        self._subject = steps[0].operands[0].gives_text, int(operands[0, 0])

    def run(self, sheet: Sheet) -> None:
        column = sheet.column(*self._subject)
        rows = np.flatnonzero(~is_missing(column))
        places, values = factorize(column[rows].tolist())
        found = self._index.find(values)
        # The last column is for the events without a value.
        truths = np.full((len(self.slots), len(values) + 1), FALSE, np.int8)
        truths[:, -1] = UNKNOWN
        if None in found:
            truths[:, [n for n, own in enumerate(found) if own is None]] = UNKNOWN
        if passing := [n for n, own in enumerate(found) if own for _ in own]:
            truths[list(chain.from_iterable(filter(None, found))), passing] = TRUE
        columns = np.full(len(column), len(values))
        columns[rows] = places
        sheet.truths[self.slots] = truths.take(columns, axis=1)
