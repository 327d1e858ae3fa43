"""Reads a flow's `experiment`: a second policy, written as changes to the flow's own."""

from collections.abc import Callable
from dataclasses import replace

import yaml

from riskstream.core.errors import suggest
from riskstream.core.project.model import Experiment, Flow
from riskstream.core.project.sections.guardrail import read_guardrail
from riskstream.core.project.settings import Setting

_CHANGES = ("thresholds", "rules", "without_rules", "decision_tables", "pricing")
KEYS = ("name", "share", "by", "guardrail", *_CHANGES)


def read_experiment(
    setting: Setting, control: Flow, read_flow: Callable[[Setting], Flow]
) -> Experiment | None:
    """`setting` is the whole flow's, and `read_flow` reads another version of it."""
    if not (own := setting["experiment"]):
        return None
    name = own.only(*KEYS)["name"].check_slug(own["name"].text())
    if not any(own[key] for key in _CHANGES):
        own.fail(f"say what it changes, with one of {', '.join(_CHANGES)}")
    entities = [n for n, variable in control.variables.items() if variable.kind.is_text]
    by = own["by"].choice([n for n in entities if n in control.fields]) if own["by"] else None
    if by and control.fields[by].type == "category":
        own["by"].fail(f"'{by}' is a category, so the arms would not be alike; name an entity")
    treatment = read_flow(_with_changes(setting, own, control))
    share, guardrail = own["share"].share(0.001, 0.999), read_guardrail(own["guardrail"], control)
    return Experiment(name, share, by or control.partition_field, guardrail, treatment)


def _with_changes(flow: Setting, experiment: Setting, control: Flow) -> Setting:
    """The flow's settings, changed as the experiment says. Each value keeps its own line."""
    values = {key: entry.node for key, entry in flow.entries().items()}
    for key in ("experiment", "tests"):
        values.pop(key, None)
    if experiment["thresholds"]:
        usual = flow["thresholds"] or Setting.parse("{review: auto, decline: auto}", flow.file)
        values["thresholds"] = _merged(usual, experiment["thresholds"])
    if experiment["decision_tables"]:
        values["decision_tables"] = _merged(flow["decision_tables"], experiment["decision_tables"])
    if experiment["pricing"]:
        if not control.lending or not control.lending.pricing:
            experiment["pricing"].fail("the flow has no pricing to change")
        values["pricing"] = _merged(flow["pricing"], experiment["pricing"])
    rules = {rule["name"].text(): rule.node for rule in flow["rules"]}
    for item in experiment["without_rules"]:
        if rules.pop(item.text(), None) is None:
            item.fail(f"the flow has no rule '{item.text()}'{suggest(item.text(), rules)}")
    changed = [rule["name"].text() for rule in experiment["rules"]]
    kept = [node for name, node in rules.items() if name not in changed]
    nodes = [*kept, *(rule.node for rule in experiment["rules"])]
    values["rules"] = yaml.SequenceNode("tag:yaml.org,2002:seq", nodes, _mark(experiment))
    return replace(flow, node=_mapping(values, experiment))


def _merged(usual: Setting, changes: Setting) -> yaml.Node:
    entries = usual.entries() | changes.entries()
    return _mapping({key: entry.node for key, entry in entries.items()}, changes)


def _mapping(values: dict[str, yaml.Node | None], at: Setting) -> yaml.Node:
    pairs = [
        (yaml.ScalarNode("tag:yaml.org,2002:str", key, node.start_mark), node)
        for key, node in values.items()
        if node
    ]
    return yaml.MappingNode("tag:yaml.org,2002:map", pairs, _mark(at))


def _mark(setting: Setting) -> yaml.Mark:
    assert setting.node
    mark: yaml.Mark = setting.node.start_mark
    return mark
