"""Gradient-boosted trees for one flow."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
import xgboost

from riskstream.columns import Integers, Mask, Numbers
from riskstream.errors import InputError, RiskstreamError
from riskstream.inference.scorer import LocalScorer
from riskstream.project.lineage import dependents, window_dependents
from riskstream.project.model import Flow, Special
from riskstream.registry.model import (
    BOOSTER_FILE,
    ONNX_FILE,
    PASSED_LOSS,
    STATELESS_PREFIX,
    Manifest,
    Model,
    Stateless,
    Training,
    file_hashes,
)
from riskstream.telemetry import Advance, progress, warn
from riskstream.times import format_time, now_us
from riskstream.training.credit import STEPS, choose_recipe
from riskstream.training.encoding import Trees, constraints, encode_lesson
from riskstream.training.export import PARITY, parity_probe, to_onnx
from riskstream.training.folds import folds
from riskstream.training.lesson import Lesson
from riskstream.training.metrics import (
    monotone_cost,
    propose_credit_thresholds,
    propose_thresholds,
    summarise,
    usual_loss,
)
from riskstream.training.pricing import with_pricing_rules
from riskstream.training.profiles import profiled

MIN_PER_CLASS = 10
_HELD_OUT_SHARE = 0.2
_MAX_TREES, _PATIENCE = 400, 30
_ROWS_WORTH_THREADS = 50_000
"""On fewer rows, threads mostly wait for each other, and for far longer on a busy machine."""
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


class _Learned(NamedTuple):
    final: Trees
    fit: Callable[[Lesson], Trees]
    metrics: dict[str, float]
    held_out_scores: Numbers


def train_servable(flow: Flow, lesson: Lesson, source: str) -> Model:
    """With its stateless model and its pricing rules, where the flow calls for them."""
    _warn_of_loose_features(flow)
    model, fit = _train(flow, lesson, source)
    model = _with_stateless(flow, lesson, source, model)
    return with_pricing_rules(flow, lesson, model, fit) if flow.kind == "credit" else model


def train_trees(flow: Flow, lesson: Lesson, source: str, least_precision: float = 0) -> Model:
    return _train(flow, lesson, source, least_precision)[0]


def _with_stateless(flow: Flow, lesson: Lesson, source: str, model: Model) -> Model:
    """Adds a second model, if some of the inputs need windows and some do not."""
    windowed = window_dependents(flow)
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


def _train(
    flow: Flow, lesson: Lesson, source: str, least_precision: float = 0
) -> tuple[Model, Callable[[Lesson], Trees]]:
    """Fits twice: without the held-out events, to measure, and then on all, to serve.

    Also returns a way to fit the same kind of trees to other events.
    """
    events, is_bad = lesson.events, lesson.is_bad
    _check(flow, is_bad)
    fitting, held_out = map(lesson.take, _split(flow, is_bad))
    learn = _learn_credit if flow.kind == "credit" else _learn_payments
    with _threads_for(lesson):
        final, fit, metrics, scores = learn(flow, lesson, fitting, held_out)
    later, weights, trees = held_out.events, held_out.weights, final.booster.num_boosted_rounds()
    if flow.kind == "credit":
        thresholds = propose_credit_thresholds(scores, lesson.bad_share, weights, least_precision)
    else:
        thresholds = propose_thresholds(
            scores, held_out.is_bad, flow.kind, weights, least_precision
        )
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
        inputs=final.inputs,
        training=Training(source, first, last, len(events), int(is_bad.sum()), len(later), trees),
        metrics=metrics,
        thresholds=thresholds,
        sha256=file_hashes(files),
    )
    model = Model(manifest, files)
    matrix, expected = parity_probe(model, later)
    if not (difference := np.abs(LocalScorer(model).run(matrix) - expected).max()) <= PARITY:
        raise RiskstreamError(f"the exported model differs from the trained one by {difference:g}")
    return model, fit


def _learn_credit(flow: Flow, lesson: Lesson, fitting: Lesson, held_out: Lesson) -> _Learned:
    with progress("Training", STEPS + 1) as advance:
        recipe = choose_recipe(flow, fitting, advance)

        def fit(part: Lesson) -> Trees:
            with _threads_for(part):
                return recipe.fit(part)

        scores, final = fit(fitting).scores(held_out), fit(lesson)
    metrics = summarise(scores, held_out.is_bad, held_out.weights)
    metrics |= {"gini": round(2 * metrics["auc"] - 1, 6), **recipe.metrics}
    inputs = profiled(flow, lesson, final.inputs, final.booster)
    return _Learned(final._replace(inputs=inputs), fit, metrics, scores)


def _learn_payments(flow: Flow, lesson: Lesson, fitting: Lesson, held_out: Lesson) -> _Learned:
    monotone = constraints(flow)
    with progress("Training", (4 if monotone else 3) * _MAX_TREES) as advance:
        trees = _choose_size(flow, fitting, advance)
        fit = partial(_fit, flow, trees=trees, advance=advance)
        scores, final = fit(fitting).scores(held_out), fit(lesson)
        metrics = summarise(scores, held_out.is_bad, held_out.weights)
        if monotone:
            unbound = replace(flow, modelling=replace(flow.modelling, monotone={}))
            free = _fit(unbound, fitting, trees, advance).scores(held_out)
            metrics |= monotone_cost(scores, free, held_out.is_bad, held_out.weights)
    return _Learned(final, fit, metrics, scores)


def _threads_for(lesson: Lesson) -> AbstractContextManager[None]:
    return xgboost.config_context(**({"nthread": 1} if len(lesson) < _ROWS_WORTH_THREADS else {}))


def _warn_of_loose_features(flow: Flow) -> None:
    bound = flow.modelling.monotone
    for name in bound:
        for other in sorted(dependents([name], flow.features) & set(flow.model_inputs)):
            if other not in bound and not isinstance(flow.features[other], Special):
                warn(
                    f"'{name}' is monotone, but also reaches the model through '{other}', which "
                    f"is not, so the score may move against it; add '{other}' to model.monotone "
                    "or model.exclude"
                )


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
    _, held_out = next(folds(is_bad, round(1 / _HELD_OUT_SHARE)))
    return np.setdiff1d(rows, held_out), held_out


def _choose_size(flow: Flow, lesson: Lesson, advance: Advance) -> int:
    """The number of trees at which the loss on unseen events stops falling."""
    _, data = encode_lesson(flow, lesson)
    # Small sets get every fold, as one fold's loss would be mostly noise.
    used = list(folds(data.get_label() == 1, 4))[: 4 if data.num_row() < 50_000 else 1]
    losses: Any = xgboost.cv(
        _SETTINGS | constraints(flow) | {"base_score": lesson.bad_share, "eval_metric": "logloss"},
        data,
        _MAX_TREES,
        folds=used,
        early_stopping_rounds=_PATIENCE,
        as_pandas=False,
        callbacks=[_Progress(advance, 1)],
    )
    return len(losses["test-logloss-mean"])


def _fit(flow: Flow, lesson: Lesson, trees: int, advance: Advance) -> Trees:
    inputs, data = encode_lesson(flow, lesson)
    settings = _SETTINGS | constraints(flow) | {"base_score": lesson.bad_share}
    callbacks = [_Progress(advance, _MAX_TREES / trees)]
    booster = xgboost.train(settings, data, trees, callbacks=callbacks)
    return Trees(inputs, booster, lesson.bad_share)


class _Progress(xgboost.callback.TrainingCallback):
    def __init__(self, advance: Advance, step: float) -> None:
        super().__init__()
        self._advance, self._step = advance, step

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self._advance(self._step)
        return False
