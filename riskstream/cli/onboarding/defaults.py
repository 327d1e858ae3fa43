"""The features and rules that a new flow starts with, chosen by the roles that it has."""

from collections.abc import Collection
from textwrap import dedent

from riskstream.core.project.model import FlowKind

# Each entry: the roles that it needs, a heading, and its lines.
_Group = tuple[str, str, str]

_SHARED = {"device": 4, "phone": 3, "email": 3, "address": 5, "account": 3, "ip": 8}
"""How many applicants in a month are more than a household is likely to explain."""

_PAYMENT_FEATURES: tuple[_Group, ...] = (
    (
        "card time",
        "How busy the card is.",
        """
        card_count_1h: {by: card, agg: count, window: 1h}
        card_count_1d: {by: card, agg: count, window: 1d}
        card_count_7d: {by: card, agg: count, window: 7d}
        card_count_30d: {by: card, agg: count, window: 30d}
        card_since_last: {by: card, agg: since_last, window: 30d}
        """,
    ),
    (
        "card time amount",
        "What the card spends, and how this payment compares.",
        """
        card_mean_1d: {by: card, agg: mean, of: amount, window: 1d}
        card_mean_7d: {by: card, agg: mean, of: amount, window: 7d}
        card_mean_30d: {by: card, agg: mean, of: amount, window: 30d}
        amount_over_mean:
          expr: amount / card_mean_30d
          description: the amount over the card's average
        """,
    ),
    (
        "card time amount label",
        "The same against known-good payments only, which fraud cannot drag along.",
        """
        card_good_mean_30d: {by: card, agg: mean, of: amount, window: 30d, only: good}
        card_good_std_30d: {by: card, agg: std, of: amount, window: 30d, only: good}
        amount_over_good:
          expr: amount / card_good_mean_30d
          description: the amount over the card's known-good average
        amount_deviations:
          expr: (amount - card_good_mean_30d) / card_good_std_30d
          description: standard deviations above the card's known-good average
        week_over_good:
          expr: card_mean_7d / card_good_mean_30d
          description: the week's average over the card's known-good average
        card_max_7d: {by: card, agg: max, of: amount, window: 7d}
        peak_over_good:
          expr: card_max_7d / card_good_mean_30d
          description: the week's largest amount over the card's known-good average
        """,
    ),
    (
        "card time label",
        "The card's own record of fraud.",
        """
        card_bad_count_30d: {by: card, agg: bad_count, window: 30d}
        card_since_last_bad: {by: card, agg: since_last_bad, window: 30d}
        """,
    ),
    (
        "card time merchant",
        "Whether the card has been to this merchant.",
        "card_new_merchant: {by: card, agg: is_new, of: merchant, window: 30d}",
    ),
    (
        "merchant time",
        "How busy the merchant is.",
        """
        merchant_count_1d: {by: merchant, agg: count, window: 1d}
        merchant_count_30d: {by: merchant, agg: count, window: 30d}
        """,
    ),
    (
        "merchant time label",
        "Fraud at the merchant. The delay skips payments whose labels are still to come.",
        """
        merchant_bad_share_1d: {by: merchant, agg: bad_share, window: 1d, delay: 7d}
        merchant_bad_share_7d: {by: merchant, agg: bad_share, window: 7d, delay: 7d}
        merchant_bad_share_30d: {by: merchant, agg: bad_share, window: 30d, delay: 7d}
        merchant_bad_run: {by: merchant, agg: bad_run, window: 30d, delay: 7d}
        merchant_bad_run_age: {by: merchant, agg: bad_run_age, window: 30d, delay: 7d}
        merchant_since_last_bad: {by: merchant, agg: since_last_bad, window: 30d, delay: 7d}
        merchant_since_last_good: {by: merchant, agg: since_last_good, window: 30d, delay: 7d}
        """,
    ),
    (
        "merchant time amount label",
        "What the merchant takes. One large fraud there points to the card, not to the merchant.",
        """
        merchant_good_mean_30d: {by: merchant, agg: mean, of: amount, window: 30d, only: good}
        merchant_max_7d: {by: merchant, agg: max, of: amount, window: 7d, delay: 7d}
        amount_over_merchant:
          expr: amount / merchant_good_mean_30d
          description: the amount over the merchant's known-good average
        merchant_peak_over_good:
          expr: merchant_max_7d / merchant_good_mean_30d
          description: the merchant's largest amount a week ago over its known-good average
        """,
    ),
    (
        "card time device",
        "Takeovers come from a new device, and card testers use one device for many cards.",
        """
        card_new_device: {by: card, agg: is_new, of: device, window: 30d}
        device_cards_7d: {by: device, agg: distinct, of: card, window: 7d}
        """,
    ),
    (
        "card time ip",
        "Many cards from one address.",
        "ip_cards_1d: {by: ip, agg: distinct, of: card, window: 1d}",
    ),
    (
        "card time customer",
        "A customer who goes through many cards.",
        "customer_cards_7d: {by: customer, agg: distinct, of: card, window: 7d}",
    ),
    (
        "time",
        "When it happens, in the project's time zone.",
        """
        hour_of_day:
          expr: hour(time)
          description: the hour of the day
        on_weekend:
          expr: is_weekend(time)
          description: it being the weekend
        """,
    ),
)
_PAYMENT_RULES: tuple[_Group, ...] = (
    (
        "card time amount",
        "Fraudsters try out a stolen card with a burst of tiny payments.",
        """
        - name: card_testing
          when: card_count_1d >= 20 and amount < 2
          then: decline
          on_missing: approve
          reason: Many very small payments on this card today
        """,
    ),
)


def _credit_groups(
    roles: Collection[str], optional: Collection[str] = ()
) -> tuple[tuple[_Group, ...], tuple[_Group, ...]]:
    """A credit flow's features, and its rules against rings.

    They count applicants where they can, since one person who applies again and again is no ring.
    An application may lack an `optional` entity without going to review for it.
    """
    features = [
        (
            "applicant time",
            "How often the applicant has applied.",
            "applicant_count_30d: {by: applicant, agg: count, window: 30d}",
        ),
        ("card time", "How busy the card is.", "card_count_1d: {by: card, agg: count, window: 1d}"),
    ]
    noun = "applicants" if "applicant" in roles else "applications"
    what = "distinct, of: applicant" if "applicant" in roles else "count"
    rules = []
    for entity, most in _SHARED.items():
        name = f"{entity}_{noun}_30d"
        needs = f"{entity} time"
        window = f"{name}: {{by: {entity}, agg: {what}, window: 30d}}"
        features.append((needs, f"The {noun} that share the {entity}.", window))
        rule = f"""
        - name: shared_{entity}
          kind: fraud
          when: {f"{entity} is not missing and " * (entity in optional)}{name} >= {most}
          then: review
          on_missing: review
          reason: Several {noun} shared this {entity} within a month
        """
        rules.append((needs, f"Application rings share the {entity}.", rule))
    return tuple(features), tuple(rules)


def default_features(kind: FlowKind, roles: Collection[str]) -> list[str]:
    return _lines(_PAYMENT_FEATURES if kind == "payments" else _credit_groups(roles)[0], roles)


def default_rules(kind: FlowKind, roles: Collection[str], optional: Collection[str]) -> list[str]:
    groups = _PAYMENT_RULES if kind == "payments" else _credit_groups(roles, optional)[1]
    return _lines(groups, roles)


def _lines(groups: tuple[_Group, ...], roles: Collection[str]) -> list[str]:
    return [
        line
        for needs, heading, text in groups
        if set(needs.split()) <= set(roles)
        for line in (f"# {heading}", *dedent(text).strip().splitlines())
    ]
