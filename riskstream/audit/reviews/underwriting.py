"""The offer that a person makes by approving a loan: on the policy's terms, or on others."""

import math
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from riskstream.core.columns import Columns
from riskstream.core.decision_tables.table import LOAN_TERMS, SET
from riskstream.core.errors import InputError
from riskstream.core.project.sections.lending import Pricing
from riskstream.core.records import Audit, Offer
from riskstream.decisions.lending import offers

_Money = Annotated[float, Meta(ge=0, le=1e12)]
_Rate = Annotated[float, Meta(ge=0, le=10, description="A fraction: 0.129 is 12.9%.")]


class VerdictError(InputError):
    """A verdict cannot be given as it was asked for. `field` names the part at fault."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(problem)
        self.field = field


class LoanTerms(Struct, kw_only=True, forbid_unknown_fields=True):
    """What an underwriter sets. Whatever is left out is as the policy would have it."""

    amount: _Money | None = None
    term_months: Annotated[int, Meta(ge=1, le=600)] | None = None
    apr: _Rate | None = None
    income: (
        Annotated[_Money, Meta(description="As verified, for the flow's income_per.")] | None
    ) = None
    monthly_debts: Annotated[_Money, Meta(description="As verified.")] | None = None

    def verified(self, pricing: Pricing) -> dict[str, float]:
        """The values that replace the application's own, by the flow's names for them."""
        found = {}
        for key in ("income", "monthly_debts"):
            if (value := getattr(self, key)) is None:
                continue
            if not (name := getattr(pricing, key)):
                raise VerdictError(key, f"the flow's pricing has no {key}, so it would not count")
            found[name] = value
        return found


def underwritten_offer(pricing: Pricing, audit: Audit, terms: LoanTerms) -> Offer:
    """The offer on these terms. Raises VerdictError if it would break one of the hard limits.

    The recorded score sets the price, whatever the amount and the term. A counter-offer comes with
    reasons only if the policy would have made the same one.
    """
    columns = _columns(pricing, audit, terms.verified(pricing))
    score = math.nan if audit.decision.score is None else audit.decision.score
    quotes = offers.quote(pricing, columns, np.array([score]))
    obstacle = int(quotes.obstacles[0])
    asked = float(columns["amount"][0])
    asked_term = float(np.ceil(columns[pricing.term][0])) if pricing.term else math.nan
    amount, term = float(quotes.limits[0]), int(quotes.terms[0])
    if obstacle != offers.NO_OBSTACLE:  # No counter-offer fits, so start from what was asked.
        wanted, wanted_terms = offers.wanted_loans(pricing, columns, 1)
        amount, term = float(wanted[0]), int(wanted_terms[0])
    amount = amount if terms.amount is None else round(terms.amount, 2)
    term = terms.term_months or term
    apr = float(quotes.aprs[0]) if terms.apr is None else round(terms.apr, 6)
    if terms.apr is None and obstacle == offers.PRICE_ABOVE_LIMIT:
        problem = f"no APR up to {pricing.max_apr:.2%} covers the risk; to lend anyway, set the APR"
        raise VerdictError("apr", problem)
    _check_limits(pricing, asked, amount, term, apr)
    instalment = _affordable_instalment(pricing, columns, amount, term, apr)

    is_counter = amount < round(asked, 2) - 0.011 or (asked_term >= 1 and term != asked_term)
    quoted = quotes.limits[0], quotes.terms[0]
    is_quoted = obstacle == offers.NO_OBSTACLE and (amount, term) == quoted
    loss_rate = float(quotes.loss_rates[0])
    if not math.isfinite(loss_rate):  # With no score, it is whatever the price leaves for defaults.
        loss_rate = max(apr - pricing.funding_cost - pricing.margin, 0)
    return Offer(
        limit=amount,
        term_months=term,
        apr=apr,
        instalment=instalment,
        expected_loss=round(loss_rate, 6),
        at_min_apr=terms.apr is None and bool(quotes.at_min_apr[0]),
        counter=is_counter,
        reasons=quotes.offer(0).reasons if is_counter and is_quoted else [],
    )


def _columns(pricing: Pricing, audit: Audit, verified: dict[str, float]) -> Columns:
    """What pricing reads of the application, with what its decision tables had set."""
    values = audit.event | audit.features | verified
    values |= {SET + n: own for n, own in (audit.decision.outputs or {}).items() if n in LOAN_TERMS}
    names = ["amount", pricing.term, pricing.income, pricing.monthly_debts]
    names += [name for name in values if name.startswith(SET)]
    return {
        name: np.array([own if isinstance(own := values.get(name), int | float) else np.nan], float)
        for name in filter(None, names)
    }


def _check_limits(pricing: Pricing, asked: float, amount: float, term: int, apr: float) -> None:
    least = max(pricing.min_amount, 0.01)
    if math.isnan(amount):
        raise VerdictError("amount", "the application states no amount, so set one")
    if amount < least:
        raise VerdictError("amount", f"the smallest amount that is lent is {least:,.2f}")
    if amount > pricing.max_amount:
        raise VerdictError(
            "amount", f"the largest amount that is lent is {pricing.max_amount:,.2f}"
        )
    if amount > round(asked, 2):
        raise VerdictError("amount", f"the applicant asked for only {asked:,.2f}")
    if term > pricing.max_term:
        raise VerdictError("term_months", f"the longest term is {pricing.max_term} months")
    if not pricing.min_apr <= apr <= pricing.max_apr:
        limits = f"{pricing.min_apr:.2%} to {pricing.max_apr:.2%}"
        raise VerdictError("apr", f"the APR must be from {limits}, and this is {apr:.2%}")


def _affordable_instalment(
    pricing: Pricing, columns: Columns, amount: float, term: int, apr: float
) -> float:
    months, rate = np.array([term], float), np.array([apr])
    with np.errstate(all="ignore"):
        instalment = float(offers.instalments_of(np.array([amount]), months, rate)[0])
        budget = offers.budgets_of(pricing, columns, 1)
        largest = math.floor(np.nan_to_num(offers.largest_loans(budget, months, rate)[0]))
    if np.isnan(budget[0]):
        key = "income" if np.isnan(columns[str(pricing.income)][0]) else "monthly_debts"
        problem = f"the application lacks '{getattr(pricing, key)}', which affordability needs"
        raise VerdictError(key, f"{problem}; enter it once you have verified it")
    if instalment > budget[0]:
        raise VerdictError(
            "amount",
            f"the instalment would be {instalment:,.2f}, and the applicant can afford "
            f"{max(budget[0], 0):,.2f}: at most {max(largest, 0):,} over {term} months",
        )
    return instalment
