"""Intervals for a measure in each arm and for their difference, on clustered events.

A measure is a ratio of sums, whose variance comes from the groups' residuals (the delta method).
Bad events are rare and amounts are skewed, so a normal interval would be too short. A rate gets
the Clopper-Pearson interval at the effective sample size, and money a gamma interval. Two arms'
intervals are combined as in Newcombe's interval for a difference.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import Struct
from scipy import special

from riskstream.models.experiments.sums import ArmSums, Measure

Z_95 = 1.959964


class Estimate(Struct, frozen=True):
    """A figure and its interval. It has none if there is too little to tell how it varies."""

    value: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class _Ratio:
    """One arm's two sums for a measure."""

    total: float
    count: float
    variance: float
    """Of `total`, given `count`."""
    groups: int
    independent: float
    """How many independent events there would be if each unit's were all alike."""


def arm_estimates(
    measure: Measure, control: ArmSums, treatment: ArmSums, z: float = Z_95
) -> list[Estimate | None]:
    """The measure in each arm, with an interval as wide as `z` standard errors of a normal one."""
    ratios = [_ratio(measure, arm) for arm in (control, treatment)]
    both = [own for own in ratios if own]
    estimates: list[Estimate | None] = []
    for own in ratios:
        if own is None:
            estimates.append(None)
        elif own.groups < 2 or (measure.is_money and not any(r.total for r in both)):
            estimates.append(Estimate(own.total / own.count))
        else:
            width = float(special.stdtrit(own.groups - 1, special.ndtr(z)))
            tail = max(float(special.ndtr(-width)), 1e-15)
            interval = _money if measure.is_money else _rate
            estimates.append(interval(own, tail, both))
    return estimates


def difference(control: Estimate, treatment: Estimate, times: float = 1) -> Estimate:
    """The treatment's figure less `times` the control's."""
    value = treatment.value - times * control.value
    if control.low is None or control.high is None:
        return Estimate(value)
    if treatment.low is None or treatment.high is None:
        return Estimate(value)
    below = math.hypot(treatment.value - treatment.low, times * (control.high - control.value))
    above = math.hypot(treatment.high - treatment.value, times * (control.value - control.low))
    return Estimate(value, value - below, value + above)


def _ratio(measure: Measure, arm: ArmSums) -> _Ratio | None:
    totals, counts = arm[measure.of], arm[measure.per]
    total, count = float(totals.sum()), float(counts.sum())
    if not count:
        return None
    groups = int(np.count_nonzero(counts))
    # A large group pulls the ratio towards itself, which hides part of its residual.
    unexplained = np.maximum(1 - counts / count, 1e-9)
    variance = float((np.square(totals - counts * total / count) / unexplained).sum())
    units_per_group = max(arm.units * count / arm.count("events") / groups, 1)
    independent = count**2 / float(np.square(counts).sum()) * units_per_group
    return _Ratio(total, count, variance, groups, min(independent, count))


def _design_effect(ratios: Sequence[_Ratio]) -> float:
    """How many times these rates vary more than those of independent events would."""
    binomial = sum(own.total * (1 - own.total / own.count) for own in ratios)
    return max(sum(own.variance for own in ratios) / binomial, 1) if binomial > 0 else 1


def _rate(ratio: _Ratio, tail: float, both: Sequence[_Ratio]) -> Estimate:
    rate = ratio.total / ratio.count
    size = ratio.independent
    if 0 < rate < 1:  # An arm with few cases has seldom seen a large cluster of them.
        size = ratio.count / max(_design_effect([ratio]), _design_effect(both))
    cases, others = rate * size, (1 - rate) * size
    low = float(special.betaincinv(cases, others + 1, tail)) if cases else 0.0
    high = float(special.betaincinv(cases + 1, others, 1 - tail)) if others else 1.0
    return Estimate(rate, low, high)


def _money(ratio: _Ratio, tail: float, both: Sequence[_Ratio]) -> Estimate:
    # What one more loss would weigh. An arm that has had few takes that from the other.
    weight = max(own.variance / own.total for own in both if own.total)
    low = _gamma_quantile(ratio.total, ratio.variance, tail)
    high = _gamma_quantile(ratio.total + weight, ratio.variance + weight**2, 1 - tail)
    return Estimate(ratio.total / ratio.count, low / ratio.count, high / ratio.count)


def _gamma_quantile(mean: float, variance: float, share: float) -> float:
    if not mean or variance < 1e-12 * mean**2:
        return mean
    return float(special.gammaincinv(mean**2 / variance, share)) * variance / mean
