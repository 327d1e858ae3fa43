"""A decision table, and finding the row that applies to each event of a batch.

Stored policies hold these structs, so fields may only be added, and with a default.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec import Struct

from riskstream.core.columns import Column, Columns, Integers, Numbers
from riskstream.core.decision_tables.cells import Cell
from riskstream.core.records import Outcome, Value

THRESHOLDS = ("challenge", "review", "decline")
LOAN_TERMS = ("max_amount", "max_term", "margin", "apr")
SET = "<set> "
"""The prefix of the columns with the thresholds and loan terms that tables have set."""
OFF = "off"
_EVENTS_AT_ONCE = 4096


class NamedOutput(Struct, frozen=True):
    """A value of the user's own that tables and rules set, and that decisions carry."""

    type: Literal["category", "number", "boolean"]
    default: Value = None
    values: tuple[str, ...] = ()
    """All that a category may be, if that is stated."""


class TableRow(Struct, frozen=True):
    """One row: a condition for each input, and the outputs that it sets."""

    cells: tuple[Cell, ...]
    outputs: dict[str, Value]


class DecisionTable(Struct, frozen=True):
    """Rows of conditions, of which the first that an event meets sets its outputs."""

    name: str
    inputs: tuple[str, ...]
    texts: tuple[bool, ...]
    """For each input, whether it is text."""
    rows: tuple[TableRow, ...]
    otherwise: dict[str, Value] = {}
    """The outputs of an event that meets no row."""
    outcome: Outcome | None = None
    """The mildest outcome of such an event."""

    @property
    def outputs(self) -> list[str]:
        """The names of all that it can set."""
        own = (*(row.outputs for row in self.rows), self.otherwise)
        return list(dict.fromkeys(name for outputs in own for name in outputs))

    @property
    def row_variable(self) -> str:
        """The name under which rules read an event's row, from 1. It is missing for no row."""
        return f"{self.name}_row"


def set_by_table(columns: Columns, name: str, usual: float) -> Numbers | float:
    """Each event's threshold or loan term of that name: its table's, or else the usual one."""
    own = columns.get(SET + name)
    return usual if own is None else np.where(np.isnan(own), usual, own)


class InputClasses:
    """One input's values, sorted into classes that no row tells apart. The last is "missing"."""

    def __init__(self, cells: Sequence[Cell], is_text: bool) -> None:
        self.is_text = is_text
        self.values = sorted({value for cell in cells for value in cell.values})
        """The classes of a text. One more holds all other texts."""
        bounds = {bound for cell in cells for own in cell.ranges for bound in own}
        self.starts = np.array([-np.inf, *sorted(own for own in bounds if own is not None)])
        """The lowest number of each class."""
        self._places = {value: place for place, value in enumerate([*self.values, "\0", None])}
        count = len(self._places) if is_text else len(self.starts) + 1
        self.accepted = np.zeros((count, len(cells)), bool)
        """For each class, the rows that take it."""
        for row, cell in enumerate(cells):
            takes = self.accepted[:-1, row]
            if is_text:
                takes[:] = cell.is_negated
                takes[[self._places[value] for value in cell.values]] = not cell.is_negated
            for low, high in () if is_text else cell.ranges:
                ends = [-np.inf if low is None else low, np.inf if high is None else high]
                takes[slice(*self.starts.searchsorted(ends))] = True
            self.accepted[-1, row] = cell.takes_missing

    def of(self, column: Column) -> Integers:
        """Each value's class."""
        if self.is_text:
            other = len(self.values)
            return np.array([self._places.get(value, other) for value in column.tolist()], np.int64)
        found = self.starts.searchsorted(column, "right") - 1
        return np.where(np.isnan(column), len(self.starts), found)


class RowFinder:
    """Finds events' rows in one table, at a cost that hardly grows with the number of rows."""

    def __init__(self, table: DecisionTable) -> None:
        self.table = table
        self.classes = [
            InputClasses([row.cells[place] for row in table.rows], is_text)
            for place, is_text in enumerate(table.texts)
        ]
        # A last row, which takes everything, stands for "no row".
        padded = (
            np.pad(own.accepted, ((0, 0), (0, 1)), constant_values=True) for own in self.classes
        )
        self._bits = [np.packbits(own, axis=1) for own in padded]

    def rows(self, columns: Columns, size: int) -> Integers:
        """Each event's row, from 0. For an event with none it is the number of rows."""
        names = self.table.inputs
        classes = [own.of(columns[name]) for own, name in zip(self.classes, names, strict=True)]
        found = np.empty(size, np.int64)
        for start in range(0, size, _EVENTS_AT_ONCE):
            part = slice(start, start + _EVENTS_AT_ONCE)
            each = [bits[own[part]] for bits, own in zip(self._bits, classes, strict=True)]
            found[part] = np.unpackbits(np.bitwise_and.reduce(each), axis=1).argmax(axis=1)
        return found
