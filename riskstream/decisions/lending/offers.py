"""Risk-based pricing: what can be lent to each applicant, and at what APR, within hard limits."""

from dataclasses import dataclass, replace

import numpy as np

from riskstream.core.columns import Columns, Integers, Mask, Numbers
from riskstream.core.decision_tables.table import SET, set_by_table
from riskstream.core.project.sections.lending import Pricing
from riskstream.core.records import Offer, Reason

_TERM_STEP_MONTHS = 6
_MAX_STRETCH, _MIN_SHARE = 2, 0.5
"""A counter-offer is at most twice as long, and at least half as large, as what was asked."""
_UNAFFORDABLE = ("unaffordable", "Income is insufficient for the repayments")
_OVER_AMOUNT = ("amount_above_limit", "The amount is above the largest that is lent")
_OVER_TERM = ("term_above_limit", "The term is longer than the longest that is offered")
_NO_TERM = ("term_missing", "The term of the loan was not stated in whole months")
OBSTACLES = (
    ("amount_missing", "The amount of the loan was not stated"),
    ("amount_below_limit", "The amount is below the smallest that is lent"),
    ("price_above_limit", "No interest rate within the lender's limits covers the risk"),
    ("income_missing", "Income or existing repayments were not stated"),
    *(_UNAFFORDABLE, _OVER_AMOUNT, _OVER_TERM, _NO_TERM),
)
"""The code and text of each reason why no offer can be made. The first that applies is given."""
PRICE_ABOVE_LIMIT, NO_OBSTACLE = 2, -1
_TERMS = ("limits", "terms", "aprs", "instalments", "loss_rates", "at_min_apr")


@dataclass(frozen=True)
class Quotes:
    """The terms worked out for a batch of applications, one row each."""

    obstacles: Integers
    """Each row's place in `OBSTACLES`, or `NO_OBSTACLE`. A row with one has no valid terms."""
    limits: Numbers
    terms: Numbers
    aprs: Numbers
    instalments: Numbers
    loss_rates: Numbers
    at_min_apr: Mask
    changes: tuple[tuple[tuple[str, str], Mask], ...]
    """Each cause of a counter-offer, and whom it applies to."""

    @property
    def is_counter(self) -> Mask:
        return np.asarray(np.any([applies for _, applies in self.changes], axis=0))

    def refusing(self, chosen: Mask) -> "Quotes":
        """The quotes, with what called for other terms as the obstacle of each chosen row."""
        applies = [own for _, own in self.changes]
        places = [OBSTACLES.index(cause) for cause, _ in self.changes]
        causes = np.select(applies, places, OBSTACLES.index(_NO_TERM))
        is_new = chosen & (self.obstacles == NO_OBSTACLE)
        return replace(self, obstacles=np.where(is_new, causes, self.obstacles))

    def with_terms_of(self, others: "Quotes", theirs: Integers, rows: Integers) -> "Quotes":
        """The quotes, with these rows' terms and prices taken from rows of other quotes."""
        columns = {name: getattr(self, name).copy() for name in _TERMS}
        for name, column in columns.items():
            column[rows] = getattr(others, name)[theirs]
        return replace(self, **columns)

    def offer(self, row: int) -> Offer:
        reasons = [credit_reason(*cause) for cause, applies in self.changes if applies[row]]
        return Offer(
            limit=float(self.limits[row]),
            term_months=int(self.terms[row]),
            apr=float(self.aprs[row]),
            instalment=float(self.instalments[row]),
            expected_loss=round(float(self.loss_rates[row]), 6),
            at_min_apr=bool(self.at_min_apr[row]),
            counter=bool(reasons),
            reasons=reasons,
        )


def credit_reason(code: str, text: str, contribution: float | None = None) -> Reason:
    """A reason about credit, which the applicant may be told."""
    return Reason(code, text, True, contribution, "credit")


def quote(
    pricing: Pricing, columns: Columns, scores: Numbers, asked_terms: Numbers | None = None
) -> Quotes:
    """Prices each application, and fits its amount and term to what the applicant can afford.

    The APR is the cost of funds, plus the margin, plus the expected yearly loss. With no score it
    is the highest allowed, so that the loan is affordable at whatever price it is made. A decision
    table may set the margin or the APR, and lower the highest amount and term, within the limits.
    """
    size = len(scores)
    with np.errstate(all="ignore"):
        # Defaults are taken to come at a steady rate over the months that the labels cover.
        loss_rates = pricing.loss_given_default * -np.log1p(-scores) * 12 / pricing.loss_months
        margins = set_by_table(columns, "margin", pricing.margin)
        cost = _round_up(pricing.funding_cost + margins + loss_rates, 4)
        by_risk = np.where(np.isnan(scores), pricing.max_apr, np.maximum(cost, pricing.min_apr))
        fixed = np.clip(set_by_table(columns, "apr", np.nan), pricing.min_apr, pricing.max_apr)
        aprs = np.where(np.isnan(fixed), by_risk, fixed)
        budgets = budgets_of(pricing, columns, size)
        asked = columns["amount"]
        wanted, wanted_terms = wanted_loans(pricing, columns, size)
        if asked_terms is None:
            asked_terms = _asked_terms(pricing, columns, size)
        else:
            wanted_terms = asked_terms
        longest = longest_terms(pricing, columns, wanted_terms)
        limits, terms = _fit(wanted, wanted_terms, longest, aprs, budgets)
        instalments = instalments_of(limits, terms, aprs)
        found = [
            np.isnan(asked),
            (wanted < pricing.min_amount) | (wanted <= 0),
            ~(by_risk <= pricing.max_apr),
            np.isnan(budgets),
            ~((instalments <= budgets) & (limits >= least_amounts(pricing, wanted))),
        ]
    changes = (
        (_OVER_AMOUNT, asked > _highest(columns, "max_amount", pricing.max_amount)),
        (_OVER_TERM, asked_terms > _highest(columns, "max_term", pricing.max_term)),
        (_UNAFFORDABLE, (limits < wanted) | (terms > wanted_terms)),
    )
    obstacles = np.select(found, range(len(found)), NO_OBSTACLE)
    at_min_apr = (cost < aprs) & np.isnan(fixed)
    return Quotes(obstacles, limits, terms, aprs, instalments, loss_rates, at_min_apr, changes)


def _highest(columns: Columns, name: str, hard_limit: float) -> Numbers:
    return np.asarray(np.minimum(set_by_table(columns, name, hard_limit), hard_limit))


def lowest_apr(pricing: Pricing, columns: Columns) -> float:
    """An APR that no loan is cheaper than, whatever its amount, term and score."""
    if SET + "apr" in columns or SET + "margin" in columns:
        return pricing.min_apr
    return max(pricing.min_apr, pricing.funding_cost + pricing.margin)


def wanted_loans(pricing: Pricing, columns: Columns, size: int) -> tuple[Numbers, Numbers]:
    """The amounts and terms that were asked for, cut down to the lender's limits."""
    amounts = np.minimum(columns["amount"], _highest(columns, "max_amount", pricing.max_amount))
    longest = _highest(columns, "max_term", pricing.max_term)
    return _round_down(amounts, 2), np.minimum(_asked_terms(pricing, columns, size), longest)


def _asked_terms(pricing: Pricing, columns: Columns, size: int) -> Numbers:
    terms = np.ceil(columns[pricing.term]) if pricing.term else np.zeros(size)
    usual = np.minimum(pricing.default_term, _highest(columns, "max_term", pricing.max_term))
    return np.where(terms >= 1, terms, usual)


def least_amounts(pricing: Pricing, wanted: Numbers) -> Numbers:
    return np.maximum(pricing.min_amount, wanted * _MIN_SHARE)


def longest_terms(pricing: Pricing, columns: Columns, wanted: Numbers) -> Numbers:
    return np.minimum(wanted * _MAX_STRETCH, _highest(columns, "max_term", pricing.max_term))


def next_terms(terms: Numbers, longest: Numbers) -> Numbers:
    return np.minimum((terms // _TERM_STEP_MONTHS + 1) * _TERM_STEP_MONTHS, longest)


def largest_loans(budgets: Numbers, terms: Numbers, aprs: Numbers) -> Numbers:
    return budgets / _payment_share(terms, aprs)


def round_amounts(amounts: Numbers) -> Numbers:
    """Rounds down to two significant digits, and to a whole number."""
    unit = np.maximum(10 ** (np.floor(np.log10(amounts)) - 1), 1)
    return np.asarray(np.floor(amounts / unit) * unit)


def instalments_of(amounts: Numbers, terms: Numbers, aprs: Numbers) -> Numbers:
    """Equal monthly payments, rounded up to a hundredth so that they repay the loan."""
    return _round_up(amounts * _payment_share(terms, aprs), 2)


def _payment_share(terms: Numbers, aprs: Numbers) -> Numbers:
    """The annuity factor: the monthly payment for each unit that is lent."""
    rate = aprs / 12
    return np.where(rate > 0, rate / -np.expm1(-terms * np.log1p(rate)), 1 / terms)


def budgets_of(pricing: Pricing, columns: Columns, size: int) -> Numbers:
    """The largest instalment that each applicant can afford."""
    if not pricing.income:
        return np.full(size, np.inf)
    debts = np.maximum(columns[pricing.monthly_debts], 0) if pricing.monthly_debts else 0
    monthly = columns[pricing.income] / pricing.income_months
    return _round_down(pricing.max_debt_share * monthly - debts, 2)


def _fit(
    amounts: Numbers, terms: Numbers, longest: Numbers, aprs: Numbers, budgets: Numbers
) -> tuple[Numbers, Numbers]:
    """The amounts and terms that are affordable at these prices.

    That is what was asked if it is affordable; else the shortest term that is; else a smaller loan.
    """
    while True:
        is_over = instalments_of(amounts, terms, aprs) > budgets
        stretches = is_over & (terms < longest)
        if not stretches.any():
            break
        terms = np.where(stretches, next_terms(terms, longest), terms)
    return np.where(is_over, round_amounts(largest_loans(budgets, terms, aprs)), amounts), terms


def _round_up(values: Numbers, places: int) -> Numbers:
    """Rounds up. The inner rounding keeps 0.07 from becoming 0.0701 for its last binary digit."""
    return np.asarray(np.ceil(np.round(values * 10**places, 6)) / 10**places)


def _round_down(values: Numbers, places: int) -> Numbers:
    return -_round_up(-values, places)
