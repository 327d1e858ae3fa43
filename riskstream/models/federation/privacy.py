"""Differential privacy: Gaussian noise on each sum, paid for from a budget.

The accounting is Gaussian differential privacy (Dong, Roth and Su, 2022). A sum whose noise is its
sensitivity divided by mu costs mu squared, and costs add up.
"""

import math
import os
from functools import cache

import numpy as np
from msgspec import Struct
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from riskstream.core.columns import Numbers
from riskstream.core.errors import InputError

GRADIENT_SENSITIVITY = math.hypot(1, 0.25)
"""The most that one row adds to one column's histogram: a gradient of 1 and a hessian of 1/4."""


class Budget(Struct, frozen=True):
    """The epsilon and delta of one whole training, for one row added to or taken from a party.

    Half of delta is for the sums, and half for the chance that a rare category is named.
    """

    epsilon: float
    delta: float

    def __str__(self) -> str:
        return f"epsilon {self.epsilon:g} and delta {self.delta:g}"

    def noise(self, sensitivity: float, share: float) -> float:
        """The standard deviation that one party adds to a sum that gets this share."""
        return sensitivity / (_mu(self.epsilon, self.delta / 2) * math.sqrt(share))

    def naming_threshold(self, categories: int, share: float) -> float:
        """The noisy count from which a value may be named. One row's hardly ever reaches it."""
        chance = self.delta / 2 / (1 + math.exp(self.epsilon)) / categories
        return 1 - self.noise(math.sqrt(categories), share) * float(ndtri(chance))


def budget_of(epsilon: float | None, delta: float | None) -> Budget | None:
    """The budget that the flags ask for, if any."""
    if epsilon is None:
        if delta is not None:
            raise InputError("--delta needs --epsilon, which turns differential privacy on")
        return None
    delta = 1e-6 if delta is None else delta
    if not 0.01 <= epsilon <= 20:
        raise InputError("--epsilon must be from 0.01 to 20")
    if not 1e-12 <= delta <= 1e-3:
        raise InputError("--delta must be from 1e-12 to 0.001, and should be under 1 / rows")
    return Budget(epsilon, delta)


def secret_uniform(size: int) -> Numbers:
    """Numbers strictly between 0 and 1, from the operating system's secure source."""
    bits = np.frombuffer(os.urandom(8 * size), np.uint64) >> np.uint64(12)
    return (bits + 0.5) / 2**52


def secret_normal(size: int) -> Numbers:
    return np.asarray(ndtri(secret_uniform(size)))


@cache
def _mu(epsilon: float, delta: float) -> float:
    def excess(mu: float) -> float:
        above, below = ndtr(mu / 2 - epsilon / mu), ndtr(-mu / 2 - epsilon / mu)
        return float(above - math.exp(epsilon) * below - delta)

    return float(brentq(excess, 1e-4, 20))
