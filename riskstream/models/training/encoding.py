"""A training set as the matrix of numbers that a model learns from."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xgboost
from numpy.typing import NDArray

from riskstream.core.columns import Integers, Mask, Numbers, factorize
from riskstream.core.project.model import Flow, SpecialCodeFeature
from riskstream.inference.explanations.shapley import BACKGROUND_ROWS
from riskstream.inference.registry.model import Matrix, ModelInput
from riskstream.models.training.splits import folds
from riskstream.models.training.training_set import TrainingSet

_MAX_GOOD_ROWS = 300_000
"""Beyond this, good events are sampled and weighted. All bad ones are kept."""
_MIN_CATEGORY_ROWS = 20
_MAX_CATEGORIES = 2000
_MANY_CATEGORIES = 15
"""With more, a category's share of bad events gives away the labels of its own rows."""


class EncodedRows(NamedTuple):
    """A training set as a matrix, followed by any synthetic rows, with a label and a weight for
    each.
    """

    inputs: list[ModelInput]
    matrix: Matrix
    """As it is served."""
    unleaked: Matrix
    """The same, but where a category's share would give away the row's own label."""
    is_bad: Mask
    weights: Numbers
    customers: Integers
    is_real: Mask


def encode(flow: Flow, examples: TrainingSet, synthetic: TrainingSet | None = None) -> EncodedRows:
    """Encodes the flow's inputs. The encoding comes from the examples alone, so that all models of
    one training set have the same inputs.
    """
    inputs = [_input(flow, name, examples) for name in flow.model_inputs]
    is_bad = examples.is_bad
    share = min(_MAX_GOOD_ROWS / (~is_bad).sum(), 1)
    rows = np.flatnonzero(is_bad | (np.random.default_rng(0).random(len(is_bad)) < share))
    kept = replace(examples, weights=examples.weights * np.where(is_bad, 1, 1 / share)).take(rows)
    parts = [kept, synthetic] if synthetic else [kept]
    matrix = np.concatenate([part.matrix(inputs) for part in parts])
    unleaked = matrix
    for place, item in enumerate(inputs):
        if flow.kind == "credit" and len(item.categories or ()) > _MANY_CATEGORIES:
            unleaked = matrix.copy() if unleaked is matrix else unleaked
            unleaked[: len(rows), place] = _out_of_fold(item, examples)[rows]
    return EncodedRows(
        inputs,
        matrix,
        unleaked,
        np.concatenate([part.is_bad for part in parts]),
        np.concatenate([part.weights for part in parts]),
        np.concatenate([part.customers for part in parts]),
        np.arange(len(matrix)) < len(rows),
    )


def encode_dmatrix(
    flow: Flow, examples: TrainingSet, synthetic: TrainingSet | None = None
) -> tuple[list[ModelInput], xgboost.DMatrix]:
    """The inputs, and the encoded rows as XGBoost takes them."""
    rows = encode(flow, examples, synthetic)
    return rows.inputs, xgboost.DMatrix(rows.unleaked, rows.is_bad, weight=rows.weights)


def background_file(rows: EncodedRows, embed: Callable[[Matrix], Matrix]) -> bytes:
    """The `BACKGROUND_FILE` of a model with no trees: a few real rows that stand for all.

    Of many draws it takes the one whose mean is nearest the overall mean, after `embed` has put
    the rows as the model sees them: on comparable scales, with no missing values.
    """
    random = np.random.default_rng(0)
    weights = rows.weights * rows.is_real
    candidates = rows.matrix[random.choice(len(weights), 4000, p=weights / weights.sum())]
    embedded = embed(candidates)
    draws = random.integers(len(candidates), size=(200, BACKGROUND_ROWS))
    distances = np.square(embedded[draws].mean(axis=1) - embedded.mean(axis=0)).sum(axis=1)
    return bytes(candidates[draws[np.argmin(distances)]].astype("<f4").tobytes())


def monotone_constraints(flow: Flow) -> dict[str, str]:
    """XGBoost's setting for the flow's monotone inputs."""
    directions = [flow.model_settings.monotone.get(name, 0) for name in flow.model_inputs]
    listed = ",".join(map(str, directions))
    return {"monotone_constraints": f"({listed})"} if any(directions) else {}


def _input(flow: Flow, name: str, examples: TrainingSet) -> ModelInput:
    """Describes one input. Text is target-encoded: each value becomes its share of bad events."""
    variable = flow.variables[name]
    if not variable.kind.is_text:
        direction = flow.model_settings.monotone.get(name, 0)
        return ModelInput(name, variable.definition, direction=direction)
    places, values = factorize(examples.events.columns[name].tolist())
    rows, total, bad = (
        np.bincount(places, weights)
        for weights in (None, examples.weights, examples.weights * examples.is_bad)
    )
    shares = smoothed_shares(bad, total, examples.bad_share)
    # A declared code has a meaning of its own, however rare it is.
    is_declared = isinstance(flow.features.get(name), SpecialCodeFeature)
    least_rows = 1 if is_declared else _MIN_CATEGORY_ROWS
    other = round(examples.bad_share, 8)
    categories = {}
    taken = {np.float32(other)}
    for n in np.argsort(-rows, kind="stable")[:_MAX_CATEGORIES].tolist():
        if values[n] is not None and rows[n] >= least_rows:
            share = round(float(shares[n]), 8)
            while np.float32(share) in taken:  # An embedding or a route knows it by this number.
                share = round(share + 1e-8, 8)
            taken.add(np.float32(share))
            categories[values[n]] = share
    return ModelInput(name, variable.definition, categories, other)


def _out_of_fold(item: ModelInput, examples: TrainingSet) -> Numbers:
    """Each row's category as the other folds know it, which is how a new applicant meets it."""
    places, values = factorize(examples.events.columns[item.name].tolist())
    encoded = examples.matrix([item])[:, 0].astype(np.float64)
    is_common = np.array([value in (item.categories or ()) for value in values])[places]
    for others, own in folds(examples.is_bad, 5):
        total, bad = (
            np.bincount(places[others], weights[others], len(values))
            for weights in (examples.weights, examples.weights * examples.is_bad)
        )
        common = own[is_common[own]]
        encoded[common] = smoothed_shares(bad, total, examples.bad_share)[places[common]]
    return encoded


def smoothed_shares(bad: NDArray[np.number], total: NDArray[np.number], overall: float) -> Numbers:
    """Shares of bad events, drawn towards the overall share where there are few events."""
    prior_rows = max(_MIN_CATEGORY_ROWS, 5 / overall)  # The weight of five bad events.
    return np.asarray((bad + prior_rows * overall) / (total + prior_rows), np.float64)
