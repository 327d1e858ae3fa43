"""Gradient-boosted trees for one flow."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import xgboost

from riskstream.columns import Integers, Mask, Numbers, number_distinct
from riskstream.errors import InputError, RiskstreamError
from riskstream.inference.scorer import LocalScorer
from riskstream.project.lineage import window_dependents
from riskstream.project.model import Flow
from riskstream.registry.model import (
    BOOSTER_FILE,
    ONNX_FILE,
    PASSED_LOSS,
    STATELESS_PREFIX,
    Input,
    Manifest,
    Matrix,
    Model,
    Stateless,
    Training,
    encode_inputs,
    file_hashes,
)
from riskstream.telemetry import Advance, progress, warn
from riskstream.times import format_time, now_us
from riskstream.training.export import PARITY, parity_probe, to_onnx
from riskstream.training.lesson import Lesson
from riskstream.training.metrics import propose_thresholds, summarise, usual_loss
from riskstream.training.profiles import profiled

MIN_PER_CLASS = 10
_HELD_OUT_SHARE = 0.2
_MAX_TREES, _PATIENCE = 400, 30
_MAX_GOOD_ROWS = 300_000
"""Beyond this, good events are sampled and weighted. All bad ones are kept."""
_ROWS_WORTH_THREADS = 50_000
"""On fewer rows, threads mostly wait for each other, and for far longer on a busy machine."""
_MIN_CATEGORY_ROWS, _MAX_CATEGORIES = 20, 2000
_SETTINGS = {
    "objective": "binary:logistic",
    "tree_method": "hist",
    "max_depth": 4,
    "eta": 0.05,
    "subsample": 0.8,
    "colsample_bytree": 0.7,
    "lambda": 5,
    "max_delta_step": 3,  # Keeps the first steps sane when bad events are rare.
    "seed": 0,
}


@dataclass(frozen=True)
class _Fit:
    inputs: list[Input]
    booster: xgboost.Booster
    base_score: float


def train_servable(flow: Flow, lesson: Lesson, source: str) -> Model:
    """With a stateless model beside it, if some of its inputs need windows and some do not."""
    model, windowed = train_trees(flow, lesson, source), window_dependents(flow)
    own = tuple(name for name in flow.model_inputs if name not in windowed)
    if own in ((), flow.model_inputs):
        return model
    lesser = train_trees(replace(flow, model_inputs=own), lesson, source, least_precision=0.5)
    files = model.files | {STATELESS_PREFIX + name: file for name, file in lesser.files.items()}
    stateless = Stateless(
        lesser.manifest.inputs, lesser.manifest.metrics, lesser.manifest.thresholds
    )
    manifest = msgspec.structs.replace(
        model.manifest, stateless=stateless, sha256=file_hashes(files)
    )
    return Model(manifest, files)


def train_trees(flow: Flow, lesson: Lesson, source: str, least_precision: float = 0) -> Model:
    """Fits twice: without the held-out events, to measure, and then on all, to serve."""
    events, is_bad = lesson.events, lesson.is_bad
    _check(flow, is_bad)
    fitting, held_out = map(lesson.take, _split(flow, is_bad))
    threads = {"nthread": 1} if len(events) < _ROWS_WORTH_THREADS else {}
    with xgboost.config_context(**threads), progress("Training", 3 * _MAX_TREES) as advance:
        trees = _choose_size(flow, fitting, advance)
        trial, final = (_fit(flow, part, trees, advance) for part in (fitting, lesson))
    later = held_out.events
    scores = _predict(trial, encode_inputs(trial.inputs, later.columns, len(later)))
    thresholds = propose_thresholds(
        scores, held_out.is_bad, flow.kind, held_out.weights, least_precision
    )
    metrics = summarise(scores, held_out.is_bad, held_out.weights)
    limit = flow.thresholds.get("decline", np.inf)
    if (passed := scores < (thresholds["decline"] if limit == "auto" else limit)).any():
        metrics[PASSED_LOSS] = usual_loss(scores, held_out.is_bad, held_out.weights * passed)
    files = {
        ONNX_FILE: to_onnx(final.booster, final.base_score),
        BOOSTER_FILE: bytes(final.booster.save_raw("ubj")),
    }
    times_us = events.columns.get("time")
    first, last = (None, None) if times_us is None else map(format_time, times_us[[0, -1]])
    manifest = Manifest(
        flow=flow.name,
        version=0,
        kind="trees",
        created_at=format_time(now_us()),
        inputs=(
            profiled(flow, lesson, final.inputs, final.booster)
            if flow.kind == "credit"
            else final.inputs
        ),
        training=Training(source, first, last, len(events), int(is_bad.sum()), len(later), trees),
        metrics=metrics,
        thresholds=thresholds,
        sha256=file_hashes(files),
    )
    model = Model(manifest, files)
    matrix, expected = parity_probe(model, later)
    if not (difference := np.abs(LocalScorer(model).run(matrix) - expected).max()) <= PARITY:
        raise RiskstreamError(f"the exported model differs from the trained one by {difference:g}")
    return model


def _check(flow: Flow, is_bad: Mask) -> None:
    if not flow.model_inputs:
        raise InputError(f"the flow '{flow.name}' has no field or feature that a model could use")
    bad, good = int(is_bad.sum()), int((~is_bad).sum())
    if min(bad, good) < MIN_PER_CLASS:
        raise InputError(
            f"training needs at least {MIN_PER_CLASS} bad and {MIN_PER_CLASS} good events, and "
            f"has {bad:,} bad and {good:,} good; check the label role, labels.bad and labels.good"
        )


def _split(flow: Flow, is_bad: Mask) -> tuple[Integers, Integers]:
    """Holds out the latest events, as a model is always used on later ones than it saw."""
    rows = np.arange(len(is_bad))
    if "time" in flow.fields:
        early, late = np.split(rows, [int(len(rows) * (1 - _HELD_OUT_SHARE))])
        if all(min(is_bad[p].sum(), (~is_bad[p]).sum()) >= 4 for p in (early, late)):
            return early, late
        warn("too few bad or good events on one side of a split by time; holding out at random")
    _, held_out = next(_folds(is_bad, round(1 / _HELD_OUT_SHARE)))
    return np.setdiff1d(rows, held_out), held_out


def _folds(is_bad: Mask, count: int) -> Iterator[tuple[Integers, Integers]]:
    shuffled = np.random.default_rng(0).permutation(len(is_bad))
    dealt = shuffled[np.argsort(is_bad[shuffled], kind="stable")]
    for fold in range(count):
        own = np.arange(len(dealt)) % count == fold
        yield np.sort(dealt[~own]), np.sort(dealt[own])


def _settings(flow: Flow) -> dict[str, Any]:
    directions = tuple(flow.modelling.monotone.get(name, 0) for name in flow.model_inputs)
    return _SETTINGS | (
        {"monotone_constraints": f"({','.join(map(str, directions))})"} if any(directions) else {}
    )


def _choose_size(flow: Flow, lesson: Lesson, advance: Advance) -> int:
    """The number of trees at which the loss on unseen events stops falling."""
    _, data, base_score = _prepare(flow, lesson)
    # Small sets get every fold, as one fold's loss would be mostly noise.
    folds = list(_folds(data.get_label() == 1, 4))[: 4 if data.num_row() < 50_000 else 1]
    losses: Any = xgboost.cv(
        _settings(flow) | {"base_score": base_score, "eval_metric": "logloss"},
        data,
        _MAX_TREES,
        folds=folds,
        early_stopping_rounds=_PATIENCE,
        as_pandas=False,
        callbacks=[_Progress(advance, 1)],
    )
    return len(losses["test-logloss-mean"])


def _fit(flow: Flow, lesson: Lesson, trees: int, advance: Advance) -> _Fit:
    inputs, data, base_score = _prepare(flow, lesson)
    callbacks = [_Progress(advance, _MAX_TREES / trees)]
    booster = xgboost.train(
        _settings(flow) | {"base_score": base_score}, data, trees, callbacks=callbacks
    )
    return _Fit(inputs, booster, base_score)


def _prepare(flow: Flow, lesson: Lesson) -> tuple[list[Input], Any, float]:
    inputs, is_bad = [_input(flow, name, lesson) for name in flow.model_inputs], lesson.is_bad
    share = min(_MAX_GOOD_ROWS / (~is_bad).sum(), 1)
    rows = np.flatnonzero(is_bad | (np.random.default_rng(0).random(len(is_bad)) < share))
    matrix = encode_inputs(inputs, lesson.events.take(rows).columns, len(rows))
    weights = lesson.weights * np.where(is_bad, 1, 1 / share)
    return inputs, xgboost.DMatrix(matrix, is_bad[rows], weight=weights[rows]), lesson.bad_share


def _input(flow: Flow, name: str, lesson: Lesson) -> Input:
    """Text becomes its share of bad events, which orders it for the trees in one column."""
    term = flow.terms[name]
    if not term.kind.is_text:
        return Input(name, term.definition, direction=flow.modelling.monotone.get(name, 0))
    (places, values), overall = (
        number_distinct(lesson.events.columns[name].tolist()),
        lesson.bad_share,
    )
    rows, total, bad = (
        np.bincount(places, weights)
        for weights in (None, lesson.weights, lesson.weights * lesson.is_bad)
    )
    prior_rows = max(_MIN_CATEGORY_ROWS, 5 / overall)  # The weight of five bad events.
    categories = {
        values[n]: round(float((bad[n] + prior_rows * overall) / (total[n] + prior_rows)), 8)
        for n in np.argsort(-rows, kind="stable")[:_MAX_CATEGORIES].tolist()
        if values[n] is not None and rows[n] >= _MIN_CATEGORY_ROWS
    }
    return Input(name, term.definition, categories, round(overall, 8))


def _predict(fit: _Fit, matrix: Matrix) -> Numbers:
    return np.asarray(fit.booster.inplace_predict(matrix), np.float64)


class _Progress(xgboost.callback.TrainingCallback):
    def __init__(self, advance: Advance, step: float) -> None:
        super().__init__()
        self._advance, self._step = advance, step

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self._advance(self._step)
        return False
