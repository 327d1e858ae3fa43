"""Reads a flow's `rules`, with the outputs that they set and the lists that they add to."""

import re
from collections.abc import Mapping, Sequence
from typing import get_args

from riskstream.core.decision_tables.table import DecisionTable, NamedOutput
from riskstream.core.errors import suggest
from riskstream.core.expressions.expression import Expression, Kind
from riskstream.core.lists.typed_list import managed_lists
from riskstream.core.privacy import mask_long_numbers
from riskstream.core.project.model import DerivedFeature, Feature, Rule, RuleAddition, policy_kinds
from riskstream.core.project.sections.features import FeatureReader
from riskstream.core.project.sections.outputs import read_setting
from riskstream.core.project.settings import Setting
from riskstream.core.records import OUTCOMES, Mode

KEYS = (
    *("name", "when", "then", "on_missing", "reason", "customer_safe", "mode", "kind"),
    *("set", "add"),
)
_PATTERN_CALL = re.compile(r"[\s(]*(subnet|domain)\s*\(")


def read_rules(
    setting: Setting,
    reader: FeatureReader,
    outputs: Mapping[str, NamedOutput],
    tables: Sequence[DecisionTable],
) -> tuple[Rule, ...]:
    """The flow's own rules, and then one for each table that has an outcome for its gaps."""
    extra = policy_kinds(outputs, tables)
    rules: dict[str, Rule] = {}
    for entry in setting:
        name = entry.only(*KEYS)["name"].check_slug(entry["name"].text())
        if name in rules or name in (f"{table.name}.no_row" for table in tables):
            entry["name"].fail(f"there is already a rule named '{name}'")
        when = reader.compile(entry["when"], Kind.TRUTH, **extra)
        for lookup in when.lookups:
            if late := sorted(lookup.names & extra.keys()):
                entry["when"].fail(f"what is looked up in {lookup.list_name} cannot use {late[0]}")
        rules[name] = _read_rule(name, when, entry, reader, outputs)
    for table in tables:
        if table.outcome:
            when = reader.compile_text(f"{table.row_variable} is missing", Kind.TRUTH, **extra)
            name, reason = f"{table.name}.no_row", f"No row of the table {table.name} applies"
            rules[name] = Rule(name, when, table.outcome, reason, False, False, is_binding=True)
    return tuple(rules.values())


def _read_rule(
    name: str,
    when: Expression,
    entry: Setting,
    reader: FeatureReader,
    outputs: Mapping[str, NamedOutput],
) -> Rule:
    customer_safe = entry["customer_safe"].flag()
    if customer_safe and not entry["reason"]:
        entry["customer_safe"].fail("write the 'reason' that the customer may see")
    reason = entry["reason"].optional_text() or f"Rule {name}: {mask_long_numbers(when.text)}"
    then = entry["then"].choice(OUTCOMES)
    is_shadow = entry["mode"].choice(get_args(Mode), "live") == "shadow"
    on_missing = entry["on_missing"].choice(OUTCOMES) if entry["on_missing"] else None
    if on_missing and then == "approve":
        entry["on_missing"].fail("an approve rule that cannot be checked just does not fire")
    sets = {}
    for output, value in entry["set"].entries().items():
        if output not in outputs:
            value.fail(f"declare it under the flow's 'outputs'{suggest(output, outputs)}")
        sets[output] = read_setting(value, output, outputs)
    adds = tuple(_read_addition(own, reader) for own in entry["add"])
    return Rule(name, when, then, reason, customer_safe, is_shadow, on_missing, False, sets, adds)


def _read_addition(setting: Setting, reader: FeatureReader) -> RuleAddition:
    lists = reader.project.typed_lists
    name = setting.only("list", "value", "for")["list"].text()
    if name not in (managed := managed_lists(lists)):
        hint = suggest(name, managed) if name not in reader.project.lists else ""
        setting["list"].fail(f"a rule can add only to a list that has 'managed: true'{hint}")
    value = reader.compile(setting["value"])
    if refusal := lists[name].refusal(value.kind):
        setting["value"].fail(f"'{value.text}' is {value.kind.value}, but {refusal}")
    if not value.names or value.lists or value.plugins:
        setting["value"].fail("name the field or the feature whose value is added, such as card")
    for_us = setting["for"].duration(None, least="1s") if setting["for"] else None
    return RuleAddition(name, value, for_us, _gives_patterns(reader.features, value))


def _gives_patterns(features: Mapping[str, Feature], value: Expression) -> bool:
    """Whether an expression, or the feature that it names, gives networks or domains."""
    feature = features.get(value.text.strip())
    if isinstance(feature, DerivedFeature):
        return _gives_patterns(features, feature.expression)
    return bool(_PATTERN_CALL.match(value.text))
