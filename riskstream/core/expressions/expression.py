"""The types of the rule language, and a compiled expression."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from enum import Enum
from typing import TYPE_CHECKING

import numpy as np

from riskstream.core.columns import Column, Columns, Mask, Texts

if TYPE_CHECKING:
    from riskstream.core.expressions.functions.plugin import PluginFunction
    from riskstream.core.expressions.list_tests import ListLookup, Matcher


class Kind(Enum):
    """The type of a value. Its name enters stored hashes, and its value reads well in a message."""

    NUMBER = "a number"
    TRUTH = "true or false"
    TIME = "a time"
    TEXT = "text"
    CARD = "a card"
    PHONE = "a phone number"
    EMAIL = "an email address"
    ADDRESS = "an address"
    ACCOUNT = "an account number"

    @property
    def is_text(self) -> bool:
        return self is Kind.TEXT or self is Kind.CARD or self in _DETAIL_KINDS

    @property
    def is_hashed(self) -> bool:
        """Whether its values are kept only as keyed hashes."""
        return self is Kind.CARD or self in _DETAIL_KINDS


DETAILS = {kind.name.lower(): kind for kind in (Kind.PHONE, Kind.EMAIL, Kind.ADDRESS, Kind.ACCOUNT)}
"""The personal details that can be hashed as cards are, by their name in the project file."""
_DETAIL_KINDS = tuple(DETAILS.values())
UNEXPLAINED = "a value is missing"


class ExpressionError(ValueError):
    """An expression cannot be compiled. The text tells its author why."""


@dataclass(frozen=True)
class Scope:
    """What an expression may name, and how the times and card numbers written in it are read."""

    kinds: Mapping[str, Kind]
    lists: Mapping[str, frozenset[str]] = field(default_factory=dict)
    zone: tzinfo = UTC
    hash_card: Callable[[str], str] = str
    calling_code: str = ""
    is_decimal: bool = True
    """False for the plain float arithmetic that decisions of revision 1 are replayed with."""
    plugins: Mapping[str, "PluginFunction"] = field(default_factory=dict)
    typed_lists: Mapping[str, "Matcher"] = field(default_factory=dict)
    """One that is in `lists` too is read from there for a kind of value that its type refuses."""


@dataclass
class Evaluation:
    """One evaluation of an expression over a batch, which remembers why values went missing."""

    columns: Columns
    size: int
    gaps: list[tuple[str, Mask]] = field(default_factory=list)
    """Each cause of a missing value that was met, with the rows that it affects."""
    failures: list[tuple[str, Mask]] = field(default_factory=list)
    """Likewise each way in which a plugin's function failed."""

    def failure_texts(self) -> Texts:
        """For each row, how a plugin's function first failed on it, or None."""
        found = np.full(self.size, None)
        for cause, rows in reversed(self.failures):
            found[rows] = cause
        return found

    def cause(self, row: int) -> str:
        """Why this row's result is missing, such as "division by zero"."""
        return next((cause for cause, rows in self.gaps if rows[row]), UNEXPLAINED)


Step = Callable[[Evaluation], Column]
"""A compiled part of an expression, which gives a value for each event of the batch."""


@dataclass(frozen=True)
class Expression:
    """A compiled expression, with the variables (`names`) and the named lists that it uses."""

    text: str
    """Normalised, so that spacing and quotes do not change a definition."""
    kind: Kind
    names: frozenset[str]
    lists: frozenset[str]
    uses_zone: bool
    step: Step
    list_kinds: frozenset[tuple[str, Kind]] = frozenset()
    """Each plain list that it uses, with the kind of value that it looks for there."""
    plugins: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The source hash of each plugin function that it calls."""
    lookups: tuple["ListLookup", ...] = field(default=(), compare=False)
    """Its tests against lists that have a type."""

    def run(self, columns: Columns, size: int) -> tuple[Column, Evaluation]:
        """The value for each of `size` events, and the evaluation, which explains missing ones."""
        evaluation = Evaluation(columns, size)
        with np.errstate(all="ignore"):
            return self.step(evaluation), evaluation

    def evaluate(self, columns: Columns, size: int) -> Column:
        return self.run(columns, size)[0]
