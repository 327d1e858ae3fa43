"""Working out a batch's outputs: those that decision tables set, and those that rules set."""

from collections.abc import Mapping, Sequence

import numpy as np

from riskstream.core.columns import Column, Columns, texts
from riskstream.core.decision_tables.table import OFF, SET, THRESHOLDS, DecisionTable, RowFinder
from riskstream.core.project.model import Flow
from riskstream.core.records import OUTCOMES, Value


class FlowOutputs:
    """A flow's decision tables and named outputs."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._finders = list(map(RowFinder, flow.decision_tables))
        self._defaults = {name: output.default for name, output in flow.outputs.items()}
        self._by_row = {
            table.name: {self._column_name(n): self._column(table, n) for n in table.outputs}
            for table in flow.decision_tables
        }
        self._setters = {place for place, r in enumerate(flow.rules) if r.sets and not r.shadow}

    def __bool__(self) -> bool:
        return bool(self._finders or self._defaults)

    def columns(self, given: Columns, size: int) -> dict[str, Column]:
        """Each event's row in each table, and what those rows set. Rules can read these."""
        columns = {
            name: self._values(name, [own]).repeat(size) for name, own in self._defaults.items()
        }
        for finder in self._finders:
            table, rows = finder.table, finder.rows(given, size)
            columns[table.row_variable] = np.where(rows < len(table.rows), rows + 1, np.nan)
            columns |= {name: values[rows] for name, values in self._by_row[table.name].items()}
        return columns

    def rows(self, columns: Columns, size: int) -> list[tuple[int | None, ...]]:
        """Each event's row in each table, from 1."""
        each = (columns[table.row_variable].tolist() for table in self._flow.decision_tables)
        numbers = [[None if row != row else int(row) for row in rows] for rows in each]
        return list(zip(*numbers, strict=True)) if numbers else [()] * size

    def of_event(self, rows: Sequence[int | None], fired: Sequence[int]) -> dict[str, Value]:
        """One event's outputs. A rule's value beats a table's, and a more severe rule's a milder's.

        Among rules of the same outcome, the first in the file wins. A threshold that is off is
        None.
        """
        outputs = dict(self._defaults)
        for table, row in zip(self._flow.decision_tables, rows, strict=True):
            outputs |= table.rows[row - 1].outputs if row else table.otherwise
        rules = [self._flow.rules[place] for place in reversed(fired) if place in self._setters]
        for rule in sorted(rules, key=lambda rule: OUTCOMES.index(rule.then)):
            outputs |= rule.sets
        return {n: None if n in THRESHOLDS and own == OFF else own for n, own in outputs.items()}

    def _column_name(self, output: str) -> str:
        return output if output in self._defaults else SET + output

    def _column(self, table: DecisionTable, output: str) -> Column:
        """An output's value in each row, and then for no row."""
        rows: list[Mapping[str, Value]] = [*(row.outputs for row in table.rows), table.otherwise]
        return self._values(output, [own.get(output, self._defaults.get(output)) for own in rows])

    def _values(self, output: str, values: Sequence[Value]) -> Column:
        if output in self._defaults and self._flow.outputs[output].type == "category":
            return texts([None if value is None else str(value) for value in values])
        return np.array([np.inf if value == OFF else value for value in values], float)
