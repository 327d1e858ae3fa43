"""Arithmetic that gives what decimals would, on columns of floats.

A float holds any decimal of up to 15 significant digits so that it can be read back, but an
operation can leave a stray last digit: 0.3 - 0.1 is 0.19999999999999998. Each function here rounds
that digit away, so its result compares equal to the decimal as written.
"""

import math
from itertools import pairwise

import numpy as np

from riskstream.core.columns import Integers, Numbers

_DIGITS = 15
_QUOTIENT_DIGITS = 13
_QUOTIENT_ERROR = 4e-16
"""The most that a float quotient differs from the true one, relative to its size."""
_POWERS = np.array([float(10**n) for n in range(23)])
"""The powers of ten that a float holds exactly."""


def add(a: Numbers, b: Numbers) -> Numbers:
    total = a + b
    # Where large numbers cancel, it is their last digits that stray.
    return _rounded(total, np.maximum(np.maximum(np.abs(a), np.abs(b)), np.abs(total)))


def totals(values: Numbers, starts: Integers) -> Numbers:
    """The sum of each run of values. `starts` has the place at which each run begins."""
    listed = values.tolist()
    sums = [math.fsum(listed[a:b]) for a, b in pairwise([*starts.tolist(), len(listed)])]
    return _rounded(np.array(sums), np.add.reduceat(np.abs(values), starts))


def subtract(a: Numbers, b: Numbers) -> Numbers:
    return add(a, -b)


def multiply(a: Numbers, b: Numbers) -> Numbers:
    product = a * b
    return _rounded(product, np.abs(product))


def divide(a: Numbers, b: Numbers) -> Numbers:
    """A quotient that does not end, such as a third, keeps all its digits."""
    quotient = a / b
    size = np.abs(quotient)
    short = _rounded(quotient, size, _QUOTIENT_DIGITS)
    return np.where(np.abs(short - quotient) <= _QUOTIENT_ERROR * size, short, quotient)


def remainder(a: Numbers, b: Numbers) -> Numbers:
    scale = _scale(np.maximum(np.abs(a), np.abs(b)), _DIGITS)
    exact = np.mod(np.rint(a * scale), np.rint(b * scale)) / scale
    return np.where(np.isnan(exact), np.mod(a, b), exact)


def to_places(values: Numbers, places: int = 0) -> Numbers:
    """Rounded as written, with a half going away from zero: 2.675 to two places is 2.68."""
    sizes, scale = np.abs(values), _POWERS[places]
    below = np.floor(sizes * scale)
    rounded = (below + (sizes >= (below + 0.5) / scale)) / scale
    signed = np.copysign(rounded, values) + 0.0  # Adding zero turns -0.0 into 0.0.
    return np.where(below < _POWERS[_DIGITS], signed, values)


def _rounded(values: Numbers, sizes: Numbers, digits: int = _DIGITS) -> Numbers:
    """The values, rounded where a number of that size has its last significant digit."""
    scale = _scale(sizes, digits)
    return np.where(np.isnan(scale), values, np.rint(values * scale) / scale)


def _scale(sizes: Numbers, digits: int) -> Numbers:
    """The power of ten that makes so many digits of each size whole. NaN if a float has none."""
    places = digits - 1 - np.floor(np.log10(sizes))
    exists = (places >= 0) & (places < len(_POWERS))
    return np.where(exists, _POWERS[np.where(exists, places, 0).astype(np.intp)], np.nan)
