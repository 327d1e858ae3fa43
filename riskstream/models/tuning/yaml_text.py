"""Tuning's results as YAML, to be pasted into a flow of the project file."""

import math
from collections.abc import Mapping, Sequence

import yaml

from riskstream.core.records import Outcome
from riskstream.models.tuning.numbers import plain
from riskstream.models.tuning.report import SuggestedRule
from riskstream.models.tuning.variants import TUNED, SegmentRow


def thresholds_yaml(thresholds: Mapping[Outcome, float]) -> str:
    outcomes = [*(own for own in thresholds if own not in TUNED), *TUNED]
    return f"thresholds: {{{_cut_offs(thresholds, outcomes)}}}\n"


def table_yaml(name: str, by: str, rows: Sequence[SegmentRow]) -> str:
    """A decision table that sets the thresholds by one variable. Other events get the flow's."""
    key = _inline(by)
    lines = [
        "decision_tables:",
        f"  {name}:",
        f"    inputs: [{key}]",
        "    rows:",
        *(f"      - {{{key}: {_inline(c)}, {_cut_offs(own, TUNED)}}}" for c, own in rows),
        "    otherwise: usual",
    ]
    return "".join(f"{line}\n" for line in lines)


def rules_yaml(rules: Sequence[SuggestedRule]) -> str:
    entries = [
        {"name": r.name, "when": r.when, "then": r.then, "on_missing": r.on_missing}
        | {"mode": "shadow"}
        for r in rules
    ]
    if not entries:
        return ""
    lines = yaml.safe_dump(entries, sort_keys=False, width=math.inf).splitlines()
    return "rules:\n" + "".join(f"  {line}\n" for line in lines)


def _cut_offs(thresholds: Mapping[Outcome, float], outcomes: Sequence[Outcome]) -> str:
    return ", ".join(
        f"{outcome}: {plain(thresholds[outcome]) if outcome in thresholds else 'off'}"
        for outcome in outcomes
    )


def _inline(value: str | list[str]) -> str:
    """The value as it can stand between braces, quoted and escaped where it must be."""
    return yaml.safe_dump([value], default_flow_style=True, width=math.inf).strip()[1:-1]
