"""What a user wants of thresholds or of suggested rules, read from the options of a command or a
form.
"""

import math
import re

from msgspec import Struct

from riskstream.core.errors import InputError

_A_DAY = re.compile(r"(.*?)\s*(/|a |per )\s*(d|day)")
_LARGEST_COST = 1e12


class Costs(Struct, frozen=True):
    """What mistakes and reviews cost. In a flow with no amount, every amount is 1."""

    bad_loss: float
    """The share of its amount that an approved bad event loses."""
    good_loss: float
    """The share of its amount that a declined good event loses."""
    review: float


class Target(Struct, frozen=True):
    """At most one of an approval rate, a bad rate and least cost, and perhaps a review load."""

    approval_rate: float | None = None
    bad_rate: float | None = None
    costs: Costs | None = None
    review_rate: float | None = None
    reviews_a_day: float | None = None
    by: str | None = None

    @property
    def needs_labels(self) -> bool:
        return self.bad_rate is not None or self.costs is not None

    @property
    def has_review_load(self) -> bool:
        return self.review_rate is not None or self.reviews_a_day is not None


def read_target(
    approval_rate: str | None,
    bad_rate: str | None,
    costs: Costs | None,
    review_load: str | None,
    by: str | None,
) -> Target:
    """The target that these texts state. Raises unless they make one."""
    goals = sum(goal is not None for goal in (approval_rate, bad_rate, costs))
    if goals > 1:
        raise InputError(
            "give only one of an approval rate, a bad rate and least cost, as each settles the "
            "others; a review load goes with any of them"
        )
    if not goals and review_load is None:
        raise InputError("name a target: an approval rate, a bad rate, a review load or least cost")
    review_rate = reviews_a_day = None
    if review_load is not None:
        review_rate, reviews_a_day = _read_review_load(review_load)
    return Target(
        None if approval_rate is None else _read_share(approval_rate, "the approval rate"),
        None if bad_rate is None else _read_share(bad_rate, "the bad rate"),
        costs,
        review_rate,
        reviews_a_day,
        by,
    )


def read_costs(bad_loss: str | None, good_loss: str | None, review: str | None) -> Costs:
    if bad_loss is None or good_loss is None or review is None:
        raise InputError(
            "least cost needs three costs: the bad loss (like 100% of the amount), the good loss "
            "(like 10%) and the review cost (like 5)"
        )
    stated = {"the bad loss": bad_loss, "the good loss": good_loss, "the review cost": review}
    costs = {name: _number(text) for name, text in stated.items()}
    for name, cost in costs.items():
        if not 0 <= cost <= _LARGEST_COST:
            raise InputError(f"{name} must be a number from 0 up, and is '{stated[name][:30]}'")
    if "%" in review:
        raise InputError("the review cost is money for each review, like 5, and no percentage")
    return Costs(*costs.values())


def read_precision(text: str) -> float:
    """The least precision of a suggested rule."""
    precision = _read_share(text, "the least precision")
    if precision == 1:
        raise InputError("the least precision must be below 100%, which no history can prove")
    return precision


def _read_share(text: str, name: str, other_forms: str = "") -> float:
    """A share that is written like 0.95 or 95%."""
    share = _number(text)
    if not 0 <= share <= 1:
        raise InputError(
            f"{name} must be a share from 0 to 1, like 0.05 or 5%{other_forms}, "
            f"and is '{text[:30]}'"
        )
    return share


def _read_review_load(text: str) -> tuple[float | None, float | None]:
    """The load as a share or as cases a day, with None for the other."""
    if (daily := _A_DAY.fullmatch(text[:100].strip())) and "%" not in text:
        cases = _number(daily[1])
        if 0 <= cases < math.inf:
            return None, cases
    return _read_share(text, "the review load", ", or cases a day, like 200/day"), None


def _number(text: str) -> float:
    """NaN if the text is neither a number nor a percentage."""
    text = text.strip()
    try:
        return round(float(text[:-1]) / 100, 12) if text.endswith("%") else float(text)
    except ValueError:
        return math.nan
