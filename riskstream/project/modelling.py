"""The `model` section of a flow: what its models may see, and what they must obey."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from riskstream.expressions.values import Kind
from riskstream.project.settings import Setting

KEYS = ("exclude", "instances", "allow_protected", "monotone")
_DIRECTIONS = {"up": 1, "down": -1}


@dataclass(frozen=True)
class Modelling:
    monotone: Mapping[str, int]
    """1 where the risk may only rise with the input, and -1 where it may only fall."""


def read_modelling(
    setting: Setting, kinds: Mapping[str, Kind], inputs: Collection[str]
) -> Modelling:
    monotone = {}
    for name, entry in setting["monotone"].entries().items():
        if kinds.get(name) not in (Kind.NUMBER, Kind.TRUTH):
            entry.fail("only a field or feature that is a number, or true or false, has an order")
        if name in inputs:
            monotone[name] = _DIRECTIONS[entry.choice(_DIRECTIONS)]
    return Modelling(monotone)
