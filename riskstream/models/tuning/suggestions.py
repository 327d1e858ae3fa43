"""Suggests rules for the bad events that a policy lets through.

Candidates are found on earlier events, with the labels that were known when the later ones began.
Each is then tried once on the later events. Since those also decide which are kept, every interval
is widened for the number of candidates (Bonferroni's correction).
"""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from riskstream.core.columns import Integers, Mask, Numbers
from riskstream.core.errors import InputError
from riskstream.core.expressions.compiler import compile_expression
from riskstream.core.expressions.expression import Expression, Kind
from riskstream.core.project.model import Rule
from riskstream.core.readers.labels import BAD, GOOD
from riskstream.decisions.policy import CHALLENGE
from riskstream.models.tuning.conditions import CodedInput, usable_inputs
from riskstream.models.tuning.estimates import ERROR_RATE, share_of
from riskstream.models.tuning.report import SuggestedRule, SuggestionsReport
from riskstream.models.tuning.rule_search import LEAST_BAD_HITS, Conjunction, RuleSearch
from riskstream.models.tuning.sample import LEAST_PER_CLASS, TuningSample
from riskstream.models.tuning.yaml_text import rules_yaml

_MOST_CANDIDATES = 6
_MOST_ROWS_OF_A_CLASS = 100_000
_LEAST_LIFT = 1.5
"""A rule's odds of a bad event must surely be so many times those of all that is let through."""


class _Split(NamedTuple):
    """The earlier events, and the label states that rules are found with."""

    earlier: Mask
    states: Integers
    warnings: list[str]


def suggest_rules(sample: TuningSample, least_precision: float) -> SuggestionsReport:
    """The rules that hold up on later events, with at least that precision."""
    flow, truth = sample.flow, sample.truth
    passed = sample.outcomes(flow) <= CHALLENGE
    catchable = passed & _can_be_reviewed(sample)
    earlier, states, warnings = _split(sample, passed)
    later = ~earlier & passed
    weights = sample.weights_given(states) * earlier
    among = "of the events that the policy lets through, the"
    _check_labels(sample, passed & (weights > 0), states, f"{among} earlier ones")
    _check_labels(
        sample, later & (sample.label_weights > 0), sample.states(), f"{among} later ones"
    )

    labelled = np.flatnonzero(weights)
    inputs = usable_inputs(sample, labelled, states[labelled] == BAD)
    candidates = _candidates(sample, inputs.names, states, weights * catchable, least_precision)
    missed_rate = float(np.average(truth.is_bad, weights=sample.label_weights * later))
    check = _Check(sample, catchable, earlier, ERROR_RATE / max(len(candidates), 1))
    for candidate in candidates:
        check.keep_if_sound(candidate, least_precision, _lifted(missed_rate, _LEAST_LIFT))
    return SuggestionsReport(
        flow=flow.name,
        model=sample.model_name,
        found_on=sample.summary(earlier, states),
        checked_on=sample.summary(~earlier, sample.states()),
        missed=sample.count(later & truth.is_bad),
        missed_amount=sample.amount(later & truth.is_bad),
        missed_rate=round(missed_rate, 6),
        candidates=len(candidates),
        rules=check.kept,
        left_out=inputs.left_out,
        yaml=rules_yaml([rule for rule in check.kept if not rule.is_present]),
        notes=_notes(sample, later, catchable, check.kept),
        warnings=[*sample.warnings, *warnings, *inputs.warnings],
    )


def _condition(sample: TuningSample, text: str) -> Expression:
    return compile_expression(text, sample.data.project.scope(sample.flow.rule_kinds), Kind.TRUTH)


def _can_be_reviewed(sample: TuningSample) -> Mask:
    """The events that a further review rule would stop, as no approve rule overrides it."""
    always = Rule("always", _condition(sample, "true"), "review", "", False, False)
    policy = sample.policy(replace(sample.flow, rules=(*sample.flow.rules, always)))
    return policy.judge(sample.columns, sample.scores).outcomes > CHALLENGE


def _split(sample: TuningSample, passed: Mask) -> _Split:
    """Splits so that about half of the labels are in when the later events begin."""
    if not sample.has_time:
        return _Split(sample.earlier(0.5), sample.states(), [])
    labelling = sample.flow.labelling
    wait_us = labelling.maturity_us or labelling.delay_us
    start_us = min(sample.moment_after(0.5) + wait_us / 2, sample.moment_after(0.75))
    earlier, states = sample.times_us < start_us, sample.states(start_us)
    known = states[earlier & passed]
    if sample.flow.lending and min((known == BAD).sum(), (known == GOOD).sum()) < LEAST_PER_CLASS:
        hindsight = (
            "too few loans had an outcome when the later ones began, so the rules were found "
            "with outcomes that came in afterwards, and may do less well than is shown"
        )
        return _Split(sample.earlier(0.5), sample.states(), [hindsight])
    return _Split(earlier, states, [])


def _check_labels(sample: TuningSample, chosen: Mask, states: Integers, among: str) -> None:
    bad, good = (int((states[chosen] == state).sum()) for state in (BAD, GOOD))
    if min(bad, good) < LEAST_PER_CLASS:
        raise InputError(sample.too_few_labels(bad, good, among))


def _candidates(
    sample: TuningSample, names: list[str], states: Integers, weights: Numbers, precision: float
) -> list[Conjunction]:
    """The rules that the rows with a weight suggest. Of many rows, it takes a weighted sample."""
    random, weights = np.random.default_rng(0), weights.copy()
    for state in (BAD, GOOD):
        own = random.permutation(np.flatnonzero((states == state) & (weights > 0)))
        weights[own] *= max(len(own) / _MOST_ROWS_OF_A_CLASS, 1)
        weights[own[_MOST_ROWS_OF_A_CLASS:]] = 0
    rows = np.flatnonzero(weights)
    is_bad, variables = states[rows] == BAD, sample.flow.variables
    inputs = {
        n: CodedInput.of(n, variables[n].kind, sample.columns[n][rows], is_bad) for n in names
    }
    usual = float(np.average(is_bad, weights=weights[rows]))
    search = RuleSearch(inputs, is_bad, weights[rows], max(precision, _lifted(usual, _LEAST_LIFT)))
    return list(search.rules(_MOST_CANDIDATES))


def _lifted(share: float, lift: float) -> float:
    """The share whose odds are so many times as high."""
    return lift * share / (1 - share + lift * share)


class _Check:
    """Tries candidates on the later events, each on what the policy and the kept ones pass."""

    def __init__(
        self, sample: TuningSample, passed: Mask, earlier: Mask, error_rate: float
    ) -> None:
        self._sample, self._passed, self._error_rate = sample, passed, error_rate
        self._days = sample.days(~earlier)
        self._open = passed & ~earlier
        self.kept: list[SuggestedRule] = []

    def keep_if_sound(self, rule: Conjunction, least_precision: float, floor: float) -> None:
        """`floor` is the precision that it must surely exceed."""
        sample, truth = self._sample, self._sample.truth
        text = " and ".join(condition.text for condition in rule)
        when = _condition(sample, text)
        holds = when.evaluate(sample.columns, len(sample))
        hits = self._open & (holds == 1)
        bad, good = hits & truth.is_bad, hits & truth.is_good
        weights = sample.label_weights * hits
        precision = share_of(truth.is_bad, weights, truth.customers, self._error_rate)
        if not precision or precision.value < least_precision or precision.low <= floor:
            return
        if len(np.unique(truth.customers[bad])) < LEAST_BAD_HITS:
            return
        unchecked = sample.count(self._passed & np.isnan(holds))
        taken = {own.name for own in sample.flow.rules} | {own.name for own in self.kept}
        present = next((own.name for own in sample.flow.rules if own.when.text == when.text), None)
        self._open = self._open & ~hits
        self.kept.append(
            SuggestedRule(
                name=present or _name(rule, taken),
                when=text,
                then="review",
                # Either way the figures hold: a gap that history never had is no usual case.
                on_missing="approve" if unchecked else "review",
                precision=precision,
                bad=sample.count(bad),
                good=sample.count(good),
                bad_amount=sample.amount(bad),
                good_amount=sample.amount(good),
                unlabelled=sample.count(hits & ~truth.is_known),
                hits_a_day=round(sample.count(hits) / self._days, 2) if self._days else None,
                unchecked=unchecked,
                is_present=bool(present),
            )
        )


def _name(rule: Conjunction, taken: Collection[str]) -> str:
    names = "_".join(dict.fromkeys(condition.name for condition in rule))
    stem = re.sub(r"[^A-Za-z0-9_]", "", f"suggested_{names}")[:56].rstrip("_")
    numbered = (f"{stem}_{number}" for number in range(2, len(taken) + 3))
    return next(name for name in (stem, *numbered) if name not in taken)


def _notes(
    sample: TuningSample, later: Mask, catchable: Mask, rules: list[SuggestedRule]
) -> list[str]:
    notes = []
    if not sample.model:
        notes.append(f"{sample.flow.name} has no model, so the policy is its rules alone.")
    if not sample.has_time:
        notes.append("The flow has no time, so the two sets of events are a random split.")
    if allowed := sample.count(later & ~catchable & sample.truth.is_bad):
        notes.append(
            f"An approve rule lets {allowed:,} of the missed events through, and would override "
            "any suggestion, so none counts them as caught."
        )
    if unknown := sample.count(later & sample.was_declined_unknown):
        notes.append(
            f"{unknown:,} later events that the policy lets through were declined at the time and "
            "have no label. They count as neither bad nor good."
        )
    if gaps := [f"{rule.name} ({rule.unchecked:,} events)" for rule in rules if rule.unchecked]:
        notes.append(
            "Where history lacks a value that a rule reads, its on_missing lets the event pass, "
            f"and the figures count on that: {', '.join(gaps)}."
        )
    notes += (f"{rule.name} is already in the project file." for rule in rules if rule.is_present)
    return notes
