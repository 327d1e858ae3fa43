"""Shares and means with confidence intervals that allow for one customer's events being alike."""

import numpy as np
from scipy.special import betaincinv, ndtri

from riskstream.core.columns import Integers, Mask, Numbers
from riskstream.models.tuning.report import Estimate

ERROR_RATE = 0.05
"""The chance that an interval misses the truth."""


def share_of(
    chosen: Mask, weights: Numbers, customers: Integers, error_rate: float = ERROR_RATE
) -> Estimate | None:
    """The chosen events' share of the weight. None if there is no weight.

    The interval is Clopper and Pearson's, for as many independent events as would have the
    variance that is seen between customers (the method of Korn and Graubard).
    """
    if not (total := weights.sum()):
        return None
    share, variance = _mean_and_variance(chosen.astype(float), weights, customers)
    size = total**2 / np.square(np.bincount(customers, weights)).sum()
    if variance > 0 and 0 < share < 1:
        size = min(share * (1 - share) / variance, np.count_nonzero(weights))
    hits, misses = share * size, (1 - share) * size
    low = betaincinv(hits, misses + 1, error_rate / 2) if hits > 0 else 0
    high = betaincinv(hits + 1, misses, 1 - error_rate / 2) if misses > 0 else 1
    return Estimate(*(round(float(value), 6) for value in (share, low, high)))


def mean_of(values: Numbers, weights: Numbers, customers: Integers) -> Estimate | None:
    """The weighted mean of values that are never negative, with a normal interval."""
    if not weights.any():
        return None
    mean, variance = _mean_and_variance(values, weights, customers)
    margin = float(ndtri(1 - ERROR_RATE / 2) * np.sqrt(variance))
    return Estimate(round(mean, 2), round(max(mean - margin, 0), 2), round(mean + margin, 2))


def _mean_and_variance(
    values: Numbers, weights: Numbers, customers: Integers
) -> tuple[float, float]:
    mean = float(np.average(values, weights=weights))
    residuals = np.bincount(customers, weights * (values - mean))
    return mean, float(np.square(residuals).sum() / weights.sum() ** 2)
