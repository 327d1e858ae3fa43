"""An experiment's figures and changes in words, for the terminal and the console alike."""

from collections.abc import Iterator

import msgspec

from riskstream.core.privacy import mask_long_numbers
from riskstream.core.project.model import Flow, Rule
from riskstream.models.experiments.intervals import Estimate

UNKNOWN = "unknown"
_MOST_CHANGES = 50


def figure(value: float, is_money: bool, is_difference: bool = False) -> str:
    """A rate in percent, a difference of rates in points, or an amount."""
    shown = value if is_money else 100 * value
    digits = 3 if 0 < abs(shown) < 0.1 else 2
    if is_difference:
        return f"{shown:+,.{digits}f}"
    return f"{shown:,.{digits}f}{'' if is_money else '%'}"


def value_text(estimate: Estimate | None, is_money: bool, is_difference: bool = False) -> str:
    if estimate is None:
        return UNKNOWN
    unit = " pts" if is_difference and not is_money else ""
    return figure(estimate.value, is_money, is_difference) + unit


def interval_text(estimate: Estimate | None, is_money: bool, is_difference: bool = False) -> str:
    if estimate is None or estimate.low is None or estimate.high is None:
        return ""
    ends = (estimate.low, estimate.high)
    low, high = (figure(end, is_money, is_difference) for end in ends)
    return f"{low.removesuffix('%')} to {high}"


def treatment_changes(flow: Flow) -> list[str]:
    """How the treatment of the flow's experiment differs from the flow's own policy."""
    changes = [mask_long_numbers(own) for own in _changes(flow, flow.treatment)]
    if len(changes) > _MOST_CHANGES:
        return [*changes[:_MOST_CHANGES], f"And {len(changes) - _MOST_CHANGES} more."]
    return changes or ["Nothing: both arms have the same policy."]


def _changes(control: Flow, treatment: Flow) -> Iterator[str]:
    for outcome in {**control.thresholds, **treatment.thresholds}:
        before, after = (arm.thresholds.get(outcome, "off") for arm in (control, treatment))
        if before != after:
            yield f"The {outcome} threshold is {after}, not {before}."
    usual, tried = ({r.name: _rule_text(r) for r in arm.rules} for arm in (control, treatment))
    for name in usual | tried:
        if name not in tried:
            yield f"The rule {name} is left out."
        elif name not in usual:
            yield f"The rule {name} is added: {tried[name]}."
        elif usual[name] != tried[name]:
            yield f"The rule {name} is: {tried[name]}. In the control it is: {usual[name]}."
    tables = {table.name: table for table in control.decision_tables}
    for table in treatment.decision_tables:
        if table != tables.get(table.name):
            yield f"The table {table.name} is {'replaced' if table.name in tables else 'added'}."
    if control.lending and treatment.lending:
        prices = [msgspec.to_builtins(own.pricing) for own in (control.lending, treatment.lending)]
        for key, value in (prices[1] or {}).items():
            if value != prices[0].get(key):
                yield f"The pricing's {key} is {value}, not {prices[0].get(key)}."


def _rule_text(rule: Rule) -> str:
    parts = [f"{rule.then} when {rule.when.text}"]
    parts += [f"{rule.on_missing} if that is missing"] if rule.on_missing else []
    parts += [f"set {name} to {value}" for name, value in rule.sets.items()]
    parts += [f"add {own.value.text} to {own.list_name}" for own in rule.adds]
    parts += ["in shadow"] if rule.shadow else []
    return ", ".join(parts)
