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
_TAIL = 1.5
"""The last 5% of labels are taken to come within this many times the age of the first 95%."""
_LEAST_FILE = 3
"""So many labels on one date, after days with none, are taken to have come in a file."""


@dataclass(frozen=True)
class LabelDelays:
    """The share of bad labels that have come by each age of their events."""

    maturity_us: int
    """With no `days`, none is taken to have come before this age, and all from then on."""
    days: Sequence[float] = ()
    """The age by which each of `SHARES` has come."""

    def share(self, ages_us: Numbers) -> Numbers:
        if not self.days:
            return np.asarray(ages_us >= self.maturity_us, float)
        days = [*self.days, _TAIL * self.days[-1]]
        return np.asarray(np.interp(ages_us / DAY, days, [*SHARES, 1], left=0))

    @property
    def least_age_us(self) -> float:
        """The age below which an event's share is zero."""
        return self.days[0] * DAY if self.days else self.maturity_us

    @property
    def mean_us(self) -> float:
        """The mean wait, which is how far the labelled traffic lags behind all traffic."""
        return float(np.mean(self.days)) * DAY if self.days else self.maturity_us


def measure_delays(
    labelling: LabelSettings, times_us: Numbers, known_us: Numbers, now_us: float
) -> list[float]:
    """`LabelDelays.days`, from when bad events happened and when they were reported.

    It is empty for loans, and if the labels are too few or do not say when they came.
    """
    delays_us = known_us - times_us
    is_dated = (delays_us > 0) & (delays_us != labelling.delay_us)
    if labelling.maturity_us is None or is_dated.sum() < _LEAST_DATED_SHARE * len(delays_us):
        return []
    ages_us, delays_us = now_us - times_us[is_dated], delays_us[is_dated]
    # Ages are to be counted up to the latest label, so the wait for the next file is taken off.
    dates, places, counts = np.unique(
        known_us[is_dated] // DAY, return_inverse=True, return_counts=True
    )
    gaps = (np.diff(dates, prepend=dates[:1] - 1) - 1) * (counts >= _LEAST_FILE)
    days = np.maximum(delays_us / DAY - gaps[places] / 2, 0)
    # Of young events only the quick labels are known. Each round leaves out more of those events.
    is_old = np.ones(len(days), bool)
    for _ in range(3):
        if is_old.sum() >= LEAST_LABELS:
            is_old &= ages_us >= np.quantile(delays_us[is_old], SHARES[-1])
    if is_old.sum() < LEAST_LABELS:
        return []
    return list(np.quantile(days[is_old], SHARES).round(3).tolist())
