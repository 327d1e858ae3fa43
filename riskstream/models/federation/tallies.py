"""The sums that a party makes of its own rows. Nothing else of them leaves it.

With a privacy budget, every sum gets its noise here, and the party itself keeps the account.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from riskstream.core.columns import Integers, Numbers, probability
from riskstream.inference.registry.model import Matrix, ModelInput
from riskstream.models.federation.forest import Tree, is_tree, leaves_of, values_of
from riskstream.models.federation.messages import (
    LONGEST_VALUE,
    MOST_BINS,
    MOST_VALUES,
    MOST_WEIGHT,
    UNIT,
    Begin,
    Binning,
    CountCells,
    CountLabels,
    CountValues,
    FederationError,
    InputTerms,
    Question,
    SumGradients,
    Values,
)
from riskstream.models.federation.own_rows import OwnRows
from riskstream.models.federation.privacy import GRADIENT_SENSITIVITY, Budget, secret_normal

LEAST_NAMED_ROWS = 20
"""A party names a category's value only if this many of its own rows have it."""


class Tallies:
    """One party's rows in the present stage, with their bins and their log-odds so far."""

    def __init__(self, own: OwnRows, inputs: Sequence[InputTerms], budget: Budget | None) -> None:
        self._own, self._inputs, self._budget = own, inputs, budget
        self._spent = 0.0
        self._has_named = False
        self.columns: list[Binning] = []
        self.model_inputs: list[ModelInput] = []
        self.begin(Begin("search"))

    def begin(self, start: Begin) -> None:
        self._rows = self._own.learned[start.stage]
        weights = np.minimum(self._rows.weights / self._rows.weights.mean(), MOST_WEIGHT)
        self._weights = np.ones(len(weights)) if self._budget else weights
        sets = self._rows, self._own.unseen
        self._bins = [self._binned(rows.matrix(self.model_inputs)) for rows in sets]
        self._log_odds = [np.full(len(rows), float(start.base)) for rows in sets]

    def use_bins(self, columns: list[Binning]) -> None:
        agreed = [(item.name, item.is_text) for item in self._inputs]
        if [(own.name, own.categories is not None) for own in columns] != agreed:
            raise _refusal("bins of other inputs than the agreed ones")
        if not all(np.isfinite(own.cuts).all() and own.cuts == sorted(own.cuts) for own in columns):
            raise _refusal("bins that are out of order")
        self.columns = columns
        self.model_inputs = [
            ModelInput(item.name, item.definition, own.categories, own.other, item.direction)
            for item, own in zip(self._inputs, columns, strict=True)
        ]

    def add(self, tree: Tree) -> None:
        self._check(tree)
        for log_odds, bins in zip(self._log_odds, self._bins, strict=True):
            log_odds += values_of(tree, bins, MOST_BINS)

    def common_values(self, share: float) -> Values:
        """The values of each category that many rows have."""
        names = [item.name for item in self._inputs if item.is_text]
        if self._has_named or not names:
            raise _refusal("a needless request for the categories' values")
        self._has_named = True
        noise = self._pay(math.sqrt(len(names)), share)
        threshold = self._budget.naming_threshold(len(names), share) if self._budget else 0
        least = max(threshold, LEAST_NAMED_ROWS)
        found = {}
        for name in names:
            texts = self._rows.events.columns[name].tolist()
            counts = Counter(v for v in texts if v is not None and len(v) <= LONGEST_VALUE)
            noisy = np.array(list(counts.values())) + noise * secret_normal(len(counts))
            ranked = sorted(zip(noisy.tolist(), counts, strict=True), reverse=True)
            found[name] = sorted(value for count, value in ranked[:MOST_VALUES] if count >= least)
        return Values(found)

    def answer(self, question: Question) -> Integers:
        """The sum that is asked for, in `UNIT`s, with its noise."""
        if isinstance(question, CountLabels):
            sums, sensitivity = np.bincount(self._rows.is_bad, minlength=2) * float(UNIT), 1.0
        elif isinstance(question, CountCells):
            sums, sensitivity = self._cells(question), math.sqrt(len(question.cuts))
        elif isinstance(question, CountValues):
            sums, sensitivity = self._values(question), math.sqrt(len(question.values))
        elif isinstance(question, SumGradients):
            sums = self._gradients(question)
            sensitivity = GRADIENT_SENSITIVITY * math.sqrt(len(question.columns))
        elif self._budget:
            raise _refusal("a request for the loss, which the privacy budget does not cover")
        else:
            sums, sensitivity = self._loss(), math.inf
        if noise := self._pay(sensitivity, question.share):
            sums = sums + np.rint(noise * UNIT * secret_normal(len(sums)))
        return np.asarray(np.rint(sums), np.int64)

    def _pay(self, sensitivity: float, share: float) -> float:
        """Takes a share from the budget, and returns the noise that it buys."""
        if not self._budget:
            return 0
        self._spent += share
        if share < 1e-6 or self._spent > 1 + 1e-9:
            raise _refusal(f"a request beyond the privacy budget of {self._budget}")
        return self._budget.noise(sensitivity, share)

    def _cells(self, question: CountCells) -> Numbers:
        self._check_names(list(question.cuts), is_text=False)
        parts = []
        for name, cuts in question.cuts.items():
            values = self._rows.events.columns[name].astype(np.float64)
            cells = np.searchsorted(np.sort(cuts), values[~np.isnan(values)], "right")
            parts.append(np.bincount(cells, minlength=len(cuts) + 1))
        return np.concatenate(parts, dtype=np.float64) * UNIT

    def _values(self, question: CountValues) -> Numbers:
        self._check_names(list(question.values), is_text=True)
        found = []
        for name, values in question.values.items():
            if len(set(values)) < len(values):  # A row would count more often than it pays for.
                raise _refusal("a request that names a value twice")
            texts = self._rows.events.columns[name].tolist()
            counts = Counter(zip(texts, self._rows.is_bad.tolist(), strict=True))
            found += [counts[value, is_bad] for value in values for is_bad in (False, True)]
        return np.array(found, np.float64) * UNIT

    def _gradients(self, question: SumGradients) -> Numbers:
        tree, leaves, columns = question.tree, question.leaves, question.columns
        self._check(tree)
        for asked, known in ((leaves, len(tree)), (columns, self._bins[0].shape[1])):
            if not 0 < len(asked) <= known or min(asked) < 0 or max(asked) >= known:
                raise _refusal("a request for a leaf or a column that does not exist")
        slot_of = np.full(len(tree), -1)
        slot_of[leaves] = range(len(leaves))
        slots = slot_of[leaves_of(tree, self._bins[0], MOST_BINS)]
        rows = np.flatnonzero(slots >= 0)
        scores, weights = probability(self._log_odds[0][rows]), self._weights[rows] * UNIT
        # Each row's part is rounded, so that every column adds up to exactly the same.
        gradients = np.rint((scores - self._rows.is_bad[rows]) * weights)
        hessians = np.rint(scores * (1 - scores) * weights)
        width = len(columns) * (MOST_BINS + 1)
        cells = self._bins[0][rows][:, columns] + np.arange(0, width, MOST_BINS + 1)
        cells = (cells + slots[rows, None] * width).ravel()
        size = len(leaves) * width
        sums = [np.bincount(cells, own.repeat(len(columns)), size) for own in (gradients, hessians)]
        counts = np.zeros(size) if self._budget else np.bincount(cells, minlength=size) * UNIT
        return np.concatenate([*sums, counts], dtype=np.float64)

    def _loss(self) -> Numbers:
        unseen = self._own.unseen
        losses = np.logaddexp(0, np.where(unseen.is_bad, -1, 1) * self._log_odds[1])
        mean = np.average(losses, weights=unseen.weights)
        return np.array([mean, 1], np.float64) * (len(unseen) * UNIT)

    def _binned(self, matrix: Matrix) -> Integers:
        bins = np.empty(matrix.shape, np.int16)
        for place, own in enumerate(self.columns):
            cuts = np.clip(own.cuts, -1e38, 1e38).astype(np.float32)
            bins[:, place] = np.searchsorted(cuts, matrix[:, place], "right")
        return np.where(np.isnan(matrix), MOST_BINS, bins)

    def _check(self, tree: Tree) -> None:
        if not is_tree(tree, self._bins[0].shape[1]):
            raise _refusal("a damaged tree")

    def _check_names(self, names: list[str], is_text: bool) -> None:
        agreed = {item.name for item in self._inputs if item.is_text == is_text}
        if not names or not agreed.issuperset(names):
            raise _refusal("a request about something that is not an agreed input")


def _refusal(what: str) -> FederationError:
    return FederationError(f"the coordinator sent nonsense: {what}")
