"""Finding decision tables and outputs that load, but cannot do what their author meant."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from riskstream.core.decision_tables.coverage import Coverage, TooComplexError
from riskstream.core.decision_tables.table import DecisionTable
from riskstream.core.errors import name_some
from riskstream.core.expressions.compiler import compile_expression
from riskstream.core.project.model import Flow, Project
from riskstream.core.project.sections.decision_tables import input_domains
from riskstream.decisions.checks.literals import unmatched_values
from riskstream.decisions.checks.seen_values import SeenValues

_MOST_VALUES = 50


def table_problems(
    project: Project, flow: Flow, samples: Mapping[str, SeenValues]
) -> Iterator[tuple[str, str, str, str]]:
    """For each finding: the part, its name, a code and a text."""
    for table in flow.decision_tables:
        found = [
            *_holes(flow, table),
            *_unseen(project, flow, table, samples),
            *_misread(table, samples),
            *_limits(flow, table),
        ]
        if protected := [name for name in table.inputs if name in flow.protected]:
            text = f"it treats applicants differently by {name_some(protected)}, which is protected"
            found.append(("protected", text))
        yield from (("table", table.name, *own) for own in found)


def unset_outputs(flow: Flow) -> Iterator[tuple[str, str, str, str]]:
    named = {name for arm in flow.arms for table in arm.decision_tables for name in table.outputs}
    named |= {name for arm in flow.arms for rule in arm.rules for name in rule.sets}
    for name, output in flow.outputs.items():
        if name not in named and output.default is None:
            yield "output", name, "never_set", "no table or rule sets it, and it has no default"


def _holes(flow: Flow, table: DecisionTable) -> Iterator[tuple[str, str]]:
    domains = input_domains(table.inputs, flow.rule_kinds, flow.fields, flow.features)
    with suppress(TooComplexError):  # Its gaps were checked when it was read.
        for example in Coverage(table, domains).holes():
            yield "gap", f"between its rows, none applies when {example}, so 'otherwise' does"


def _unseen(
    project: Project, flow: Flow, table: DecisionTable, samples: Mapping[str, SeenValues]
) -> Iterator[tuple[str, str]]:
    scope = project.scope(flow.rule_kinds)
    for place, name in enumerate(table.inputs):
        values = sorted({value for row in table.rows for value in row.cells[place].values})
        tests = [[value] for value in values] if len(values) <= 3 else [values[:_MOST_VALUES]]
        for own in filter(None, tests):
            test = compile_expression(f"{name} in {[text[:70] for text in own]!r}", scope)
            yield from unmatched_values(project, flow, test, samples)


def _misread(table: DecisionTable, samples: Mapping[str, SeenValues]) -> Iterator[tuple[str, str]]:
    """Finds cells such as `not employed`, which are conditions but also values of their input."""
    for place, name in enumerate(table.inputs):
        seen = (sample.variables.get(name) for sample in samples.values())
        values = {value for own in seen if own for value in own.categories or ()}
        for cell in (row.cells[place] for row in table.rows):
            if cell.text in values - {"any", *cell.values}:
                text = f"'{cell.text}' is read as a condition, but {name} also has it as a value"
                yield "ambiguous", f"{text}; for the value, write the YAML list ['{cell.text}']"


def _limits(flow: Flow, table: DecisionTable) -> Iterator[tuple[str, str]]:
    if not flow.lending or not (pricing := flow.lending.pricing):
        return
    bounds = {
        "max_amount": (pricing.min_amount, pricing.max_amount),
        "max_term": (1, pricing.max_term),
        "apr": (pricing.min_apr, pricing.max_apr),
    }
    for outputs in (*(row.outputs for row in table.rows), table.otherwise):
        for name, (low, high) in bounds.items():
            if isinstance(value := outputs.get(name), float) and not low <= value <= high:
                text = f"{name} {value:g} is outside the hard limits of 'pricing', which come last"
                yield "beyond_limit", text
