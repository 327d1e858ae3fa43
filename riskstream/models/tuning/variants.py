"""The flow as it would be with other thresholds, and what of its tables those replace."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count

from msgspec import structs

from riskstream.core.decision_tables.cells import read_cell
from riskstream.core.decision_tables.table import OFF, DecisionTable, TableRow
from riskstream.core.expressions.expression import Kind
from riskstream.core.project.model import Flow
from riskstream.core.records import Outcome, Value

TUNED: tuple[Outcome, ...] = ("review", "decline")
_TABLE = "cut_offs"

SegmentRow = tuple[str | list[str], Mapping[Outcome, float]]
"""A cell as it is written, and that segment's thresholds."""


def with_thresholds(
    flow: Flow, thresholds: Mapping[Outcome, float], table: DecisionTable | None = None
) -> Flow:
    """The flow with these thresholds, which no table overrides but the given one."""
    kept = [_without_tuned(own) for own in flow.decision_tables]
    tables = (*kept, table) if table else tuple(kept)
    return replace(flow, thresholds=thresholds, decision_tables=tables)


def table_of(flow: Flow, by: str, rows: Sequence[SegmentRow]) -> DecisionTable:
    """The table of these rows. It may take the name of one that it wholly replaces."""
    kind = flow.variables[by].kind
    taken = {own.name for own in flow.decision_tables if not is_wholly_replaced(flow, own)}
    names = (_TABLE if number == 1 else f"{_TABLE}_{number}" for number in count(1))
    read = tuple(
        TableRow((read_cell(cell, kind, None),), {name: own.get(name, OFF) for name in TUNED})
        for cell, own in rows
    )
    return DecisionTable(
        next(n for n in names if n not in taken), (by,), (kind is Kind.TEXT,), read
    )


def tuned_columns(table: DecisionTable) -> list[str]:
    """The thresholds that the table sets, and that a tuning result sets in its place."""
    return [name for name in TUNED if name in table.outputs]


def is_wholly_replaced(flow: Flow, table: DecisionTable) -> bool:
    """Whether the table does nothing but set those thresholds."""
    is_read = any(table.row_variable in rule.when.names for rule in flow.rules)
    return set(table.outputs) <= set(TUNED) and not table.outcome and not is_read


def _without_tuned(table: DecisionTable) -> DecisionTable:
    def rest(outputs: Mapping[str, Value]) -> dict[str, Value]:
        return {name: value for name, value in outputs.items() if name not in TUNED}

    rows = tuple(TableRow(row.cells, rest(row.outputs)) for row in table.rows)
    return structs.replace(table, rows=rows, otherwise=rest(table.otherwise))
