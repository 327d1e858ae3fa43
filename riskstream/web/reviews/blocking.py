"""Which of an event's values can be blocked: those that a live rule stops once they are listed."""

from typing import NamedTuple

from riskstream.core.columns import texts
from riskstream.core.errors import InputError
from riskstream.core.expressions.list_tests import LISTED, ListLookup
from riskstream.core.project.model import Flow, Project, Rule, policy_kinds
from riskstream.core.records import OUTCOMES, Audit, Outcome
from riskstream.decisions.pipeline.recorded_values import as_column


class Block(NamedTuple):
    """A value that can be put on a managed list, and what a rule then does with it."""

    field: str
    value: str
    list_name: str
    rule: str
    outcome: Outcome
    is_listed: bool


def blocks_for(project: Project, flow: Flow, audit: Audit) -> list[Block]:
    """One for each field and list, with the severest rule. An allow list gives none."""
    found: dict[tuple[str, str], Block] = {}
    rules = [rule for rule in flow.rules if not rule.shadow and rule.then != "approve"]
    for rule in sorted(rules, key=lambda rule: -OUTCOMES.index(rule.then)):
        for lookup in rule.when.lookups:
            field, listed = lookup.variable or "", project.typed_lists[lookup.list_name]
            value = audit.event.get(field)
            if listed.managed and isinstance(value, str) and _stops(flow, rule, lookup, audit):
                listed.managed.refresh()
                is_listed = bool(listed.match(texts([value]), None, {})[0])
                block = Block(field, value, listed.name, rule.name, rule.then, is_listed)
                found.setdefault((field, listed.name), block)
    return list(found.values())


def _stops(flow: Flow, rule: Rule, lookup: ListLookup, audit: Audit) -> bool:
    """Whether the rule fires on this very event if its value is listed, and only then."""
    d = audit.decision
    values = audit.event | audit.features | (d.outputs or {}) | {"score": d.score}
    kinds = {name: own.kind for name, own in flow.variables.items()}
    kinds |= policy_kinds(flow.outputs, flow.decision_tables)
    try:
        columns = {name: as_column([values.get(name)] * 2, kinds[name]) for name in rule.when.names}
    except InputError:  # The field's type has changed since.
        return False
    columns[LISTED + lookup.text] = texts(["listed", ""])
    if_listed, if_not = rule.when.evaluate(columns, 2)
    return bool(if_listed == 1 and if_not != 1)
