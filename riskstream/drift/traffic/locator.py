"""Finds the segment, such as one country, in which a column that has drifted moved most.

It raises no alert. It only describes one, so it needs no setting and spends no false-alert budget.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from riskstream.core.columns import Mask
from riskstream.drift.inputs import DriftInput, Values

_REFERENCE_ROWS = 8192
_LEAST_ROWS = 30
_STANDARD_ERRORS = 4
_TIMES_THE_REST = 2


class _Shift(NamedTuple):
    """By how much the share of marked events has risen, and the variance of that."""

    size: float
    variance: float


class SegmentLocator:
    """Compares the latest events with a sample of the reference's whole rows, by category."""

    def __init__(self, inputs: Sequence[DriftInput], reference: Values) -> None:
        self._inputs = inputs
        has_segments = any(item.common > 1 for item in inputs)
        rows = np.random.default_rng(0).permutation(reference.shape[1] * has_segments)
        self._reference = reference[:, np.sort(rows[:_REFERENCE_ROWS])]

    def most_moved(self, name: str, latest: Values) -> str | None:
        """The segment, like country=DE, where the column moved clearly more than in the rest."""
        place = [item.name for item in self._inputs].index(name)
        before, after = (own[:, own[place] != np.inf] for own in (self._reference, latest))
        if min(before.shape[1], after.shape[1]) < 2 * _LEAST_ROWS:
            return None
        marks = _marks(self._inputs[place], before[place], after[place])
        found = []
        for label, inside in self._segments(place, before, after):
            own, rest = _shift(marks, inside), _shift(marks, (~inside[0], ~inside[1]))
            if own and rest and own.size > max(_TIMES_THE_REST * rest.size, 0):
                found.append(
                    ((own.size - rest.size) / (own.variance + rest.variance) ** 0.5, label)
                )
        errors, best = max(found, default=(0, None))
        return best if errors >= _STANDARD_ERRORS else None

    def _segments(
        self, moved: int, before: Values, after: Values
    ) -> Iterator[tuple[str, tuple[Mask, Mask]]]:
        for place, item in enumerate(self._inputs):
            for rank, value in enumerate(item.categories[: item.common] if place != moved else ()):
                yield f"{item.name}={value}", (before[place] == rank, after[place] == rank)


def _marks(item: DriftInput, before: Values, after: Values) -> tuple[Mask, Mask]:
    """Marks the values whose share has grown most: one category, or all beyond some number."""
    before, after = (np.where(np.isnan(own), -np.inf, own) for own in (before, after))
    points = np.unique(after if item.kind == "category" else np.append(before, after))

    def shares(values: Values) -> np.ndarray:
        ascending = np.sort(values)
        below = ascending.searchsorted(points) if item.kind == "category" else 0
        return np.asarray((ascending.searchsorted(points, "right") - below) / len(values))

    gaps = shares(after) - shares(before)
    if item.kind == "category":
        return before == points[gaps.argmax()], after == points[gaps.argmax()]
    widest = np.abs(gaps).argmax()
    has_fallen = gaps[widest] > 0
    return (before <= points[widest]) == has_fallen, (after <= points[widest]) == has_fallen


def _shift(marks: tuple[Mask, Mask], chosen: tuple[Mask, Mask]) -> _Shift | None:
    before, after = marks[0][chosen[0]], marks[1][chosen[1]]
    if min(len(before), len(after)) < _LEAST_ROWS:
        return None
    share = (before.sum() + after.sum() + 1) / (len(before) + len(after) + 2)
    variance = share * (1 - share) * (1 / len(before) + 1 / len(after))
    return _Shift(float(after.mean() - before.mean()), float(variance))
