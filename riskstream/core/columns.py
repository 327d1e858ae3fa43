"""The numpy array types in which a batch of events is held, and basic operations on them."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
"""NaN is a missing value. Truth values are 1 and 0, and times are microseconds since 1970."""
Texts = NDArray[np.object_]
"""Each item is a str, or None when missing."""
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
Column = NDArray[Any]
Columns = Mapping[str, Column]


def texts(values: Sequence[str | None]) -> Texts:
    """A column of text."""
    return np.fromiter(values, dtype=object, count=len(values))


def is_missing(column: Column) -> Mask:
    missing: Mask = column == None if column.dtype == object else np.isnan(column)  # noqa: E711
    return missing


def differs(before: Column, after: Column) -> Mask:
    """Where two columns have other values. Two missing ones are the same."""
    return np.asarray((before != after) & ~(is_missing(before) & is_missing(after)))


def factorize(values: Sequence[Hashable]) -> tuple[Integers, list[Any]]:
    """Each value's place among the distinct values, and those values in order of appearance."""
    places: dict[Hashable, int] = defaultdict(count().__next__)
    return np.fromiter(map(places.__getitem__, values), np.int64, len(values)), list(places)


def log_losses(scores: Numbers, is_bad: Mask | bool) -> Numbers:
    """Each score's log loss, capped at that of odds of 10,000 to 1 so that none outweighs many."""
    return np.asarray(-np.log(np.maximum(np.where(is_bad, scores, 1 - scores), 1e-4)))


def probability(log_odds: Numbers) -> Numbers:
    """The logistic function, which cannot overflow in this form."""
    return np.exp(-np.logaddexp(0, -log_odds))


def logit(scores: Numbers) -> Numbers:
    """The log-odds of scores, capped where a float32 cannot tell a probability from 0 or 1."""
    safe = np.clip(scores, 1e-30, 1 - 1e-7)
    return np.asarray(np.log(safe / (1 - safe)))


def log_odds(share: float) -> float:
    return float(np.log(share / (1 - share)))
