"""Evaluating all of a flow's rules on a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from riskstream.core.columns import Columns, Integers, Mask
from riskstream.core.project.model import Rule
from riskstream.core.records import OUTCOMES

_DECLINE = OUTCOMES.index("decline")


@dataclass
class RuleResults:
    """What a flow's rules say about a batch. Outcomes are places in `OUTCOMES`."""

    outcomes: Integers
    """The most severe outcome that the live rules give each event."""
    binding: Integers
    """The most severe among those that no approve rule overrides."""
    allowed: Mask
    """Whether a live approve rule fired."""
    by_score: Mask
    """Whether another live rule fired that reads the score, and there is one."""
    fired: dict[int, list[int]] = field(default_factory=dict)
    """For each event with any, the places of the rules that fired, in ascending order."""
    failed: dict[int, list[tuple[int, str]]] = field(default_factory=dict)
    """Likewise the rules that came out missing, each with the cause."""
    function_errors: dict[int, dict[str, str]] = field(default_factory=dict)
    """Likewise, by rule, how a plugin's function failed."""


class RuleSet:
    """A flow's rules, ready to be run on batches."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules

    def run(self, columns: Columns, size: int) -> RuleResults:
        outcomes, binding = np.zeros((2, size), np.int64)
        result = RuleResults(outcomes, binding, np.zeros(size, bool), np.zeros(size, bool))
        for place, rule in enumerate(self._rules):
            truth, run = rule.when.run(columns, size)
            fires, is_unknown = truth == 1, np.isnan(truth)
            for row in np.flatnonzero(fires).tolist():
                result.fired.setdefault(row, []).append(place)
            for row in np.flatnonzero(is_unknown).tolist():
                result.failed.setdefault(row, []).append((place, run.cause(row)))
            for cause, rows in run.failures:
                for row in np.flatnonzero(rows).tolist():
                    result.function_errors.setdefault(row, {})[f"rule {rule.name}"] = cause
            if rule.shadow:
                continue
            own = fires * OUTCOMES.index(rule.then)
            if rule.on_missing:
                own[is_unknown] = OUTCOMES.index(rule.on_missing)
            result.outcomes = np.maximum(result.outcomes, own)
            if rule.then == "approve":
                result.allowed |= fires
                continue
            # No approve rule overrides a decline, nor a decline rule that could not be checked,
            # nor the review of an application that lacks a data source's values.
            is_binding = rule.then == "decline" or rule.is_binding
            binds = own if is_binding else own * (own == _DECLINE)
            result.binding = np.maximum(result.binding, binds)
            if "score" in rule.when.names:
                result.by_score |= fires & ~np.isnan(columns["score"])
        return result
