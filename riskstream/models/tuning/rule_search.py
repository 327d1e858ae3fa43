"""Finds short rules that mark bad events: a beam search, repeated on what is not yet covered.

A rule's merit is the log-likelihood ratio of its bad share against a lower one, as in a scan
statistic. It grows with both precision and hits.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import rel_entr

from riskstream.core.columns import Mask, Numbers
from riskstream.models.tuning.conditions import CodedInput, Condition

MOST_CONDITIONS = 3
LEAST_BAD_HITS = 5
_BEAM = 4
_PRICE_OF_A_CONDITION = 6.0
"""The merit that a further condition must add, as chance often adds less. The first needs half."""

Conjunction = tuple[Condition, ...]


@dataclass
class RuleSearch:
    """A search over labelled rows. Finding a rule takes its hits out of `weights`."""

    inputs: Mapping[str, CodedInput]
    is_bad: Mask
    weights: Numbers
    least_precision: float

    def rules(self, most: int) -> Iterator[Conjunction]:
        """The best rule, then the best for the rows that it leaves, and so on."""
        for _ in range(most):
            if not (rule := self._best_rule()):
                return
            yield rule
            self.weights = self.weights * ~self._hits(rule)

    def _best_rule(self) -> Conjunction:
        if not self.weights[self.is_bad].any():
            return ()
        # Against the usual share, a broad start counts that later conditions can narrow.
        usual = float(np.average(self.is_bad, weights=self.weights))
        best: Conjunction = ()
        best_merit = 0.0
        beam: list[Conjunction] = [()]
        for _ in range(MOST_CONDITIONS):
            found = [own for rule in beam for own in self._extensions(rule, usual)]
            broad = _leading({rule: merit for rule, merit, is_precise in found if not is_precise})
            precise = _leading({rule: merit for rule, merit, is_precise in found if is_precise})
            beam = list(dict.fromkeys(broad + precise))
            for rule in map(self._refined, precise[:1]):
                merit = self._merit_of(rule) - (len(rule) - 0.5) * _PRICE_OF_A_CONDITION
                if merit > best_merit:
                    best, best_merit = rule, merit
        return best

    def _extensions(
        self, rule: Conjunction, usual: float
    ) -> Iterator[tuple[Conjunction, float, bool]]:
        """For each input, the best further condition for a broad rule and for a precise one."""
        for own, bad, total in self._counts(rule, self.inputs):
            for share, is_precise in ((usual, False), (self.least_precision, True)):
                merits = _merits(bad, total, share)
                condition = own.conditions[merits.argmax()]
                if merits.max() > 0 and condition not in rule:
                    yield tuple(sorted((*rule, condition))), float(merits.max()), is_precise

    def _refined(self, rule: Conjunction) -> Conjunction:
        """The rule with each bound set again, now that the other conditions are known."""
        for condition in rule:
            others = tuple(other for other in rule if other != condition)
            same_input = {condition.name: self.inputs[condition.name]}
            ((own, bad, total),) = self._counts(others, same_input)
            best = own.conditions[_merits(bad, total, self.least_precision).argmax()]
            rule = tuple(sorted({*others, best}))
        return rule

    def _counts(
        self, rule: Conjunction, inputs: Mapping[str, CodedInput]
    ) -> Iterator[tuple[CodedInput, Numbers, Numbers]]:
        """For each input and condition, the bad and the whole weight that the rule then hits."""
        rows = np.flatnonzero(self._hits(rule) & (self.weights > 0))
        bad_rows = rows[self.is_bad[rows]]
        weights, bad_weights = self.weights[rows], self.weights[bad_rows]
        for own in inputs.values():
            yield own, own.sums(bad_rows, bad_weights), own.sums(rows, weights)

    def _hits(self, rule: Conjunction) -> Mask:
        hits = np.ones(len(self.is_bad), bool)
        for condition in rule:
            hits &= self.inputs[condition.name].holds(condition)
        return hits

    def _merit_of(self, rule: Conjunction) -> float:
        weights = self.weights * self._hits(rule)
        bad, total = np.array([[weights @ self.is_bad], [weights.sum()]])
        return float(_merits(bad, total, self.least_precision)[0])


def _merits(bad: Numbers, total: Numbers, share: float) -> Numbers:
    """0 for a rule with too few bad hits, or whose bad share is not above `share`."""
    good = np.maximum(total - bad, 0)
    ratio = rel_entr(bad, total * share) + rel_entr(good, total * (1 - share))
    return np.where((bad >= LEAST_BAD_HITS) & (bad > total * share), ratio, 0)


def _leading(merits: Mapping[Conjunction, float]) -> list[Conjunction]:
    return sorted(merits, key=merits.__getitem__, reverse=True)[:_BEAM]
