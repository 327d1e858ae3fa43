"""A lesson as the numbers that trees learn from."""

from typing import NamedTuple

import numpy as np
import xgboost
from numpy.typing import NDArray

from riskstream.columns import Numbers, number_distinct
from riskstream.project.model import Flow, Special
from riskstream.registry.model import Input, encode_inputs
from riskstream.training.folds import folds
from riskstream.training.lesson import Lesson

_MAX_GOOD_ROWS = 300_000
"""Beyond this, good events are sampled and weighted. All bad ones are kept."""
_MIN_CATEGORY_ROWS, _MAX_CATEGORIES = 20, 2000
_MANY_CATEGORIES = 15
"""With more, a category's share of bad events gives away the labels of its own rows."""


class Trees(NamedTuple):
    inputs: list[Input]
    booster: xgboost.Booster
    base_score: float

    def scores(self, lesson: Lesson) -> Numbers:
        matrix = encode_inputs(self.inputs, lesson.events.columns, len(lesson))
        return np.asarray(self.booster.inplace_predict(matrix), np.float64)


def encode_lesson(flow: Flow, lesson: Lesson) -> tuple[list[Input], xgboost.DMatrix]:
    inputs, is_bad = [_input(flow, name, lesson) for name in flow.model_inputs], lesson.is_bad
    share = min(_MAX_GOOD_ROWS / (~is_bad).sum(), 1)
    rows = np.flatnonzero(is_bad | (np.random.default_rng(0).random(len(is_bad)) < share))
    matrix = encode_inputs(inputs, lesson.events.take(rows).columns, len(rows))
    for place, item in enumerate(inputs):
        if flow.kind == "credit" and len(item.categories or ()) > _MANY_CATEGORIES:
            matrix[:, place] = _out_of_fold(item, lesson)[rows]
    weights = lesson.weights * np.where(is_bad, 1, 1 / share)
    return inputs, xgboost.DMatrix(matrix, is_bad[rows], weight=weights[rows])


def constraints(flow: Flow) -> dict[str, str]:
    """XGBoost's setting for the flow's monotone inputs."""
    directions = [flow.modelling.monotone.get(name, 0) for name in flow.model_inputs]
    listed = ",".join(map(str, directions))
    return {"monotone_constraints": f"({listed})"} if any(directions) else {}


def _input(flow: Flow, name: str, lesson: Lesson) -> Input:
    """Text becomes its share of bad events, which orders it for the trees in one column."""
    term = flow.terms[name]
    if not term.kind.is_text:
        return Input(name, term.definition, direction=flow.modelling.monotone.get(name, 0))
    places, values = number_distinct(lesson.events.columns[name].tolist())
    rows, total, bad = (
        np.bincount(places, weights)
        for weights in (None, lesson.weights, lesson.weights * lesson.is_bad)
    )
    shares = _smoothed(bad, total, lesson.bad_share)
    # A declared code has a meaning of its own, however rare it is.
    least_rows = 1 if isinstance(flow.features.get(name), Special) else _MIN_CATEGORY_ROWS
    categories = {
        values[n]: round(float(shares[n]), 8)
        for n in np.argsort(-rows, kind="stable")[:_MAX_CATEGORIES].tolist()
        if values[n] is not None and rows[n] >= least_rows
    }
    return Input(name, term.definition, categories, round(lesson.bad_share, 8))


def _out_of_fold(item: Input, lesson: Lesson) -> Numbers:
    """Each row's category as the other folds know it, which is how a new applicant meets it."""
    places, values = number_distinct(lesson.events.columns[item.name].tolist())
    encoded = encode_inputs([item], lesson.events.columns, len(lesson))[:, 0].astype(np.float64)
    is_common = np.array([value in (item.categories or ()) for value in values])[places]
    for others, own in folds(lesson.is_bad, 5):
        total, bad = (
            np.bincount(places[others], weights[others], len(values))
            for weights in (lesson.weights, lesson.weights * lesson.is_bad)
        )
        common = own[is_common[own]]
        encoded[common] = _smoothed(bad, total, lesson.bad_share)[places[common]]
    return encoded


def _smoothed(bad: NDArray[np.number], total: NDArray[np.number], overall: float) -> Numbers:
    prior_rows = max(_MIN_CATEGORY_ROWS, 5 / overall)  # The weight of five bad events.
    return np.asarray((bad + prior_rows * overall) / (total + prior_rows), np.float64)
