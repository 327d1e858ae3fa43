"""The operations of the rule language. Each is a `Step` over whole columns.

Truth has three values, as in SQL: 1, 0, and NaN for "cannot tell". Steps that compute the same are
equal, so that `plan.py` can run them once.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from riskstream.core.columns import Column, Numbers, is_missing
from riskstream.core.expressions.expression import Evaluation, Step


@dataclass(frozen=True)
class Operation:
    """A step that computes its column from those of its operands."""

    operands: tuple["Operation", ...]

    quiet: ClassVar[int] = 0
    """How many of its first operands are expected to be missing, and so give no cause."""

    @property
    def gives_text(self) -> bool:
        return False

    @property
    def cause(self) -> str | None:
        """Why its value is missing, where no operand's is."""
        return None

    def combine(self, *columns: Column) -> Column:
        raise NotImplementedError

    def __call__(self, batch: Evaluation) -> Column:
        columns = [_quietly(operand, batch) for operand in self.operands[: self.quiet]]
        columns += [operand(batch) for operand in self.operands[self.quiet :]]
        result = self.combine(*columns)
        if cause := self.cause:
            batch.gaps.append((cause, is_missing(result)))  # The operands' gaps come first.
        return result


def _quietly(operand: Step, batch: Evaluation) -> Column:
    return operand(Evaluation(batch.columns, batch.size, failures=batch.failures))


@dataclass(frozen=True)
class Constant(Operation):
    value: float | str

    @property
    def gives_text(self) -> bool:
        return isinstance(self.value, str)

    def __call__(self, batch: Evaluation) -> Column:
        column = np.empty(batch.size, object if self.gives_text else float)
        column.fill(self.value)  # np.full would drop a text's trailing NULs.
        return column


@dataclass(frozen=True)
class Named(Operation):
    """Reads a variable."""

    name: str
    is_text: bool

    @property
    def gives_text(self) -> bool:
        return self.is_text

    @property
    def cause(self) -> str:
        return f"{self.name} is missing"

    def __call__(self, batch: Evaluation) -> Column:
        column = batch.columns[self.name]
        batch.gaps.append((self.cause, is_missing(column)))
        return column


@dataclass(frozen=True)
class Opaque(Operation):
    """A step that notes its own gaps and failures: a plugin's call, or a typed list's look-up."""

    step: Step
    key: Hashable
    """Within one scope, those with the same key give the same."""
    is_text: bool = False

    @property
    def gives_text(self) -> bool:
        return self.is_text

    def __call__(self, batch: Evaluation) -> Column:
        return self.step(batch)


@dataclass(frozen=True)
class WithOptions:
    """A function of columns, with the written-out values that it gets after them."""

    apply: Callable[..., Column]
    options: tuple[Hashable, ...]

    def __call__(self, *columns: Column) -> Column:
        return self.apply(*columns, *self.options)


@dataclass(frozen=True)
class Calculate(Operation):
    """Applies a function. A result that is not finite is missing, with `failure` as cause."""

    apply: Callable[..., Column]
    failure: str
    is_text: bool = False

    @property
    def gives_text(self) -> bool:
        return self.is_text

    @property
    def cause(self) -> str:
        return self.failure

    def combine(self, *columns: Column) -> Column:
        result = self.apply(*columns)
        return result if self.is_text else np.where(np.isfinite(result), result, np.nan)


@dataclass(frozen=True)
class Compare(Operation):
    apply: Callable[[Any, Any], Any]

    def combine(self, *columns: Column) -> Column:
        a, b = columns
        return np.where(is_missing(a) | is_missing(b), np.nan, self.apply(a, b))


@dataclass(frozen=True)
class Member(Operation):
    """`in`."""

    members: frozenset[str] | frozenset[float]

    def combine(self, *columns: Column) -> Column:
        (column,) = columns
        found = np.fromiter(map(self.members.__contains__, column.tolist()), bool, len(column))
        return np.where(is_missing(column), np.nan, found)


class Not(Operation):
    def combine(self, *columns: Column) -> Column:
        return 1 - columns[0]


class AllOf(Operation):
    """`and`: false if any operand is, even when another is missing."""

    def combine(self, *columns: Column) -> Column:
        return reduce(_both, columns)


class AnyOf(Operation):
    """`or`: true if any operand is, even when another is missing."""

    def combine(self, *columns: Column) -> Column:
        return np.asarray(1 - reduce(_both, (1 - column for column in columns)))


def _both(a: Numbers, b: Numbers) -> Numbers:
    return np.where((a == 0) | (b == 0), 0, a * b)


class IsMissing(Operation):
    quiet = 1

    def combine(self, *columns: Column) -> Column:
        return is_missing(columns[0]).astype(float)


class Coalesce(Operation):
    quiet = 1

    @property
    def gives_text(self) -> bool:
        return self.operands[0].gives_text

    def combine(self, *columns: Column) -> Column:
        first, fallback = columns
        return np.where(is_missing(first), fallback, first)


class Choose(Operation):
    """`when_true if condition else when_false`. It is missing where the condition is."""

    @property
    def gives_text(self) -> bool:
        return self.operands[1].gives_text

    def combine(self, *columns: Column) -> Column:
        condition, when_true, when_false = columns
        chosen = np.where(condition == 1, when_true, when_false)
        chosen[np.isnan(condition)] = None if chosen.dtype == object else np.nan
        return chosen
