"""From scores and rules to outcomes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from riskstream.columns import Columns, Integers, Mask, Numbers
from riskstream.project.features import digest
from riskstream.project.model import Flow, Project
from riskstream.records import OUTCOMES, Outcome

APPROVE, DECLINE = OUTCOMES.index("approve"), OUTCOMES.index("decline")


@dataclass(frozen=True)
class Judgement:
    outcomes: Integers
    """Places in `OUTCOMES`."""
    fired: dict[int, list[int]]
    """For each event with any, the places of the rules that fired."""
    failed: dict[int, list[tuple[int, str]]]
    by_score: Mask
    """Whether the score counted against an event that was not approved."""


class Policy:
    def __init__(self, project: Project, flow: Flow, proposed: Mapping[Outcome, float]) -> None:
        """`proposed` are the model's thresholds, which stand in for `auto`."""
        self._rules = flow.rules
        self.thresholds = {
            outcome: proposed[outcome] if value == "auto" else value
            for outcome, value in flow.thresholds.items()
            if value != "auto" or outcome in proposed
        }
        lists = sorted({name for rule in flow.rules for name in rule.when.lists})
        # Members go through the keyed hash, so the version says nothing about a card number.
        self.version = digest(
            *(
                (r.name, r.when.text, r.then, r.reason, r.customer_safe, r.shadow)
                for r in flow.rules
            ),
            *((name, sorted(map(project.hash_card, project.lists[name]))) for name in lists),
            self.thresholds,
            flow.on_invalid,
        )

    def judge(self, columns: Columns, scores: Numbers) -> Judgement:
        """A decline rule comes first, then an approve rule, then the most severe of the rest."""
        size, columns = len(scores), {**columns, "score": scores}
        from_score = np.zeros(size, np.int64)
        for outcome, threshold in self.thresholds.items():
            from_score = np.maximum(from_score, (scores >= threshold) * OUTCOMES.index(outcome))
        from_rules, allowed, by_score = (
            np.zeros(size, np.int64),
            np.zeros(size, bool),
            from_score > 0,
        )
        fired: dict[int, list[int]] = {}
        failed: dict[int, list[tuple[int, str]]] = {}
        for place, rule in enumerate(self._rules):
            truth, run = rule.when.run(columns, size)
            for row in np.flatnonzero(truth == 1).tolist():
                fired.setdefault(row, []).append(place)
            for row in np.flatnonzero(np.isnan(truth)).tolist():
                failed.setdefault(row, []).append((place, run.cause(row)))
            if rule.shadow:
                continue
            fires = truth == 1
            from_rules = np.maximum(from_rules, fires * OUTCOMES.index(rule.then))
            if rule.then == "approve":
                allowed |= fires
            elif "score" in rule.when.names:
                by_score |= fires & ~np.isnan(scores)
        outcomes = np.maximum(from_rules, from_score)
        outcomes[allowed & (from_rules != DECLINE)] = APPROVE
        return Judgement(outcomes, fired, failed, by_score & (outcomes != APPROVE))
