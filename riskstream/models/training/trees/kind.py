"""The model kind `trees`, and how the trees of a payments flow are sized and fitted."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xgboost

from riskstream.core.project.model import Flow
from riskstream.core.runtime.telemetry import Advance, progress
from riskstream.models.training.encoding import (
    EncodedRows,
    encode,
    encode_dmatrix,
    monotone_constraints,
)
from riskstream.models.training.kinds import ModelKind, TrainingResult, TrainingRun
from riskstream.models.training.metrics import monotone_cost
from riskstream.models.training.splits import folds
from riskstream.models.training.training_set import TrainingSet
from riskstream.models.training.trees.credit import choose_recipe
from riskstream.models.training.trees.fitted import COMMON_SETTINGS, FittedTrees, threads_for

_MAX_TREES = 400
_PATIENCE = 30
_SHAPE = {"max_depth": 4, "eta": 0.05, "subsample": 0.8, "colsample_bytree": 0.7, "lambda": 5}


def _train(run: TrainingRun) -> TrainingResult:
    """Tunes and fits the trees, and measures what monotone constraints cost them."""
    flow = run.flow
    if flow.kind == "credit":
        recipe = choose_recipe(flow, run.fitting)
        return replace(run.fit_twice(recipe.fit), metrics=recipe.metrics)
    size = choose_size(flow, run.fitting)
    result = run.fit_twice(partial(fit_trees, flow, size))
    # An ensemble keeps none of a member's own metrics.
    if not monotone_constraints(flow) or flow.model_settings.kind == "ensemble":
        return result
    unbound = replace(flow, model_settings=replace(flow.model_settings, monotone={}))
    free = fit_trees(unbound, size, run.fitting).scores(run.held_out)
    cost = monotone_cost(result.scores, free, run.held_out.is_bad, run.held_out.weights)
    return replace(result, metrics=cost)


TREES = ModelKind(_train, takes_pricing_rules=True)


def fit_trees(
    flow: Flow, size: int, examples: TrainingSet, synthetic: TrainingSet | None = None
) -> FittedTrees:
    """Fits `size` trees of the fixed shape that payments flows use."""
    with threads_for(examples), progress("Training trees", size) as advance:
        rows = encode(flow, examples, synthetic)
        data = _binned(rows)
        booster = xgboost.train(_settings(flow, examples), data, size, callbacks=[_Ticker(advance)])
    return FittedTrees(rows.inputs, booster, examples.bad_share)


def _binned(rows: EncodedRows) -> xgboost.QuantileDMatrix:
    """The rows, in bins that are placed as if bad events were as common as good ones.

    A tree splits only between bins. Among all events, the tail where fraud lies can fit in one.
    """
    weights = np.where(rows.is_bad, np.sum(~rows.is_bad), np.sum(rows.is_bad)) / len(rows.is_bad)
    bins = xgboost.QuantileDMatrix(rows.unleaked, weight=weights)
    return xgboost.QuantileDMatrix(rows.unleaked, rows.is_bad, weight=rows.weights, ref=bins)


def choose_size(flow: Flow, examples: TrainingSet) -> int:
    """The number of trees at which the cross-validated loss stops falling."""
    with threads_for(examples), progress("Sizing trees", _MAX_TREES) as advance:
        _, data = encode_dmatrix(flow, examples)
        # Small sets get every fold, as one fold's loss would be mostly noise.
        used = list(folds(data.get_label() == 1, 4))[: 4 if data.num_row() < 50_000 else 1]
        losses: Any = xgboost.cv(
            _settings(flow, examples) | {"eval_metric": "logloss"},
            data,
            _MAX_TREES,
            folds=used,
            early_stopping_rounds=_PATIENCE,
            as_pandas=False,
            callbacks=[_Ticker(advance)],
        )
    return len(losses["test-logloss-mean"])


def _settings(flow: Flow, examples: TrainingSet) -> dict[str, Any]:
    return (
        COMMON_SETTINGS | _SHAPE | monotone_constraints(flow) | {"base_score": examples.bad_share}
    )


class _Ticker(xgboost.callback.TrainingCallback):
    """Advances a progress bar after each tree."""

    def __init__(self, advance: Advance) -> None:
        self._advance = advance

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self._advance(1)
        return False
