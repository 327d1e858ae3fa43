"""How long chargebacks take, and so how complete the labels of a young payment are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from riskstream.core.columns import Numbers
from riskstream.core.project.model import LabelSettings
from riskstream.core.times import DAY

SHARES = np.arange(1, 20) / 20
LEAST_LABELS = 100
"""The fewest bad labels that delays are measured on."""
_LEAST_DATED_SHARE = 0.9


@dataclass(frozen=True)
class LabelDelays:
    """The share of bad labels that have come by each age of their events.

    >>> LabelDelays(10 * DAY, [n / 2 for n in range(1, 20)]).share(np.array([0, 2, 10]) * DAY)
    array([0. , 0.2, 1. ])
    """

    maturity_us: int
    """From this age on, all are taken to have come."""
    days: Sequence[float] = ()
    """The age by which each of `SHARES` has come. If empty, none counts before maturity."""

    def share(self, ages_us: Numbers) -> Numbers:
        early = np.interp(ages_us / DAY, self.days, SHARES, left=0) if self.days else 0
        return np.where(ages_us >= self.maturity_us, 1.0, early)

    @property
    def least_age_us(self) -> float:
        """The age below which an event's share is zero."""
        return min(self.days[0] * DAY, self.maturity_us) if self.days else self.maturity_us

    @property
    def mean_us(self) -> float:
        """The mean wait, which is how far the labelled traffic lags behind all traffic."""
        waits_us = np.minimum(np.multiply(self.days, DAY), self.maturity_us)
        return float(waits_us.mean()) if self.days else self.maturity_us


def measure_delays(labelling: LabelSettings, times_us: Numbers, known_us: Numbers) -> list[float]:
    """`LabelDelays.days`, from when bad events happened and when they were reported.

    It is empty for loans, and if the labels are too few or do not say when they came. Ages are to
    be counted up to the latest label, so the wait for the next weekly file is taken off.
    """
    delays_us = known_us - times_us
    is_dated = (delays_us > 0) & (delays_us != labelling.delay_us)
    if labelling.maturity_us is None or is_dated.sum() < max(
        LEAST_LABELS, _LEAST_DATED_SHARE * len(delays_us)
    ):
        return []
    days, places = np.unique(known_us[is_dated] // DAY, return_inverse=True)
    days_without = np.diff(days, prepend=days[0] - 1) - 1
    delays = np.maximum(delays_us[is_dated] / DAY - days_without[places] / 2, 0)
    return list(np.quantile(delays, SHARES).round(3).tolist())
