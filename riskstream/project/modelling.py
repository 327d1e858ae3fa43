"""The `model` section of a flow: what its models may see, and what they must obey."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from riskstream.expressions.values import Kind
from riskstream.project.pricing_rules import PricingRule, read_pricing_rules
from riskstream.project.settings import Setting

KEYS = ("exclude", "instances", "allow_protected", "monotone", "pricing_rules")
_DIRECTIONS = {"up": 1, "down": -1}


@dataclass(frozen=True)
class Modelling:
    monotone: Mapping[str, int]
    """1 where the risk may only rise with the input, and -1 where it may only fall."""
    pricing_rules: tuple[PricingRule, ...] = ()


def read_modelling(
    setting: Setting, kinds: Mapping[str, Kind], inputs: Collection[str], is_credit: bool
) -> Modelling:
    monotone = {}
    for name, entry in setting["monotone"].entries().items():
        if kinds.get(name) not in (Kind.NUMBER, Kind.TRUTH):
            entry.fail("only a field or feature that is a number, or true or false, has an order")
        if name in inputs:
            monotone[name] = _DIRECTIONS[entry.choice(_DIRECTIONS)]
    rules = setting["pricing_rules"]
    if rules and not is_credit:
        rules.fail("only a credit flow has this")
    return Modelling(monotone, read_pricing_rules(rules, kinds, inputs, monotone))
