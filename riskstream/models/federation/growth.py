"""Growing one tree, level by level, from histograms that are summed over all parties."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from riskstream.core.columns import Numbers
from riskstream.models.federation.forest import Node, Tree
from riskstream.models.federation.gathering import Parties
from riskstream.models.federation.messages import MOST_BINS, MOST_WEIGHT, SumGradients

LEAST_LEAF_ROWS = 10
_GRADIENT, _HESSIAN, _ROWS = range(3)
_LARGEST_STEP = 3.0
_LEAST_GAIN = 1e-6


@dataclass(frozen=True)
class Shape:
    """The hyperparameters of boosted trees."""

    depth: int
    rate: float
    ridge: float
    column_share: float = 1
    """Of the columns that a split may choose from."""
    least_hessian: float = 0.05


class _Leaf(NamedTuple):
    """A leaf that may still be split, and the range that monotone splits above it leave to it."""

    place: int
    histogram: Numbers
    """By kind of sum, column and bin. The last bin is of missing values."""
    lowest: float = -_LARGEST_STEP
    highest: float = _LARGEST_STEP


@dataclass
class Grower:
    """Grows trees of one shape. Every split obeys its column's monotone direction."""

    parties: Parties
    shape: Shape
    directions: Sequence[int]
    bin_counts: Sequence[int]
    rows: float
    random: np.random.Generator
    share: float = 0
    """Of the privacy budget, for each sum."""

    def grow(self, columns: list[int]) -> Tree:
        tree = [Node()]
        [root] = self._histograms(tree, [0], columns)
        self._check(root, self.rows)
        leaves = [_Leaf(0, root)]
        sums = root[:, 0].sum(axis=1)
        tree[0] = self._node(sums, float(self._steps(sums, leaves[0])))
        for level in range(1, self.shape.depth + 1):
            pairs = [pair for leaf in leaves if (pair := self._split(tree, leaf, columns))]
            if level == self.shape.depth or not pairs:
                break
            leaves = self._children(tree, pairs, columns)
        return tree

    def _split(self, tree: Tree, leaf: _Leaf, columns: list[int]) -> tuple[_Leaf, _Leaf] | None:
        """Splits the leaf in the tree, if that gains. Its children still have its histogram."""
        count = max(round(len(columns) * self.shape.column_share), min(len(columns), 3))
        chosen = self.random.permutation(len(columns))[:count]
        histogram = leaf.histogram[:, chosen]
        # The axes are: kind of sum, side, whether missing values go left, column, last left bin.
        below = histogram[:, :, :-1].cumsum(axis=2)
        left = np.stack([below, below + histogram[:, :, -1:]], axis=1)
        sides = np.stack([left, left[:, 1:, :, -1:] - left], axis=1)
        steps = self._steps(sides, leaf)
        curvature = sides[_HESSIAN].clip(0) + self.shape.ridge
        gains = -(steps * (2 * sides[_GRADIENT] + curvature * steps)).sum(axis=0)
        directions = np.array([self.directions[columns[n]] for n in chosen])
        is_allowed = (steps[1] - steps[0]) * directions[:, None] >= 0
        is_allowed &= sides[_HESSIAN].min(axis=0) >= self.shape.least_hessian
        if not self.parties.terms.budget:
            is_allowed &= sides[_ROWS].min(axis=0) >= LEAST_LEAF_ROWS
        gains[~is_allowed] = -np.inf
        missing_left, n, last_bin = map(int, np.unravel_index(gains.argmax(), gains.shape))
        # With every value and the missing ones on the left, nothing is split.
        whole, unsplit = sides[:, 0, 1, n, -1], steps[0, 1, n, -1]
        before = -unsplit * (2 * whole[_GRADIENT] + curvature[0, 1, n, -1] * unsplit)
        if gains[missing_left, n, last_bin] - before < _LEAST_GAIN:
            return None
        pair, sums = steps[:, missing_left, n, last_bin], sides[:, :, missing_left, n, last_bin]
        if not histogram[:, n, -1].any():  # Leaving a value out must gain an applicant nothing.
            missing_left = pair[0] > pair[1]
        first = len(tree)
        tree[leaf.place] = Node(0, 0, first, columns[chosen[n]], last_bin, bool(missing_left))
        tree += [self._node(sums[:, side], float(pair[side])) for side in (0, 1)]
        children = [leaf._replace(place=first + side) for side in (0, 1)]
        if directions[n]:
            safer, middle = int(directions[n] < 0), float(pair.mean())
            children[safer] = children[safer]._replace(highest=middle)
            children[1 - safer] = children[1 - safer]._replace(lowest=middle)
        return children[0], children[1]

    def _children(
        self, tree: Tree, pairs: list[tuple[_Leaf, _Leaf]], columns: list[int]
    ) -> list[_Leaf]:
        """Gives each child its own histogram. Only the smaller of a pair is asked for."""
        if len(columns) == 1:  # Then the parent's says it all, at no cost in privacy.
            splits = {node.left: node for node in tree}
            found = [_left_part(left.histogram, splits[left.place]) for left, _ in pairs]
        else:
            pairs = [
                (a, b) if tree[a.place].cover <= tree[b.place].cover else (b, a) for a, b in pairs
            ]
            found = list(self._histograms(tree, [asked.place for asked, _ in pairs], columns))
        leaves: list[_Leaf] = []
        for (asked, other), own in zip(pairs, found, strict=True):
            leaves += asked._replace(histogram=own), other._replace(histogram=other.histogram - own)
        for leaf in leaves:
            self._check(leaf.histogram, leaf.histogram[_ROWS, 0].sum())
        return leaves

    def _histograms(self, tree: Tree, leaves: list[int], columns: list[int]) -> Numbers:
        question = SumGradients(self.share, tree, leaves, columns)
        sums = self.parties.sum(question, 3, len(leaves), len(columns), MOST_BINS + 1)
        if self.parties.terms.budget:  # A bin that does not exist holds only noise.
            for place, column in enumerate(columns):
                sums[:, :, place, self.bin_counts[column] : -1] = 0
        return sums.swapaxes(0, 1)

    def _check(self, histogram: Numbers, rows: float) -> None:
        totals = histogram.sum(axis=2)
        adds_up = (totals == totals[:, :1]).all() and totals[_ROWS, 0] == rows
        self.parties.require(adds_up, "the columns of a histogram do not add up alike")
        is_possible = (np.abs(histogram[:_ROWS]) <= histogram[_ROWS] * MOST_WEIGHT).all()
        is_possible &= histogram[_HESSIAN].min() >= 0
        self.parties.require(is_possible, "no rows can have the gradients of a histogram")

    def _steps(self, sums: Numbers, leaf: _Leaf) -> Numbers:
        """Newton's steps, held to the leaf's range."""
        steps = -sums[_GRADIENT] / (np.maximum(sums[_HESSIAN], 0) + self.shape.ridge)
        return np.asarray(np.clip(steps, leaf.lowest, leaf.highest))

    def _node(self, sums: Numbers, step: float) -> Node:
        return Node(step * self.shape.rate, max(float(sums[_HESSIAN]), 0))


def _left_part(histogram: Numbers, split: Node) -> Numbers:
    goes_left = np.append(np.arange(MOST_BINS) <= split.last_bin, split.missing_left)
    return np.asarray(histogram * goes_left)
