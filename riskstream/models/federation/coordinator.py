"""The coordinator: it has no rows, and trains boosted trees from the parties' sums."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from riskstream.core.columns import log_odds
from riskstream.core.runtime.telemetry import note
from riskstream.models.federation.binning import (
    NAMES_SHARE,
    NUMBERS_SHARE,
    VALUES_SHARE,
    find_bins,
)
from riskstream.models.federation.forest import MOST_DEPTH, Forest, Tree
from riskstream.models.federation.gathering import Parties
from riskstream.models.federation.growth import Grower, Shape
from riskstream.models.federation.members import joint_inputs
from riskstream.models.federation.messages import (
    MOST_COLUMNS,
    AddTree,
    Begin,
    CountLabels,
    Done,
    FederationError,
    Judge,
    Register,
    Stage,
    SumLoss,
    UseBins,
)
from riskstream.models.federation.privacy import GRADIENT_SENSITIVITY

_SHALLOW = Shape(depth=2, rate=0.12, ridge=10, column_share=0.5)
_USUAL = Shape(depth=4, rate=0.08, ridge=10, column_share=0.4)
_DEEP = Shape(depth=MOST_DEPTH, rate=0.1, ridge=0.5, column_share=0.3)
_DEPTH_MUST_GAIN = 0.01
"""As a share of the log loss. Deep trees make the exact reasons of every decline much slower."""
_MOST_TREES, _STRIDE, _PATIENCE = 300, 10, 30
_GROWTH: dict[Stage, float] = {"trial": 1.1, "final": 1.2}
"""A model that learns from more rows bears more trees."""
_LABELS_SHARE = 0.02
_TREES_SHARE = 1 - _LABELS_SHARE - NUMBERS_SHARE - NAMES_SHARE - VALUES_SHARE
_NOISY_PASSES = 3


class _Labels(NamedTuple):
    """How many rows a stage has in all, and how many of them are bad."""

    rows: float
    bad: float

    @property
    def base(self) -> float:
        return log_odds(self.bad / self.rows)


class _Searched(NamedTuple):
    """One shape at its best number of trees."""

    loss: float
    shape: Shape
    forest: Forest


def coordinate(parties: Parties) -> Judge:
    """Trains the joint model. Nobody registers it unless every party has accepted it."""
    # 1. Agree on the bins.
    inputs = joint_inputs(parties.hellos)
    labels = _count_labels(parties, "search")
    columns = find_bins(parties, inputs, labels.rows, labels.bad / labels.rows)
    parties.tell(UseBins(columns))
    # 2. Grow the trees.
    directions = [item.direction for item in inputs]
    booster = _Booster(parties, directions, [len(column.cuts) + 1 for column in columns])
    result = booster.with_noise(labels) if parties.terms.budget else booster.exactly(labels)
    # 3. Each party measures them on its own rows, and then each registers its own version.
    parties.ask(result, Done)
    try:
        parties.ask(Register(), Done)
    except FederationError as error:
        raise FederationError(
            f"{error}. All had accepted the model, so the others may have registered it"
        ) from None
    return result


def _count_labels(parties: Parties, stage: Stage) -> _Labels:
    parties.tell(Begin(stage))
    counts = parties.sum(CountLabels(_LABELS_SHARE), 2)
    parties.require(
        counts.min() >= 1 and not (counts % 1).any(), "the labels' counts are no counts"
    )
    if counts.min() < max(3 * parties.noise(1, _LABELS_SHARE), 1):
        raise FederationError(
            "the noise drowns the number of bad or good rows; raise --epsilon, or bring more rows"
        )
    return _Labels(float(counts.sum()), float(counts[1]))


@dataclass
class _Booster:
    """Fits whole forests."""

    parties: Parties
    directions: list[int]
    bin_counts: list[int]

    def exactly(self, labels: _Labels) -> Judge:
        """Chooses a shape and a size on unseen rows, and then fits the trial and final models."""
        note("Sizing the trees")
        best = self._search(_USUAL, labels)
        if (shallow := self._search(_SHALLOW, labels)).loss <= best.loss:
            best = shallow
        elif (deep := self._search(_DEEP, labels)).loss < best.loss * (1 - _DEPTH_MUST_GAIN):
            best = deep
        note(f"Fitting trees of depth {best.shape.depth}")
        forests = []
        for stage, growth in _GROWTH.items():
            labels = _count_labels(self.parties, stage)
            grower = self._begin(stage, best.shape, labels)
            count = round(len(best.forest.trees) * growth)
            forests.append(Forest(labels.base, [self._add(grower) for _ in range(count)]))
        trial, final = forests
        return Judge(best.forest, trial, final, round(labels.rows), round(labels.bad))

    def with_noise(self, labels: _Labels) -> Judge:
        """Fits once, with one input to a tree, so that a tree costs the budget only one sum."""
        order = list(range(len(self.directions))) * _NOISY_PASSES
        share = _TREES_SHARE / len(order)
        noise = self.parties.noise(GRADIENT_SENSITIVITY, share)
        shape = Shape(depth=3, rate=0.5, ridge=10 + 4 * noise, least_hessian=1 + 2 * noise)
        grower = self._begin("search", shape, labels, share)
        forest = Forest(labels.base, [self._add(grower, [column]) for column in order])
        return Judge(forest, forest, forest, round(labels.rows), round(labels.bad))

    def _search(self, shape: Shape, labels: _Labels) -> _Searched:
        """Adds trees until the loss on unseen rows stops falling."""
        grower = self._begin("search", shape, labels)
        trees: list[Tree] = []
        least, count = np.inf, 0
        while len(trees) < min(count + _PATIENCE, _MOST_TREES):
            trees += [self._add(grower) for _ in range(_STRIDE)]
            loss, weight = self.parties.sum(SumLoss(0), 2)
            self.parties.require(loss >= 0 and weight > 0, "the loss is negative, or of no rows")
            if loss / weight < least:
                least, count = loss / weight, len(trees)
        return _Searched(least, shape, Forest(labels.base, trees[:count]))

    def _begin(self, stage: Stage, shape: Shape, labels: _Labels, share: float = 0) -> Grower:
        self.parties.tell(Begin(stage, labels.base))
        layout = self.directions, self.bin_counts
        return Grower(self.parties, shape, *layout, labels.rows, np.random.default_rng(0), share)

    def _add(self, grower: Grower, columns: list[int] | None = None) -> Tree:
        drawn = grower.random.permutation(len(self.directions))[:MOST_COLUMNS]
        tree = grower.grow(columns or sorted(drawn.tolist()))
        self.parties.tell(AddTree(tree))
        return tree
