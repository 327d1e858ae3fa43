"""Finding a counter-offer: the nearest loan that the policy would approve if it were asked for."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from riskstream.core.columns import Column, Columns, Integers, Mask, Numbers, is_missing
from riskstream.core.project.model import LoanInputs
from riskstream.core.project.sections.lending import Pricing
from riskstream.decisions.lending import offers
from riskstream.decisions.lending.offers import NO_OBSTACLE, Quotes

Judge = Callable[[Columns, int], tuple[Columns, Mask]]
"""Adds the score and the tables' outputs to so many applications, and tells which are approved."""


class CounterOffers:
    """Replaces the terms that arithmetic proposes with terms that have been decided afresh.

    It tries the largest amount first, and for each amount the shortest term. Each try is an
    application of its own: with its derived features, its score, every rule and its own price.
    """

    def __init__(self, pricing: Pricing, inputs: LoanInputs, judge: Judge) -> None:
        self._pricing, self._inputs, self._judge = pricing, inputs, judge

    def settle(self, quotes: Quotes, columns: Columns, chosen: Mask) -> Quotes:
        """The quotes, with each chosen row's terms checked, or an obstacle if none would pass."""
        pricing = self._pricing
        wanted, wanted_terms = offers.wanted_loans(pricing, columns, len(chosen))
        # Terms that only fill in what the application left open are checked, but not bargained.
        is_counter = quotes.is_counter
        stretched = offers.longest_terms(pricing, columns, wanted_terms)
        longest = np.where(is_counter, stretched, wanted_terms)
        least = np.where(is_counter, offers.least_amounts(pricing, wanted), wanted)
        budgets = offers.budgets_of(pricing, columns, len(chosen))
        cheapest = np.full(len(chosen), offers.lowest_apr(pricing, columns))
        most = offers.largest_loans(budgets, longest, cheapest)
        amounts, unsettled = wanted.copy(), chosen.copy()
        while len(rows := np.flatnonzero(unsettled & (amounts >= least))):
            owners, terms = _terms_to_try(rows, wanted_terms, longest)
            instalments = offers.instalments_of(amounts[owners], terms, cheapest[owners])
            may_fit = instalments <= budgets[owners]
            owners, terms = owners[may_fit], terms[may_fit]
            if len(owners):
                own, passes = self._try(columns, owners, amounts[owners], terms)
                settled, first = np.unique(owners[passes], return_index=True)
                quotes = quotes.with_terms_of(own, np.flatnonzero(passes)[first], settled)
                unsettled[settled] = False
            amounts[rows] = offers.round_amounts(np.fmin(amounts[rows] - 0.01, most[rows]))
        *limits, (cause, applies) = quotes.changes
        is_changed = unsettled | (quotes.limits < wanted) | (quotes.terms > wanted_terms)
        return replace(quotes, changes=(*limits, (cause, applies & is_changed))).refusing(unsettled)

    def _try(
        self, columns: Columns, rows: Integers, amounts: Numbers, terms: Numbers
    ) -> tuple[Quotes, Mask]:
        """The quotes for these loans, and which of them would be approved just as they are."""
        pricing, inputs = self._pricing, self._inputs
        asked = {name: column[rows] for name, column in columns.items()}
        own = dict(asked)
        for name in inputs.amount_fields:
            own[name] = _in_proportion(asked[name], amounts, asked["amount"])
        own["amount"] = amounts
        if pricing.term:
            for name in inputs.term_fields:
                own[name] = _in_proportion(asked[name], terms, asked[pricing.term])
            if pricing.term in inputs.term_fields:
                own[pricing.term] = terms
        for name, expression in inputs.derived.items():
            own[name] = expression.evaluate(own, len(rows))
        # A loan that cannot be put into the flow's own fields cannot be checked.
        is_stated = own[pricing.term] == terms if pricing.term else np.ones(len(rows), bool)
        for name in inputs.lookup_keys:
            is_stated &= (own[name] == asked[name]) | is_missing(own[name])
        judged, is_approved = self._judge(own, len(rows))
        quotes = offers.quote(pricing, judged, judged["score"], terms)
        fits = (quotes.obstacles == NO_OBSTACLE) & ~quotes.is_counter
        return quotes, is_stated & is_approved & fits


def _terms_to_try(rows: Integers, shortest: Numbers, longest: Numbers) -> tuple[Integers, Numbers]:
    """Each row once for each of its terms, the shortest first, and those terms."""
    owners, terms = [rows], [shortest[rows]]
    while (goes_on := terms[-1] < longest[owners[-1]]).any():
        owners.append(owners[-1][goes_on])
        terms.append(offers.next_terms(terms[-1][goes_on], longest[owners[-1]]))
    return np.concatenate(owners), np.concatenate(terms)


def _in_proportion(values: Column, new: Numbers, old: Numbers) -> Numbers:
    return np.asarray(np.round(values * new / old, 9))
