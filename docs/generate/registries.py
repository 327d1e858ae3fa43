"""The tables of window aggregates and rule functions, from their registries."""

from collections.abc import Iterable
from pathlib import Path

import yaml

from docs.generate.markdown import table
from riskstream.core.aggregates.registry import AGGREGATES
from riskstream.core.expressions.functions.registry import FUNCTIONS, function_names

_DESCRIPTIONS = Path(__file__).with_name("registries.yaml")


def aggregate_table() -> str:
    rows = []
    for name, (meaning, when_empty) in _described("aggregates", AGGREGATES).items():
        aggregate = AGGREGATES[name]
        of = {"number": "A number", "any": "Any value", None: ""}[aggregate.of]
        only_good = "yes" if aggregate.allows_only_good else ""
        rows.append((f"`{name}`", meaning, of, str(when_empty), only_good))
    return table(["`agg`", "Value", "`of`", "With no events", "Allows `only: good`"], rows)


def function_table() -> str:
    rows = []
    for name, (arguments, meaning) in _described("functions", function_names()).items():
        takes = gives = "any"  # The compiler supplies `coalesce`, which suits every type.
        if function := FUNCTIONS.get(name):
            options = function.options[-1] if function.options else ()
            optional = ["text" if own is str else "number" for own in options]
            optional += ["text"] * function.on_wall_clock
            takes = ", ".join(kind.name.lower() if kind else "any" for kind in function.takes)
            takes += " or list" if function.read_targets else ""
            takes += f"; optionally {', '.join(optional)}" if optional else ""
            gives = function.gives.name.lower()
        rows.append((f"`{name}({arguments})`", takes, gives, meaning))
    return table(["Function", "Takes", "Gives", "Meaning"], rows)


def _described(section: str, names: Iterable[str]) -> dict[str, list[str]]:
    """The section's descriptions, which must cover exactly what is registered."""
    descriptions = yaml.load(_DESCRIPTIONS.read_text("utf-8"), yaml.BaseLoader)[section]
    if differing := descriptions.keys() ^ set(names):
        raise LookupError(f"{_DESCRIPTIONS} and the {section} differ in: {sorted(differing)}")
    return descriptions
