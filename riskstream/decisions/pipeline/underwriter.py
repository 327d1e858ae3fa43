"""Adding points, grades, offers and adverse-action reasons to decisions on loan applications."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from riskstream.core.columns import Columns, Numbers
from riskstream.core.project.model import Flow, Rule
from riskstream.core.records import OUTCOMES, Reason
from riskstream.decisions.ledger.entries import LedgerEntry, Sentence
from riskstream.decisions.lending.offers import OBSTACLES, credit_reason
from riskstream.decisions.lending.reasons import ScoreReasons, principal_reasons
from riskstream.decisions.lending.scorecard import grades_of, points_of
from riskstream.decisions.policy import APPROVE, PolicyResult
from riskstream.decisions.reasons.neighbours import LOAN_REASON
from riskstream.decisions.reasons.payments import unchecked_text
from riskstream.decisions.unlearned_values import if_left_out
from riskstream.inference.registry.model import Manifest


class Underwriter:
    """Completes a credit flow's decisions with what a lender must tell the applicant."""

    def __init__(
        self,
        flow: Flow,
        manifest: Manifest | None,
        sentences: Mapping[str, Sentence],
        by_neighbours: bool = False,
    ) -> None:
        assert flow.lending
        self._lending, self._rules = flow.lending, flow.rules
        self._by_neighbours = by_neighbours
        self._if_left_out = OUTCOMES.index(if_left_out(flow, manifest))
        self._score_reasons = ScoreReasons(flow, manifest, sentences) if manifest else None

    def complete(
        self,
        entries: Sequence[LedgerEntry],
        columns: Columns,
        scores: Numbers,
        result: PolicyResult,
        contributions: Mapping[int, Numbers],
    ) -> None:
        """Fills in each entry. `contributions` are given for the rows whose score counted.

        The `neighbours` tier has none.
        """
        card = self._lending.scorecard
        known = np.nan_to_num(scores)
        quotes = result.quotes
        points = points_of(card, known).tolist()
        grades = grades_of(card, known)
        for row, entry in enumerate(entries):
            if entry.outcome != APPROVE:
                entry.reasons = self._reasons(row, columns, result, contributions.get(row))
            if entry.score is None:
                entry.credit = None, None, None
            else:
                offer = quotes.offer(row) if quotes and entry.outcome == APPROVE else None
                entry.credit = points[row], grades[row], offer

    def _reasons(
        self, row: int, columns: Columns, result: PolicyResult, contributions: Numbers | None
    ) -> list[Reason]:
        fired = [self._rules[place] for place in result.fired.get(row, ())]
        adverse = [rule for rule in fired if rule.then != "approve" and not rule.shadow]
        adverse += self._unchecked(result.failed.get(row, ()))
        others, of_score = [], []
        if result.quotes and result.unpriced is not None and result.unpriced[row]:
            # Any rule that fired was overruled or milder, or the limit would have changed nothing.
            adverse, others = [], [credit_reason(*OBSTACLES[result.quotes.obstacles[row]])]
        elif result.quotes and result.beyond_limits is not None and result.beyond_limits[row]:
            others = [credit_reason(*OBSTACLES[result.quotes.obstacles[row]])]
        if self._score_reasons:
            left_out = self._score_reasons.of_left_out(result.left_out.get(row, ()))
            if contributions is not None:
                of_score = self._score_reasons.of(columns, row, contributions)
            elif result.by_score[row] and self._by_neighbours:
                of_score = [LOAN_REASON]
            if result.outcomes[row] > self._if_left_out and (adverse or others or of_score):
                # Something else gave the outcome, so that is the principal reason.
                of_score += [own for own in left_out if all(r.code != own.code for r in of_score)]
            else:
                others += left_out
                of_score = [r for r in of_score if all(r.code != own.code for own in left_out)]
        return principal_reasons(self._lending, adverse, others, of_score)

    def _unchecked(self, failed: Sequence[tuple[int, str]]) -> list[Rule]:
        """The rules that gave their `on_missing` outcome, each as if it had fired with that."""
        rules = ((self._rules[place], cause) for place, cause in failed)
        return [
            replace(r, then=r.on_missing, reason=unchecked_text(r.name, why), customer_safe=False)
            for r, why in rules
            if r.on_missing and r.on_missing != "approve" and not r.shadow
        ]
