"""The policy, which chooses each event's outcome from its score and the flow's rules.

`Policy.judge` is the one place where that happens.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from riskstream.core.columns import Columns, Integers, Mask, Numbers
from riskstream.core.decision_tables.table import SET, set_by_table
from riskstream.core.expressions.list_tests import LISTED
from riskstream.core.project.model import Flow, Project
from riskstream.core.records import OUTCOMES, Outcome
from riskstream.core.times import DAY
from riskstream.decisions.lending.counter_offers import CounterOffers
from riskstream.decisions.lending.offers import NO_OBSTACLE, PRICE_ABOVE_LIMIT, Quotes, quote
from riskstream.decisions.outputs import FlowOutputs
from riskstream.decisions.policy_versions import policy_version, stored_policy
from riskstream.decisions.rule_set import RuleSet
from riskstream.decisions.unlearned_values import UnlearnedValues, if_left_out
from riskstream.inference.registry.model import Model, encode_inputs
from riskstream.inference.registry.store import StoredPolicy
from riskstream.inference.scorer import LocalScorer

APPROVE, CHALLENGE, REVIEW, DECLINE = range(len(OUTCOMES))


@dataclass
class PolicyResult:
    """The outcomes of a batch, and what led to them."""

    outcomes: Integers
    """Places in `OUTCOMES`."""
    by_score: Mask
    """Whether the score counted against an event that was not approved."""
    explorable: Mask
    """The events that the score alone would decline, and that exploration may let through."""
    inputs: Columns
    """All that the rules read. See `Policy.inputs`."""
    fired: dict[int, list[int]] = field(default_factory=dict)
    """For each event with any, the places of the rules that fired."""
    failed: dict[int, list[tuple[int, str]]] = field(default_factory=dict)
    """Likewise the rules that came out missing, each with the cause."""
    function_errors: dict[int, dict[str, str]] = field(default_factory=dict)
    """Likewise, by rule, how a plugin's function failed."""
    left_out: dict[int, list[str]] = field(default_factory=dict)
    """Likewise the fields whose absence, or whose value, the model has not learned to judge."""
    quotes: Quotes | None = None
    unpriced: Mask | None = None
    """The applications whose outcome would have been milder, if an offer had fitted the limits."""
    beyond_limits: Mask | None = None
    """Those that are reviewed anyway, and whose reviewer must know that they break a limit."""


class Policy:
    """A flow's thresholds, decision tables, rules, lists and lending limits, under one version."""

    def __init__(
        self,
        project: Project,
        flow: Flow,
        proposed: Mapping[Outcome, float],
        model: Model | None = None,
    ) -> None:
        """`proposed` stand in for thresholds of `auto`. `model` is what gives the scores."""
        self._project, self._flow, self._model = project, flow, model
        self.thresholds = {
            outcome: proposed[outcome] if value == "auto" else value
            for outcome, value in flow.thresholds.items()
            if value != "auto" or outcome in proposed
        }
        self._least_decline = 0.0
        if model and model.is_neighbours:
            self.thresholds = _for_neighbours(flow, self.thresholds, proposed)
            self._least_decline = proposed["decline"]
        self._rules = RuleSet(flow.rules)
        self.outputs = FlowOutputs(flow)
        self._pricing = flow.lending.pricing if flow.lending else None
        # Counter-offers are scored in this process, so that they cost no further round trip.
        self._scorer = LocalScorer(model) if model and self._pricing else None
        self._if_left_out = OUTCOMES.index(if_left_out(flow, model.manifest if model else None))
        is_guarded = self._if_left_out != APPROVE and flow.revision > 1
        self._unlearned = UnlearnedValues(flow, model.manifest) if model and is_guarded else None

    @classmethod
    def of_model(cls, project: Project, flow: Flow, model: Model | None) -> "Policy":
        return cls(project, flow, model.manifest.thresholds if model else {}, model)

    @cached_property
    def version(self) -> str:
        return policy_version(self._project, self._flow, self.thresholds)

    def stored(self) -> StoredPolicy:
        """The policy as the model store keeps it, so that its decisions can be replayed."""
        return stored_policy(self._project, self._flow, self.thresholds, self.version)

    @property
    def on_invalid(self) -> Outcome | None:
        """The outcome of a malformed event. No limit can be checked on one."""
        outcome = self._flow.on_invalid
        if outcome and self._pricing and self._flow.revision > 1:
            return self._pricing.otherwise if OUTCOMES.index(outcome) <= CHALLENGE else outcome
        return outcome

    def judge(self, columns: Columns, scores: Numbers) -> PolicyResult:
        """Chooses each event's outcome.

        1. The score gives the most severe outcome whose threshold it reaches. A decision table may
           have set that threshold for the event's segment.
        2. Each rule that fires gives its own, and each that comes out missing its `on_missing`. A
           decline rule wins; failing that, an approve rule; failing that, the most severe outcome.
        3. Exploration lets a few payments through that only the score would decline.
        4. An event with a gap or a value that training never had gets at least `model.on_missing`.
        5. A lender's hard limits come last, so that not even an approve rule gets past them.
        """
        result = self._before_limits(columns, scores)
        if self._pricing:
            with np.errstate(all="ignore"):
                self._apply_limits(result, result.inputs, scores)
        return result

    def inputs(self, columns: Columns, scores: Numbers) -> Columns:
        """The columns, with the score, the matches in typed lists, and what the tables set."""
        size = len(scores)
        inputs = {**columns, "score": scores}
        for lookup in self._flow.lookups:  # Once, as a list can change while a batch is decided.
            if LISTED + lookup.text not in inputs:
                inputs[LISTED + lookup.text] = lookup.matches(inputs, size)
        return inputs | self.outputs.columns(inputs, size) if self.outputs else inputs

    def _before_limits(self, columns: Columns, scores: Numbers) -> PolicyResult:
        size = len(scores)
        columns = self.inputs(columns, scores)
        # 1. Thresholds.
        from_score = np.zeros(size, np.int64)
        for place, outcome in enumerate(OUTCOMES):
            if outcome in self.thresholds or SET + outcome in columns:
                threshold = set_by_table(columns, outcome, self.thresholds.get(outcome, np.inf))
                from_score[scores >= threshold] = place
        if self._least_decline:  # A table's threshold was chosen for the model's scores too.
            from_score[(from_score == DECLINE) & (scores < self._least_decline)] = REVIEW
        result = PolicyResult(from_score, from_score > 0, np.zeros(size, bool), columns)
        # 2. Rules.
        from_rules = self._apply_rules(result, columns)
        # 3. Exploration.
        if exploration := self._flow.exploration:
            result.explorable = (result.outcomes == DECLINE) & (from_rules != DECLINE)
            result.explorable &= columns["amount"] <= exploration.max_amount
            for row in np.flatnonzero(result.explorable).tolist():
                if self._exploration_draw(columns, row) < exploration.share:
                    result.outcomes[row] = from_rules[row]
        result.by_score &= result.outcomes != APPROVE
        # 4. What the model cannot judge.
        for name, rows in self._unlearned.found_in(columns) if self._unlearned else ():
            result.outcomes[rows] = np.maximum(result.outcomes[rows], self._if_left_out)
            result.explorable[rows] &= self._if_left_out != DECLINE
            for row in rows.tolist():
                result.left_out.setdefault(row, []).append(name)
        return result

    def _apply_rules(self, result: PolicyResult, columns: Columns) -> Integers:
        """Combines the rules with the outcomes so far, and returns what the rules alone give."""
        found = self._rules.run(columns, len(result.outcomes))
        result.fired, result.failed = found.fired, found.failed
        result.function_errors = found.function_errors
        result.by_score |= found.by_score
        unless_allowed = np.maximum(found.outcomes, result.outcomes)
        result.outcomes = np.where(found.allowed, found.binding, unless_allowed)
        return found.outcomes

    def _apply_limits(self, result: PolicyResult, columns: Columns, scores: Numbers) -> None:
        pricing, outcomes = self._pricing, result.outcomes
        assert pricing
        otherwise = OUTCOMES.index(pricing.otherwise)
        if pricing.monthly_debts and self._flow.revision > 1:  # A code, or a sign for outgoings.
            debts = columns[pricing.monthly_debts]
            stated = {**columns, pricing.monthly_debts: np.where(debts < 0, np.nan, debts)}
            quotes = quote(pricing, stated, scores)
        else:
            quotes = quote(pricing, columns, scores)
        gets_offer = (outcomes == APPROVE) & ~np.isnan(scores)
        bound = gets_offer
        if self._flow.revision > 1:
            bound = outcomes < otherwise
            # What goes through with no offer is lent as it was asked for.
            quotes = quotes.refusing((outcomes < DECLINE) & ~gets_offer & quotes.is_counter)
            if pricing.term:
                quotes = quotes.refusing(columns[pricing.term] < 1)
            result.beyond_limits = ~bound & (outcomes == REVIEW) & (quotes.obstacles != NO_OBSTACLE)
            differs = quotes.limits != columns["amount"]
            differs |= quotes.terms != columns[pricing.term] if pricing.term else quotes.is_counter
            if (unchecked := gets_offer & (quotes.obstacles == NO_OBSTACLE) & differs).any():
                assert self._flow.loan_inputs
                search = CounterOffers(pricing, self._flow.loan_inputs, self._judge_offers)
                quotes = search.settle(quotes, columns, unchecked)
        result.quotes = quotes
        result.unpriced = bound & (quotes.obstacles != NO_OBSTACLE)
        outcomes[result.unpriced] = otherwise
        result.by_score |= result.unpriced & (quotes.obstacles == PRICE_ABOVE_LIMIT)

    def _judge_offers(self, columns: Columns, size: int) -> tuple[Columns, Mask]:
        """The `inputs` of loans that might be offered, and which of them would be approved."""
        if not self._model or not self._scorer:
            return self.inputs(columns, np.full(size, np.nan)), np.zeros(size, bool)
        matrix = encode_inputs(self._model.manifest.inputs, columns, size)
        scores = self._model.rounded(self._scorer.run(matrix))
        result = self._before_limits(columns, scores)
        return result.inputs, result.outcomes == APPROVE

    def _exploration_draw(self, columns: Columns, row: int) -> float:
        """A number from 0 to 1 that is fixed for a card and a day.

        A retry draws the same, and nobody can predict it without the card key.
        """
        name = self._flow.partition_field
        owner = columns[name][row] if name else None
        day = columns["time"][row] // DAY if "time" in columns else None
        fields = [] if owner else [str(columns[field][row]) for field in self._flow.fields]
        return int(self._project.hash_card(f"explore {owner} {day} {fields}")[-8:], 16) / 2**32


def _for_neighbours(
    flow: Flow, thresholds: Mapping[Outcome, float], own: Mapping[Outcome, float]
) -> dict[Outcome, float]:
    """The flow's thresholds, fitted to the coarser scores of the `neighbours` tier.

    It reviews no less, and declines no more, than by its `own`, and reviews what it then spares.
    Doing this twice changes nothing, which replays rely on.
    """
    found = dict(thresholds)
    never_declines = own["decline"] >= 1
    spares_some = "decline" in found and (never_declines or found["decline"] < own["decline"])
    if "review" in found or spares_some:
        found["review"] = min(found.get("review", 1), found.get("decline", 1), own["review"])
    if "decline" in found:
        found["decline"] = max(found["decline"], own["decline"])
    return found
