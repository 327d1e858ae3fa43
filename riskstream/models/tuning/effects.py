"""Measuring what a policy's outcomes come to on some events."""

import numpy as np

from riskstream.core.columns import Integers, Mask, Numbers
from riskstream.decisions.policy import CHALLENGE, DECLINE, REVIEW
from riskstream.models.tuning.estimates import mean_of, share_of
from riskstream.models.tuning.report import PolicyEffect
from riskstream.models.tuning.sample import TuningSample
from riskstream.models.tuning.targets import Costs

COSTED_EVENTS = 1000
"""A cost is stated for so many events, so that periods and segments can be compared."""


def effect_of(
    sample: TuningSample, outcomes: Integers, chosen: Mask, days: float | None, costs: Costs | None
) -> PolicyEffect:
    """The effect on the chosen events, which are those of so many days."""
    rows = np.flatnonzero(chosen)
    own, weights, labelled = outcomes[rows], sample.weights[rows], sample.label_weights[rows]
    customers, is_bad = sample.truth.customers[rows], sample.truth.is_bad[rows]
    is_approved = own <= CHALLENGE
    approved = labelled * is_approved
    unknown = float(weights @ (is_approved & sample.was_declined_unknown[rows]))
    worst = (approved @ is_bad + unknown) / (approved.sum() + unknown) if unknown else None
    cost = None
    if costs:
        cost = mean_of(COSTED_EVENTS * costs_of(sample, outcomes, costs)[rows], labelled, customers)
    return PolicyEffect(
        approval_rate=share_of(is_approved, weights, customers),
        review_rate=share_of(own == REVIEW, weights, customers),
        decline_rate=share_of(own == DECLINE, weights, customers),
        reviews_a_day=round(float(weights @ (own == REVIEW)) / days, 2) if days else None,
        bad_rate=share_of(is_bad, approved, customers),
        cost=cost,
        approved_unknown=round(unknown),
        worst_bad_rate=None if worst is None else round(float(worst), 6),
    )


def costs_of(sample: TuningSample, outcomes: Integers, costs: Costs) -> Numbers:
    """What each event costs with these outcomes. A review is taken to get it right."""
    truth = sample.truth
    amounts = truth.amounts if truth.has_amounts else 1
    missed = (outcomes <= CHALLENGE) & truth.is_bad
    turned_away = (outcomes == DECLINE) & truth.is_good
    lost = amounts * (missed * costs.bad_loss + turned_away * costs.good_loss)
    return np.asarray(lost + (outcomes == REVIEW) * costs.review, float)
