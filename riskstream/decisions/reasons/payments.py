"""The reasons of a decision on a payment, from its ledger entry."""

from collections.abc import Mapping

import numpy as np

from riskstream.core.columns import Mask, Numbers
from riskstream.core.records import OUTCOMES, Reason, Value
from riskstream.decisions.ledger.entries import DecisionContext, LedgerEntry, VariableInfo
from riskstream.decisions.reasons.sentences import say
from riskstream.decisions.reasons.units import in_unit

_LEAST_CONTRIBUTION, _LEAST_AMONG_WEAK = 0.25, 0.05
"""In log-odds. Trees learn up to about the first from noise in a few thousand rows."""
_LEAST_SHARE_OF_LARGEST = 0.1
_HIGH_SCORE = Reason("score", "The score reached the threshold, but no input raised it", False)


def is_material(contributions: Numbers) -> Mask:
    """Which contributions raised a score enough to be reasons. The last axis is one event's."""
    largest = contributions.max(axis=-1, keepdims=True, initial=0)
    # Where many inputs each add a little, the strongest of them are still the reasons.
    least = np.clip(largest / 2, _LEAST_AMONG_WEAK, _LEAST_CONTRIBUTION)
    return np.asarray(contributions >= np.maximum(least, _LEAST_SHARE_OF_LARGEST * largest))


def unchecked_text(rule: str, cause: str) -> str:
    """The reason of a rule that came out missing, and so gave its `on_missing` outcome."""
    return f"The rule {rule} could not be checked: {cause}"


def payment_reasons(
    entry: LedgerEntry, context: DecisionContext, values: Mapping[str, Value]
) -> list[Reason]:
    """The rules that fired, those that could not be checked, and then the model's inputs."""
    return recorded_reasons(entry, context, values) or [_HIGH_SCORE]


def recorded_reasons(
    entry: LedgerEntry, context: DecisionContext, values: Mapping[str, Value]
) -> list[Reason]:
    """As `payment_reasons`, but empty if the entry names no rule and no input."""
    rules = (context.rules[place] for place in entry.fired or ())
    reasons = [
        Reason(rule.name, rule.reason, rule.customer_safe)
        for rule in sorted(rules, key=lambda rule: -OUTCOMES.index(rule.then))
        if rule.then != "approve" and not rule.shadow
    ]
    for place, cause in entry.failed or ():
        rule = context.rules[place]
        if rule.on_missing not in (None, "approve") and not rule.shadow:
            reasons.append(Reason(rule.name, unchecked_text(rule.name, context.says(cause)), False))
    for place, share in entry.drivers or ():
        variable = context.terms[place]
        if share:
            reasons.append(Reason(variable.name, _text(variable, values), False, share / 10_000))
        else:
            value = values.get(variable.name)
            state = "is missing" if value is None or value != value else "has a new value"
            text = f"{variable.name} {state}, which the model has not learned to judge"
            reasons.append(Reason(variable.name, text, False))
    return reasons


def _text(variable: VariableInfo, values: Mapping[str, Value]) -> str:
    value = values.get(variable.name)
    if variable.sentence:
        return say(variable.sentence, value, values)
    # A context of revision 1, whose repeats must keep their words.
    if value is None or value != value:
        value = "missing"
    elif variable.is_truth:
        value = "yes" if value else "no"
    elif not isinstance(value, str):
        value = in_unit(value, "")
    return f"Raised the risk: {variable.description} ({value})"
