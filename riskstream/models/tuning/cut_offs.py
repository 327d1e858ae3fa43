"""The search for a review and a decline threshold that reach a target.

The policy judges every event three times: as if its score were below both thresholds, between
them, and above both. So rules and hard limits count as they really do. Sums over the events in
order of score then give the effect of every pair of thresholds at once.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from riskstream.core.columns import Integers, Mask, Numbers
from riskstream.core.records import Outcome
from riskstream.decisions.policy import CHALLENGE, REVIEW
from riskstream.models.tuning.effects import costs_of
from riskstream.models.tuning.numbers import roundest_between
from riskstream.models.tuning.sample import TuningSample
from riskstream.models.tuning.targets import Target
from riskstream.models.tuning.variants import with_thresholds

_EVEN_STEPS, _TOP_STEPS = 500, 300
"""The candidates are so many even quantiles of the scores, and more towards the highest."""
_TELLING_BAD = 3
"""A bad rate is judged on at least as many events as would have so many bad ones at that rate."""
_SLACK = 1e-9


class Choice(NamedTuple):
    """The best thresholds for some events, and what of the target they reach."""

    thresholds: dict[Outcome, float]
    reaches_goal: bool
    reaches_load: bool


@dataclass(frozen=True)
class CutOffSearch:
    """Chooses thresholds for any part of a sample."""

    sample: TuningSample
    target: Target
    in_use: Mapping[Outcome, float]
    """Today's thresholds. That of a challenge stays as it is."""

    @cached_property
    def _outcomes(self) -> list[Integers]:
        """Each event's outcome below both thresholds, between them, and above both."""
        sample = self.sample
        bands: tuple[dict[Outcome, float], ...] = (self._kept, {"review": 0}, {"decline": 0})
        policies = (sample.policy(with_thresholds(sample.flow, band)) for band in bands)
        return [policy.judge(sample.columns, sample.scores).outcomes for policy in policies]

    @property
    def _kept(self) -> dict[Outcome, float]:
        return {outcome: at for outcome, at in self.in_use.items() if outcome == "challenge"}

    def choose(self, chosen: Mask, review_rate: float | None) -> Choice:
        """The thresholds for these events, with at most that share of them reviewed."""
        target, sample = self.target, self.sample
        grid = _Grid.of(sample.scores, chosen, self.in_use.get("decline"))
        shares = sample.weights / sample.weights[chosen].sum()
        reviewed = grid.totals([shares * (own == REVIEW) for own in self._outcomes])
        approved = grid.totals([shares * (own <= CHALLENGE) for own in self._outcomes])
        ceiling = np.inf if review_rate is None else review_rate
        # 1. The goal settles who is approved.
        options, reaches_goal = _Options(grid.is_ordered), True
        if target.costs:
            # What rules send to review is not brought under the load by declining everyone.
            options, _ = options.within(reviewed - max(ceiling, reviewed[-1, -1]))
            costs = (costs_of(sample, own, target.costs) for own in self._outcomes)
            options = options.best(-grid.totals([sample.label_weights * own for own in costs]))
            # Of equally cheap ones the strictest, as no label speaks for the others.
            options = options.best(-approved).best(-reviewed)
        elif target.approval_rate is not None:
            options, reaches_goal = options.within(target.approval_rate - approved)
            options = options.best(-approved)
        elif target.bad_rate is not None:
            options, reaches_goal = self._within_bad_rate(grid, options, target.bad_rate)
            options = options.best(-approved)
        else:
            options = _Options(grid.is_ordered & (grid.cuts == self.in_use.get("decline", np.inf)))
        # 2. Of the others, as many are reviewed as the load allows.
        options, reaches_load = options.within(reviewed - ceiling)
        review, decline = options.best(reviewed).last()
        return Choice(self._thresholds(*grid.cuts[[review, decline]]), reaches_goal, reaches_load)

    def _within_bad_rate(
        self, grid: "_Grid", options: "_Options", bad_rate: float
    ) -> tuple["_Options", bool]:
        """Those that approve the most labelled events at that bad rate, or at the nearest."""
        weights, is_bad = self.sample.label_weights, self.sample.truth.is_bad
        labelled = grid.totals([weights * (own <= CHALLENGE) for own in self._outcomes])
        bad = grid.totals([weights * is_bad * (own <= CHALLENGE) for own in self._outcomes])
        # A few events with no bad one among them reach any rate by luck.
        telling = min(
            _TELLING_BAD / max(bad_rate, _SLACK), labelled.max(initial=0, where=grid.is_ordered) / 2
        )
        options, _ = options.within(telling - labelled)
        excess = bad / np.maximum(labelled, _SLACK) - bad_rate
        options, is_reached = options.within(excess)
        return options.best(labelled), is_reached

    def _thresholds(self, review: float, decline: float) -> dict[Outcome, float]:
        """Without those that no score would fall under."""
        found = {outcome: at for outcome, at in self._kept.items() if at < review}
        if review < decline:
            found["review"] = float(review)
        if np.isfinite(decline):
            found["decline"] = float(decline)
        return found


@dataclass(frozen=True)
class _Grid:
    """The candidate thresholds. In a matrix, a row is that of review and a column of decline."""

    cuts: Numbers
    """Ascending, from 0 to infinity, which stands for off."""
    chosen: Mask
    places: Integers
    """For each chosen event, the last cut that its score reaches."""

    @classmethod
    def of(cls, scores: Numbers, chosen: Mask, in_use: float | None) -> "_Grid":
        ordered = np.sort(scores[chosen])
        even = np.linspace(0, len(ordered) - 1, _EVEN_STEPS)
        top = len(ordered) - np.geomspace(1, len(ordered), _TOP_STEPS)
        steps = np.unique(ordered[np.concatenate([even, top]).astype(int).clip(0)]).tolist()
        between = (roundest_between(low, high) for low, high in pairwise(steps))
        cuts = np.unique([0, *between, np.inf if in_use is None else in_use, np.inf])
        return cls(cuts, chosen, np.searchsorted(cuts, scores[chosen], "right") - 1)

    @property
    def is_ordered(self) -> Mask:
        return self.cuts[:, None] <= self.cuts[None, :]

    def totals(self, values: list[Numbers]) -> Numbers:
        """For each pair of thresholds, the sum of each event's value in the band that it is in."""
        below, between, above = map(self._sums_below, values)
        return np.asarray((below - between)[:, None] + (between - above)[None, :] + above[-1])

    def _sums_below(self, values: Numbers) -> Numbers:
        by_place = np.bincount(self.places, values[self.chosen], len(self.cuts) - 1)
        return np.concatenate([[0], np.cumsum(by_place)])


@dataclass(frozen=True)
class _Options:
    """The pairs of thresholds that are still in the running. There is always one."""

    is_open: Mask

    def best(self, merit: Numbers) -> "_Options":
        merit = np.where(self.is_open, merit, -np.inf)
        most = merit.max()
        return replace(self, is_open=merit >= most - _SLACK * max(abs(most), 1))

    def within(self, excess: Numbers) -> tuple["_Options", bool]:
        """Those with no excess, or else with the least, and whether it is the former."""
        return self.best(-np.maximum(excess, 0)), bool(excess[self.is_open].min() <= _SLACK)

    def last(self) -> tuple[int, int]:
        """Of pairs that do the same to these events, that with the highest thresholds."""
        review, decline = np.argwhere(self.is_open)[-1].tolist()
        return review, decline
