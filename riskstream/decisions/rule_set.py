"""Evaluating all of a flow's rules on a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from riskstream.core.columns import Columns, Integers, Mask
from riskstream.core.expressions.plan import Part, Plan
from riskstream.core.expressions.stages import FALSE, TRUE, UNKNOWN
from riskstream.core.project.model import Rule
from riskstream.core.records import OUTCOMES, Outcome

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
    """A flow's rules, ready to be run on batches. Threads may share it."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules

    @cached_property
    def _plan(self) -> Plan:
        return Plan([rule.when for rule in self._rules])

    @cached_property
    def _effects(self) -> Integers:
        """For each part of `_Effect`: by rule, and by its condition's truth, what it adds."""
        effects = np.zeros((len(_Effect._fields), len(self._rules), TRUE + 1), np.int64)
        for place, rule in enumerate(self._rules):
            if not rule.shadow:
                effects[:, place, TRUE] = _effect(rule, rule.then, has_fired=True)
                effects[:, place, UNKNOWN] = _effect(rule, rule.on_missing, has_fired=False)
        return effects

    def run(self, columns: Columns, size: int) -> RuleResults:
        outcomes, binding = np.zeros((2, size), np.int64)
        result = RuleResults(outcomes, binding, np.zeros(size, bool), np.zeros(size, bool))
        for part in self._plan.run(columns, size) if self._rules else ():
            self._add(part, result)
        if result.by_score.any():
            result.by_score &= ~np.isnan(columns["score"])
        return result

    def _add(self, part: Part, result: RuleResults) -> None:
        # Few conditions are anything but false, so only those are looked at.
        cells = np.flatnonzero(part.truths != FALSE)
        if len(cells):
            truths = part.truths.ravel()[cells]
            places, rows = np.divmod(cells, part.truths.shape[1])
            rows += part.rows.start
            outcomes, binding, allows, reads_score = self._effects[:, places, truths]
            np.maximum.at(result.outcomes, rows, outcomes)
            np.maximum.at(result.binding, rows, binding)
            result.allowed[rows[allows > 0]] = True
            result.by_score[rows[reads_score > 0]] = True
            fires = truths == TRUE
            for row, place in zip(rows[fires].tolist(), places[fires].tolist(), strict=True):
                result.fired.setdefault(row, []).append(place)
            for place, cause, own in () if fires.all() else part.unknown():
                failure = place, cause
                for row in own:
                    result.failed.setdefault(row, []).append(failure)
        for place, cause, own in part.failures():
            for row in own:
                result.function_errors.setdefault(row, {})[f"rule {self._rules[place].name}"] = (
                    cause
                )


class _Effect(NamedTuple):
    """What one live rule adds to an event's `RuleResults`."""

    outcome: int
    binding: int
    allows: bool
    reads_score: bool


def _effect(rule: Rule, outcome: Outcome | None, has_fired: bool) -> _Effect:
    own = OUTCOMES.index(outcome) if outcome else 0
    if rule.then == "approve":
        return _Effect(own, 0, has_fired, False)
    # No approve rule overrides a decline, nor a decline rule that could not be checked, nor the
    # review of an application that lacks a data source's values.
    binds = rule.then == "decline" or rule.is_binding or own == _DECLINE
    return _Effect(own, own * binds, False, has_fired and "score" in rule.when.names)
